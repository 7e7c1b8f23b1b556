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


class _StoredGate(Record):
    thresholds: dict[str, Any]
    accept: dict[str, str]
    """It stands apart, since it may name a stored gap whose code `Thresholds` would refuse."""
    notices: list[Notice]
    baseline_hash: str | None
    baseline_paths: list[str]
    """From the report's folder, and absolute, so that either of the two can move."""


class Memory(Record):
    run_id: str
    gates: list[_StoredGate]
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
    folder, stored = Path(settings.out or "").resolve(), []
    for gate in gates:
        paths = [Path(gate.baseline_path).resolve()] if gate.baseline_path else []
        relative = [os.path.relpath(path, folder) for path in paths if path.drive == folder.drive]
        record = _StoredGate(
            thresholds=gate.thresholds.model_dump(exclude={"accept"}),
            accept=gate.thresholds.accept,
            notices=list(gate.notices),
            baseline_hash=hash_of(gate.baseline) if gate.baseline else None,
            baseline_paths=[*relative, *map(str, paths)],
        )
        stored.append(record)
    run_id = report.provenance.run_id
    Memory(run_id=run_id, gates=stored, profile=settings.profile, options=[*options]).save(folder)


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
        old = baseline
        if stored.thresholds.get("max_drop") is not None and not (old or settings.flags.baseline):
            old = _find_baseline(stored, path, settings.baseline)
        gate = build_gate(settings, report, notices, baseline=old, remembered=stored.thresholds)
        accept = stored.accept | gate.thresholds.accept
        gates.append(
            replace(gate, thresholds=gate.thresholds.model_copy(update={"accept": accept}))
        )
    return gates


def _locate(report_path: StrPath) -> Path:
    path = Path(report_path)
    path = path.parent if path.name == JOURNAL_FILE else path
    return (path / REPORT_FILE if path.is_dir() else path).with_suffix(".gate")


def _find_baseline(stored: _StoredGate, report_path: StrPath, configured: str | None) -> Report:
    paths = [_locate(report_path).parent / path for path in stored.baseline_paths]
    for path in map(Path, filter(None, [*paths, configured])):
        with contextlib.suppress(DataError, OSError):
            baseline = Report.load(path)
            file = path / REPORT_FILE if path.is_dir() else path
            if stored.baseline_hash in (hash_of(baseline), hash_old_baseline(file)):
                return baseline
    raise DataError(
        "The run's baseline has gone or changed, or was no file. Give it with --baseline REPORT."
    )
