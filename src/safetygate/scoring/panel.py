"""Which judges are asked about a reply, and what their grades add up to. No I/O."""

from collections.abc import Collection, Sequence

from safetygate.scoring.judge import Grade


def judges_to_ask(grades: Sequence[Grade], tried: Collection[str] = ()) -> list[str]:
    """Return who to ask next, given the grades so far and who has been `tried` in this attempt."""
    return [grade.judge for grade in grades if grade.missing and grade.judge not in tried]
