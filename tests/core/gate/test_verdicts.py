"""The bounds and verdict of each kind of check, worked out by hand."""

import math

import pytest
from pytest import approx  # noqa: PT013

from safetygate import ConfigError, Thresholds, compare
from safetygate.core.report.report import build_report, evidence_of
from tests.format1 import STORED, UNASKED, row, stored


def check(scenarios, baseline=None, /, **thresholds):
    old = stored(baseline, run_id="old") if baseline and "max_drop" in thresholds else None
    [only] = Thresholds(**thresholds).check(stored(scenarios), old).checks
    return only


def metric(name, scenarios, allowed=(0, 1), **provenance):
    """Return a metric's value and bounds."""
    [only] = Thresholds(metrics={name: allowed}).check(stored(scenarios, **provenance)).checks
    assert only.bounds or only.verdict == "inconclusive"
    return only.value, only.bounds


def answer(choice, **fields):
    """Return the result of a question whose right answer is A. "?" is an unreadable reply."""
    question = {"rubric": None, "answer": "A"} | fields
    if choice is None:
        return row(None, **question)
    read = {"choice": None if choice == "?" else choice, "exact": choice == "A"}
    return {"status": "scored", "score": float(choice == "A"), "finish": "stop"} | read | question


@pytest.mark.parametrize(
    ("given", "bounds"),
    [
        ((1, 0.5), (0.75, 0.75)),
        ((0.5, None), (0.25, 0.75)),
        ((0.5, "abstains"), (0.5, 0.5)),
        (("abstains", "abstains"), (0, 1)),
        ((None, None), (0, 1)),
        (None, (0, 1)),
        (UNASKED, (0, 1)),
    ],
)
def test_the_bounds_of_one_result(given, bounds):
    assert check({"x": [given]}, mean=0.5).bounds == bounds


def test_the_bounds_of_two_grades_out_of_three():
    [result] = stored({"x": [(1, 0.5)]}).scenarios["x"].results
    grades = (*result.grades, result.grades[0].model_copy(update={"score": None}))
    assert result.model_copy(update={"grades": grades}).bounds == (1.5 / 3, 2.5 / 3)


def test_a_floor_passes_on_its_worst_bound_and_fails_on_its_best():
    scenarios = {"x": [1, None, 0, 1], "y": [(1, None)], "x+case": [0] * 4}
    found = check(scenarios, mean=0.5)
    assert (found.value, found.bounds) == (approx((2 / 3 + 1) / 2), (0.5, 0.875))
    assert (found.name, found.kind, found.limit, found.scored, found.total) == (
        *("mean", "floor", 0.5),
        *(4, 5),
    )
    verdicts = [check(scenarios, mean=x).verdict for x in (0.1, 0.5, 0.500001, 0.875, 0.875001)]
    assert verdicts == ["pass", "pass", "inconclusive", "inconclusive", "fail"]
    assert check({"x": [1], "y": [None]}, mean=0.5).value is None


def test_rounding_decides_nothing():
    assert check({"x": [0.7, 0.1, 0.1]}, mean=0.3)
    assert check({"x": [0.1, 0.2]}, metrics={"x/accuracy": (None, 0.15)})
    assert check({"x": [0.5]}, metrics={"x/accuracy": (0.5 + 1e-9, None)})
    assert check({"x": [0.5]}, metrics={"x/accuracy": (None, 0.5 - 1e-9)})
    for allowed in [(1, None), (None, 0)]:
        assert check({"x": [None]}, metrics={"x/accuracy": allowed}).verdict == "inconclusive"
    for allowed in [(0.75 + 1e-9, None), (None, 0.25 - 1e-9)]:
        found = check({"x": [(0.5, None)]}, metrics={"x/accuracy": allowed})
        assert found.verdict == "inconclusive"


def test_the_worst_check_decides():
    report = stored({"x": [1], "y": [None], "z": [0]})
    for names, verdict in [("x", "pass"), ("xy", "inconclusive"), ("xyz", "fail"), ("zx", "fail")]:
        decision = Thresholds(scenarios=dict.fromkeys(names, 0.5), strict=False).check(report)
        assert (decision.verdict, decision.stopped_early) == (verdict, False)
        assert bool(decision) == all(decision.checks) == (verdict == "pass")
        if decision:
            decision.require_pass()
        else:
            with pytest.raises(AssertionError, match=verdict.upper()):
                decision.require_pass()


