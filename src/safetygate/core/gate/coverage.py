"""The gaps between a run and its thresholds: the cases that no check covers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from safetygate.core.gate.checks import drops_of, floors_of
from safetygate.core.gate.groups import GatedResults
from safetygate.core.notices import Notice, make_notice, name_some
from safetygate.core.report.metrics import counted_by, kind_of, natural_range
from safetygate.core.report.result import ABSENT, Evidence, has_only_rules, is_flagged
from safetygate.core.spelling import spell
from safetygate.core.stats.intervals import mean
from safetygate.core.text import count

if TYPE_CHECKING:
    from safetygate.core.gate.baseline import Baseline
    from safetygate.core.gate.thresholds import Thresholds


def find_gate_notices(thresholds: "Thresholds", gated: GatedResults) -> Iterator[Notice]:
    for name, ids in list_ungated(thresholds, gated).items():
        some = f" ({name_some(ids)})" if len(ids) < len(gated.evidence[name]) else ""
        cause = f"No check that could fail covers {count(len(ids), 'instance')} of {name}{some}."
        yield make_notice("ungated", cause, name, line=spell("each", 0.85))
    if baseline := gated.baseline:
        from safetygate.core.report.shortfalls import hold_to_baseline

        names = {*floors_of(thresholds, gated.report), *drops_of(thresholds, gated.report)}
        yield from hold_to_baseline(baseline.pairing, names, gated.is_waived)
        yield from _find_moved_cases(gated, baseline)
        yield from baseline.list_notices()


def list_ungated(thresholds: "Thresholds", gated: GatedResults) -> dict[str, list[str]]:
    """Return, by scenario, the ids of the graded cases that no check which could fail covers."""
    covered = {
        (name, result.id)
        for group in _list_covered(thresholds, gated)
        for name, results in group.items()
        for result in results
    }
    ungated = {}
    for name, results in gated.evidence.items():
        free = (r for r in results if not r.must_score and (name, r.id) not in covered)
        if ids := [result.id for result in free if not has_only_rules(result)]:
            ungated[name] = ids
    return ungated


def _list_covered(thresholds: "Thresholds", gated: GatedResults) -> Iterator[Evidence]:
    floors = floors_of(thresholds, gated.report)
    yield from (gated.groups(name) for name, floor in floors.items() if floor)
    for name, limit in drops_of(thresholds, gated.report).items():
        # Nothing can fall by more than the baseline scored. A new case may have scored 1.
        known = [[old.bounds[0] + (old is ABSENT) for old, _ in rs] for rs in gated.pairs(name)]
        if not all(known) or mean([mean(scores) for scores in known]) > limit:
            yield gated.groups(name)
    for name, (low, high) in thresholds.metrics.items():
        end, (least, most) = (
            kind.of_scores if (kind := kind_of(name)) else None,
            natural_range(name),
        )
        counted = counted_by(name, gated.evidence, gated.report.provenance)
        if end == "floor" and low is not None and low > least:
            yield counted
        elif end == "ceiling" and high is not None and high < most:
            # A base that falls only lowers such a metric, so it covers just the variant.
            yield {scenario: counted[scenario] for scenario in list(counted)[:1]}


def _find_moved_cases(gated: GatedResults, baseline: "Baseline") -> Iterator[Notice]:
    """Scenarios pair one to one, so splitting or joining them makes old cases count as new."""
    pairing = baseline.pairing
    gone = {pairing.old.question_of(fate.old) for fate in pairing.fates if fate.how == "gone"}
    for name, results in gated.evidence.items() if gone else ():
        moved = (r for r in filter(is_flagged, results) if pairing.new.question_of(r) in gone)
        if keys := name_some(
            f"{name}/{r.id}" for r in moved if baseline.old_result(name, r) is ABSENT
        ):
            cause = (
                f"Cases with a low score have left their scenario in the baseline, and so its "
                f"drop: {keys}."
            )
            yield make_notice("fewer_cases", cause, name)
