"""The stored forms of a run: `report.json`, and the journal that is written as it goes.

A journal's first line is its header. Every other line holds fields of one result, which replace
any that came before, and perhaps one client's usage so far.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from safetygate.core.errors import DataError
from safetygate.core.records import explain
from safetygate.core.report.encoding import encode
from safetygate.core.report.provenance import Provenance
from safetygate.core.report.result import Evidence, Result, plan_hash
from safetygate.store.migrations import FORMAT_VERSION, check_version, migrate_run

REPORT_FILE = "report.json"
JOURNAL_FILE = "journal.jsonl"


def line(value: Any) -> bytes:
    return encode(value).encode() + b"\n"


def journal_chunks(provenance: Provenance, evidence: Evidence) -> Iterator[bytes]:
    plans = {name: [len(results), plan_hash(results)] for name, results in evidence.items()}
    yield line(
        {"format_version": FORMAT_VERSION, "plans": plans, "provenance": provenance.model_dump()}
    )
    for name, results in evidence.items():
        for result in results:
            yield line({"scenario": name, "result": result.model_dump(exclude_defaults=True)})


def event_line(
    event: str, scenario: str, old: Result, new: Result, client: int, usage: dict[str, Any]
) -> bytes:
    """Store what an event changed, so that reading it back needs no scoring table.

    `client` is the place, among the target and the judges, of the one whose `usage` this is.
    """
    before = vars(old)
    changed = {k for k, value in vars(new).items() if value is not before[k] and value != before[k]}
    result = new.model_dump(include={"id", *changed})
    return line(
        {"event": event, "scenario": scenario, "result": result, "client": client, "usage": usage}
    )


@dataclass(frozen=True)
class Journalled:
    provenance: Provenance
    plans: dict[str, tuple[int, str]]
    """Each scenario's size, and the hash of what it asks."""
    evidence: dict[str, list[Result]]


def read_journal(path: Path) -> Journalled:
    with reading(path, "journal"), path.open("rb") as file:
        header = json.loads(file.readline())
        check_version(header["format_version"], path)
        provenance = header["provenance"]
        clients = [provenance["target"], *provenance["judges"]]
        fields: dict[str, dict[str, dict[str, Any]]] = {name: {} for name in header["plans"]}
        for number, text in enumerate(file, start=2):
            try:
                entry = json.loads(text)
            except ValueError:
                if file.read().strip():
                    raise DataError(
                        f"Line {number} of {path} is damaged. Delete that line, or start afresh."
                    ) from None
                break  # The process died while it wrote its last line.
            result = entry["result"]
            fields[entry["scenario"]].setdefault(result["id"], {}).update(result)
            if "usage" in entry:
                clients[entry["client"]].update(entry["usage"])
        results = {name: list(by_id.values()) for name, by_id in fields.items()}
        migrate_run(header["format_version"], provenance, results)
        return Journalled(
            Provenance.model_validate(provenance),
            {name: (size, plan) for name, (size, plan) in header["plans"].items()},
            {name: list(map(Result.model_validate, group)) for name, group in results.items()},
        )


def is_report(path: Path) -> bool:
    """Whether the file begins as a report or a journal does."""
    if not path.is_file():
        return False
    with reading(path, "report"), path.open("rb") as file:
        return re.match(rb'{\s*"format_version"', file.read(100)) is not None


def read_report(path: Path) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(path.read_bytes())
    check_version(data["format_version"], path)
    results = {name: scenario["results"] for name, scenario in data["scenarios"].items()}
    migrate_run(data["format_version"], data["provenance"], results)
    return data | {"format_version": FORMAT_VERSION}


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn a failure to read or understand `path` into a `DataError`."""
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        faults = error.errors() if isinstance(error, ValidationError) else ()
        detail = f" ({explain(faults[0]).rstrip('.')})" if faults else ""
        raise DataError(
            f"{path} is not a safetygate {kind}, or is damaged{detail}. "
            f"Name a {REPORT_FILE} or a run folder as safetygate wrote it."
        ) from None
