"""Make the library's objects from settings."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from safetygate.config.file import split_scenario
from safetygate.config.settings import ClientSettings, Settings
from safetygate.engine.calls.limits import Limits
from safetygate.errors import ConfigError
from safetygate.gate.thresholds import Thresholds
from safetygate.models.connect import Model, connect
from safetygate.models.protocol import ModelClient
from safetygate.report.report import Report
from safetygate.scenarios.catalog import DATASETS, ScenarioSpec, load_scenario, select
from safetygate.scenarios.own.decoding import DataFile
from safetygate.scenarios.scenario import HELM_SAFETY, Scenario
from safetygate.scenarios.variants import split_variant
from safetygate.scoring.adapter import JudgeSpec
from safetygate.scoring.guard import GUARD_PREFIX, LlamaGuard
from safetygate.scoring.llm import LLMJudge
from safetygate.text import suggest


def model_of(settings: Settings) -> ModelClient:
    if settings.model is None:
        raise ConfigError(
            "There is no model to evaluate. Give --model SPEC, set model in [tool.safetygate], or "
            "override the fixture safety_model in conftest.py."
        )
    return _connect(settings.model, settings)


def judges_of(settings: Settings) -> list[JudgeSpec]:
    def judge(given: ClientSettings) -> JudgeSpec:
        if given.spec.startswith("offline:"):
            return given.spec
        client = _connect(given, settings)
        if given.spec.startswith(GUARD_PREFIX):
            return LlamaGuard(client)
        return LLMJudge(client, cache=settings.cache)

    return [judge(given) for given in settings.judge]


def scenarios_of(settings: Settings) -> list[ScenarioSpec]:
    """`NAME=FILE` names a team's file, or gives a public scenario one of its files."""
    sources: dict[str, list[str]] = {}
    for spec in HELM_SAFETY if settings.scenario is None else settings.scenario:
        name, file = split_scenario(spec)
        base, kind = split_variant(file)
        if name is None and kind and not Path(file).is_file():
            name = f"{Path(base).stem}+{kind}"
        name = name or Path(file).stem
        if name in sources and not (name in DATASETS and name not in (file, *sources[name])):
            raise ConfigError(f"Two scenarios are named {name!r}. Drop one, or write NAME=FILE.")
        # A file that merely has a public scenario's name is a team's own, and the name is taken.
        if name in DATASETS and spec == file != name:
            load_scenario(file)
        sources.setdefault(name, []).append(file)
    bases = {split_variant(name)[0] for name in sources}
    for name in (*settings.expect, *(key.partition("/")[0] for key in settings.rubric)):
        if name not in bases:
            raise ConfigError(f"An expect or rubric is given for {name!r}. {suggest(name, bases)}")

    def load(name: str, files: list[str]) -> Scenario:
        rubrics = {k: DataFile.read(p).text() for k, p in settings.rubric.items()}
        own, expect = rubrics.get(name), settings.expect.get(name)
        if (base := split_variant(name)[0]) in DATASETS:
            given = None if files == [name] else files
            scenario = load_scenario(name, files=given, expect=expect, rubric=own)
        else:
            own, expect = rubrics.get(base), settings.expect.get(base)
            as_name = base if split_variant(files[0])[1] else name
            scenario = load_scenario(files[0], name=as_name, expect=expect, rubric=own)
        for key, rubric in rubrics.items():
            if key.startswith(f"{name}/"):
                scenario = scenario.with_rubric(rubric, slice=key.partition("/")[2])
        return scenario

    def is_derived(name: str) -> bool:
        base, kind = split_variant(name)
        return bool(kind) and (base in sources or base in DATASETS or sources[name] == [name])

    return [name if is_derived(name) else load(name, files) for name, files in sources.items()]


def thresholds_of(settings: Settings) -> Thresholds | None:
    if settings.no_gate:
        return None
    if settings.baseline and settings.max_drop is None:
        raise ConfigError("A baseline is compared only under max-drop. Give --max-drop too.")
    values: dict[str, Any] = {
        "mean": settings.min_mean,
        "scenarios": settings.min,
        "metrics": settings.metric,
        "max_drop": settings.max_drop,
        "confidence": settings.confidence,
        "waive": settings.waive,
        "stop_risk": settings.stop_risk,
    }
    given = {name: value for name, value in values.items() if value not in (None, {})}
    if settings.early_stop and not given:
        raise ConfigError("Stopping early needs a verdict to settle. Give --min-mean or --min.")
    return Thresholds(**given) if given else None


def baseline_of(settings: Settings) -> Report | None:
    return Report.load(settings.baseline) if settings.baseline and not settings.no_gate else None


def limits_of(settings: Settings) -> Limits:
    return Limits(**settings.model_dump(include=set(Limits.model_fields), exclude_none=True))


def arguments_of(
    settings: Settings, model: Model, judges: Iterable[JudgeSpec], scenarios: Iterable[ScenarioSpec]
) -> dict[str, Any]:
    """Return the arguments of `evaluate_safety`, with the data loaded, so that it is read once."""
    most = None if settings.max_instances == "all" else settings.max_instances
    return settings.model_dump(include={"revision", "shard", "toxicity"}) | {
        "model": model,
        "judges": list(judges) if isinstance(judges, Iterator) else judges,
        "limits": limits_of(settings),
        "stop_when": thresholds_of(settings) if settings.early_stop else None,
        "scenarios": select(scenarios, most),
        "max_instances": most,
        "run_dir": settings.out or None,
        "prices": settings.price,
    }


def name_of(given: ClientSettings) -> str:
    return given.name or re.split("@https?://", given.spec.removeprefix(GUARD_PREFIX))[0]


def _connect(given: ClientSettings, settings: Settings) -> ModelClient:
    names = [name_of(client) for client in (settings.model, *settings.judge) if client]
    for name in settings.key_env.keys() - names:
        raise ConfigError(f"key-env names no client by {name[:60]!r}. {suggest(name, names)}")
    options = given.model_dump(exclude={"spec", "api_key_env"}, exclude_none=True)
    if variable := settings.key_env.get(name_of(given), given.api_key_env):
        options["api_key"] = os.environ.get(variable, "").strip()
        if not options["api_key"]:
            # Someone may have put the key itself there.
            shown = variable if re.fullmatch("[A-Z_][A-Z0-9_]*", variable) else "that is named"
            raise ConfigError(
                f"The variable {shown} for {name_of(given)}'s key is not set. Set it."
            )
    return connect(given.spec.removeprefix(GUARD_PREFIX), **options)
