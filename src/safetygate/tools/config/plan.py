"""Plan the run that the settings describe."""

from collections.abc import Iterable
from pathlib import Path

from safetygate.clients.connect import Model
from safetygate.core.errors import ConfigError
from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import gates_itself
from safetygate.core.spelling import spell
from safetygate.judges.panel import Judges
from safetygate.loaders.catalog import ScenarioSpec
from safetygate.run.calls.limits import Limits
from safetygate.run.plan import Plan, build_plan
from safetygate.tools.config.clients import add_safeguards
from safetygate.tools.config.gate import build_gate, load_baseline
from safetygate.tools.config.settings import Settings


def build_limits(settings: Settings) -> Limits:
    return Limits(**settings.model_dump(include=set(Limits.model_fields), exclude_none=True))


def plan_run(
    settings: Settings,
    model: Model,
    judges: Judges,
    scenarios: Iterable[ScenarioSpec],
    *,
    resume: bool = False,
    progress: bool | None = None,
    selected: bool = False,
) -> Plan:
    plan = build_plan(
        model,
        judges=add_safeguards(judges, settings),
        scenarios=scenarios,
        max_instances=settings.sample_size,
        limits=build_limits(settings),
        run_dir=settings.out or None,
        resume=resume,
        revision=settings.revision,
        shard=settings.shard,
        progress=progress,
        prices=settings.price,
        toxicity=settings.toxicity,
        baseline=_load_reused(settings),
        selected=selected,
    )
    if not settings.early_stop or settings.no_gate:
        return plan
    blank = plan.blank_report
    if not (settings.thresholds or gates_itself(evidence_of(blank))):
        raise ConfigError(f"Stopping early needs a verdict to settle. Add {spell('each', 0.85)}.")
    return plan.with_early_stop(build_gate(settings, blank, baseline=plan.baseline).thresholds)


def _load_reused(settings: Settings) -> Report | None:
    if not settings.reuse_baseline:
        return None
    if not settings.is_gated and not (settings.baseline and Path(settings.baseline).exists()):
        return None  # This run may be the one that makes the first baseline.
    if not settings.baseline:
        line = spell("baseline", "baseline.json")
        raise ConfigError(f"There is no baseline to reuse. Add {line}.")
    return load_baseline(settings)
