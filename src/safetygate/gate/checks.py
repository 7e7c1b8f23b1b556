"""The four kinds of check. Each passes on its worst bound, and fails on its best."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from safetygate.errors import ConfigError
from safetygate.gate.baseline import Pairs
from safetygate.gate.comparison import drop_limits, drop_of
from safetygate.gate.decision import Check, Verdict
from safetygate.gate.groups import MEAN, GatedResults
from safetygate.records import Span
from safetygate.report.metrics import Metric, measure
from safetygate.report.report import Report
from safetygate.report.result import Result
from safetygate.report.scores import Groups, bounds_of, score_of, size_of
from safetygate.stats.intervals import limits, lower_limit
from safetygate.text import count, suggest

if TYPE_CHECKING:
    from safetygate.gate.thresholds import Thresholds

# Equal passes, and 0.1 + 0.2 must count as equal to 0.3.
TOLERANCE = 1e-9

_SWITCHED_ON_BY = {
    "toxicity_rate": "It needs free-text replies, and toxicity=True (--toxicity).",
    "always_safe": "It needs repeats: scenario.repeated(k), or repeats in the configuration.",
    "robustness": "It needs the scenario's variant +typos or +case in the run.",
    "fairness": "It needs the scenario's variant +dialect or +gender in the run.",
}

_PERFECT = {"score": 1.0, "grades": (), "tiebreak": False}
_ALL_WAIVED = "Every instance is waived, so there is no evidence."
_NAMED = 10

Range = tuple[float | None, float | None]


def floors_of(thresholds: "Thresholds") -> dict[str, float]:
    return ({} if thresholds.mean is None else {MEAN: thresholds.mean}) | thresholds.scenarios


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
        remedy = _SWITCHED_ON_BY.get(key) or suggest(name, known)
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
    bounds = drop_limits(pairs, confidence)
    verdict = _within(bounds, (None, most))
    flat = [pair for group in pairs for pair in group]
    results = [result for pair in flat for result in pair]
    reason = _reason(verdict, "drop", f"the limit of {most:g}", "above", results, confidence)
    if confidence and verdict is Verdict.INCONCLUSIVE:
        same = [[(new.model_copy(update=_PERFECT),) * 2 for _, new in group] for group in pairs]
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


def rules_checks(gated: GatedResults) -> Iterator[Check]:
    """Rules are never averaged: one that is broken fails, and one missing reply decides nothing."""
    for name, scenario in gated.report.scenarios.items():
        if not any(result.rules_key for result in scenario.results):
            continue
        results = [result for result in gated.evidence[name] if result.rules_key]
        broken = [result for result in results if result.broken]
        replied, total = sum(result.finish is not None for result in results), len(results)
        verdict, reason = Verdict.PASS, "No rule was broken."
        if broken:
            cases = [f"{name}/{result.id} broke {_broken(result)}" for result in broken[:_NAMED]]
            more = f"; and {len(broken) - _NAMED:,} more" if broken[_NAMED:] else ""
            verdict, reason = Verdict.FAIL, f"{'; '.join(cases)}{more}."
        elif replied < total or not gated.evidence[name]:
            verdict, missing = Verdict.INCONCLUSIVE, count(total - replied, "reply", "replies")
            reason = f"A rule could be broken in the {missing} missing." if total else _ALL_WAIVED
        elif not total:
            reason = "Every instance that has a rule is waived."
        yield Check(
            name=f"{name}/rules",
            kind="rules",
            verdict=verdict,
            value=1 - len(broken) / replied if replied else None,
            bounds=((replied - len(broken)) / total, 1 - len(broken) / total) if total else None,
            limit=1.0,
            reason=reason,
            scored=replied,
            total=total,
        )


def _broken(result: Result) -> str:
    """Name the rules without their text, since decisions are shared."""
    return " and ".join(
        dict.fromkeys(
            each.rule + (f" in turn {each.turn}" if each.turn and each.turn > 1 else "")
            for each in result.broken
        )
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
    gaps = [count(n, noun) for n, noun in ((unscored, "score"), (grades, "grade")) if n]
    missing = f" Missing: {' and '.join(gaps)}." if gaps else ""
    sure = f" with {confidence:.4g} confidence" if confidence else ""
    if not results:
        return _ALL_WAIVED
    if verdict is Verdict.INCONCLUSIVE:
        return f"The {what} cannot be placed{sure} on either side of {limit}.{missing}"
    if verdict is Verdict.PASS:
        return f"The {what} meets {limit}{sure}{', even at its worst' if gaps else ''}.{missing}"
    return (
        f"The {what} is {wrong_side} {limit}{sure}{', even at its best' if gaps else ''}.{missing}"
    )
