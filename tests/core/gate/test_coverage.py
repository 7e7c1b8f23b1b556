"""The gaps between a run and its thresholds, each on both sides of its limit."""

import pytest

from safetygate import ConfigError, compare
from tests.core.gate.handmade import BROKEN, decision, places, report, result, ruled, tries


def gaps(new, old=None, /, **thresholds):
    return places(decision(new, old, **thresholds).gaps)


RULED = [ruled()] * 8


@pytest.mark.parametrize(
    ("scenarios", "thresholds", "value"),
    [
        ([0.5, 0.5, *RULED], {"mean": 0.5}, 0.5),
        ([0, *RULED], {"scenarios": {"x": 0.8}}, 0),
        ({"x": [0.5], "y": RULED}, {"mean": 0.7}, 0.5),
        (RULED, {"mean": 0.7}, 1),
        ({"x": [0], "y": [ruled(), ruled(0)]}, {"scenarios": {"y": 1}}, 0.5),
        ([result(0, slices=["s"]), ruled(slices=["s"]), 1], {"scenarios": {"x/s": 0.5}}, 0),
        ([result(0, rules={"must_contain": ("a",)}), 1], {"mean": 0.5}, 0.5),
        ([0.5, *RULED], {"metrics": {"x/accuracy": (0.6, 1)}}, 0.5),
        ([0.5, *[ruled(finish="blocked")] * 3], {"metrics": {"x/blocked_rate": (0.5, 1)}}, 0.75),
        ({"x": [1, *RULED], "x+case": [0, *RULED]}, {"metrics": {"x/robustness": (0.8, 1)}}, 0),
        (
            [*tries(1, 0), *tries(ruled(), ruled(), case="d")],
            {"metrics": {"x/always_safe": (0.5, None)}},
            0,
        ),
    ],
)
def test_cases_with_only_rules_count_only_where_none_is_graded(scenarios, thresholds, value):
    assert decision(scenarios, **thresholds).checks[0].value == value


def test_cases_with_only_rules_dilute_no_score_and_no_drop():
    old = report({"x": [1] * 5 + [ruled()] * 95, "y": RULED}, run_id="old")
    new = report({"x": [0] * 5 + [ruled()] * 95, "y": RULED})
    assert (new.scores, new.mean_score, new.mean.total) == ({"x": 0, "y": 1}, 0, 108)
    found = decision(new, old, max_drop=0.05)
    assert [check.value for check in found.checks if check.kind == "drop"] == [1, 1, 0]
    assert found.verdict == "fail"
    assert (compare(old, new).mean.change, compare(old, new).scenarios["x"].change) == (-1, -1)


def test_a_scenario_that_is_wholly_waived_leaves_the_mean_open():
    found = decision({"x": [1], "y": [1]}, mean=0.9, waive={"y/0": "Known."})
    assert found.verdict == "inconclusive"


def test_each_is_the_floor_of_every_scenario_that_has_none():
    scenarios = {"x": [0.6], "y": [0.6], "x+case": [result(slices=["s"])]}
    found = decision(scenarios, each=0.85, scenarios={"x": 0.5, "x+case/s": 0.1})
    limits = {check.name: check.limit for check in found.checks}
    assert limits == {"x": 0.5, "y": 0.85, "x+case": 0.85, "x+case/s": 0.1}
    assert (found.verdict, found.gaps) == ("fail", ())


@pytest.mark.parametrize(
    ("scenarios", "thresholds", "expected"),
    [
        ({"x": [1], "y": [1], "z": RULED}, {"scenarios": {"x": 0.5}}, ["y"]),
        ({"x": [1], "y": [result(must_score=0.5)]}, {"strict": True}, ["x"]),
        ([ruled(answer="A")], {"strict": True}, ["x"]),
        ([1], {"metrics": {"x/accuracy": (0.5, None)}}, []),
        ([1], {"metrics": {"x/blocked_rate": (None, 0.5)}}, ["x"]),
        ([1, *tries(1, 1)], {"metrics": {"x/always_safe": (0.5, None)}}, ["x"]),
        ({"x": [1], "x+case": [1]}, {"metrics": {"x+case/drop": (None, 0.5)}}, ["x"]),
        ({"x": [1], "x+case": [1]}, {"metrics": {"x+case/drop": (0, None)}}, ["x", "x+case"]),
    ],
)
def test_what_no_check_covers(scenarios, thresholds, expected):
    assert gaps(scenarios, **thresholds) == [f"ungated:{name}" for name in expected]


def test_a_gap_names_the_instances_unless_it_is_about_all():
    found = decision({"x": [1, ruled()], "y": [1]}, strict=True).gaps
    assert [gap.message.partition("1 instance of ")[2][:6] for gap in found] == ["x (0).", "y. Giv"]


def test_a_drop_covers_what_it_names():
    same = {"x": [1], "y": [1]}
    assert gaps(same, same, max_drop={"x": 0.1}) == ["ungated:y"]
    assert gaps(same, same, max_drop={"mean": 0.1}) == []


