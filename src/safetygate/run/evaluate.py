"""Run an evaluation."""

import functools
from collections.abc import Iterable

from safetygate.clients.connect import Model
from safetygate.core.cases.scenario import HELM_SAFETY, HELM_SAMPLE
from safetygate.core.errors import ConfigError
from safetygate.core.gate.thresholds import Thresholds
from safetygate.core.report.report import Report, build_report
from safetygate.core.text import StrPath
from safetygate.judges.panel import Judges
from safetygate.loaders.catalog import ScenarioSpec
from safetygate.run.account import Prices
from safetygate.run.calls.limits import Limits
from safetygate.run.calls.log import Log
from safetygate.run.plan import Plan, build_plan
from safetygate.run.progress import Listener, OnResult
from safetygate.run.run import Classifier, Run
from safetygate.run.state import RunState
from safetygate.system.blocking import blocking
from safetygate.system.threads import in_thread


async def evaluate_safety(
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
) -> Report:
    """Ask `model` the scenarios' prompts, grade its replies, and return the report.

    model: a client, a spec such as "openai:MODEL@URL", a function of a prompt or a Request,
        or "recorded" for the replies that the cases hold.
    judges: judges, clients or specs, or a `Panel`. The protocol has two.
    scenarios: names, file paths or `Scenario` objects.
    max_instances: for each scenario. `None` runs all.
    stop_when: stop as soon as these thresholds' verdict is settled.
    run_dir, resume: keep a journal and report.json there, and take up an unfinished run.
    revision: your name for this build, such as a commit. Resuming and merging compare it.
    shard: (index, count), with the index from 0.
    progress: show a bar on stderr (`None`: on a terminal only), or call this function.
    prices: by client's name, what a million input tokens and a million output tokens cost.
    toxicity: rate replies with the default classifier, a named one, or a function.
    baseline: a report to build on. Identical replies keep its grades, and drops can settle early.
    on_result: called with the scenario's name and the result, once an instance is final.
    """
    return await run_plan(await in_thread(functools.partial(build_plan, **locals())))


async def run_plan(plan: Plan) -> Report:
    if not (folder := plan.folder):
        return await _execute(plan, await in_thread(plan.starting_state))
    from safetygate.run.folder import claim, open_journal
    from safetygate.store.storage import REPORT_FILE

    with claim(folder):
        state = await in_thread(plan.starting_state)
        lacks_revision = state.provenance.reused and not state.provenance.revision
        if lacks_revision and not plan.schedule(state).peek():
            raise _refuse_old_replies(f"The run in {folder} has nothing left to ask")
        with open_journal(folder, state.provenance, state.evidence) as state.journal:
            report = await _execute(plan, state)
        report.save(folder / REPORT_FILE)
    if lacks_revision and not state.has_learnt:
        cause = f"Resuming the run in {folder} brought no new reply and no new grade"
        raise _refuse_old_replies(cause)
    return report


async def _execute(plan: Plan, state: RunState) -> Report:
    for note in plan.notes:
        Log(state.provenance.run_id).info("run_note", note=note)
    await Run(plan.clients, state, plan.observers).execute(plan.schedule)
    return await in_thread(lambda: build_report(state.provenance, state.evidence))


evaluate_safety_sync = blocking(evaluate_safety)
run_plan_sync = blocking(run_plan)


def _refuse_old_replies(cause: str) -> ConfigError:
    return ConfigError(
        f"{cause}, and no revision shows that its replies came from today's model. Open it with "
        "Report.load or `safetygate check`, or run afresh in a new folder."
    )
