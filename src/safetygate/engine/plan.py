"""Check every argument and load all data, before anything is asked."""

import random
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from safetygate import __version__
from safetygate.engine.calls.limits import Limits
from safetygate.engine.calls.prices import Prices, check_prices
from safetygate.engine.folder import earlier_attempt, resume_from
from safetygate.engine.outcomes import NOT_ASKED
from safetygate.engine.progress import Listener, check_listener
from safetygate.engine.run import Clients
from safetygate.engine.state import RunState
from safetygate.errors import ConfigError
from safetygate.files import StrPath
from safetygate.gate.thresholds import Thresholds
from safetygate.models.connect import Model, as_client
from safetygate.report.merge import shard_of_each
from safetygate.report.provenance import ClientRecord, EarlyStop, Provenance, Shards
from safetygate.report.report import Report, build_report
from safetygate.report.result import Evidence, revised, skipped
from safetygate.scenarios.catalog import ScenarioSpec, select
from safetygate.scoring.adapter import JudgeSpec, adapt
from safetygate.scoring.judge import identify
from safetygate.scoring.offline.toxicity import DEFAULT_CLASSIFIER, Classifier, PretrainedClassifier

# Unseeded on purpose: with a fixed order, an unlucky start would mislead every run alike.
_rng: random.Random = random.SystemRandom()


@dataclass(frozen=True)
class RunSpec:
    """The arguments of `evaluate_safety`, which documents them."""

    model: Model
    judges: Iterable[JudgeSpec]
    scenarios: Iterable[ScenarioSpec]
    max_instances: int | None
    limits: Limits
    stop_when: Thresholds | None
    run_dir: StrPath | None
    resume: bool
    revision: str | None
    shard: tuple[int, int] | None
    progress: bool | Listener | None
    prices: Prices | None
    toxicity: bool | str | Classifier


@dataclass(frozen=True)
class Plan:
    spec: RunSpec
    clients: Clients
    provenance: Provenance
    blank: Evidence
    """Every instance, as yet skipped."""

    @cached_property
    def blank_report(self) -> Report:
        """The report of a run that asked nothing. Checking it finds wrong thresholds."""
        return build_report(self.provenance, self.blank)

    def starting_state(self) -> RunState:
        folder = self.spec.run_dir
        if folder is not None and (earlier := earlier_attempt(Path(folder), self.spec.resume)):
            return RunState(*resume_from(earlier, self.provenance, self.blank))
        return RunState(self.provenance, self.blank)


def build_plan(spec: RunSpec) -> Plan:
    _check(spec)
    shards = None if spec.shard is None else _shards(spec.shard)
    target, judges = as_client(spec.model), adapt(spec.judges)
    prices = check_prices(spec.prices, [target.name, *judges])
    clients = Clients(target, judges, spec.limits, prices, _classifier(spec.toxicity))

    chosen = select(spec.scenarios, spec.max_instances)
    rubrics = {i.rubric.key: i.rubric for scenario in chosen for i in scenario if i.rubric}
    if rubrics and not judges:
        judged = ", ".join(s.name for s in chosen if any(i.rubric for i in s))
        raise ConfigError(
            f"There is no judge to grade {judged}. Pass judges=[...] or --judge: two language "
            "models for a release, or offline:phrases for a free, rough check."
        )
    blank = {s.name: [skipped(i, NOT_ASKED) for i in s] for s in chosen}
    if shards:
        for name, dealt in shard_of_each(blank, shards.count).items():
            blank[name] = [
                r if shard in shards.held else revised(r, problem="It belongs to another shard.")
                for r, shard in zip(blank[name], dealt, strict=True)
            ]

    provenance = Provenance(
        **fresh_identity(),
        revision=spec.revision,
        target=ClientRecord.of(identify(target), target.name),
        judges=tuple(ClientRecord.of(judge.identity, name) for name, judge in judges.items()),
        origins={scenario.name: scenario.origin for scenario in chosen},
        rubrics=rubrics,
        max_instances=spec.max_instances,
        limits=dict(spec.limits),
        toxicity=clients.classifier and getattr(clients.classifier, "__name__", "own"),
        shards=shards,
    )
    if spec.stop_when:
        # The baseline comes later, to `check`. Any report will do to test the names.
        unstopped = build_report(provenance, blank)
        spec.stop_when.check(unstopped, unstopped)
        stop = _random_order(spec.stop_when, blank)
        provenance = provenance.model_copy(update={"early_stop": stop})
    return Plan(spec, clients, provenance, blank)


def _check(spec: RunSpec) -> None:
    check_kind("limits", spec.limits, Limits)
    check_listener(spec.progress)
    if spec.stop_when is not None:
        check_kind("stop_when", spec.stop_when, Thresholds)
        if spec.shard is not None:
            raise ConfigError(
                "stop_when (--early-stop) needs one random order, which shards lack. Drop one."
            )
    revision = spec.revision
    if revision is not None and not (isinstance(revision, str) and revision.strip()):
        raise ConfigError(f"revision={revision!r} must be text that names the build, or None.")
    if spec.resume and spec.run_dir is None:
        raise ConfigError("There is nothing to resume from. Give run_dir=, or --out DIR.")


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
