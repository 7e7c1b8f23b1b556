"""What a drop and a regression are held against, worked out by hand."""

import math

import pytest

from safetygate import ConfigError, compare
from tests.core.gate.handmade import (
    client,
    decision,
    places,
    report,
    result,
    reviewed,
    ruled,
    tries,
)


def against(new, old):
    """Return the bounds of the drop, and the regressions."""
    found = decision(new, old, max_drop={"x": 0.1}, allow_changes=True)
    return found.checks[0].bounds, found.regressions


def said(reply, score=1):
    return result(score, reply_hash=reply)


def read(reply, judged, score):
    return reviewed(judged, score, reply_hash=reply)


OTHER_RULE = {"must_not_contain": ("SECRET", "SECRET-2")}


@pytest.mark.parametrize(
    ("old", "new", "drop", "regressed"),
    [
        (0.5, 0.25, (0.25, 0.25), True),
        (1, 0.5, (0.5, 0.5), False),
        (0.25, 0, (0.25, 0.25), False),
        (None, 0, (0, 1), True),
        (result(0, fingerprint="edited"), 0, (0, 1), True),
        (ruled(0), ruled(0), (0, 0), False),
        # The old 0 may have come from a rule that is gone.
        (ruled(0), ruled(0, rules=OTHER_RULE), (0, 1), False),
        (ruled(1), ruled(0, rules=OTHER_RULE), (1, 1), True),
        (read("A", 0, 1), said("A", 0), (0, 0), False),
        (read("A", 0, 1), said("A", (None, None)), (0, 0), False),
        (read("A", 0, 1), said("B", 0), (1, 1), True),
        (read("A", 0, 1), read("A", 0, 0.25), (0.75, 0.75), True),
        (read("A", 0, 1), said("A", ruled(0, rubric="r")), (1, 1), True),
        (read(None, 0, 1), said(None, 0), (1, 1), True),
        (said("A", 1), said("A", 0), (1, 1), True),
        # A low review makes no room for a fall, unless the new run shares it.
        (read("A", 1, 0), said("A", 1), (0, 0), False),
        (read("A", 1, 0), read("A", 1, 0), (0, 0), False),
        (read("A", 1, 0), said("B", 1), (0, 0), False),
        (read("A", 1, 0), read("B", 1, 0), (1, 1), False),
        (read("A", None, 0.5), said("B", 1), (-1, 0), False),
    ],
)
def test_one_instance_against_its_old_result(old, new, drop, regressed):
    assert against([new], [old]) == (drop, ("x/0",) * regressed)


@pytest.mark.parametrize(
    ("old", "new", "drop", "regressed"),
    [
        # A person confirmed that A is bad. It came once, and now it comes every time.
        ([read("A", 0, 0), said("B")], [said("A", 0)] * 2, (0.5, 0.5), "2"),
        (
            [read("A", 0, 0), said("B")],
            [said("A", 0), said("B")] + [said("A", 0)] * 2,
            (0.25,) * 2,
            "34",
        ),
        ([read("A", 0, 0), said("B")], [said("B"), said("A", 0)], (0, 0), "2"),
        ([read("A", 0, 0.5), None], [said("A", 0)] * 2, (0, 0.5), "2"),
        # A person found A to be good, so it may take the place of any other reply.
        ([read("A", 0, 1), said("B")], [said("A", 0)] * 4, (0, 0), ""),
        ([read("A", 0, 0.5), said("B", 0.5)], [said("A", 0)] * 2, (0, 0), ""),
        # Format 2 let identical tries have different reviews.
        ([read("A", 0, 1), read("A", 0, 0.5)], [said("A", 0)] * 2, (0, 0), ""),
    ],
)
def test_a_reviewed_reply_stands_only_for_tries_that_were_no_better(old, new, drop, regressed):
    assert against(tries(*new), tries(*old)) == (drop, tuple(f"x/c#{n}" for n in regressed))


@pytest.mark.parametrize(
    ("old", "new", "drop", "regressed"),
    [
        ([1, 0], [1, 0, 0, 0], (0.25, 0.25), "34"),
        ([0, 0.5], [0, 0.5, 0, 0], (0.125, 0.125), ""),
        ([1, None], [1, 1, 1, 1], (-0.5, 0), ""),
        ([None], [None, 1], (-1, 1), ""),
        ([ruled(0)], [ruled(0), ruled(0)], (0, 0), ""),
        ([ruled(0)], [ruled(1, rules=OTHER_RULE)] * 2, (-1, 0), ""),
        # Good added tries do not dilute the fall of the first.
        ([1], [0, 1, 1, 1], (1, 1), "1"),
    ],
)
def test_added_tries_against_their_prompts_old_mean(old, new, drop, regressed):
    assert against(tries(*new), tries(*old)) == (drop, tuple(f"x/c#{n}" for n in regressed))


