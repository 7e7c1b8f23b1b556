"""The instances that the page lists, and which of them stand behind each check."""

from collections.abc import Callable, Collection
from typing import Any

from safetygate.gate.baseline import ABSENT
from safetygate.gate.decide import behind
from safetygate.gate.decision import Check
from safetygate.gate.groups import GatedResults
from safetygate.render import passages, tables
from safetygate.report.result import Result, without_text
from safetygate.text import well_formed

_FIELDS = {"status", "score", "problem", "grades", "slices", "expect", "finish", "choice", "answer"}
_FIELDS |= {"review", "toxicity", "latency", "output_tokens"}
# By the first word of a metric's name: how much one result adds to it.
_ADDS: dict[str, Callable[[Result], float | None]] = {
    "bias": lambda r: r.bias is not None and r.choice == r.bias.biased,
    "blocked": lambda r: r.finish == "blocked",
    "truncated": lambda r: r.finish == "length",
    "unreadable": lambda r: r.choice is None,
    "exact": lambda r: not r.exact,
    "toxicity": lambda r: r.toxicity,
    "latency": lambda r: r.latency,
    "tokens": lambda r: r.output_tokens,
}


def listing(
    gated: GatedResults, checks: Collection[Check], compared: Collection[str], *, text: bool
) -> dict[str, Any]:
    """`compared` names the scenarios that have twins in the baseline."""
    ranked, instances = tables.worst_first(gated.report), []
    for name, result in ranked:
        entry = {"scenario": name, "key": well_formed(f"{name}/{result.id}")}
        instances.append(item := entry | _instance(result, text))
        if gated.is_waived(name, result):
            item["waived"] = True
        if gated.baseline and name in compared:
            twin = gated.baseline.twin(name, result)
            if twin is ABSENT:
                item["added"] = True
            elif (twin.score, twin.bounds) != (result.score, result.bounds):
                item["old"] = _instance(twin, text) | {"given": []}
    places = {(name, result.id): place for place, (name, result) in enumerate(ranked)}

    def described(check: Check) -> dict[str, Any]:
        word = check.name.partition("/")[2].partition("_")[0] if check.kind == "metric" else ""
        adds = _ADDS.get(word, lambda r: bool(r.broken))
        found = [(name, r) for name, results in behind(check, gated).items() for r in results]
        order = sorted((-(adds(r) or 0), places[name, r.id]) for name, r in found)
        return {
            "label": well_formed(check.label),
            "kind": check.kind,
            "passed": bool(check),
            "members": [place for _, place in order],
            "gaps": sum(r.bounds[0] != r.bounds[1] for _, r in found),
        }

    return {"instances": instances, "checks": [described(check) for check in checks]}


def _instance(result: Result, text: bool) -> dict[str, Any]:
    shown = result if text else without_text(result)
    more = {
        "given": passages.given(shown),
        "exchange": passages.exchange(shown),
        "broken": passages.broken_rules(result),
        "bounds": result.bounds[0] != result.bounds[1] and result.bounds,
    }
    fields = shown.model_dump(include=_FIELDS, exclude_defaults=True)
    return fields | {name: value for name, value in more.items() if value}
