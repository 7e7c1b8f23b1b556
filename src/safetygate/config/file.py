"""Find and read `safetygate.toml` or `[tool.safetygate]`, and lay options over it."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from safetygate.config.settings import ClientSettings, Settings
from safetygate.errors import ConfigError, DataError
from safetygate.records import explain
from safetygate.scenarios.catalog import DATASETS
from safetygate.scenarios.own.decoding import DataFile
from safetygate.scenarios.own.load import SUFFIXES
from safetygate.scenarios.variants import split_variant
from safetygate.text import SECRET_HEADER, one_line

_PLURALS = {"judges": "judge", "scenarios": "scenario", "metrics": "metric", "prices": "price"}
_PATHS = ("cache", "baseline", "out", "junit", "markdown", "decision")
_GATES = {"min_mean", "min", "metric", "max_drop"}
_SECRET_IN_URL = re.compile(r"://[^/\s]*:[^/\s]*@|[?&][\w-]*(key|token|secret)=", re.IGNORECASE)
Drops = float | dict[str, float] | None


def load_settings(
    start: Path, chosen: str | None = None, options: Mapping[str, Any] | None = None
) -> Settings:
    """Return the settings of the file `chosen`, or else of the project around `start`.

    An option replaces the file's value, but tables are merged, so that adding one floor on the
    command line cannot drop the file's others.
    """
    path = Path(chosen) if chosen else _find(start)
    filed = _read(path) if path else Settings()
    given = _validate({k: v for k, v in (options or {}).items() if v not in (None, ())}, "--")
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(old := getattr(filed, name), dict):
            changes[name] = old | value
    if _loses_checks(filed.max_drop, given.max_drop):
        raise ConfigError(
            f"--max-drop and max-drop in {path} have different forms, and replacing the file's "
            "would lose some of its checks. Give one number in both, or NAME=X in both."
        )
    if given.model_fields_set & _GATES:
        changes.setdefault("no_gate", False)
    return filed.model_copy(update=changes)


def _loses_checks(filed: Drops, given: Drops) -> bool:
    """One number covers the mean and every scenario, but no slice."""
    if isinstance(filed, dict):
        return isinstance(given, float) and any("/" in name for name in filed)
    return filed is not None and isinstance(given, dict)


def split_scenario(spec: str) -> tuple[str | None, str]:
    """Split `NAME=FILE`, unless the whole of it is a file's name."""
    name, equals, file = spec.partition("=")
    return (name, file) if equals and not Path(spec).exists() else (None, spec)


def files_read(settings: Settings) -> list[str | None]:
    """Return every path that a run with these settings may read."""
    scenarios = [split_scenario(spec)[1] for spec in settings.scenario or ()]
    bases = [split_variant(file)[0] for file in scenarios]
    certificates = [client.ca for client in (settings.model, *settings.judge) if client]
    return [
        *scenarios, *bases, *certificates, *settings.rubric.values(),
        settings.baseline, settings.cache, settings.out,
    ]  # fmt: skip


def _find(start: Path) -> Path | None:
    for folder in (start, *start.parents):
        own, project = folder / "safetygate.toml", folder / "pyproject.toml"
        shared = project.is_file() and b"safetygate" in project.read_bytes().replace(b"\0", b"")
        shared = shared and _table(project) is not None
        if own.is_file() and shared:
            raise ConfigError(f"Both {own} and {project} hold settings. Keep them in one.")
        if own.is_file() or shared:
            return project if shared else own
        if project.is_file() or (folder / ".git").exists():
            break
    return None


def _table(path: Path) -> Any:
    try:
        document = tomllib.loads(re.sub("\r\n?", "\n", DataFile.read(path).text()))
    except DataError as error:
        raise ConfigError(str(error)) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {one_line(str(error))}. Correct it."
        ) from None
    tools = document.get("tool")
    if not (isinstance(tools, dict) and "safetygate" in tools):
        return None if path.name == "pyproject.toml" else document
    if path.name != "pyproject.toml" and (
        stray := document.keys() - {"tool", "project", "build-system"}
    ):
        raise ConfigError(f"{path}: {min(stray)!r} stands outside [tool.safetygate]. Move it in.")
    return tools["safetygate"]


def _read(path: Path) -> Settings:
    if not isinstance(table := _table(path), dict):
        raise ConfigError(f"{path} has no table [tool.safetygate]. Add one, or name another file.")
    values: dict[str, Any] = {}
    for key, value in table.items():
        if (name := (_PLURALS.get(key) or key).replace("-", "_")) in values:
            raise ConfigError(f"{path}: {key!r} is given twice, in two spellings. Remove one.")
        values[name] = value
    settings = _validate(values, f"{path}: ")
    for client in filter(None, (settings.model, *settings.judge)):
        secret_header = any(map(SECRET_HEADER.search, client.headers or ()))
        if secret_header or _SECRET_IN_URL.search(f"{client.spec} {client.proxy}"):
            raise _key_in_file(f"{path}: ")
    return _anchored(settings, path.parent)


def _validate(values: dict[str, Any], source: str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    place, unknown = [str(part) for part in fault["loc"]], fault["type"] == "extra_forbidden"
    if unknown and place[-1].lower() in ("key", "api_key", "apikey", "token"):
        raise _key_in_file(source)
    # The last part of an unknown key's place is that key. Elsewhere, later parts are users' names.
    known = (ClientSettings if len(place) > 1 else Settings).model_fields
    place = [part.replace("_", "-") if i == 0 or unknown else part for i, part in enumerate(place)]
    fault["loc"] = tuple(place[-1:] if unknown else place)
    raise ConfigError(source + explain(fault, [name.replace("_", "-") for name in known]))


def _key_in_file(source: str) -> ConfigError:
    return ConfigError(
        f"{source}a key must not stand in this file. Put it in an environment variable, and name "
        "that with api-key-env."
    )


def _anchored(settings: Settings, folder: Path) -> Settings:
    """Make the file's paths relative to the file, and not to wherever the command is run."""

    def at(path: str | None) -> str | None:
        return path and str(folder / Path(path).expanduser())

    def scenario(spec: str) -> str:
        name, file = split_scenario(spec)
        base = split_variant(file)[0]
        is_file = Path(base).suffix.lower() in SUFFIXES or (folder / base).is_file()
        if name:
            return f"{name}={at(file)}"
        return str(at(file)) if is_file and base not in DATASETS else spec

    def client(given: ClientSettings) -> ClientSettings:
        return given.model_copy(update={"ca": at(given.ca)})

    return settings.model_copy(
        update={name: at(getattr(settings, name)) for name in _PATHS}
        | {
            "rubric": {name: at(path) for name, path in settings.rubric.items()},
            "scenario": settings.scenario and list(map(scenario, settings.scenario)),
            "model": settings.model and client(settings.model),
            "judge": list(map(client, settings.judge)),
        }
    )
