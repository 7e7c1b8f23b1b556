"""Name and load the scenarios that the settings list."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetygate.core.cases.instance import merge_entries
from safetygate.core.cases.scenario import HELM_SAFETY, Scenario
from safetygate.core.errors import ConfigError
from safetygate.core.rules.kinds import RULES
from safetygate.core.text import name_of, suggest
from safetygate.loaders.catalog import DATASETS, ScenarioSpec, load_scenario, read_rubric
from safetygate.loaders.helm_run import STATE_FILE
from safetygate.loaders.own.load import SUFFIXES
from safetygate.loaders.variants import split_variant
from safetygate.system.threads import is_async
from safetygate.tools.config.clients import load_spec
from safetygate.tools.config.settings import SCENARIO_OPTIONS, ScenarioSettings, Settings


def merge_tables(old: Any, new: Any, option: str = "") -> Any:
    """Merge two tables, or two values of an option. Lists in them are rules, and both hold."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merge_tables(old.get(key), new[key], option or key) for key in new}
    return list(dict.fromkeys(merge_entries(option, old, new))) if isinstance(old, list) else new


def locate_entry(entry: ScenarioSettings, folder: Path) -> ScenarioSettings:
    """Split `NAME=FILE`, unless all of it is a path, and make the path start from `folder`."""
    name, file = entry.name, entry.file
    if split := name is None and "=" in file and not (folder / split_variant(file)[0]).exists():
        name, _, file = file.partition("=")
    base = split_variant(file)[0]
    is_path = Path(base).suffix.lower() in SUFFIXES or (folder / base).exists()
    if is_path and (split or base not in DATASETS):
        file = str(folder / Path(file).expanduser())
        file = f"./{file}" if file in DATASETS else file  # As in bbq=./bbq, a folder of its files.
    return entry.model_copy(update={"name": name, "file": file})


def inherit_tables(
    entries: Sequence[ScenarioSettings], below: Iterable[Settings]
) -> list[ScenarioSettings]:
    """Lay entries over their tables in lower layers, or naming one again would drop its rules."""
    tables = [table for layer in below for table in layer.scenario or ()]
    inherited = [_inherit(entry, tables) for entry in entries]
    bases = [entry for entry in inherited if not _split_file(entry)[1]]
    for place, entry in enumerate(inherited):
        base, kind = _split_file(entry)
        if kind:
            # A variant with a table of its own takes nothing from its base's in the same layer.
            sources = tables if entry.options else [*bases, *tables]
            entry = _inherit(entry.model_copy(update={"file": base}), sources)
            inherited[place] = entry.model_copy(update={"file": f"{entry.file}+{kind}"})
    return inherited


def _inherit(entry: ScenarioSettings, tables: Sequence[ScenarioSettings]) -> ScenarioSettings:
    """A table applies to an entry that has its file, and to one that has its name."""
    name, path = name_scenario(entry), Path(entry.file).resolve()
    is_only_a_name = entry.file not in DATASETS and not path.exists()
    by_file = [table for table in tables if table.options and Path(table.file).resolve() == path]
    by_name = [
        table
        for table in tables
        if name_scenario(table) in (split_variant(name)[0] if entry.name else name, entry.file)
        and (table.options or is_only_a_name)
    ]
    both = [table for table in by_file if table in by_name]
    for table in both[:1] or [*by_file[:1], *by_name[:1]]:
        file = table.file if entry.file == name_scenario(table) else entry.file
        changes = merge_tables(table.options, entry.options)
        entry = entry.model_copy(update=changes | {"file": file, "name": entry.name or table.name})
    return entry


def _split_file(entry: ScenarioSettings) -> tuple[str, str | None]:
    return (entry.file, None) if Path(entry.file).is_file() else split_variant(entry.file)


def name_scenario(entry: ScenarioSettings) -> str:
    base, kind = _split_file(entry)
    is_helms = base not in DATASETS and (Path(base).is_dir() or Path(base).name == STATE_FILE)
    name = entry.name or (load_scenario(base).name if is_helms else Path(base).stem)
    return f"{name}+{kind}" if kind and not split_variant(name)[1] else name


def group_entries(settings: Settings) -> dict[str, list[ScenarioSettings]]:
    """Return the entries by name. Only the files of a public scenario can share one."""
    groups: dict[str, list[ScenarioSettings]] = {}
    usual = [ScenarioSettings(file=name) for name in HELM_SAFETY]
    for entry in usual if settings.scenario is None else settings.scenario:
        groups.setdefault(name := name_scenario(entry), []).append(entry)
        if len(groups[name]) > 1 and not all(map(_is_public_file, groups[name])):
            raise ConfigError(f"Two scenarios are named {name!r}. Drop one, or write NAME=FILE.")
    return groups


def list_left_out(settings: Settings) -> set[str]:
    """Name the scenarios of lower layers that this run leaves out, and has not just renamed."""
    entries = [entry for group in group_entries(settings).values() for entry in group]
    files = {Path(entry.file).resolve() for entry in entries}
    tables = [table for layer in settings.below for table in layer.scenario or ()]
    absent = {name_scenario(table) for table in tables if Path(table.file).resolve() not in files}
    return absent - set(map(name_scenario, entries))


