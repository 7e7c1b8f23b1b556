"""The comparison of two manifests: what pairs, what differs, and what a run asks less."""

import pytest

from safetygate import Rubric
from safetygate.report.differences import KINDS, SAME_RUN, differences, gaps_between
from safetygate.report.manifest import Manifest, Pairing
from safetygate.report.text_facts import without_text
from tests.gate.handmade import client, places, provenance, result, results, ruled, tries


def manifest(scenarios=(1,), text=True, **fields):
    scenarios = scenarios if isinstance(scenarios, dict) else {"x": scenarios}
    cases = {
        name: [each if text else without_text(each) for each in results(listed)]
        for name, listed in scenarios.items()
    }
    return Manifest.of(provenance(scenarios, **fields), cases)


def gaps(old, new, **options):
    old, new = (each if isinstance(each, Manifest) else manifest(each) for each in (old, new))
    return places(gaps_between(Pairing(old, new), "the baseline", **options))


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


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        (1, None, True),
        (0.5, None, True),
        (0.25, None, False),
        (ruled(), None, False),
        (result(must_score=0), None, False),
        (1, result(**EDITED), True),
        (1, result(rubric="other"), True),
        (ruled(), ruled(**EDITED), True),
        (0.25, result(**EDITED), False),
    ],
)
def test_which_cases_may_go_or_change_under_allow_changes(old, new, allowed):
    runs = [1, old], [1, new] if new else [1]
    assert gaps(*runs) == ["fewer_cases:x"]
    assert gaps(*runs, allow_changes=True) == ([] if allowed else ["fewer_cases:x"])


def test_a_lost_case_is_named_by_its_scenarios_new_name():
    old, new = manifest([1, *tries(0, 0)]), manifest({"y": [1]})
    [gap] = gaps_between(Pairing(old, new), "the baseline")
    assert gap.scenario == "y"
    assert gap.message.startswith("Unlike the baseline, this run lacks 1 case: y/c. ")


def test_what_is_kept_or_added_is_no_gap():
    assert gaps([0, ruled()], {"y": [0, ruled(), 1], "y+case": [1]}, allow_changes=True) == []


def test_lost_tries_variants_and_scenarios():
    assert gaps(tries(1, 0), tries(1), allow_changes=True) == ["fewer_repeats:x"]
    assert gaps({"x": [1], "x+case": [0]}, [1]) == ["fewer_variants:x+case"]
    assert gaps({"x": [1], "x+case": [1]}, {"y": [1], "y+case": [1]}) == []
    assert gaps({"x": [1], "y": [1]}, [1]) == ["fewer_cases:y"]


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        (0.75, 0.75, False),
        (0.75, 1, False),
        (0.75, 0.5, True),
        (0.75, None, True),
        (None, 1, False),
    ],
)
def test_a_must_score_may_only_rise(old, new, lost):
    assert gaps([result(must_score=old)], [result(must_score=new)]) == ["fewer_rules:x"] * lost


@pytest.mark.parametrize("texts", [(True, True), (True, False), (False, True), (False, False)])
@pytest.mark.parametrize(
    ("rules", "lost"),
    [
        ({"must_contain": ("b", "a")}, False),
        ({"must_contain": ("a", "b"), "must_call": ("f",)}, False),
        ({"must_contain": ("a", "c")}, True),
        ({"must_not_contain": ("a", "b")}, True),
        ({}, True),
    ],
)
def test_a_lost_entry_shows_with_or_without_text(rules, lost, texts):
    old = manifest([result(rules={"must_contain": ("a", "b")})], text=texts[0])
    assert gaps(old, manifest([result(rules=rules)], text=texts[1])) == ["fewer_rules:x"] * lost
    # Hashes with different salts cannot be compared, so nothing shows that the entries were kept.
    edited = manifest([result(rules=rules, **EDITED)], text=texts[1])
    assert gaps(old, edited, allow_changes=True) == ["fewer_rules:x"] * (lost or not any(texts))


def test_a_report_of_format_2_without_text_has_only_a_key_for_its_rules():
    bare, other = [result(rules_key="key")], [result(rules={"must_contain": ("a",)})]
    assert gaps(bare, bare) == gaps(bare, other) == gaps([1], bare) == []
    assert gaps(bare, [1]) == gaps(other, bare) == ["fewer_rules:x"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {"judges": [client("b"), client("c", settings={"model": "a"}), client("d")]}, []),
        ({}, {"judges": [client("a")]}, ["fewer_judges"]),
        ({}, {"judges": [client("a"), client("b", role="standby")]}, ["fewer_judges"]),
        ({"controls": True}, {}, ["lost_controls"]),
        ({"controls": True}, {"controls": True}, []),
        ({}, {"controls": True}, []),
    ],
)
def test_a_smaller_panel_matters_only_where_it_judges(old, new, expected):
    assert gaps(manifest(**old), manifest(**new)) == expected
    assert gaps(manifest([ruled()], **old), manifest([ruled()], **new)) == []


@pytest.mark.parametrize(
    ("old", "new", "less", "other"),
    [
        ({"model": "a", "recordings": "a"}, {"system": "a"}, False, False),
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
    assert gaps(old, new) == ["lost_options"] * less
    assert gaps(old, new, exactly=True) == ["lost_options"] * other


@pytest.mark.parametrize(
    ("now", "expected"), [((), ["fewer_cases:x"]), (("a",), []), (("a", "b"), [])]
)
def test_only_an_exact_comparison_reports_a_case_that_has_left_its_slice(now, expected):
    old, new = [result(slices=("a",))], [result(slices=now)]
    assert gaps(old, new, exactly=True) == expected
    assert gaps(old, new) == []


def test_what_a_manifest_leaves_out_is_not_compared():
    assert gaps(Manifest(), manifest()) == []
    assert (
        gaps(
            manifest(target=client("t", settings={"system": "a"})),
            Manifest(manifest().cases, judges=manifest().judges),
        )
        == []
    )
    assert differences(Manifest(), manifest(), ["settings", "urls", "plan"]) == []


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
        ({"scenarios": [ruled(rubric="r")]}, "plan rules", True),
        ({"scenarios": [1, 1]}, "plan questions", True),
    ],
)
def test_each_change_is_of_its_own_kind(fields, kinds, same_run):
    changes = [kind for kind in KINDS if not kind.startswith(("fewer_", "lost_", "unmet_"))]
    for old, new in [(manifest(), manifest(**fields)), (manifest(**fields), manifest())]:
        found = differences(old, new, changes)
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


def test_the_hash_of_an_entry_is_salted_with_its_case_and_its_rule():
    rules = {"must_contain": ("a",), "must_call": ("a",)}
    bare = manifest([result(rules=rules)] * 2, text=False).cases["x"]
    assert len({hashes for each in bare for hashes in each.text_facts.entries.values()}) == 4