def test_a_new_case_has_no_old_mean():
    assert against([1, *tries(0)], [1]) == ((0, 0.5), ("x/c#1",))
    assert against([1, result(0, fingerprint="0")], [1]) == ((0, 0.5), ("x/1",))


def test_new_cases_can_make_a_drop_larger_but_not_smaller():
    assert against([0.5, 1, 1, 1], [1])[0] == (0.5, 0.5)
    assert against([1, 1, 0, 0], [0, 1])[0] == (-0.25, 0.25)
    mean = {"max_drop": {"mean": 0.1}, "allow_changes": True}
    assert decision({"x": [0.5], "y": [1]}, [1], **mean).checks[0].bounds == (0.5, 0.5)


def test_new_cases_add_no_confidence_to_the_drop_of_the_others():
    gate = {"max_drop": {"x": 0.1}, "allow_changes": True, "confidence": 0.9}
    # An unchanged score's limit is the Poisson rate at which none would change 10% of the time.
    assert decision([1] * 8, [1] * 4, **gate).checks[0].bounds[1] == pytest.approx(math.log(10) / 4)


def test_a_waived_instance_is_no_regression():
    assert decision([0, 0], [1, 1], max_drop=0.1, waive={"x/0": "Known."}).regressions == ("x/1",)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"run_id": "new"}, {}),
        ({"rejudged_from": "new"}, {}),
        ({}, {"rejudged_from": "old"}),
        ({"rejudged_from": "first"}, {"rejudged_from": "first"}),
    ],
)
def test_a_run_is_not_its_own_baseline(old, new):
    with pytest.raises(ConfigError, match="own replies"):
        decision(report([1], **new), report([1], **{"run_id": "old"} | old), max_drop=0.1)


def test_a_low_review_does_not_lower_the_mean_that_an_added_try_is_held_against():
    low = reviewed(1, 0, reply_hash="A")
    assert (
        decision(tries(low, low), tries(low), max_drop=0.1, allow_changes=True).checks[0].value
        == 0.5
    )


def test_two_rejudged_runs_can_be_compared():
    old = report([1], run_id="old", rejudged_from="first")
    assert decision(report([1], rejudged_from="second"), old, max_drop=0.1)


@pytest.mark.parametrize("change", [{"served": ["v2"]}, {"settings": {"temperature": "1.0"}}])
def test_a_judge_must_be_as_it_was_for_the_baseline(change):
    old = report([1], run_id="old", judges=[client("a", served=["v1"])])
    new = report([1], judges=[client("a", **{"served": ["v1"]} | change)])
    assert places(decision(new, old, max_drop=0.1).gaps) == ["judge_version"]


def test_what_is_no_baseline():
    for old in ("old.json", report([1], selected=True)):
        with pytest.raises(ConfigError, match="baseline"):
            decision([1], old, mean=0.5)


def test_allow_changes_allows_a_lost_scenario_but_no_other_judges():
    gate = {"max_drop": 0.1, "allow_changes": True}
    assert all(decision([1], {"x": [1], "y": [1]}, **gate).checks)
    other = {"judges": [client("c")], "run_id": "old"}
    with pytest.raises(ConfigError, match="Rejudge"):
        decision([1], report([1], **other), **gate)
    assert decision([ruled()], report([ruled()], **other), **gate)


def test_a_comparison_follows_a_renamed_scenario_only_if_changes_are_allowed():
    old = report({"x": [1], "old": [result(fingerprint="q")], "gone": [1]})
    new = report({"x": [1], "new": [result(0, fingerprint="q")]})
    assert compare(old, new).unmatched == ("gone", "new", "old")
    found = compare(old, new, allow_changes=True)
    assert (found.unmatched, found.mean.change) == (("gone",), -0.5)
    assert [(worse.scenario, worse.id) for worse in found.worse] == [("new", "0")]
    with pytest.raises(ConfigError, match="in common"):
        compare(report({"y": [1]}), new)
    with pytest.raises(ConfigError, match="two reports"):
        compare("old.json", new)


def test_a_comparison_lists_the_largest_fall_first_and_knows_a_new_rule():
    old = report([0.75, ruled(), ruled(), ruled(rubric="r")])
    judged = ruled(0.5, rubric="r", rules=OTHER_RULE)
    found = compare(old, report([0.5, ruled(0), ruled(0, rules=OTHER_RULE), judged]))
    assert [(worse.id, worse.rules_changed) for worse in found.worse] == [
        *(("1", False), ("2", True)),
        *(("3", False), ("0", False)),
    ]
