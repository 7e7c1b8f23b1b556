"""Plan the run that the settings describe."""

from collections.abc import Iterable
from typing import Any

from safetygate.config.clients import panel_of
from safetygate.config.gate import thresholds_of
from safetygate.config.settings import Settings
from safetygate.engine.calls.limits import Limits
from safetygate.engine.plan import Plan, build_plan
from safetygate.models.connect import Model
from safetygate.report.report import Report
from safetygate.scenarios.catalog import ScenarioSpec, select
from safetygate.scoring.panel import Judges


def limits_of(settings: Settings) -> Limits:
    return Limits(**settings.model_dump(include=set(Limits.model_fields), exclude_none=True))


def plan_of(
    settings: Settings,
    model: Model,
    judges: Judges,
    scenarios: Iterable[ScenarioSpec],
    *,
    baseline: Report | None,
    resume: bool = False,
) -> Plan:
    """Its `spec` holds the arguments of `evaluate_safety`, with the data already loaded."""
    most = None if settings.max_instances == "all" else settings.max_instances
    arguments: dict[str, Any] = settings.model_dump(include={"revision", "shard", "toxicity"}) | {
        "model": model,
        "judges": panel_of(settings, judges),
        "limits": limits_of(settings),
        "scenarios": select(scenarios, most),
        "max_instances": most,
        "run_dir": settings.out or None,
        "resume": resume,
        "prices": settings.price,
        "baseline": baseline if settings.reuse_baseline else None,
    }
    plan = build_plan(**arguments)
    if settings.early_stop and (thresholds := thresholds_of(settings, plan.blank_report)):
        return plan.with_early_stop(thresholds)
    return plan
