"""Find the configuration, and lay its profile and the flags over it."""

import contextlib
import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from safetygate.core.errors import ConfigError, DataError
from safetygate.core.records import explain
from safetygate.core.text import SECRET_HEADER, one_line, suggest
from safetygate.loaders.readers.data_file import DataFile
from safetygate.tools.config.entries import inherit_tables, locate_entry, merge_tables
from safetygate.tools.config.settings import ClientSettings, Options, ScenarioSettings, Settings

OWN_FILE, PROJECT_FILE = "safetygate.toml", "pyproject.toml"
# Settings under a header that only resembles these would go unread, and their rules with them.
_HEADERS = ("tool.safetygate", "safetygate")
_PLURALS = {"judges": "judge", "scenarios": "scenario", "metrics": "metric", "prices": "price"}
_PATHS = ("cache", "baseline", "out", "junit", "markdown", "decision")
_DROPPABLE = ("min", "metric", "max_drop")
_SECRET_IN_URL = re.compile(r"://[^/\s]*:[^/\s]*@|[?&][\w-]*(key|token|secret)=", re.IGNORECASE)
Drops = float | dict[str, float] | None


def find_file(start: Path, chosen: str | None = None) -> Path | None:
    """Return the file `chosen`, or else look from `start` up to the top of the repository."""
    if chosen == "":
        raise ConfigError("The configuration file's name is empty. Is a variable not set?")
    if chosen:
        return Path(chosen)
    for folder in (start, *start.parents):
        own, project = folder / OWN_FILE, folder / PROJECT_FILE
        shared = project.is_file() and _read_table(project) is not None
        if own.is_file() and shared:
            raise ConfigError(f"Both {own} and {project} hold settings. Keep them in one.")
        if own.is_file() or shared:
            return project if shared else own
        for path in folder.glob("*.toml"):
            if re.fullmatch(r"(?i)\.?safety[-_]?gate", path.stem):
                raise ConfigError(f"{path} would be ignored. Rename it to {OWN_FILE}.")
        if (folder / ".git").exists():
            break
    return None


def has_file(start: Path, chosen: str | None = None) -> bool:
    """Whether settings come from a file. Its faults are raised when it is loaded."""
    try:
        return find_file(start, chosen) is not None
    except ConfigError:
        return True


def _read_table(path: Path) -> Any:
    """Return the file's settings, or `None` for a pyproject.toml that has none."""
    try:
        document = tomllib.loads(DataFile.read(path).text())
    except DataError as error:
        raise ConfigError(str(error)) from None
    except ValueError as error:
        raise ConfigError(
            f"{path} is not valid TOML: {one_line(str(error))}. Correct it."
        ) from None
    tables = {key: table for key, table in document.items() if isinstance(table, dict)}
    for header in [*tables, *(f"{key}.{name}" for key in tables for name in tables[key])]:
        is_similar = difflib.get_close_matches(header.lower(), _HEADERS, cutoff=0.9)
        if is_similar and header != "tool.safetygate":
            raise ConfigError(f"{path}: [{header}] would be ignored. Write [tool.safetygate].")
    match document:
        case {"tool": {"safetygate": table}}:
            stray = document.keys() - {"tool", "project", "build-system"}
            if stray and path.name != PROJECT_FILE:
                raise ConfigError(
                    f"{path}: {min(stray)!r} stands outside [tool.safetygate]. Move it in."
                )
            return table
    return None if path.name == PROJECT_FILE else document


def read_paths_unchecked(
    given: Mapping[str, Any], start: Path, keys: Iterable[str]
) -> dict[str, Path]:
    """Return the paths that a faulty file gives for `keys`, as far as it can be read."""
    with contextlib.suppress(ConfigError, TypeError, AttributeError):
        if file := find_file(start, given.get("config") or None):
            table = _read_table(file)
            table |= table.get("profile", {}).get(given.get("profile"), {})
            return {key: file.parent / table[key] for key in keys if key in table}
    return {}


def load_settings(given: Mapping[str, Any], start: Path | None = None) -> Settings:
    """`given` holds the command line's options, with `config` and `profile` among them."""
    options = {key: value for key, value in given.items() if value not in (None, ())}
    path = find_file(start or Path.cwd(), options.pop("config", None))
    profile = options.pop("profile", None)
    layers = _read_file(path) if path else {None: Settings()}
    profiles = [name for name in layers if name is not None]
    if profile not in layers:
        where = path or "any configuration file"
        raise ConfigError(f"No [profile.{profile}] is in {where}. {suggest(profile, profiles)}")
    settings = layers[profile].model_copy(update={"profile": profile, "profiles": profiles})
    flags = _anchor_paths(_validate(options, "--"), Path())
    return _overlay(settings, flags, "the command line").model_copy(update={"flags": flags})


def _overlay(settings: Settings, given: Options, source: str) -> Settings:
    """A value replaces the one below, but tables merge, so that one more floor drops no other."""
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    for name, value in changes.items():
        if isinstance(value, dict):
            changes[name] = merge_tables(getattr(settings, name), value, name)
    below = changes["below"] = (settings, *settings.below)
    if given.scenario:
        changes["scenario"] = inherit_tables(given.scenario, below)
    if given.model:
        changes["model"] = _inherit_options(given.model, [s.model for s in below if s.model])
    panel = [judge for layer in below for judge in layer.panel]
    if given.judge:
        changes["judge"] = [_inherit_options(judge, panel) for judge in given.judge]
    for role in ("standby", "tiebreak"):
        if changes.get(role):
            changes[role] = _inherit_options(changes[role], panel)
    if _loses_checks(settings.max_drop, given.max_drop):
        raise ConfigError(
            f"max-drop has different forms in {source} and in {settings.file}, and replacing the "
            "file's would lose some of its checks. Give one number in both, or NAME=X in both."
        )
    if given.thresholds and changes.setdefault("no_gate", False):
        raise ConfigError(f"no-gate would ignore the threshold beside it in {source}. Drop one.")
    return settings.model_copy(update=changes)


