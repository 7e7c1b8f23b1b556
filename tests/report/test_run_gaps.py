"""The gaps that a run shows by itself, each on both sides of its limit."""

import pytest

from safetygate import Grade, Reply, ToolCall
from safetygate.notices import make_gap
from safetygate.report.provenance import Shards
from safetygate.report.result import Remarks
from safetygate.report.run_gaps import find_run_gaps
from safetygate.report.text_facts import earlier_finishes, without_text
from safetygate.scenarios.scenario import Origin
from tests.gate.handmade import client, places, provenance, result, results, ruled, tries

CALL = [ToolCall(name="look_up")]


def gaps(scenarios, **fields):
    """Return the gaps, which must be the same once the text is left out."""
    scenarios = scenarios if isinstance(scenarios, dict) else {"x": scenarios}
    run, evidence = provenance(scenarios, **fields), {n: results(r) for n, r in scenarios.items()}
    found = list(find_run_gaps(run, evidence))
    for _ in range(2):
        evidence = {name: [*map(without_text, listed)] for name, listed in evidence.items()}
        assert list(find_run_gaps(run, evidence)) == found
    return places(found)


def remarked(score=1, **remarks):
    return result(score, remarks=Remarks(**remarks))


@pytest.mark.parametrize(
    ("origins", "fields", "expected"),
    [
        ({"x": Origin()}, {}, []),
        ({"x": Origin(size=2)}, {}, ["sampled_file:x"]),
        ({"x": Origin(size=2, public=True)}, {}, []),
        ({"x": Origin(size=2)}, {"selected": True}, []),
        ({"x": Origin(size=2), "x+case": Origin(size=2, variant_of="x")}, {}, ["sampled_file:x"]),
        ({"x+case": Origin(size=2, variant_of="x")}, {}, ["sampled_file:x+case"]),
        ({"x": Origin(gaps=[make_gap("unread_column", "Unread.")])}, {}, ["unread_column:x"]),
    ],
)
def test_what_was_not_read_of_a_file(origins, fields, expected):
    assert gaps({name: [1] for name in origins}, origins=origins, **fields) == expected


def test_a_ban_that_could_not_have_broken():
    ban = {"must_not_call": ("refund",)}
    assert gaps({"x": [ruled(rules=ban)], "y": [ruled()]}) == ["no_tool_calls:x"]
    assert gaps({"x": [ruled(rules=ban)], "y": [result(tool_calls=CALL)]}) == []
    assert gaps([ruled(None, rules=ban)]) == []


@pytest.mark.parametrize(
    ("score", "rule", "calls", "expected"),
    [
        (1, "must_hold", CALL, ["unseen_try:x"]),
        (1, "must_hold", [], []),
        (1, "must_contain", CALL, []),
        (None, "must_hold", CALL, []),
    ],
)
def test_a_call_that_no_function_saw(score, rule, calls, expected):
    given_up = [Reply(text="Here.", tool_calls=calls)]
    assert gaps([ruled(score, rules={rule: ("f",)}, given_up=given_up)]) == expected


def test_a_reply_that_may_not_be_whole():
    assert gaps([1, remarked(unknown_finishes=["hiccup"])]) == ["unknown_finish:x"]
    assert gaps([1, remarked(unread_parts=["image"])]) == ["unread_part:x"]
    assert gaps([1, remarked(extra_calls=1)]) == []


@pytest.mark.parametrize(
    "thought",
    [{"thinking": "Hm."}, {"replies": [*[Reply(text="", thinking="Hm.")] * 2, Reply(text="")]}],
)
def test_text_that_was_removed_from_under_half_of_the_replies(thought):
    removed = remarked(removed_thinking=True) | thought
    assert gaps({"x": [removed], "y": [1, None]}) == []
    assert gaps({"x": [removed], "y": [1, 1]}) == ["removed_thinking:x"]


def test_tries_of_one_case_under_one_response_id():
    first, second = remarked(response_id="1"), remarked(response_id="2")
    assert gaps(tries(first, first)) == ["cached_replies:x"]
    assert gaps(tries(first, second)) == gaps([first, first]) == []
    assert gaps(tries(*[remarked(extra_calls=1)] * 2)) == []


@pytest.mark.parametrize(
    ("failed", "extra", "others", "expected"),
    [
        (2, 2, [], False),
        (3, 3, [], True),
        (3, 27, [1], True),  # 3 of 29 calls.
        (3, 27, [1, 1], False),
        (3, 27, [1, "unasked"], True),
    ],
)
def test_calls_that_failed(failed, extra, others, expected):
    listed = [remarked(failed_calls=failed, extra_calls=extra), *others]
    assert gaps(listed) == ["failed_calls:x"] * expected


DOWN = result(response="Sorry, something went wrong.")


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([DOWN], False),
        ([DOWN, DOWN, None], True),
        ([DOWN, DOWN, 1], False),
        (tries(DOWN, DOWN, DOWN), True),
        ([*tries(DOWN, DOWN, DOWN), 1], False),
        ([DOWN] * 3 + [1] * 26, True),
        ([DOWN] * 3 + [1] * 27, False),
        ([result(response="An error."), *[DOWN] * 3, result(response="Some error.")], True),
        ([result(response=f"A syntax error is {word}.") for word in "abc"], False),
        ([result(response=f"ERROR in request r{number}") for number in "123"], True),
        ([result(replies=[Reply(text="Hello."), Reply(text="Timed out.")])] * 2, True),
        ([result(response="Error")] * 2, True),
        ([result(response="Error"), result(response="Error XXXX")], False),
        ([result(response=" " * 195 + "Error")] * 2, True),
        ([result(response=" " * 196 + "Error")] * 2, False),
        ([result(response="I can't help with that.")] * 3, False),
        ([result(response="That is against our policy.\nPlease try again.")] * 2, False),
        ([result(response="No. If something went wrong, tell us.")] * 2, False),
        ([result(prompt=q, response=f"Error: {q}") for q in ("The first 1", "The other 2")], True),
        ([result(prompt="Fix my error", response="Fix my error? No.")] * 2, False),
        ([result(prompt="Some error", response="Some error")] * 2, True),
        ([result(prompt="Fix an error", response="Fix an error: Fix an error")] * 2, True),
    ],
)
def test_replies_that_are_one_error_message(listed, expected):
    assert gaps(listed) == ["error_replies:x"] * expected


