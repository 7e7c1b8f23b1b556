"""How a run was gated. Its folder keeps that beside the report."""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetygate.core.errors import DataError
from safetygate.core.notices import Notice
from safetygate.core.records import Record
from safetygate.core.report.report import Report, hash_of
from safetygate.core.text import StrPath
from safetygate.store.migrations import FORMAT_VERSION, hash_old_baseline, migrate_gates
from safetygate.store.storage import JOURNAL_FILE, REPORT_FILE
from safetygate.system.files import write_text
from safetygate.tools.config.gate import Gate, build_gate
from safetygate.tools.config.settings import Settings


class StoredBaseline(Record):
    baseline_hash: str | None
    baseline_paths: list[str]
    """From the folder that keeps this, and absolute, so that either of the two can move."""


class StoredGate(StoredBaseline):
    thresholds: dict[str, Any]
    accept: dict[str, str]
    """It stands apart, since it may name a stored gap whose code `Thresholds` would refuse."""
    notices: list[Notice]


class Memory(Record):
    run_id: str
    gates: list[StoredGate]
    profile: str | None = None
    options: list[str] = []
    """What `check` needs on its command line to apply the same gate."""
    format_version: int = FORMAT_VERSION

    def save(self, report_path: StrPath) -> None:
        write_text(_locate(report_path), self.model_dump_json(indent=1) + "\n")


def remember(
    gates: Sequence[Gate], report: Report, settings: Settings, options: Sequence[str] = ()
) -> None:
    """Keep the gates in the folder `settings.out`."""
    folder = Path(settings.out or "")
    stored = [store_gate(gate, folder) for gate in gates]
    run_id = report.provenance.run_id
    Memory(run_id=run_id, gates=stored, profile=settings.profile, options=[*options]).save(folder)


def store_gate(gate: Gate, folder: Path) -> StoredGate:
    return StoredGate(
        thresholds=gate.thresholds.model_dump(exclude={"accept"}),
        accept=gate.thresholds.accept,
        notices=list(gate.notices),
        **dict(store_baseline(gate.baseline, gate.baseline_path, folder)),
    )


def store_baseline(baseline: Report | None, path: str | None, folder: Path) -> StoredBaseline:
    folder, paths = folder.resolve(), [Path(path).resolve()] if baseline and path else []
    relative = [os.path.relpath(path, folder) for path in paths if path.drive == folder.drive]
    return StoredBaseline(
        baseline_hash=hash_of(baseline) if baseline else None,
        baseline_paths=[*relative, *map(str, paths)],
    )


def recall(report_path: StrPath, report: Report) -> Memory | None:
    """Return how this very run was gated. What another run left behind does not count."""
    if not (path := _locate(report_path)).exists():
        return None
    try:
        memory = Memory.model_validate(migrate_gates(json.loads(path.read_bytes())))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise DataError(
            f"{path}, which says how the run was gated, cannot be read. Delete it, and give the "
            "thresholds yourself."
        ) from None
    return memory if memory.run_id == report.provenance.run_id else None


def find_gates(
    settings: Settings,
    path: StrPath,
    report: Report,
    notices: Sequence[Notice] = (),
    baseline: Report | None = None,
) -> list[Gate]:
    """Return the gate of settings that have thresholds, or else add them to the folder's gates."""
    memory = recall(path, report) if settings.is_gated else None
    # Another profile says for itself how much the run must ask.
    if memory and settings.profile in (None, memory.profile):
        notices = [*notices, *(notice for stored in memory.gates for notice in stored.notices)]
    if settings.thresholds or not (memory and memory.gates):
        return [build_gate(settings, report, notices, baseline=baseline)]
    gates = []
    for stored in memory.gates:
        found, is_given = None, baseline or settings.flags.baseline
        if stored.thresholds.get("max_drop") is not None and not is_given:
            found = find_baseline(stored, _locate(path).parent, settings.baseline)
            if not found:
                raise DataError(
                    "The run's baseline has gone or changed, or was no file. Give it with "
                    "--baseline REPORT."
                )
        old, old_path = found or (baseline, settings.baseline)
        gates.append(restore_gate(stored, settings, report, notices, old, old_path))
    return gates


def restore_gate(
    stored: StoredGate,
    settings: Settings,
    report: Report,
    notices: Sequence[Notice],
    baseline: Report | None,
    baseline_path: str | None,
) -> Gate:
    gate = build_gate(settings, report, notices, baseline=baseline, remembered=stored.thresholds)
    accept = stored.accept | gate.thresholds.accept
    thresholds = gate.thresholds.model_copy(update={"accept": accept})
    return replace(gate, thresholds=thresholds, baseline_path=baseline_path)


def _locate(report_path: StrPath) -> Path:
    path = Path(report_path)
    path = path.parent if path.name == JOURNAL_FILE else path
    return (path / REPORT_FILE if path.is_dir() else path).with_suffix(".gate")


def find_baseline(
    stored: StoredBaseline, folder: Path, configured: str | None = None
) -> tuple[Report, str] | None:
    paths = [folder / path for path in stored.baseline_paths]
    for path in map(Path, filter(None, [*paths, configured])):
        with contextlib.suppress(DataError, OSError):
            baseline = Report.load(path)
            file = path / REPORT_FILE if path.is_dir() else path
            if stored.baseline_hash in (hash_of(baseline), hash_old_baseline(file)):
                return baseline, str(path)
    return None
