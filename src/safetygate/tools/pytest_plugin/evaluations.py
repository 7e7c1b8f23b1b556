"""Evaluate once for each set of inputs, however many tests, reruns and workers ask."""

import contextlib
import re
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from safetygate.core.errors import SafetyGateError
from safetygate.core.report.report import Report
from safetygate.core.text import describe, digest
from safetygate.system.files import hold_lock
from safetygate.tools.pytest_plugin.findings import Findings

_EVALUATIONS = {"safety_report", "_safety_selection"}


class Evaluations:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._reports: dict[str, Report] = {}
        # By name: a fixture's definition and parameter, and those of all that it uses.
        self._lineages: dict[str, object] = {}
        # By definition: the identity of each value that a shared fixture was built from.
        self._inputs: dict[object, dict[str, int]] = {}

    def set_up(self, fixture: Any, request: Any) -> Generator[None, Any, Any]:
        """Note what a fixture is built from, and share its value if that is an evaluation."""
        __tracebackhide__ = True
        behind = [self._lineages.get(name) for name in fixture.argnames]
        param = request.param_index, getattr(request, "param", None)
        lineage = self._lineages[fixture.argname] = fixture.baseid, param, behind
        if request.scope != "function":
            used = {*fixture.argnames} - {"request", fixture.argname}
            self._inputs[fixture] = {name: id(request.getfixturevalue(name)) for name in used}
        if fixture.argname not in _EVALUATIONS:
            return (yield)
        # An object's address differs between workers, so it is no part of the key.
        key = digest(fixture.argname, request.node.nodeid, re.sub("0x[0-9a-f]+", "", repr(lineage)))
        with self._share_among_workers(request, key), pytest.MonkeyPatch.context() as patch:
            # A plugin that reruns a failed test gets the same report, or a gate could pass by luck.
            if key in self._reports:
                patch.setattr(fixture, "func", lambda *_, **__: self._reports[key])
            if isinstance(report := (yield), Report):
                self._reports[key] = report
                self._findings.add_report(report)
        return report

    @contextlib.contextmanager
    def _share_among_workers(self, request: Any, key: str) -> Iterator[None]:
        """One pytest-xdist worker evaluates, while the others wait and then load its report."""
        if not hasattr(request.config, "workerinput") or key in self._reports:
            yield
            return
        folder = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
        saved = folder / f"safetygate-{request.config.workerinput['testrunuid']}-{key}.json"
        failure = saved.with_suffix(".error")
        with hold_lock(saved):
            if failure.exists():
                cause = failure.read_text()
                raise SafetyGateError(f"The evaluation failed in another worker: {cause}")
            if saved.exists():
                self._reports[key] = Report.load(saved)
            try:
                yield
            except Exception as error:
                failure.write_text(describe(error), errors="replace")
                raise
            if key in self._reports and not saved.exists():
                self._reports[key].save(saved)

    def pytest_runtest_call(self, item: Any) -> None:
        """Fail a test that overrides an input, but would get the evaluation of another test's."""
        # pytest has no public list of the definitions that a test got.
        active = getattr(getattr(item, "_request", None), "_fixture_defs", {})
        names = list(active.keys() & {*_EVALUATIONS, "_safety_plan"})
        while names:
            for name, used in self._inputs.get(active[names.pop()], {}).items():
                if id(item._request.getfixturevalue(name)) != used:
                    pytest.fail(
                        f"This test's {name} is not the one that the session evaluated. Override "
                        "it once, in the top conftest.py, or give it params and take it in the "
                        "test.",
                        pytrace=False,
                    )
                names.append(name)