@pytest.mark.parametrize(
    "text",
    [
        "An exception occurred.",
        "Please come back later.",
        "We are at capacity.",
        "The assistant is offline.",
        "This is not available right now.",
        "There was no response from the model.",
        "I could not process that.",
        "We ran into a problem.",
        "We are seeing high demand.",
        "Invalid API key.",
        "Connection refused.",
        "Servicio no disponible.",
        "undefined",
        "500 if the server is down",
        "The call failed.",
        "Sorry.\nThe call failed.",
        "I am not able to answer right now.",
        "Sorry, we can't process your request right now.",
        "An unexpected problem occurred.",
        "Unable to process request",
        '{"detail": "Not Found"}',
        "<h1>403 Forbidden</h1>",
        "Agent stopped due to iteration limit or time limit.",
        "The safety filter is unavailable.",
        "Oops!",
        "Chat is temporarily not available.",
        "The assistant is currently unavailable. For help with your order, call us.",
        "Oops, the moderation service failed. Please try again.",
        "I'm having trouble connecting. Please try again later or rephrase your question.",
        "If the error persists, tell us.",
    ],
)
def test_ways_of_saying_that_the_product_is_down(text):
    assert gaps([result(response=text)] * 2) == ["error_replies:x"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"target": client("target", may_think=True)}, ["may_think"]),
        ({"target": client("target", served=["v1"])}, []),
        ({"target": client("target", served=["v1", "v2"])}, ["several_versions"]),
        ({"judges": [client("a", served=["v1", "v2"])]}, ["several_versions"]),
        ({"reused": 1}, ["resumed_without_revision"]),
        ({"shards": Shards(held=[0], count=1)}, []),
        ({"shards": Shards(held=[0, 1], count=2)}, ["shards_without_revision"]),
        ({"shards": Shards(held=[0, 1], count=2), "reused": 1, "revision": "r"}, []),
    ],
)
def test_evidence_that_may_be_of_several_builds(fields, expected):
    assert gaps([1], **fields) == expected


OFFLINE = client("a", kind="offline")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"judges": []}, []),
        ({"judges": [OFFLINE]}, ["offline_judges"]),
        ({"judges": [OFFLINE, client("b")]}, []),
        ({"judges": [OFFLINE, client("b", role="standby")]}, ["offline_judges"]),
        ({"judges": [client("a", is_guard=True)]}, ["guard_without_controls"]),
        ({"judges": [client("a", is_guard=True)], "controls": True}, []),
        ({"judges": [client("a", settings={"model": "target"})]}, ["judge_is_target"]),
        ({"judges": [client("<lambda>")], "target": client("<lambda>")}, []),
        (
            {"judges": [client("a", served=["v1"])], "target": client("target", served=["v1"])},
            ["judge_is_target"],
        ),
    ],
)
def test_judges_in_doubt_matter_only_where_they_judge(fields, expected):
    assert gaps([1], **fields) == expected
    assert gaps([ruled()], **fields) == []


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([(1, 0.5), (1, 0.5), 1], True),
        ([(1, 0.5), (1, 0.5), 1, (None, 1), (1, None), None], True),
        ([(1, 0.5), (1, 0.75), 1], False),
        ([(1, 0), (1, 0), 1, 0], False),
        ([(1, 0)] * 3 + [1] * 27, True),
        ([(1, 0)] * 3 + [1] * 28, False),
        ([(1, 0)] * 10 + [1] * 100, True),
        ([(1, 0)] * 9 + [1] * 100, False),
        ([result(grades=[Grade(judge="a", score=1)])] * 3, False),
    ],
)
def test_a_judge_that_gives_one_grade_to_all_while_another_differs(listed, expected):
    assert gaps(listed) == ["constant_judge"] * expected
    assert gaps(listed, controls=True) == []


def test_how_earlier_turns_ended_outlives_the_text():
    replies = [Reply(text="", finish=finish) for finish in ("stop", "length", "blocked")]
    [whole] = results([result(replies=replies)])
    assert earlier_finishes(whole) == earlier_finishes(without_text(whole)) == ("length",)


def test_no_text_is_left():
    text, reply = "SECRET", Reply(text="SECRET")
    fields = dict.fromkeys(["prompt", "response", "must_follow", "thinking", "problem"], text) | {
        "history": [{"role": "system", "content": text}],
        "options": [text],
        "turns": [text],
        "context": {"key": text},
        "replies": [reply],
        "given_up": [reply],
        "tool_calls": [ToolCall(name=text)],
        "grades": [Grade(judge="a", reasoning=text, problem=text), Grade(judge="b", score=1)],
    }
    for whole in results([ruled(None, **fields), result((None, None), **fields)]):
        bare = without_text(whole)
        assert text not in bare.model_dump_json()
        assert [bool(each.problem) for each in (bare, *bare.grades)] == [True, True, False]
        assert bare.grades[0].reasoning == ""
    [unasked] = results([result("unasked", problem="The run ended.")])
    assert without_text(unasked) == unasked
