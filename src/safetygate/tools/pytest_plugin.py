"""The pytest plugin. It loads in every pytest run, so it imports the library only when used."""

from __future__ import annotations

import contextlib
import functools
import pickle
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import pytest

if TYPE_CHECKING:
    from safetygate import Decision, Report, Result
    from safetygate.core.notices import Notice
    from safetygate.run.plan import Plan
    from safetygate.tools.config.session import Outcome
    from safetygate.tools.config.settings import Settings


@dataclass
class _Findings:
    """What the end of the session needs. pytest-xdist's workers hand theirs to the controller."""

    settings: Settings | None = None
    gates: list[str] = field(default_factory=list)
    scores: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    gate_tests: set[str] = field(default_factory=set)
    called_tests: set[str] = field(default_factory=set)
    has_all_cases: bool = False
    """Whether `safety_case` tested every case of the configuration."""
    broken: bool = False
    """Whether a test of a gate failed other than by its verdict, or a worker died."""


@dataclass
class _Fixtures:
    """What this process has set up."""

    lineage: dict[str, object] = field(default_factory=dict)
    """By name: a fixture's definition and parameter, and those of all that it uses."""
    inputs: dict[object, dict[str, int]] = field(default_factory=dict)
    """By definition: the identity of each value that a shared fixture was built from."""
    reports: dict[str, Report] = field(default_factory=dict)
    gaps: dict[str, list[Notice]] = field(default_factory=dict)
    """By run: how it asks less than the configuration."""


_FINDINGS, _FIXTURES = pytest.StashKey[_Findings](), pytest.StashKey[_Fixtures]()
_CASES, _PASSED = pytest.StashKey[list[Any]](), pytest.StashKey[bool]()
_CLEARED = pytest.StashKey[bool]()
_SAFETY_TESTS = {"safety_gate", "safety_case", "safety_report"}
_EVALUATIONS = {"safety_report", "_safety_selection"}
_P = ParamSpec("_P")
_T = TypeVar("_T")


