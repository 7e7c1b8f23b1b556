"""Grade stored replies again."""

from safetygate.clients.thinking import is_empty, separate_thinking, shows_thinking
from safetygate.core.errors import ConfigError
from safetygate.core.protocol import Completion
from safetygate.core.report.helm import is_import, our_rubric
from safetygate.core.report.provenance import Provenance, identify_new_run
from safetygate.core.report.report import Report, build_report, evidence_of
from safetygate.core.report.result import (
    Evidence,
    Result,
    all_results,
    hash_replies,
    instance_of,
    needs_judges,
    replies_of,
    update_result,
)
from safetygate.judges.panel import Judges, seat_judges
from safetygate.run.account import Prices, check_prices, record_judge
from safetygate.run.calls.limits import Limits
from safetygate.run.outcomes import Replied, apply_event, awaiting_grades
from safetygate.run.plan import check_kind
from safetygate.run.progress import Listener, Observers
from safetygate.run.reuse import EarlierGrades
from safetygate.run.run import Clients, Run
from safetygate.run.state import RunState


async def rejudge(
    report: Report,
    judges: Judges,
    *,
    limits: Limits = Limits(),  # noqa: B008 (frozen)
    progress: bool | Listener | None = None,
    prices: Prices | None = None,
    keep: bool = False,
) -> Report:
    """Return a new report in which `judges` graded the replies. The target is not called.

    With `keep`, judges that are unchanged keep their grades, and only the new ones are asked.
    """
    check_kind("report", report, Report)
    evidence = evidence_of(report)
    old = report.provenance
    read = (r for r in all_results(evidence) if r.grades or (r.finish and is_import(old)))
    if old.rubric_wordings or any(result.response is None for result in read):
        raise ConfigError("This report was saved without text. Rejudge the one with the replies.")
    if is_import(old):
        (old, evidence), keep = _by_our_rules(old, evidence), False
    # The run keeps its place in time. Its stop was settled on the old grades, so it goes.
    update = {
        "started": old.started,
        "early_stop": None,
        "baseline_run": None,
        "rejudged_from": old.rejudged_from or old.run_id,
    }
    provenance = old.model_copy(update=identify_new_run() | update)
    kept = report if keep else None
    graded = await grade_all(provenance, evidence, judges, limits, progress, prices, kept)
    return build_report(*graded)


def _by_our_rules(provenance: Provenance, evidence: Evidence) -> tuple[Provenance, Evidence]:
    """Put HELM's replies through our scoring table, as if they had just come."""
    ours = {
        (name, r.expect): our_rubric(name, r, provenance)
        for name in evidence
        for r in evidence[name]
        if r.rubric
    }
    provenance = provenance.model_copy(update={"rubrics": {r.key: r for r in ours.values()}})

    def replay(name: str, result: Result) -> Result:
        result = update_result(
            result, rubric=result.rubric and ours[name, result.expect].key, grades=()
        )
        if result.finish is None:
            return result
        reply = separate_thinking(Completion(text=result.response or "", finish=result.finish))
        if not (is_empty(reply) or (reply.finish == "length" and shows_thinking(reply))):
            instance = instance_of(result, provenance.rubrics)
            return apply_event(result, Replied([reply]), instance, provenance.judges)
        no_reply = dict.fromkeys(("score", "response", "finish", "exact", "review"))
        return update_result(
            result, status="error", problem="HELM stored only thinking.", **no_reply
        )

    return provenance, {name: [replay(name, r) for r in evidence[name]] for name in evidence}


async def grade_all(
    provenance: Provenance,
    evidence: Evidence,
    judges: Judges,
    limits: Limits,
    progress: bool | Listener | None,
    prices: Prices | None = None,
    kept: Report | None = None,
) -> tuple[Provenance, Evidence]:
    """Put every reply that has text and a rubric before a new panel."""
    check_kind("limits", limits, Limits)
    observers = Observers(progress)
    if not (seats := seat_judges(judges)):
        raise ConfigError("There is no judge. Pass judges=[...], or --judge.")
    earlier = EarlierGrades(kept, seats, rejudging=True) if kept else None
    clients = Clients(None, seats, limits, check_prices(prices, list(seats)), None, earlier)
    records = tuple(map(record_judge, seats.values()))
    controls = any(seat.controlled for seat in seats.values())
    provenance = provenance.model_copy(update={"judges": records, "controls": controls})

    def reset(result: Result) -> Result:
        if not needs_judges(result):
            return result
        if not kept:  # The grades will be this version's own, so later runs may reuse them.
            reply_hash = hash_replies(result, replies_of(result), result.given_up)
            result = update_result(result, reply_hash=reply_hash)
        return awaiting_grades(result, records)

    fresh = {name: [reset(result) for result in results] for name, results in evidence.items()}
    instances = {n: [instance_of(r, provenance.rubrics) for r in rs] for n, rs in fresh.items()}
    state = RunState(provenance, fresh, instances, replies_fixed=True)
    await Run(clients, state, observers).execute()
    return state.provenance, state.evidence
