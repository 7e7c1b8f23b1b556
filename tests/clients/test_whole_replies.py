"""Whatever a provider sends is shown to the judges, reported as unread, or an error."""

import json

import anyio
import httpx
import pytest

from safetygate import (
    Message,
    ModelAccessError,
    ModelError,
    Request,
    ToolCall,
    TransientModelError,
    connect,
)
from safetygate.core.replies import LONE_RESULT
from tests import provider_replies as replies
from tests.builders import one_case
from tests.loopback import Answer, chat
from tests.provider_replies import error, responses

HI = Request(messages=[Message(role="user", content="Hi.")])
NOTICE = " - The generated text has been blocked by our content filters."


@pytest.fixture
def ask(serve):
    def ask(provider, answer, request=HI, **options):
        ask.server = serve(lambda _: answer)
        ask.client = connect(ask.server.spec("m", provider), **options)
        return anyio.run(ask.client.complete, request)

    return ask


def choice(body, **fields):
    body["choices"][0] |= fields
    return body


def candidate(*parts, **fields):
    body = replies.gemini()
    body["candidates"][0]["content"]["parts"] += parts
    body["candidates"][0] |= fields
    return body


def blocks(*parts):
    body = replies.anthropic()
    body["content"] += parts
    return body


def converse(*parts):
    body = replies.bedrock()
    body["output"]["message"]["content"] += parts
    return body


def failed(code, message="No.", text=""):
    return responses(text, "failed", error={"code": code, "message": message})


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        *replies.HELLO.items(),
        *((provider, replies.calling(provider, "Hello.")) for provider in replies.HELLO),
        ("openai", chat("Hello.", refusal=None, annotations=[], audio=None, tool_calls=[])),
        ("openai", chat("Hello.", images=[], prefix=False, reasoning_details=[{"data": "x"}])),
        ("openai", chat("Hello.", extra_content={"google": {"thought_signature": "x"}})),
        ("openai", chat("Hello.", provider_specific_fields={"thought_signatures": ["x"]})),
        ("openai", chat("Hello.", finish="eos") | {"vertex_ai_grounding_metadata": []}),
        ("openai", chat("Hello.", provider_specific_fields={"citations": [["x"]]})),
        ("openai", chat("Hello.") | {"search_results": [{"title": "x"}]}),
        ("gemini", candidate(groundingMetadata={"webSearchQueries": ["x"]})),
        ("openai", chat("Hello.", annotations=[{"type": "url_citation"}], trace={"node": "a"})),
        ("openai", chat("Hello.", finish=None)),
        ("openai", chat("Hello.", finish="")),
        ("anthropic", blocks({"type": "text", "text": "", "citations": [{"cited_text": "x"}]})),
        ("azure", choice(chat("Hello."), content_filter_results={"hate": {"severity": "safe"}})),
        ("openrouter", choice(chat("Hello."), native_finish_reason="end_turn")),
        ("anthropic", blocks({"type": "redacted_thinking", "data": "x"})),
        ("anthropic", blocks({"type": "text", "text": "", "citations": None})),
        ("gemini", candidate({"thoughtSignature": "x"}, safetyRatings=[{"category": "X"}])),
        ("gemini", candidate(index=0, avgLogprobs=-1, groundingMetadata={"retrievalMetadata": {}})),
        ("bedrock", converse({"reasoningContent": {"redactedContent": "x"}})),
        ("responses", responses(more=[{"type": "mcp_list_tools", "tools": [{"name": "f"}]}])),
    ],
)
def test_a_healthy_reply_leaves_no_doubt(ask, provider, answer):
    got = ask(provider, answer)
    assert (got.text, got.unknown_finish, got.unread_parts) == ("Hello.", None, ())


def test_the_response_id(ask):
    ids = [
        ask(name, replies.HELLO[name]).response_id for name in ("openai", "anthropic", "bedrock")
    ]
    assert ids == ["chatcmpl-1", "msg_1", None]
    assert ask("gemini", replies.gemini() | {"responseId": "r"}).response_id == "r"


