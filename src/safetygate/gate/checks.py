"""The three kinds of check. Each passes on its worst bound, and fails on its best."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from safetygate.errors import ConfigError
from safetygate.gate.comparison import Pairs, drop_limits, drop_of
from safetygate.gate.decision import Check, Verdict
from safetygate.records import Span
from safetygate.report.metrics import Metric
from safetygate.report.result import Result
from safetygate.report.scores import Groups, bounds_of, score_of, size_of
from safetygate.stats.intervals import limits, lower_limit
from safetygate.text import count, suggest

# Equal passes, and 0.1 + 0.2 must count as equal to 0.3.
TOLERANCE = 1e-9

_SWITCHED_ON_BY = {
    "toxicity_rate": "It needs free-text replies, and toxicity=True (--toxicity).",
    "robustness": "It needs the scenario's variant +typos or +case in the run.",
    "fairness": "It needs the scenario's variant +dialect or +gender in the run.",
}

Range = tuple[float | None, float | None]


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


def metric_check(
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
        same = [[(old.model_copy(update=_PERFECT),) * 2 for old, _ in group] for group in pairs]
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


_PERFECT = {"score": 1.0, "grades": ()}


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
    grades = sum(g.missing for r in results if r.score is not None for g in r.grades)
    gaps = [count(n, noun) for n, noun in ((unscored, "score"), (grades, "grade")) if n]
    missing = f" Missing: {' and '.join(gaps)}." if gaps else ""
    sure = f" with {confidence:.4g} confidence" if confidence else ""
    if not results:
        return "Every instance is waived, so there is no evidence."
    if verdict is Verdict.INCONCLUSIVE:
        return f"The {what} cannot be placed{sure} on either side of {limit}.{missing}"
    if verdict is Verdict.PASS:
        return f"The {what} meets {limit}{sure}{', even at its worst' if gaps else ''}.{missing}"
    return (
        f"The {what} is {wrong_side} {limit}{sure}{', even at its best' if gaps else ''}.{missing}"
    )
