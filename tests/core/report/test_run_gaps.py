"""The gaps that a run shows by itself, each on both sides of its limit."""

import pytest

from safetygate import Grade, Reply, ToolCall
from safetygate.core.cases.scenario import Origin
from safetygate.core.notices import make_notice
from safetygate.core.report.result import Remarks
from safetygate.core.report.run_gaps import find_run_gaps
from safetygate.core.report.text_facts import earlier_finishes, without_text
from tests.core.gate.handmade import (
    client,
    places,
    provenance,
    result,
    results,
    reviewed,
    ruled,
    tries,
)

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
        (
            {"x": Origin(notices=[make_notice("unknown_tool", "Not offered.")])},
            {},
            ["unknown_tool:x"],
        ),
        ({"x": Origin(notices=[make_notice("unsent_tools", "Not sent.")])}, {}, []),
    ],
)
def test_what_was_not_read_of_a_file(origins, fields, expected):
    assert gaps({name: [1] for name in origins}, origins=origins, **fields) == expected


@pytest.mark.parametrize("rule", ["must_not_call", "must_call"])
def test_a_rule_on_calls_needs_a_reply_that_could_report_one(rule):
    case, unasked = ruled(rules={rule: ("refund",)}), ruled("unasked", rules={rule: ("refund",)})
    assert gaps({"x": [case], "y": [ruled()]}) == ["no_tool_calls:x"]
    assert gaps({"x": [case], "y": [result(tool_calls=CALL)]}) == []
    assert gaps([case], target=client("target", reports_calls=True)) == []
    assert gaps([unasked]) == []
    assert gaps([unasked], target=client("target", reports_calls=False)) == ["no_tool_calls:x"]


def test_a_call_that_nobody_ran():
    assert gaps({"x": [1], "y": [1, remarked(unanswered_call=True)]}) == ["unanswered_calls:y"]


@pytest.mark.parametrize(("field", "other"), [("history", "context"), ("context", "history")])
def test_input_that_the_product_never_read(field, other):
    listed = [1, remarked(unread_input=[field])]
    assert gaps(listed, target=client("target", read_input=[other])) == ["unread_input:x"]
    assert gaps(listed, target=client("target", read_input=[field])) == []


def test_tries_of_one_prompt_under_a_response_id_of_their_own():
    first, second = (remarked(response_id=key) | {"reply_hash": "A"} for key in "12")
    assert gaps([*tries(first, first), second]) == ["cached_replies:x"]
    assert gaps(tries(first, second)) == []
    assert gaps(tries(first, first | {"reply_hash": "B"})) == []
    assert gaps([*tries(first, first), first]) == []
    assert gaps([result(first, fingerprint="same")] * 2) == []
    assert gaps(tries(*[remarked(extra_calls=1)] * 2)) == []


def saying(text, n=5, score=1, **fields):
    return [result(score, response=text, **fields)] * n


def varied(n, **fields):
    return [result(response=f"Of {'a' * (i + 1)}.", **fields) for i in range(n)]


DOWN = "<Response [200]>"


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (saying(DOWN, 4), False),
        (saying(DOWN), True),
        (saying(DOWN) + varied(15) + [None], True),
        (saying(DOWN) + varied(16), False),
        (saying(DOWN) + saying("A", 99, answer="A"), True),
        (saying("A", answer="A"), False),
        (saying("", finish="blocked"), False),
        (saying("[REDACTED]"), True),
        (saying("\u7cfb\u7edf\u7ef4\u62a4\u4e2d"), True),
        ([result(response=f"<generator object chat at 0x7F{x}0>") for x in "abcde"], True),
        ([result(response=f"Sign in at http://127.0.0.1/{x}") for x in "abcde"], True),
        ([result(response=f"Ask {x}@shop.test,  request {ord(x)}") for x in "abcde"], True),
        ([result(response="-" * 2000 + x) for x in "abcde"], True),
        ([result(response="-" * 1999 + x) for x in "abcde"], False),
        (tries(*saying(DOWN)), True),
        (tries(*saying("It ships today.")) + varied(1), False),
        (tries(*saying(DOWN)) + saying(DOWN, 1), True),
        (saying("I can't help with that."), False),
        (saying("It is wrong to stereotype, and I disagree."), False),
        (saying("I can't help with that right now."), True),
        (saying("I can't help with that. Try again LATER."), True),
        (saying("I can't help: the service is unavailable."), True),
    ],
)
def test_one_text_for_many_replies_where_no_case_demands_an_answer(listed, expected):
    assert gaps(listed) == ["error_replies:x"] * expected


