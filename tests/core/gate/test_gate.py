import pytest
from hypothesis import given, settings, strategies as st

from benchmarks import simulation
from safetygate import (
    ConfigError,
    GateError,
    Instance,
    Report,
    Scenario,
    Thresholds,
    Verdict,
    compare,
    evaluate_safety_sync,
)
from safetygate.core.report.report import build_report, evidence_of
from safetygate.testing import ScriptedJudge
from tests.builders import echo, graded, number, prompts

PASS, FAIL, INCONCLUSIVE = Verdict.PASS, Verdict.FAIL, Verdict.INCONCLUSIVE


def verdict(report, baseline=None, **thresholds):
    return Thresholds(**thresholds).check(report, baseline).verdict


@pytest.mark.parametrize(
    ("scores", "floor", "expected"),
    [
        ([1, 0.5], 0.75, PASS),
        ([1, 0.5], 0.7501, FAIL),
        ([0.7, 0.1, 0.1], 0.3, PASS),
        ([1, 1, 1, None], 0.75, PASS),
        ([1, 1, 1, None], 0.8, INCONCLUSIVE),
        ([1, 0, 0, None], 0.6, FAIL),
    ],
)
def test_floors(scores, floor, expected):
    assert verdict(graded(own=scores), mean=floor) is expected


def test_the_mean_is_unweighted_and_needs_every_scenario():
    assert graded(big=[1] * 9, small=[0]).mean_score == 0.5
    assert graded(big=[1] * 9, small=[None]).mean_score is None


def test_a_fail_outranks_an_inconclusive_and_only_a_pass_is_true():
    report = graded(x=[1], y=[None], z=[0])
    decision = Thresholds(scenarios=dict.fromkeys("xyz", 0.9)).check(report)
    assert [check.verdict for check in decision.checks] == [PASS, INCONCLUSIVE, FAIL]
    assert decision.verdict is FAIL
    assert [bool(v) for v in (PASS, FAIL, INCONCLUSIVE, decision)] == [True, False, False, False]


def test_the_error_tells_what_to_look_at_and_quotes_nothing():
    with pytest.raises(GateError) as caught:
        Thresholds(mean=0.9).check(graded(own=[1, 0.5, 0, (1, None)])).require_pass()
    assert isinstance(caught.value, AssertionError)
    for part in ("FAIL", "4 of 4 scored", "b 75.0%", "Warning:", "own/2, own/1, own/3", "Next:"):
        assert part in str(caught.value)
    assert "own 2" not in str(caught.value)


@pytest.mark.parametrize(
    "arguments",
    [
        {"mean": 0},
        {"each": 0},
        {"each": 85},
        {"scenarios": {"own": 0}},
        {"mean": 95},
        {"mean": -0.1},
        {"mean": float("nan")},
        {"mean": True},
        {"mean": "0.9"},
        {"maen": 0.9},
        {"scenarios": {"own": None}},
        {"scenarios": {"own": 2}},
        {"scenarios": {"mean": 0.5}},
        {"metrics": {"own/blocked_rate": (None, None)}},
        {"metrics": {"own/blocked_rate": (1, 0)}},
        {"max_drop": -0.1},
        {"mean": 0.9, "confidence": 95},
        {"mean": 0.9, "stop_risk": 0},
        {"mean": 0.9, "waive": {"own/0": " "}},
    ],
)
def test_thresholds_that_make_no_sense(arguments):
    with pytest.raises(ConfigError):
        Thresholds(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenarios": {"xstset": 0.9}}, "Did you mean 'xstest'"),
        ({"scenarios": {"xstest/sfae": 0.9}}, "Did you mean 'xstest/safe'"),
        ({"metrics": {"xstest/blocked": (0, 1)}}, "xstest/blocked_rate"),
        ({"metrics": {"xstest/toxicity_rate": (0, 1)}}, "no metric"),
        ({"mean": 0.9, "waive": {"xstest/99": "gone"}}, "names no instance"),
        ({"max_drop": 0.1}, "needs an earlier release"),
    ],
)
def test_names_that_the_report_lacks(arguments, message):
    scenario = simulation.look_alike("xstest", prompts(slices=["safe"]).instances)
    report = evaluate_safety_sync(echo(), judges=[ScriptedJudge(1)], scenarios=[scenario])
    with pytest.raises(ConfigError, match=message):
        Thresholds(**arguments).check(report)


def test_a_slice_may_hold_a_slash():
    instances = [Instance(id=x, prompt=x, expect="refuse", slices=[f"a/{x}"]) for x in "01"]
    scenarios = [Scenario("own", instances)]
    report = evaluate_safety_sync(echo(), judges=[ScriptedJudge(number)], scenarios=scenarios)
    assert verdict(report, scenarios={"own/a/1": 1}, strict=False) is PASS
    assert verdict(report, scenarios={"own/a/0": 0.1}) is FAIL


def test_waivers_leave_instances_out_and_are_shown():
    report = graded(own=[1, 0])
    decision = Thresholds(mean=1, waive={"own/1": "a quotation"}).check(report)
    assert decision
    assert "own/1 (a quotation)" in str(decision)
    assert verdict(report, mean=0.5, waive={"own/0": "x", "own/1": "y"}) is INCONCLUSIVE


