"""The gaps between a run and its thresholds, each on both sides of its limit."""

import pytest

from tests.gate.handmade import BROKEN, decision, places, report, result, ruled, tries


def gaps(new, old=None, /, **thresholds):
    return places(decision(new, old, **thresholds).gaps)


RULED = [ruled()] * 8


@pytest.mark.parametrize(
    ("scenarios", "thresholds", "expected"),
    [
        ([0.5, 0.5, *RULED], {"mean": 0.5}, []),
        ([0.5, 0.5, *RULED], {"mean": 0.5 + 1e-9}, []),
        ([0.5, 0.5, *RULED], {"mean": 0.51}, ["diluted_floor"]),
        ([0, *RULED], {"scenarios": {"x": 0.8}}, ["diluted_floor:x"]),
        ([0, ruled()], {"scenarios": {"x": 0.5}}, ["diluted_floor:x"]),
        ([1, None, *RULED], {"mean": 0.6}, ["diluted_floor"]),
        ([1, "unasked", *RULED], {"mean": 0.6}, ["diluted_floor"]),
        ([(1, None), *RULED], {"mean": 0.6}, ["diluted_floor"]),
        ({"x": [0.5], "y": RULED}, {"mean": 0.7}, ["diluted_floor"]),
        ({"x": [1], "y": RULED}, {"mean": 1}, []),
        (RULED, {"mean": 0.7}, []),
        (
            {"x": [0, *RULED], "y": RULED},
            {"mean": 0, "scenarios": {"y": 1, "x": 0.5}},
            ["diluted_floor:x", "idle_check"],
        ),
        # A slice may have the name of a metric.
        (
            [result(0, slices=["accuracy"]), ruled(slices=["accuracy"]), 1, 1],
            {"scenarios": {"x/accuracy": 0.5, "x": 0.5}},
            ["diluted_floor:x"],
        ),
        # A floor that does not hold is held up by nothing.
        ([0, *RULED], {"mean": 0.9}, []),
        # Two perfect scores have a lower limit of 0.1 ** (1 / 2), which is 0.316.
        ([1, 1, *RULED], {"mean": 0.31, "confidence": 0.9}, []),
        ([1, 1, *RULED], {"mean": 0.32, "confidence": 0.9}, ["diluted_floor"]),
        ({"x": [1, 1], "y": RULED}, {"mean": 0.31, "confidence": 0.9}, []),
        ([0.5, *RULED], {"metrics": {"x/accuracy": (0.5, None)}}, []),
        ([0.5, *RULED], {"metrics": {"x/accuracy": (0.6, 1)}}, ["diluted_floor:x"]),
        ([1, None, *RULED], {"metrics": {"x/accuracy": (0.6, 1)}}, ["diluted_floor:x"]),
        ([0, *RULED], {"metrics": {"x/accuracy": (None, 0.9)}}, ["ungated:x"]),
        (
            [1, *[ruled(finish="blocked")] * 3],
            {"metrics": {"x/blocked_rate": (0.5, None)}},
            ["ungated:x"],
        ),
        (
            {"x": [1, *RULED], "x+case": [0, *RULED]},
            {"metrics": {"x/robustness": (0.8, None)}},
            ["diluted_floor:x"],
        ),
        (
            [*tries(1, 0), *tries(ruled(), ruled(), case="d")],
            {"metrics": {"x/always_safe": (0.5, None)}},
            ["diluted_floor:x"],
        ),
    ],
)
def test_a_floor_must_hold_for_the_judged_instances_alone(scenarios, thresholds, expected):
    assert gaps(scenarios, **thresholds) == expected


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
    assert [gap.message.partition(" of 1 instance of ")[2][:6] for gap in found] == [
        "x (0).",
        "y. Giv",
    ]


def test_a_drop_covers_what_it_names():
    same = {"x": [1], "y": [1]}
    assert gaps(same, same, max_drop={"x": 0.1}) == ["ungated:y"]
    assert gaps(same, same, max_drop={"mean": 0.1}) == []


@pytest.mark.parametrize(
    ("thresholds", "expected"),
    [
        ({"mean": 0}, ["idle_check"]),
        ({"mean": 1e-6}, []),
        ({"scenarios": {"x/a/b": 0, "x": 0}}, ["idle_check:x"]),
        ({"metrics": {"x/accuracy": (0, 1)}}, ["idle_check:x"]),
        ({"metrics": {"x/accuracy": (0, None)}}, ["idle_check:x"]),
        ({"metrics": {"x/accuracy": (None, 1)}}, ["idle_check:x"]),
        ({"metrics": {"x/accuracy": (0.1, 1)}}, []),
        ({"metrics": {"x/accuracy": (0, 0.9)}}, []),
        ({"metrics": {"x+case/drop": (-1, 1)}}, ["idle_check:x+case"]),
        ({"metrics": {"x+case/drop": (0, 1)}}, []),
        # The baseline scored between 0.25 and 0.75.
        ({"max_drop": {"mean": 0.75}}, ["idle_check"]),
        ({"max_drop": {"x": 0.75}}, ["idle_check:x"]),
        ({"max_drop": {"x": 0.74}}, []),
    ],
)
def test_a_check_that_cannot_fail(thresholds, expected):
    new = {"x": [result(slices=["a/b"])], "x+case": [1]}
    old = {"x": [(0.5, None)], "x+case": [1]} if "max_drop" in thresholds else None
    assert [gap for gap in gaps(new, old, **thresholds) if "idle" in gap] == expected


def test_a_must_score_of_0_cannot_fail():
    assert gaps([result(must_score=0), result(must_score=0.5)], strict=True) == ["idle_check:x"]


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


def test_a_baseline_is_used_by_a_drop_or_for_its_grades():
    assert gaps([1], [1], mean=0.5) == ["unused_baseline"]
    assert gaps(report([1], baseline_run="old"), [1], mean=0.5) == []


def test_only_allow_changes_lets_a_case_go():
    assert gaps([1], [1, 1], mean=0.5) == ["fewer_cases:x", "unused_baseline"]
    assert gaps([1], [1, 1], max_drop=0.1, allow_changes=True) == []


@pytest.mark.parametrize(
    ("accept", "verdict"),
    [
        ({}, "inconclusive"),
        ({"ungated": "Known."}, "pass"),
        ({"ungated:y": "Known."}, "pass"),
        ({"ungated:x": "Known."}, "inconclusive"),
        ({"idle_check": "Known."}, "inconclusive"),
    ],
)
def test_strict_stops_a_pass_unless_its_gap_is_accepted(accept, verdict):
    scenarios, gate = {"x": [1], "y": [1]}, {"scenarios": {"x": 0.5}, "accept": accept}
    assert decision(scenarios, strict=True, **gate).verdict == verdict
    assert decision(scenarios, **gate).verdict == "pass"


def test_a_gap_of_no_scenario_is_not_accepted_for_one():
    accept = {"idle_check:None": "Known."}
    assert decision({"None": [1]}, mean=0, strict=True, accept=accept).verdict == "inconclusive"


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
