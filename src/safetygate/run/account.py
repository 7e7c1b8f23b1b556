"""What a report records of the target and the judges: who each was, what it used and cost."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from safetygate.clients.client import Client
from safetygate.core.errors import ConfigError
from safetygate.core.notices import deviation
from safetygate.core.report.provenance import ClientRecord
from safetygate.core.text import suggest
from safetygate.judges.judge import ClientJudge
from safetygate.judges.panel import Seat
from safetygate.run.calls.metered import MeteredClient, add_tokens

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


def record_target(client: Client) -> ClientRecord:
    return ClientRecord(
        name=client.name,
        endpoint=client.endpoint,
        settings={"model": client.name} | client.settings,
        tools=client.tools,
        reports_calls=client.reports_calls,
    )


def record_judge(seat: Seat) -> ClientRecord:
    return ClientRecord(
        name=seat.name,
        kind=seat.kind,
        endpoint=seat.client.endpoint if seat.client else None,
        settings=seat.settings,
        role=seat.role,
        grader=type(seat.judge).__qualname__,
        is_guard=isinstance(seat.judge, ClientJudge) and seat.judge.is_guard,
        voter=seat.voter,
    )


def sum_usage(record: ClientRecord, meter: MeteredClient, prices: Prices) -> dict[str, Any]:
    """Return the fields that a run changes in `record`, which has what earlier attempts used."""
    deviations = list(meter.client.deviations if meter.client else ())
    if extra := meter.budget.extra:
        deviations.append(
            f"{record.name} needs room before it answers, so it was given {extra:,} more "
            "tokens and no stop sequence."
        )
    sent = add_tokens(record.input_tokens, meter.input_tokens)
    received = add_tokens(record.output_tokens, meter.output_tokens)
    return {
        "served": tuple(sorted(meter.served | meter.cached_versions)),
        "notices": tuple(dict.fromkeys([*record.notices, *map(deviation, deviations)])),
        "calls": record.calls + meter.caller.calls,
        "input_tokens": sent,
        "output_tokens": received,
        "cost": cost_of(prices, record.name, sent, received),
    }
