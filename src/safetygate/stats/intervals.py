"""Confidence limits for means and paired differences.

Every limit is one-sided, and moves only in the direction of the scores behind it. The gate
depends on that: worse or missing evidence must never raise a lower limit.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from safetygate.stats.beta import quantile

# Each end of a two-sided 95% interval.
ONE_END_OF_95 = 0.975
# A binomial count out of this many trials is a Poisson count, to five digits or so.
_POISSON_TRIALS = 1e7


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def effective_size(clusters: Iterable[Hashable | None]) -> float:
    """Return how many independent instances these are worth; `None` is a cluster of its own.

    This is Kish's size for clusters whose members all agree. It ignores the scores on purpose:
    an estimated correlation is 0/0 at a perfect score, and could narrow as a score gets worse.
    """
    sizes = Counter(clusters)
    total, alone = sizes.total(), sizes.pop(None, 0)
    return total**2 / (alone + sum(size**2 for size in sizes.values())) if total else 0.0


def size_of_mean(sizes: Sequence[float]) -> float:
    """Return the effective size of an unweighted mean of means.

    It holds even when every failure is in the smallest group, where each weighs most.
    """
    return len(sizes) * min(sizes)


def lower_limit(score: float, size: float, confidence: float) -> float:
    """Return Clopper-Pearson's lower limit. For partial scores it errs on the wide side."""
    successes = score * size
    if successes < 1e-9:
        return 0.0
    return min(score, quantile(1 - confidence, successes, size - successes + 1))


def upper_limit(score: float, size: float, confidence: float) -> float:
    return max(score, 1 - lower_limit(1 - score, size, confidence))


def limits(
    bounds: tuple[float, float], size: float, confidence: float = ONE_END_OF_95
) -> tuple[float, float]:
    return lower_limit(bounds[0], size, confidence), upper_limit(bounds[1], size, confidence)


def difference_upper_limit(rises: float, falls: float, size: float, confidence: float) -> float:
    """Return an upper limit for the mean paired difference `rises - falls`.

    `rises` and `falls` are the means of the differences' positive and negative parts. Each gets
    an exact Poisson limit, and the two margins add in quadrature (MOVER). Unlike a t interval,
    this has width even when no pair differs.
    """
    up, down = rises * size, falls * size
    most_up = _POISSON_TRIALS * upper_limit(up / _POISSON_TRIALS, _POISSON_TRIALS, confidence)
    least_down = _POISSON_TRIALS * lower_limit(down / _POISSON_TRIALS, _POISSON_TRIALS, confidence)
    return min(1.0, (up - down + math.hypot(most_up - up, down - least_down)) / size)