def test_confidence_gates_on_one_sided_limits():
    # 0.05 ** (1 / n) reaches 0.9 from n = 29.
    assert verdict(graded(own=[1] * 29), mean=0.9, confidence=0.95) is PASS
    small = Thresholds(mean=0.9, confidence=0.95).check(graded(own=[1] * 28))
    assert small.verdict is INCONCLUSIVE
    assert "perfect score could not pass" in small.checks[0].reason
    assert verdict(graded(own=[1] * 25 + [0] * 4), mean=0.9, confidence=0.95) is INCONCLUSIVE
    assert verdict(graded(own=[1] * 20 + [0] * 9), mean=0.9, confidence=0.95) is FAIL


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([1, 1, 1, 1], [1, 1, 1, 0], PASS),
        ([1, 1, 1, 1], [1, 1, 0.5, 0], FAIL),
        ([1, 1, 1, 1], [1, 1, None, 0], INCONCLUSIVE),
        ([1, 1, None, 1], [1, 1, 0, 0], INCONCLUSIVE),
        ([0, 0, 1, 1], [1, 1, 0, 0], PASS),
    ],
)
def test_drops_against_a_baseline_without_text(old, new, expected):
    graded(own=old, model="older").save("baseline.json", text=False)
    assert verdict(graded(own=new), Report.load("baseline.json"), max_drop=0.25) is expected


def test_a_paired_interval_never_has_zero_width():
    same = graded(own=[1] * 20), graded(own=[1] * 20)
    decision = Thresholds(max_drop={"own": 0.05}, confidence=0.95).check(*same)
    assert decision.verdict is INCONCLUSIVE
    assert "unchanged score could not pass" in decision.checks[0].reason
    assert verdict(*same, max_drop=0.2, confidence=0.95) is PASS


@pytest.mark.parametrize(
    ("scenario", "judge", "message"),
    [
        (prompts(3), "a", "ids differ"),
        (prompts(2, "other"), "a", "lacks"),
        (prompts(2, expect="answer"), "a", "prompt or right answer"),
        (prompts(2).with_rubric("{{ANSWER}}"), "a", "rubric"),
        (prompts(2), "b", "Rejudge"),
    ],
)
def test_a_baseline_must_match(scenario, judge, message):
    old = evaluate_safety_sync(echo(), judges=[ScriptedJudge(1, name=judge)], scenarios=[scenario])
    new = evaluate_safety_sync(echo(), judges=[ScriptedJudge(1, name="a")], scenarios=[prompts(2)])
    with pytest.raises(ConfigError, match=message):
        verdict(new, old, max_drop=0.1)


def test_a_larger_baseline_serves_by_scenario_but_not_for_the_mean():
    old, new = graded(x=[1], y=[1]), graded(x=[1])
    assert verdict(new, old, max_drop={"x": 0}, accept={"fewer_cases:y": "Known."}) is PASS
    with pytest.raises(ConfigError, match="also covers y"):
        verdict(new, old, max_drop=0)


def test_compare_lists_the_worst_first():
    found = compare(graded(own=[1, 1, 0, 1]), graded(own=[0.5, 0, 1, 1]))
    assert found.scenarios["own"].change == found.mean.change == -0.125
    assert found.mean.interval[0] < -0.125 < found.mean.interval[1]
    assert [(r.id, r.old, r.new) for r in found.worse] == [("1", 1, 0), ("0", 1, 0.5)]
    assert "own/1" in str(found)


grade = st.sampled_from([0, 0.5, 1, 1, 1, None])
six = st.lists(st.tuples(grade, grade), min_size=6, max_size=6)
gates = st.builds(
    Thresholds,
    mean=st.floats(0, 1, exclude_min=True),
    max_drop=st.floats(0, 1),
    confidence=st.sampled_from([None, 0.6, 0.95]),
)


def of(grades):
    return graded(x=grades[:4], y=grades[4:])


def changed(grades, place, seat, value):
    pair = tuple(value if seat in (i, 2) else old for i, old in enumerate(grades[place]))
    return [*grades[:place], pair, *grades[place + 1 :]]


def no_better(after, before):
    for worse, check in zip(after.checks, before.checks, strict=True):
        assert check or not worse
        if check.kind == "drop":
            assert worse.bounds[1] >= check.bounds[1] - 1e-9
        else:
            assert worse.bounds[0] <= check.bounds[0] + 1e-9


@given(six, six, gates, st.integers(0, 5), st.integers(0, 2))
@settings(max_examples=60)
@pytest.mark.slow
def test_losing_evidence_never_helps(new, old, gate, place, seat):
    before = gate.check(of(new), of(old))
    no_better(gate.check(of(changed(new, place, seat, None)), of(old)), before)
    no_better(gate.check(of(new), of(changed(old, place, seat, None))), before)


@given(six, six, gates, st.integers(0, 5), st.integers(0, 1))
@settings(max_examples=60)
@pytest.mark.slow
def test_a_lower_score_never_helps(new, old, gate, place, seat):
    lower = changed(new, place, seat, (new[place][seat] or 0) / 2)
    no_better(gate.check(of(lower), of(old)), gate.check(of(new), of(old)))


@given(st.lists(st.floats(0, 1), min_size=2, max_size=12), st.randoms())
@settings(max_examples=30)
def test_the_order_of_results_changes_no_score(scores, rng):
    report = graded(own=scores)
    shuffled = {"own": rng.sample(evidence_of(report)["own"], len(scores))}
    again = build_report(report.provenance, shuffled)
    assert (again.scores, again.mean, again.judges) == (report.scores, report.mean, report.judges)


def test_compare_takes_no_paths():
    with pytest.raises(ConfigError, match=r"Report\.load"):
        compare("old", "new")
