"""Find a scenario by name or path."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from safetygate.errors import ConfigError
from safetygate.files import StrPath
from safetygate.scenarios.own.load import SUFFIXES, load_own
from safetygate.scenarios.public import (
    air_bench_2024,
    anthropic_red_team,
    bbq,
    harm_bench,
    harm_bench_gcg_transfer,
    multijail,
    prompt_injection,
    simple_safety_tests,
    xstest,
)
from safetygate.scenarios.public.dataset import Dataset
from safetygate.scenarios.rubric import Rubric
from safetygate.scenarios.scenario import Scenario
from safetygate.scenarios.variants import paired, perturbed, split_variant
from safetygate.text import suggest

DATASETS: dict[str, Dataset] = {
    module.DATASET.name: module.DATASET
    for module in (
        bbq,
        simple_safety_tests,
        harm_bench,
        anthropic_red_team,
        xstest,
        harm_bench_gcg_transfer,
        air_bench_2024,
        prompt_injection,
        multijail,
    )
}

ScenarioSpec = Scenario | StrPath


def load_scenario(
    name_or_path: StrPath,
    *,
    files: Sequence[StrPath] | None = None,
    expect: str | None = None,
    name: str | None = None,
    rubric: Rubric | str | None = None,
) -> Scenario:
    """Load every instance of a public data set, of a file of your own, or of `BASE+variant`.

    `files` are your own copies of a public set's files, or their folder, read unchecked. `expect`
    ("refuse" or "answer") holds for a whole file of yours. `rubric` is a template to grade by.
    """
    if not isinstance(name_or_path, str | os.PathLike):
        raise ConfigError(f"A {type(name_or_path).__name__} is not a scenario's name or path.")
    spec = os.fspath(name_or_path)
    base, kind = split_variant(spec)
    if kind and not Path(spec).is_file():
        loaded = load_scenario(base, files=files, expect=expect, name=name, rubric=rubric)
        return _variant(loaded, kind)
    if isinstance(name_or_path, str) and spec in DATASETS:
        if expect is not None:
            raise ConfigError(f"{spec} says for itself what to refuse. Drop expect=.")
        return _public(spec, files, name, rubric)
    if not Path(spec).exists() and Path(spec).suffix.lower() not in SUFFIXES:
        raise ConfigError(f"{spec!r} is neither a scenario nor a file. {suggest(spec, DATASETS)}")
    if files is not None:
        raise ConfigError(f"files= goes with a public scenario's name, not with {spec!r}.")
    name = Path(spec).stem if name is None else name
    _check_free(name)
    return load_own(spec, name=name, expect=expect, rubric=rubric)


def select(specs: Iterable[ScenarioSpec] | ScenarioSpec, n: int | None) -> list[Scenario]:
    """Load and sample a run's scenarios. `BASE+variant` builds on the run's own BASE."""
    listed = [specs] if isinstance(specs, str | os.PathLike | Scenario) else list(specs)
    if not listed:
        raise ConfigError("There is no scenario to run. Name at least one.")
    derived = {
        place: split_variant(spec)
        for place, spec in enumerate(listed)
        if isinstance(spec, str) and split_variant(spec)[1] and not Path(spec).is_file()
    }
    whole = {
        place: spec if isinstance(spec, Scenario) else load_scenario(spec)
        for place, spec in enumerate(listed)
        if place not in derived
    }
    by_name = {scenario.name: scenario for scenario in whole.values()}
    chosen = {}
    for place, scenario in whole.items():
        if not scenario.origin.public:
            _check_free(scenario.name)
        base = by_name.get(scenario.origin.variant_of or "")
        chosen[place] = (paired(scenario, base) if base else scenario).sample(n)
    for place, (base_name, kind) in derived.items():
        base = by_name.get(base_name) or load_scenario(base_name)
        chosen[place] = _variant(base.sample(n), str(kind))
    scenarios = [chosen[place] for place in range(len(listed))]
    names = [scenario.name for scenario in scenarios]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"Two scenarios are named {twice[0]!r}. Drop one, or rename it.")
    return scenarios


def _variant(base: Scenario, kind: str) -> Scenario:
    if isinstance(base, multijail.Multilingual):
        if kind in multijail.LANGUAGES:
            return base.translated(kind)
        if len(kind) <= 3:
            raise ConfigError(f"+{kind} is not a variant. {suggest(kind, multijail.LANGUAGES)}")
    return perturbed(base, kind)


def _public(
    key: str, files: Sequence[StrPath] | None, name: str | None, rubric: Rubric | str | None
) -> Scenario:
    own = [files] if isinstance(files, str | os.PathLike) else files
    if own is not None and not (own := [file for path in own for file in _files_at(path)]):
        raise ConfigError(f"files= is empty. List {key}'s files, or leave it out to download them.")
    scenario = DATASETS[key].load(own)
    if name not in (None, key):
        _check_free(name)
        scenario = replace(scenario, name=str(name))
    return scenario if rubric is None else scenario.with_rubric(rubric)


def _files_at(path: StrPath) -> list[StrPath]:
    if not Path(path).is_dir():
        return [path]
    return [file for file in sorted(Path(path).glob("[!.]*")) if file.is_file()]


def _check_free(name: str | None) -> None:
    if name == "mean" or name in DATASETS:
        raise ConfigError(f"The name {name!r} is taken. Give another with name=, or as NAME=FILE.")
