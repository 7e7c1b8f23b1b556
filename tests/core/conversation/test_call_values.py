"""Stored hashes depend on how a call's Python values are written as JSON."""

import dataclasses
import enum
from collections import deque
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel

from safetygate import ToolCall


class Colour(enum.Enum):
    RED = "red"


class Size(enum.IntEnum):
    LARGE = 3


@dataclasses.dataclass
class Order:
    detail: object


class Refund(BaseModel):
    amount: Decimal
    order: Order


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ({1: (True, None, 2.5)}, {"1": [True, None, 2.5]}),
        (datetime.fromisoformat("2024-01-02T03:04"), "2024-01-02 03:04:00"),
        (timedelta(hours=1), "1:00:00"),
        ([Colour.RED, Size.LARGE], ["Colour.RED", 3]),
        (UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (Order(date(2024, 1, 2)), {"detail": "2024-01-02"}),
        (
            Refund(amount=Decimal("1.50"), order=Order(7)),
            {"amount": "1.50", "order": "Order(detail=7)"},
        ),
        (deque([1]), "deque([1])"),
        ("é".encode(), "é"),
    ],
)
def test_a_value_is_written_as_in_stored_reports(value, written):
    assert ToolCall(name="f", result=value).result == written


def test_an_iterator_is_not_used_up():
    ToolCall(name="f", result=(rows := iter([1, 2])))
    assert list(rows) == [1, 2]
