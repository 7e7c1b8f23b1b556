"""The beta distribution's quantiles, which would otherwise cost a dependency on SciPy."""

import math
from functools import lru_cache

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
