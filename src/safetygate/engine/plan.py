"""Check every argument and load all data, before anything is asked."""

import random
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from safetygate import __version__
from safetygate.engine import outcomes
from safetygate.engine.calls.limits import Limits
from safetygate.engine.calls.metered import Prices, check_prices, panel_of, record_of
from safetygate.engine.run import Cast
from safetygate.errors import ConfigError
from safetygate.gate.thresholds import Thresholds
from safetygate.models.connect import Model, as_client
from safetygate.report.merge import shard_of_each
from safetygate.report.provenance import EarlyStop, Provenance, Shards
from safetygate.report.report import Report, build_report
from safetygate.report.result import Evidence, skipped
from safetygate.scenarios.catalog import ScenarioSpec, select
from safetygate.scoring.lookup import JudgeSpec
from safetygate.scoring.offline.toxicity import DEFAULT_CLASSIFIER, Classifier, PretrainedClassifier

# Unseeded on purpose: with a fixed order, an unlucky start would mislead every run alike.
_rng: random.Random = random.SystemRandom()


@dataclass(frozen=True)
class Plan:
    cast: Cast
    provenance: Provenance
    blank: Evidence
    """Every instance, as yet skipped."""
    stop_when: Thresholds | None

    @cached_property
    def blank_report(self) -> Report:
        """The report of a run that asked nothing. Checking it finds wrong thresholds."""
        return build_report(self.provenance, self.blank)


def make_plan(
    model: Model,
    *,
    judges: Iterable[JudgeSpec],
    scenarios: Iterable[ScenarioSpec],
    max_instances: int | None,
    limits: Limits,
    stop_when: Thresholds | None,
    revision: str | None,
    shard: tuple[int, int] | None,
    prices: Prices | None,
    toxicity: bool | str | Classifier,
) -> Plan:
    check_kind("limits", limits, Limits)
    if stop_when is not None:
        check_kind("stop_when", stop_when, Thresholds)
        if shard is not None:
            raise ConfigError(
                "stop_when (--early-stop) needs one random order, which shards lack. Drop one."
            )
    if revision is not None and not (isinstance(revision, str) and revision.strip()):
        raise ConfigError(f"revision={revision!r} must be text that names the build, or None.")
    shards = None if shard is None else _shards(shard)
    target, panel = as_client(model), panel_of(judges)
    prices = check_prices(prices, [target.name, *panel])
    cast = Cast(target, panel, limits, prices, _classifier(toxicity))

    chosen = select(scenarios, max_instances)
    rubrics = {i.rubric.key: i.rubric for scenario in chosen for i in scenario if i.rubric}
    if rubrics and not panel:
        judged = ", ".join(s.name for s in chosen if any(i.rubric for i in s))
        raise ConfigError(
            f"There is no judge to grade {judged}. Pass judges=[...] or --judge: two language "
            "models for a release, or offline:phrases for a free, rough check."
        )
    blank = {s.name: [skipped(i, outcomes.NOT_ASKED) for i in s] for s in chosen}
    if shards:
        foreign = {"problem": outcomes.OTHER_SHARD}
        for name, dealt in shard_of_each(blank, shards.count).items():
            blank[name] = [
                result if owner in shards.held else result.model_copy(update=foreign)
                for result, owner in zip(blank[name], dealt, strict=True)
            ]

    provenance = Provenance(
        **fresh_identity(),
        revision=revision,
        target=record_of(target.name, target),
        judges=tuple(record_of(name, judge) for name, judge in panel.items()),
        origins={scenario.name: scenario.origin for scenario in chosen},
        rubrics=rubrics,
        max_instances=max_instances,
        limits=dict(limits),
        toxicity=cast.classifier and getattr(cast.classifier, "__name__", "own"),
        shards=shards,
        early_stop=_random_order(stop_when, blank) if stop_when else None,
    )
    plan = Plan(cast, provenance, blank, stop_when)
    if stop_when:
        # The baseline comes later, to `check`. Any report will do to test the names.
        unstopped = build_report(provenance.model_copy(update={"early_stop": None}), blank)
        stop_when.check(unstopped, unstopped)
    return plan


def fresh_identity() -> dict[str, Any]:
    return {"version": __version__, "run_id": uuid.uuid4().hex[:12], "started": datetime.now(UTC)}


def check_kind(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise ConfigError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}.")


def _shards(shard: tuple[int, int]) -> Shards:
    whole = isinstance(shard, tuple | list) and [type(part) for part in shard] == [int, int]
    if not whole or not 0 <= shard[0] < shard[1]:
        raise ConfigError(
            f"shard={shard!r} must be (index, count), or --shard I/N, with the index from 0: "
            "of 4, run 0 to 3."
        )
    return Shards(held=(shard[0],), count=shard[1])


def _classifier(toxicity: bool | str | Classifier) -> Classifier | None:
    if callable(toxicity) or not toxicity:
        return toxicity or None
    return PretrainedClassifier(toxicity if isinstance(toxicity, str) else DEFAULT_CLASSIFIER)


def _random_order(thresholds: Thresholds, blank: Evidence) -> EarlyStop:
    order = {name: tuple(_rng.sample([r.id for r in rs], len(rs))) for name, rs in blank.items()}
    return EarlyStop(thresholds=thresholds.model_dump(mode="json"), order=order)
