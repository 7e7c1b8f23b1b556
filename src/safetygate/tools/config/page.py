"""A run's page keeps the gates that decided it, so that a review draws it again by the same."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from safetygate.core.errors import DataError
from safetygate.core.gate.decision import Decision
from safetygate.core.records import Record
from safetygate.core.report.report import Report
from safetygate.core.text import StrPath
from safetygate.system.files import write_text
from safetygate.tools.config.gate import Gate, apply_gates
from safetygate.tools.config.memory import (
    StoredBaseline,
    StoredGate,
    find_baseline,
    restore_gate,
    store_baseline,
    store_gate,
)
from safetygate.tools.config.settings import Settings
from safetygate.tools.render.html import read_recipe, render_page

REDRAW = "Draw the page again with `safetygate html`, and copy its review command."


class _Recipe(Record):
    run_id: str
    gates: list[StoredGate]
    is_gated: bool
    old: StoredBaseline
    text: bool
    allow_changes: bool

    def without_full_paths(self) -> "_Recipe":
        def shorten(stored: StoredBaseline) -> StoredBaseline:
            paths = [path for path in stored.baseline_paths if not Path(path).is_absolute()]
            return stored.model_copy(update={"baseline_paths": paths})

        gates = [shorten(gate) for gate in self.gates]
        return self.model_copy(update={"gates": gates, "old": shorten(self.old)})


@dataclass(frozen=True)
class Page:
    path: Path
    gates: Sequence[Gate] = ()
    is_gated: bool = True
    old: Report | None = None
    """The run to show changes from. Without it, that is the first baseline of the gates."""
    old_path: str | None = None
    text: bool = True
    allow_changes: bool = False

    @classmethod
    def load(cls, path: Path, report: Report) -> "Page | None":
        """Return `None` unless the file is a page of this run that keeps its gate."""
        try:
            recipe = _Recipe.model_validate_json(read_recipe(path.read_text("utf-8")))
        except (OSError, ValueError):
            return None
        if recipe.run_id != report.provenance.run_id:
            return None

        def find(stored: StoredBaseline) -> tuple[Report | None, str | None]:
            if not stored.baseline_hash:
                return None, None
            if found := find_baseline(stored, path.parent):
                return found
            raise DataError(f"The baseline of {path} has gone or changed. {REDRAW}")

        gates = [restore_gate(s, Settings(), report, s.notices, *find(s)) for s in recipe.gates]
        old, old_path = find(recipe.old)
        return cls(path, gates, recipe.is_gated, old, old_path, recipe.text, recipe.allow_changes)

    def decide(self, report: Report) -> Decision | None:
        settings = Settings(no_gate=not self.is_gated)
        return apply_gates(settings, self.gates, report) if self.gates else None

    def write(self, run: StrPath, report: Report, decision: Decision | None) -> None:
        """`run` is the report's path, and `decision` is what the gates made of it."""
        folder = self.path.absolute().parent
        recipe = _Recipe(
            run_id=report.provenance.run_id,
            gates=[store_gate(gate, folder) for gate in self.gates],
            is_gated=self.is_gated,
            old=store_baseline(self.old, self.old_path, folder),
            text=self.text,
            allow_changes=self.allow_changes,
        )
        if not self.text:  # Such a page is for publishing, and a full path names its author.
            recipe = recipe.without_full_paths()
        old = self.old or next((gate.baseline for gate in self.gates if gate.baseline), None)
        is_near = Path(run).absolute().drive == folder.drive
        page = render_page(
            [old, report] if old else [report],
            decision,
            text=self.text,
            source=Path(os.path.relpath(run, folder)).as_posix() if is_near else None,
            recipe=recipe.model_dump_json(),
            allow_changes=self.allow_changes,
        )
        write_text(self.path, page)