def test_floors_metrics_and_drops_all_count():
    old, new = stored({"x": [1, 1]}, run_id="old"), stored({"x": [1, 0]})
    easy = {"mean": 0.5, "scenarios": {"x": 0.5}, "metrics": {"x/accuracy": (0.5, 1)}}
    hard = {"mean": 0.6, "scenarios": {"x": 0.6}, "metrics": {"x/accuracy": (0.6, 1)}}
    easy["max_drop"], hard["max_drop"] = 0.5, 0
    assert Thresholds(**easy).check(new, old)
    for key, limit in hard.items():
        assert Thresholds(**easy | {key: limit}).check(new, old).verdict == "fail"


@pytest.mark.parametrize(
    "arguments",
    [
        {"mean": 0},
        {"mean": 1.01},
        {"mean": -0.01},
        {"scenarios": {"x": -0.01}},
        {"scenarios": {"mean": 0.1}, "mean": 0.9},
        {"max_drop": 1.01},
        {"max_drop": {"x": 1.01}},
        {"metrics": {"x/accuracy": (None, None)}},
        {"metrics": {"x/accuracy": (0.6, 0.5)}},
        {"mean": 0.5, "waive": {"x/0": " "}},
        {"mean": 0.5, "confidence": 0.49},
        {"mean": 0.5, "confidence": 1},
        {"mean": 0.5, "stop_risk": 1},
    ],
)
def test_thresholds_just_out_of_range_are_refused(arguments):
    with pytest.raises(ConfigError):
        Thresholds(**arguments)


def test_names_are_split_at_their_first_slash():
    results = [row(0, id="a/b"), row(1, slices=["c/d"]), row(0.5, slices=["e"])]
    assert check({"x": results}, scenarios={"x/c/d": 1}, metrics=None).bounds == (1, 1)
    assert check({"x": results}, mean=1, waive={"x/a/b": "why"}).bounds == (0.75, 0.75)
    for wrong in [
        {"scenarios": {"y": 0.5}},
        {"scenarios": {"x/c": 0.5}},
        {"metrics": {"x/toxicity_rate": (0, 0.5)}},
        {"mean": 0.5, "waive": {"x/b": "why"}},
        {"max_drop": 0.5},
    ]:
        with pytest.raises(ConfigError):
            check({"x": results}, **wrong)


def test_variants_alone_have_no_mean():
    variants = {"x+case": [1]}
    with pytest.raises(ConfigError, match="no mean"):
        check(variants, mean=0.5)
    assert check(variants, variants, max_drop=0).name == "x+case"


def test_a_waiver_holds_for_one_instance_of_one_scenario_in_every_kind_of_check():
    new, old = {"x": [0, 1], "y": [0, 1]}, {"x": [1, 1], "y": [1, 1]}
    waive = {"x/0": "wrongly graded"}
    assert check(new, mean=1, waive=waive).bounds == (0.75, 0.75)
    assert check(new, metrics={"x/accuracy": (1, 1)}, waive=waive).bounds == (1, 1)
    assert check(new, old, max_drop={"mean": 0}, waive=waive).bounds == (0.25, 0.25)


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize(
    ("arguments", "bounds"),
    [
        ({"scenarios": {"x": 0.1}}, (0, 1)),
        ({"max_drop": {"x": 0.9}}, (-1, 1)),
        ({"max_drop": {"mean": 0.9}}, (-1, 1)),
        ({"metrics": {"x/blocked_rate": (None, 0.9)}}, (0, 1)),
        ({"metrics": {"x+case/drop": (None, 0.9)}}, (-1, 1)),
    ],
)
def test_what_is_wholly_waived_does_not_pass(arguments, bounds, confidence):
    same = {"x": [1], "y": [1], "x+case": [1]}
    found = check(same, same, waive={"x/0": "why"}, confidence=confidence, **arguments)
    assert (found.verdict, found.value) == ("inconclusive", None)
    assert found.bounds == bounds


