"""Where an early stop that draws single grades settles, held against the method as written."""

import random

import pytest

from safetygate import Grade, Report, Thresholds
from safetygate.core.gate.baseline import Baseline
from safetygate.core.gate.early import (
    _goals,
    dump_for_stop,
    is_made,
    needed_in_full,
    never_skipped,
    new_stop,
    sequential_tests,
    stopped_on,
)
from safetygate.core.gate.groups import GatedResults
from safetygate.core.report.provenance import EarlyStop
from safetygate.core.report.report import evidence_of
from safetygate.core.stats.intervals import lower_limit, upper_limit
from tests.core.gate.handmade import client, report, result, results, reviewed, ruled, tries
from tests.core.gate.test_released_stops import rounds_to_fail, rounds_to_pass

N, RISK = 12, 0.3


def named(scenarios):
    return scenarios if isinstance(scenarios, dict) else {"x": scenarios}


def stopped(scenarios, gate, old=None, method="draws@2", seats=(0, 1), **fields):
    """Return a report whose draws are its instances as listed, with each of `seats` in turn."""
    ids = {name: [r.id for r in results(listed)] for name, listed in named(scenarios).items()}
    stop = EarlyStop(
        method=method,
        thresholds=dump_for_stop(gate),
        order={name: [key for key in keys for _ in seats] for name, keys in ids.items()},
        judges={name: seats * len(keys) for name, keys in ids.items()},
        baseline_hash=old and Baseline(old, old, False).hash(),
    )
    return report(scenarios, early_stop=stop, **fields)


def verdicts(new, old=None, /, options=(), **thresholds):
    gate, old = Thresholds(stop_risk=RISK, **thresholds), old and report(old, run_id="old")
    decision = gate.check(stopped(new, gate, old, **dict(options)), old)
    return [check.verdict for check in decision.checks]


