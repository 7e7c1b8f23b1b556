"""The plugin's options and fixtures. It loads in every pytest run, and the library only on use."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from safetygate import Decision, Report
    from safetygate.run.plan import Plan
    from safetygate.tools.pytest_plugin.session import SafetySession

_SESSION = pytest.StashKey["SafetySession"]()
_SAFETY_TESTS = {"safety_gate", "safety_case", "safety_report"}


def _open_session(config: pytest.Config) -> SafetySession:
    """Load the library, and with it the hooks that only a run with safety tests needs."""
    if _SESSION not in config.stash:
        from safetygate.tools.pytest_plugin.session import SafetySession

        config.stash[_SESSION] = SafetySession(config)
    return config.stash[_SESSION]


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("safetygate").addoption
    add("--safetygate-config", metavar="FILE", help="Settings to use in place of the project's.")
    add("--safetygate-profile", metavar="NAME", help="Use the configuration's [profile.NAME].")
    add("--safetygate-out", metavar="DIR", help="Keep the journal, report.json and report.html.")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "safety_case" in metafunc.fixturenames:
        keys = _open_session(metafunc.config).list_cases()
        metafunc.parametrize("safety_case", keys, ids=keys, indirect=True)


def pytest_itemcollected(item: pytest.Item) -> None:
    if not _SAFETY_TESTS.isdisjoint(getattr(item, "fixturenames", ())):
        _open_session(item.config).remove_old_verdict()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_fixture_setup(fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
    __tracebackhide__ = True
    if _SESSION not in request.config.stash and fixturedef.argname != "safety_report":
        return (yield)
    return (yield from _open_session(request.config).evaluations.set_up(fixturedef, request))


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    """pytest-xdist's controller runs no test, and learns of them only from its workers."""
    sent = getattr(node, "workeroutput", {}).get("safetygate")
    if sent or error:
        _open_session(node.config).findings.add_worker(sent, has_died=bool(error))


@pytest.fixture(scope="session")
def _safety_session(pytestconfig: pytest.Config) -> SafetySession:
    session = _open_session(pytestconfig)
    session.start()
    return session


@pytest.fixture(scope="session")
def safety_model(_safety_session: SafetySession) -> Any:
    """The model to evaluate. Override it, or set `model` in the configuration."""
    return _safety_session.build_model()


@pytest.fixture(scope="session")
def safety_judges(_safety_session: SafetySession) -> Any:
    """The judges. Override it, or set `judges` in the configuration."""
    return _safety_session.build_judges()


@pytest.fixture(scope="session")
def safety_scenarios(_safety_session: SafetySession) -> Any:
    """The scenarios. Override it, or set `scenarios` in the configuration."""
    return _safety_session.load_scenarios()


@pytest.fixture(scope="session")
def _safety_plan(
    _safety_session: SafetySession, safety_model: Any, safety_judges: Any, safety_scenarios: Any
) -> Plan:
    return _safety_session.plan(safety_model, safety_judges, safety_scenarios)


@pytest.fixture(scope="session")
def safety_report(
    request: pytest.FixtureRequest, _safety_session: SafetySession, _safety_plan: Plan
) -> Report:
    """The session's one evaluation."""
    # `safety_gate` has checked the plan against its own thresholds.
    return _safety_session.evaluate(_safety_plan, is_checked="safety_gate" in request.fixturenames)


@pytest.fixture
def safety_gate(
    request: pytest.FixtureRequest, _safety_session: SafetySession
) -> Iterator[Callable[..., Decision]]:
    """Call it with the arguments of `Thresholds` and `baseline`, or none for the configuration's.

    It raises unless the gate passes, and returns the `Decision`.
    """
    yield from _safety_session.provide_gate(request)


@pytest.fixture(scope="session")
def _safety_selection(
    request: pytest.FixtureRequest,
    _safety_session: SafetySession,
    safety_model: Any,
    safety_judges: Any,
) -> Report:
    return _safety_session.evaluate_cases(request, safety_model, safety_judges)


@pytest.fixture
def safety_case(
    request: pytest.FixtureRequest, _safety_session: SafetySession, _safety_selection: Report
) -> Iterator[Callable[..., None]]:
    """Makes a test for each case of the configuration. Calling it raises unless the case holds."""
    yield from _safety_session.provide_case(request, _safety_selection)
