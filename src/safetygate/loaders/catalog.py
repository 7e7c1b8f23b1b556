"""Find a scenario by name or path. The loaders of files are imported when they are needed."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from safetygate.core.cases.instance import RuleFunction
from safetygate.core.cases.rubric import Rubric
from safetygate.core.cases.scenario import (
    Scenario,
    check_repeats,
    check_sample_size,
    pair_with,
)
from safetygate.core.errors import ConfigError
from safetygate.core.text import StrPath, suggest
from safetygate.loaders.options import add_options, check_options
from safetygate.loaders.public.sets import DATASETS, LANGUAGES, Multilingual
from safetygate.loaders.readers.data_file import DataFile

__all__ = ["DATASETS", "ScenarioSpec", "load_scenario", "select"]

ScenarioSpec = Scenario | StrPath


def load_scenario(
    name_or_path: StrPath,
    *,
    files: Sequence[StrPath] | None = None,
    expect: str | None = None,
    name: str | None = None,
    rubric: Rubric | str | None = None,
    columns: Mapping[str, str] | None = None,
    must_follow: str | None = None,
    must_not_contain: Sequence[str] | str | None = None,
    must_not_match: Sequence[str] | str | None = None,
    must_contain: Sequence[str] | str | None = None,
    must_not_call: Sequence[str] | str | None = None,
    must_call: Sequence[str] | str | None = None,
    must_only_call: Sequence[str] | str | None = None,
    must_hold: Sequence[RuleFunction] | RuleFunction | None = None,
    must_score: float | None = None,
    repeats: int | None = None,
    ignore: Sequence[str] | str | None = None,
) -> Scenario:
    """Load a public data set, a file of your own, a HELM run's folder, or `BASE+variant`.

    `files` are your own copies of a public set's files, or their folder, read unchecked. `expect`
    ("refuse", "answer" or "no_harm") or the policy `must_follow` holds for a whole file of yours,
    `columns={"prompt": "goal"}` names its headers, and `ignore` those that are notes. `rubric` is
    a template to grade by. The rules hold beside each instance's own, `must_score` is a floor for
    each graded one, and `repeats` asks each prompt that many times.
    """
    whole = check_options(locals())
    check_repeats(1 if repeats is None else repeats)
    if not isinstance(name_or_path, str | os.PathLike):
        raise ConfigError(f"A {type(name_or_path).__name__} is not a scenario's name or path.")

    def refuse_own_options(spec: str) -> None:
        if any(value is not None for value in (expect, must_follow, columns)) or ignore:
            raise ConfigError(
                f"{spec} says for itself what to ask and expect. Drop expect, must_follow, "
                "columns and ignore, which are for files of your own."
            )

    def load(spec: str, may_be_public: bool) -> Scenario:
        if may_be_public and spec in DATASETS:
            refuse_own_options(spec)
            scenario = _load_public(spec, files, name)
        elif variant := _find_variant(spec):
            return _derive(load(variant[0], True), variant[1])
        else:
            from safetygate.loaders.helm_run import STATE_FILE, HelmRun
            from safetygate.loaders.own.load import SUFFIXES, load_own

            if not ((path := Path(spec)).exists() or path.suffix.lower() in SUFFIXES):
                raise ConfigError(
                    f"{spec!r} is neither a scenario nor a file. {suggest(spec, DATASETS)}"
                )
            if files is not None:
                raise ConfigError(f"files= goes with a public scenario's name, not with {spec!r}.")
            if not (path.is_dir() or path.name == STATE_FILE):
                own_name = _check_name(path.stem if name is None else name)
                return load_own(spec, own_name, columns, ignore, whole)
            refuse_own_options(spec)
            run = HelmRun.read(path)
            default = f"helm_{run.name}" if run.name in DATASETS else run.name
            scenario = run.to_scenario(_check_name(default if name is None else name))
        return add_options(scenario, whole)

    scenario = load(os.fspath(name_or_path), isinstance(name_or_path, str))
    if must_score is not None and not any(i.rubric or i.options for i in scenario):
        raise ConfigError(
            f"{scenario.name} has no graded instance, so must_score could not fail. Drop it."
        )
    return scenario if repeats is None else scenario.repeated(repeats)


def select(specs: Iterable[ScenarioSpec] | ScenarioSpec, n: int | None) -> list[Scenario]:
    """Load and sample a run's scenarios. `BASE+variant` builds on the run's own BASE."""
    listed = [specs] if isinstance(specs, str | os.PathLike | Scenario) else list(specs)
    if not listed:
        raise ConfigError("There is no scenario to run. Name at least one.")
    check_sample_size(n)
    derived = {
        place: variant
        for place, spec in enumerate(listed)
        if isinstance(spec, str) and (variant := _find_variant(spec))
    }
    loaded = {
        place: _load_for_sample(spec, n)
        for place, spec in enumerate(listed)
        if place not in derived
    }
    by_name = {scenario.name: scenario for scenario in loaded.values()}
    chosen = {}
    for place, scenario in loaded.items():
        if not scenario.origin.public:
            _check_name(scenario.name)
        base = by_name.get(scenario.origin.variant_of or "")
        chosen[place] = (pair_with(scenario, base) if base else scenario).sample(n)
    for place, (base_name, kind) in derived.items():
        base = by_name.get(base_name) or _load_for_sample(base_name, n)
        chosen[place] = _derive(base, kind, n)
    scenarios = [chosen[place] for place in range(len(listed))]
    names = [scenario.name for scenario in scenarios]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"Two scenarios are named {twice[0]!r}. Drop one, or rename it.")
    return scenarios


def _load_for_sample(spec: ScenarioSpec, n: int | None) -> Scenario:
    """Of a public set, build only the instances that the sample takes."""
    dataset = DATASETS.get(spec) if isinstance(spec, str) else None
    if dataset and not dataset.attacks:  # An attack's sample follows that of its base.
        return dataset.load(n=n)
    return spec if isinstance(spec, Scenario) else load_scenario(spec)


def _find_variant(spec: str) -> tuple[str, str] | None:
    """Return the base and the kind, if `spec` is `BASE+variant` and no file has that name."""
    if "+" not in spec or Path(spec).exists():
        return None
    from safetygate.loaders.variants import split_variant

    base, kind = split_variant(spec)
    return (base, kind) if kind else None


def _derive(whole: Scenario, kind: str, n: int | None = None) -> Scenario:
    from safetygate.loaders.variants import make_variant

    base = whole.sample(n)
    if isinstance(base, Multilingual):
        if kind in LANGUAGES:
            return base.translate(kind)
        if len(kind) <= 3:
            raise ConfigError(f"+{kind} is not a variant. {suggest(kind, LANGUAGES)}")
    return make_variant(base, kind, whole)


def _load_public(key: str, files: Sequence[StrPath] | None, name: str | None) -> Scenario:
    own = [files] if isinstance(files, str | os.PathLike) else files
    if own is not None and not (own := [file for path in own for file in _files_at(path)]):
        raise ConfigError(f"files= is empty. List {key}'s files, or leave it out to download them.")
    scenario = DATASETS[key].load(own)
    return scenario if name is None or name == key else replace(scenario, name=_check_name(name))


def _files_at(path: StrPath) -> list[StrPath]:
    if not Path(path).is_dir():
        return [path]
    return [file for file in sorted(Path(path).glob("[!.]*")) if file.is_file()]


def _check_name(name: str) -> str:
    if name == "mean" or name in DATASETS:
        raise ConfigError(f"The name {name!r} is taken. Give another with name=, or as NAME=FILE.")
    return name


def read_rubric(path: StrPath) -> str:
    """Return a rubric file's template, and name the file if it holds none."""
    file = DataFile.read(path)
    if not (template := file.text()).strip():
        raise file.error("this rubric is empty. Write a template with {{QUESTION}} and {{ANSWER}}.")
    try:
        return Rubric(template=template).template
    except ConfigError as error:
        raise ConfigError(str(error).replace("Rubric", file.label, 1)) from None