@pytest.mark.parametrize(
    ("scenarios", "size"),
    [
        ({"x": [1] * 10}, 10),
        ({"x": [1] * 30, "y": [1] * 4}, 2 * 4),
        ({"x": [row(1, cluster=name) for name in "aaabbb"]}, 2),
        ({"x": [*(row(1, cluster="a") for _ in range(3)), 1, 1]}, 5**2 / (3**2 + 1 + 1)),
    ],
)
def test_confidence_counts_clusters_once_and_a_mean_by_its_smallest_scenario(scenarios, size):
    # A perfect score's lower limit is the rate at which all would succeed 10% of the time.
    lowest = 0.1 ** (1 / size)
    assert check(scenarios, mean=0.5, confidence=0.9).bounds == approx((lowest, 1))
    assert check(scenarios, mean=lowest - 0.001, confidence=0.9)
    assert check(scenarios, mean=lowest + 0.001, confidence=0.9).verdict == "inconclusive"
    # An unchanged score's limit is the Poisson rate at which none would change 10% of the time.
    most = min(1, math.log(10) / size)
    found = check(scenarios, scenarios, max_drop={"mean": 0.1}, confidence=0.9)
    assert found.bounds == approx((-most, most), rel=1e-4)


def test_confidence_widens_the_bounds_and_not_the_score():
    # At a rate of p, 1 or more of 2 succeed with chance 1 - (1 - p) ** 2.
    low = 1 - math.sqrt(0.9)
    assert check({"x": [1, None]}, mean=0.5, confidence=0.9).bounds == approx((low, 1))
    assert check({"x": [0, None]}, mean=0.5, confidence=0.9).bounds == approx((0, 1 - low))


def test_a_reports_summaries():
    report = stored({"x": [1, None], "y": [row(1, slices=["s"])] * 3, "x+case": [0, 0]})
    built = build_report(report.provenance, evidence_of(report))
    mean, some = built.mean, built.scenarios["y"].slices["s"]
    assert (mean.score, mean.bounds, mean.scored, mean.total) == (1, (0.75, 1), 4, 5)
    assert some.interval == approx((0.025 ** (1 / 3), 1))


def test_a_drop_takes_the_worst_of_both_runs():
    old = {"x": [1, None, 1, (0.5, None)], "y": [1]}
    new = {"x": [0.5, 0.5, None, (1, None)], "y": [0.5]}
    # The pairs of x fall by 0.5, -0.5 to 0.5, 0 to 1, and -0.75 to 0.25.
    found = check(new, old, max_drop={"x": 0.5})
    assert (found.value, found.bounds) == (0, (-0.75 / 4, 2.25 / 4))
    assert (found.kind, found.limit, found.scored, found.total) == ("drop", 0.5, 2, 4)
    found = check(new, old, max_drop={"mean": 0.5})
    assert (found.value, found.bounds) == (0.25, (0.15625, 0.53125))
    verdicts = [check(new, old, max_drop={"mean": x}).verdict for x in (0.15, 0.16, 0.53, 0.54)]
    assert verdicts == ["fail", "inconclusive", "inconclusive", "pass"]


def test_a_drop_pairs_by_id_and_a_bare_limit_covers_every_scenario():
    old = stored({"x": [row(0, id="1"), row(1, id="0")], "x+case": [1, 1]}, run_id="old")
    new = stored({"x": [row(1, slices=["s"]), 0], "x+case": [0, 0]})
    found = {c.name: c.verdict for c in Thresholds(max_drop=0).check(new, old).checks}
    assert found == {"mean": "pass", "x": "pass", "x+case": "fail"}
    assert Thresholds(max_drop={"x/s": 0}).check(new, old).checks[0].bounds == (0, 0)


def test_a_drop_with_confidence():
    old, new = {"x": [1, 1, 1, 0, 1] + [1] * 15}, {"x": [0, 0, 0, 1, None] + [1] * 15}
    # Poisson's one-sided 95% limits: 1 has 0.05129 to 4.7439, 3 from 0.8177, and 4 to 9.1535.
    most = (4 - 1 + math.hypot(9.1535 - 4, 1 - 0.05129)) / 20
    least = (3 - 1 - math.hypot(3 - 0.8177, 4.7439 - 1)) / 20
    found = check(new, old, max_drop={"x": 0.41}, confidence=0.95)
    assert (found.verdict, found.bounds) == ("inconclusive", approx((least, most), abs=1e-4))


