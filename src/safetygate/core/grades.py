"""A grade, which judges are asked for one, and what their grades add up to."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, Protocol, Self

from pydantic import Field, field_validator, model_validator

from safetygate.core.records import Record, Score, Span

# A difference of 0.5, also where it is 0.7 - 0.2.
_SPLIT_FROM = 0.5 - 1e-9


Role = Literal["judge", "standby", "tiebreak"]


class Grade(Record):
    judge: str
    score: Score | None = None
    reasoning: str = Field(default="", repr=False)  # It may quote the reply, as may the problem.
    problem: str | None = Field(default=None, repr=False)
    """Why there is no score."""
    abstained: bool = False
    """The judge does not handle such instances, so it owes no grade."""
    asked: bool = True
    """False while the judge has yet to see the reply."""
    cached: bool = False
    role: Role = "judge"
    """The judge's part on the panel. The run sets it."""
    reused: bool = False
    """It was given to the identical reply in an earlier run."""
    voter: str | None = None
    """Grades that share this came from one model, and share one vote. The run sets it."""

    @field_validator("reasoning", mode="before")
    @classmethod
    def _may_be_left_out(cls, value: object) -> object:
        return "" if value is None else value

    @model_validator(mode="after")
    def _abstains_or_scores(self) -> Self:
        if self.abstained and self.score is not None:
            raise ValueError("a judge that abstains gives no score")
        return self

    @property
    def missing(self) -> bool:
        """Whether the judge owes this grade and has not given it."""
        return self.score is None and not self.abstained


class Member(Protocol):
    """A judge's place on the panel."""

    @property
    def name(self) -> str: ...
    @property
    def role(self) -> Role: ...
    @property
    def voter(self) -> str | None: ...


def counted(grades: Sequence[Grade]) -> list[Grade]:
    """Return a grade for each judge: its own, or the stand-by's if it was asked and gave none."""
    own = [grade for grade in grades if grade.role == "judge"]
    if (standby := _by_role(grades, "standby")) is None or standby.score is None:
        return own
    return [standby if grade.missing and grade.asked else grade for grade in own]


def combine(grades: Sequence[Grade], tiebreak: bool) -> tuple[float | None, Span]:
    """Return the score, and its bounds with every grade that is owed and missing at 0 and at 1."""
    owed = [grade for grade in counted(grades) if not grade.abstained]
    if not (given := [grade.score for grade in owed if grade.score is not None]):
        return None, (0.0, 1.0)
    known, total = float(len(given)), float(len(owed))
    score = math.fsum(given) / known
    if any(grade.voter for grade in owed):  # The seats of one model share its one vote.
        seats = Counter(grade.voter for grade in owed)
        votes = [(g.score, 1 / seats[g.voter]) for g in owed if g.score is not None]
        known, total = math.fsum(weight for _, weight in votes), len(seats)
        score = math.fsum(value * weight for value, weight in votes) / known
    if len(given) < len(owed):
        if tiebreak:
            return score, (0.0, 1.0)  # The lost grade could have called the tie-break, either way.
        return score, (score * known / total, (score * known + (total - known)) / total)
    if tiebreak and is_split(given):
        if (third := _by_role(grades, "tiebreak")) is None or third.score is None:
            return score, (min(given), max(given))
        score = sorted([*given, third.score])[1]
    return score, (score, score)


def judges_to_ask(
    grades: Sequence[Grade],
    panel: Sequence[Member],
    tried: Collection[str] = (),
    drawn: Sequence[int] | None = None,
) -> list[str]:
    """Return who to ask next.

    tried: who has answered or failed in this attempt.
    drawn: the places of the only judges whose grades an early stop needs.
    """
    needed = everyone = counted(grades)
    if needed and drawn is not None and not any(needed[place].abstained for place in drawn):
        needed = [needed[place] for place in drawn]
    lacking = [grade.judge for grade in needed if grade.missing]
    if untried := [name for name in lacking if name not in tried]:
        return untried
    if not lacking and not is_split([grade.score for grade in needed if grade.score is not None]):
        return []
    role: Role = "standby" if lacking else "tiebreak"
    extra, given = next((j for j in panel if j.role == role), None), _by_role(grades, role)
    if extra is None or extra.name in tried or (given and not given.missing):
        return []
    # A model has one vote, so it is not asked if it has voted in another seat, or still may.
    voting = {grade.judge for grade in everyone if grade.score is not None or not grade.asked}
    has_voted = extra.voter and any(j.voter == extra.voter and j.name in voting for j in panel)
    return [] if has_voted else [extra.name]


def has_uneven_votes(panel: Sequence[Member]) -> bool:
    """Whether one model can come to hold several seats while another holds one."""
    seats = [judge for judge in panel if judge.role == "judge"]
    return len(seats) > 2 and any(judge.voter or judge.role == "standby" for judge in panel)


def is_split(scores: Sequence[float]) -> bool:
    return len(scores) == 2 and abs(scores[0] - scores[1]) >= _SPLIT_FROM


def _by_role(grades: Sequence[Grade], role: Role) -> Grade | None:
    return next((grade for grade in grades if grade.role == role), None)
