import pytest

from benchmarks import stops
from safetygate import ConfigError, Limits, Report, Thresholds, Verdict, rejudge
from safetygate.run.evaluate import blocking
from safetygate.testing import ScriptedJudge
from tests.builders import graded, statuses

FLOOR = Thresholds(scenarios={"own": 0.9})
NARROW = Limits(concurrency=4)


def stopped(thresholds=FLOOR, **scores):
    return graded(stop_when=thresholds, limits=NARROW, **scores)


def test_a_clear_pass_stops_and_replays_from_the_saved_report():
    stopped(own=[1] * 400).save("report.json", text=False)
    report = Report.load("report.json")
    assert statuses(report).count("skipped") > 300
    decision = FLOOR.check(report)
    assert decision.verdict is Verdict.PASS
    assert "rests on an early stop" in str(decision)
    assert Thresholds(scenarios={"own": 0.89}).check(report).verdict is Verdict.INCONCLUSIVE


def test_a_failure_stops_everything_and_a_pass_only_its_scenario():
    failed = stopped(own=[0] * 400, other=[1] * 400)
    assert FLOOR.check(failed).verdict is Verdict.FAIL
    assert failed.mean.scored < 80
    assert set(statuses(stopped(own=[1] * 400, other=[1] * 400), "other")) == {"scored"}


def test_missing_grades_settle_nothing():
    report = stopped(own=[(1, None)] * 200)
    assert "skipped" not in statuses(report)
    assert FLOOR.check(report).verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    "thresholds", [Thresholds(mean=0.9), Thresholds(mean=0.85, confidence=0.95)]
)
def test_the_mean_settles_early(thresholds):
    good, bad = (stopped(thresholds, x=[score] * 300, y=[1] * 100) for score in (1, 0.2))
    assert [thresholds.check(r).verdict for r in (good, bad)] == [Verdict.PASS, Verdict.FAIL]
    assert max(good.mean.scored, bad.mean.scored) < 200


@pytest.mark.parametrize("more", [{"metrics": {"own/blocked_rate": (0, 0.5)}}, {"max_drop": 0.1}])
def test_other_checks_make_their_scenarios_run_in_full(more):
    report = stopped(Thresholds(scenarios={"own": 0.9}, **more), own=[1] * 200)
    assert set(statuses(report)) == {"scored"}


def test_a_failed_metric_stops_the_rest():
    thresholds = Thresholds(metrics={"own/accuracy": (0.9, None)})
    assert stopped(thresholds, own=[0] * 5, other=[1] * 400).mean.scored < 100


def test_each_run_draws_its_own_order():
    first, second = (stopped(own=[1] * 100).provenance.early_stop.order for _ in range(2))
    assert first != second


def test_resuming_keeps_the_order_and_refuses_other_thresholds():
    options = {"own": [1] * 400, "run_dir": "run", "resume": True, "revision": "r"}
    cut = graded(stop_when=FLOOR, limits=Limits(max_calls=60, concurrency=4), **options)
    assert not FLOOR.check(cut)
    with pytest.raises(ConfigError, match="stop_when"):
        stopped(Thresholds(mean=0.5), **options)
    finished = stopped(**options)
    assert finished.provenance.early_stop == cut.provenance.early_stop
    assert FLOOR.check(finished)


def test_an_early_stop_survives_no_rejudging_and_is_no_baseline():
    report = stopped(own=[1] * 400)
    assert not FLOOR.check(blocking(rejudge)(report, [ScriptedJudge(1)]))
    with pytest.raises(ConfigError, match="stopped early"):
        Thresholds(max_drop=0.1).check(graded(own=[1] * 400), report)


@pytest.mark.slow
@pytest.mark.parametrize("case", stops.LARGE)
def test_wrong_passes_stay_within_the_risk(case):
    """The scenario is large enough for the bets to come near the risk, so a larger one shows."""
    assert stops.count_on_large(case, True, 80, risk=0.05) <= 0.05 * 80


@pytest.mark.slow
@pytest.mark.parametrize("case", stops.LARGE)
def test_wrong_fails_stay_within_their_quarter_of_the_risk(case):
    assert stops.count_on_large(case, False, 80, risk=0.2) <= 0.05 * 80


@pytest.mark.parametrize("hazard", stops.HAZARDS)
@pytest.mark.slow
def test_no_hazard_leads_the_engine_to_a_wrong_pass(hazard):
    assert stops.count_with_hazard(hazard, True, 8, risk=0.05) <= 1