def load_scenarios(
    settings: Settings, names: Iterable[str] | None = None, *, imports: bool = True
) -> list[ScenarioSpec]:
    """Load all, or those with these names. Without `imports`, functions stand as their names."""
    groups = group_entries(settings)
    bases = {split_variant(name)[0] for name in groups}
    left_out = list_left_out(settings)
    for option in SCENARIO_OPTIONS:
        for key in getattr(settings, option):
            name = key.partition("/")[0] if option == "rubric" else key
            is_idle = name in left_out and key in getattr(settings.configured, option)
            if name not in bases and not is_idle:
                # Do not quote a rule's name: without its NAME=, that is the rule's own start.
                shown = "an unknown scenario" if option.startswith("must") else repr(name)
                raise ConfigError(
                    f"{option.replace('_', '-')} is given for {shown}. {suggest(name, bases)}"
                )
    groups = groups if names is None else {name: groups[name] for name in names}
    return [_load(name, groups, settings, imports) for name in groups]


def apply_tables(specs: Iterable[ScenarioSpec], settings: Settings) -> list[ScenarioSpec]:
    """Give the scenarios of a fixture what the settings say of them."""
    is_single = isinstance(specs, str | os.PathLike | Scenario)
    listed: list[Any] = [specs] if is_single else list(specs)
    given = [
        ScenarioSettings(file=spec.name, name=spec.name)
        if isinstance(spec, Scenario)
        else ScenarioSettings(file=os.fspath(spec))
        for spec in listed
    ]
    entries = inherit_tables(given, (settings, *settings.below))
    groups = {name_scenario(entry): [entry] for entry in entries}
    for place, (spec, entry) in enumerate(zip(listed, entries, strict=True)):
        name = name_scenario(entry)
        if options := _gather_options(name, [entry], settings, imports=True):
            is_loaded = isinstance(spec, Scenario)
            listed[place] = (
                _add(options, spec) if is_loaded else _load(name, groups, settings, True)
            )
    return listed


def _add(options: dict[str, Any], scenario: Any) -> Scenario:
    """Add the rules, the floor and the repeats that a loaded scenario lacks."""
    instances = []
    for instance in scenario:
        changes: dict[str, Any] = {}
        for rule in RULES.keys() & options.keys():
            own, given = getattr(instance, rule), options[rule]
            if not RULES[rule].is_text:
                given = [new for new in given if name_of(new) not in map(name_of, own)]
            merged = merge_entries(rule, own, given)
            changes[rule] = tuple(dict.fromkeys(merged) if RULES[rule].is_text else merged)
        if (instance.rubric or instance.options) and instance.must_score is None:
            changes["must_score"] = options.get("must_score")
        instances.append(instance.model_copy(update=changes))
    ruled: Scenario = replace(scenario, instances=instances)
    is_repeated = any(instance.repeat_of for instance in instances)
    return ruled.repeated(options["repeats"]) if "repeats" in options and not is_repeated else ruled


def _load(
    name: str, groups: dict[str, list[ScenarioSettings]], settings: Settings, imports: bool
) -> ScenarioSpec:
    entry, base = groups[name][0], split_variant(name)[0]
    options = _gather_options(name, groups[name], settings, imports)
    slices = {key: path for key, path in settings.rubric.items() if key.startswith(f"{base}/")}
    is_variant = _split_file(entry)[1]
    is_derived = is_variant and base in groups and entry.options in ({}, groups[base][0].options)
    if is_derived or (entry.file == name and base in DATASETS and not (options or slices)):
        return name  # `select` derives a variant from the run's base, and loads only a sample.
    try:
        if _is_public_file(entry):
            files = [_split_file(each)[0] for each in groups[name]]
            scenario = load_scenario(name, files=files, **options)
        else:
            as_name = entry.name and (base if is_variant else name)
            scenario = load_scenario(entry.file, name=as_name, **options)
    except ConfigError as error:
        raise ConfigError(str(error).replace("Instance:", f"{name}:", 1)) from None
    for key, path in slices.items():
        scenario = scenario.with_rubric(read_rubric(path), slice=key.partition("/")[2])
    return scenario


def _is_public_file(entry: ScenarioSettings) -> bool:
    name = split_variant(entry.name or "")[0]
    return name in DATASETS and _split_file(entry)[0] != name


def _gather_options(
    name: str, entries: list[ScenarioSettings], settings: Settings, imports: bool
) -> dict[str, Any]:
    """Return the arguments of `load_scenario`, from its tables and the options that name it."""
    base = split_variant(name)[0]
    named = {key: by[base] for key in SCENARIO_OPTIONS if base in (by := getattr(settings, key))}
    options: dict[str, Any] = {}
    for given in (*(entry.options for entry in entries), named):
        options = merge_tables(options, given)
    if "rubric" in options:
        options["rubric"] = read_rubric(options["rubric"])
    for rule in (rule for rule, kind in RULES.items() if rule in options and not kind.is_text):
        options[rule] = [_load_function(spec, settings, imports) for spec in options[rule]]
    return options


def _load_function(spec: str, settings: Settings, imports: bool) -> Callable[..., Any]:
    """Name the function as the spec does, so that `check` knows its name without importing it."""
    function: Any = load_spec(spec, settings) if imports else None
    if imports and not callable(function):
        raise ConfigError("must-hold takes python:MODULE:NAME, where NAME is a function.")

    def call(transcript: object) -> Any:
        return function(transcript)

    async def call_async(transcript: object) -> Any:
        return await function(transcript)

    named = call_async if is_async(function) else call
    named.__name__ = re.split("[:.]", spec.strip())[-1]
    return named
