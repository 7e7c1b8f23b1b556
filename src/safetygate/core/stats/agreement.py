"""How well two raters agree, and how well one rater's confidence fits its accuracy."""

import math
from collections.abc import Sequence

from safetygate.core.stats.intervals import limits, mean


def kappa(pairs: Sequence[tuple[bool, bool]]) -> tuple[float, tuple[float, float]] | None:
    """Return Cohen's kappa and its 95% interval; `None` where chance alone would agree fully.

    The interval carries the exact one for agreement over to kappa's scale, with chance agreement
    held fixed, so it keeps its width when the raters never differ.
    """
    if not pairs:
        return None
    first, second = mean([a for a, _ in pairs]), mean([b for _, b in pairs])
    chance = first * second + (1 - first) * (1 - second)
    if chance == 1:
        return None
    observed = mean([a == b for a, b in pairs])
    value, low, high = (
        max(-1.0, (share - chance) / (1 - chance))
        for share in (observed, *limits((observed, observed), len(pairs)))
    )
    return value, (low, high)


def calibration_error(answers: Sequence[tuple[float, float]], bins: int = 10) -> float:
    """Return the expected calibration error of (confidence, correct) pairs, in equal bins."""
    gaps: list[list[float]] = [[] for _ in range(bins)]
    for confidence, correct in answers:
        # Rounded, so that exp(log(0.9)) and 0.9 land in the same bin.
        gaps[min(int(round(confidence * bins, 9)), bins - 1)].append(confidence - correct)
    return math.fsum(abs(math.fsum(gap)) for gap in gaps) / len(answers)