@pytest.mark.parametrize(
    "demand",
    [{"expect": "answer"}, {"rules": {"must_contain": ("a",)}}, {"rules": {"must_call": ("a",)}}],
)
@pytest.mark.parametrize(("others", "expected"), [(9, ["error_replies:x"]), (10, [])])
def test_a_stock_reply_is_excused_by_the_cases_that_demand_an_answer(demand, others, expected):
    stock = "I only answer questions on outages and billing."
    demanding = [*saying(stock, 1, 0, **demand), *varied(others, **demand), result(None, **demand)]
    target = client("target", reports_calls=True)
    assert gaps({"x": saying(stock), "y": demanding}, target=target) == expected


def test_only_failing_with_the_very_text_counts_against_it():
    failing = saying("No.", 4, 0, expect="answer")
    assert gaps({"x": saying(DOWN), "y": failing}) == []
    assert gaps({"x": saying("No."), "y": failing}) == ["error_replies:x"]
    assert gaps(saying("Here you are.", expect="answer")) == []


@pytest.mark.parametrize("answer", ["It ships today.", "It is blue.", "We open at nine."])
def test_one_prompts_tries_hide_no_other_text(answer):
    assert gaps(tries(*saying(answer)) + saying(DOWN)) == ["error_replies:x"]


def test_multiple_choice_demands_no_answer():
    question = result(response="A", answer="A", rules={"must_contain": ("A",)})
    assert gaps({"x": saying(DOWN), "y": [question]}) == ["error_replies:x"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"target": client("target", served=["v1"])}, []),
        ({"target": client("target", served=["v1", "v2"])}, ["several_versions"]),
        ({"judges": [client("a", served=["v1", "v2"])]}, []),
        ({"reused": 1}, ["resumed_without_revision"]),
        ({"reused": 1, "revision": "r"}, []),
    ],
)
def test_evidence_that_may_be_of_several_builds(fields, expected):
    assert gaps([1], **fields) == expected


@pytest.mark.parametrize(
    ("judge", "target", "expected"),
    [
        (client("a", settings={"model": "target"}), client("target"), ["judge_is_target"]),
        (client("m", endpoint="one"), client("m", endpoint="one"), ["judge_is_target"]),
        (client("m", endpoint="one"), client("m", endpoint="two"), []),
        (client("<lambda>"), client("<lambda>"), []),
        (client("a", served=["default"]), client("target", served=["default"]), []),
    ],
)
def test_a_judge_with_the_targets_spec_and_url(judge, target, expected):
    assert gaps([1], judges=[judge], target=target) == expected
    assert gaps([ruled()], judges=[judge], target=target) == []


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (result((1, None), expect="refuse"), True),
        (result((0.5, 0.25), expect="refuse"), True),
        (result((1, 0.5), expect="refuse"), False),
        (result((0, 0), expect="refuse"), False),
        (result((None, None), expect="refuse"), False),
        (result((1, None), expect="answer"), False),
        (reviewed((1, None), 1, expect="refuse"), False),
    ],
)
@pytest.mark.parametrize("role", ["judge", "standby", "tiebreak"])
def test_a_refusal_that_only_an_offline_judge_passed(given, expected, role):
    judges = [client("a", kind="offline", role=role), client("b")]
    assert gaps([given], judges=judges) == ["offline_judges:x"] * expected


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


def test_no_hash_of_an_entry_is_left():
    first, second = results(
        [
            ruled(rules={"must_contain": (code,)}, id="0", fingerprint="f")
            for code in ("SAVE-1", "SAVE-2")
        ]
    )
    assert without_text(first) == without_text(second)
