"""Run all of a gate's checks on a report, and put the decision together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from safetygate.core.errors import ConfigError
from safetygate.core.gate.checks import (
    CASE_CHECKS,
    case_checks,
    drop_check,
    drops_of,
    floor_check,
    floors_of,
    metric_checks,
)
from safetygate.core.gate.coverage import find_gate_notices
from safetygate.core.gate.decision import Check, Decision, Verdict
from safetygate.core.gate.groups import MEAN, GatedResults
from safetygate.core.notices import Notice, messages_of, name_some, warning
from safetygate.core.report.metrics import counted_by, drop_bounds
from safetygate.core.report.report import Report, evidence_of, hash_of
from safetygate.core.report.result import ABSENT, Result, fails_by_split, is_flagged, is_unasked
from safetygate.core.report.run_gaps import find_run_gaps
from safetygate.core.report.scores import mean_or_none
from safetygate.core.report.warnings import find_warnings
from safetygate.core.spelling import spell

if TYPE_CHECKING:
    from safetygate.core.gate.baseline import Baseline
    from safetygate.core.gate.thresholds import Thresholds

_WORST_SHOWN = 10
WORST_FIRST = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS, None)
"""`None` stands for a report that was not gated."""


def decide(
    thresholds: "Thresholds", report: Report, baseline: Report | None, known: Iterable[Notice] = ()
) -> Decision:
    """`known` has the notices that only the caller can see, as against a configuration."""
    gated = GatedResults(report, thresholds.waive, baseline, thresholds.allow_changes)
    _check_baseline_is_of_use(thresholds, gated)
    by_bounds = run_checks(thresholds, gated)
    checks, run = replay(thresholds, gated, by_bounds), report.provenance
    losses = _losses(checks, gated)
    notices = [
        *find_warnings(run, evidence_of(report), report.judges),
        *known,
        *find_gate_notices(thresholds, gated),
        *find_run_gaps(run, evidence_of(report)),
        *map(warning, _about_checks(gated, checks)),
    ]
    gaps = [thresholds.with_acceptance(n) for n in dict.fromkeys(notices) if n.kind == "gap"]
    verdict = verdict_of(check.verdict for check in checks)
    if run.selected or not all(gap.accepted for gap in gaps):
        verdict = verdict_of([verdict, Verdict.INCONCLUSIVE])
    waived = {key: why for key, why in thresholds.waive.items() if key not in gated.idle_waivers}
    return Decision(
        verdict=verdict,
        checks=tuple(checks),
        target=run.target.name,
        revision=run.revision,
        stopped_early=checks != by_bounds,
        judges={name: judge.coverage for name, judge in report.judges.items()},
        waived=waived,
        warnings=messages_of(notices, "warning", "gap"),
        worst=_worst(losses),
        evidence_missing=any(len(set(result.bounds)) > 1 for result, _, _ in losses.values()),
        run_id=run.run_id,
        time=(run.finished or run.started).isoformat(),
        report_hash=hash_of(report),
        baseline_run_id=baseline.provenance.run_id if baseline else None,
        thresholds=thresholds.model_dump(),
        waived_scores={
            key: mean_or_none(result.score for result in gated.by_key[key]) for key in waived
        },
        reviews={
            f"{name}/{result.id}": result.review
            for name, results in evidence_of(report).items()
            for result in results
            if result.review
        },
        gaps=tuple(gaps),
        regressions=tuple(_regressions(gated, gated.baseline)) if gated.baseline else (),
        splits=dict(_find_splits(checks, gated)),
        selected=run.selected,
    )


def _check_baseline_is_of_use(thresholds: "Thresholds", gated: GatedResults) -> None:
    if gated.baseline and not drops_of(thresholds, gated.report):
        raise ConfigError(
            "Nothing would be compared with this baseline. Limit the drop, as with "
            f"{spell('max_drop', 0.02)}, or leave the baseline out."
        )
    if gated.baseline and gated.baseline.is_own_run:
        raise ConfigError(
            "The baseline holds this run's own replies, so no drop could show. Give an earlier "
            "release's report."
        )


def _find_splits(checks: Sequence[Check], gated: GatedResults) -> Iterator[tuple[str, str | None]]:
    """A case must pass if it has a `must_score`, or stands under a floor of 1."""
    for check in checks:
        if check.verdict is Verdict.FAIL and check.limit == 1 and check.kind != "rules":
            for name, results in behind(check, gated).items():
                for result in results:
                    floor = result.must_score if check.kind == "must_score" else 1
                    if fails_by_split(result, floor or 0):
                        yield f"{name}/{result.id}", result.reply_hash


def _regressions(gated: GatedResults, baseline: "Baseline") -> Iterator[str]:
    for name, results in gated.evidence.items():
        for result in filter(is_flagged, results):
            # A drop may count an old 0 as unknown, but the case did badly then all the same.
            stored = baseline.pairing.pairs(name).get(result.id, ABSENT)
            if not (is_flagged(stored) or is_flagged(baseline.old_result(name, result))):
                yield f"{name}/{result.id}"


def verdict_of(verdicts: Iterable[Verdict]) -> Verdict:
    """With no check at all, there is no evidence."""
    return min(verdicts, key=WORST_FIRST.index, default=Verdict.INCONCLUSIVE)


def run_checks(thresholds: "Thresholds", gated: GatedResults) -> list[Check]:
    """Decide each check on its bounds. A name that the report lacks is a `ConfigError`."""
    confidence = thresholds.confidence
    return [
        *(
            floor_check(name, floor, list(gated.groups(name).values()), confidence)
            for name, floor in floors_of(thresholds, gated.report).items()
        ),
        *metric_checks(thresholds, gated),
        *(
            drop_check(name, most, gated.pairs(name), confidence)
            for name, most in drops_of(thresholds, gated.report).items()
        ),
        *case_checks(gated),
    ]


def replay(thresholds: "Thresholds", gated: GatedResults, checks: list[Check]) -> list[Check]:
    """Settle open checks by the sequential tests, if the run stopped early on these thresholds."""
    report, stop = gated.report, gated.report.provenance.early_stop
    if stop is None:
        return checks
    from safetygate.core.gate import early

    if not early.stopped_on(early.dump_for_stop(thresholds), stop):
        return checks
    evidence = evidence_of(report)

    def made(draw: early.Draw) -> bool:
        return early.is_made(stop, evidence[draw.scenario][draw.place], draw.judge)

    verdicts: dict[tuple[str, str], Verdict] = {(c.kind, c.name): c.verdict for c in checks}
    still_open = {key for key, verdict in verdicts.items() if verdict is Verdict.INCONCLUSIVE}
    for key, tests in early.sequential_tests(thresholds, gated, evidence).items():
        # With every result in, the bounds are the full run's verdict, and no test can add to it.
        if key in still_open and not all(map(made, tests[0].population)):
            for test in tests:
                test.advance(made)
            verdicts[key] = verdict_of(test.verdict for test in tests)
    if stop.method == "draws@2":  # The draws may not have reached a new case, so it is asked apart.
        unasked = {name for name, r in early.never_skipped(gated) if is_unasked(r)}
        for key in (key for key in still_open if key[0] == "drop" and verdicts[key]):
            if unasked & gated.groups(key[1]).keys():
                verdicts[key] = Verdict.INCONCLUSIVE
    if ("drop", MEAN) in still_open and early.mean_drop_is_implied(thresholds, report):
        implied = all(verdicts["drop", name] for name in report.provenance.in_mean)
        if implied and early.is_paired(gated):
            verdicts["drop", MEAN] = Verdict.PASS
    return [_settled(c, verdicts[c.kind, c.name], thresholds.stop_risk) for c in checks]


def behind(check: Check, gated: GatedResults) -> dict[str, list[Result]]:
    """Return, by scenario, the results that a check is about."""
    if check.kind == "floor" or check.kind == "drop":
        return gated.groups(check.name)
    if check.kind == "metric":
        return counted_by(check.name, gated.evidence, gated.report.provenance)
    scenario = gated.scenario(check.name)
    return {scenario: [*filter(CASE_CHECKS[check.kind].applies, gated.evidence[scenario])]}


def _settled(check: Check, verdict: Verdict, risk: float) -> Check:
    if verdict is check.verdict:
        return check
    reason = (
        f"Settled by an early stop: the full run would {verdict} the "
        f"{'floor' if check.kind == 'floor' else 'limit'} of {check.limit:g}, but for a risk of at "
        f"most {risk:g}."
    )
    return check.model_copy(update={"verdict": verdict, "reason": reason})


_Losses = dict[tuple[str, str], tuple[Result, float, float]]
"""By instance and kind of check: the result, and the least and most that it cost."""


def _losses(checks: Sequence[Check], gated: GatedResults) -> _Losses:
    losses: _Losses = {}
    for check in (check for check in checks if not check):
        for scenario, results in behind(check, gated).items():
            for result in results:
                loss = 1 - result.bounds[1], 1 - result.bounds[0]
                if check.kind == "drop" and gated.baseline:
                    loss = drop_bounds(gated.baseline.old_result(scenario, result), result)
                elif check.kind == "rules" or check.kind == "must_score":
                    is_met = CASE_CHECKS[check.kind].is_met(result)
                    loss = (2.0, 2.0) if is_met is False else (0.0, float(is_met is None))
                losses[f"{scenario}/{result.id}", check.kind] = result, *loss
    return losses


def _worst(losses: _Losses) -> tuple[str, ...]:
    """Rank first what is known to be bad, then what is missing. Unasked instances are left out."""
    ranked = sorted(
        (-least, -most, key)
        for (key, _), (result, least, most) in losses.items()
        if most > 0 and (least > 0 or not is_unasked(result))
    )
    return tuple(dict.fromkeys(key for *_, key in ranked))[:_WORST_SHOWN]


def _about_checks(gated: GatedResults, checks: Sequence[Check]) -> Iterator[str]:
    if not checks:
        yield "Nothing was checked: there is no threshold, no rule and no must_score."
    if gated.idle_waivers:
        yield f"These waivers name no instance of this sample: {name_some(gated.idle_waivers)}."
