"""Confidence limits for means and paired differences.

Every limit is one-sided, and moves only in the direction of the scores behind it. The gate
depends on that: worse or missing evidence must never raise a lower limit.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache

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


_TINY = 1e-300


@lru_cache(maxsize=4096)
def quantile(p: float, a: float, b: float) -> float:
    """Return x such that a Beta(a, b) variable falls below x with probability `p`."""
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    low, high, x = 0.0, 1.0, a / (a + b)
    for _ in range(200):
        if not 0 < x < 1:
            break
        front = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta)
        if x < (a + 1) / (a + b + 2):
            excess = front * _continued_fraction(x, a, b) / a - p
        else:
            excess = 1 - front * _continued_fraction(1 - x, b, a) / b - p
        low, high = (low, x) if excess > 0 else (x, high)
        # Newton's step, or bisection where that would leave the bracket.
        step = excess * x * (1 - x) / max(front, _TINY)
        if abs(step) <= 1e-12 * x or high - low <= 1e-15:
            break
        x = x - step if low < x - step < high else (low + high) / 2
    return x


def _continued_fraction(x: float, a: float, b: float) -> float:
    """Evaluate the incomplete beta function's continued fraction by Lentz's method."""
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1) or _TINY)
    value = d
    for m in range(1, 10_000):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            d = 1 / (1 + term * d or _TINY)
            c = 1 + term / c or _TINY
            value *= c * d
        if abs(c * d - 1) < 1e-14:
            break
    return value
