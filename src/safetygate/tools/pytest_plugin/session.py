"""What the plugin's fixtures do."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

import pytest

from safetygate.core.errors import ConfigError, GateError, SafetyGateError
from safetygate.core.gate.decision import Decision
from safetygate.core.notices import Notice
from safetygate.core.report.report import Report
from safetygate.core.report.result import Result
from safetygate.core.text import StrPath
from safetygate.run.evaluate import run_plan_sync
from safetygate.run.plan import Plan
from safetygate.tools.config import clients, layers, scenarios, selection
from safetygate.tools.config.expected import find_shortfalls
from safetygate.tools.config.gate import build_gate
from safetygate.tools.config.outputs import start_afresh
from safetygate.tools.config.plan import plan_run
from safetygate.tools.pytest_plugin.evaluations import Evaluations
from safetygate.tools.pytest_plugin.findings import PASSED, Findings, list_users, read_options
from safetygate.tools.pytest_plugin.gates import build_test_gate

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _plain_errors(
    method: Callable[Concatenate["SafetySession", _P], _T],
) -> Callable[Concatenate["SafetySession", _P], _T]:
    """Show an expected failure as its cause and remedy, without pages of our source."""

    @functools.wraps(method)
    def wrapper(self: "SafetySession", /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        __tracebackhide__ = True
        try:
            with self.findings.spell_remedies():
                return method(self, *arguments, **keywords)
        except SafetyGateError as error:
            raise error.with_traceback(None) from error.__cause__

    return wrapper


def _is_overridden(item: Any, fixture: str) -> bool:
    # pytest has no public way to see which definition a test would get, short of setting it up.
    definitions = item.session._fixturemanager.getfixturedefs(fixture, item)
    return bool(definitions[-1].func.__module__ != __package__)


class SafetySession:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_cleared = config.getoption("collectonly")
        self._cases: list[str] = []
        self._shortfalls: dict[str, list[Notice]] = {}
        self._tries: dict[str, dict[str, list[Result]]] = {}
        self.findings = Findings()
        self.evaluations = Evaluations(self.findings)
        config.pluginmanager.register(self.findings)
        config.pluginmanager.register(self.evaluations)

    def remove_old_verdict(self) -> None:
        """Do this while collecting, or a safety test that is skipped would leave it standing."""
        if not self._is_cleared:
            self._is_cleared = True
            with contextlib.suppress(SafetyGateError):  # `start` reports faulty settings.
                start_afresh(*read_options(self._config))

    @_plain_errors
    def list_cases(self) -> list[str]:
        if not self._cases:
            self._cases = selection.list_cases(layers.load_settings(*read_options(self._config)))
        return self._cases

    @_plain_errors
    def start(self) -> None:
        settings = start_afresh(*read_options(self._config))
        if settings.dry_run:
            raise ConfigError("dry-run forbids the calls that these tests need. Remove it.")
        self.settings = self.findings.settings = settings

    @_plain_errors
    def build_model(self) -> Any:
        return clients.build_model(self.settings)

    @_plain_errors
    def build_judges(self) -> Any:
        return clients.build_judges(self.settings)

    @_plain_errors
    def load_scenarios(self) -> Any:
        return scenarios.load_scenarios(self.settings)

    @_plain_errors
    def plan(self, model: Any, judges: Any, given: Any) -> Plan:
        specs = scenarios.apply_tables(given, self.settings)
        plan = plan_run(self.settings, model, judges, specs, progress=False)
        self.findings.notes += plan.notes
        return plan

    @_plain_errors
    def evaluate(self, plan: Plan, *, is_checked: bool = False) -> Report:
        if not is_checked:
            blank = plan.blank_report
            notices = find_shortfalls(self.settings, blank)
            build_gate(self.settings, blank, notices, baseline=plan.baseline).check_plan(blank)
        return run_plan_sync(plan)

    @_plain_errors
    def evaluate_cases(self, request: pytest.FixtureRequest, model: Any, judges: Any) -> Report:
        """Return one report of all the cases that -k, --lf and the like have left."""
        settings, items = self.settings, list_users(request.session, "safety_case")
        keys = {item.callspec.params["safety_case"] for item in items}
        self.findings.has_all_cases = keys == set(self.list_cases())
        if any(_is_overridden(item, "safety_scenarios") for item in items):
            note = "safety_case tests the configuration's cases, and not those of safety_scenarios."
            self.findings.notes.append(note)
        # An overridden report need not be of the configured model, so the cases must read it.
        has_own_report = any(_is_overridden(item, "safety_report") for item in items)
        has_gates = bool(list_users(request.session, "safety_gate", "safety_report"))
        if has_own_report or (has_gates and not (settings.early_stop or settings.shard)):
            report: Report = request.getfixturevalue("safety_report")
            if keys <= selection.group_tries(report).keys():
                return report
        if self.findings.has_all_cases and not (has_gates or has_own_report):
            whole = settings.model_copy(update={"early_stop": False, "shard": None})
            specs = self.load_scenarios()
            return self.evaluate(plan_run(whole, model, judges, specs, progress=False))
        chosen = selection.select_cases(settings, keys=keys)
        plan = selection.plan_selection(settings, model, judges, chosen, progress=False)
        report = run_plan_sync(plan)
        self.findings.notes += selection.warn_of_gaps(settings, report)
        return report

    def provide_gate(self, request: pytest.FixtureRequest) -> Iterator[Callable[..., Decision]]:
        settings = self.settings
        if is_planned := not _is_overridden(request.node, "safety_report"):
            asked = request.getfixturevalue("_safety_plan").blank_report
        else:  # Set an overridden report up now, since an async one cannot start inside a test.
            asked = request.getfixturevalue("safety_report")
        is_only = not settings.thresholds and len(list_users(request.session, "safety_gate")) < 2

        def decide(*, baseline: Report | StrPath | None = None, **arguments: Any) -> Decision:
            __tracebackhide__ = True
            if (run := asked.provenance.run_id) not in self._shortfalls:
                self._shortfalls[run] = find_shortfalls(settings, asked)
            gate = build_test_gate(
                settings, asked, self._shortfalls[run], baseline, arguments, is_only_gate=is_only
            )
            if is_planned:
                gate.check_plan(asked)
            decision = gate.decide(report := request.getfixturevalue("safety_report"))
            self.findings.add_decision(request.node.nodeid, report, gate, decision)
            decision.require_pass()
            return decision

        return self._require_call(request, decide)

    def provide_case(
        self, request: pytest.FixtureRequest, report: Report
    ) -> Iterator[Callable[..., None]]:
        if (run := report.provenance.run_id) not in self._tries:
            self._tries[run] = selection.group_tries(report)
        tries = self._tries[run][request.param]

        def require() -> None:
            __tracebackhide__ = True
            holds, line = selection.describe_case(request.param, tries, self.settings.verbose)
            if not holds:
                raise GateError(line)

        return self._require_call(request, require)

    def _require_call(
        self, request: pytest.FixtureRequest, function: Callable[..., _T]
    ) -> Iterator[Callable[..., _T]]:
        """Hand the function to a test, and fail that test if it passes without a call."""
        is_called = False

        @_plain_errors
        def call(_: SafetySession, /, **arguments: Any) -> _T:
            __tracebackhide__ = True
            nonlocal is_called
            is_called = True
            return function(**arguments)

        yield functools.partial(call, self)
        if request.node.stash.get(PASSED, False) and not is_called:
            name = request.fixturename
            message = f"This test takes {name}, but checks nothing. Call {name}()."
            pytest.fail(message, pytrace=False)
