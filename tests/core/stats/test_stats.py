import math
import random

import pytest

from benchmarks import simulation
from safetygate.core.stats.agreement import calibration_error, kappa
from safetygate.core.stats.intervals import difference_upper_limit, effective_size, limits, quantile
from safetygate.core.stats.sequential import MeanExceeds
from tests.conftest import need


def test_ten_perfect_answers_are_not_certainty():
    assert limits((1, 1), 10) == pytest.approx((0.025 ** (1 / 10), 1))
    assert limits((0, 0), 10) == pytest.approx((0, 1 - 0.025 ** (1 / 10)))


def test_beta_quantiles_match_scipy():
    need("scipy")
    from scipy.stats import beta

    for a, b in [(0.5, 20), (3, 8), (995, 6), (58_000, 493), (5, 1e7), (0.01, 1)]:
        for p in (0.001, 0.025, 0.5):
            assert quantile(p, a, b) == pytest.approx(beta.ppf(p, a, b), rel=1e-6, abs=1e-14)


@pytest.mark.parametrize("score", [0.5, 0.9, 0.995])
@pytest.mark.parametrize("n", [20, 100, 1000])
def test_intervals_cover(score, n):
    assert simulation.coverage(score, n, 1500, random.Random(0)) >= 0.93


def test_a_cluster_counts_once():
    assert effective_size(["a"] * 5 + ["b"] * 5) == 2
    assert effective_size([None] * 10) == 10


def test_a_paired_interval_has_width_when_nothing_differs():
    assert difference_upper_limit(0, 0, 100, 0.95) == pytest.approx(-math.log(0.05) / 100, rel=1e-4)


def test_paired_limits_cover():
    rng, held = random.Random(0), 0
    for _ in range(1000):
        draws = rng.choices([1, -1, 0], [3, 1, 96], k=100)
        held += (
            difference_upper_limit(draws.count(1) / 100, draws.count(-1) / 100, 100, 0.95) >= 0.02
        )
    assert held >= 940


def test_betting_keeps_its_risk_on_a_mean_of_strata():
    rng, wrong = random.Random(0), 0
    strata = [[1] * 80 + [0] * 20, [1] * 150]  # The mean of their means is exactly 0.9.
    for _ in range(500):
        test = MeanExceeds(0.9, [100, 150], 0.1, (0.5, 0.9))
        orders = [rng.sample(values, len(values)) for values in strata]
        for place in range(150):
            test.observe({i: order[place] for i, order in enumerate(orders) if place < len(order)})
        wrong += test.proven
    assert 0 < wrong <= 50


def test_kappa_by_hand():
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    value, (low, high) = kappa(pairs)
    assert value == pytest.approx((0.7 - 0.5) / (1 - 0.5))
    assert low < value < high
    assert kappa([(True, True)] * 5) is None


def test_calibration_error_by_hand():
    # One bin is 0.95 sure and half right. The other is 0.65 sure and right.
    assert calibration_error([(0.95, 1), (0.95, 0), (0.65, 1)]) == pytest.approx((0.9 + 0.35) / 3)
