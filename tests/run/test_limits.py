"""The statistics behind the gate, against sums that can be done by hand."""

import math

import pytest
from pytest import approx  # noqa: PT013

from safetygate.core.stats.agreement import calibration_error, kappa
from safetygate.core.stats.intervals import (
    difference_upper_limit,
    effective_size,
    limits,
    lower_limit,
    quantile,
    size_of_mean,
    upper_limit,
)
from safetygate.core.stats.sequential import MeanExceeds


def chance_of_at_least(k, n, rate):
    return math.fsum(math.comb(n, i) * rate**i * (1 - rate) ** (n - i) for i in range(k, n + 1))


def test_a_limit_is_the_rate_at_which_the_count_is_just_that_unlikely():
    for k, n in [(1, 1), (1, 2), (1, 30), (3, 7), (20, 40), (39, 40), (200, 400), (990, 1000)]:
        for confidence in (0.6, 0.95, 0.9999):
            low = lower_limit(k / n, n, confidence)
            assert chance_of_at_least(k, n, low) == approx(1 - confidence, rel=1e-8)
            assert upper_limit(1 - k / n, n, confidence) == approx(1 - low, abs=1e-12)


def test_beta_quantiles_that_have_a_closed_form():
    for p in (1e-6, 0.05, 0.5, 0.99):
        assert quantile(p, 0.5, 0.5) == approx(math.sin(p * math.pi / 2) ** 2, rel=1e-9)
        for a in (0.1, 2.5, 5000):
            assert quantile(p, a, 1) == approx(p ** (1 / a), rel=1e-9, abs=1e-14)
        for b in (2.5, 1e5):
            assert quantile(p, 1, b) == approx(-math.expm1(math.log1p(-p) / b), rel=1e-7)


def test_no_evidence_leaves_the_limits_wide_open():
    assert limits((1, 1), 0) == limits((0, 1), 50) == (0, 1)
    assert limits((1e-7, 1 - 1e-7), 1) == approx((0, 1), abs=1e-12)


def test_sizes():
    assert size_of_mean([100, 10, 40]) == 30
    assert effective_size(["a", "a", "a", "b", None]) == 25 / (9 + 1 + 1)
    assert effective_size([]) == 0


def test_a_paired_limit_joins_two_poisson_limits():
    # One-sided at 95%, a count of 5 has the upper limit 10.5130, and 2 the lower limit 0.35536.
    expected = (5 - 2 + math.hypot(10.5130 - 5, 2 - 0.35536)) / 100
    assert difference_upper_limit(0.05, 0.02, 100, 0.95) == approx(expected, abs=1e-6)
    assert difference_upper_limit(1, 0, 2, 0.95) == 1


def proofs(test, rounds):
    found = [test.proven]
    for draws in rounds:
        test.observe(draws)
        found.append(test.proven)
    return found


def test_a_bet_is_proven_when_its_wealth_reaches_one_over_the_risk():
    # Half the wealth is staked at odds of 2, which makes it 1.5, and a loss takes nothing back.
    assert proofs(MeanExceeds(0.5, [8], 1 / 1.5, [0.5]), [{0: 1}, {0: 0}]) == [False, True, True]
    assert proofs(MeanExceeds(0.5, [8], 1 / 1.51, [0.5]), [{0: 1}]) == [False, False]


def test_a_mean_is_proven_without_a_bet_once_what_was_seen_exceeds_it():
    rounds = [{0: 1}, {0: 1}, {0: 0}, {0: 0.5}]
    assert proofs(MeanExceeds(0.5, [4], 1e-9, [0.5]), rounds) == [False] * 4 + [True]


def test_kappas_interval_and_its_ends():
    agreed = [(True, True)] * 2 + [(False, False)] * 6
    chance = 0.25**2 + 0.75**2
    value, interval = kappa(agreed)
    assert (value, *interval) == approx((1, (0.025 ** (1 / 8) - chance) / (1 - chance), 1))
    value, (low, _) = kappa([(True, False), (False, True)])
    assert (value, low) == (-1, -1)
    assert kappa([(True, True), (True, False), (False, False), (False, False)])[0] == 0.5
    assert kappa([(True, False), (False, True), (True, True), (True, True)])[1][0] == -1
    assert kappa([]) is kappa([(False, False)]) is None


@pytest.mark.parametrize(
    ("right", "wrong", "same_bin"),
    [(0.9, 1, True), (0.8, 0.9, False), (0.8, 0.89, True), (0.9 - 1e-12, 0.95, True)],
)
def test_calibration_has_ten_bins(right, wrong, same_bin):
    expected = wrong - (1 - right) if same_bin else wrong + (1 - right)
    assert calibration_error([(right, 1), (wrong, 0)]) == approx(expected / 2)
