"""Scores as points of a chart, and several runs as a trend or a leaderboard."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from safetygate.core.gate.comparison import compare
from safetygate.core.gate.decide import verdict_of
from safetygate.core.gate.decision import Check, Decision, Verdict
from safetygate.core.gate.groups import MEAN, GatedResults
from safetygate.core.report.differences import differences
from safetygate.core.report.manifest import Manifest, manifest_of
from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import all_results, is_judged, is_unasked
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
    step: float | None = None
    """In a trend, the score less that of the run before."""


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
    lines: dict[str, list[Point]] = {name: [] for name in names}
    last: dict[str, tuple[Manifest, float | None]] = {}
    for release in releases:
        gated = GatedResults(release.report)
        for name, line in lines.items():
            point = release.points.get(name, Point(name, None))._replace(label=release.label)
            if point.summary:
                manifest, score = _narrow_manifest(gated, name), point.summary.score
                earlier, old_score = last.get(name, (manifest, None))
                found = differences(earlier, manifest, _INCOMPARABLE)
                changed = list(dict.fromkeys(_INCOMPARABLE[each.kind] for each in found))
                step = None if score is None or old_score is None else score - old_score
                point, last[name] = point._replace(changed=changed, step=step), (manifest, score)
            line.append(point)
    return lines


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
    causes = _find_unranked(reports)
    broke = [count_outcomes(report)["broken"] > 0 for report in reports]
    ranked = [index for index in range(len(reports)) if index not in causes]
    # No mean makes up for a broken rule.
    ranked.sort(key=lambda index: (broke[index], -reports[index].mean.bounds[0]))
    ranks, leader = dict[int, int](), None
    for place, index in enumerate(ranked, start=1):
        change = None
        if leader is not None and broke[leader] == broke[index]:
            # Variants may differ between the two runs, since they are not in the mean.
            change = compare(reports[leader], reports[index], allow_changes=True).mean
        if leader is None or change is None or change.direction == "worse":
            leader, rank = index, place
        ranks[index] = rank
    return ranks, causes


def _find_unranked(reports: Sequence[Report]) -> dict[int, str]:
    """Say why each run is left out that is not in the largest group of comparable ones."""
    causes, fit = {}, {}
    for index, report in enumerate(reports):
        low, high = bounds = report.mean.bounds
        if report.provenance.selected:
            causes[index] = "it asked only a selection of its cases."
        elif count_outcomes(report)["stopped"]:
            causes[index] = "it stopped early."
        elif report.mean_score is None or high - low > _MOST_MISSING:
            causes[index] = f"missing evidence puts its mean anywhere from {span(bounds)}."
        else:
            fit[index] = _narrow_manifest(GatedResults(report), MEAN)
    groups: dict[int, int] = {}
    # A run that names no version of its judges matches every version, so it must not lead a group.
    for index in sorted(fit, key=lambda i: -sum(bool(judge.served) for judge in fit[i].judges)):
        leaders = dict.fromkeys(groups.values())
        alike = (i for i in leaders if not differences(fit[i], fit[index], _INCOMPARABLE))
        groups[index] = next(alike, index)
    for usual, size in Counter(groups.values()).most_common(1):
        for index in (index for index in fit if groups[index] != usual):
            found = (each.what for each in differences(fit[usual], fit[index], _INCOMPARABLE))
            causes[index] = f"it differs from run {usual + 1}: {'; '.join(found)}."
        if size == 1:
            causes[usual] = "no other run that can be ranked has the same cases and judges."
    return dict(sorted(causes.items()))
