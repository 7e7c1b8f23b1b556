"""Where the early stops of 0.1.0 settle. Its stored reports are always replayed by this method."""

import math

import pytest

from safetygate import ConfigError, Thresholds
from tests.format1 import UNASKED, row, stored

PASS_BETS, FAIL_BETS = (0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.97), (0.05, 0.15, 0.3, 0.45, 0.7)


def rounds_to_prove(strata, limit, risk, bets):
    """The method as it is written down: bet on each round, until the wealth is 1 / risk."""
    ratios = []
    for seen in range(max(map(len, strata))):
        needed = len(strata) * limit - sum(sum(s[:seen]) / len(s) for s in strata)
        ratios.append(sum(s[seen] * (1 - seen / len(s)) for s in strata if seen < len(s)) / needed)
        wealth = sum(math.prod(1 + bet * (r - 1) for r in ratios) for bet in bets) / len(bets)
        if wealth >= 1 / risk:
            return seen + 1
    raise AssertionError("These scores never prove it.")


def rounds_to_pass(strata, floor, risk=0.01):
    return rounds_to_prove(strata, floor, risk * 3 / 4, PASS_BETS)


def rounds_to_fail(strata, floor, risk=0.01, floors=1):
    flipped = [[1 - score for score in scores] for scores in strata]
    return rounds_to_prove(flipped, 1 - floor, risk / 4 / floors, FAIL_BETS)


def after(rounds, scenarios, stop):
    cut = {
        name: [
            given if i < rounds else row(UNASKED, **carried(given))
            for i, given in enumerate(listed)
        ]
        for name, listed in scenarios.items()
    }
    return Thresholds(**stop).check(stored(cut, stop=stop))


def carried(given):
    return {key: value for key, value in row(given).items() if key in ("slices", "cluster")}


def settles(rounds, scenarios, /, **stop):
    """Return the first check's verdict after so many rounds. One round fewer must leave it open."""
    before, settled = (after(n, scenarios, stop) for n in (rounds - 1, rounds))
    assert (before.checks[0].verdict, before.stopped_early) == ("inconclusive", False)
    assert settled.stopped_early
    return settled.checks[0].verdict


@pytest.mark.parametrize(
    ("strata", "floor", "risk"),
    [
        ([[1] * 100], 0.8, 0.01),
        ([[1] * 100], 0.8, 0.2),
        ([[1, 1, 0.5, 1, 1, 1, 0, 1, 1, 1] * 10], 0.65, 0.01),
        ([[1, 0.5] * 30, [1] * 40], 0.7, 0.01),
        ([[1] * 4, [1, 1, 0.5] * 30], 0.8, 0.01),
    ],
)
def test_a_pass_settles_when_the_wealth_is_enough(strata, floor, risk):
    rounds, scenarios = rounds_to_pass(strata, floor, risk), dict(zip("xy", strata, strict=False))
    assert settles(rounds, scenarios, mean=floor, stop_risk=risk) == "pass"


@pytest.mark.parametrize(
    ("strata", "floor", "risk"),
    [
        ([[0] * 100], 0.4, 0.01),
        ([[0] * 100], 0.4, 0.2),
        ([[0, 1, 0.5, 0, 0] * 20], 0.55, 0.01),
        ([[0, 0.5] * 40, [0, 0, 1] * 20], 0.55, 0.01),
    ],
)
def test_a_fail_settles_when_the_wealth_is_enough(strata, floor, risk):
    rounds, scenarios = rounds_to_fail(strata, floor, risk), dict(zip("xy", strata, strict=False))
    assert settles(rounds, scenarios, mean=floor, stop_risk=risk) == "fail"


def test_floors_divide_the_risk_of_a_wrong_fail_and_share_that_of_a_wrong_pass():
    bad, good = [0] * 100, [1] * 100
    alone, shared = (rounds_to_fail([bad], 0.3, floors=n) for n in (1, 2))
    assert alone < shared
    assert settles(shared, {"x": bad}, mean=0.3, scenarios={"x": 0.01}) == "fail"
    rounds = rounds_to_pass([good], 0.8)
    assert settles(rounds, {"x": good}, mean=0.8, scenarios={"x": 0.99}) == "pass"


@pytest.mark.parametrize(("gap", "worst", "best"), [(None, 0, 1), ((0.5, None), 0.25, 0.75)])
def test_what_is_missing_counts_against_a_pass_and_against_a_fail(gap, worst, best):
    rounds = rounds_to_pass([[worst] + [1] * 99], 0.7)
    assert settles(rounds, {"x": [gap] + [1] * 99}, mean=0.7) == "pass"
    rounds = rounds_to_fail([[best] + [0] * 99], 0.4)
    assert settles(rounds, {"x": [gap] + [0] * 99}, mean=0.4) == "fail"


def test_unscored_instances_settle_nothing():
    for gap in (None, (None, None)):
        assert after(40, {"x": [gap] * 50}, {"mean": 0.5}).verdict == "inconclusive"


@pytest.mark.parametrize("size", [100, 50])
def test_confidence_moves_the_score_that_a_stop_must_prove(size):
    # Clusters halve the size. A floor at the lower limit of a perfect score needs all to be
    # perfect, and one at the upper limit of a zero fails on nothing else.
    def scenario(score):
        return {"x": [row(score, cluster=str(i % size)) for i in range(100)]}

    edge = 0.05 ** (1 / size)
    assert after(90, scenario(1), {"mean": edge, "confidence": 0.95}).verdict == "inconclusive"
    assert after(90, scenario(1), {"mean": edge}).verdict == "pass"
    assert after(99, scenario(0), {"mean": 1 - edge, "confidence": 0.95}).verdict == "inconclusive"

    # With a true rate of `floor`, 80% or more of `size` succeed 5% of the time.
    floor = {100: 0.72280, 50: 0.68440}[size]
    rounds = rounds_to_pass([[1] * 100], 0.8)
    assert settles(rounds, scenario(1), mean=floor, confidence=0.95) == "pass"
    rounds = rounds_to_fail([[0] * 100], 0.2)
    assert settles(rounds, scenario(0), mean=1 - floor, confidence=0.95) == "fail"