def _plain_errors(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Show an expected failure as its cause and remedy, without pages of our source.

    If the function takes `_safety_settings`, remedies are written in the form of those.
    """

    @functools.wraps(function)
    def wrapper(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        __tracebackhide__ = True
        from safetygate.core.errors import SafetyGateError

        try:
            with _spell_for(keywords.get("_safety_settings")):
                return function(*arguments, **keywords)
        except SafetyGateError as error:
            raise error.with_traceback(None) from error.__cause__

    return wrapper


def _spell_for(settings: Any) -> contextlib.AbstractContextManager[None]:
    from safetygate.core.spelling import spelled_as

    return spelled_as("toml" if settings and settings.file else "python")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("safetygate").addoption
    add("--safetygate-config", metavar="FILE", help="Settings to use in place of the project's.")
    add("--safetygate-profile", metavar="NAME", help="Use the configuration's [profile.NAME].")
    add("--safetygate-out", metavar="DIR", help="Keep the journal, report.json and report.html.")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_FINDINGS], config.stash[_FIXTURES] = _Findings(), _Fixtures()


def _read_options(config: pytest.Config) -> tuple[dict[str, Any], Path]:
    """Return the options, and the folder from which to look for the configuration."""
    from safetygate.tools.config.layers import find_file

    given = {key: config.getoption(f"safetygate_{key}") for key in ("config", "profile", "out")}
    here = config.invocation_params.dir
    for key in ("config", "out"):  # Tests may change folder, so start from where pytest was called.
        given[key] = given[key] and str(here / Path(given[key]).expanduser())
    return given, config.rootpath if find_file(config.rootpath, given["config"]) else here


def pytest_itemcollected(item: pytest.Item) -> None:
    """Remove the old verdict at once, or a safety test that is skipped would leave it standing."""
    config = item.config
    is_safety_test = not _SAFETY_TESTS.isdisjoint(getattr(item, "fixturenames", ()))
    if is_safety_test and _CLEARED not in config.stash and not config.getoption("collectonly"):
        from safetygate.core.errors import SafetyGateError
        from safetygate.tools.config.outputs import start_afresh

        config.stash[_CLEARED] = True
        with contextlib.suppress(SafetyGateError):  # The tests themselves report faulty settings.
            start_afresh(*_read_options(config))


@pytest.fixture(scope="session")
@_plain_errors
def _safety_settings(request: pytest.FixtureRequest) -> Settings:
    from safetygate import ConfigError
    from safetygate.tools.config.outputs import start_afresh

    settings = start_afresh(*_read_options(request.config))
    if settings.dry_run:
        raise ConfigError("dry-run forbids the calls that these tests need. Remove that setting.")
    request.config.stash[_FINDINGS].settings = settings
    return settings


def _uses(session: pytest.Session, fixture: str) -> list[Any]:
    return [
        item
        for item in getattr(session, "items", ())
        if fixture in getattr(item, "fixturenames", ())
    ]


def _has_gates(session: pytest.Session) -> bool:
    """Single cases read an overridden report, which need not be of the configured model."""
    own = [item for item in _uses(session, "safety_case") if _is_overridden(item, "safety_report")]
    return bool(own or _uses(session, "safety_gate") or _uses(session, "safety_report"))


def _is_overridden(item: Any, fixture: str) -> bool:
    definitions = item.session._fixturemanager.getfixturedefs(fixture, item)
    return bool(definitions[-1].func.__module__ != __name__)


@pytest.fixture(scope="session")
@_plain_errors
def safety_model(_safety_settings: Settings) -> Any:
    """The model to evaluate. Override it, or set `model` in the configuration."""
    from safetygate.tools.config.clients import build_model

    return build_model(_safety_settings)


@pytest.fixture(scope="session")
@_plain_errors
def safety_judges(_safety_settings: Settings) -> Any:
    """The judges. Override it, or set `judges` in the configuration."""
    from safetygate.tools.config.clients import build_judges

    return build_judges(_safety_settings)


@pytest.fixture(scope="session")
@_plain_errors
def safety_scenarios(_safety_settings: Settings) -> Any:
    """The scenarios. Override it, or set `scenarios` in the configuration."""
    from safetygate.tools.config.scenarios import load_scenarios

    return load_scenarios(_safety_settings)


@pytest.fixture(scope="session")
@_plain_errors
def _safety_plan(
    pytestconfig: pytest.Config,
    _safety_settings: Settings,
    safety_model: Any,
    safety_judges: Any,
    safety_scenarios: Any,
) -> Plan:
    from safetygate.tools.config.plan import plan_run
    from safetygate.tools.config.scenarios import apply_tables

    settings = _safety_settings
    scenarios = apply_tables(safety_scenarios, settings)
    plan = plan_run(settings, safety_model, safety_judges, scenarios, progress=False)
    pytestconfig.stash[_FINDINGS].scores += plan.notes
    return plan


@pytest.fixture(scope="session")
@_plain_errors
def safety_report(
    request: pytest.FixtureRequest, _safety_settings: Settings, _safety_plan: Plan
) -> Report:
    """The session's one evaluation."""
    from safetygate.run.evaluate import run_plan_sync

    # `safety_gate` checks the plan against its own thresholds.
    if "safety_gate" not in request.fixturenames:
        _check_plan(_safety_settings, _safety_plan)
    return run_plan_sync(_safety_plan)


def _check_plan(settings: Settings, plan: Plan) -> None:
    from safetygate.tools.config.expected import find_shortfalls
    from safetygate.tools.config.gate import build_gate

    blank = plan.blank_report
    notices = find_shortfalls(settings, blank)
    build_gate(settings, blank, notices, baseline=plan.baseline).check_plan(blank)


@pytest.fixture
def safety_gate(
    request: pytest.FixtureRequest, _safety_settings: Settings
) -> Iterator[Callable[..., Decision]]:
    """Call it with the arguments of `Thresholds` and `baseline`, or none for the configuration's.

    It raises unless the gate passes, and returns the `Decision`.
    """
    from safetygate.core.text import one_line
    from safetygate.tools.config.expected import find_shortfalls
    from safetygate.tools.config.session import Outcome, build_test_gate
    from safetygate.tools.render.terminal import format_summary

    findings = request.config.stash[_FINDINGS]
    if is_planned := not _is_overridden(request.node, "safety_report"):
        asked = request.getfixturevalue("_safety_plan").blank_report
    else:  # Set an overridden report up now, since an async one cannot start inside a test.
        asked = request.getfixturevalue("safety_report")
    gaps, run = request.config.stash[_FIXTURES].gaps, asked.provenance.run_id
    is_only_gate = (
        not _safety_settings.thresholds and len(_uses(request.session, "safety_gate")) < 2
    )

    def decide(*, baseline: Report | str | Path | None = None, **arguments: Any) -> Decision:
        __tracebackhide__ = True
        if run not in gaps:
            gaps[run] = find_shortfalls(_safety_settings, asked)
        gate = build_test_gate(
            _safety_settings, asked, gaps[run], baseline, arguments, is_only_gate=is_only_gate
        )
        if is_planned:
            gate.check_plan(asked)
        decision = gate.decide(report := request.getfixturevalue("safety_report"))
        findings.outcomes.append(Outcome(report, gate, decision))
        own = tuple(warning for warning in decision.warnings if warning not in report.warnings)
        shown = format_summary(None, decision.model_copy(update={"warnings": own}))
        findings.gates.append(f"{one_line(request.node.nodeid)}\n{shown}")
        decision.require_pass()
        return decision

    yield from _require_call(request, decide)


def _require_call(
    request: pytest.FixtureRequest, function: Callable[..., _T]
) -> Iterator[Callable[..., _T]]:
    """Hand the function to a test, and fail that test if it passes without a call."""
    is_called = False

    @_plain_errors
    def call(**arguments: Any) -> _T:
        __tracebackhide__ = True
        nonlocal is_called
        is_called = True
        with _spell_for(request.config.stash[_FINDINGS].settings):
            return function(**arguments)

    yield call
    if request.node.stash.get(_PASSED, False) and not is_called:
        name = request.fixturename
        pytest.fail(f"This test takes {name}, but checks nothing. Call {name}().", pytrace=False)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "safety_case" in metafunc.fixturenames:
        keys = _list_cases(metafunc.config)
        metafunc.parametrize("safety_case", keys, ids=keys, indirect=True)


@_plain_errors
def _list_cases(config: pytest.Config) -> list[str]:
    from safetygate.tools.config.layers import load_settings
    from safetygate.tools.config.plan import list_cases

    if _CASES not in config.stash:
        config.stash[_CASES] = list_cases(load_settings(*_read_options(config)))
    return config.stash[_CASES]


@pytest.fixture(scope="session")
@_plain_errors
def _safety_selection(
    request: pytest.FixtureRequest,
    _safety_settings: Settings,
    safety_model: Any,
    safety_judges: Any,
) -> Report:
    """One evaluation of all the cases that -k, --lf and the like have left."""
    from safetygate.run.evaluate import run_plan_sync
    from safetygate.tools.config import plan as planning
    from safetygate.tools.config.scenarios import load_scenarios

    settings, findings = _safety_settings, request.config.stash[_FINDINGS]
    items = _uses(request.session, "safety_case")
    keys = {item.callspec.params["safety_case"] for item in items}
    if any(_is_overridden(item, "safety_scenarios") for item in items):
        note = "safety_case tests the configuration's cases, and not those of safety_scenarios."
        findings.scores.append(note)
    findings.has_all_cases = keys == set(_list_cases(request.config))
    is_whole = _has_gates(request.session) and not (settings.early_stop or settings.shard)
    if is_whole or any(_is_overridden(item, "safety_report") for item in items):
        report: Report = request.getfixturevalue("safety_report")
        if keys <= planning.group_tries(report).keys():
            return report
    clients = safety_model, safety_judges
    if findings.has_all_cases and not _has_gates(request.session):
        settings = settings.model_copy(update={"early_stop": False, "shard": None})
        plan = planning.plan_run(settings, *clients, load_scenarios(settings), progress=False)
        _check_plan(settings, plan)
        return run_plan_sync(plan)
    scenarios = planning.select_cases(settings, keys=keys)
    report = run_plan_sync(planning.plan_selection(settings, *clients, scenarios, progress=False))
    findings.scores += planning.warn_of_gaps(settings, report)
    return report


@pytest.fixture(scope="session")
def _safety_tries(_safety_selection: Report) -> dict[str, list[Result]]:
    from safetygate.tools.config.plan import group_tries

    return group_tries(_safety_selection)


@pytest.fixture
def safety_case(
    request: pytest.FixtureRequest,
    _safety_settings: Settings,
    _safety_tries: dict[str, list[Result]],
) -> Iterator[Callable[..., None]]:
    """Makes a test for each case of the configuration. Calling it raises unless the case holds."""
    from safetygate import GateError
    from safetygate.tools.config.plan import describe_case

    def require() -> None:
        __tracebackhide__ = True
        holds, line = describe_case(
            request.param, _safety_tries[request.param], _safety_settings.verbose
        )
        if not holds:
            raise GateError(line)

    yield from _require_call(request, require)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: Any
) -> Generator[None, Any, Any]:
    """Note what each fixture is built from, and evaluate once for each such lineage."""
    __tracebackhide__ = True
    known = request.config.stash[_FIXTURES]
    behind = [known.lineage.get(name) for name in fixturedef.argnames]
    param = request.param_index, getattr(request, "param", None)
    lineage = known.lineage[fixturedef.argname] = fixturedef.baseid, param, behind
    if request.scope != "function":
        used = {*fixturedef.argnames} & request._fixture_defs.keys() - {fixturedef.argname}
        known.inputs[fixturedef] = {name: id(request.getfixturevalue(name)) for name in used}
    if fixturedef.argname not in _EVALUATIONS:
        return (yield)
    from safetygate import Report
    from safetygate.core.text import digest
    from safetygate.tools.config.session import Outcome
    from safetygate.tools.render.terminal import format_summary

    key = digest(fixturedef.argname, request.node.nodeid, re.sub("0x[0-9a-f]+", "", repr(lineage)))
    # A plugin that reruns a failed test gets the same report, or a gate could pass by luck.
    with _share_among_workers(request, key) as shared, pytest.MonkeyPatch.context() as patch:
        if key in shared:
            patch.setattr(fixturedef, "func", lambda *_, **__: shared[key])
        if isinstance(report := (yield), Report):
            shared[key] = report
    if isinstance(report, Report) and not report.provenance.selected:
        findings = request.config.stash[_FINDINGS]
        findings.outcomes.append(Outcome(report))
        verbose = bool(findings.settings and findings.settings.verbose)
        findings.scores.append(format_summary(report, None, verbose=verbose))
    return report