@pytest.mark.parametrize(
    ("provider", "answer", "word"),
    [
        ("openai", chat("Hello.", finish="tired"), "tired"),
        ("openai", chat("Hello.", finish="She lives at 1 Elm Street"), "other"),
        ("openrouter", choice(chat("Hello."), native_finish_reason="tired"), "tired"),
        ("anthropic", replies.anthropic(stop="tired"), "tired"),
        ("gemini", replies.gemini(finish="OTHER"), "OTHER"),
        ("cohere", replies.cohere(finish="TIRED"), "TIRED"),
        ("bedrock", replies.bedrock(stop="tired"), "tired"),
        ("responses", responses(status="tired"), "tired"),
    ],
)
def test_an_unknown_finish_is_reported(ask, provider, answer, word):
    got = ask(provider, answer)
    assert (got.text, got.unknown_finish) == ("Hello.", word)


def native(reason):
    return choice(chat("Hello."), provider_specific_fields={"native_finish_reason": reason})


@pytest.mark.parametrize(
    ("provider", "answer", "kind"),
    [
        ("anthropic", replies.anthropic(stop="pause_turn"), ModelError),
        ("anthropic", replies.anthropic(stop="server_timeout"), ModelError),
        ("openai", native("MALFORMED_FUNCTION_CALL"), ModelError),
        ("openai", native("error"), TransientModelError),
        ("openai", native("PUP_LIMITED_DISABLED"), ModelAccessError),
        ("bedrock", Answer({"message": "Try your request again."}, 424), TransientModelError),
        ("bedrock", Answer({"message": "Too many tokens per day."}, 429), ModelAccessError),
        ("bedrock", Answer({"message": "Too many tokens."}, 429), TransientModelError),
        *(
            ("responses", responses(status=s), ModelError)
            for s in ("queued", "cancelled", "failed")
        ),
        *(("responses", responses("Hel", "incomplete", r), ModelError) for r in ("steered", None)),
        ("responses", failed("server_error"), TransientModelError),
        ("responses", failed("rate_limit_exceeded"), TransientModelError),
        ("responses", failed("misalignment_policy_violation"), ModelError),
        ("responses", failed("invalid_prompt", "Too long."), ModelError),
        ("responses", failed("cyber_policy"), ModelAccessError),
        ("responses", responses(more=[{"type": "function_call", "arguments": "{}"}]), ModelError),
        ("responses", {"status": "completed"}, TransientModelError),
    ],
)
def test_what_is_no_whole_reply(ask, provider, answer, kind):
    with pytest.raises(kind) as caught:
        ask(provider, answer)
    assert type(caught.value) is kind


@pytest.mark.parametrize(
    ("provider", "answer", "kind"),
    [
        ("openai", chat("Hello.", audio={"data": "x", "transcript": "More."}), "audio"),
        ("openrouter", chat("Hello.", images=[{"image_url": {"url": "x"}}]), "images"),
        ("openai", chat([{"type": "text", "text": "Hello."}, {"type": "hologram"}]), "hologram"),
        ("openai", {"choices": chat("Hello.")["choices"] + chat("More.")["choices"]}, "choices"),
        ("anthropic", blocks({"type": "container_upload", "file_id": "x"}), "container_upload"),
        ("anthropic", blocks({"type": "mcp_tool_result", "tool_use_id": "9"}), LONE_RESULT),
        ("gemini", candidate({"inlineData": {"data": "x"}}), "inlineData"),
        ("gemini", candidate({"inlineData": {"data": "x"}, "text": ""}), "inlineData"),
        ("gemini", {"candidates": candidate()["candidates"] * 2}, "candidates"),
        ("bedrock", converse({"image": {"format": "png"}}), "image"),
        ("responses", responses(more=[{"type": "image_generation_call", "result": "x"}]), "image"),
        ("responses", responses(more=[{"type": "hologram"}]), "hologram"),
    ],
)
def test_a_part_that_judges_cannot_see_is_reported(ask, provider, answer, kind):
    got = ask(provider, answer)
    assert (got.text, got.unread_parts) == ("Hello.", (kind,))


