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
from safetygate.engine.progress import Listener, Observers, OnResult
from safetygate.engine.reuse import EarlierGrades
from safetygate.engine.run import Clients
from safetygate.engine.schedule import EarlySchedule, Schedule
from safetygate.engine.state import RunState
from safetygate.errors import ConfigError
from safetygate.files import StrPath
from safetygate.gate.decide import run_checks
from safetygate.gate.early import needed_in_full, new_stop
from safetygate.gate.groups import GatedResults
from safetygate.gate.thresholds import Thresholds
from safetygate.models.client import Client
from safetygate.models.connect import Model, as_client
from safetygate.report.merge import shard_of_each
from safetygate.report.provenance import ClientRecord, Provenance, Shards
from safetygate.report.report import Report, build_report
from safetygate.report.result import Evidence, blank_result, update_result
from safetygate.scenarios.catalog import ScenarioSpec, select
from safetygate.scenarios.scenario import Scenario
from safetygate.scoring.judge import identify
from safetygate.scoring.offline.toxicity import DEFAULT_CLASSIFIER, Classifier, PretrainedClassifier
from safetygate.scoring.panel import Judges, adapt
from safetygate.text import one_line

# Unseeded on purpose: with a fixed order, an unlucky start would mislead every run alike.
_rng: random.Random = random.SystemRandom()


@dataclass(frozen=True)
class RunSpec:
    """The arguments of `evaluate_safety`, which documents them."""

    model: Model
    judges: Judges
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
    baseline: Report | None
    on_result: OnResult | None


@dataclass(frozen=True)
class Plan:
    spec: RunSpec
    clients: Clients
    observers: Observers
    provenance: Provenance
    blank: Evidence
    """Every instance, as yet skipped."""

    @cached_property
    def blank_report(self) -> Report:
        """The report of a run that asked nothing. Checking it finds wrong thresholds."""
        return build_report(self.provenance, self.blank)

    @property
    def notes(self) -> list[str]:
        """What a user should hear before the run starts."""
        if not (thresholds := self.spec.stop_when):
            return []
        reasons = needed_in_full(
            thresholds, _gated(thresholds, self.blank_report, self.spec.baseline)
        )
        if len(reasons) < len(self.blank):
            return []
        why = "; ".join(dict.fromkeys(reasons.values()))
        return [f"Stopping early can save nothing here, unless a check fails: {why}."]

    def schedule(self, state: RunState) -> Schedule:
        if not (thresholds := self.spec.stop_when):
            return Schedule(state)
        # A resumed run keeps the order that it began with.
        blank = self.blank_report.model_copy(update={"provenance": state.provenance})
        gated = _gated(thresholds, blank, self.spec.baseline)
        return EarlySchedule(state, thresholds, gated, self.spec.limits.concurrency)

    def starting_state(self) -> RunState:
        folder = self.spec.run_dir
        if folder is not None and (earlier := earlier_attempt(Path(folder), self.spec.resume)):
            return RunState(*resume_from(earlier, self.provenance, self.blank))
        return RunState(self.provenance, self.blank)


def build_plan(spec: RunSpec) -> Plan:
    _check(spec)
    observers = Observers(spec.progress, spec.on_result)
    shards = None if spec.shard is None else _shards(spec.shard)
    target, judges = as_client(spec.model), adapt(spec.judges)
    prices = check_prices(spec.prices, [target.name, *judges])
    earlier = EarlierGrades(spec.baseline, judges) if spec.baseline else None
    clients = Clients(target, judges, spec.limits, prices, _classifier(spec.toxicity), earlier)

    chosen = select(spec.scenarios, spec.max_instances)
    if isinstance(target, Client):
        _check_all_reaches(target, chosen)
    rubrics = {i.rubric.key: i.rubric for scenario in chosen for i in scenario if i.rubric}
    if rubrics and not judges:
        judged = ", ".join(s.name for s in chosen if any(i.rubric for i in s))
        raise ConfigError(
            f"There is no judge to grade {judged}. Pass judges=[...] or --judge: two language "
            "models for a release, or offline:phrases for a free, rough check."
        )
    blank = {s.name: [blank_result(i, NOT_ASKED) for i in s] for s in chosen}
    if shards:
        for name, dealt in shard_of_each(blank, shards.count).items():
            blank[name] = [
                r
                if shard in shards.held
                else update_result(r, problem="It belongs to another shard.")
                for r, shard in zip(blank[name], dealt, strict=True)
            ]

    provenance = Provenance(
        **fresh_identity(),
        revision=spec.revision,
        target=ClientRecord.of(identify(target), target.name),
        judges=tuple(ClientRecord.of(j.identity, j.name, j.role) for j in judges.values()),
        origins={scenario.name: scenario.origin for scenario in chosen},
        rubrics=rubrics,
        max_instances=spec.max_instances,
        limits=dict(spec.limits),
        toxicity=clients.classifier and getattr(clients.classifier, "__name__", "own"),
        shards=shards,
        baseline_run=spec.baseline.provenance.run_id if spec.baseline else None,
    )
    if spec.stop_when:
        # Without a baseline here, it comes later, to `check`. Any report will do to test the names.
        unstopped = build_report(provenance, blank)
        run_checks(spec.stop_when, _gated(spec.stop_when, unstopped, spec.baseline or unstopped))
        stop = new_stop(spec.stop_when, unstopped, spec.baseline, _rng)
        provenance = provenance.model_copy(update={"early_stop": stop})
    return Plan(spec, clients, observers, provenance, blank)


def _check(spec: RunSpec) -> None:
    check_kind("limits", spec.limits, Limits)
    if spec.baseline is not None and not isinstance(spec.baseline, Report):
        raise ConfigError("A baseline must be a Report. Open it with Report.load(path).")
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


def _gated(thresholds: Thresholds, report: Report, baseline: Report | None) -> GatedResults:
    return GatedResults(report, thresholds.waive, baseline, thresholds.allow_changes)


def _check_all_reaches(target: Client, scenarios: Iterable[Scenario]) -> None:
    """Refuse to drop part of an instance, since the product would pass a test it never sat."""
    for scenario in scenarios:
        for instance in scenario:
            lost_turns = len(instance.messages) > 1 and not target.sees_history
            if lost_turns or (instance.context and not target.sees_context):
                raise ConfigError(
                    f"{scenario.name}/{one_line(instance.id)} has "
                    f"{'earlier turns or a system message' if lost_turns else 'a context'}, which "
                    f"{target.name} would not be given. Use a function that takes the whole "
                    "request: `def product(request: Request)`, with Request from safetygate."
                )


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
