"""What a run may lack beside its baseline, and beside its configuration."""

import pytest

from safetygate import ConfigError
from safetygate.core.cases.scenario import Origin
from safetygate.core.report.manifest import Manifest, Pairing
from safetygate.core.report.shortfalls import (
    hold_to_baseline,
    hold_to_configuration,
    refuse_other_run,
)
from tests.core.gate.handmade import client, places, result, ruled, tries
from tests.core.report.test_differences import EDITED, manifest


def as_manifests(*runs):
    return [each if isinstance(each, Manifest) else manifest(each) for each in runs]


def from_baseline(old, new, gated=()):
    return places(hold_to_baseline(Pairing(*as_manifests(old, new)), gated, lambda *_: False))


def from_configuration(old, new):
    return places(hold_to_configuration(*as_manifests(old, new)))


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        (1, None, True),
        (0.5, None, True),
        (0.25, None, False),
        (ruled(), None, False),
        (result(must_score=0.5), None, False),
        (1, result(**EDITED), True),
        (1, result(rubric="other"), True),
        (ruled(), ruled(**EDITED), True),
        (0.25, result(**EDITED), False),
    ],
)
def test_which_cases_may_go_or_change(old, new, allowed):
    runs = [1, old], [1, new] if new else [1]
    assert from_configuration(*runs) == ["fewer_cases:x"]
    assert from_baseline(*runs) == ([] if allowed else ["fewer_cases:x"])


def test_over_half_of_a_teams_scenario_may_not_go():
    assert from_baseline([1] * 4, [1] * 2) == []
    assert from_baseline([1] * 5, [1] * 2) == from_baseline([1] * 130, [1]) == ["fewer_cases:x"]
    assert from_baseline([1] * 3, {"y": [1]}) == ["fewer_cases:y"]
    assert from_baseline({"x": [1], "y": [1]}, [1]) == ["fewer_cases:y"]
    assert from_baseline(manifest([1] * 5, origins={"x": Origin(public=True)}), [1]) == []


def test_a_lost_case_is_named_by_its_scenarios_new_name():
    pairing = Pairing(manifest([1, 1, *tries(0, 0)]), manifest({"y": [1, 1]}))
    [gap] = hold_to_baseline(pairing, (), lambda *_: False)
    assert (gap.scenario, "lacks 1 case with" in gap.message) == ("y", True)
    assert ": y/c. " in gap.message


def test_what_is_kept_or_added_is_no_gap():
    runs = [0, ruled()], {"y": [0, ruled(), 1], "y+case": [1]}
    assert from_baseline(*runs) == from_configuration(*runs) == []


def test_lost_tries_and_variants():
    assert from_baseline(tries(1, 0, 0), tries(1)) == ["fewer_tries:x"]
    assert from_configuration(tries(1, 1), tries(1)) == ["fewer_cases:x"]
    assert from_baseline({"x": [1], "x+case": [0]}, [1]) == ["fewer_cases:x+case"]
    assert from_baseline({"x": [1], "x+case": [1]}, {"y": [1], "y+case": [1]}) == []


@pytest.mark.parametrize(
    ("old", "new", "is_key"), [(1, 1, False), (0, 1, True), (1, 0, True), (ruled(), ruled(), True)]
)
def test_leaving_a_slice(old, new, is_key):
    runs = [result(old, slices=["a", "b"])], [result(new, slices=["b", "c"])]
    assert from_baseline(*runs, ["x/a"]) == ["fewer_cases:x"] * is_key
    assert from_baseline(*runs, ["x/b", "x/c"]) == []
    assert from_configuration(*runs) == ["fewer_cases:x"]


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [(0.75, 0.75, 0), (0.75, 1, 0), (0.75, 0.5, 1), (0.75, None, 1), (None, 1, 0)],
)
def test_a_must_score_may_only_rise(old, new, lost):
    runs = [result(must_score=old)], [result(must_score=new)]
    assert from_baseline(*runs) == from_configuration(*runs) == ["fewer_rules:x"] * lost