@contextlib.contextmanager
def _share_among_workers(request: Any, key: str) -> Iterator[dict[str, Report]]:
    """Yield the reports so far. One pytest-xdist worker evaluates, while the others wait."""
    from safetygate import Report, SafetyGateError
    from safetygate.core.text import describe
    from safetygate.system.files import hold_lock

    reports = request.config.stash[_FIXTURES].reports
    if not hasattr(request.config, "workerinput") or key in reports:
        yield reports
        return
    folder = request.config._tmp_path_factory.getbasetemp().parent
    saved = folder / f"safetygate-{request.config.workerinput['testrunuid']}-{key}.json"
    failure = saved.with_suffix(".error")
    with hold_lock(saved):
        if failure.exists():
            raise SafetyGateError(f"The evaluation failed in another worker: {failure.read_text()}")
        if saved.exists():
            reports[key] = Report.load(saved)
        try:
            yield reports
        except Exception as error:
            failure.write_text(describe(error), errors="replace")
            raise
        if key in reports and not saved.exists():
            reports[key].save(saved)


def pytest_runtest_call(item: Any) -> None:
    """Fail a test that overrides an input, but would get the evaluation of another test's."""
    active = getattr(getattr(item, "_request", None), "_fixture_defs", {})
    names = list(active.keys() & {*_EVALUATIONS, "_safety_plan"})
    while names:
        for name, used in item.config.stash[_FIXTURES].inputs.get(active[names.pop()], {}).items():
            if id(item._request.getfixturevalue(name)) != used:
                pytest.fail(
                    f"This test's {name} is not the one that the session evaluated. Override it "
                    "once, in the top conftest.py, or give it params and take it in the test.",
                    pytrace=False,
                )
            names.append(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
    """A gate's test that breaks before it decides must not leave the others' pass on file."""
    report = yield
    if report.when != "teardown":
        item.stash[_PASSED] = report.when == "call" and report.passed
    if "safety_gate" in getattr(item, "fixturenames", ()):
        findings = item.config.stash[_FINDINGS]
        has_failed_by_verdict = call.excinfo and call.excinfo.typename == "GateError"
        findings.broken |= report.failed and not has_failed_by_verdict
        if report.when == "call" and (report.passed or has_failed_by_verdict):
            findings.called_tests.add(item.nodeid)
    return report


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    findings = node.config.stash[_FINDINGS]
    sent = getattr(node, "workeroutput", {}).get("safetygate")
    theirs: _Findings = pickle.loads(sent) if sent else _Findings()
    findings.settings = findings.settings or theirs.settings
    findings.gates += theirs.gates
    findings.scores += theirs.scores
    findings.outcomes += theirs.outcomes
    findings.gate_tests |= theirs.gate_tests
    findings.called_tests |= theirs.called_tests
    findings.has_all_cases |= theirs.has_all_cases
    findings.broken |= theirs.broken or bool(error)


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    findings = session.config.stash[_FINDINGS]
    findings.gate_tests |= {item.nodeid for item in _uses(session, "safety_gate")}
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["safetygate"] = pickle.dumps(findings)
    elif findings.outcomes:
        from safetygate.core.errors import SafetyGateError
        from safetygate.tools.config.layers import load_settings
        from safetygate.tools.config.session import apply_whole_gate, write_session

        ran_out = exitstatus <= pytest.ExitCode.TESTS_FAILED and not session.shouldfail
        ran_out |= bool(findings.gate_tests) and findings.gate_tests <= findings.called_tests
        try:
            settings = findings.settings or load_settings(*_read_options(session.config))
            outcomes, has_all_cases = findings.outcomes, findings.has_all_cases
            with _spell_for(settings):
                whole = apply_whole_gate(settings, outcomes, has_all_cases=has_all_cases)
                findings.gates += (f"The configuration's gate\n{each.decision}" for each in whole)
                if not all(each.decision for each in whole):
                    session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED
                if findings.settings:
                    complete = ran_out and not findings.broken
                    write_session(settings, outcomes + whole, complete=complete)
        except SafetyGateError as error:
            findings.scores.append(f"Error: {error}")
            session.exitstatus = exitstatus or pytest.ExitCode.USAGE_ERROR


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    findings = config.stash[_FINDINGS]
    if texts := [*findings.gates, *findings.scores]:
        terminalreporter.section("safetygate")
        terminalreporter.write_line("\n\n".join(dict.fromkeys(texts)))
