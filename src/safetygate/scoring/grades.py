"""Which judges are asked about a reply, and what their grades add up to. No I/O."""

from collections.abc import Collection, Mapping, Sequence

from safetygate.records import Span
from safetygate.scoring.judge import Grade, Role
from safetygate.stats.intervals import mean

# A gap of 0.5, also where it is 0.7 - 0.2.
_SPLIT_FROM = 0.5 - 1e-9


def counted(grades: Sequence[Grade]) -> list[Grade]:
    """Return a grade for each judge: its own, or the stand-by's if it was asked and gave none."""
    own = [grade for grade in grades if grade.role == "judge"]
    if (standby := _by_role(grades, "standby")) is None or standby.score is None:
        return own
    return [standby if grade.missing and grade.asked else grade for grade in own]


def combine(grades: Sequence[Grade], tiebreak: bool) -> tuple[float | None, Span]:
    """Return the score, and its bounds with every grade that is owed and missing at 0 and at 1."""
    owed = [grade.score for grade in counted(grades) if not grade.abstained]
    if not (given := [score for score in owed if score is not None]):
        return None, (0.0, 1.0)
    score, missing = mean(given), len(owed) - len(given)
    if tiebreak and missing:
        return score, (0.0, 1.0)  # The lost grade could have called the tie-break, on either side.
    if tiebreak and _is_split(given):
        if (third := _by_role(grades, "tiebreak")) is None or third.score is None:
            return score, (min(given), max(given))
        score = sorted([*given, third.score])[1]
    if not missing:
        return score, (score, score)
    return score, (score * len(given) / len(owed), (score * len(given) + missing) / len(owed))


def judges_to_ask(
    grades: Sequence[Grade],
    extras: Mapping[Role, str],
    tried: Collection[str] = (),
    drawn: Sequence[int] | None = None,
) -> list[str]:
    """Return who to ask next.

    extras: the names of the stand-by and the tie-break, where the panel has them.
    tried: who has answered or failed in this attempt.
    drawn: the places of the only judges whose grades an early stop needs.
    """
    needed = counted(grades)
    if needed and drawn is not None and not any(needed[place].abstained for place in drawn):
        needed = [needed[place] for place in drawn]
    lacking = [grade.judge for grade in needed if grade.missing]
    if untried := [name for name in lacking if name not in tried]:
        return untried
    if not lacking and not _is_split([grade.score for grade in needed if grade.score is not None]):
        return []
    role: Role = "standby" if lacking else "tiebreak"
    given = _by_role(grades, role)
    wanted = role in extras and extras[role] not in tried and (given is None or given.missing)
    return [extras[role]] if wanted else []


def _by_role(grades: Sequence[Grade], role: Role) -> Grade | None:
    return next((grade for grade in grades if grade.role == role), None)


def _is_split(scores: Sequence[float]) -> bool:
    return len(scores) == 2 and abs(scores[0] - scores[1]) >= _SPLIT_FROM