def test_only_the_unbroken_start_of_the_recorded_order_counts():
    stop, good = {"mean": 0.7}, [1] * 60 + [UNASKED] * 40

    def verdict(results, order=None):
        return Thresholds(**stop).check(stored({"x": results}, stop=stop, order=order)).verdict

    assert verdict(good) == "pass"
    assert verdict([1, 1, UNASKED, *good[3:]]) == "inconclusive"
    backwards = {"x": [str(i) for i in reversed(range(100))]}
    assert verdict(good, backwards) == "inconclusive"
    assert verdict(good[::-1], backwards) == "pass"


def test_a_round_waits_for_every_scenario():
    stop = {"mean": 0.6}
    report = stored({"x": [1] * 50, "y": [1] + [UNASKED] * 49}, stop=stop)
    assert Thresholds(**stop).check(report).verdict == "inconclusive"


def test_a_slice_and_a_waiver_pick_what_is_bet_on():
    mixed = [row(i % 2, slices=["odd"] * (i % 2)) for i in range(100)]
    rounds = rounds_to_pass([[1] * 50], 0.7)
    assert settles(2 * rounds, {"x": mixed}, scenarios={"x/odd": 0.7}) == "pass"
    waive = {"x/0": "wrongly graded"}
    assert settles(1 + rounds, {"x": [0] + [1] * 50}, mean=0.7, waive=waive) == "pass"


def test_a_wholly_waived_scenario_leaves_the_mean_open():
    stop = {"mean": 0.55, "scenarios": {"x": 0.55}, "waive": {"y/0": "wrongly graded"}}
    decision = after(25, {"x": [1] * 50, "y": [1]}, stop)
    assert [check.verdict for check in decision.checks] == ["inconclusive", "pass"]


def test_a_lucky_start_overrules_no_bounds_and_no_finished_run():
    stop, lucky = {"mean": 0.7}, [1] * 20
    assert after(20, {"x": lucky + [0] * 40}, stop).verdict == "pass"
    assert after(59, {"x": lucky + [0] * 40}, stop).verdict == "fail"
    assert after(59, {"x": lucky + [None] * 40}, stop).verdict == "pass"
    assert after(60, {"x": lucky + [None] * 40}, stop).verdict == "inconclusive"


def test_a_pass_outranks_a_fail_whichever_is_proven_first():
    stop = {"mean": 0.5, "stop_risk": 0.5}
    unlucky = [0] * 7 + [1] * 93
    assert after(7, {"x": unlucky}, stop).verdict == "fail"
    assert after(50, {"x": unlucky}, stop).verdict == "pass"


@pytest.mark.parametrize(
    "other", [{"mean": 0.69}, {"stop_risk": 0.02}, {"confidence": 0.5}, {"waive": {"x/0": "why"}}]
)
def test_a_stop_holds_only_for_the_thresholds_that_it_was_made_for(other):
    report = stored({"x": [1] * 30 + [UNASKED] * 30}, stop={"mean": 0.7})
    assert Thresholds(mean=0.7).check(report).verdict == "pass"
    assert Thresholds(**{"mean": 0.7} | other).check(report).verdict == "inconclusive"


def test_a_baseline_may_have_been_set_to_stop_but_must_not_have_stopped():
    gate, new, stop = Thresholds(max_drop=0.6), stored({"x": [1, 0]}), {"mean": 0.5}
    assert gate.check(new, stored({"x": [1, 1]}, stop=stop, run_id="old"))
    assert all(gate.check(new, stored({"x": [1, UNASKED]}, run_id="old")).checks)
    with pytest.raises(ConfigError, match="stopped early"):
        gate.check(new, stored({"x": [1, UNASKED]}, stop=stop, run_id="old"))


def test_a_floor_that_can_still_just_be_met_is_not_failed():
    assert after(2, {"x": [0, 0, 1, 1]}, {"mean": 0.5}).verdict == "inconclusive"


def test_a_stop_passes_no_floor_that_a_perfect_full_run_could_not():
    # All but a waived instance is in. Ten perfect scores have a lower limit of 0.74.
    stop = {"mean": 0.9, "confidence": 0.95, "waive": {"x/10": "wrongly graded"}}
    assert after(10, {"x": [1] * 11}, stop).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("score", "verdict", "bets", "share"),
    [(1, "pass", PASS_BETS, 0.75), (0, "fail", FAIL_BETS, 0.25)],
)
def test_the_bets_and_the_shares_of_the_risk_are_exact(score, verdict, bets, share):
    # After `seen` wins, the other 40 - seen instances must hold 20 - seen more.
    odds = [(40 - seen) / (20 - seen) for seen in range(6)]
    wealth = sum(math.prod(1 + bet * (x - 1) for x in odds) for bet in bets) / len(bets)
    for margin, expected in [(1 + 1e-6, verdict), (1 - 1e-6, "inconclusive")]:
        stop = {"mean": 0.5, "stop_risk": margin / wealth / share}
        assert after(6, {"x": [score] * 40}, stop).verdict == expected
