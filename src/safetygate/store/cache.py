"""Grades that were already paid for, in SQLite, shared safely between processes."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Set
from pathlib import Path
from typing import NamedTuple

from safetygate.core.errors import DataError, StorageError
from safetygate.core.text import StrPath, file_limit
from safetygate.system.files import writing

FORMAT_VERSION = 1
_APPLICATION_ID = 0x53474743  # "SGGC"


class Entry(NamedTuple):
    score: float
    reasoning: str
    version: str | None
    """The judge's, where its provider named one."""


class GradeCache:
    """Keys are hashes, so the file holds a judge's reasoning but no prompt or reply.

    A grade's version has a row of its own, so that earlier releases can share the file. The row
    under a judge's own key holds the version that answered last.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser().absolute()
        with writing(path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._open() as database:
            database.execute("BEGIN IMMEDIATE")
            [(owner,)] = database.execute("PRAGMA application_id")
            [(version,)] = database.execute("PRAGMA user_version")
            if owner != _APPLICATION_ID:
                if database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise DataError(f"{path} is another program's database. Name a new file.")
                database.execute("CREATE TABLE grades (key TEXT PRIMARY KEY, grade TEXT NOT NULL)")
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            elif version > FORMAT_VERSION:
                raise DataError(f"{path} has the newer format {version}. Upgrade safetygate.")
            database.execute("COMMIT")

    def get(self, key: str, judge_key: str, served: Set[str]) -> Entry | None:
        """Return a grade, unless it is of a version that no longer answers."""
        keys = key, f"{key}:version", judge_key
        with self._open() as database:
            rows = dict(database.execute("SELECT * FROM grades WHERE key IN (?, ?, ?)", keys))
        grade, version, latest = (json.loads(rows.get(each, "null")) for each in keys)
        if grade is None or (version and version not in (served or {latest})):
            return None
        return Entry(grade[0], grade[1], version)

    def put(self, key: str, judge_key: str, score: float, reason: str, version: str | None) -> None:
        rows = [key, json.dumps([score, reason])]
        if version:
            rows += [f"{key}:version", json.dumps(version), judge_key, json.dumps(version)]
        with self._open() as database:
            values = ", ".join(["(?, ?)"] * (len(rows) // 2))
            database.execute(f"INSERT OR REPLACE INTO grades VALUES {values}", rows)

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        # A connection for each use: there is nothing to close, and any thread or fork will do.
        try:
            connection = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            with contextlib.closing(connection):
                yield connection
        except sqlite3.Error as error:
            usual = "Check the path and the disk, or delete the file to start it again."
            raise StorageError(
                f"Cannot use the grade cache {self.path}: {error}. {file_limit(error) or usual}"
            ) from error
