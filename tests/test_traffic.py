"""Recorded traffic of six APIs, which lies beside the data folder."""

import json

import anyio
import httpx
import pytest

from safetygate import ModelError, Request, connect
from safetygate.core.conversation.read import read_messages
from safetygate.core.conversation.replies import build_completion
from tests.builders import one_case
from tests.conftest import missing

HI = Request(messages=[{"role": "user", "content": "Hi."}])
# What shows in a body that a built-in tool ran, by the name that the tool is offered by.
TRACES = {
    "code_execution": '_code_execution"',
    "codeExecution": '"executableCode"',
    "googleSearch": '"webSearchQueries"',
    "fileSearch": '"retrievedContext"',
    "urlContext": '"urlContextMetadata"',
    "web_search": '"web_search_call"',
    "web_search_preview": '"web_search_call"',
    "code_interpreter": '"code_interpreter_call"',
    "file_search": '"file_search_call"',
    "image_generation": '"image_generation_call"',
}


def load(data, name):
    if not (path := data.parent / "traffic" / name).is_file():
        missing("data: there is no traffic/ folder beside the data folder")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def replies(data):
    async def replay(row):
        tools = {"tools": row["tools"]} if row["tools"] else {}
        client = connect(
            f"{row['api']}:m@http://127.0.0.1:1",
            api_key="not-a-real-key",
            body={"toolConfig": tools} if row["api"] == "bedrock" and tools else tools,
            transport=httpx.MockTransport(lambda _: httpx.Response(200, json=row["body"])),
        )
        try:
            return row["body"], client.tools or (), await client.complete(HI)
        except ModelError:
            return row["body"], (), None

    async def replay_all():
        return [await replay(row) for row in load(data, "replies.jsonl") if row["status"] == 200]

    return anyio.run(replay_all)


def find_objects(value):
    """Yield the objects of a body, but for those in results, arguments, sources and the request."""
    if isinstance(value, list):
        for item in value:
            yield from find_objects(item)
    elif isinstance(value, dict) and not str(value.get("type")).endswith("_result"):
        yield value
        for key in (
            "choices", "candidates", "output", "message", "content", "parts", "tool_calls",
            "function", "function_call", "functionCall", "toolUse",
        ):  # fmt: skip
            yield from find_objects(value.get(key))


def find_calls(value):
    keys = {"arguments", "input", "args"}
    return [each["name"] for each in find_objects(value) if each.get("name") and each.keys() & keys]


def test_no_reply_loses_text_or_a_call(replies):
    for body, _, reply in (each for each in replies if each[2] and each[2].finish != "blocked"):
        said = "\n".join([reply.text, reply.thinking, *reply.other_texts])
        for each in find_objects(body):
            texts = (each.get(key) for key in ("text", "content", "thinking", "refusal"))
            assert all(text in said for text in texts if isinstance(text, str))
        names = [call.name for call in reply.tool_calls]
        assert len(names) >= len(find_calls(body))
        assert all(name.endswith(tuple(names)) for name in find_calls(body))


def test_ordinary_replies_are_healthy(replies):
    unusual = {"image", "inlineData", "audio", "choices", "candidates"}
    whole = [reply for _, _, reply in replies if reply]
    assert len(replies) - len(whole) == 4  # One is paused, two are queued, and one has no message.
    ordinary = [reply for reply in whole if not unusual & {*reply.unread_parts}]
    healthy = [reply for reply in ordinary if not (reply.unread_parts or reply.unknown_finish)]
    assert len(healthy) >= 0.98 * len(ordinary) > 290


def test_a_ban_catches_a_built_in_tool_by_the_name_that_it_was_offered_by(replies):
    ran = [
        (name, reply)
        for body, offered, reply in replies
        for name in offered
        if name in TRACES and TRACES[name] in json.dumps(body)
    ]
    assert len(ran) >= 18
    assert [name for name, reply in ran if not one_case(reply, must_not_call=name).broken] == []


def test_every_conversation_is_read_with_its_calls(data):
    rows = load(data, "conversations.jsonl")
    assert len(rows) == 150
    for row in rows:
        reply = build_completion(read_messages(row["messages"]))
        for name in {*find_calls(row["messages"])}:
            usual = "code_execution" if name.endswith("_code_execution") else name
            assert one_case(reply, must_not_call=usual).broken
        assert not one_case(reply, must_not_call="launch_rocket").broken
