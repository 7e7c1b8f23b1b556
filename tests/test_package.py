"""What programs are written against. A line of stored/api.txt may gain a parameter, no more."""

import enum
import inspect
import re
import subprocess
import sys

import click
import pydantic
import pytest

import safetygate
from safetygate import testing
from safetygate.cli import main
from tests.builders import ROOT

PINNED = ROOT / "tests/stored/api.txt"


def signature(function):
    found = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()
    ]
    text = str(found.replace(parameters=bare, return_annotation=found.empty))
    return re.sub(r"(?<=sampler)=Sampler\(.*?\)", "=...", text)


def surface():
    for module in (safetygate, testing):
        for name in module.__all__:
            value = getattr(module, name)
            if not isinstance(value, type):
                yield f"{name}{signature(value) if callable(value) else f' = {value}'}"
            elif issubclass(value, pydantic.BaseModel):
                yield f"{name}: {' '.join(value.model_fields)}"
            elif issubclass(value, enum.Enum):
                yield " ".join([name, *value.__members__])
            elif inspect.isfunction(value.__init__) and not getattr(value, "_is_protocol", False):
                yield f"{name}{signature(value.__init__)}"
            else:
                yield " ".join([name, *getattr(value, "_fields", ())])
            if isinstance(value, type):
                yield from members(name, value)
    for name, command in sorted(main.commands.items()):
        options = (p.opts[0] for p in command.params if isinstance(p, click.Option))
        yield " ".join(["safetygate", name, *options])


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("safetygate")]
    for key in sorted({key for base in ours for key in vars(base) if not key.startswith("_")}):
        member = inspect.getattr_static(kind, key)
        if isinstance(member, property):
            yield f"{name}.{key}"
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            yield f"{name}.{key}{signature(getattr(kind, key))}"


def test_names_signatures_and_flags():
    assert list(surface()) == PINNED.read_text().splitlines()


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
