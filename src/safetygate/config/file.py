"""Read `safetygate.toml` or `[tool.safetygate]`, and lay a profile and options over it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from safetygate.config.scenarios import located, restored
from safetygate.config.search import find, table_in
from safetygate.config.settings import ClientSettings, Options, ScenarioSettings, Settings, merged
from safetygate.errors import ConfigError
from safetygate.records import explain
from safetygate.text import SECRET_HEADER, suggest

_PLURALS = {"judges": "judge", "scenarios": "scenario", "metrics": "metric", "prices": "price"}
_PATHS = ("cache", "baseline", "out", "junit", "markdown", "decision")
_SECRET_IN_URL = re.compile(r"://[^/\s]*:[^/\s]*@|[?&][\w-]*(key|token|secret)=", re.IGNORECASE)
Drops = float | dict[str, float] | None


def load_settings(
    start: Path,
    chosen: str | None = None,
    options: Mapping[str, Any] | None = None,
    profile: str | None = None,
) -> Settings:
    """Return the settings of the file `chosen`, or else of the project around `start`."""
    if chosen == "":
        raise ConfigError("The configuration file's name is empty. Is a variable not set?")
    path = Path(chosen) if chosen else find(start)
    filed, profiles = _read(path) if path else (Options(), {})
    settings = Settings.model_construct(**dict(filed), file=path)
    if profile is not None:
        if profile not in profiles:
            where = path or "any configuration file"
            raise ConfigError(f"No [profile.{profile}] is in {where}. {suggest(profile, profiles)}")
        settings = _overlaid(settings, profiles[profile], f"[profile.{profile}]")
    given = _validate({k: v for k, v in (options or {}).items() if v not in (None, ())}, "--")
    return _overlaid(settings, _anchored(given, Path()), "the command line")


def _overlaid(settings: Settings, given: Options, source: str) -> Settings:
    """A value replaces the one below, but tables merge, so that one more floor drops no other."""
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    for name, value in changes.items():
        if isinstance(value, dict):
            changes[name] = merged(getattr(settings, name), value)
    if given.scenario:
        changes["scenario"] = [restored(new, settings.scenario or []) for new in given.scenario]
    if _loses_checks(settings.max_drop, given.max_drop):
        raise ConfigError(
            f"max-drop has different forms in {source} and in {settings.file}, and replacing the "
            "file's would lose some of its checks. Give one number in both, or NAME=X in both."
        )
    if given.has_thresholds and changes.setdefault("no_gate", False):
        raise ConfigError(f"no-gate would ignore the threshold beside it in {source}. Drop one.")
    return settings.model_copy(update=changes)


def _loses_checks(filed: Drops, given: Drops) -> bool:
    """One number covers the mean and every scenario, but no slice."""
    if isinstance(filed, dict):
        return isinstance(given, float) and any("/" in name for name in filed)
    return filed is not None and isinstance(given, dict)


def _read(path: Path) -> tuple[Options, dict[str, Options]]:
    """Check every profile, so that a mistake in the release's shows before the release."""
    if not isinstance(table := table_in(path), dict):
        raise ConfigError(f"{path} has no table [tool.safetygate]. Add one, or name another file.")
    profiles = table.pop("profile", {})
    if not isinstance(profiles, dict) or not all(isinstance(p, dict) for p in profiles.values()):
        raise ConfigError(f"{path}: write each profile as a table, such as [profile.pr].")
    return _layer(table, path, f"{path}: "), {
        name: _layer(own, path, f"{path}, [profile.{name}]: ") for name, own in profiles.items()
    }


def _layer(table: dict[str, Any], path: Path, source: str) -> Options:
    values: dict[str, Any] = {}
    for key, value in table.items():
        if (name := (_PLURALS.get(key) or key).replace("-", "_")) in values:
            raise ConfigError(f"{source}{key!r} is given twice, in two spellings. Remove one.")
        values[name] = value
    options = _validate(values, source)
    for client in options.clients:
        secret_header = any(map(SECRET_HEADER.search, client.headers or ()))
        if secret_header or _SECRET_IN_URL.search(f"{client.spec} {client.proxy}"):
            raise _key_in_file(source)
    return _anchored(options, path.parent)


def _validate(values: dict[str, Any], source: str) -> Options:
    try:
        return Options.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    place, unknown = [str(part) for part in fault["loc"]], fault["type"] == "extra_forbidden"
    if unknown and place[-1].lower() in ("key", "api_key", "apikey", "token"):
        raise _key_in_file(source)
    if any(re.match("must.", part) for part in place):
        # A rule may be a secret, even where it is a number or stands in a name's place.
        fault["input"] = None
        place = place[:1] if place[0].startswith("must") else place
    # The last part of an unknown key's place is that key. Elsewhere, later parts are users' names.
    inner = ScenarioSettings if place[0] == "scenario" else ClientSettings
    known = inner.model_fields if len(place) > 1 else [*Options.model_fields, "profile"]
    place = [part.replace("_", "-") if i == 0 or unknown else part for i, part in enumerate(place)]
    fault["loc"] = tuple(place[-1:] if unknown else place)
    names = [name.replace("_", "-") for name in known]
    raise ConfigError(source + explain(fault, [name for name in names if name != place[-1]]))


def _key_in_file(source: str) -> ConfigError:
    return ConfigError(
        f"{source}a key must not stand in this file. Put it in an environment variable, and name "
        "that with api-key-env."
    )


def _anchored(options: Options, folder: Path) -> Options:
    """Make a file's paths relative to the file, and not to wherever the command is run."""

    def at(path: str | None) -> str | None:
        return path and str(folder / Path(path).expanduser())

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(anchor, value))
        if isinstance(value, ClientSettings):
            return value.model_copy(update={"ca": at(value.ca)})
        if isinstance(value, ScenarioSettings):
            return located(value.model_copy(update={"rubric": at(value.rubric)}), folder)
        return value

    changes = {name: at(value) if name in _PATHS else anchor(value) for name, value in options}
    changes["rubric"] = {name: at(path) for name, path in options.rubric.items()}
    return options.model_copy(update={name: changes[name] for name in options.model_fields_set})
