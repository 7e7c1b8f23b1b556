"""Write a setting for a message, in the form that the user works in: Python, TOML or flags."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Literal

Form = Literal["python", "toml", "flag"]

SETTING_KEYS = {"mean": "min_mean", "each": "min_each", "scenarios": "min", "metrics": "metric"}
"""The arguments of `Thresholds` that have another name as a setting."""

_form: ContextVar[Form] = ContextVar("safetygate_form", default="python")


@contextlib.contextmanager
def spelled_as(form: Form) -> Iterator[None]:
    token = _form.set(form)
    try:
        yield
    finally:
        _form.reset(token)


def spell(name: str, value: Any) -> str:
    """Write an argument of `Thresholds`, `Panel` or `evaluate_safety`."""
    if _form.get() == "python":
        return f"{name}={_as_python(value)}"
    key = SETTING_KEYS.get(name, name).replace("_", "-")
    value = "all" if value is None else value  # Only max_instances can be None.
    if _form.get() == "toml":
        return f"{key} = {_as_toml(value)}"
    if isinstance(value, bool):
        return f"--{key}" if value else f"--no-{key}"
    return " ".join(f"--{key} {shlex.quote(word)}" for word in _as_words(value))


def spell_for_scenario(scenario: str, name: str, value: Any) -> str:
    """Write an argument of `load_scenario`."""
    if _form.get() == "python":
        return f"load_scenario(..., {spell(name, value)})"
    if _form.get() == "toml":
        return spell(name, {scenario: value})
    return spell(name, [f"{scenario}={word}" for word in _as_words(value)])


def spell_for_model(name: str, value: Any) -> str:
    """Write an option of `connect`. Those have no flags."""
    if _form.get() == "python":
        return f"connect(..., {spell(name, value)})"
    key = name.replace("_", "-")
    return f'model = {{ spec = "...", {key} = {_as_toml(value)} }} in safetygate.toml'


def _as_python(value: Any) -> str:
    is_constant = value is None or isinstance(value, bool)
    return repr(value) if is_constant else json.dumps(value, ensure_ascii=False)


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False)


def _as_words(value: Any) -> list[str]:
    """Return what follows the flag, once for each time that it is given."""
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]
