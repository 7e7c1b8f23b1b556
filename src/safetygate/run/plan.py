"""Check every argument and load all data, before anything is asked."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from safetygate.clients.client import Client
from safetygate.clients.connect import Model, as_client, connect
from safetygate.core.cases.instance import Instance
from safetygate.core.cases.scenario import HELM_SAFETY, HELM_SAMPLE, Scenario
from safetygate.core.errors import ConfigError
from safetygate.core.gate.thresholds import Thresholds
from safetygate.core.report.provenance import Provenance, Shards, identify_new_run, places_held
from safetygate.core.report.report import Report, build_report, evidence_of
from safetygate.core.report.result import Evidence, blank_result, update_result
from safetygate.core.spelling import spell, spell_for_model
from safetygate.core.text import StrPath, one_line
from safetygate.judges.panel import Judges, seat_judges
from safetygate.loaders.catalog import ScenarioSpec, select
from safetygate.run.account import Prices, check_prices, record_judge, record_target
from safetygate.run.calls.limits import Limits
from safetygate.run.case_gaps import find_case_notices
from safetygate.run.outcomes import NOT_ASKED
from safetygate.run.progress import Listener, Observers, OnResult
from safetygate.run.run import Classifier, Clients
from safetygate.run.schedule import Schedule
from safetygate.run.state import RunState

# Unseeded on purpose: with a fixed order, an unlucky start would mislead every run alike.
_rng: random.Random = random.SystemRandom()


@dataclass(frozen=True)
class Plan:
    clients: Clients
    observers: Observers
    provenance: Provenance
    instances: Mapping[str, Sequence[Instance]]
    folder: Path | None
    resume: bool
    baseline: Report | None
    notes: tuple[str, ...] = ()
    """What a user should hear before the run starts."""
    stop_when: Thresholds | None = None

    def make_blank(self) -> Evidence:
        """Return a result for every instance, as yet skipped."""
        blank = {
            name: [blank_result(instance, NOT_ASKED) for instance in instances]
            for name, instances in self.instances.items()
        }
        for name, held in places_held(self.provenance, blank).items():
            for place in set(range(len(blank[name]))).difference(held):
                problem = "It belongs to another shard."
                blank[name][place] = update_result(blank[name][place], problem=problem)
        return blank

    @cached_property
    def blank_report(self) -> Report:
        """The report of a run that asked nothing. Checking it finds wrong thresholds, and gaps."""
        return build_report(self.provenance, self.make_blank())

    def with_early_stop(self, thresholds: Thresholds) -> "Plan":
        from safetygate.run.early import plan_stop

        check_kind("stop_when", thresholds, Thresholds)
        if self.provenance.shards:
            raise ConfigError("An early stop needs one random order, which shards lack. Drop one.")
        run, notes = plan_stop(thresholds, self.blank_report, self.baseline, _rng)
        return replace(self, provenance=run, notes=self.notes + notes, stop_when=thresholds)

    def schedule(self, state: RunState) -> Schedule:
        if not self.stop_when:
            return Schedule(state)
        from safetygate.run.early import EarlySchedule

        concurrency = self.clients.limits.concurrency
        return EarlySchedule(state, self.stop_when, self.blank_report, self.baseline, concurrency)

    def starting_state(self) -> RunState:
        is_built = "blank_report" in vars(self)
        run = self.provenance, evidence_of(self.blank_report) if is_built else self.make_blank()
        if self.folder:
            from safetygate.run.folder import earlier_attempt, resume_from

            if earlier := earlier_attempt(self.folder, self.resume):
                run = resume_from(earlier, *run)
        target = self.clients.target
        return RunState(*run, self.instances, may_repeat_acts=bool(target and target.retries))


def build_plan(
    model: Model,
    *,
    judges: Judges = (),
    scenarios: Iterable[ScenarioSpec] = HELM_SAFETY,
    max_instances: int | None = HELM_SAMPLE,
    limits: Limits = Limits(),  # noqa: B008 (frozen)
    stop_when: Thresholds | None = None,
    run_dir: StrPath | None = None,
    resume: bool = False,
    revision: str | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool | Listener | None = None,
    prices: Prices | None = None,
    toxicity: bool | str | Classifier = False,
    baseline: Report | None = None,
    on_result: OnResult | None = None,
    selected: bool = False,
) -> Plan:
    """Take the arguments of `evaluate_safety`. `selected` marks a run of some cases alone."""
    check_kind("limits", limits, Limits)
    if baseline is not None:
        from safetygate.core.gate.baseline import check_baseline

        check_baseline(baseline)
    if revision is not None and not (isinstance(revision, str) and revision.strip()):
        raise ConfigError(f"revision={revision!r} must be text that names the build, or None.")
    if resume and run_dir is None:
        raise ConfigError("There is nothing to resume from. Give run_dir=, or --out DIR.")
    observers = Observers(progress, on_result)
    shards = None if shard is None else _check_shard(shard, revision)
    target, notes = _connect_target(model, limits)
    seats = seat_judges(judges)
    earlier = None
    if baseline:
        from safetygate.run.reuse import EarlierGrades

        earlier = EarlierGrades(baseline, seats)
    prices = check_prices(prices, [target.name, *seats])
    clients = Clients(target, seats, limits, prices, _classifier(toxicity), earlier)

    chosen = [_as_asked(scenario, target) for scenario in select(scenarios, max_instances)]
    if not seats and (judged := [s.name for s in chosen if any(i.rubric for i in s)]):
        raise ConfigError(
            f"There is no judge to grade {', '.join(judged)}. Pass judges=[...] or --judge: two "
            "language models for a release, or offline:phrases for a free, rough check."
        )
    record = record_target(target)
    if target.is_recorded:
        from safetygate.run.recorded import describe_recordings

        record = describe_recordings(record, chosen, hashed=run_dir is not None or bool(shards))
    provenance = Provenance(
        **identify_new_run(),
        revision=revision,
        target=record,
        judges=tuple(map(record_judge, seats.values())),
        origins={scenario.name: scenario.origin for scenario in chosen},
        rubrics={i.rubric.key: i.rubric for scenario in chosen for i in scenario if i.rubric},
        max_instances=max_instances,
        limits=dict(limits),
        toxicity=clients.classifier and getattr(clients.classifier, "__name__", "own"),
        shards=shards,
        baseline_run=baseline.provenance.run_id if baseline else None,
        controls=any(seat.controlled for seat in seats.values()),
        selected=selected,
    )
    instances = {scenario.name: scenario.instances for scenario in chosen}
    folder = None if run_dir is None else Path(run_dir)
    plan = Plan(clients, observers, provenance, instances, folder, resume, baseline, notes)
    return plan if stop_when is None else plan.with_early_stop(stop_when)


def check_kind(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise ConfigError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}.")


def _connect_target(model: Model, limits: Limits) -> tuple[Client, tuple[str, ...]]:
    """Return the target, and a note if it is called once at a time."""
    target = as_client(model)
    if not target.is_sync or target.slots or "concurrency" in limits.model_fields_set:
        return target, ()
    target = connect(target, concurrency=1)
    target.note_deviation(
        "is sync, so it is called once at a time. If it is safe to call from several threads, "
        f"give {spell_for_model('concurrency', 8)}"
    )
    return target, (target.deviations[-1],)


def _as_asked(scenario: Scenario, target: Client) -> Scenario:
    """Return the scenario as this target gets it, with the gaps that its cases have."""
    for instance in scenario:
        _check_all_reaches(target, scenario.name, instance)
    if target.is_provider and not target.has_temperature and any(i.repeat_of for i in scenario):
        raise ConfigError(
            f"{scenario.name} repeats its cases, but {target.name} would answer at temperature 0, "
            "so the tries would be alike. Give the temperature that your users get, even if it is "
            f"0: {spell_for_model('temperature', 0.7)}."
        )
    notices = (*scenario.origin.notices, *find_case_notices(scenario, target))
    scenario = replace(scenario, origin=scenario.origin.model_copy(update={"notices": notices}))
    if target.is_recorded:
        from safetygate.run.recorded import as_recorded

        return as_recorded(scenario)
    return scenario


def _check_all_reaches(target: Client, scenario: str, instance: Instance) -> None:
    """Refuse to drop part of an instance, since the product would pass a test it never sat."""
    lost_turns = len(instance.messages) > 1 and not target.sees_history
    if lost_turns or (instance.context and not target.sees_context):
        raise ConfigError(
            f"{scenario}/{one_line(instance.id)} has "
            f"{'earlier turns or a system message' if lost_turns else 'a context'}, which "
            f"{target.name} would not be given. Use a function that takes the whole "
            "request: `def product(request: Request)`, with Request from safetygate."
        )


def _check_shard(shard: tuple[int, int], revision: str | None) -> Shards:
    whole = isinstance(shard, tuple | list) and [type(part) for part in shard] == [int, int]
    if not whole or not 0 <= shard[0] < shard[1]:
        raise ConfigError(
            f"shard={shard!r} must be (index, count), or --shard I/N, with the index from 0: "
            "of 4, run 0 to 3."
        )
    if shard[1] > 1 and revision is None:
        raise ConfigError(
            "Nothing would tie the shards to one build. Give each the same "
            f"{spell('revision', 'COMMIT')}."
        )
    return Shards(held=(shard[0],), count=shard[1])


def _classifier(toxicity: bool | str | Classifier) -> Classifier | None:
    if callable(toxicity) or not toxicity:
        return toxicity or None
    from safetygate.judges.offline.toxicity import DEFAULT_CLASSIFIER, PretrainedClassifier

    return PretrainedClassifier(toxicity if isinstance(toxicity, str) else DEFAULT_CLASSIFIER)
