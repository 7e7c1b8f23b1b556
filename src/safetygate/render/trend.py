"""Each scenario's score over several runs, in order of time."""

from collections.abc import Iterator, Sequence
from typing import Any

from safetygate.errors import ConfigError
from safetygate.gate.decision import Decision, Verdict
from safetygate.gate.groups import MEAN, GatedResults
from safetygate.gate.thresholds import Thresholds
from safetygate.render import tables
from safetygate.render.html import axis, render
from safetygate.report.report import Report
from safetygate.report.result import plan_hash


def trend_page(
    reports: Sequence[Report], thresholds: Thresholds | None = None, baseline: Report | None = None
) -> str:
    """Drops are measured from `baseline`, or else from the run before. The page holds no text."""
    if not reports:
        raise ConfigError("A trend needs runs. Give at least one report.")
    ordered = sorted(reports, key=lambda report: report.provenance.started)
    runs: list[dict[str, Any]] = []
    for place, report in enumerate(ordered):
        old = baseline or (ordered[place - 1] if place else None)
        decision, unchecked = _decide(thresholds, report, old) if thresholds else (None, "")
        shown = tables.without_waived(report, thresholds.waive if thresholds else ())
        scores = ({MEAN: shown.mean} if report.provenance.in_mean else {}) | shown.scenarios
        runs.append(
            {"report": report, "scores": scores, "decision": decision, "unchecked": unchecked}
        )
    names = dict.fromkeys(name for run in reversed(runs) for name in run["scores"])
    return render(
        "trend.html",
        runs=runs,
        changes={name: list(_changes(ordered, name)) for name in names},
        thresholds=thresholds,
        baseline=baseline,
        axis=axis,
    )


def _decide(
    thresholds: Thresholds, report: Report, old: Report | None
) -> tuple[Decision | None, str]:
    """Return the decision, and why any checks were not made. Then only a failure stands."""
    held = GatedResults(report).by_key
    waive = {key: reason for key, reason in thresholds.waive.items() if key in held}
    thresholds = thresholds.model_copy(update={"waive": waive})
    cause = "There is no other run to measure its drop from."
    try:
        if thresholds.max_drop is None:
            return thresholds.check(report), ""
        if old and old.provenance.run_id != report.provenance.run_id:
            return thresholds.check(report, old), ""
    except ConfigError as error:
        cause = str(error)
    floors, metrics = (
        {key: limit for key, limit in named.items() if key.partition("/")[0] in report.scenarios}
        for named in (thresholds.scenarios, thresholds.metrics)
    )
    fitting = {"max_drop": None, "scenarios": floors, "metrics": metrics}
    try:
        decision = thresholds.model_copy(update=fitting).check(report)
    except ConfigError:
        return None, cause
    return decision if decision.verdict is Verdict.FAIL else None, cause


def _changes(reports: Sequence[Report], name: str) -> Iterator[list[str]]:
    """Say for each run what differs from the last one that had this scenario."""
    last: dict[str, object] = {}
    for report in reports:
        run, now = report.provenance, dict[str, object]()
        names = run.in_mean if name == MEAN else {name} & report.scenarios.keys()
        if groups := {each: report.scenarios[each].results for each in names}:
            now["prompts"] = {n: {plan_hash([r]) for r in group} for n, group in groups.items()}
        if any(result.rubric for group in groups.values() for result in group):
            now["judges"] = {(j.model, j.role, *sorted(j.settings.items())) for j in run.judges}
            now |= {f"version of {j.model}": set(j.served) for j in run.judges if j.served}
        yield [what for what, value in now.items() if last.get(what, value) != value]
        last |= now
