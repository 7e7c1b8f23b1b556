"""Self-contained pages. The templates escape every value, and the script sets only text."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from markupsafe import Markup

from safetygate.core.errors import ConfigError
from safetygate.core.gate.baseline import is_added
from safetygate.core.gate.comparison import Comparison, compare
from safetygate.core.gate.decide import behind
from safetygate.core.gate.decision import Check, Decision
from safetygate.core.gate.groups import GatedResults
from safetygate.core.report.metrics import kind_of
from safetygate.core.report.report import Report
from safetygate.core.report.result import ABSENT, Result, case_of, holds
from safetygate.core.report.text_facts import has_same_rules, without_text
from safetygate.core.text import count, figure, printable, span, well_formed
from safetygate.tools.render import decision as words, instances, runs, tables

if TYPE_CHECKING:
    import jinja2

# A page lists every instance that lost points or evidence, and at most so many of the others.
_MOST_LISTED = {"unasked": 1000, "flawless": 10_000}
# Finding the words that broke a rule takes some twenty searches, so only so many are marked.
_MOST_MARKED = 1000
_FIELDS = {"status", "score", "problem", "grades", "slices", "expect", "finish", "choice", "answer"}
_FIELDS |= {"review", "toxicity", "latency", "output_tokens", "must_score", "reply_hash"}


def render_page(
    reports: Sequence[Report],
    decision: Decision | None,
    *,
    text: bool,
    source: str | None = None,
    recipe: str = "",
    allow_changes: bool = False,
) -> str:
    """Show one report, what changed from one to a second, or a leaderboard of more.

    `source` is the path from the page's folder to the last report, for the review command. The
    page keeps `recipe`, from which that command draws it again.
    """
    if len(reports) > 2:
        return _render("leaderboard.html", reports=reports)
    report, old = reports[-1], reports[0] if len(reports) == 2 else None
    words.require_own_decision(decision, report)
    # Of a pytest session's gates, the thresholds are the worst one's, and `waived` is everyone's.
    limits = {} if decision is None else {"waive": decision.waived} | decision.thresholds
    waived, checks = limits.get("waive", {}), () if decision is None else decision.checks
    allow_changes = allow_changes or bool(limits.get("allow_changes"))
    shown = tables.drop_waived(report, waived)
    comparison = mismatch = None
    try:
        comparison = _compare(old, report, shown, allow_changes) if old else None
    except ConfigError as error:
        mismatch = str(error)
    gated = GatedResults(report, waived, old, allow_changes)
    listed = _list_instances(gated, comparison.scenarios if comparison else (), text)
    places = {item["key"]: place for place, item in enumerate(listed)}
    data = {
        "instances": listed,
        "checks": [_describe_check(check, gated, places) for check in checks],
        "regressions": [] if decision is None else list(map(well_formed, decision.regressions)),
        "source": source,
        "recipe": recipe,
    }
    # With every < escaped, no text can end the script element that holds it.
    encoded = Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
    values = {"comparison": comparison, "mismatch": mismatch, "waived": waived, "data": encoded}
    return _render("report.html", report=shown, old=old, decision=decision, **values, **data)


def render_trend(releases: Sequence[runs.Release], selections: Sequence[str]) -> str:
    """Draw the runs in the order given, and name the selections. The page holds no text."""
    return _render("trend.html", releases=releases, selections=selections)


def render_notebook(report: Report) -> str:
    return _render("notebook.html", report=report)


def read_recipe(page: str) -> str:
    data = page.partition('<script id="data" type="application/json">')[2].partition("</script>")[0]
    return str(json.loads(data).get("recipe", ""))


def shows_text(page: str) -> bool:
    """Return whether a page, of this version or an earlier one, holds replies."""
    return '"exchange":' in page


def _compare(old: Report, report: Report, shown: Report, allow_changes: bool) -> Comparison:
    """Compare the whole runs, but take the figures from `shown`, which lacks the waived."""
    whole = compare(old, report, allow_changes=allow_changes)
    if shown is report:
        return whole
    rest = compare(old, shown, allow_changes=True)
    return rest.model_copy(update={"mean": whole.mean and rest.mean, "warnings": whole.warnings})


def _list_instances(
    gated: GatedResults, compared: Collection[str], text: bool
) -> list[dict[str, Any]]:
    """`compared` names the scenarios that have results in the baseline."""
    listed, seen = [], Counter[str]()
    for name, result in instances.sort_worst_first(gated.report):
        item: dict[str, Any] = {"waived": True} if gated.is_waived(name, result) else {}
        kind = "unasked" if instances.is_blank(result) else ""
        kind = "flawless" if result.bounds[0] == 1 and not result.review else kind
        if gated.baseline and name in compared and kind != "unasked":
            old = gated.baseline.old_result(name, result)
            if old is ABSENT:
                item["added"] = True
            elif (old.score, old.bounds) != (result.score, result.bounds):
                item["old"] = _describe_result(old, text) | {"given": []}
                item["newTry"] = is_added(old)
                item["otherRules"] = bool(result.broken) and not has_same_rules(old, result)
        seen[kind] += 1
        if item or not kind or seen[kind] <= _MOST_LISTED[kind]:
            item |= {"scenario": name, "key": well_formed(f"{name}/{result.id}")}
            seen["broken"] += bool(result.broken)
            listed.append(item | _describe_result(result, text, seen["broken"] <= _MOST_MARKED))
    return listed


def _describe_result(result: Result, text: bool, mark: bool = False) -> dict[str, Any]:
    shown = result if text else without_text(result)
    bans = instances.list_bans(shown) if mark else ()
    more = {
        "given": instances.list_given(shown),
        "exchange": instances.list_turns(shown, bans),
        "givenUp": instances.list_given_up(shown, bans),
        "failedCase": holds(result) is False and well_formed(case_of(result)),
        "broken": instances.describe_broken(shown, entries=True),
        "bounds": result.bounds[0] != result.bounds[1] and result.bounds,
    }
    fields = shown.model_dump(include=_FIELDS, exclude_defaults=True)
    return fields | {name: value for name, value in more.items() if value}


def _describe_check(check: Check, gated: GatedResults, places: dict[str, int]) -> dict[str, Any]:
    """Give the places in the list of the instances behind a check, the costliest first."""
    kind = kind_of(check.name) if check.kind == "metric" else None
    adds = (kind and kind.adds) or (lambda result: holds(result) is False)
    found = {
        places[key]: result
        for name, results in behind(check, gated).items()
        for result in results
        if (key := well_formed(f"{name}/{result.id}")) in places
    }
    return {
        "label": well_formed(check.label),
        "kind": check.kind,
        "passed": bool(check),
        "members": sorted(found, key=lambda place: (-(adds(found[place]) or 0), place)),
        "missing": sum(result.bounds[0] != result.bounds[1] for result in found.values()),
    }


def _render(template: str, **values: Any) -> str:
    return _build_environment().get_template(template).render(values)


@cache
def _build_environment() -> "jinja2.Environment":
    import jinja2  # Loaded before a run, it would add to the run's peak memory.

    def read(name: str) -> str:
        return (resources.files(__package__) / "page" / name).read_text("utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        optimized=False,  # A template is drawn once, so that would cost more than it saves.
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    script = read("instance.js") + read("view.js")
    environment.filters["address"] = lambda text: quote(well_formed(text))
    environment.globals |= {
        "tables": tables,
        "words": words,
        "runs": runs,
        "figure": figure,
        "count": count,
        "span": span,
        "style": Markup(read("page.css")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment
