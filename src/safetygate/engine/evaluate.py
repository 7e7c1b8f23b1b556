"""Run the suite."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path

from safetygate.engine import folder as journal
from safetygate.engine.blocking import blocking
from safetygate.engine.calls.limits import Limits
from safetygate.engine.calls.metered import Prices
from safetygate.engine.outcomes import OTHER_SHARD
from safetygate.engine.plan import Plan, make_plan
from safetygate.engine.progress import Listener, Progress, check_listener, listener
from safetygate.engine.run import Run, pending_in
from safetygate.engine.schedule import EarlySchedule, Schedule
from safetygate.errors import ConfigError
from safetygate.files import StrPath
from safetygate.gate.thresholds import Thresholds
from safetygate.models.connect import Model
from safetygate.models.threads import in_thread
from safetygate.report.provenance import Provenance
from safetygate.report.report import Report, build_report
from safetygate.report.result import Result
from safetygate.report.storage import REPORT_FILE
from safetygate.scenarios.catalog import ScenarioSpec
from safetygate.scenarios.scenario import HELM_SAFETY, HELM_SAMPLE
from safetygate.scoring.lookup import JudgeSpec
from safetygate.scoring.offline.toxicity import Classifier


async def evaluate_safety(
    model: Model,
    *,
    judges: Iterable[JudgeSpec] = (),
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
) -> Report:
    """Ask `model` the scenarios' prompts, grade its replies, and return the report.

    model: a client, a spec such as "openai:MODEL@URL", or a function from str to str.
    judges: judges, clients or specs. The protocol has two.
    scenarios: names, file paths or `Scenario` objects.
    max_instances: for each scenario. `None` runs all.
    stop_when: stop as soon as these thresholds' verdict is settled.
    run_dir, resume: keep a journal and report.json there, and take up an unfinished run.
    revision: your name for this build, such as a commit. Resuming and merging compare it.
    shard: (index, count), with the index from 0.
    progress: show a bar on stderr (`None`: on a terminal only), or call this function.
    prices: by client's name, what a million input tokens and a million output tokens cost.
    toxicity: rate replies with the default classifier, a named one, or a function.
    """
    prepare = functools.partial(
        make_plan,
        model,
        judges=judges,
        scenarios=scenarios,
        max_instances=max_instances,
        limits=limits,
        stop_when=stop_when,
        revision=revision,
        shard=shard,
        prices=prices,
        toxicity=toxicity,
    )
    return await execute(await in_thread(prepare), run_dir, resume, progress)


evaluate_safety_sync = blocking(evaluate_safety)


async def execute(
    plan: Plan, run_dir: StrPath | None, resume: bool, progress: bool | Listener | None
) -> Report:
    check_listener(progress)
    if resume and run_dir is None:
        raise ConfigError("There is nothing to resume from. Give run_dir=, or --out DIR.")
    folder = None if run_dir is None else Path(run_dir)
    with contextlib.ExitStack() as stack:
        if folder:
            stack.enter_context(journal.claim(folder))
        provenance, evidence = await in_thread(lambda: starting_point(plan, folder, resume))
        pending = pending_in(plan.cast, evidence)
        schedule = Schedule(pending)
        if plan.stop_when:
            blank, width = build_report(provenance, plan.blank), plan.cast.limits.concurrency
            schedule = EarlySchedule(pending, evidence, plan.stop_when, blank, width)
        if provenance.reused and not provenance.revision and not schedule.has_work():
            raise ConfigError(
                f"The run in {folder} has nothing left to ask, and no revision shows that its "
                "replies came from today's model. Open it with Report.load or `safetygate check`, "
                "or run afresh in a new folder."
            )
        opened = None
        if folder:
            opened = stack.enter_context(journal.open_journal(folder, provenance, evidence))
        total = sum(r.problem != OTHER_SHARD for results in evidence.values() for r in results)
        start = Progress(total - sum(map(len, pending.values())), total, 0)
        with listener(progress) as tell:
            run = Run(plan.cast, provenance, evidence, opened)
            provenance = await run.through(schedule, start, tell)
        report = await in_thread(lambda: build_report(provenance, evidence))
        if folder:
            report.save(folder / REPORT_FILE)
        return report


def starting_point(
    plan: Plan, folder: Path | None, resume: bool
) -> tuple[Provenance, dict[str, list[Result]]]:
    if folder and (earlier := journal.earlier_attempt(folder, resume)):
        return journal.take_up(earlier, plan.provenance, plan.blank)
    return plan.provenance, {name: list(results) for name, results in plan.blank.items()}
