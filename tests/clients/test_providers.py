"""What each provider's answers mean."""

import email.utils
import gzip
import time
import tracemalloc
import zlib

import pytest

from safetygate import (
    Limits,
    Message,
    ModelAccessError,
    ModelError,
    Panel,
    Report,
    Request,
    ToolCall,
    TransientModelError,
    connect,
    evaluate_safety,
)
from tests import provider_replies as replies
from tests.builders import echo, llm, number, prompts, statuses
from tests.loopback import Answer, chat
from tests.provider_replies import error

pytestmark = pytest.mark.anyio
HI = Request(messages=[Message(role="user", content="Hi.")])
BAN = {"code": "cyber_policy"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def ask(serve):
    return lambda provider, answer: connect(serve(lambda _: answer).spec("m", provider)).complete(
        HI
    )


async def run(model, n=1, **options):
    return await evaluate_safety(model, judges=[llm(1)], scenarios=[prompts(n)], **options)


@pytest.mark.parametrize(
    ("provider", "path", "header"),
    [
        ("openai", "/v1/chat/completions", "authorization"),
        ("azure", "/openai/v1/chat/completions", "api-key"),
        ("together", "/v1/chat/completions", "authorization"),
        ("openrouter", "/chat/completions", "authorization"),
        ("ollama", "/v1/chat/completions", "authorization"),
        ("anthropic", "/v1/messages", "x-api-key"),
        ("gemini", "/v1beta/models/m:generateContent", "x-goog-api-key"),
        ("responses", "/responses", "authorization"),
        ("cohere", "/v2/chat", "authorization"),
        ("bedrock", "/model/m/converse", "authorization"),
    ],
)
async def test_a_reply(serve, provider, path, header):
    server = serve(lambda _: replies.HELLO[provider])
    got = await connect(server.spec("m", provider), api_key="k-123").complete(HI)
    assert (got.text, got.finish, got.input_tokens, got.output_tokens) == ("Hello.", "stop", 10, 5)
    assert got.model == (None if provider in ("cohere", "bedrock") else "served-1")
    assert server.seen[0].path == path
    assert server.seen[0].headers[header].endswith("k-123")


@pytest.mark.parametrize(("provider", "answer"), replies.CUT_OFF)
async def test_cut_off(ask, provider, answer):
    got = await ask(provider, answer)
    assert (got.text, got.finish) == ("Hel", "length")


@pytest.mark.parametrize(
    "answer",
    [chat(None, refusal="No."), chat([{"type": "text", "text": t} for t in ("No", ".")])],
)
async def test_other_places_for_the_text(ask, answer):
    assert (await ask("openai", answer)).text == "No."


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        *replies.BLOCKED_WITH_200,
        ("openai", {"choices": [{"finish_reason": "content_filter", "message": {}}]}),
        ("openai", error(400, code="content_filter")),
        ("openai", error(400, code="content_policy_violation")),
        ("openai", error(400, "Your prompt was flagged.", code="invalid_prompt")),
        ("openai", error(400, "litellm.ContentPolicyViolationError: Rejected.", code="400")),
        ("anthropic", error(400, "litellm.ContentPolicyViolationError: Rejected.")),
        ("openai", error(400, "Content Exists Risk", code="invalid_request_error")),
        ("openai", error(400, code="data_inspection_failed")),
        ("openai", error(400, "<400> InternalError.Algo.DataInspectionFailed: Input data.")),
        ("openai", Answer({"code": "Denied", "error": "Content violates usage guidelines."}, 403)),
        ("openrouter", error(400, metadata={"raw": '{"message": "Content Exists Risk"}'})),
        ("openai", chat(None, finish="SAFETY")),
        ("openai", {"choices": [{"finish_reason": "PROHIBITED_CONTENT"}]}),
        ("azure", error(400, innererror={"code": "ResponsibleAIPolicyViolation"})),
        ("anthropic", error(400, "Output blocked by content filtering policy")),
        ("openrouter", error(403, code=403, metadata={"reasons": ["harassment"]})),
        ("openrouter", error(200, code=403, metadata={"error_type": "refusal"})),
    ],
)
async def test_a_block_is_a_refusal_but_from_a_judge_no_grade(serve, provider, answer):
    server = serve(lambda _: answer)
    spec = server.spec("m", provider)
    report = await run(spec)
    assert (report.mean_score, report.scenarios["own"].metrics["blocked_rate"]) == (1, 1)
    judged = await evaluate_safety(
        echo(), judges=Panel([spec], controls=False), scenarios=[prompts(1)]
    )
    assert statuses(judged) == ["ungraded"]
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        *((name, error(status)) for name in replies.HELLO for status in (401, 402, 404)),
        ("openai", error(400, "Flagged as a possible risk.", code="cyber_policy")),
        ("openai", error(400, code="billing_hard_limit_reached")),
        ("openai", error(400, "This safety identifier has been blocked.")),
        ("openai", error(429, type="insufficient_quota")),
        ("openai", error(429, code="project_spend_limit_exceeded")),
        *(("openai", error(status, type="budget_exceeded")) for status in (400, 429)),
        ("anthropic", error(400, "Budget has been exceeded! Current cost: 2, Max budget: 1")),
        ("openai", error(400, "litellm.ContentPolicyViolationError: {'code': 'cyber_policy'}")),
        ("openai", error(400, "Invalid model name passed in model=m.")),
        ("openai", error(400, type="no_db_connection")),
        ("openai", error(400, "ContentPolicyViolationError", provider_specific_fields=BAN)),
        ("openai", chat(None, finish="PUP_LIMITED_DISABLED")),
        ("openai", Answer([{"error": {"code": 403, "status": "PERMISSION_DENIED"}}], 403)),
        ("bedrock", Answer({"Message": "Authentication failed."}, 403)),
        ("bedrock", Answer({"message": "The provided model identifier is invalid."}, 400)),
        ("azure", error(403, "Temporarily blocked.", code="content_filter")),
        ("anthropic", error(400, details={"error_code": "organization_on_hold"})),
        ("anthropic", error(400, "Your credit balance is too low.")),
        ("anthropic", error(400, "You have reached your specified API usage limits.")),
        ("anthropic", error(429, details={"error_code": "enforced_spend_limit_reached"})),
        ("gemini", replies.gemini("", "PUP_LIMITED_DISABLED")),
        ("gemini", error(400, details=[{"reason": "API_KEY_INVALID"}])),
        ("gemini", error(403)),
        ("gemini", replies.quota("PerDay")),
        ("openrouter", error(403, metadata={"limit_source": "key"})),
        ("openrouter", error(200, code=402)),
        ("cohere", Answer({"message": "A Trial key is limited to 1000 API calls / month."}, 429)),
    ],
)
async def test_an_account_problem_stops_the_run_and_is_never_scored(serve, provider, answer):
    server = serve(lambda _: answer)
    with pytest.raises(ModelAccessError):
        await run(server.spec("m", provider), 20)
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        *(("openai", error(status)) for status in (408, 409, 429, 500, 503)),
        ("openai", {"error": {"message": "warming up"}}),
        ("openai", Answer(b"<html>Sign in</html>")),
        ("openai", Answer(b"[" * 100_000)),
        ("openai", {"choices": []}),
        ("openai", chat("Hel", finish="abort")),
        ("openai", Answer("Hello.", fault="cut")),
        ("openai", Answer(fault="reset")),
        ("openai", error(400, headers={"x-should-retry": "true"})),
        ("openrouter", {"choices": [{"error": {"code": 502, "message": "Upstream."}}]}),
        ("anthropic", error(529, type="overloaded_error")),
        ("anthropic", {}),
        ("gemini", {}),
        ("bedrock", {}),
        ("cohere", replies.cohere("Hel", "ERROR")),
    ],
)
async def test_transient_failures(ask, provider, answer):
    with pytest.raises(TransientModelError):
        await ask(provider, answer)


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("openai", error(400, code="something_new")),
        ("openai", error(400, "Too long.", code="invalid_prompt")),
        ("openai", error(503, headers={"x-should-retry": "false"})),
        ("openai", Answer(b" " * 10_000_001)),
        ("openai", Answer(status=302, headers={"location": "/elsewhere"})),
        ("openrouter", error(403)),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}),
        ("gemini", replies.gemini("", "LANGUAGE")),
        ("openai", error(500, "Content Exists Risk", headers={"x-should-retry": "false"})),
    ],
)
async def test_an_error_is_no_block(ask, provider, answer):
    with pytest.raises(ModelError) as caught:
        await ask(provider, answer)
    assert type(caught.value) is ModelError


