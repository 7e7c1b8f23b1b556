"""Turn a report into the bytes that are saved, and that a decision hashes."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from safetygate.core.records import Record
from safetygate.core.report.result import Evidence


def _as_json(value: datetime | Record) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value.model_dump()


# Escaping all but ASCII is what lets half a surrogate pair through.
encode = json.JSONEncoder(default=_as_json, allow_nan=False).encode


def report_chunks(head: dict[str, Any], evidence: Evidence) -> Iterator[bytes]:
    """Write a result to a line, so that a committed baseline makes a readable diff."""
    yield b"{\n"
    for key, value in head.items():
        if key != "scenarios":
            yield f"{encode(key)}: {encode(value)},\n".encode()
    yield b'"scenarios": {'
    for place, (name, results) in enumerate(evidence.items()):
        summary = encode(head["scenarios"][name]).removesuffix("}")
        yield f'{"," if place else ""}\n{encode(name)}: {summary}, "results": ['.encode()
        for number, result in enumerate(results):
            fields = result.model_dump(exclude_defaults=True)
            yield f"{',' if number else ''}\n{encode(fields)}".encode()
        yield b"\n]}"
    yield b"\n}\n}\n"
