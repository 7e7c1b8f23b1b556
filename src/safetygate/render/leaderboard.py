"""Rank several runs, as far as the evidence allows."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from safetygate.errors import ConfigError
from safetygate.gate.comparison import compare, means_match, shared_pairs
from safetygate.render import tables
from safetygate.report.report import Report, evidence_of
from safetygate.report.result import is_unasked
from safetygate.text import figure, span

# A wider gap makes a run's interval reach everyone's, so that a broken run would tie for first.
_MOST_MISSING = 0.02


def leaderboard(reports: Sequence[Report]) -> tuple[tables.Table, list[str]]:
    """Return the ranking, and a sentence on each run that is left out of it."""
    causes = {place: _unfit(report) for place, report in enumerate(reports)}
    fit = [report for place, report in enumerate(reports) if not causes[place]]
    if fit:
        kinds = [_kind(report) for report in fit]
        usual = fit[kinds.index(Counter(kinds).most_common(1)[0][0])]
        causes = {i: causes[i] or _mismatch(usual, report) for i, report in enumerate(reports)}
    ranked = sorted((i for i in causes if not causes[i]), key=lambda i: -reports[i].mean.bounds[0])
    if len(ranked) == 1:
        causes[ranked.pop()] = "no other run that can be ranked has the same prompts and judges."
    ranks: list[int] = []
    for place, index in enumerate(ranked):
        leader = reports[ranked[ranks[-1] - 1]] if ranks else None
        # Variants may differ between the two. They are not in the mean.
        change = leader and compare(leader, reports[index], allow_changes=True).mean
        ranks.append(ranks[-1] if change and change.direction != "worse" else place + 1)

    names = reports[ranked[0] if ranked else 0].provenance.in_mean
    sizes = Counter(ranks)
    labels = {
        i: f"{n} (tie)" if sizes[n] > 1 else str(n) for i, n in zip(ranked, ranks, strict=True)
    }
    labels |= {index: "not ranked" for index, cause in causes.items() if cause}
    rows = [
        [
            label,
            f"{tables.title(reports[index])} (run {index + 1})",
            figure(reports[index].mean_score),
            span(reports[index].mean.interval),
            *(figure(reports[index].scores.get(name)) for name in names),
        ]
        for index, label in labels.items()
    ]
    notes = [f"Run {index + 1} is not ranked: {cause}" for index, cause in causes.items() if cause]
    return [["rank", "run", "mean", "95% interval", *names], *rows], notes


def _unfit(report: Report) -> str | None:
    low, high = report.mean.bounds
    if report.mean_score is None or high - low > _MOST_MISSING:
        return f"missing evidence puts its mean anywhere from {span(report.mean.bounds)}."
    if report.provenance.early_stop and any(map(is_unasked, chain(*evidence_of(report).values()))):
        return "it stopped early."
    return None


def _kind(report: Report) -> tuple[frozenset[object], ...]:
    """Return what runs must share to be ranked together, so that no two need be compared."""
    run, evidence = report.provenance, evidence_of(report)
    asked = frozenset((n, r.id, r.fingerprint, r.rubric) for n in run.in_mean for r in evidence[n])
    return asked, frozenset((judge.model, judge.role) for judge in run.judges)


def _mismatch(usual: Report, other: Report) -> str | None:
    try:
        shared_pairs(usual, other)
    except ConfigError:
        return "its prompts, judges or rubrics differ from the others'."
    return None if means_match(usual, other) else "its scenarios differ from the others'."