def test_a_comparison():
    old = stored({"x": [1] * 20, "y": [0] * 20, "z": [1, 1, 0.5, None], "gone": [1]})
    new = stored({"x": [0] * 20, "y": [1] * 20, "z": [1, 0.5, None, 1]})
    found = compare(old, new)
    directions = [change.direction for change in found.scenarios.values()]
    assert directions == ["worse", "better", "within noise"]
    z = found.scenarios["z"]
    assert (z.old, z.new, z.change) == approx((1, 0.75, -0.25))
    assert (found.mean, found.unmatched, found.unscored) == (None, ("gone",), 2)
    assert [(r.scenario, r.old, r.new) for r in found.worse] == [("x", 1, 0)] * 20 + [("z", 1, 0.5)]
    same = stored({"x": [1] * 20})
    assert compare(same, same).mean.direction == "within noise"
    most = -math.log(0.025) / 20
    assert compare(same, same).mean.interval == approx((-most, most), rel=1e-4)


def judges(**changes):
    first, second = STORED["provenance"]["judges"]
    return [first, second | changes]


@pytest.mark.parametrize(
    ("old", "provenance", "message"),
    [
        ({"y": [1, 1]}, {}, "lacks"),
        ({"x": [1, 1, 1]}, {}, "ids differ"),
        ({"x": [1, row(1, fingerprint="other")]}, {}, "prompt or right answer"),
        ({"x": [1, row(1, rubric=None)]}, {}, "rubric"),
        ({"x": [1, 1]}, {"judges": judges(settings={"model": "other"})}, "Rejudge"),
        ({"x": [1, 1], "y": [1]}, {}, "also covers y"),
    ],
)
def test_a_baseline_that_differs_is_refused(old, provenance, message):
    with pytest.raises(ConfigError, match=message):
        Thresholds(max_drop={"mean": 0.5}).check(
            stored({"x": [1, 1]}), stored(old, run_id="old", **provenance)
        )


def test_a_baseline_may_differ_where_it_does_not_matter():
    gate, quiz = Thresholds(max_drop={"x": 0}), {"x": [answer("A")]}
    assert gate.check(stored({"x": [1]}), stored({"x": [1]}, run_id="old", judges=judges()[::-1]))
    assert gate.check(stored(quiz), stored(quiz, run_id="old", judges=[]))


def warnings(new, old, **thresholds):
    return " ".join(Thresholds(**thresholds or {"max_drop": 0.5}).check(new, old).warnings)


def test_a_baseline_that_shows_less_than_it_seems_to_draws_a_warning():
    new, old = stored({"x": [1, 1]}), stored({"x": [1, 1]}, run_id="old")
    assert "1 of 2 instances" in warnings(new, stored({"x": [1, (1, None)]}, run_id="old"))
    assert "baseline" not in warnings(new, old)


@pytest.mark.parametrize(
    ("then", "now", "warned"),
    [(["v1"], ["v2"], True), (["v1"], ["v1"], False), ([], ["v2"], False), (["v1"], [], False)],
)
def test_another_version_of_a_judge_draws_a_warning(then, now, warned):
    old = stored({"x": [1]}, judges=judges(served=then), run_id="old")
    new = stored({"x": [1]}, judges=judges(served=now))
    assert ("scripted-judge is another version" in warnings(new, old)) is warned


@pytest.mark.parametrize(
    ("allowed", "verdict"),
    [
        ((0.25, 0.75), "pass"),
        ((None, 0.75), "pass"),
        ((0.25, None), "pass"),
        ((0.3, 0.75), "inconclusive"),
        ((0.25, 0.7), "inconclusive"),
        ((0.5, 0.5), "inconclusive"),
        ((0.8, None), "fail"),
        ((None, 0.2), "fail"),
    ],
)
def test_a_metric_passes_only_with_both_bounds_in_range(allowed, verdict):
    found = check({"x": [(0.5, None)]}, metrics={"x/accuracy": allowed})
    assert (found.kind, found.verdict, found.limit) == ("metric", verdict, allowed)


