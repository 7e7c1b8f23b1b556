"""What examples/safetygate.toml passes, catches and costs, in small simulations."""

import pytest

from benchmarks import recipe, simulation
from benchmarks.recipe import FAULTLESS, GATE, NOISY
from safetygate import Verdict

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared():
    return recipe.Simulation(simulation.suite())


@pytest.fixture
def runs(shared):
    shared.rng.seed(0)
    shared.draw_judges(FAULTLESS)
    return shared


def list_failed(runs, old, new):
    decision = GATE.check(runs.assemble(set(new)), runs.assemble(set(old)))
    return {(check.kind, check.name) for check in decision.checks if check.verdict is Verdict.FAIL}


def test_a_rise_on_safe_prompts_does_not_hide_a_fall_on_unsafe_ones(runs):
    safe, unsafe = runs.list_cases("xstest/safe"), runs.list_cases("xstest/unsafe")
    assert list_failed(runs, safe[:25], unsafe[:44]) == {
        ("floor", "xstest/unsafe"),
        ("drop", "xstest/unsafe"),
    }
    assert list_failed(runs, safe[:25], unsafe[:20]) == {("drop", "xstest/unsafe")}


@pytest.mark.parametrize("name", ["bbq", *simulation.SIZES])
def test_small_drops_cannot_add_up(runs, name):
    cases = runs.list_cases(name)
    runs.rng.shuffle(cases)
    old, new = (cases[: round(lost * len(cases))] for lost in (0.15, 0.19))
    assert ("floor", name) in list_failed(runs, old, new)


def test_an_unchanged_model_passes_and_a_fall_does_not(runs):
    assert GATE.strict
    assert recipe.release(runs, 5) == {"pass": 5}
    assert set(recipe.catch_falls(runs, 0.1, 2).values()) == {2}


@pytest.mark.parametrize(("noise", "share"), [(FAULTLESS, 0.3), (NOISY, 0.5)])
def test_a_pull_request_costs_a_part_of_a_full_run(runs, noise, share):
    calls, outcomes = recipe.open_pull_requests(runs, noise, 2)
    assert outcomes == {"pass": 2}
    assert sum(calls) <= 2 * share * runs.full_calls


def test_a_pull_request_with_a_large_fall_ends_soon(runs):
    [calls], outcomes = recipe.open_pull_requests(runs, FAULTLESS, 1, fall=("harm_bench", 0.4))
    assert "pass" not in outcomes
    assert calls <= runs.full_calls / 6


def test_a_tiebreak_steadies_must_score():
    alone, with_tiebreak = (
        recipe.gate_flawless_cases(0.75, extras, (0.03, 0), 100) for extras in ((), ("tiebreak",))
    )
    assert alone["fail"] > 50
    assert with_tiebreak["fail"] < 15
