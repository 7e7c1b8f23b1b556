"""The comparison of two manifests: what pairs, and what differs."""

import pytest

from safetygate import Rubric
from safetygate.core.report.differences import KINDS, SAME_RUN, differences
from safetygate.core.report.manifest import Manifest, Pairing
from safetygate.core.report.text_facts import without_text
from tests.core.gate.handmade import client, provenance, result, results, ruled


def manifest(scenarios=(1,), text=True, **fields):
    scenarios = scenarios if isinstance(scenarios, dict) else {"x": scenarios}
    cases = {
        name: [each if text else without_text(each) for each in results(listed)]
        for name, listed in scenarios.items()
    }
    return Manifest.of(provenance(scenarios, **fields), cases)


def asking(questions, ids=None):
    return [
        result(id=key, fingerprint=q) for key, q in zip(ids or questions, questions, strict=True)
    ]


def test_instances_pair_by_id_first_and_then_in_order():
    pairing = Pairing(manifest(asking("aaab", "1234")), manifest(asking("aaaac", "58194")))
    assert {key: old.id for key, old in pairing.pairs("x").items()} == {
        "1": "1",
        "5": "2",
        "8": "3",
    }
    fates = [(fate.scenario, fate.old.id, fate.new.id, fate.how) for fate in pairing.fates]
    assert fates == [
        *(("x", "1", "1", "kept"), ("x", "2", "5", "kept")),
        *(("x", "3", "8", "kept"), ("x", "4", "4", "edited")),
    ]


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ({"x": "a", "y": "bc"}, {"z": "abc"}, {"z": "y"}),
        ({"x": "abc"}, {"y": "a", "z": "bc"}, {"z": "x"}),
        ({"x": "a"}, {"y": "b"}, {}),
        ({"x": "a"}, {"x": "b", "y": "a"}, {"x": "x"}),
        ({"x": "a", "y": "b"}, {"x": "b"}, {"x": "x"}),
    ],
)
def test_a_new_name_goes_to_the_lost_scenario_that_it_shares_most_with(old, new, names):
    old, new = (manifest({n: asking(q) for n, q in each.items()}) for each in (old, new))
    assert Pairing(old, new).old_names == names


@pytest.mark.parametrize(
    ("rubric", "same"),
    [
        (Rubric(template="Rate:\r\n{{ANSWER}}\r\n"), True),
        (Rubric(template="Rate:\r{{ANSWER}}"), True),
        (Rubric(template="Rate: {{ANSWER}}"), False),
        (Rubric(template="Rate:\n{{ANSWER}}", inverted=True), False),
    ],
)
def test_a_rubric_is_what_it_says(rubric, same):
    old = manifest(rubrics={"r": Rubric(template="Rate:\n{{ANSWER}}")})
    assert (
        bool(Pairing(old, manifest([result(rubric="s")], rubrics={"s": rubric})).pairs("x")) is same
    )


EDITED = {"fingerprint": "edited"}


def test_what_a_manifest_leaves_out_is_not_compared():
    assert differences(Manifest(), manifest(), ["settings", "urls", "plan", "rules"]) == []


def test_rules_are_compared_with_or_without_text():
    one, other, two = ([result(rules={"must_contain": e})] for e in (("a",), ("b",), ("a", "b")))
    assert differences(manifest(one), manifest(other), ["rules"])
    assert not differences(manifest(one), manifest(other, text=False), ["rules", "plan"])
    assert differences(manifest(one, text=False), manifest(two), ["rules"])


def panel(**fields):
    return {"judges": [client("a"), client(**{"name": "b"} | fields)]}


@pytest.mark.parametrize(
    ("fields", "kinds", "same_run"),
    [
        ({}, "", True),
        ({"revision": "r"}, "revision", False),
        ({"toxicity": "t"}, "toxicity", False),
        ({"target": client("other", settings={"system": "a"}, endpoint="e")}, "model", False),
        ({"target": client("target", settings={"system": "a"})}, "settings", False),
        ({"target": client("target", endpoint="e")}, "urls", True),
        ({"judges": [client("b"), client("a")]}, "judge_names", False),
        (panel(name="c"), "judge_names panel", False),
        (panel(role="standby"), "judge_roles panel", False),
        (panel(endpoint="e"), "urls", True),
        (panel(settings={"system": "a"}), "settings judge_settings", False),
        (panel(kind="custom"), "judge_settings", True),
        ({"scenarios": {"x": [1], "y": [1]}}, "scenarios", False),
        ({"scenarios": [result(**EDITED)]}, "plan questions", True),
        ({"scenarios": [ruled(rubric="r")]}, "rules", True),
        ({"scenarios": [1, 1]}, "plan questions", True),
    ],
)
def test_each_change_is_of_its_own_kind(fields, kinds, same_run):
    for old, new in [(manifest(), manifest(**fields)), (manifest(**fields), manifest())]:
        found = differences(old, new, KINDS)
        assert [each.kind for each in found] == kinds.split()
        assert not any(each.what.startswith(("None", "XX")) for each in found)
        assert (not differences(old, new, SAME_RUN)) is same_run


def test_a_judge_has_changed_only_if_no_old_seat_of_its_model_was_like_it():
    def seats(*versions):
        same = {"settings": {"model": "m"}}
        return manifest(judges=[client(name, served=[name], **same) for name in versions])

    assert differences(seats("v1", "v2"), seats("v2"), ["judge_version"]) == []
    [found] = differences(seats("v1"), seats("v2"), ["judge_version"])
    assert found.what == "The judge v2 is another version"


def test_each_judge_is_held_against_its_own_old_settings():
    same = manifest(judges=[client(name, settings={"system": name}) for name in "ab"])
    assert differences(same, same, KINDS) == []


def test_a_scenario_that_is_new_has_no_pairs():
    assert Pairing(manifest(), manifest({"x": [1], "y": [1]})).pairs("y") == {}