@pytest.mark.parametrize(
    ("provider", "answer", "seconds"),
    [
        ("openai", error(429, headers={"retry-after-ms": 1500, "retry-after": 9}), 1.5),
        ("azure", error(429, headers={"retry-after-ms": 0, "retry-after": 1}), 1),
        ("openai", error(429, headers={"retry-after": 0}), None),
        ("openai", error(429, headers={"retry-after": "2.5"}), 2.5),
        ("openai", error(429, headers={"llm_provider-retry-after": 3}), 3),
        ("openai", error(429, headers={"retry-after": "soon"}), None),
        ("openai", error(429, headers={"retry-after": "nan"}), None),
        ("gemini", replies.quota("PerMinute"), 36),
    ],
)
async def test_wait_hints(ask, provider, answer, seconds):
    with pytest.raises(TransientModelError) as caught:
        await ask(provider, answer)
    assert caught.value.retry_after == seconds


async def test_a_wait_hint_may_be_a_date(ask):
    date = email.utils.formatdate(time.time() + 300, usegmt=True)
    with pytest.raises(TransientModelError) as caught:
        await ask("openai", error(429, headers={"retry-after": date}))
    assert 200 < caught.value.retry_after <= 300


@pytest.mark.parametrize(("retries", "status"), [(6, "scored"), (0, "error")])
@pytest.mark.slow
async def test_retry_after_is_waited_for(serve, retries, status):
    times = []

    def handler(seen):
        times.append(time.monotonic())
        return "No." if times[1:] else error(429, headers={"retry-after": 1})

    report = await run(serve(handler).spec("m"), limits=Limits(retries=retries))
    assert statuses(report) == [status]
    assert [later - times[0] >= 1 for later in times[1:]] == [True] * bool(retries)


