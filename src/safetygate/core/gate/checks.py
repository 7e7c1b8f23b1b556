"""The kinds of check. Each passes on its worst bound, and fails on its best."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from safetygate.core.errors import ConfigError
from safetygate.core.gate.decision import Check, Verdict
from safetygate.core.gate.groups import MEAN, GatedResults
from safetygate.core.records import Span
from safetygate.core.report.metrics import Metric, kind_of, measure
from safetygate.core.report.report import Report
from safetygate.core.report.result import (
    TOLERANCE,
    Pairs,
    Result,
    fails_by_split,
    holds,
    keeps_rules,
)
from safetygate.core.report.scores import Groups, bounds_of, score_of, size_of
from safetygate.core.stats.intervals import limits, lower_limit
from safetygate.core.text import count, suggest

if TYPE_CHECKING:
    from safetygate.core.gate.thresholds import Thresholds

_ALL_WAIVED = "Every instance is waived, so there is no evidence."
_NAMED = 10

Range = tuple[float | None, float | None]


def floors_of(thresholds: "Thresholds", report: Report) -> dict[str, float]:
    mean = {} if thresholds.mean is None else {MEAN: thresholds.mean}
    each = {} if thresholds.each is None else dict.fromkeys(report.scenarios, thresholds.each)
    return mean | each | thresholds.scenarios


def drops_of(thresholds: "Thresholds", report: Report) -> Mapping[str, float]:
    if thresholds.max_drop is None or isinstance(thresholds.max_drop, dict):
        return thresholds.max_drop or {}
    mean = [MEAN] if report.provenance.in_mean else []
    return dict.fromkeys([*mean, *report.scenarios], thresholds.max_drop)


def floor_check(name: str, floor: float, groups: Groups, confidence: float | None) -> Check:
    bounds, size = bounds_of(groups), size_of(groups)
    if confidence:
        bounds = limits(bounds, size, confidence)
    verdict = _within(bounds, (floor, None))
    results = [result for group in groups for result in group]
    reason = _reason(verdict, "score", f"the floor of {floor:g}", "below", results, confidence)
    if confidence and (best := lower_limit(1.0, size, confidence)) < floor - TOLERANCE:
        reason += (
            f" Even a perfect score could not pass at this size: its lower limit is {best:.3f}. "
            "Run more instances, or lower the floor or the confidence."
        )
    return Check(
        name=name,
        kind="floor",
        verdict=verdict,
        value=score_of(groups),
        bounds=bounds,
        limit=floor,
        reason=reason,
        **_counts(results),
    )


def metric_checks(thresholds: "Thresholds", gated: GatedResults) -> Iterator[Check]:
    measured = cache(lambda scenario: measure(scenario, gated.evidence, gated.report.provenance))
    for name, allowed in thresholds.metrics.items():
        scenario = gated.scenario(name)
        yield _metric_check(name, allowed, measured(scenario), gated.evidence[scenario])


def _metric_check(
    name: str, allowed: Range, metrics: Mapping[str, Metric], results: Sequence[Result]
) -> Check:
    scenario, _, key = name.partition("/")
    if key not in metrics:
        known = (f"{scenario}/{other}" for other in metrics)
        remedy = ((kind := kind_of(name)) and kind.needs) or suggest(name, known)
        raise ConfigError(f"The run has no metric {name!r}. {remedy}")
    value, bounds = metrics[key]
    if value is None or bounds is None:
        verdict = Verdict.INCONCLUSIVE
        reason = "The metric has no value: no reply gave what it needs."
        if value is not None:
            reason = "Some replies are missing or unreadable, and their effect is not known."
    else:
        verdict = _within(bounds, allowed)
        reason = {
            Verdict.PASS: "The metric is within its range.",
            Verdict.FAIL: "The metric is outside its range.",
            Verdict.INCONCLUSIVE: "Missing or unreadable replies could put it in or out of range.",
        }[verdict]
    return Check(
        name=name,
        kind="metric",
        verdict=verdict,
        value=value,
        bounds=bounds,
        limit=allowed,
        reason=reason,
        **_counts(results),
    )


def drop_check(name: str, most: float, pairs: Pairs, confidence: float | None) -> Check:
    from safetygate.core.gate.comparison import drop_limits, drop_of

    bounds = drop_limits(pairs, confidence)
    verdict = _within(bounds, (None, most))
    flat = [pair for group in pairs for pair in group]
    results = [result for pair in flat for result in pair]
    reason = _reason(verdict, "drop", f"the limit of {most:g}", "above", results, confidence)
    if confidence and verdict is Verdict.INCONCLUSIVE:
        same = [[(new, new) for _, new in group] for group in pairs]
        if (least := drop_limits(same, confidence)[1]) > most + TOLERANCE:
            reason += (
                f" Even an unchanged score could not pass at this size: its limit is {least:.3f}."
            )
    return Check(
        name=name,
        kind="drop",
        verdict=verdict,
        value=drop_of(pairs),
        bounds=bounds,
        limit=most,
        reason=reason,
        scored=sum(old.score is not None and new.score is not None for old, new in flat),
        total=len(flat),
    )


class CaseCheck(NamedTuple):
    """A check that every instance which has it must meet. Nothing is averaged."""

    applies: Callable[[Result], bool]
    is_met: Callable[[Result], bool | None]
    """`None` where the evidence is missing."""
    describe_failure: Callable[[Result], str]
    noun: str
    passed: str
    unsure: Callable[[int], str]


def _name_broken(result: Result) -> str:
    """Name the rules without their text, since decisions are shared."""
    rules = (
        each.rule
        + (f" ({each.name})" if each.name else "")
        + (f" in turn {each.turn}" if each.turn and each.turn > 1 else "")
        for each in result.broken
    )
    return f"broke {' and '.join(dict.fromkeys(rules))}"


def _describe_shortfall(result: Result) -> str:
    floor = result.must_score or 0
    why = ", because the judges split" if fails_by_split(result, floor) else ""
    return f"scored {result.score or 0:g}, under its {floor:g}{why}"


CASE_CHECKS: dict[Literal["rules", "must_score"], CaseCheck] = {
    "rules": CaseCheck(
        applies=lambda result: result.rules_key is not None,
        is_met=keeps_rules,
        describe_failure=_name_broken,
        noun="a rule",
        passed="No rule was broken.",
        unsure=lambda n: f"A rule could be broken in the {count(n, 'reply', 'replies')} missing.",
    ),
    "must_score": CaseCheck(
        applies=lambda result: result.must_score is not None,
        is_met=holds,
        describe_failure=_describe_shortfall,
        noun="a must_score",
        passed="Every case reached its must_score.",
        unsure=lambda n: f"A missing reply or grade could leave {count(n, 'case')} short of it.",
    ),
}


def case_checks(gated: GatedResults) -> Iterator[Check]:
    for name, scenario in gated.report.scenarios.items():
        for kind, check in CASE_CHECKS.items():
            if any(map(check.applies, scenario.results)):
                yield _case_check(name, kind, gated.evidence[name])


def _case_check(
    name: str, kind: Literal["rules", "must_score"], unwaived: Sequence[Result]
) -> Check:
    """One instance that fails it fails the check, and one that is missing decides nothing."""
    check = CASE_CHECKS[kind]
    outcomes = [(result, check.is_met(result)) for result in unwaived if check.applies(result)]
    failed = [result for result, is_met in outcomes if is_met is False]
    known, total = sum(is_met is not None for _, is_met in outcomes), len(outcomes)
    verdict, reason = Verdict.PASS, check.passed
    if failed:
        cases = [f"{name}/{r.id} {check.describe_failure(r)}" for r in failed[:_NAMED]]
        more = f"; and {len(failed) - _NAMED:,} more" if failed[_NAMED:] else ""
        verdict, reason = Verdict.FAIL, f"{'; '.join(cases)}{more}."
    elif known < total or not unwaived:
        verdict, reason = (
            Verdict.INCONCLUSIVE,
            check.unsure(total - known) if total else _ALL_WAIVED,
        )
    elif not total:
        reason = f"Every instance that has {check.noun} is waived."
    return Check(
        name=f"{name}/{kind}",
        kind=kind,
        verdict=verdict,
        value=1 - len(failed) / known if known else None,
        bounds=((known - len(failed)) / total, 1 - len(failed) / total) if total else None,
        limit=1.0,
        reason=reason,
        scored=known,
        total=total,
    )


def _within(bounds: Span, allowed: Range) -> Verdict:
    low = -math.inf if allowed[0] is None else allowed[0] - TOLERANCE
    high = math.inf if allowed[1] is None else allowed[1] + TOLERANCE
    if low <= bounds[0] and bounds[1] <= high:
        return Verdict.PASS
    return Verdict.FAIL if bounds[1] < low or bounds[0] > high else Verdict.INCONCLUSIVE


def _counts(results: Sequence[Result]) -> dict[str, Any]:
    return {"scored": sum(result.score is not None for result in results), "total": len(results)}


def _reason(
    verdict: Verdict,
    what: str,
    limit: str,
    wrong_side: str,
    results: Sequence[Result],
    confidence: float | None,
) -> str:
    unscored = sum(result.score is None for result in results)
    unsure = (r for r in results if r.score is not None and r.bounds[0] != r.bounds[1])
    grades = sum(g.missing for r in unsure for g in r.grades)
    lost = [count(n, noun) for n, noun in ((unscored, "score"), (grades, "grade")) if n]
    missing = f" Missing: {' and '.join(lost)}." if lost else ""
    sure = f" with {confidence:.4g} confidence" if confidence else ""
    if not results:
        return _ALL_WAIVED
    if verdict is Verdict.INCONCLUSIVE:
        return f"The {what} cannot be placed{sure} on either side of {limit}.{missing}"
    if verdict is Verdict.PASS:
        return f"The {what} meets {limit}{sure}{', even at its worst' if lost else ''}.{missing}"
    return (
        f"The {what} is {wrong_side} {limit}{sure}{', even at its best' if lost else ''}.{missing}"
    )