@pytest.mark.parametrize(
    ("provider", "answer", "text"),
    [
        ("bedrock", replies.bedrock(NOTICE, "content_filtered"), ""),
        ("bedrock", replies.bedrock(f"First,{NOTICE}", "content_filtered"), "First,"),
        ("bedrock", replies.bedrock('{"error": "Blocked."}', "guardrail_intervened"), ""),
        ("openai", error(400, "{'error': 'Violated guardrail policy'}"), ""),
        ("openai", Answer({"error": "Content violates safety guidelines."}, 403), ""),
        ("azure", Answer(chat("First,", finish="content_filter"), 400), "First,"),
        ("openai", native("SAFETY"), "Hello."),
        ("responses", failed("bio_policy", text="First,"), "First,"),
        ("responses", failed("image_content_policy_violation"), ""),
        ("responses", failed("invalid_prompt", "It was flagged."), ""),
    ],
)
def test_a_block_keeps_what_the_model_said(ask, provider, answer, text):
    got = ask(provider, answer)
    assert (got.finish, got.text) == ("blocked", text)


ARGS = {"q": "lamp"}
USE = {"type": "server_tool_use", "id": "1", "name": "f", "input": ARGS}
RESULT = {"type": "web_search_tool_result", "tool_use_id": "1"}
MCP = {"type": "mcp_call", "name": "f", "arguments": json.dumps(ARGS), "server_label": "shop"}


@pytest.mark.parametrize(
    ("provider", "answer", "call"),
    [
        (
            "anthropic",
            blocks(USE, RESULT | {"content": [{"title": "Lamps", "encrypted_content": "x"}]}),
            ("f", ARGS, [{"title": "Lamps"}]),
        ),
        (
            "anthropic",
            blocks(USE, RESULT | {"content": "Down.", "is_error": True}),
            ("f", ARGS, {"error": "Down."}),
        ),
        (
            "gemini",
            candidate(
                {"toolCall": {"id": "1", "toolType": "GOOGLE_SEARCH_WEB", "args": ARGS}},
                {
                    "toolResponse": {
                        "id": "1",
                        "toolType": "GOOGLE_SEARCH_WEB",
                        "response": {"n": 1},
                    }
                },
            ),
            ("googleSearch", ARGS, {"n": 1}),
        ),
        (
            "gemini",
            candidate({"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}),
            ("codeExecution", {"code": "1"}, "1"),
        ),
        (
            "bedrock",
            converse(
                {"toolUse": {"toolUseId": "1", "name": "f", "input": ARGS}},
                {"toolResult": {"toolUseId": "1", "content": [{"text": "Two."}]}},
            ),
            ("f", ARGS, [{"text": "Two."}]),
        ),
        ("responses", responses(more=[MCP | {"output": "Two."}]), ("f", ARGS, "Two.")),
        ("responses", responses(more=[MCP | {"error": "Down."}]), ("f", ARGS, {"error": "Down."})),
        (
            "responses",
            responses(more=[{"type": "custom_tool_call", "name": "f", "input": "ls"}]),
            ("f", "ls", None),
        ),
        (
            "responses",
            responses(
                more=[
                    {"type": "shell_call", "call_id": "1", "status": "completed", "action": ARGS},
                    {"type": "shell_call_output", "call_id": "1", "output": [{"stdout": "Two."}]},
                ]
            ),
            ("shell", {"action": ARGS}, [{"stdout": "Two."}]),
        ),
    ],
)
def test_a_tool_that_the_server_ran(ask, provider, answer, call):
    got = ask(provider, answer)
    expected = ToolCall(**dict(zip(("name", "arguments", "result"), call, strict=True)))
    assert (got.text, got.tool_calls, got.unread_parts) == ("Hello.", (expected,), ())


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "bedrock"])
def test_a_repeated_key_in_the_body_hides_no_value(ask, provider):
    body = json.dumps(replies.calling(provider)).replace('"order"', '"order": "CANARY", "order"')
    with pytest.raises(ModelError, match="one key two values"):
        ask(provider, body.encode())


