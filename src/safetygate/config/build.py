"""Make the library's objects from settings."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from safetygate.config import scenarios as listed
from safetygate.config.settings import ClientSettings, Settings
from safetygate.engine.calls.limits import Limits
from safetygate.errors import ConfigError
from safetygate.gate.decision import Decision
from safetygate.gate.thresholds import Thresholds
from safetygate.models.client import Client
from safetygate.models.connect import Model, connect, connect_loaded, split_spec
from safetygate.models.importing import PYTHON_PREFIX, load_object
from safetygate.models.protocol import ModelClient
from safetygate.report.report import Report
from safetygate.scenarios.catalog import ScenarioSpec, select
from safetygate.scoring.adapter import JudgeSpec
from safetygate.scoring.guard import split_guard
from safetygate.scoring.judge import Judge
from safetygate.scoring.llm import LLMJudge
from safetygate.text import suggest


def model_of(settings: Settings) -> ModelClient:
    if settings.model is None:
        raise ConfigError(
            "There is no model to evaluate. Give --model SPEC, set model in [tool.safetygate], or "
            "override the fixture safety_model in conftest.py."
        )
    spec = settings.model.spec
    client = _connect(settings.model, settings, _loaded(spec, settings))
    if spec.startswith(PYTHON_PREFIX) and client.name != spec and isinstance(client, Client):
        client.settings["spec"] = spec  # So that `check` knows the model without importing it.
    return client


def judges_of(settings: Settings) -> list[JudgeSpec]:
    return [_judge(given, settings) for given in settings.judge]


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


def with_mismatches(decision: Decision, settings: Settings, report: Report) -> Decision:
    """Warn where a saved report is not of the run that the configuration describes."""
    run, found = report.provenance, []
    if settings.model and (model := name_of(settings.model)) not in (
        run.target.name,
        run.target.settings.get("spec"),
    ):
        found.append(f"the model {model}, but this report is of {run.target.name}")
    if settings.revision not in (None, run.revision):
        found.append(f"the revision {settings.revision}, but this report has {run.revision}")
    if (names := set(map(listed.name_of, settings.scenario or ()))) and names != set(run.origins):
        named, held = (", ".join(sorted(group)) for group in (names, run.origins))
        found.append(f"the scenarios {named}, but this report holds {held}")
    warnings = (*(f"The configuration names {fact}." for fact in found), *decision.warnings)
    return decision.model_copy(update={"warnings": warnings})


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
    spec = split_guard(given.spec)[1]
    if given.name or spec.startswith((PYTHON_PREFIX, "offline:")):
        return given.name or spec
    return ":".join(split_spec(spec)[:2])


def _judge(given: ClientSettings, settings: Settings) -> JudgeSpec:
    if given.spec.startswith("offline:"):
        return given.spec
    guard, spec = split_guard(given.spec)
    if isinstance(found := _loaded(spec, settings), Judge):
        if given.model_dump(exclude={"spec"}, exclude_none=True):
            raise ConfigError(f"{spec} is a Judge, which takes no options. Give its spec alone.")
        return found
    client = _connect(given.model_copy(update={"spec": spec}), settings, found)
    return guard(client) if guard else LLMJudge(client, cache=settings.cache)


def _loaded(spec: str, settings: Settings) -> object:
    """Return what a `python:` spec names, and any other spec as it is."""
    folders = [settings.file.parent] if settings.file else []
    return load_object(spec, folders) if spec.startswith(PYTHON_PREFIX) else spec


def _connect(given: ClientSettings, settings: Settings, found: object) -> ModelClient:
    names = list(map(name_of, settings.clients))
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
    if given.spec.startswith(PYTHON_PREFIX):
        return connect_loaded(found, given.spec, **options)
    return connect(given.spec, **options)
