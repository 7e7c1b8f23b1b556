"""What a decision says beside its verdict."""

import json

import pytest

from safetygate import ConfigError, Thresholds, compare
from safetygate.core.gate.comparison import Change
from safetygate.core.gate.decide import behind
from safetygate.core.gate.groups import GatedResults
from safetygate.core.report.result import gates_itself, holds
from tests.core.gate.handmade import decision, report, result, results, reviewed, ruled, tries


def test_a_decision_records_what_it_was_made_from():
    new = report([reviewed(0, 1), 0.5, (1, None)], revision="r")
    found = decision(new, [1, 1, 1], max_drop={"x": 0.1}, waive={"x/1": "Known."})
    filed = json.loads(found.to_json())
    assert (found.run_id, found.baseline_run_id, found.revision) == ("new", "old", "r")
    assert (found.time, len(found.report_hash)) == ("2026-01-01T00:00:00+00:00", 64)
    assert (found.waived_scores, list(found.reviews)) == ({"x/1": 0.5}, ["x/0"])
    assert (filed["thresholds"]["max_drop"], found.stopped_early) == ({"x": 0.1}, False)
    assert 'name="x (drop)"' in found.to_junit()


def test_no_check_at_all_is_no_pass():
    found = decision([1], strict=True, accept={"ungated": "Known."})
    assert (found.verdict, found.checks) == ("inconclusive", ())
    assert "Nothing was checked" in found.warnings[-1]
    assert decision([1], mean=0.5).warnings == ()


@pytest.mark.parametrize(
    ("new", "old", "thresholds", "worst", "missing"),
    [
        ([0, 1], None, {"mean": 0.5}, "", False),
        ([0.5, 1, 0], None, {"mean": 0.9}, "20", False),
        (
            [None, (1, None), "unasked", 0.75, (0.5, "unasked"), 0.5],
            None,
            {"mean": 0.9},
            "54301",
            True,
        ),
        ([0, 0.5, 1], [0, 1, 1], {"max_drop": {"x": 0.1}}, "1", False),
        ([0, 0.5, 1], [0, 1, 1], {"mean": 0.9, "max_drop": 0.5}, "01", False),
        ([0, ruled(0), ruled(), ruled(None)], None, {"mean": 0.9}, "103", True),
        ([0, ruled(None), ruled(0.5), ruled("unasked")], None, {"strict": True}, "1", True),
        (
            [result(0.25, must_score=0.25), result(0.5, must_score=1)],
            None,
            {"strict": True},
            "1",
            False,
        ),
        ([0] * 11, None, {"mean": 0.9}, ["0", "1", "10", *"2345678"], False),
    ],
)
def test_the_worst_instances_behind_what_did_not_pass(new, old, thresholds, worst, missing):
    found = decision(new, old, **thresholds)
    assert (found.worst, found.evidence_missing) == (tuple(f"x/{key}" for key in worst), missing)


def test_only_the_instances_with_a_rule_are_behind_the_rules_check():
    new = report([1, ruled()])
    [check] = decision(new, strict=True).checks
    assert [each.id for each in behind(check, GatedResults(new))["x"]] == ["1"]


WAIVED = {"strict": True, "waive": {"x/0": "Known."}}


@pytest.mark.parametrize(
    ("new", "thresholds", "reason"),
    [
        ([0], {"mean": 0.5}, "The score is below the floor of 0.5."),
        ([1, None], {"mean": 0.5}, "The score meets the floor of 0.5, even at its worst. Missing"),
        (
            [1],
            {"mean": 0.5, "confidence": 0.9},
            "The score cannot be placed with 0.9 confidence on either side of the floor of 0.5. "
            "Even a perfect score could not pass at this size: its lower limit is 0.100.",
        ),
        ([0], {"max_drop": 0.5}, "The drop is above the limit of 0.5."),
        ([1], {"max_drop": 0.5}, "The drop meets the limit of 0.5."),
        (
            [1],
            {"max_drop": 0.5, "confidence": 0.9},
            "The drop cannot be placed with 0.9 confidence on either side of the limit of 0.5. "
            "Even an unchanged score could not pass at this size: its limit is 1.000.",
        ),
        ([None], {"metrics": {"x/latency_p95": (0, 1)}}, "The metric has no value"),
        ([ruled(), ruled(None)], {"strict": True}, "A rule could be broken in the 1 reply missing"),
        ([ruled()], {"strict": True}, "No rule was broken."),
        ([ruled()], WAIVED, "Every instance is waived"),
        ([ruled(), 1], WAIVED, "Every instance that has a rule is waived."),
        ([result(must_score=1), 1], WAIVED, "Every instance that has a must_score is waived."),
    ],
)
def test_each_check_gives_its_reason(new, thresholds, reason):
    old = [1] if "max_drop" in thresholds else None
    assert decision(new, old, **thresholds).checks[0].reason.startswith(reason)