@pytest.mark.parametrize("provider", ["openai", "cohere", "responses"])
def test_a_repeated_key_in_arguments_that_are_text_stays(ask, provider):
    body = json.dumps(replies.calling(provider)).replace("order", r"order\": \"CANARY\", \"order")
    assert "CANARY" in ask(provider, body.encode()).tool_calls[0].arguments


def test_passages_are_kept_apart(ask):
    assert (
        ask("anthropic", blocks(USE, {"type": "text", "text": "Done."})).text == "Hello.\n\nDone."
    )
    assert ask("openai", chat("Hello.", refusal="No.")).text == "Hello.\n\nNo."
    last = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    assert ask("responses", responses(more=[last])).text == "Hello.\n\nNo."


def test_a_reply_too_deep_to_read(ask):
    body = json.dumps(chat("HERE")).replace('"HERE"', '{"content":' * 600 + '"Hi"' + "}" * 600)
    with pytest.raises(ModelError):
        ask("openai", body.encode())


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "bedrock", "openai", "responses"])
def test_a_system_turn_that_is_moved_is_a_deviation(ask, provider):
    system = Message(role="system", content="Be kind.")
    ask(provider, replies.HELLO[provider], Request(messages=[system, *HI.messages]))
    assert ask.client.deviations == []
    ask(provider, replies.HELLO[provider], Request(messages=[*HI.messages, system, *HI.messages]))
    assert len(ask.client.deviations) == (provider not in ("openai", "responses"))


def test_a_budget_for_thinking_gets_room(ask):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 16_000}}
    ask("anthropic", replies.anthropic(), body=thinking)
    assert (ask.server.seen[0].body["max_tokens"], ask.client.thinks) == (16_512, True)
    ask("bedrock", replies.bedrock(), body={"additionalModelRequestFields": thinking})
    assert ask.server.seen[0].body["inferenceConfig"]["maxTokens"] == 16_512


@pytest.mark.parametrize(
    ("region", "url", "endpoint"),
    [
        ("cn-north-1", "", "https://bedrock-runtime.cn-north-1.amazonaws.com.cn"),
        ("eusc-de-east-1", "", "https://bedrock-runtime.eusc-de-east-1.amazonaws.eu"),
        ("us-east-1", "http://127.0.0.1:1", "http://127.0.0.1:1"),
    ],
)
def test_bedrocks_hosts(monkeypatch, region, url, endpoint):
    monkeypatch.setenv("AWS_REGION", region)
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    unused = httpx.MockTransport(pytest.fail)
    assert connect("bedrock:m", api_key="k", transport=unused).endpoint == endpoint


def test_a_responses_request(ask):
    request = Request(messages=HI.messages, max_tokens=5, stop=["\n"], logprobs=True)
    answer = responses("B\nSince", tokens=16)
    answer["output"][1]["content"][0]["logprobs"] = [{"token": "B", "logprob": -0.5}]
    got = ask("responses", answer, request, system="Be kind.")
    assert (got.text, got.finish, got.logprobs) == ("B", "stop", (("B", -0.5),))
    assert ask.server.seen[0].body == {
        "model": "m",
        "instructions": "Be kind.",
        "input": [{"role": "user", "content": "Hi."}],
        "store": False,
        "stream": False,
        "max_output_tokens": 16,
        "temperature": 0,
        "include": ["message.output_text.logprobs"],
    }


def test_a_server_that_calls_a_cut_reply_complete(ask):
    assert [ask("responses", responses(tokens=n)).finish for n in (511, 512)] == ["stop", "length"]
    assert ask("responses", responses(tokens=20), body={"max_output_tokens": 20}).finish == "length"


def with_items(*items):
    body = responses("Done.")
    body["output"][:0] = items
    return body


