"""Describe the target and the judges as a report records them."""

from safetygate.clients.client import Client
from safetygate.core.report.provenance import ClientRecord
from safetygate.judges.guard import Guard
from safetygate.judges.panel import Seat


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
        is_guard=isinstance(seat.judge, Guard),
        voter=seat.voter,
    )
