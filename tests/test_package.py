"""The package as a whole. tests/test_docs.py tries the names and flags that the manual shows."""

import subprocess
import sys

import pytest

import safetygate


def test_every_exception_is_ours():
    errors = [getattr(safetygate, name) for name in safetygate.__all__ if name.endswith("Error")]
    assert all(issubclass(error, safetygate.SafetyGateError) for error in errors)
    assert issubclass(safetygate.ConfigError, ValueError)


@pytest.mark.parametrize(
    "statement", ["import safetygate", "from safetygate import evaluate_safety"]
)
@pytest.mark.slow
def test_importing_is_light_and_silent(statement):
    program = f"""
import logging, sys
sockets = []
sys.addaudithook(lambda event, _: event == "socket.__new__" and sockets.append(event))
{statement}
heavy = {{"numpy", "rich", "click", "jinja2", "torch", "httpx", "structlog"}} & set(sys.modules)
print(sorted(heavy), sockets, logging.root.handlers, logging.getLogger("safetygate").handlers)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] [] [] []\n"


@pytest.mark.slow
def test_calling_a_function_loads_no_provider():
    program = """
import sys
import safetygate.clients.connect, safetygate.run.calls.retries
safetygate.connect(str.upper)
print([name for name in sys.modules if "clients.http" in name or "pretrained" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