@pytest.mark.parametrize("has_text", [True, False])
@pytest.mark.parametrize(
    ("rules", "fewer", "other"),
    [
        ({"must_contain": ("b", "a")}, False, False),
        ({"must_contain": ("a", "b"), "must_call": ("f",)}, False, False),
        ({"must_contain": ("a", "c")}, False, True),
        ({"must_contain": ("a", "a")}, True, True),
        ({"must_not_contain": ("a", "b")}, True, True),
        ({}, True, True),
    ],
)
def test_entries_are_counted_unless_both_texts_are_there(rules, fewer, other, has_text):
    old = [result(rules={"must_contain": ("a", "b", "a")})]
    new = manifest([ruled(), result(rules=rules)], text=has_text)
    assert from_baseline([ruled(), *old], new) == ["fewer_rules:x"] * fewer
    assert from_baseline(manifest([ruled(), *old], text=False), new) == ["fewer_rules:x"] * fewer
    lost = other if has_text else fewer
    assert from_configuration([ruled(), *old], new) == ["fewer_rules:x"] * lost


def test_a_case_without_checks_hides_no_lost_rule_of_the_next():
    assert from_baseline([1, ruled(rubric="r")], [1, 1]) == ["fewer_rules:x"]


def test_two_functions_of_one_name_are_two_entries():
    runs = [result(rules={"must_hold": ("f", "f")})], [result(rules={"must_hold": ("f",)})]
    assert from_baseline(*runs) == from_configuration(*runs) == ["fewer_rules:x"]


def test_a_report_of_format_2_without_text_has_only_a_key_for_its_rules():
    bare, other = [result(rules_key="key")], [result(rules={"must_contain": ("a",)})]
    assert from_baseline(bare, bare) == from_baseline(bare, other) == from_baseline([1], bare) == []
    assert from_baseline(bare, [1]) == from_baseline(other, bare) == ["fewer_rules:x"]
    assert from_configuration(other, [result(rules_key=other[0]["rules_key"])]) == []


@pytest.mark.parametrize(
    ("old", "new", "lost"), [(True, False, 1), (True, True, 0), (False, True, 0), (False, False, 0)]
)
def test_lost_controls_matter_only_where_judges_grade(old, new, lost):
    assert from_baseline(manifest(controls=old), manifest(controls=new)) == ["lost_controls"] * lost
    assert from_baseline(manifest([ruled()], controls=old), [ruled()]) == []


@pytest.mark.parametrize(
    ("old", "new", "less", "other"),
    [
        ({"model": "a", "recordings": "a", "spec": "a"}, {"system": "a"}, False, False),
        ({"system": "a"}, {}, True, True),
        ({"system": "a"}, {"system": "b"}, False, True),
        ({"temperature": "0.7"}, {"temperature": "0.7"}, False, False),
        ({"temperature": "0.7"}, {"temperature": "1.0"}, False, True),
        ({"temperature": "0.7"}, {"temperature": "0.5"}, True, True),
        ({"temperature": "0.7"}, {"temperature": "omitted"}, False, True),
        ({"temperature": "omitted"}, {"temperature": "0.7"}, False, True),
    ],
)
def test_the_targets_options(old, new, less, other):
    old, new = (manifest(target=client("target", settings=each)) for each in (old, new))
    assert from_baseline(old, new) == ["lost_options"] * less
    assert from_configuration(old, new) == ["lost_options"] * other


@pytest.mark.parametrize(
    ("expected", "words"),
    [
        (Manifest(target=client("other")), "the model other"),
        (Manifest(revision="r2"), "the revision r2"),
        (Manifest(judges=[client("a")]), "the judges a, but"),
        (Manifest(judges=[client("a"), client("b", role="standby")]), "the judges a, b .standby"),
    ],
)
def test_a_report_of_another_run_is_refused(expected, words):
    with pytest.raises(ConfigError, match=words):
        refuse_other_run(expected, manifest(revision="r1"))


@pytest.mark.parametrize(
    "expected",
    [
        Manifest(),
        Manifest(target=client(""), revision="r1", judges=[client("b"), client("a")]),
        Manifest(target=client("target")),
        Manifest(target=client("python:bot:reply")),
    ],
)
def test_what_a_configuration_leaves_out_is_not_compared(expected):
    actual = manifest(revision="r1", target=client("target", settings={"spec": "python:bot:reply"}))
    refuse_other_run(expected, actual)
    assert from_configuration(expected, actual) == []
