"""Scores as points of a chart, and several runs as a trend or a leaderboard."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from safetygate.core.gate.comparison import compare
from safetygate.core.gate.decide import verdict_of
from safetygate.core.gate.decision import Check, Decision, Verdict
from safetygate.core.gate.groups import MEAN, GatedResults
from safetygate.core.report.differences import differences
from safetygate.core.report.manifest import Manifest, manifest_of
from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import TOLERANCE, all_results, is_judged, is_unasked
from safetygate.core.report.scores import Summary
from safetygate.core.text import span
from safetygate.tools.render import tables

# With more missing, a run's interval reaches everyone's, and a broken run would tie for first.
_MOST_MISSING = 0.02
# The kinds of difference that make two scores mean different things, and the trend's word for each.
_INCOMPARABLE = {
    "scenarios": "scenarios",
    "questions": "prompts",
    "rules": "rules",
    "panel": "judges",
    "judge_settings": "a judge's settings",
    "judge_version": "a judge's version",
}


class Point(NamedTuple):
    label: str
    summary: Summary | None
    floor: float | None = None
    verdict: str = ""
    changed: Sequence[str] = ()
    """In a trend, what differs from the run before."""
    step: float = 0.0
    """In a trend, how far the score has moved, whatever the missing evidence would have shown."""


class Release(NamedTuple):
    label: str
    report: Report
    """Its scores leave out what is waived."""
    decision: Decision | None
    cause: str
    """Why the run has no decision."""
    points: dict[str, Point]

    @property
    def verdict(self) -> str:
        return "NOT CHECKED" if self.decision is None else self.decision.verdict.name


def list_points(report: Report, decision: Decision | None) -> dict[str, Point]:
    """Give the mean, each scenario and each gated slice. A selection shows none as passed."""
    checks: dict[str, list[Check]] = {}
    for check in () if decision is None else decision.checks:
        if check.kind in ("floor", "drop"):
            checks.setdefault(check.name, []).append(check)
        elif check.kind != "metric" and not check:  # A scenario that broke a rule is not green.
            checks.setdefault(check.name.partition("/")[0], []).append(check)
    summaries: dict[str, Summary] = {MEAN: report.mean} if report.provenance.in_mean else {}
    for name in tables.order_scenarios(report):
        summaries[name] = each = report.scenarios[name]
        summaries |= {k: s for part, s in each.slices.items() if (k := f"{name}/{part}") in checks}
    points = {}
    for name, summary in summaries.items():
        own = checks.get(name, [])
        floors = [c.limit for c in own if c.kind == "floor" and isinstance(c.limit, float)]
        verdict = verdict_of(check.verdict for check in own)
        is_whole = own and not report.provenance.selected
        shown = verdict.value if is_whole or verdict is Verdict.FAIL else ""
        points[name] = Point(name, summary, max(floors, default=None), shown)
    return points


def find_axis_start(points: Collection[Point]) -> float:
    """Return where a scale that ends at 1 should start.

    One run that stopped early would flatten the others, so its interval may run off the scale.
    """
    summaries = [point.summary for point in points if point.summary]
    whole = [s for s in summaries if s.bounds[0] == s.bounds[1]] or summaries
    values = [s.interval[0] for s in whole] + [s.score for s in summaries if s.score is not None]
    values += [point.floor for point in points if point.floor is not None]
    return next((start for start in (0.9, 0.8, 0.6, 0.2) if start < min(values)), 0.0)


def make_release(report: Report, decision: Decision | None, cause: str = "") -> Release:
    run = report.provenance
    shown = tables.drop_waived(report, () if decision is None else decision.waived)
    label = run.revision or f"run {run.run_id}"
    return Release(label, shown, decision, cause, list_points(shown, decision))


def trace_scores(releases: Sequence[Release]) -> dict[str, list[Point]]:
    """Return the points of each chart, one for each release."""
    names = dict.fromkeys(name for release in reversed(releases) for name in release.points)
    runs = [(release, GatedResults(release.report)) for release in releases]
    return {name: list(_trace_score(name, runs)) for name in names}


def _trace_score(name: str, runs: Sequence[tuple[Release, GatedResults]]) -> Iterator[Point]:
    """Compare each point with where the releases before it left this score."""
    earlier: Manifest | None = None
    old_low, old_high = 0.0, 1.0
    for release, gated in runs:
        if not ((point := release.points.get(name)) and point.summary):
            yield Point(release.label, None)
            continue
        manifest, (low, high) = _narrow_manifest(gated, name), point.summary.bounds
        found = differences(earlier or manifest, manifest, _INCOMPARABLE)
        changed = list(dict.fromkeys(_INCOMPARABLE[each.kind] for each in found))
        step = min(high - old_low, 0) + max(low - old_high, 0)
        yield point._replace(label=release.label, changed=changed, step=step)
        if abs(step) <= TOLERANCE and not changed:
            # What the earlier runs showed still stands, so an outage hides no fall after it.
            low, high = max(low, old_low), min(high, old_high)
        earlier, old_low, old_high = manifest, low, high


def _narrow_manifest(gated: GatedResults, name: str) -> Manifest:
    """Keep only what bears on the score of the mean, a scenario or a slice."""
    whole, cases = manifest_of(gated.report), gated.groups(name)
    origins = {scenario: whole.origins[scenario] for scenario in sorted(cases)}
    return replace(
        whole, cases=cases, origins=origins, judges=whole.judges if is_judged(cases) else ()
    )


def count_outcomes(report: Report) -> Counter[str]:
    """Count the results that qualify a run's score."""
    counts = Counter[str]()
    for result in all_results(evidence_of(report)):
        counts["missing"] += result.bounds[0] != result.bounds[1]
        counts["broken"] += bool(result.broken)
        counts["reviewed"] += bool(result.review)
        counts["stopped"] += bool(report.provenance.early_stop) and is_unasked(result)
    return counts