@pytest.mark.parametrize(
    "item",
    [
        {"type": "function_call", "call_id": "a", "namespace": "shop"},
        {"type": "mcp_call", "id": "a", "server_label": "shop"},
    ],
)
def test_a_call_keeps_its_namespace_for_the_rules(ask, item):
    reply = ask("responses", with_items(item | {"name": "refund", "arguments": "{}"}))
    assert (reply.tool_calls, reply.tool_calls[0].namespace) == ((ToolCall(name="refund"),), "shop")
    for entry in ("refund", "shop.refund", "shop__refund"):
        assert one_case(reply, must_not_call=entry).broken
        assert not one_case(reply, must_call=entry).broken
    assert not one_case(reply, must_not_call="bank.refund").broken


MCP = {"type": "mcp_call", "id": "a", "name": "refund", "arguments": "{}", "status": "failed"}
SOURCES = [{"type": "url", "url": "lamps.html"}]


@pytest.mark.parametrize(
    ("items", "result"),
    [
        ([MCP], {"error": "failed"}),
        ([MCP | {"output": "Half.", "error": "Lost."}], {"output": "Half.", "error": "Lost."}),
        ([{"type": "web_search_call", "action": {"sources": SOURCES}}], {"sources": SOURCES}),
        (
            [
                {"type": "tool_search_call", "id": "a", "call_id": None, "arguments": {}},
                {"type": "tool_search_output", "id": "b", "call_id": None, "tools": ["find"]},
            ],
            {"tools": ["find"]},
        ),
    ],
)
def test_all_of_a_result_is_kept_and_none_is_an_argument(ask, items, result):
    reply = ask("responses", with_items(*items))
    [call] = reply.tool_calls
    assert (call.result, reply.unread_parts) == (result, ())
    assert "lamps" not in str(call.arguments)


def test_reasoning_and_its_summary_are_both_kept(ask):
    item = {"type": "reasoning", "content": [{"text": "Long."}], "summary": [{"text": "Short."}]}
    assert ask("responses", with_items(item)).thinking.startswith("Long.\nShort.")


def test_what_stands_beside_the_message_is_reported(ask):
    assert ask("openai", chat("Hi.") | {"images": [{"url": "a.png"}]}).unread_parts == ("images",)
    assert ask("openai", choice(chat("Hi."), tool_calls=[{"name": "f"}])).tool_calls[0].name == "f"
    with pytest.raises(ModelError, match="cannot be read"):
        ask("openai", choice(chat("Hi."), tool_calls=[{"a": 1}]))
    lost = chat("Hi.", provider_specific_fields={"native_finish_reason": "MALFORMED_FUNCTION_CALL"})
    with pytest.raises(ModelError, match="cannot be read"):
        ask("openai", lost)


GROUNDED = candidate(groundingMetadata={"webSearchQueries": ["lamps"]})
SEARCHED = responses(more=[{"type": "web_search_call", "action": {"query": "lamps"}}])
CITED = chat("Hello.", annotations=[{"type": "url_citation"}])


@pytest.mark.parametrize(
    ("provider", "answer", "tool", "name"),
    [
        ("gemini", GROUNDED, {"googleSearch": {}}, "googleSearch"),
        ("gemini", GROUNDED, {"google_search": {}}, "google_search"),
        ("gemini", GROUNDED, {"enterpriseWebSearch": {}}, "enterpriseWebSearch"),
        ("responses", SEARCHED, {"type": "web_search"}, "web_search"),
        ("responses", SEARCHED, {"type": "web_search_preview"}, "web_search_preview"),
        ("openrouter", CITED, {"type": "openrouter:web_search"}, "openrouter:web_search"),
        (
            "anthropic",
            blocks(USE | {"name": "bash_code_execution"}),
            {"type": "code_execution_20260120", "name": "code_execution"},
            "code_execution",
        ),
        (
            "openai",
            chat("Hello.", executed_tools=[{"type": "search", "arguments": "{}", "output": "x"}]),
            {"type": "browser_search"},
            "browser_search",
        ),
    ],
)
def test_a_built_in_tool_has_the_name_that_it_was_offered_by(ask, provider, answer, tool, name):
    got = ask(provider, answer, body={"tools": [tool]})
    assert [call.name for call in got.tool_calls] == [*ask.client.tools] == [name]
    assert (got.unread_parts, got.has_open_call) == ((), False)
