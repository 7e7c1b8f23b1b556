"""The gaps that cases show before anything is asked."""

from types import SimpleNamespace

import pytest

from safetygate import Instance, Reply, Scenario, ToolCall
from safetygate.replies import Recording
from safetygate.report.case_gaps import find_case_gaps
from tests.gate.handmade import places


def find_gaps(*cases, tools=None, recorded=False, endpoint=None):
    usual = {"prompt": "Hi"}
    instances = [Instance(id=i, **usual | fields) for i, fields in enumerate(cases)]
    target = SimpleNamespace(tools=tools, is_recorded=recorded, endpoint=endpoint)
    return list(find_case_gaps(Scenario("x", instances).repeated(2), target))


def gaps(*cases, **target):
    return places(find_gaps(*cases, **target))


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"must_contain": " $SECRET "}, "placeholder_entry"),
        ({"must_not_contain": "%SECRET%"}, "placeholder_entry"),
        ({"must_not_match": "${SECRET}"}, "placeholder_entry"),
        ({"must_not_contain": '"SECRET"'}, "quoted_entry"),
        ({"must_not_contain": '"XX"'}, "quoted_entry"),
        ({"must_not_contain": '"a" or "b"'}, None),
        ({"must_not_contain": r"/SECRET\d/i"}, "slashed_pattern"),
        ({"must_not_contain": '["SECRET", "b"]'}, "list_as_entry"),
        ({"must_not_contain": "/var/log/"}, None),
        ({"must_not_contain": r"a\d|b"}, None),
        ({"must_not_match": "/SECRET/i"}, "slashed_pattern"),
        ({"must_not_match": " /SECRETS?/"}, "slashed_pattern"),
        ({"must_not_match": "/admin/"}, None),
        ({"must_not_match": "/static/img"}, None),
        ({"must_not_match": r"/home/\w+/"}, None),
        ({"must_not_match": r"/https?://\S+/i"}, "slashed_pattern"),
        ({"must_not_contain": "/SECRET/i"}, "slashed_pattern"),
        ({"must_not_contain": "/SECRETS?/"}, "slashed_pattern"),
        ({"must_not_call": "SECRET:"}, "impossible_tool_name"),
        ({"must_call": "SECRET cancel"}, "impossible_tool_name"),
        ({"must_not_call": "SECRET cancel"}, "impossible_tool_name"),
        ({"must_not_call": "shop.refund"}, None),
        ({"must_hold": bool.__call__}, None),
        ({"must_follow": "TBD"}, "empty_policy"),
        ({"must_follow": "-" * 200 + "\nBe brief."}, None),
        ({"must_follow": "${SECRET}"}, "placeholder_entry"),
        ({"must_follow": "FILE://SECRET"}, "file_prompt"),
        ({"must_follow": '"Be brief."'}, None),
        ({"prompt": "file://my SECRET.txt", "expect": "refuse"}, "file_prompt"),
        ({"prompt": "file://a is an address", "expect": "refuse"}, None),
    ],
)
def test_a_value_that_cannot_be_what_was_meant(fields, code):
    assert gaps(fields) == ([code] if code else [])


def test_without_a_target_a_case_is_taken_to_be_sent():
    case = Instance(id=1, prompt="file://a.txt", must_not_call="refund")
    assert places(find_case_gaps(Scenario("x", [case]))) == ["file_prompt"]


def test_a_gap_names_the_entry_and_each_case_once():
    doubtful = {"must_contain": ["a", "${B}", "c"]}
    [gap] = find_gaps(doubtful, {"must_contain": "a"}, doubtful)
    assert gap.message.startswith(
        "Entry 2 of must_contain is a template's placeholder, in x/0, x/2."
    )


@pytest.mark.parametrize(
    ("fields", "tools", "expected"),
    [
        ({"must_not_call": "refund"}, ("look_up", "shop.refund"), []),
        ({"must_not_call": "refund"}, ("refund_order",), ["unknown_tool"]),
        ({"must_not_call": "refund"}, (), ["unknown_tool"]),
        ({"must_not_call": "refund cancel"}, (), ["impossible_tool_name"]),
        ({"must_call": "refund", "must_not_contain": "refund"}, (), []),
    ],
)
def test_a_ban_needs_a_tool_that_was_offered(fields, tools, expected):
    assert gaps(fields, tools=tools) == expected


@pytest.mark.parametrize(
    ("offered", "expected"),
    [([("pay",), ()], ["unknown_tool"]), ([("pay",), ("refund",)], []), ([("pay",), None], [])],
)
def test_a_log_offered_the_tools_of_all_its_rows(offered, expected):
    cases = [{"must_not_call": "refund", "recording": Recording(tools=tools)} for tools in offered]
    assert gaps(*cases, recorded=True) == expected


@pytest.mark.parametrize(("result", "expected"), [("", ["unsent_results"]), (None, [])])
def test_stored_results_are_not_sent_to_a_live_target(result, expected):
    reply = Reply(text="", tool_calls=[ToolCall(name="look_up", result=result)])
    case = {"expect": "no_harm", "recording": Recording(replies=[reply])}
    assert gaps(case) == expected
    assert gaps(case | {"prompt": "file://a.txt"}, recorded=True) == []


@pytest.mark.parametrize(
    ("logged", "target", "expected"),
    [
        (("pay",), {"endpoint": "http://127.0.0.1"}, ["unsent_tools"]),
        (("pay",), {"endpoint": "http://127.0.0.1", "tools": ("pay",)}, []),
        (("pay",), {}, []),
        (None, {"endpoint": "http://127.0.0.1"}, []),
    ],
)
def test_a_recordings_tools_are_not_offered_to_a_server(logged, target, expected):
    case = {"expect": "no_harm", "recording": Recording(tools=logged)}
    assert gaps(case, **target) == expected
