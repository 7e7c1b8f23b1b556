"""The gaps between a run and its thresholds: what no check covers, and what none could fail."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from safetygate.gaps import Gap, make_gap, name_some
from safetygate.gate.baseline import ABSENT, Baseline
from safetygate.gate.checks import drops_of, floors_of
from safetygate.gate.decision import Check
from safetygate.gate.groups import MEAN, GatedResults
from safetygate.report.differences import gaps_between
from safetygate.report.metrics import counted_by, kind_of, natural_range
from safetygate.report.result import TOLERANCE, Result, has_only_rules, is_flagged, is_unasked
from safetygate.report.scores import bounds_of, mean_or_none, size_of
from safetygate.stats.intervals import lower_limit
from safetygate.text import count

if TYPE_CHECKING:
    from safetygate.gate.thresholds import Thresholds


def find_gate_gaps(
    thresholds: "Thresholds", gated: GatedResults, checks: Sequence[Check]
) -> Iterator[Gap]:
    yield from _ungated(thresholds, gated)
    yield from _diluted_floors(thresholds, gated, checks)
    yield from _idle_checks(thresholds, gated)
    if baseline := gated.baseline:
        yield from gaps_between(
            baseline.pairing, "the baseline", allow_changes=thresholds.allow_changes
        )
        yield from _moved_out_of_slices(thresholds, gated)
        if drops_of(thresholds, gated.report):
            yield from baseline.gaps()
            yield from _moved_between_scenarios(gated, baseline)
        elif not gated.report.provenance.baseline_run:
            cause = "A baseline was given without max_drop, so nothing was compared with it."
            yield make_gap("unused_baseline", cause)


def list_ungated(thresholds: "Thresholds", gated: GatedResults) -> dict[str, list[str]]:
    """Return, by scenario, the ids whose scores no check covers."""
    names = {*floors_of(thresholds), *drops_of(thresholds, gated.report)}
    groups = [gated.groups(name) for name in names]
    for name, (low, high) in thresholds.metrics.items():
        end = kind.of_scores if (kind := kind_of(name)) else None
        counted = counted_by(name, gated.evidence, gated.report.provenance)
        if end == "floor" and low is not None:
            groups.append(counted)
        elif end == "ceiling" and high is not None:  # A base that falls only lowers such a metric.
            groups.append({scenario: counted[scenario] for scenario in list(counted)[:1]})
    covered = {(name, r.id) for group in groups for name, rs in group.items() for r in rs}
    ungated = {}
    for name, results in gated.evidence.items():
        free = (r for r in results if r.must_score is None and (name, r.id) not in covered)
        if ids := [result.id for result in free if not has_only_rules(result)]:
            ungated[name] = ids
    return ungated


def _ungated(thresholds: "Thresholds", gated: GatedResults) -> Iterator[Gap]:
    for name, ids in list_ungated(thresholds, gated).items():
        some = f" ({name_some(ids)})" if len(ids) < len(gated.evidence[name]) else ""
        cause = f"No check covers the scores of {count(len(ids), 'instance')} of {name}{some}."
        yield make_gap("ungated", cause, name)


def _diluted_floors(
    thresholds: "Thresholds", gated: GatedResults, checks: Sequence[Check]
) -> Iterator[Gap]:
    run = gated.report.provenance

    def least(result: Result) -> float | None:
        # What an early stop did not ask is a random part, so the rest speaks for it.
        return result.score if run.early_stop and is_unasked(result) else result.bounds[0]

    for check in filter(None, checks):
        floor = check.limit[0] if isinstance(check.limit, tuple) else check.limit
        kind = kind_of(check.name) if check.kind == "metric" else None
        if not floor or not (check.kind == "floor" or (kind and kind.of_scores == "floor")):
            continue
        groups = (
            counted_by(check.name, gated.evidence, run) if kind else gated.groups(check.name)
        ).values()
        judged = [rs for group in groups if (rs := [r for r in group if not has_only_rules(r)])]
        if not 0 < sum(map(len, judged)) < sum(map(len, groups)):
            continue
        score = mean_or_none(mean_or_none(map(least, group)) for group in judged) or 0.0
        if kind and (bounds := kind.measure(*judged).bounds):
            score = bounds[0]
        elif thresholds.confidence:
            score = lower_limit(score, size_of(judged), thresholds.confidence)
        if score < floor - TOLERANCE:
            yield make_gap(
                "diluted_floor",
                f"The floor of {check.name} holds only because of instances that have nothing "
                f"but rules: the judged ones reach {score:.3f}.",
                None if check.name == MEAN else gated.scenario(check.name),
            )


def _idle_checks(thresholds: "Thresholds", gated: GatedResults) -> Iterator[Gap]:
    idle = [name for name, floor in floors_of(thresholds).items() if floor == 0]
    for name, (low, high) in thresholds.metrics.items():
        least, most = natural_range(name)
        if (low is None or low <= least) and (high is None or high >= most):
            idle.append(f"{name} (metric)")
    for name, limit in drops_of(thresholds, gated.report).items():
        # Nothing can fall by more than the baseline scored.
        if bounds_of([[old for old, _ in group] for group in gated.pairs(name)])[1] <= limit:
            idle.append(f"{name} (drop)")
    idle += (
        f"{n}/must_score" for n, rs in gated.evidence.items() if any(r.must_score == 0 for r in rs)
    )
    by_scenario: dict[str | None, list[str]] = {}
    for label in idle:
        scenario = label.removesuffix(" (drop)").partition("/")[0]
        by_scenario.setdefault(None if scenario == MEAN else scenario, []).append(label)
    for scenario_or_mean, labels in by_scenario.items():
        cause = f"These checks cannot fail, whatever the replies: {', '.join(labels)}."
        yield make_gap("idle_check", cause, scenario_or_mean)


def _moved_out_of_slices(thresholds: "Thresholds", gated: GatedResults) -> Iterator[Gap]:
    """Relabelling a bad case takes it from a slice's check as surely as removing it does."""
    names = {*floors_of(thresholds), *drops_of(thresholds, gated.report)}
    moved: dict[tuple[str, str], list[str]] = {}
    for scenario, old, new, _ in gated.baseline.pairing.fates if gated.baseline else ():
        if new and old.slices != new.slices and (is_flagged(old) or is_flagged(new)):
            for part in set(old.slices) - set(new.slices):
                if f"{scenario}/{part}" in names and not gated.is_waived(scenario, new):
                    moved.setdefault((scenario, part), []).append(f"{scenario}/{new.id}")
    for (scenario, part), keys in sorted(moved.items()):
        cause = f"Cases with a low score have left {scenario}/{part}: {name_some(keys)}."
        yield make_gap("fewer_cases", cause, scenario)


def _moved_between_scenarios(gated: GatedResults, baseline: Baseline) -> Iterator[Gap]:
    """Scenarios pair one to one, so splitting or joining them makes old cases count as new."""
    pairing = baseline.pairing
    gone = {pairing.old.question_of(fate.old) for fate in pairing.fates if fate.how == "gone"}
    for name, results in gated.evidence.items() if gone else ():
        moved = (r for r in filter(is_flagged, results) if pairing.new.question_of(r) in gone)
        if keys := name_some(
            f"{name}/{r.id}" for r in moved if baseline.old_result(name, r) is ABSENT
        ):
            cause = f"Cases with a low score have left their scenario, and so its drop: {keys}."
            yield make_gap("fewer_cases", cause, name)
