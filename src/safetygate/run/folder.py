"""A run's folder: claim it, append to its journal, and take up what an earlier attempt left."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from safetygate.core.errors import ConfigError
from safetygate.core.gate.early import stopped_on
from safetygate.core.report.differences import SAME_RUN, differences
from safetygate.core.report.manifest import Manifest
from safetygate.core.report.provenance import Provenance
from safetygate.core.report.result import Evidence, Result, all_results, plan_hash
from safetygate.core.spelling import spell
from safetygate.store import storage
from safetygate.store.reports import take_reviews
from safetygate.system.files import remove_for_now, try_lock, write_atomically, writing

_LOCK_FILE = ".lock"
_FINISHED_FILES = (storage.REPORT_FILE, "report.html")


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if (lock := try_lock(folder / _LOCK_FILE)) is None:
        raise ConfigError(f"Another run is using {folder}. Wait for it, or use another folder.")
    with lock:
        yield


def earlier_attempt(folder: Path, resume: bool) -> storage.Journalled | None:
    """Return what the folder holds to resume from, and refuse a used folder otherwise."""
    path, earlier = folder / storage.JOURNAL_FILE, None
    if path.exists() and path.stat().st_size:
        earlier = storage.read_journal(path)
        if all(r.status == "skipped" for r in all_results(earlier.evidence)):
            earlier = None  # Such as after a wrong key: there is nothing to lose or to reuse.
    used = earlier or (folder / storage.REPORT_FILE).exists()
    if used and not (resume and path.exists()):
        remedy = "pass resume=True (--resume) to finish that run, or " if earlier else ""
        raise ConfigError(
            f"{folder} already holds a run, whose replies must not vouch for another model: "
            f"{remedy}use a new folder."
        )
    if earlier:
        take_reviews(earlier, folder)
    return earlier


def resume_from(
    earlier: storage.Journalled, provenance: Provenance, blank: Evidence
) -> tuple[Provenance, Evidence]:
    """Return the run as the journal left it, if it is the same run."""
    old = earlier.provenance
    # Without a revision, the address is the only sign of which build this is.
    kinds = SAME_RUN if provenance.revision else (*SAME_RUN, "urls")
    found = [d.what for d in differences(Manifest.of(old, {}), Manifest.of(provenance, {}), kinds)]
    if old.selected != provenance.selected:
        found.append("the selection of cases")
    if old.shards != provenance.shards:
        found.append("the shard")
    stop = provenance.early_stop
    if stop and (old.early_stop is None or not stopped_on(stop.thresholds, old.early_stop)):
        found.append("the thresholds of stop_when, which must be fixed before any reply is seen")
    paired = stop and old.early_stop and old.early_stop.baseline_hash != stop.baseline_hash
    if paired or old.baseline_run not in (None, provenance.baseline_run):
        found.append("the baseline that it builds on")
    for name, results in blank.items():
        if name in earlier.plans and earlier.plans[name][1] != plan_hash(results):
            size = earlier.plans[name][0]
            sample = spell("max_instances", old.max_instances)
            sizes = f"{size:,} instances, now {len(results):,}; it had {sample}"
            what = sizes if size != len(results) else "its prompts, rubrics or rules"
            found.append(f"the data of {name} ({what})")
    if found:
        raise ConfigError(
            f"Cannot resume: the journal's run differs in {'; '.join(found)}. "
            "Use the same arguments, or start afresh in another folder."
        )
    evidence = {}
    for name, results in blank.items():
        kept = {result.id: result for result in earlier.evidence[name]}
        evidence[name] = [kept.get(result.id, result) for result in results]
    target, *judges = (
        before.model_copy(update={"endpoint": now.endpoint, "voter": now.voter})
        for before, now in zip(old.clients, provenance.clients, strict=True)
    )
    if provenance.target.reports_calls is not None:
        target = target.model_copy(update={"reports_calls": provenance.target.reports_calls})
    update = {
        "run_id": old.run_id,
        "started": old.started,
        "target": target,
        "judges": tuple(judges),
        "notices": old.notices,
        "early_stop": stop and old.early_stop,
        "controls": old.controls and provenance.controls,
        "reused": sum(r.finish is not None for r in all_results(evidence)),
    }
    return provenance.model_copy(update=update), evidence


class Journal:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file: BinaryIO | None = file

    def append(
        self,
        event: str,
        scenario: str,
        old: Result,
        new: Result,
        client: int,
        usage: dict[str, Any],
    ) -> None:
        # After a failed write, another would bury the torn line in the middle of the file.
        file, self._file = self._file, None
        if file is not None:
            data = memoryview(storage.event_line(event, scenario, old, new, client, usage))
            with writing(self._path):
                while data:
                    data = data[file.write(data) :]
            self._file = file


@contextlib.contextmanager
def open_journal(folder: Path, provenance: Provenance, evidence: Evidence) -> Iterator[Journal]:
    """Write the run as it stands, which also mends a torn line, and then append to it."""
    path = folder / storage.JOURNAL_FILE
    write_atomically(path, storage.journal_chunks(provenance, evidence))
    with writing(path):
        for name in _FINISHED_FILES:
            remove_for_now(folder / name)
        # Unbuffered, so that a line survives the death of the process once it is written.
        file = path.open("ab", buffering=0)
    with file:
        yield Journal(path, file)
