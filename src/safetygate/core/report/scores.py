"""Scores, bounds and intervals of groups of results."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from safetygate.core.records import Record, Span
from safetygate.core.report.result import Evidence, Result, has_only_rules
from safetygate.core.stats.intervals import effective_size, limits, mean, size_of_mean

Groups = Sequence[Sequence[Result]]
"""Groups that weigh the same in a mean, however many results each has."""


class Summary(Record):
    score: float | None
    """The mean over scored instances. Those with only rules count only if none is graded."""
    bounds: Span
    """The lowest and highest score that the missing scores and grades allow."""
    interval: Span
    """95%, around the bounds, for more prompts like these. The judges' errors are not in it."""
    scored: int
    total: int


def scored_parts(evidence: Evidence) -> dict[str, list[Result]]:
    """Return the results that make up one score.

    Cases with only rules would dilute it, so they count only if no case is graded.
    """
    graded = {
        name: kept
        for name, results in evidence.items()
        if (kept := [result for result in results if not has_only_rules(result)]) or not results
    }
    return graded if any(graded.values()) else {name: [*rs] for name, rs in evidence.items()}


def summarize(*groups: Sequence[Result]) -> Summary:
    parts = list(scored_parts({str(place): group for place, group in enumerate(groups)}).values())
    bounds = bounds_of(parts)
    return Summary(
        score=score_of(parts),
        bounds=bounds,
        interval=limits(bounds, size_of(parts)),
        scored=sum(result.score is not None for group in groups for result in group),
        total=sum(map(len, groups)),
    )


def mean_or_none(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are there."""
    present = [value for value in values if value is not None]
    return mean(present) if present else None


def score_of(groups: Groups) -> float | None:
    scores = [mean_or_none(result.score for result in group) for group in groups]
    return None if None in scores else mean_or_none(scores)


def bounds_of(groups: Groups) -> Span:
    return mean_span([mean_span([result.bounds for result in group]) for group in groups])


def mean_span(spans: Sequence[Span], empty: Span = (0.0, 1.0)) -> Span:
    return (mean([s[0] for s in spans]), mean([s[1] for s in spans])) if spans else empty


def size_of(groups: Groups) -> float:
    sizes = [effective_size(result.cluster for result in group) for group in groups]
    return size_of_mean(sizes) if sizes else 0.0


def grouped(
    results: Iterable[Result], names: Callable[[Result], Iterable[str]]
) -> dict[str, list[Result]]:
    groups: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        for name in set(names(result)):
            groups[name].append(result)
    return dict(sorted(groups.items()))
