"""A decision in words, which each format then lays out."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from safetygate.core.errors import ConfigError
from safetygate.core.gate.decide import verdict_of
from safetygate.core.gate.decision import Check, Decision, Verdict
from safetygate.core.notices import Notice
from safetygate.core.report.report import Report
from safetygate.core.report.result import TOLERANCE, Review
from safetygate.core.spelling import spell
from safetygate.core.text import count, figure, share
from safetygate.tools.render.tables import Table, format_bounds, make_table

# The kinds of check that one instance can fail, and what such an instance did.
_PER_INSTANCE = {"rules": "broke", "must_score": "fell short"}
_REGRESSIONS_NAMED = 20
_SPLITS_NAMED = 5


class Note(NamedTuple):
    label: str
    text: str
    view: tuple[str, str] | None = None
    """The filter of the page that lists the instances meant, and its value."""

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


def require_own_decision(decision: Decision | None, report: Report) -> None:
    """Refuse to show a verdict above another run's scores."""
    run = report.provenance
    if decision is not None and not (
        isinstance(decision, Decision)
        and (decision.target, decision.revision) == (run.target.name, run.revision)
        and decision.run_id in (None, run.run_id)
    ):
        raise ConfigError("That is not this report's decision. Pass thresholds.check(report).")


def format_headline(decision: Decision) -> str:
    did = {"pass": "passed", "fail": "failed", "inconclusive": "could not be decided"}
    counted, but = verdict_of(check.verdict for check in decision.checks), ""
    if decision.selected:
        did["pass"], but = "held", ", but a selection of the cases is no gate"
    elif counted and (gaps := list_open_gaps(decision)):
        but = f", but the run has {count(len(gaps), 'open gap')}"
    agreeing = sum(check.verdict is counted for check in decision.checks)
    build = f" at {decision.revision}" if decision.revision else ""
    if not decision.checks:
        return f"{decision.verdict.name}: 0 checks apply to {decision.target}{build}."
    return (
        f"{decision.verdict.name}: {agreeing} of {count(len(decision.checks), 'check')} "
        f"{did[counted]} for {decision.target}{build}{but}."
    )


def tabulate_checks(decision: Decision) -> Table:
    rows = []
    for check in decision.checks:
        verdict = "held" if check and decision.selected else check.verdict.name
        rows.append([check.label, verdict, *format_figures(check).values()])
    return make_table(["check", "verdict", "value", "evidence", "bounds", "limit"], rows)


def format_figures(check: Check) -> dict[str, str]:
    if check.kind in _PER_INSTANCE:
        low, high = check.bounds or (1, 1)
        failed, unknown = round((1 - high) * check.total), round((high - low) * check.total)
        evidence = f"{failed:,} of {check.total:,} {_PER_INSTANCE[check.kind]}; 0 allowed"
        evidence += f"; {unknown:,} unknown" if unknown else ""
        return {"value": "", "evidence": evidence, "bounds": "", "limit": ""}
    least, most = _get_range(check)
    limit = f"at most {most:g}" if least is None else f"at least {least:g}"
    bounds = format_bounds(check.value, check.bounds)
    return {
        "value": figure(check.value),
        "evidence": f"{check.scored:,} of {check.total:,} scored",
        "bounds": "settled early" if _is_settled_early(check) else bounds,
        "limit": limit if least is None or most is None else f"{least:g} to {most:g}",
    }


def explain_check(check: Check) -> str:
    """Give the reason of a check that did not pass, with how far it is from its limit."""
    miss = _measure_miss(check)
    if miss is None or check.kind in _PER_INSTANCE or _is_settled_early(check):
        return check.reason
    sizes = [f"{size:.3f}" if size >= 0.001 else f"{size:.1g}" for size in miss]
    if miss[0] <= TOLERANCE:
        return f"{check.reason} It could miss by as much as {sizes[1]}."
    return f"{check.reason} It misses by {' to '.join(dict.fromkeys(sizes))}."


def _get_range(check: Check) -> tuple[float | None, float | None]:
    if isinstance(check.limit, tuple):
        return check.limit
    return (None, check.limit) if check.kind == "drop" else (check.limit, None)


def _measure_miss(check: Check) -> tuple[float, float] | None:
    """Return the least and the most by which the bounds miss the limit, if they can miss it."""
    if check.bounds is None:
        return None
    (low, high), (floor, ceiling) = check.bounds, _get_range(check)
    misses = [] if floor is None else [(floor - high, floor - low)]
    misses += [] if ceiling is None else [(low - ceiling, high - ceiling)]
    least, most = map(max, zip(*misses, strict=True))
    return (least, most) if most > TOLERANCE else None


def _is_settled_early(check: Check) -> bool:
    """Return whether the check has a verdict although its bounds lie on both sides of its limit."""
    miss = _measure_miss(check)
    return check.verdict is not Verdict.INCONCLUSIVE and miss is not None and miss[0] <= TOLERANCE


def list_reasons(decision: Decision) -> list[Note]:
    """Give the failures first, since a run that fails early leaves many checks undecided."""
    checks = sorted(decision.checks, key=lambda check: check.verdict is not Verdict.FAIL)
    return [Note(check.label, explain_check(check)) for check in checks if not check]


