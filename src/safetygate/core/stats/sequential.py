"""An anytime-valid test of a finite population's mean, sampled without replacement.

This is the betting test of Waudby-Smith and Ramdas, extended to an unweighted mean of several
strata. Wealth starts at 1 and cannot grow in expectation while the claim is false, so by Ville's
inequality it ever reaches 1 / risk with probability at most `risk`.
"""

import math
from collections.abc import Mapping, Sequence


class MeanExceeds:
    """Gather evidence that the mean of the strata's means is above `limit`.

    Values lie between 0 and 1. Each of `bets` stakes that share of the largest bet allowed, and
    starts with an equal part of the wealth.
    """

    def __init__(
        self, limit: float, sizes: Sequence[int], risk: float, bets: Sequence[float]
    ) -> None:
        self.proven = False
        self._goal = len(bets) / risk
        self._bets = bets
        self._wealth = [1.0] * len(bets)
        self._weights = [1 / (len(sizes) * size) for size in sizes]
        self._unseen = list(sizes)
        self._needed = limit  # What the unseen values must add for the mean to reach the limit.

    def observe(self, draws: Mapping[int, float], *, by_weight: bool = False) -> None:
        """Take the next value of each stratum, by index, that has any left.

        With `by_weight`, take one, of a stratum drawn in proportion to the weight that it has left.
        """
        # An unbiased estimate of what the unseen values add, these included.
        estimate = sum(
            value * self._weight_left() if by_weight else self._weights[i] * self._unseen[i] * value
            for i, value in draws.items()
        )
        if self._needed > 1e-12:
            ratio = estimate / self._needed
            self._wealth = [
                wealth * (1 - bet + bet * ratio)
                for wealth, bet in zip(self._wealth, self._bets, strict=True)
            ]
        for i, value in draws.items():
            self._needed -= self._weights[i] * value
            self._unseen[i] -= 1
        self.proven = self.proven or self._needed < -1e-12 or sum(self._wealth) >= self._goal

    def draws_needed(self, value: float) -> float:
        """Estimate how many more single draws of `value` would prove the claim."""
        if self._needed <= 1e-12 or (ratio := value * self._weight_left() / self._needed) <= 1:
            return math.inf
        return math.log(self._goal / max(sum(self._wealth), 1e-300)) / math.log(ratio)

    def _weight_left(self) -> float:
        return math.fsum(w * n for w, n in zip(self._weights, self._unseen, strict=True))
