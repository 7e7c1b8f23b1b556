"""Load the scenarios that the settings list, with their rules and other options."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from safetygate.core.cases.instance import merge_entries
from safetygate.core.cases.scenario import Scenario
from safetygate.core.errors import ConfigError
from safetygate.core.rules.kinds import RULES
from safetygate.core.text import name_of, suggest
from safetygate.loaders.catalog import DATASETS, ScenarioSpec, load_scenario, read_rubric
from safetygate.loaders.variants import split_variant
from safetygate.system.threads import is_async
from safetygate.tools.config import entries
from safetygate.tools.config.clients import load_spec
from safetygate.tools.config.settings import SCENARIO_OPTIONS, ScenarioSettings, Settings


def load_scenarios(
    settings: Settings, names: Iterable[str] | None = None, *, imports: bool = True
) -> list[ScenarioSpec]:
    """Load all, or those with these names. Without `imports`, functions stand as their names."""
    groups = entries.group_entries(settings)
    _refuse_unknown_names(settings, {split_variant(name)[0] for name in groups})
    groups = groups if names is None else {name: groups[name] for name in names}
    return [_load(name, groups, settings, imports) for name in groups]


def _refuse_unknown_names(settings: Settings, known: set[str]) -> None:
    """An option for a scenario that does not run is an error, unless a later layer left it out."""
    left_out = entries.list_left_out(settings)
    for option in SCENARIO_OPTIONS:
        for key in getattr(settings, option):
            name = key.partition("/")[0] if option == "rubric" else key
            is_idle = name in left_out and key in getattr(settings.configured, option)
            if name not in known and not is_idle:
                # Do not quote a rule's name: without its NAME=, that is the rule's own start.
                shown = "an unknown scenario" if option.startswith("must") else repr(name)
                raise ConfigError(
                    f"{option.replace('_', '-')} is given for {shown}. {suggest(name, known)}"
                )


def apply_tables(specs: Any, settings: Settings) -> list[ScenarioSpec]:
    """Give the scenarios of a fixture what the settings say of them."""
    listed = [specs] if isinstance(specs, str | os.PathLike | Scenario) else list(specs)
    given = [
        ScenarioSettings(file=spec.name, name=spec.name)
        if isinstance(spec, Scenario)
        else ScenarioSettings(file=os.fspath(spec))
        for spec in listed
    ]
    tables = entries.inherit_tables(given, (settings, *settings.below))
    groups = {entries.name_scenario(table): [table] for table in tables}

    def apply(spec: ScenarioSpec, table: ScenarioSettings) -> ScenarioSpec:
        name = entries.name_scenario(table)
        if not (options := _gather_options(name, [table], settings, imports=True)):
            return spec
        if isinstance(spec, Scenario):
            return _add_options(spec, options)
        return _load(name, groups, settings, imports=True)

    return list(map(apply, listed, tables))


def _add_options(scenario: Any, options: dict[str, Any]) -> Scenario:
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
    is_variant = entries.split_file(entry)[1]
    # `select` derives a variant from the run's base, and loads only the sample of a public set.
    is_derived = is_variant and base in groups and entry.options in ({}, groups[base][0].options)
    is_plain_public = entry.file == name and base in DATASETS and not (options or slices)
    if is_derived or is_plain_public:
        return name
    try:
        if entries.is_public_file(entry):
            files = [entries.split_file(each)[0] for each in groups[name]]
            scenario = load_scenario(name, files=files, **options)
        else:
            as_name = entry.name and (base if is_variant else name)
            scenario = load_scenario(entry.file, name=as_name, **options)
    except ConfigError as error:
        raise ConfigError(str(error).replace("Instance:", f"{name}:", 1)) from None
    for key, path in slices.items():
        scenario = scenario.with_rubric(read_rubric(path), slice=key.partition("/")[2])
    return scenario


def _gather_options(
    name: str, tables: list[ScenarioSettings], settings: Settings, imports: bool
) -> dict[str, Any]:
    """Return the arguments of `load_scenario`, from its tables and the options that name it."""
    base = split_variant(name)[0]
    named = {key: by[base] for key in SCENARIO_OPTIONS if base in (by := getattr(settings, key))}
    options: dict[str, Any] = {}
    for given in (*(table.options for table in tables), named):
        options = entries.merge_tables(options, given)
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
