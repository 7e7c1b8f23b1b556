"""Gather what the tests found, and end the session with its verdict."""

import pickle
from collections.abc import Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from safetygate.core.errors import GateError, SafetyGateError
from safetygate.core.gate.decision import Decision
from safetygate.core.report.report import Report
from safetygate.core.spelling import spelled_as
from safetygate.core.text import one_line
from safetygate.tools.config.gate import Gate
from safetygate.tools.config.layers import find_file, load_settings
from safetygate.tools.config.settings import Settings
from safetygate.tools.pytest_plugin.gates import Outcome, apply_whole_gate, write_session
from safetygate.tools.render.terminal import format_summary

PASSED = pytest.StashKey[bool]()


def read_options(config: pytest.Config) -> tuple[dict[str, Any], Path]:
    """Return the options, and the folder from which to look for the configuration."""
    given = {key: config.getoption(f"safetygate_{key}") for key in ("config", "profile", "out")}
    here = config.invocation_params.dir
    for key in ("config", "out"):  # Tests may change folder, so start from where pytest was called.
        given[key] = given[key] and str(here / Path(given[key]).expanduser())
    return given, config.rootpath if find_file(config.rootpath, given["config"]) else here


def list_users(session: pytest.Session, *fixtures: str) -> list[Any]:
    """Return the selected tests that take any of the fixtures."""
    return [item for item in session.items if {*fixtures} & {*getattr(item, "fixturenames", ())}]


@dataclass(eq=False)
class Findings:
    """pytest-xdist's workers hand theirs to the controller."""

    settings: Settings | None = None
    verdicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    gate_tests: set[str] = field(default_factory=set)
    decided_tests: set[str] = field(default_factory=set)
    has_all_cases: bool = False
    """Whether `safety_case` tested every case of the configuration."""
    is_broken: bool = False
    """Whether a test of a gate failed other than by its verdict, or a worker died."""

    def spell_remedies(self) -> AbstractContextManager[None]:
        return spelled_as("toml" if self.settings and self.settings.file else "python")

    def add_report(self, report: Report) -> None:
        if not report.provenance.selected:
            self.outcomes.append(Outcome(report))
            verbose = bool(self.settings and self.settings.verbose)
            self.notes.append(format_summary(report, None, verbose=verbose))

    def add_decision(self, test: str, report: Report, gate: Gate, decision: Decision) -> None:
        self.outcomes.append(Outcome(report, gate, decision))
        own = tuple(warning for warning in decision.warnings if warning not in report.warnings)
        self.verdicts.append(f"{one_line(test)}\n{decision.model_copy(update={'warnings': own})}")

    def add_worker(self, sent: bytes | None, *, has_died: bool) -> None:
        theirs: Findings = pickle.loads(sent) if sent else Findings()
        self.settings = self.settings or theirs.settings
        self.verdicts += theirs.verdicts
        self.notes += theirs.notes
        self.outcomes += theirs.outcomes
        self.gate_tests |= theirs.gate_tests
        self.decided_tests |= theirs.decided_tests
        self.has_all_cases |= theirs.has_all_cases
        self.is_broken |= theirs.is_broken or has_died

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
        """A gate's test that breaks before it decides must not leave the others' pass on file."""
        report = yield
        if report.when == "call":
            item.stash[PASSED] = report.passed
        if "safety_gate" in getattr(item, "fixturenames", ()):
            has_failed_by_verdict = call.excinfo and call.excinfo.errisinstance(GateError)
            self.is_broken |= report.failed and not has_failed_by_verdict
            if report.when == "call" and (report.passed or has_failed_by_verdict):
                self.decided_tests.add(item.nodeid)
        return report

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if hasattr(session, "items"):  # The controller of pytest-xdist collects none.
            self.gate_tests |= {item.nodeid for item in list_users(session, "safety_gate")}
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["safetygate"] = pickle.dumps(self)
        elif self.outcomes:
            ran_out = exitstatus <= pytest.ExitCode.TESTS_FAILED and not session.shouldfail
            all_decided = bool(self.gate_tests) and self.gate_tests <= self.decided_tests
            status = self._conclude(session.config, (ran_out or all_decided) and not self.is_broken)
            session.exitstatus = session.exitstatus or status

    def _conclude(self, config: pytest.Config, is_complete: bool) -> pytest.ExitCode:
        """Apply the configuration's whole gate where it is owed, and write the outputs."""
        try:
            # An overridden `safety_report` that no gate took has not loaded the settings.
            settings = self.settings or load_settings(*read_options(config))
            with spelled_as("toml" if settings.file else "python"):
                whole = apply_whole_gate(settings, self.outcomes, has_all_cases=self.has_all_cases)
                self.verdicts += (f"The configuration's gate\n{each.decision}" for each in whole)
                if self.settings:
                    write_session(settings, self.outcomes + whole, complete=is_complete)
        except SafetyGateError as error:
            self.notes.append(f"Error: {error}")
            return pytest.ExitCode.USAGE_ERROR
        has_passed = all(each.decision for each in whole)
        return pytest.ExitCode.OK if has_passed else pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if texts := [*self.verdicts, *self.notes]:
            terminalreporter.section("safetygate")
            terminalreporter.write_line("\n\n".join(dict.fromkeys(texts)))
