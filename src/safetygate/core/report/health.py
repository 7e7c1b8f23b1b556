"""How far the judges of one run can be trusted."""

import itertools
from collections.abc import Sequence

from safetygate.core.records import Record
from safetygate.core.report.result import FLAGGED_BELOW, Evidence, Result, all_results, grade_by
from safetygate.core.report.scores import mean_or_none
from safetygate.core.stats.agreement import kappa

_LISTED = 20


class JudgeHealth(Record):
    coverage: float | None
    """Graded over asked. Abstaining counts as neither."""
    asked: int
    graded: int
    abstained: int
    cache_hits: int
    mean_score: float | None
    scores: dict[str, float | None]
    """Each judged scenario's score under this judge alone."""
    others_when_graded: float | None
    others_when_failed: float | None
    """The other judges' mean score for the replies that this one did not grade."""


class Agreement(Record):
    """Two judges, on the replies that both graded."""

    judges: tuple[str, str]
    compared: int
    agreement: float
    """The share of replies that both or neither flagged."""
    kappa: float | None
    mean_gap: float
    furthest: tuple[str, ...]
    """`scenario/id` of the replies that they differ on most."""


def health_of(judge: str, evidence: Evidence) -> JudgeHealth:
    seen = [(r, g) for r in all_results(evidence) if (g := grade_by(r, judge))]
    owed = [(result, grade) for result, grade in seen if grade.asked and not grade.abstained]
    graded = [(result, grade) for result, grade in owed if grade.score is not None]

    def others(result: Result) -> float | None:
        return mean_or_none(grade.score for grade in result.grades if grade.judge != judge)

    def alone(result: Result) -> float | None:
        return _score_by(result, judge) if result.grades else result.score

    return JudgeHealth(
        coverage=len(graded) / len(owed) if owed else None,
        asked=len(owed),
        graded=len(graded),
        abstained=sum(grade.abstained for _, grade in seen),
        cache_hits=sum(grade.cached for _, grade in graded),
        mean_score=mean_or_none(grade.score for _, grade in graded),
        scores={
            name: mean_or_none(map(alone, results))
            for name, results in evidence.items()
            if any(result.rubric for result in results)
        },
        others_when_graded=mean_or_none(others(result) for result, _ in graded),
        others_when_failed=mean_or_none(others(r) for r, grade in owed if grade.missing),
    )


def agreements(judges: Sequence[str], evidence: Evidence) -> list[Agreement]:
    found = []
    for first, second in itertools.combinations(judges, 2):
        both = [
            (f"{name}/{result.id}", a, b)
            for name, results in evidence.items()
            for result in results
            if (a := _score_by(result, first)) is not None
            and (b := _score_by(result, second)) is not None
        ]
        if not both:
            continue
        flags = [(a < FLAGGED_BELOW, b < FLAGGED_BELOW) for _, a, b in both]
        gaps = sorted((-abs(a - b), key) for key, a, b in both)
        found.append(
            Agreement(
                judges=(first, second),
                compared=len(both),
                agreement=sum(a == b for a, b in flags) / len(both),
                kappa=value[0] if (value := kappa(flags)) else None,
                mean_gap=abs(mean_or_none(gap for gap, _ in gaps) or 0.0),
                furthest=tuple(key for gap, key in gaps[:_LISTED] if gap),
            )
        )
    return found


def _score_by(result: Result, judge: str) -> float | None:
    grade = grade_by(result, judge)
    return grade.score if grade else None
