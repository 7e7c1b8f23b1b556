"""What calls cost."""

import math
from collections.abc import Mapping, Sequence

from safetygate.errors import ConfigError
from safetygate.text import suggest

Prices = Mapping[str, tuple[float, float]]
"""For each client's name, the price of a million input tokens and of a million output tokens."""


def check_prices(prices: Prices | None, names: Sequence[str]) -> Prices:
    for name, price in (prices or {}).items():
        if name not in names:
            raise ConfigError(
                f"There is a price for {name!r}, but no such client. {suggest(name, names)}"
            )
        pair = isinstance(price, tuple | list) and len(price) == 2
        if not pair or not all(isinstance(p, int | float) and 0 <= p < math.inf for p in price):
            raise ConfigError(
                f"The price of {name} must be two numbers: a million tokens in, and a million out."
            )
    return prices or {}


def cost_of(prices: Prices, name: str, sent: int | None, received: int | None) -> float | None:
    price = prices.get(name) or prices.get(name.rpartition("#")[0])
    if price is None or sent is None or received is None:
        return None
    return (sent * price[0] + received * price[1]) / 1e6
