"""The gates of a pytest session, and the files that it leaves."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from safetygate.core.errors import ConfigError
from safetygate.core.gate.coverage import list_ungated
from safetygate.core.gate.decide import WORST_FIRST
from safetygate.core.gate.decision import Decision
from safetygate.core.gate.groups import GatedResults
from safetygate.core.notices import Notice
from safetygate.core.report.report import Report
from safetygate.core.text import StrPath
from safetygate.store.storage import JOURNAL_FILE, REPORT_FILE
from safetygate.tools.config.expected import find_shortfalls
from safetygate.tools.config.gate import CHECKS, Gate, apply_gates, build_gate, join_decisions
from safetygate.tools.config.memory import remember
from safetygate.tools.config.outputs import PAGE_FILE, check_target, write_verdicts
from safetygate.tools.config.page import Page
from safetygate.tools.config.settings import Settings
from safetygate.tools.render.decision import list_open_gaps

_GATES_A_PART = "This test gates only what it names."


@dataclass(frozen=True)
class Outcome:
    """A report of the session, and what one gate made of it."""

    report: Report
    gate: Gate | None = None
    decision: Decision | None = None


def build_test_gate(
    settings: Settings,
    report: Report,
    notices: list[Notice],
    baseline: Report | StrPath | None,
    arguments: dict[str, Any],
    *,
    is_only_gate: bool,
) -> Gate:
    """Return the gate of one call of `safety_gate`. Only checks replace the configuration's."""
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if not CHECKS.isdisjoint(arguments):
        accept = settings.accept if is_only_gate else {"ungated": _GATES_A_PART} | settings.accept
        settings = Settings(strict=settings.strict, accept=accept, baseline=settings.baseline)
    elif not settings.is_gated:
        raise ConfigError("no-gate or shard leaves this test no gate. Remove that setting.")
    path = None
    if isinstance(baseline, str | os.PathLike):
        path, baseline = str(Path(baseline).resolve()), Report.load(baseline)
    gate = build_gate(settings, report, notices, baseline=baseline, arguments=arguments)
    return gate if baseline is None else replace(gate, baseline=baseline, baseline_path=path)


def apply_whole_gate(
    settings: Settings, outcomes: list[Outcome], *, has_all_cases: bool
) -> list[Outcome]:
    """Decide by the configuration on each report that the tests' own gates do not cover."""
    decided = []
    for run_id, report in {o.report.provenance.run_id: o.report for o in outcomes}.items():
        tested = [o for o in outcomes if o.gate and o.report.provenance.run_id == run_id]
        is_covered = not _has_forgotten_cases(tested)
        if tested and is_covered and not has_all_cases:
            continue
        gate = build_gate(settings, report, find_shortfalls(settings, report))
        if (decision := apply_gates(settings, [gate], report)) is None:
            continue
        # Where the configuration has no threshold, the tests' own assertions stand in for one.
        gaps = {gap.code for gap in list_open_gaps(decision)}
        is_sound = is_covered and not settings.thresholds and gaps <= {"ungated"}
        if decision or not (is_sound and all(decision.checks)):
            decided.append(Outcome(report, gate, decision))
    return decided


def _has_forgotten_cases(tested: list[Outcome]) -> bool:
    """Whether a gate left an instance to the others, and none of them covers it."""
    gaps = (gap for o in tested if o.decision is not None for gap in o.decision.gaps)
    if not (left := {gap.scenario for gap in gaps if gap.accepted == _GATES_A_PART}):
        return False
    uncovered = []
    for report, gate in ((outcome.report, outcome.gate) for outcome in tested if outcome.gate):
        limits = gate.thresholds
        gated = GatedResults(report, limits.waive, gate.baseline, limits.allow_changes)
        ungated = list_ungated(limits, gated)
        uncovered.append({(name, key) for name in ungated if name in left for key in ungated[name]})
    return bool(set.intersection(*uncovered))


def write_session(settings: Settings, outcomes: list[Outcome], *, complete: bool) -> None:
    """Write the session's worst verdict, with the checks of every gate on the same report."""
    worst = min(outcomes, key=lambda o: WORST_FIRST.index(getattr(o.decision, "verdict", None)))
    report, run_id = worst.report, worst.report.provenance.run_id
    same = [outcome for outcome in outcomes if outcome.report.provenance.run_id == run_id]
    made = [outcome.decision for outcome in same if outcome.decision is not None]
    decision = join_decisions(made) if made else None
    if complete or (decision is not None and not decision):
        write_verdicts(settings, report, decision)
    else:
        decision = None  # A gate that did not finish might have failed.
    if not settings.out:
        return
    folder, gates = Path(settings.out), [outcome.gate for outcome in same if outcome.gate]
    check_target(folder / REPORT_FILE, [settings.baseline], takes_report=True)
    if not (folder / JOURNAL_FILE).exists():  # An overridden `safety_report` has not saved it.
        report.save(folder / REPORT_FILE)
    elif Report.load(folder).provenance.run_id != run_id:
        raise ConfigError(f"{folder} already holds another run. Use a new folder.")
    if complete and gates and settings.is_gated:
        remember(
            gates, report, settings, ["--profile", settings.profile] if settings.profile else ()
        )
    # Where a gate did not finish, no review may turn the page into a pass.
    Page(folder / PAGE_FILE, gates, settings.is_gated and complete).write(folder, report, decision)
