"""An anytime-valid test of a finite population's mean, sampled without replacement.

This is the betting test of Waudby-Smith and Ramdas, extended to an unweighted mean of several
strata. Wealth starts at 1 and cannot grow in expectation while the claim is false, so by Ville's
inequality it ever reaches 1 / risk with probability at most `risk`.
"""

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

    def observe(self, draws: Mapping[int, float]) -> None:
        """Take one round: the next value of each stratum, by index, that has any left."""
        # An unbiased estimate of what the unseen values add, this round's included.
        estimate = sum(self._weights[i] * self._unseen[i] * value for i, value in draws.items())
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
