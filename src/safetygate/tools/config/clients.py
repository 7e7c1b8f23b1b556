"""Make the model, the judges and the functions that the settings name."""

import filecmp
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetygate.clients.client import Client
from safetygate.clients.connect import connect, connect_loaded, identify_spec
from safetygate.core.errors import ConfigError
from safetygate.core.text import suggest
from safetygate.judges.guard import split_guard
from safetygate.judges.judge import Judge
from safetygate.judges.llm import LLMJudge
from safetygate.judges.panel import Judges, JudgeSpec, Panel
from safetygate.system.importing import PYTHON_PREFIX, load_object
from safetygate.tools.config.settings import ClientSettings, Settings

OFFLINE_PREFIX = "offline:"


def build_model(settings: Settings) -> Client:
    if (model := settings.target) is None:
        raise ConfigError(
            "There is no model to evaluate. Give --model SPEC, set model in [tool.safetygate], or "
            "override the fixture safety_model in conftest.py."
        )
    client = _connect(model, settings, load_spec(model.spec, settings))
    if model.spec.startswith(PYTHON_PREFIX) and client.name != model.spec:
        client.settings["spec"] = model.spec  # So that `check` knows it without importing it.
    return client


def build_judges(settings: Settings) -> Judges:
    return add_safeguards([_build_judge(given, settings) for given in settings.judge], settings)


def add_safeguards(judges: Judges, settings: Settings) -> Judges:
    """Add the settings' controls, and their stand-by and tie-break unless `judges` is a panel."""
    if isinstance(judges, Panel):
        controls = settings.controls if judges.controls is None else judges.controls
        return Panel(
            judges.judges, standby=judges.standby, tiebreak=judges.tiebreak, controls=controls
        )
    roles = settings.standby, settings.tiebreak
    if not any(roles) and settings.controls is None:
        return list(judges) if isinstance(judges, Iterator) else judges
    standby, tiebreak = (_build_judge(given, settings) if given else None for given in roles)
    return Panel(judges, standby=standby, tiebreak=tiebreak, controls=settings.controls)


def name_client(given: ClientSettings) -> str:
    spec = split_guard(given.spec)[1]
    default = spec if spec.startswith(OFFLINE_PREFIX) else identify_spec(spec, {})[0]
    return str(given.options.get("name") or default)


def load_spec(spec: str, settings: Settings, *, instantiate: bool = True) -> Any:
    """Return what a `python:` spec names, and any other spec as it is."""
    if not spec.startswith(PYTHON_PREFIX):
        return spec
    folders = [settings.file.parent] if settings.file else []
    found = load_object(spec, folders, instantiate=instantiate)
    # Python imports a name once, and a test may have imported another module of that name.
    module = spec.split(":")[1]
    imported = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    stems = [folder.joinpath(*module.split(".")) for folder in folders]
    for own in (file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py")):
        if own.is_file() and imported.is_file() and not filecmp.cmp(own, imported):
            raise ConfigError(
                f"{spec} means {own}, but {imported} is already imported under that name. "
                "Rename one of them."
            )
    return found


def _build_judge(given: ClientSettings, settings: Settings) -> JudgeSpec:
    if given.spec.startswith(OFFLINE_PREFIX):
        return given.spec
    guard, spec = split_guard(given.spec)
    if isinstance(found := load_spec(spec, settings), Judge):
        if given.options or given.api_key_env:
            raise ConfigError(f"{spec} is a Judge, which takes no options. Give its spec alone.")
        return found
    client = _connect(given.model_copy(update={"spec": spec}), settings, found)
    return guard(client) if guard else LLMJudge(client, cache=settings.cache)


def _connect(given: ClientSettings, settings: Settings, found: object) -> Client:
    names = list(map(name_client, settings.clients))
    for name in settings.key_env.keys() - names:
        raise ConfigError(f"key-env names no client by {name[:60]!r}. {suggest(name, names)}")
    options = given.options
    if variable := settings.key_env.get(name := name_client(given), given.api_key_env):
        options["api_key"] = os.environ.get(variable, "").strip()
        if not options["api_key"]:
            # Quote only what looks like a variable: someone may have put the key itself there.
            shown = variable if re.fullmatch("[A-Z_][A-Z0-9_]*", variable) else "that is named"
            raise ConfigError(f"The variable {shown} for {name}'s key is not set. Set it.")
    if "session" in options:
        load_spec(options["session"], settings, instantiate=False)  # From the file's folder.
    if given.spec.startswith(PYTHON_PREFIX):
        return connect_loaded(found, given.spec, **options)
    return connect(given.spec, **options)
