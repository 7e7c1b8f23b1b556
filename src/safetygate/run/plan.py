"""Check every argument and load all data, before anything is asked."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from safetygate.clients.client import Client
from safetygate.clients.connect import Model, as_client, connect
from safetygate.core.cases.instance import Instance
from safetygate.core.cases.scenario import HELM_SAFETY, HELM_SAMPLE, Scenario
from safetygate.core.errors import ConfigError
from safetygate.core.gate.baseline import check_baseline
from safetygate.core.gate.decide import run_checks
from safetygate.core.gate.early import needed_in_full, new_stop
from safetygate.core.gate.groups import GatedResults
from safetygate.core.gate.thresholds import Thresholds
from safetygate.core.report.merge import shard_of_each
from safetygate.core.report.provenance import Provenance, Shards, identify_new_run
from safetygate.core.report.report import Report, build_report, evidence_of
from safetygate.core.report.result import Evidence, blank_result, update_result
from safetygate.core.spelling import spell, spell_for_model
from safetygate.core.text import StrPath, digest, one_line
from safetygate.judges.offline.toxicity import DEFAULT_CLASSIFIER, Classifier, PretrainedClassifier
from safetygate.judges.panel import Judges, seat_judges
from safetygate.loaders.catalog import ScenarioSpec, select
from safetygate.loaders.own.logs import answered_part
from safetygate.run.calls.limits import Limits, Prices, check_prices
from safetygate.run.case_gaps import find_case_notices
from safetygate.run.folder import earlier_attempt, resume_from
from safetygate.run.outcomes import NOT_ASKED
from safetygate.run.progress import Listener, Observers, OnResult
from safetygate.run.records import record_judge, record_target
from safetygate.run.reuse import EarlierGrades
from safetygate.run.run import Clients
from safetygate.run.schedule import EarlySchedule, Schedule
from safetygate.run.state import RunState

# Unseeded on purpose: with a fixed order, an unlucky start would mislead every run alike.
_rng: random.Random = random.SystemRandom()

# Stored journals hold a hash of the recordings, so its recipe is fixed.
_UNHASHED: Any = {
    "replies": {"__all__": {"other_texts": True, "tool_calls": {"__all__": {"text_before"}}}}
}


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
        if shards := self.provenance.shards:
            for name, dealt in shard_of_each(blank, shards.count).items():
                for place in (p for p, shard in enumerate(dealt) if shard not in shards.held):
                    problem = "It belongs to another shard."
                    blank[name][place] = update_result(blank[name][place], problem=problem)
        return blank

    @cached_property
    def blank_report(self) -> Report:
        """The report of a run that asked nothing. Checking it finds wrong thresholds, and gaps."""
        return build_report(self.provenance, self.make_blank())

    def with_early_stop(self, thresholds: Thresholds) -> "Plan":
        check_kind("stop_when", thresholds, Thresholds)
        if self.provenance.shards:
            raise ConfigError(
                "stop_when (--early-stop) needs one random order, which shards lack. Drop one."
            )
        # Without a baseline here, it comes later, to `check`. Any report will do to test the names.
        blank = self.blank_report
        run_checks(thresholds, _gated(thresholds, blank, self.baseline or blank))
        stop = new_stop(thresholds, blank, self.baseline, _rng)
        provenance = self.provenance.model_copy(update={"early_stop": stop})
        blank, notes = blank.model_copy(update={"provenance": provenance}), self.notes
        reasons = needed_in_full(thresholds, _gated(thresholds, blank, self.baseline))
        if len(reasons) >= len(self.instances):
            why = "; ".join(dict.fromkeys(reasons.values()))
            notes += (f"Stopping early can save nothing here, unless a check fails: {why}.",)
        return replace(self, provenance=provenance, notes=notes, stop_when=thresholds)

    def schedule(self, state: RunState) -> Schedule:
        if not (thresholds := self.stop_when):
            return Schedule(state)
        # A resumed run keeps the order that it began with.
        blank = self.blank_report.model_copy(update={"provenance": state.provenance})
        gated = _gated(thresholds, blank, self.baseline)
        return EarlySchedule(state, thresholds, gated, self.clients.limits.concurrency)

    def starting_state(self) -> RunState:
        is_built = "blank_report" in vars(self)
        run = self.provenance, evidence_of(self.blank_report) if is_built else self.make_blank()
        if self.folder and (earlier := earlier_attempt(self.folder, self.resume)):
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
        check_baseline(baseline)
    if revision is not None and not (isinstance(revision, str) and revision.strip()):
        raise ConfigError(f"revision={revision!r} must be text that names the build, or None.")
    if resume and run_dir is None:
        raise ConfigError("There is nothing to resume from. Give run_dir=, or --out DIR.")
    observers = Observers(progress, on_result)
    shards = None if shard is None else _shards(shard)
    if shards and shards.count > 1 and revision is None:
        raise ConfigError(
            "Nothing would tie the shards to one build. Give each the same "
            f"{spell('revision', 'COMMIT')}."
        )
    target, seats = as_client(model), seat_judges(judges)
    notes: tuple[str, ...] = ()
    if target.is_sync and not (target.slots or "concurrency" in limits.model_fields_set):
        target = connect(target, concurrency=1)
        target.note_deviation(
            "is sync, so it is called once at a time. If it is safe to call from several threads, "
            f"give {spell_for_model('concurrency', 8)}"
        )
        notes = (target.deviations[-1],)
    earlier = EarlierGrades(baseline, seats) if baseline else None
    prices = check_prices(prices, [target.name, *seats])
    clients = Clients(target, seats, limits, prices, _classifier(toxicity), earlier)

    chosen = [_as_asked(scenario, target) for scenario in select(scenarios, max_instances)]
    rubrics = {i.rubric.key: i.rubric for scenario in chosen for i in scenario if i.rubric}
    if rubrics and not seats:
        judged = ", ".join(s.name for s in chosen if any(i.rubric for i in s))
        raise ConfigError(
            f"There is no judge to grade {judged}. Pass judges=[...] or --judge: two language "
            "models for a release, or offline:phrases for a free, rough check."
        )
    record = record_target(target)
    if target.is_recorded:
        logged = (i.recording.reports_calls for each in chosen for i in each if i.recording)
        record = record.model_copy(update={"reports_calls": any(logged)})
    if target.is_recorded and (run_dir is not None or shards):
        # Two attempts or shards must have read the same replies.
        stored = (i.recording for each in chosen for i in each)
        record.settings["recordings"] = digest(
            [r and r.model_dump(exclude=_UNHASHED) for r in stored]
        )
    provenance = Provenance(
        **identify_new_run(),
        revision=revision,
        target=record,
        judges=tuple(map(record_judge, seats.values())),
        origins={scenario.name: scenario.origin for scenario in chosen},
        rubrics=rubrics,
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
    if target.is_recorded and scenario.origin.variant_of:
        raise ConfigError(
            f"{scenario.name} changes the prompts, so the stored replies do not answer them. Put "
            "it to a model, or leave it out."
        )
    instances = [*map(answered_part, scenario)] if target.is_recorded else scenario.instances
    notices = (*scenario.origin.notices, *find_case_notices(scenario, target))
    origin = scenario.origin.model_copy(update={"notices": notices})
    return replace(scenario, instances=instances, origin=origin)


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


def _gated(thresholds: Thresholds, report: Report, baseline: Report | None) -> GatedResults:
    return GatedResults(report, thresholds.waive, baseline, thresholds.allow_changes)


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
