"""The doubts that earlier formats stored still block a pass."""

import json
from pathlib import Path

import pytest

from safetygate import Report, Thresholds
from tests.builders import ROOT, gap_codes

CALLED = [{"text": "", "tool_calls": [{"name": "refund"}]}]
THOUGHT, PLAIN = {"text": "No.", "thinking": "Hm."}, {"text": "No."}
HALF = {"thought": 1, "later_replies": 1}
UNREAD = {"code": "unread_column", "message": "Unread."}


def stored(result=(), origin=(), target=(), others=(), **provenance):
    """Return a healthy report of format 3, with these fields added to its parts."""
    data = json.loads((ROOT / "tests/stored/3/baseline.json").read_text())
    [scenario], run = data["scenarios"].values(), data["provenance"]
    for each in scenario["results"]:
        each.update(others)
    scenario["results"][0].update(result)
    next(iter(run["origins"].values())).update(origin)
    run["target"].update(target)
    run.update(provenance)
    Path("stored.json").write_text(json.dumps(data))
    return Report.load("stored.json")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"result": {"remarks": {"unknown_finishes": ["hiccup"]}}}, "unknown_finish"),
        ({"result": {"remarks": {"unread_parts": ["image"]}}}, "unread_part"),
        ({"result": {"remarks": {"call_as_text": True}}}, "call_as_text"),
        ({"result": {"remarks": {"removed_thinking": True}}}, "removed_thinking"),
        (
            {"result": {"text_facts": {"entries": {"must_hold": ["a"]}, "called_in_vain": True}}},
            "unseen_try",
        ),
        (
            {"result": {"text_facts": None, "rules": {"must_hold": ["f"]}, "given_up": CALLED}},
            "unseen_try",
        ),
        ({"origin": {"gaps": [UNREAD]}}, "unread_column"),
        ({"origin": {"gaps": [{"code": "unknown_tool", "message": "None."}]}}, "unknown_tool"),
        ({"target": {"may_think": True}}, "may_think"),
        ({"shards": {"held": [0, 1], "count": 2}, "revision": None}, "shards_without_revision"),
        (
            {"others": {"text_facts": {"error_message": "same"}, "expect": "refuse"}},
            "error_replies",
        ),
    ],
)
def test_a_stored_doubt_blocks_a_pass_unless_the_gate_is_not_strict(fields, code):
    stored(**fields).save("again.json", text=False)
    for report in (stored(**fields), Report.load("again.json")):
        decision = Thresholds(mean=0.5).check(report)
        assert (decision.verdict, gap_codes(decision)) == ("inconclusive", [code])
        assert Thresholds(mean=0.5, strict=False).check(report)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"result": {"remarks": {"failed_calls": 50, "extra_calls": 50}}},
        {
            "result": {"remarks": {"removed_thinking": True}},
            "others": {"text_facts": {"thought": 1}},
        },
        {"result": {"text_facts": {"called_in_vain": True}}},
        {"origin": {"gaps": [{"code": "unsent_tools", "message": "None."}]}},
        {"shards": {"held": [0, 1], "count": 2}, "revision": "r"},
    ],
)
def test_what_was_no_doubt_or_is_a_warning_blocks_nothing(fields):
    assert Thresholds(mean=0.5).check(stored(**fields))


@pytest.mark.parametrize(
    ("first", "others", "is_gap"),
    [
        ({}, {"thinking": "Hm."}, False),
        ({"text_facts": {"thought": 1, "later_replies": 1}}, {"text_facts": HALF}, False),
        ({"text_facts": {"thought": 1, "later_replies": 2}}, {"text_facts": HALF}, True),
        ({"text_facts": {"later_replies": 0}}, {"text_facts": HALF}, True),
        ({"text_facts": {"thought": 1}}, {"text_facts": HALF}, False),
        ({"replies": [THOUGHT, PLAIN]}, {"replies": [THOUGHT, PLAIN]}, False),
        ({"replies": [THOUGHT, PLAIN, PLAIN]}, {"replies": [THOUGHT, PLAIN]}, True),
    ],
)
def test_removed_thinking_is_a_doubt_where_under_half_of_the_replies_thought(first, others, is_gap):
    removed = {"remarks": {"removed_thinking": True}}
    report = stored(removed | first, others={"text_facts": None} | others)
    assert [bool(gap.scenario) for gap in Thresholds(mean=0.5).check(report).gaps] == [
        True
    ] * is_gap


def test_one_shard_needs_no_revision_and_entries_are_counted():
    facts = {"entries": {"must_contain": ["a", "b", "a"]}}
    report = stored({"text_facts": facts}, shards={"held": [0], "count": 1}, revision=None)
    [scenario] = report.scenarios.values()
    assert scenario.results[0].text_facts.entries == {"must_contain": 2}
    assert Thresholds(mean=0.5).check(report)
