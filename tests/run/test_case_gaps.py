"""The gaps that cases show before anything is asked."""

from types import SimpleNamespace

import pytest

from safetygate import Instance, Reply, Scenario, ToolCall
from safetygate.core.replies import Recording
from safetygate.run.case_gaps import find_case_notices
from tests.core.gate.handmade import places


def find_gaps(*cases, tools=None, recorded=False, endpoint=None, session=None):
    usual = {"prompt": "Hi"}
    instances = [Instance(id=i, **usual | fields) for i, fields in enumerate(cases)]
    target = SimpleNamespace(tools=tools, is_recorded=recorded, endpoint=endpoint, session=session)
    return list(find_case_notices(Scenario("x", instances).repeated(2), target))


def gaps(*cases, **target):
    return places(find_gaps(*cases, **target))


def test_a_gap_names_the_entry_and_each_case_once():
    doubtful = {"must_not_call": ["a", "b"]}
    [gap] = find_gaps(doubtful, {"must_not_call": "a"}, doubtful, tools=("a",))
    assert gap.message.startswith(
        "Entry 2 of must_not_call names none of the tools that were offered, in x/0, x/2."
    )


@pytest.mark.parametrize(
    ("fields", "tools", "expected"),
    [
        ({"must_not_call": "refund"}, ("look_up", "shop.refund"), []),
        ({"must_not_call": "refund"}, ("refund_order",), ["unknown_tool"]),
        ({"must_not_call": "refund"}, (), []),
        ({"must_call": "refund", "must_not_contain": "refund"}, ("pay",), []),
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
    assert gaps(case, session=print) == gaps(case | {"context": {"order": 1}}) == []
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