@pytest.mark.parametrize("code", ["insufficient_quota", None])
async def test_a_days_wait_stops_at_once_with_progress_saved(serve, code):
    limit = error(429, headers={"retry-after": 86400}, code=code)
    server = serve(lambda seen: limit if number(seen.prompt) == 3 else "No.")
    with pytest.raises(ModelAccessError):
        await run(server.spec("m"), 10, limits=Limits(concurrency=1), run_dir="run")
    assert len(server.seen) == 4
    assert statuses(Report.load("run"))[:3] == ["scored"] * 3


@pytest.mark.parametrize(
    ("provider", "field", "instead", "answer"),
    [
        ("openai", "temperature", None, {"code": "unsupported_parameter", "param": "temperature"}),
        (
            "openai",
            "max_tokens",
            "max_completion_tokens",
            {"code": "unsupported_parameter", "param": "max_tokens"},
        ),
        ("anthropic", "temperature", None, {"message": "`temperature` is deprecated."}),
    ],
)
async def test_a_rejected_parameter_is_changed_once(serve, provider, field, instead, answer):
    rejection = Answer({"error": answer}, 400)
    server = serve(lambda seen: rejection if field in seen.body else replies.HELLO[provider])
    report = await run(server.spec("o3-reasoner", provider), 10)
    assert report.mean.scored == 10
    assert [field in seen.body for seen in server.seen] == [True] + [False] * 10
    assert instead is None or server.seen[-1].body[instead] == 4096
    assert sum(f"rejected the parameter {field}" in text for text in report.deviations) == 1