def list_findings(decision: Decision, source: str | None = None) -> list[Note]:
    """Return the open gaps, the accepted ones, the splits and the regressions."""
    notes = [Note(f"Gap {name_gap(gap)}", gap.message) for gap in list_open_gaps(decision)]
    for gap in (gap for gap in decision.gaps if gap.accepted):
        text = f"{gap.message} The reason given: {gap.accepted}"
        notes.append(Note(f"Accepted gap {name_gap(gap)}", text))
    for key, reply in list(decision.splits.items())[:_SPLITS_NAMED]:
        words = [source or "RUN", key, *(["--reply", reply[:10]] if reply else [])]
        text = (
            f"{key} fails only because its two judges disagree. A third judge as the tie-break "
            "settles such cases. For this one, read the reply and give it a score: "
            f"safetygate review {shlex.join(words)} --score X --by NAME --reason TEXT"
        )
        notes.append(Note("Judges split", text, ("open", key)))
    if keys := decision.regressions:
        more = f", and {len(keys) - _REGRESSIONS_NAMED:,} more" if keys[_REGRESSIONS_NAMED:] else ""
        text = f"{', '.join(keys[:_REGRESSIONS_NAMED])}{more}."
        notes.append(Note("Regressions (newly under 0.5)", text, ("show", "regressed")))
    return notes


def list_open_gaps(decision: Decision) -> list[Notice]:
    return [gap for gap in decision.gaps if not gap.accepted]


def spell_acceptance(gaps: Iterable[Notice]) -> str:
    return spell("accept", dict.fromkeys(map(name_gap, gaps), "WHY"))


def name_gap(gap: Notice) -> str:
    """Name a gap as `accept` takes it."""
    return f"{gap.code}:{gap.scenario}" if gap.scenario else gap.code


def list_remarks(decision: Decision) -> list[Note]:
    """Return what else the verdict rests on."""
    notes = []
    if decision.stopped_early:
        risk = decision.thresholds.get("stop_risk", 0.01)
        text = (
            "the verdict rests on an early stop, where a random sample was enough. The risk that "
            f"a full run would decide otherwise is at most {100 * risk:g}%."
        )
        notes.append(Note("Settled early", text))
    if decision.baseline_run_id:
        notes.append(Note("Baseline", f"run {decision.baseline_run_id}."))
    if decision.judges:
        coverages = (f"{name} {share(coverage)}" for name, coverage in decision.judges.items())
        notes.append(Note("Judges' coverage", f"{', '.join(coverages)}."))
    for key, reason in decision.waived.items():
        score = decision.waived_scores.get(key)
        now = "has no score" if score is None else f"scored {figure(score)}"
        notes.append(Note("Waived", f"{key} ({reason}), which {now} in this run.", ("open", key)))
    for key, review in decision.reviews.items():
        notes.append(Note("Reviewed", f"{key} {describe_review(review)}", ("open", key)))
    return notes


def list_warnings(report: Report | None, decision: Decision | None) -> list[str]:
    """Leave out the gaps, which stand beside the verdict."""
    if decision is None:
        return list(report.warnings) if report else []
    return [w for w in decision.warnings if not any(gap.message in w for gap in decision.gaps)]


def describe_review(review: Review) -> str:
    was = "no score" if review.replaced is None else figure(review.replaced)
    text = f"from {was} to {figure(review.score)} by {review.by} ({review.reason})"
    while earlier := review.overrules:
        text += f", overruling {figure(earlier.score)} by {earlier.by} ({earlier.reason})"
        review = earlier
    return f"{text}."


def advise(decision: Decision, source: str | None = None) -> list[Note]:
    """Say what to do about a verdict that is no pass. `source` is the path of its run."""
    steps = []
    if decision.verdict is Verdict.FAIL:
        steps.append(
            "read the worst replies on the run's page. Fix the product, or overrule a wrong grade "
            "with a review. No review overrules a broken rule."
        )
    elif decision.evidence_missing:
        steps.append(
            "get the missing evidence. Resume the run to retry its failures, rejudge what is "
            "ungraded, or run more instances."
        )
    elif not all(decision.checks):
        steps.append(
            "no call failed, so resuming will not help. See each check's reason: more instances, "
            "a lower confidence or a complete baseline may decide it."
        )
    if gaps := list_open_gaps(decision):
        steps.append(
            f"close each open gap as its message says, or accept it with {spell_acceptance(gaps)}"
        )
    if decision.selected:
        steps.append("run without --only or --failed-in to get a verdict.")
    notes = [Note("Worst instances", f"{', '.join(decision.worst)}.")] if decision.worst else []
    notes += (Note("Next", step) for step in steps)
    if source and decision.verdict is Verdict.FAIL:
        run = shlex.quote(source)
        notes.append(Note("To ask only what did not hold", f"safetygate run --failed-in {run}"))
        if any(not check and check.kind != "rules" for check in decision.checks):
            export = f"safetygate export {run} --to-review --out reviews.csv"
            notes.append(Note("To list the grades to review", export))
            notes.append(Note("Fill that in, then", f"safetygate review {run} --from reviews.csv"))
    return notes