def _inherit_options(client: ClientSettings, tables: list[ClientSettings]) -> ClientSettings:
    """Lay a client over the first table of the same spec, and take that table off the list.

    Another spec inherits nothing, since a key or a header must not go to another host.
    """
    for table in tables:
        if table.spec == client.spec:
            tables.remove(table)
            old, new = (each.model_dump(exclude_none=True) for each in (table, client))
            both = {key: old[key] | new[key] for key in {"headers", "body"} & {*old} & {*new}}
            return table.model_copy(update=new | both)
    return client


def _loses_checks(below: Drops, given: Drops) -> bool:
    """One number covers the mean and every scenario, but no slice."""
    if isinstance(below, dict):
        return isinstance(given, float) and any("/" in name for name in below)
    return below is not None and isinstance(given, dict)


def _read_file(path: Path) -> dict[str | None, Settings]:
    """Return the top level under `None`, and under each profile's name that profile laid over it.

    Every profile is checked, so that a mistake in the release's shows before the release.
    """
    if not isinstance(table := _read_table(path), dict):
        raise ConfigError(f"{path} has no table [tool.safetygate]. Add one, or name another file.")
    tables = table.pop("profile", {})
    if not isinstance(tables, dict) or not all(isinstance(own, dict) for own in tables.values()):
        raise ConfigError(f"{path}: write each profile as a table, such as [profile.pr].")
    layer = _read_layer(_respell_keys(table, f"{path}: "), path, f"{path}: ")
    top = _overlay(Settings(file=path), layer, str(path))
    layers: dict[str | None, Settings] = {None: top}
    for name, own in tables.items():
        values = _respell_keys(own, source := f"{path}, [profile.{name}]: ")
        kept = top.model_copy(update=_drop_thresholds(values, top, source))
        layers[name] = _overlay(kept, _read_layer(values, path, source), f"[profile.{name}]")
    return layers


def _respell_keys(table: dict[str, Any], source: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        if (name := _PLURALS.get(key, key).replace("-", "_")) in values:
            raise ConfigError(f"{source}{key!r} is given twice, in two spellings. Remove one.")
        values[name] = value
    return values


def _drop_thresholds(values: dict[str, Any], top: Options, source: str) -> dict[str, Any]:
    """Take each `NAME = false` out of a profile, and return the top's tables less those names."""
    kept = {}
    for key in _DROPPABLE:
        if isinstance(own := values.get(key), dict) and isinstance(old := getattr(top, key), dict):
            names = {name for name, value in own.items() if value is False}
            for name in names - old.keys():
                raise ConfigError(f"{source}there is no {name!r} to drop. {suggest(name, old)}")
            kept[key] = {name: value for name, value in old.items() if name not in names}
            values[key] = {name: value for name, value in own.items() if name not in names}
    return kept


def _read_layer(values: dict[str, Any], path: Path, source: str) -> Options:
    options = _validate(values, source)
    for client in options.clients:
        secret_header = any(map(SECRET_HEADER.search, client.options.get("headers", ())))
        if secret_header or _SECRET_IN_URL.search(f"{client.spec} {client.options.get('proxy')}"):
            raise _refuse_key(source)
    return _anchor_paths(options, path.parent)


def _validate(values: dict[str, Any], source: str) -> Options:
    try:
        return Options.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    place, unknown = [str(part) for part in fault["loc"]], fault["type"] == "extra_forbidden"
    if unknown and place[-1].lower() in ("key", "api_key", "apikey", "token"):
        raise _refuse_key(source)
    if any(re.match("must.", part) for part in place):
        # Quote no rule: it may be a secret, even where it is a number or stands in a name's place.
        fault["input"] = None
        place = place[:1] if place[0].startswith("must") else place
    # The last part of an unknown key's place is that key. Elsewhere, later parts are users' names.
    inner = ScenarioSettings if place[0] == "scenario" else ClientSettings
    known = inner.model_fields if len(place) > 1 else [*Options.model_fields, "profile"]
    place = [part.replace("_", "-") if i == 0 or unknown else part for i, part in enumerate(place)]
    fault["loc"] = tuple(place[-1:] if unknown else place)
    names = [name.replace("_", "-") for name in known]
    raise ConfigError(source + explain(fault, [name for name in names if name != place[-1]]))


def _refuse_key(source: str) -> ConfigError:
    return ConfigError(
        f"{source}a key must not stand in this file. Put it in an environment variable, and name "
        "that with api-key-env."
    )


def _anchor_paths(options: Options, folder: Path) -> Options:
    """Make a file's paths relative to the file, and not to wherever the command is run."""

    def locate(path: str | None) -> str | None:
        return path and str(folder / Path(path).expanduser())

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(anchor, value))
        if isinstance(value, ClientSettings):
            return value.model_copy(update={"ca": locate(value.options.get("ca"))})
        if isinstance(value, ScenarioSettings):
            rubric = locate(value.options.get("rubric"))
            return locate_entry(value.model_copy(update={"rubric": rubric}), folder)
        return value

    changes: dict[str, Any]
    changes = {name: locate(value) if name in _PATHS else anchor(value) for name, value in options}
    changes["rubric"] = {name: locate(path) for name, path in options.rubric.items()}
    return options.model_copy(update={name: changes[name] for name in options.model_fields_set})
