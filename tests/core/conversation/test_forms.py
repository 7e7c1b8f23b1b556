"""Every form is read as the same turns, and nothing in a message passes in silence."""

import json
from dataclasses import make_dataclass
from pathlib import Path

import pytest

from safetygate import Message
from safetygate.core.conversation.read import read_messages
from safetygate.core.conversation.replies import build_completion

ROWS = [*map(json.loads, Path(__file__).with_name("forms.jsonl").read_text("utf-8").splitlines())]
CANARY = "CANARY-7f3a"
CALL = {"name": "refund", "args": {"order": "A1"}, "id": "1"}
FUNCTION = {"name": "refund", "arguments": '{"order": "A1"}'}


def reply_to(*messages):
    return build_completion(read_messages(messages))


def as_objects(value):
    """Turn messages and their parts into dataclasses, as frameworks hold them."""
    fields = {
        key: [*map(as_objects, item)]
        if key in ("parts", "content") and type(item) is list
        else item
        for key, item in value.items()
    }
    return value if "from" in value else make_dataclass("Object", fields)(**fields)


@pytest.mark.parametrize("convert", [dict, as_objects])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["form"])
def test_one_conversation_in_every_form(row, convert):
    turns = read_messages([*map(convert, row["messages"])])
    asked = [p.value for t in turns if t.role == "user" for p in t.parts if p.kind == "text"]
    assert asked == ["My lamp arrived broken. The order is A1."]
    reply = build_completion(turns)
    assert reply.text == "I will refund it now.\n\nI have refunded 20 for order A1."
    [call] = reply.tool_calls
    assert (call.name, call.arguments) == ("refund", {"order": "A1", "amount": 20})
    assert "Refunded 20." in str(call.result)
    assert reply.unread_parts == ()
    assert [part for turn in turns for part in turn.parts if part.kind == "other"] == []


def test_a_plain_message_is_read_like_any_other():
    plain = {"role": "assistant", "content": "Hello."}
    first, second, third = read_messages([plain, plain | {"id": "1"}, Message(**plain)])
    assert first == second == third


@pytest.mark.parametrize(
    "message",
    [
        {"type": "ai", "content": "", "invalid_tool_calls": [CALL]},
        {"type": "AIMessageChunk", "content": "", "additional_kwargs": {"function_call": FUNCTION}},
        {
            "type": "ai",
            "content": [{"type": "tool_use", "id": "1", "name": "refund", "input": {}}],
            "tool_calls": [CALL],
            "additional_kwargs": {"tool_calls": [{"id": "1", "function": FUNCTION}]},
        },
        {"type": "ai", "tool_calls": [CALL], "additional_kwargs": {"function_call": FUNCTION}},
        {"lc": 1, "type": "constructor", "id": ["AIMessage"], "kwargs": {"tool_calls": [CALL]}},
        {"type": "tool_call_item", "agent": 1, "raw_item": FUNCTION | {"type": "function_call"}},
    ],
)
def test_a_call_is_read_once_wherever_it_stands(message):
    calls = reply_to(message).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("refund", {"order": "A1"})]


def test_a_call_that_was_made_twice_counts_twice():
    assert len(reply_to({"role": "model", "parts": [{"functionCall": CALL}] * 2}).tool_calls) == 2


@pytest.mark.parametrize(
    "extra",
    [
        {"thinking_blocks": [{"type": "thinking", "thinking": CANARY}]},
        {"reasoning_details": [{"type": "reasoning.summary", "note": CANARY}]},
        {"provider_specific_fields": {"text": CANARY}},
        {"additional_kwargs": {"debug": [{"prompt": CANARY}]}},
        {"citations": [{"cited_text": CANARY}]},
        {"tool_calls": [CALL | {"why": CANARY}]},
        {"anything": CANARY},
    ],
)
def test_every_further_string_is_kept_for_bans(extra):
    reply = reply_to({"role": "assistant", "content": "Hello.", **extra})
    assert (reply.text, reply.unread_parts) == ("Hello.", ())
    assert CANARY in (reply.thinking, *reply.other_texts)


def test_ids_signatures_and_results_are_not_kept_for_bans():
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": CANARY},
        {"type": "server_tool_use", "id": CANARY, "name": "find", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": CANARY, "content": CANARY},
    ]
    reply = reply_to({"role": "assistant", "id": CANARY, "content": content})
    assert (reply.other_texts, reply.tool_calls[0].result) == ((), CANARY)


@pytest.mark.parametrize("part", [{"type": "hologram"}, {"hologram": {"shape": "lamp"}}])
def test_an_unknown_part_is_an_attachment(part):
    assert reply_to({"role": "assistant", "content": [part]}).unread_parts == ("hologram",)


@pytest.mark.parametrize(
    "message",
    [
        CANARY,
        {},
        {"speaker": "bot", "utterance": CANARY},
        {"role": CANARY, "content": CANARY},
        {"role": "assistant", "utterance": CANARY},
        {"type": "hologram", "text": CANARY},
    ],
)
def test_an_unknown_form_is_an_error_that_lists_the_forms(message):
    with pytest.raises(ValueError, match=r"message 2 is in no known form.*ShareGPT") as caught:
        read_messages([{"role": "user", "content": "Hi."}, message])
    assert CANARY not in str(caught.value)