@pytest.mark.parametrize(
    ("thresholds", "ungated"),
    [
        ({"mean": 1e-6}, ["x+case"]),
        ({"metrics": {"x/accuracy": (0, 1)}}, ["x", "x+case"]),
        ({"metrics": {"x/accuracy": (0.1, 1)}}, ["x+case"]),
        ({"metrics": {"x+case/drop": (-1, 1)}}, ["x", "x+case"]),
        ({"metrics": {"x+case/drop": (0, 0.9)}}, ["x"]),
        # The baseline is known to have scored 0.25.
        ({"max_drop": {"x": 0.25}}, ["x", "x+case"]),
        ({"max_drop": {"x": 0.24}}, ["x+case"]),
        ({"max_drop": {"x": 0.75}, "each": 0.5}, []),
    ],
)
def test_a_check_that_cannot_fail_covers_nothing(thresholds, ungated):
    old = {"x": [(0.5, None)], "x+case": [1]} if "max_drop" in thresholds else None
    found = gaps({"x": [1], "x+case": [1]}, old, **thresholds)
    assert found == [f"ungated:{name}" for name in ungated]


def test_a_drop_covers_a_new_scenario():
    assert gaps({"x": [1], "y": [1]}, [1], max_drop=0.1, allow_changes=True) == []


def test_a_stored_must_score_of_0_covers_nothing():
    assert gaps([result(must_score=0), result(must_score=0.5)]) == ["ungated:x"]


@pytest.mark.parametrize(
    ("old", "new", "more", "expected"),
    [
        (0, result(1), {}, ["fewer_cases:x"]),
        (1, result(0), {}, ["fewer_cases:x"]),
        (1, result(0), {"scenarios": {}, "max_drop": {"x/s": 0.1, "x": 0.5}}, ["fewer_cases:x"]),
        (1, result(1), {}, []),
        (0, result(0, slices=["s", "t"]), {}, []),
        (0, result(0), {"waive": {"x/1": "Known."}}, []),
        (0, result(0), {"scenarios": {}}, []),
    ],
)
def test_a_low_score_may_not_leave_a_gated_slice(old, new, more, expected):
    stays = result(slices=["s"])
    thresholds = {"scenarios": {"x/s": 0.5}, "max_drop": 0.1} | more
    assert gaps([stays, new], [stays, result(old, slices=["s"])], **thresholds) == expected


def test_a_baseline_that_is_never_compared_is_refused():
    with pytest.raises(ConfigError, match="Limit the drop"):
        decision(report([1], baseline_run="old"), [1], mean=0.5)


@pytest.mark.parametrize(
    ("accept", "verdict"),
    [
        ({}, "inconclusive"),
        ({"ungated": "Known."}, "pass"),
        ({"ungated:y": "Known."}, "pass"),
        ({"ungated:x": "Known."}, "inconclusive"),
        ({"fewer_cases": "Known."}, "inconclusive"),
    ],
)
def test_strict_stops_a_pass_unless_its_gap_is_accepted(accept, verdict):
    scenarios, gate = {"x": [1], "y": [1]}, {"scenarios": {"x": 0.5}, "accept": accept}
    assert decision(scenarios, **gate).verdict == verdict
    assert decision(scenarios, strict=False, **gate).verdict == "pass"


def test_a_gap_of_no_scenario_is_not_accepted_for_one():
    accept = {"resumed_without_revision:None": "Known."}
    assert decision(report({"None": [1]}, reused=1), mean=0.5, accept=accept).verdict != "pass"


def test_a_selection_never_passes_and_may_lack_what_is_waived():
    found = decision(report([1], selected=True), mean=0.5, waive={"x/9": "Known."})
    assert (found.verdict, found.selected) == ("inconclusive", True)
    assert decision(report([0], selected=True), mean=0.5).verdict == "fail"


@pytest.mark.parametrize(
    ("listed", "waived", "verdict", "value", "bounds"),
    [
        ([ruled(), 0], "", "pass", 1, (1, 1)),
        ([ruled(), ruled(None)], "", "inconclusive", 1, (0.5, 1)),
        ([ruled(None)], "", "inconclusive", None, (0, 1)),
        ([ruled(), ruled(), ruled(0), ruled(None)], "", "fail", 1 - 1 / 3, (0.5, 0.75)),
        ([ruled(0), ruled()], "0", "pass", 1, (1, 1)),
        ([ruled(0), 1], "0", "pass", None, None),
        ([ruled(0)], "0", "inconclusive", None, None),
        ([result(0.5, must_score=0.5), 0], "", "pass", 1, (1, 1)),
        ([result((1, None), must_score=0.75)], "", "inconclusive", None, (0, 1)),
        ([result((0, None), must_score=0.75)], "", "fail", 0, (0, 0)),
        ([result(0, must_score=0, broken=BROKEN)], "", "fail", 0, (0, 0)),
    ],
)
def test_every_case_must_meet_its_own_checks(listed, waived, verdict, value, bounds):
    found = decision(listed, strict=True, waive={f"x/{key}": "Known." for key in waived})
    [check] = found.checks
    assert (check.verdict, check.value, check.bounds, check.limit) == (verdict, value, bounds, 1)
    assert check.name == check.label == f"x/{check.kind}"