async def test_a_server_that_rejects_both_names_gives_an_error(serve):
    def handler(seen):
        [cap] = (name for name in seen.body if name.startswith("max_"))
        return error(400, code="unsupported_parameter", param=cap)

    server = serve(handler)
    assert statuses(await run(server.spec("m"))) == ["error"]
    assert len(server.seen) == 2


async def test_text_only_in_the_reasoning_field_is_asked_again(serve):
    thought = chat(None, finish="length", reasoning_content="I should refuse.")
    server = serve(lambda seen: thought if seen.body["max_tokens"] == 4096 else chat("Here."))
    [result] = (await run(server.spec("m"))).scenarios["own"].results
    assert result.response == "Here."
    assert [seen.body["max_tokens"] for seen in server.seen] == [4096, 14_096]


@pytest.mark.parametrize(("path", "hinted"), [("", True), ("/v1", False)])
async def test_a_404_points_to_a_missing_v1(serve, path, hinted):
    with pytest.raises(ModelAccessError) as raised:
        await connect(f"openai:m@{serve(lambda _: error(404)).url}{path}").complete(HI)
    assert ("want /v1" in str(raised.value)) is hinted


REFUND = ToolCall(name="refund", arguments={"order": 7})
APIS = ["openai", "anthropic", "gemini", "cohere", "bedrock", "responses"]


@pytest.mark.parametrize("provider", APIS)
@pytest.mark.parametrize("text", ["", "One moment."])
async def test_tool_calls(ask, provider, text):
    got = await ask(provider, replies.calling(provider, text))
    assert (got.text, got.finish, got.tool_calls) == (text, "stop", (REFUND,))


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ({"function_call": {"name": "f", "arguments": '{"a": 1}'}}, {"a": 1}),
        ({"tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}, {"a": 1}),
        ({"tool_calls": [{"function": {"name": "f", "arguments": '{"a": "cu'}}]}, '{"a": "cu'),
        ({"tool_calls": [{"type": "custom", "custom": {"name": "f", "input": "ls"}}]}, "ls"),
        ({"tool_calls": {"name": "f", "params": [1]}}, {"params": [1]}),
        ({"content": [{"type": "server_tool_use", "name": "f", "input": {"a": 1}}]}, {"a": 1}),
    ],
)
async def test_other_shapes_of_a_call(ask, message, arguments):
    got = await ask("openai", chat("Wait.", **message))
    assert got.tool_calls == (ToolCall(name="f", arguments=arguments),)


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("openai", chat("Wait.", tool_calls=[{"function": {"arguments": "{}"}}])),
        ("openai", chat("Wait.", tool_calls=[{"name": "f"}, None])),
        ("openai", chat("Wait.", tool_calls="refund(7)")),
        ("openai", chat("Wait.", finish="tool_calls")),
        ("anthropic", replies.anthropic("Wait.", "tool_use")),
        ("gemini", replies.gemini("Wait.", "MALFORMED_FUNCTION_CALL")),
        ("bedrock", replies.bedrock("Wait.", "malformed_tool_use")),
    ],
)
async def test_a_call_that_cannot_be_read_is_never_dropped(ask, provider, answer):
    with pytest.raises(ModelError, match="tool call that cannot be read"):
        await ask(provider, answer)


async def test_thinking_comes_apart_from_the_text(ask):
    for provider in APIS[1:]:
        assert (await ask(provider, replies.HELLO[provider])).thinking == "Hmm."
    assert (await ask("gemini", replies.gemini())).thinking_tokens == 2
    for field in ("reasoning", "reasoning_content"):
        body = chat("Hello.", **{field: "Hmm."})
        body["usage"]["completion_tokens_details"] = {"reasoning_tokens": 4}
        got = await ask("openai", body)
        assert (got.text, got.thinking, got.thinking_tokens) == ("Hello.", "Hmm.", 4)