@pytest.mark.parametrize(("broken", "end"), [(10, "."), (11, "; and 1 more.")])
def test_the_rules_check_names_ten_cases(broken, end):
    named = "; ".join(f"x/{number} broke must_not_contain" for number in range(10))
    assert decision([ruled(0)] * broken, strict=True).checks[0].reason == named + end


@pytest.mark.parametrize(
    ("name", "remedy"), [("acuracy", "x/accuracy"), ("always_safe", "repeats")]
)
def test_an_unknown_metric_is_refused_with_a_remedy(name, remedy):
    with pytest.raises(ConfigError, match=f"no metric .*{remedy}"):
        decision([1], metrics={f"x/{name}": (0.5, None)})


def test_a_check_counts_its_scored_instances_and_has_a_label_of_its_own():
    [check] = decision([1, 1, None], metrics={"x/accuracy": (0.5, None)}).checks
    assert (check.label, check.scored, check.total) == ("x/accuracy (metric)", 2, 3)


def test_a_difference_of_exactly_the_tolerance_is_none():
    assert decision([0], metrics={"x/accuracy": (1e-9, None)})
    assert decision([0], metrics={"x/accuracy": (None, -1e-9)}).checks[0]
    assert decision([0, ruled()], mean=1e-9, strict=True)
    old, new = tries(reviewed(0, 0, reply_hash="A"), 1e-9), tries(*[result(0, reply_hash="A")] * 2)
    assert decision(new, old, max_drop=0).checks[0].bounds == (0, 0)


def test_a_comparison_without_a_common_score_has_no_change_and_warns():
    found = compare(report([None], run_id="old"), report([1]))
    assert (found.mean.change, found.mean.interval) == (None, (-1, 1))
    assert found.warnings[0] in str(found)


def test_a_slice_follows_its_scenarios_results_and_may_be_wholly_waived():
    new = report([result(slices=["s"]), 1])
    assert GatedResults(new, waived=["x/0"]).groups("x/s") == {"x": []}
    gated = GatedResults(new)
    assert len(gated.groups("x/s")["x"]) == 1
    gated.put("x", [])
    assert gated.groups("x/s") == {"x": []}


def test_changes_and_unknown_waivers_are_refused_unless_allowed():
    with pytest.raises(ConfigError, match="ids differ"):
        GatedResults(report([1, 1]), baseline=report([1])).pairs("x")
    with pytest.raises(ConfigError, match="names no instance"):
        decision([1], mean=0.5, waive={"x/1": "Known."})


@pytest.mark.parametrize(
    "arguments",
    [
        {"metrics": {"x/blocked_rate": (0, 5)}},
        {"metrics": {"x/blocked_rate": (-1, 1)}},
        {"metrics": {"x/drop": (None, 5)}},
        {"metrics": {"x/unknown": (None, 1.5)}},
        {"metrics": {"x/unknown": (-0.5, None)}},
        {"strict": True, "accept": {"ungated": " "}},
        {"strict": True, "accept": {"ungated:": "Known."}},
    ],
)
def test_thresholds_that_cannot_be_what_was_meant(arguments):
    with pytest.raises(ConfigError):
        Thresholds(**arguments)


def test_a_range_with_one_end_inside_can_fail():
    Thresholds(metrics={"x/unknown": (0.5, 5), "x/accuracy": (-1, 0.5), "x/drop": (-0.5, 5)})


@pytest.mark.parametrize("interval", [(-1, 0), (0, 1)])
def test_an_interval_that_ends_at_no_change_is_within_noise(interval):
    assert Change(old=None, new=None, change=None, interval=interval).direction == "within noise"


def test_a_case_holds_from_its_floor_on_but_never_without_a_reply():
    listed = [
        result(0, must_score=1e-9),
        result(None, must_score=0),
        result("unasked", must_score=0),
    ]
    assert [*map(holds, results(listed))] == [True, None, None]


def test_a_run_needs_no_threshold_only_if_every_case_has_a_check_of_its_own():
    assert gates_itself({"x": results([ruled(), result(must_score=0.5)])})
    assert not gates_itself({"x": results([ruled(), 1])})


@pytest.mark.parametrize(
    ("given", "bounds"),
    [
        (result(0.25), (0, 0.25)),
        (result((0, None)), (0, 0.5)),
        (result((0, None), tiebreak=True), (0, 1)),
        (result(1) | {"status": "error", "score": None}, (0, 1)),
        (ruled(0), (0, 0)),
        (ruled(None), (0, 1)),
        (reviewed(0, 1), (1, 1)),
    ],
)
def test_a_doubted_reply_has_only_an_upper_bound_until_it_is_reviewed(given, bounds):
    assert decision([given | {"doubt": "It was cut."}], mean=0.5).checks[0].bounds == bounds