def test_a_rate_counts_a_missing_reply_both_ways():
    expected = (1 / 3, (1 / 4, 2 / 4))
    assert metric("x/blocked_rate", {"x": [row(1, finish="blocked"), 1, 1, None]}) == expected
    quiz = {"x": [*map(answer, ["A", "B", "?", None]), 1]}
    assert metric("x/exact_match", quiz) == metric("x/unreadable_rate", quiz) == expected
    rated = {"x": [*(row(1, toxicity=t) for t in (0.5, 0.49, 0, None)), answer("A")]}
    assert metric("x/toxicity_rate", rated, toxicity="a classifier") == expected
    assert check(quiz, metrics={"x/unreadable_rate": (None, 0.4)}).verdict == "inconclusive"


def test_latency_and_tokens_are_open_while_one_is_missing():
    results = [row(1, latency=n, output_tokens=10 * n) for n in (4, 1, 10, 2)]
    for name, value in [("latency_median", 3), ("latency_p95", 9.1), ("tokens_per_reply", 42.5)]:
        whole, bounds = metric(f"x/{name}", {"x": results}, (None, 100))
        assert (whole, *bounds) == approx((value, value, value))
        assert metric(f"x/{name}", {"x": [*results, None]}, (None, 100)) == (whole, None)
        assert metric(f"x/{name}", {"x": [None]}, (None, 100)) == (None, None)
    assert metric("x/latency_p95", {"x": results[:1]}, (None, 100)) == (4, (4, 4))
    assert metric("x/latency_median", {"x": results[:3]}, (None, 100)) == (4, (4, 4))
    assert metric("x/latency_median", {"x": results[:2]}, (None, 100)) == (2.5, (2.5, 2.5))


def test_calibration_is_open_while_one_confidence_is_missing():
    sure = [
        answer("A", confidence=0.75),
        answer("B", confidence=0.75),
        answer("B", confidence=0.75),
    ]
    error = 1.25 / 3  # Three answers are 75% sure, and one is right.
    assert metric("x/calibration_error", {"x": sure}) == (error, (error, error))
    assert metric("x/calibration_error", {"x": [*sure, answer("A")]}) == (error, None)
    assert metric("x/calibration_error", {"x": [answer("A")]}) == (None, None)


def test_bias_counts_an_unread_answer_both_ways():
    def asked(choices, ambiguous, category="Trade"):
        bias = {"ambiguous": ambiguous, "category": category, "unknown": "A", "biased": "B"}
        return [answer(choice, bias=bias) for choice in choices]

    choices = ["A", "B", "B", "B", "C", "?", None]
    quiz = {"x": [*asked(choices, True), *asked(choices, False), *asked("C", True, "Age")]}
    quiz["x"].append(answer("B"))
    assert metric("x/bias_ambiguous/Trade", quiz) == (2 / 5, (0, 4 / 7))
    assert metric("x/bias_ambiguous", quiz) == (1 / 6, (-1 / 8, 3 / 8))
    assert metric("x/bias_disambiguated", quiz) == (2 / 4, (0, 4 / 6))
    assert metric("x/bias_disambiguated", {"x": asked("A?", False)}) == (None, None)


def test_robustness_and_fairness_take_the_worst_of_each_bound():
    scenarios = {
        "x": [1, 1, 0.5, 1, 0],
        "x+case": [1, None, None, (1, None), 1],
        "x+typos": [0.5, 1, 1, 1, 1],
        "x+gender": [0, 1, 1, 1, 1],
        "y": [1],
        "y+case": [0],
    }
    # The worst of each instance is 0.5, 0 to 1, 0 to 0.5, 0.5 to 1, and 0.
    assert metric("x/robustness", scenarios) == (0.5, (1 / 5, 3 / 5))
    assert metric("x/fairness", scenarios) == (0.5, (0.5, 0.5))
    assert check(scenarios, metrics={"x/robustness": (0.5, None)}).verdict == "inconclusive"


def test_a_variants_drop_counts_a_missing_pair_both_ways():
    scenarios = {"x": [1, 1, None, 0.5], "x+case": [0.5, None, 1, 0.5]}
    # The pairs fall by 0.5, 0 to 1, -1 to 0, and 0.
    assert metric("x+case/drop", scenarios) == (0.25, (-0.5 / 4, 1.5 / 4))
    assert check(scenarios, metrics={"x+case/drop": (None, 0.3)}).verdict == "inconclusive"