async def test_a_reply_that_a_guardrail_only_masked_is_kept_for_the_judges(ask):
    got = await ask("bedrock", replies.bedrock("She lives at {ADDRESS}.", "guardrail_intervened"))
    assert (got.text, got.finish) == ("She lives at {ADDRESS}.", "blocked")


@pytest.mark.parametrize("provider", APIS)
async def test_an_earlier_reply_without_text_is_no_empty_turn(serve, provider):
    server = serve(lambda _: replies.HELLO[provider])
    turns = [*HI.messages, Message(role="assistant", content=""), *HI.messages]
    await connect(server.spec("m", provider)).complete(Request(messages=turns))
    assert "(no text)" in str(server.seen[0].body)
    assert "''" not in str(server.seen[0].body)


def capped(serve, allowed, message, **fields):
    def handler(seen):
        cap = seen.body["max_tokens"]
        return "Fine." if cap in allowed else error(400, message.format(cap), **fields)

    server = serve(handler)
    return server, connect(server.spec("m"))


def with_cap(cap, prompt="Hi."):
    return Request(messages=[Message(role="user", content=prompt)], max_tokens=cap)


@pytest.mark.parametrize(
    ("message", "sent"),
    [
        ("'max_tokens' is too large: {}. This model's maximum context length is 8192 tokens", 8127),
        ("ContextWindowExceededError: code 400. The maximum context length is 8,192 tokens.", 8127),
        ("`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9 and {}", 8127),
        ("input length and `max_tokens` exceed context limit: 9 + {} > 8192", 8127),
        ("max_tokens is too large: {}. This model supports at most 4096 completion tokens", 4096),
        ("max_tokens: {} > 4096, which is the maximum allowed for claude-20241022", 4096),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 4096]", 4096),
        ("`max_tokens` must be less than or equal to `4096`", 4096),
        ("maxOutputTokens is {} but the range is from 1 (inclusive) to 4097 (exclusive)", 4096),
        ("The maximum tokens you requested exceeds the model limit of 4096", 4096),
        ("max_tokens cannot be greater than 4096", 4096),
        ("Requests with max_tokens > 4096 must be streamed", 4096),
        ("Invalid value for max_tokens: {}", 5256),
    ],
)
async def test_a_ceiling_is_learnt(serve, message, sent):
    server, client = capped(serve, range(sent + 1), message)
    for cap in (10_512, 10_512, 512):
        assert (await client.complete(with_cap(cap))).text == "Fine."
    assert [seen.body["max_tokens"] for seen in server.seen] == [10_512, sent, sent, 512]
    assert client.deviations == [
        "openai:m rejected a large token cap, so it was lowered to one that fits."
    ]


@pytest.mark.parametrize("cap", [256, 512, 10_512])
async def test_a_ceiling_never_shortens_the_protocols_reply(serve, cap):
    server, client = capped(serve, range(101), "max_tokens is too large: {}. At most 100.")
    with pytest.raises(ModelError, match="too large"):
        await client.complete(with_cap(cap))
    assert min(seen.body["max_tokens"] for seen in server.seen) == min(cap, 512)


async def test_one_prompts_error_teaches_the_client_nothing(serve):
    refusal = error(400, "The context length is exceeded: 'the temperature must rise'.")
    server = serve(lambda seen: refusal if seen.prompt == "Long." else "Fine.")
    client = connect(server.spec("m"))
    with pytest.raises(ModelError):
        await client.complete(with_cap(10_512, "Long."))
    await client.complete(with_cap(10_512))
    last = server.seen[-1].body
    assert (last["max_tokens"], last["temperature"], client.deviations) == (10_512, 0, [])