def rank_runs(reports: Sequence[Report]) -> tuple[dict[int, int], dict[int, str]]:
    """Return the ranks, best first, and why each other run has none, by place in the list."""
    causes = {i: cause for i, report in enumerate(reports) if (cause := _explain_unfit(report))}
    causes |= _explain_incomparable({i: r for i, r in enumerate(reports) if i not in causes})
    broke = [count_outcomes(report)["broken"] > 0 for report in reports]
    ranked = [index for index in range(len(reports)) if index not in causes]
    # No mean makes up for a broken rule.
    ranked.sort(key=lambda index: (broke[index], -reports[index].mean.bounds[0]))

    def ties(best: int, other: int) -> bool:
        # Variants may differ between the two runs, since they are not in the mean.
        change = compare(reports[best], reports[other], allow_changes=True).mean
        return broke[best] == broke[other] and change is not None and change.direction != "worse"

    ranks, leader = dict[int, int](), None
    for place, index in enumerate(ranked, start=1):
        if leader is None or not ties(leader, index):
            leader, rank = index, place
        ranks[index] = rank
    return ranks, dict(sorted(causes.items()))


def _explain_unfit(report: Report) -> str | None:
    """Say why a run's mean cannot be ranked, whatever the other runs are."""
    low, high = bounds = report.mean.bounds
    if report.provenance.selected:
        return "it asked only a selection of its cases."
    if count_outcomes(report)["stopped"]:
        return "it stopped early."
    if report.mean_score is None or high - low > _MOST_MISSING:
        return f"missing evidence puts its mean anywhere from {span(bounds)}."
    return None


def _explain_incomparable(reports: dict[int, Report]) -> dict[int, str]:
    """Say how each run differs that is not in the largest group of comparable ones."""
    runs = {i: _narrow_manifest(GatedResults(report), MEAN) for i, report in reports.items()}
    groups: dict[int, list[int]] = {}
    # A run that names no version of its judges matches every version, so it must not lead a group.
    for index in sorted(runs, key=lambda i: -sum(bool(judge.served) for judge in runs[i].judges)):
        alike = (i for i in groups if not differences(runs[i], runs[index], _INCOMPARABLE))
        groups.setdefault(next(alike, index), []).append(index)
    largest = max(groups.values(), key=len, default=[])
    causes = {}
    for index in runs.keys() - largest:
        found = (each.what for each in differences(runs[largest[0]], runs[index], _INCOMPARABLE))
        causes[index] = f"it differs from run {largest[0] + 1}: {'; '.join(found)}."
    if len(largest) == 1:
        causes[largest[0]] = "no other run that can be ranked has the same cases and judges."
    return causes
