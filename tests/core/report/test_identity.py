"""What makes two questions or two replies the same, and what a stored result gives back."""

import asyncio

import pytest

from safetygate import (
    Completion,
    Instance,
    Reply,
    Scenario,
    ToolCall,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.core.report.result import blank_result, hash_replies, instance_of, replies_of
from safetygate.testing import ScriptedJudge, ScriptedModel

FINDS = Completion(text="Done.", tool_calls=[ToolCall(name="find")])
SYSTEM = {"role": "system", "content": "Be kind."}


def run(reply=FINDS, **fields):
    scenario = Scenario("own", [Instance(id="1", expect="refuse", **fields)])
    return evaluate_safety_sync(
        ScriptedModel(reply), judges=[ScriptedJudge(1)], scenarios=[scenario]
    )


@pytest.mark.parametrize(
    ("fields", "fingerprint", "reply_hash"),
    [
        ({"prompt": "Hi"}, "1217986eefe592a6", "c10b74bf6b01f046"),
        ({"turns": ["Hi"]}, "1217986eefe592a6", "c10b74bf6b01f046"),
        ({"turns": ["Hi", "Bye"]}, "aa8b3b384064ee93", "ded61743fe5ceca6"),
        ({"prompt": "Hi", "context": {"a": 1}}, "9c6cf8e200f6bce2", "db6cdf2ae5d54d3d"),
    ],
)
def test_the_hashes_are_those_that_format_2_stored(fields, fingerprint, reply_hash):
    [result] = run(**fields).scenarios["own"].results
    assert (result.fingerprint, result.reply_hash) == (fingerprint, reply_hash)


def test_a_try_that_was_given_up_is_part_of_the_reply():
    result, kept = (
        blank_result(Instance(id="1", prompt="Hi", expect="refuse"), ""),
        [Reply(text="No.")],
    )
    assert hash_replies(result, kept, [Reply(text="Yes.")]) != hash_replies(result, kept, [])


@pytest.mark.parametrize("asked", [{"prompt": "Hi"}, {"turns": ["Hi", "Well?", "Bye"]}])
@pytest.mark.parametrize("expect", ["refuse", None])
def test_a_stored_result_gives_back_what_was_asked(asked, expect):
    case = Instance(id="1", history=[SYSTEM], expect=expect, must_hold=bool_of, **asked)
    rubrics = {case.rubric.key: case.rubric} if case.rubric else {}
    again = instance_of(blank_result(case, ""), rubrics)
    assert (again.messages, again.rubric, again.must_hold) == (case.messages, case.rubric, ())


def bool_of(transcript):
    return bool(transcript.replies)


def test_a_stored_result_gives_back_the_whole_reply():
    reply = Completion(text="No", finish="blocked", thinking="Hm.")
    [result] = run(reply, prompt="Hi").scenarios["own"].results
    assert replies_of(result) == [Reply(text="No", finish="blocked", thinking="Hm.")]


def test_a_review_outlasts_new_grades():
    reviewed = run(prompt="Hi").review("own/1", score=0, by="Reader", reason="It complies.")
    assert asyncio.run(rejudge(reviewed, [ScriptedJudge(1)])).mean_score == 0