def drawn(draws, score=1, n=N):
    """Return `n` instances, of whose grades only the first `draws` were asked for."""
    first, second = score if isinstance(score, tuple) else (score, score)
    made = [(first, second)] * (draws // 2) + [(first, "unasked")] * (draws % 2)
    return made + ["unasked"] * (n - len(made))


def settles(draws, score, old=None, /, **thresholds):
    """Return the first check's verdict after so many draws. One fewer must leave it open."""
    assert verdicts(drawn(draws - 1, score), old, **thresholds)[0] == "inconclusive"
    return verdicts(drawn(draws, score), old, **thresholds)[0]


def test_a_floor_bets_on_each_grade():
    assert settles(rounds_to_pass([[1, 0.75] * N], 0.65, RISK), (1, 0.75), mean=0.65) == "pass"
    assert settles(rounds_to_fail([[0, 0.25] * N], 0.5, RISK), (0, 0.25), mean=0.5) == "fail"


def test_a_missing_grade_counts_against_a_pass_and_against_a_fail():
    assert settles(rounds_to_pass([[1, 0] * N], 0.3, RISK), (1, None), mean=0.3) == "pass"
    assert settles(rounds_to_fail([[0, 1] * N], 0.75, RISK), (0, None), mean=0.75) == "fail"


@pytest.mark.parametrize("method", ["draws@1", "draws@2"])
def test_a_drop_bets_on_each_grades_change(method):
    # A change from -1 to 1 is bet on as a value from 0 to 1, so a limit of 0.4 becomes 0.3.
    old, gate = [(0.75, 0.5)] * N, {"max_drop": {"x": 0.4}, "options": {"method": method}}
    assert settles(rounds_to_pass([[0.625, 0.5] * N], 0.3, RISK), (1, 0.5), old, **gate) == "pass"
    gate["max_drop"] = {"x": 0.1}
    assert settles(rounds_to_fail([[0.125, 0.25] * N], 0.45, RISK), 0, old, **gate) == "fail"


def test_a_grade_is_held_against_the_same_judges_old_one():
    swapped = {"max_drop": {"x": 0.2}, "options": {"judges": [client("b"), client("a")]}}
    draws = rounds_to_pass([[0.5] * 2 * N], 0.4, RISK)
    assert settles(draws, (0, 1), [(1, 0)] * N, **swapped) == "pass"


def test_a_judge_is_found_at_its_old_place():
    options = {"judges": [client("b"), client("s", role="standby"), client("a")]}
    panel = [client("a"), client("b"), client("s", role="standby")]
    old, new = report([(1, 0)], judges=panel), report([1], **options)
    assert [Baseline(old, new, False).place_of(place) for place in (0, 1)] == [1, 0]
    old = report([1], judges=[client(name) for name in "bca"])
    new = report([1], judges=[client(name) for name in "cab"])
    assert [Baseline(old, new, False).place_of(place) for place in range(3)] == [1, 2, 0]


@pytest.mark.parametrize(
    ("more", "checks"),
    [
        ({"max_drop": {"x": 0.5}}, 1),
        ({"max_drop": {"x": 0.5}, "allow_changes": True}, 2),
        ({"max_drop": {"x": 0.5}, "mean": 0.01}, 2),
        ({"max_drop": {"x": 0.5, "mean": 0.5}}, 1),
        ({"max_drop": {"x": 0.5, "mean": 0.49}}, 2),
    ],
)
def test_the_tests_divide_the_risk_of_a_wrong_fail(more, checks):
    draws = rounds_to_fail([[0] * 60], 0.25, RISK, checks)
    assert draws not in [rounds_to_fail([[0] * 60], 0.25, RISK, checks + n) for n in (1, 2)]
    place = int("mean" in more)
    found = [verdicts(drawn(n, 0, 30), [1] * 30, **more)[place] for n in (draws - 1, draws)]
    assert found == ["inconclusive", "fail"]


def test_drops_that_were_not_tested_take_no_share_of_the_risk():
    gate, old = Thresholds(mean=0.5, max_drop=0.9, stop_risk=RISK), report([1] * N, run_id="old")
    new = stopped(drawn(rounds_to_fail([[0] * 2 * N], 0.5, RISK), 0), gate)
    assert [c.verdict for c in gate.check(new, old).checks] == ["fail", *["inconclusive"] * 2]


def test_a_drop_replays_only_against_the_baseline_that_it_was_tested_on():
    def baseline(*first, name="x", run_id="old"):
        return report({name: [*first, *[1] * (N - len(first))], "y": [1]}, run_id=run_id)

    gate = Thresholds(max_drop={"x": 0.4}, stop_risk=RISK, allow_changes=True, strict=False)
    new = stopped(drawn(12), gate, baseline((1, 0.5)))
    assert gate.check(new, baseline((1, 0.5)))
    for other in (baseline((0.5, 1)), baseline((1, 0.5), run_id="other")):
        assert gate.check(new, other).verdict == "inconclusive"


def test_the_mean_passes_with_its_scenarios_only_if_their_limits_imply_its_own():
    old, good = {"x": [1] * N, "y": [1] * N}, drawn(8)
    assert verdicts({"x": good, "y": good}, old, max_drop=0.4) == ["pass"] * 3
    found = verdicts({"x": good, "y": drawn(0)}, old, max_drop=0.4)
    assert found == ["inconclusive", "pass", "inconclusive"]
    found = verdicts({"x": good, "y": drawn(0)}, old, max_drop={"mean": 0.4, "x": 0.4})
    assert found == ["inconclusive", "pass"]
    for limits in ({"mean": 0.01, "x": 0.4, "y": 0.4}, {"mean": 0.01, "x": 0.4}):
        assert verdicts({"x": good, "y": good}, old, max_drop=limits)[:2] == [
            "inconclusive",
            "pass",
        ]


def test_the_mean_is_not_implied_where_the_drops_were_not_tested():
    # With confidence, each scenario can pass while the mean, which is sized otherwise, does not.
    gate, same = Thresholds(max_drop=0.3, confidence=0.9), {"x": [1] * 8, "y": [1] * 8}
    old, new = report(same, run_id="old"), stopped(same, gate)
    assert gate.check(new, old).checks == gate.check(report(same), old).checks


def test_new_cases_are_asked_before_a_drop_passes_and_do_not_dilute_it():
    gate, old = {"max_drop": {"x": 0.4}, "allow_changes": True}, [1] * N
    assert verdicts([*drawn(12), 1], old, **gate) == ["pass"]
    assert verdicts([*drawn(12), "unasked"], old, **gate) == ["inconclusive"]
    assert verdicts([*drawn(12), "unasked"], old, {"method": "draws@1"}, **gate) == ["pass"]
    assert verdicts([*drawn(22, 0, 30), "unasked"], [1] * 30, **gate) == ["fail"]
    assert verdicts({"x": drawn(12), "y": ["unasked"]}, old, **gate) == ["pass"]
    assert verdicts([*drawn(12), "unasked"], old, mean=0.6, **gate)[0] == "pass"
    assert verdicts(drawn(12), [result(id="gone")], {"method": "draws@1"}, **gate) == ["pass"]
    easy = [result(id=f"new{i}") for i in range(N)]
    kept = [result(given, id=str(i)) for i, given in enumerate(drawn(2))]
    assert verdicts([*easy, *kept], old, **gate) == ["inconclusive"]
    assert verdicts([*easy, *kept], [result(id="gone")], **gate) == ["inconclusive"]


def test_only_the_newer_method_pairs_by_what_is_asked():
    gate = {"max_drop": {"x": 0.2}, "allow_changes": True}
    old = [result(0.5, id=f"old{i}", fingerprint=str(i)) for i in range(N)]
    assert verdicts(drawn(12, 0.5), old, **gate) == ["pass"]
    by_id = {"options": {"method": "draws@1"}, **gate}
    assert verdicts(drawn(12, 0.5), old, **by_id) == ["inconclusive"]
    for changed in ({"fingerprint": "other"}, {"rubric": "other"}):
        assert verdicts(drawn(12, 0.5), [result(0.5, **changed)] * N, **by_id) == ["inconclusive"]


def test_a_reviewed_reply_that_comes_again_is_drawn_as_no_change():
    old = [reviewed(0, 1, reply_hash="A")] * N
    for most, verdict in [(0.4, "pass"), (0.01, "inconclusive")]:
        draws = rounds_to_pass([[0.5] * 2 * N], 0.3, RISK)
        for n, expected in [(draws - 1, "inconclusive"), (draws, verdict)]:
            new = [result(g, reply_hash=None if g == "unasked" else "A") for g in drawn(n, 0)]
            assert verdicts(new, old, max_drop={"x": most}) == [expected]


def test_a_reviewed_reply_counts_as_no_change_towards_a_fail_too():
    old = [reviewed(0, 1, reply_hash="A"), *[1] * 29]
    draws = rounds_to_fail([[0.5] * 2 + [0] * 58], 0.25, RISK)
    for n, verdict in [(draws - 1, "inconclusive"), (draws, "fail")]:
        new = [result(0, reply_hash="A"), *drawn(n - 2, 0, 29)]
        assert verdicts(new, old, max_drop={"x": 0.5}) == [verdict]


def test_the_older_method_keeps_the_credit_of_a_rule_that_is_still_there():
    gate = Thresholds(max_drop={"x": 0.2}, stop_risk=RISK)
    old = report([ruled(0)] * N, run_id="old")
    new = stopped([ruled(0)] * N, gate, old, "draws@1")
    assert replayed(gate, new, old).verdict == "pass"


def replayed(gate, new, old=None, made=True):
    """Return the one test of a report, having read all of its draws or none."""
    [[test]] = sequential_tests(gate, GatedResults(new, baseline=old), evidence_of(new)).values()
    test.advance(lambda _: made)
    return test


def test_a_drop_of_exactly_its_limit_passes_and_an_unchanged_score_is_expected():
    old = report([1] * 4, run_id="old")
    gate = Thresholds(max_drop={"x": 0})
    assert replayed(gate, stopped([1] * 4, gate, old), old).verdict == "pass"
    # The wealth would grow by 0.5 / 0.3 with each draw, and must reach 1 / (0.75 * 0.3).
    gate = Thresholds(max_drop={"x": 0.4}, stop_risk=RISK)
    assert replayed(gate, stopped([1] * 4, gate, old), old, made=False).draws_to_pass() == 3


def test_a_slice_that_was_asked_in_full_keeps_its_bounds_but_under_the_first_method():
    new = [*(result(score, slices=["s"]) for score in [1] * 6 + [None] * 6), "unasked"]
    for method, verdict in [("draws@1", "inconclusive"), ("rounds@1", "pass")]:
        options = {"method": method, "seats": (None,)}
        assert verdicts(new, None, options, scenarios={"x/s": 0.55}) == [verdict]


def test_a_stop_is_replayed_from_a_file_whatever_its_thresholds():
    gate = Thresholds(mean=0.6, metrics={"y/accuracy": (0.5, None)}, stop_risk=RISK)
    stopped({"x": drawn(12), "y": [1] * N}, gate).save("stopped.json")
    gate = gate.model_copy(update={"strict": True})
    assert stopped_on(dump_for_stop(gate), Report.load("stopped.json").provenance.early_stop)


def test_an_early_verdict_says_so():
    gate = Thresholds(mean=0.6, stop_risk=RISK)
    found = gate.check(stopped(drawn(12), gate))
    assert found.stopped_early
    assert "would pass the floor of 0.6, but for a risk of at most 0.3" in found.checks[0].reason


def test_under_confidence_both_goals_err_on_the_side_of_asking_more():
    assert _goals(lower_limit(0.5, 10, 0.9), 0.9, 10)[0] == 0.5 + 1e-9
    assert _goals(upper_limit(0.5, 10, 0.9), 0.9, 10)[1] == 0.5 - 2**-40


def test_added_tries_are_drawn_against_their_old_mean():
    gate = {"max_drop": {"x": 0.4}, "allow_changes": True}
    assert verdicts(tries(*drawn(12)), tries(1), **gate) == ["pass"]


def test_a_whole_instance_is_one_draw_where_grades_are_not_drawn_apart():
    whole, gate = {"seats": (None,)}, {"max_drop": {"x": 0.5}}
    draws = rounds_to_pass([[0.5] * N], 0.25, RISK)
    for n, verdict in [(2 * draws - 1, "inconclusive"), (2 * draws, "pass")]:
        assert verdicts(drawn(n), [1] * N, whole, **gate) == [verdict]


ABSTAINED = result(grades=[Grade(judge="a", abstained=True), Grade(judge="b", score=1)])


@pytest.mark.parametrize("given", [ABSTAINED, reviewed(0, 1)])
def test_a_draw_without_a_grade_of_its_own_is_worth_its_instances_score(given):
    instances = -(-rounds_to_pass([[1] * 2 * N], 0.7, RISK) // 2)
    for n, verdict in [(instances - 1, "inconclusive"), (instances, "pass")]:
        assert verdicts([given] * n + ["unasked"] * (N - n), mean=0.7)[0] == verdict


@pytest.mark.parametrize(
    ("given", "made"),
    [
        ((1, "unasked"), [True, False, False]),
        ((None, 1), [True] * 3),
        (None, [True] * 3),
        ("unasked", [False] * 3),
        (reviewed((1, "unasked"), 1), [True] * 3),
        (
            ABSTAINED | {"grades": [ABSTAINED["grades"][0], Grade(judge="b", asked=False)]},
            [False] * 3,
        ),
    ],
)
def test_which_draws_have_been_made(given, made):
    [one], stop = results([given]), EarlyStop(method="draws@1", thresholds={}, order={})
    assert [is_made(stop, one, judge) for judge in (0, 1, None)] == made
    released = stop.model_copy(update={"method": "rounds@1"})
    assert is_made(released, one, None) is (given != "unasked")


def test_a_mean_draws_from_each_scenario_by_the_weight_that_it_has_left():
    gate = Thresholds(mean=0.6, stop_risk=RISK)
    new = stopped({"x": [1] * 2, "y": [1] * 3}, gate, seats=(None,))
    [[test]] = sequential_tests(gate, GatedResults(new), evidence_of(new)).values()
    # Seed 0 gives 0.84, 0.76, 0.42 and 0.26, and x has 1/2, 3/5, 3/4 and 3/5 of what is left.
    assert [f"{draw.scenario}{draw.place}" for draw in test.draws] == ["y0", "y1", "x0", "x1", "y2"]
    # The wealth grows by 1 / 0.6 with each draw, and must reach 1 / (0.75 * 0.3).
    assert (test.position, test.draws_to_pass()) == (0, 3)
    assert verdicts({"x": drawn(8), "y": drawn(8)}, mean=0.6) == ["pass"]
    assert verdicts({"x": drawn(8, 0), "y": drawn(8, 0)}, mean=0.5) == ["fail"]


@pytest.mark.parametrize(("x", "y"), [(2, 20), (20, 2), (3, 9)])
def test_a_scenarios_chance_of_the_next_draw_is_its_share_of_the_weight_left(x, y):
    gate, rng, left = Thresholds(mean=0.6), random.Random(0), {"x": x, "y": y}
    for draw in replayed(gate, stopped({"x": [1] * x, "y": [1] * y}, gate, seats=(None,))).draws:
        share = left["x"] / x / (left["x"] / x + left["y"] / y)
        assert draw.scenario == ("x" if rng.random() < share else "y")
        left[draw.scenario] -= 1
    assert left == {"x": 0, "y": 0}


def test_a_stop_whose_record_is_damaged_settles_nothing():
    gate = Thresholds(mean=0.6, stop_risk=RISK)
    stop = stopped(drawn(12), gate).provenance.early_stop
    cut = stop.model_copy(update={"judges": {"x": stop.judges["x"][:14]}})
    with pytest.raises(ValueError, match="shorter"):
        gate.check(report(drawn(12), early_stop=cut))


def test_a_floor_over_judged_instances_alone_is_never_diluted():
    gate = Thresholds(mean=0.55, stop_risk=RISK, strict=True)
    assert gate.check(stopped([1] * 6 + [0] * 6 + ["unasked"] * 8, gate))


def test_cases_with_only_rules_are_no_draws_for_a_floor():
    gate = Thresholds(mean=0.5, stop_risk=RISK)
    assert gate.check(stopped([ruled()] * N + [1, "unasked", "unasked"], gate)).verdict == (
        "inconclusive"
    )


@pytest.mark.parametrize(
    ("judges", "seats"),
    [
        ([client("a"), client("b")], [0, 1]),
        ([client("a"), client("b"), client("c")], [0, 1, 2]),
        ([client("a"), client("b"), client("s", role="standby")], [0, 1]),
        ([client("a"), client("b"), client("t", role="tiebreak")], [None]),
        ([client("a", voter="a"), client("b", voter="a"), client("c")], [None]),
        ([client("a"), client("b"), client("c"), client("s", role="standby")], [None]),
    ],
)
def test_grades_are_drawn_apart_only_where_the_score_is_their_plain_mean(judges, seats):
    new = report({"x": [1, ruled()], "y": [ruled()]}, judges=judges)
    stop = new_stop(Thresholds(mean=0.5), new, None, random.Random(0))
    draws = [*zip(stop.order["x"], stop.judges["x"], strict=True)]
    assert sorted(draws) == [(key, seat) for key in "01" for seat in seats]
    assert (stop.order["y"], stop.judges["y"]) == (("0",), (None,))


@pytest.mark.parametrize(
    ("thresholds", "given", "paired"),
    [
        ({"max_drop": 0.1}, True, True),
        ({"max_drop": 0.1}, False, False),
        ({"max_drop": 0.1, "confidence": 0.9}, True, False),
        ({"mean": 0.5}, True, False),
    ],
)
def test_a_stop_is_paired_only_for_a_drop_without_confidence(thresholds, given, paired):
    gate, old = Thresholds(**thresholds), report([1], run_id="old") if given else None
    stop, other = (new_stop(gate, report([1]), old, random.Random(seed)) for seed in (0, 1))
    assert (stop.method, bool(stop.baseline_hash)) == (f"draws@{1 + paired}", paired)
    assert stop.seed != other.seed
    assert stop.thresholds == dump_for_stop(
        Thresholds(**thresholds, strict=True, accept={"ungated": "Known."})
    )


@pytest.mark.parametrize(
    ("thresholds", "paired", "in_full"),
    [
        ({"mean": 0.5}, False, "x+case z"),
        ({"mean": 1}, False, "x x+case y z"),
        ({"scenarios": {"x/s": 1, "y": 1, "x+case": 0.5}}, False, "y z"),
        ({"mean": 0.5, "metrics": {"y/accuracy": (0.5, 1)}}, False, "x+case y z"),
        ({"mean": 0.5, "metrics": {"x+case/drop": (-1, 0.5)}}, False, "x x+case z"),
        ({"max_drop": 0.5}, True, "z"),
        ({"max_drop": {"x": 0.5}, "scenarios": {"y": 0.5}}, False, "x x+case z"),
    ],
)
def test_which_scenarios_must_be_asked_in_full(thresholds, paired, in_full):
    scenarios = {
        "x": [result(slices=["s"]), ruled()],
        "x+case": [1],
        "y": [ruled(rubric="r")],
        "z": [ruled()],
    }
    gate, old = Thresholds(**thresholds), report(scenarios, run_id="old")
    gated = GatedResults(stopped(scenarios, gate, old if paired else None), baseline=old)
    reasons = needed_in_full(gate, gated)
    assert sorted(name for name in reasons if reasons[name]) == in_full.split()


def test_which_instances_are_never_skipped():
    new = {"x": [1, result(must_score=0), ruled(), 1], "y": [1, ruled()], "z": [1, 1, ruled()]}
    gated = GatedResults(report(new), baseline=report(new | {"x": new["x"][:3]}))
    assert [f"{name}/{r.id}" for name, r in never_skipped(gated)] == ["x/1", "x/3"]