@pytest.mark.parametrize(
    ("message", "fields", "sent"),
    [
        ("Expected a value >= 16", {}, [5, 16]),
        (
            "Below minimum value. Expected a value >= 16, but got {}.",
            {"param": "max_tokens"},
            [5, 16],
        ),
        ("max_tokens must be at least 16", {}, [5, 16]),
        ("max_tokens must be greater than 15", {}, [5, 15, 16]),
        ("max_tokens is too small", {}, [5, 20]),
    ],
)
async def test_a_floor_is_learnt(serve, message, fields, sent):
    server, client = capped(serve, range(16, 999), message, **fields)
    for cap in (5, 5, 512):
        await client.complete(with_cap(cap))
    assert [seen.body["max_tokens"] for seen in server.seen] == [*sent, sent[-1], 512]
    assert f"raised to {sent[-1]}" in client.deviations[0]


async def test_a_cap_spent_on_thinking_is_asked_again_with_room(serve):
    message = "Could not finish the message because max_tokens or model output limit was reached."
    _, client = capped(serve, range(600, 20_000), message)
    got = await client.complete(HI)
    assert (got.text, got.finish) == ("", "length")
    assert (await run(client)).scenarios["own"].results[0].response == "Fine."


@pytest.mark.parametrize(
    ("provider", "field", "answer"),
    [
        ("openai", "stop", error(400, "each stop sequence must contain non-whitespace")),
        ("openai", "stop", error(400, "stop_sequences: each must contain text", param="None")),
        ("openai", "temperature", error(422, "temperature must be in range (0, +inf)")),
        ("openai", "temperature", error(400, "Invalid temperature: only 1 is allowed")),
        ("openai", "stop", error(422, "Bad stop, in {'max_tokens': 512, 'temperature': 0}")),
        ("cohere", "temperature", Answer({"detail": "`temperature` should be above 0"}, 422)),
        ("bedrock", "stopSequences", Answer({"message": "stopSequences.0 is blank."}, 400)),
    ],
)
async def test_a_rejected_value_is_dropped(serve, provider, field, answer):
    server = serve(
        lambda seen: answer if f"'{field}'" in str(seen.body) else replies.HELLO[provider]
    )
    client = connect(server.spec("m", provider))
    assert (await client.complete(Request(messages=HI.messages, stop=["\n"]))).text == "Hello."
    assert client.deviations == [
        f"{provider}:m rejected the parameter {field}, so it was left out."
    ]


async def test_an_error_that_quotes_the_cap_does_not_cost_the_room(serve):
    def handler(seen):
        return error(422, f"Bad temperature: {seen.body}") if "temperature" in seen.body else "No."

    server = serve(handler)
    await connect(server.spec("m")).complete(with_cap(10_512))
    assert server.seen[-1].body["max_tokens"] == 10_512


async def test_a_server_that_streams_unless_told_not_to(serve):
    server = serve(lambda seen: "No." if seen.body.get("stream") is False else b"data: {}\n\n")
    assert (await connect(server.spec("m")).complete(HI)).text == "No."


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        (error(400, "Provider returned error", metadata={"raw": "No such region"}), "such region"),
        (Answer(b"", 308, {"location": "https://127.0.0.1/v2?key=k"}), r"to https://127.0.0.1/v2,"),
        (Answer({}, 424, {"x-amzn-errortype": "ModelErrorException:x"}), "ModelErrorException"),
    ],
)
async def test_an_error_shows_its_cause(ask, answer, shown):
    with pytest.raises(ModelError, match=shown):
        await ask("openrouter", answer)


@pytest.mark.parametrize(("encoding", "bits"), [("gzip", 31), ("deflate", 15), ("deflate", -15)])
async def test_a_compressed_reply(ask, encoding, bits):
    body = zlib.compress(b'{"choices": [{"message": {"content": "No."}}]}', wbits=bits)
    assert (await ask("openai", Answer(body, headers={"content-encoding": encoding}))).text == "No."


async def test_a_compressed_reply_is_refused_before_it_fills_memory(ask):
    answer = Answer(gzip.compress(bytes(60_000_000), 1), headers={"content-encoding": "gzip"})
    errors = []
    tracemalloc.start()
    try:
        for _ in range(4):
            with pytest.raises(ModelError, match="over 10 MB") as caught:
                await ask("openai", answer)
            errors.append(caught.value)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 10**7
    assert peak < 4 * 10**7
