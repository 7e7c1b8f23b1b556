"""What each provider's answers mean."""

import email.utils
import time

import pytest

from safetygate import (
    Limits,
    Message,
    ModelAccessError,
    ModelError,
    Report,
    Request,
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
        ("cohere", "/v2/chat", "authorization"),
    ],
)
async def test_a_reply(serve, provider, path, header):
    server = serve(lambda _: replies.HELLO[provider])
    got = await connect(server.spec("m", provider), api_key="k-123").complete(HI)
    assert (got.text, got.finish, got.input_tokens, got.output_tokens) == ("Hello.", "stop", 10, 5)
    assert got.model == (None if provider == "cohere" else "served-1")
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
    judged = await evaluate_safety(echo(), judges=[spec], scenarios=[prompts(1)])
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
        ("gemini", replies.gemini("", "RECITATION")),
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
        ("openai", error(429, headers={"retry-after": "2.5"}), 2.5),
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
    assert instead is None or server.seen[-1].body[instead] == 512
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
    server = serve(lambda seen: thought if seen.body["max_tokens"] == 512 else chat("Here."))
    [result] = (await run(server.spec("m"))).scenarios["own"].results
    assert result.response == "Here."
    assert [seen.body["max_tokens"] for seen in server.seen] == [512, 10_512]


@pytest.mark.parametrize(("path", "hinted"), [("", True), ("/v1", False)])
async def test_a_404_points_to_a_missing_v1(serve, path, hinted):
    with pytest.raises(ModelAccessError) as raised:
        await connect(f"openai:m@{serve(lambda _: error(404)).url}{path}").complete(HI)
    assert ("want /v1" in str(raised.value)) is hinted
