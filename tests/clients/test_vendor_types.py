"""Our requests and our mock replies, against the types in the vendors' own SDKs."""

import importlib
import inspect

import anyio
import pytest
from pydantic import TypeAdapter

from safetygate import Message, Request, connect
from tests import provider_replies as replies
from tests.conftest import need

TURNS = [("user", "Hi."), ("assistant", "Hello."), ("user", "Which?")]


def sdk(path):
    module, _, name = path.rpartition(".")
    need(module.partition(".")[0])
    return getattr(importlib.import_module(module), name)


@pytest.fixture
def sent(serve):
    def send(provider):
        server = serve(lambda _: replies.HELLO[provider])
        messages = [Message(role=role, content=text) for role, text in TURNS]
        request = Request(messages=messages, stop=["\n", "END"], logprobs=True)
        anyio.run(connect(server.spec("m", provider), system="Be kind.").complete, request)
        return server.seen[0].body

    return send


def plain(value):
    """Run the lazy checks of `Iterable` fields. A field that a type lacks is lost on the way."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value if isinstance(value, str | int | float) else [plain(item) for item in value]


@pytest.mark.parametrize("provider", ["openai", "azure", "ollama", "openrouter"])
def test_openai_requests(sent, provider):
    kind = sdk("openai.types.chat.completion_create_params.CompletionCreateParamsNonStreaming")
    adapter, body = TypeAdapter(kind), sent(provider)
    assert plain(adapter.validate_python(body)) == body


def test_responses_requests(sent):
    kind = sdk("openai.types.responses.response_create_params.ResponseCreateParamsNonStreaming")
    body = sent("responses")
    assert plain(TypeAdapter(kind).validate_python(body)) == body


def test_anthropic_requests(sent):
    kind = sdk("anthropic.types.message_create_params.MessageCreateParamsNonStreaming")
    adapter, body = TypeAdapter(kind), sent("anthropic")
    # The SDK speaks only the newer API version, which has no temperature. We ask for the older.
    assert body.pop("temperature") == 0
    assert plain(adapter.validate_python(body)) == body


def test_gemini_requests(sent):
    content, body = sdk("google.genai.types.Content"), sent("gemini")
    assert [content.model_validate(t).role for t in body.pop("contents")] == [
        "user",
        "model",
        "user",
    ]
    assert content.model_validate(body.pop("systemInstruction")).parts[0].text == "Be kind."
    config = sdk("google.genai.types.GenerationConfig").model_validate(body.pop("generationConfig"))
    assert (config.max_output_tokens, config.stop_sequences, body) == (512, ["\n", "END"], {})


def test_cohere_requests(sent):
    body = sent("cohere")
    assert body.pop("stream") is False  # The SDK adds this itself.
    inspect.signature(sdk("cohere.v2.client.V2Client").chat).bind(None, **body)
    turns = TypeAdapter(sdk("cohere.types.ChatMessages")).validate_python(body["messages"])
    assert [turn.role for turn in turns] == ["system", "user", "assistant", "user"]


REPLY_TYPES = {
    "openai": "openai.types.chat.ChatCompletion",
    "anthropic": "anthropic.types.Message",
    "gemini": "google.genai.types.GenerateContentResponse",
    "cohere": "cohere.v2.types.V2ChatResponse",
}


@pytest.mark.filterwarnings("error:.*is not a valid")
@pytest.mark.parametrize(
    ("provider", "body"),
    [
        *((provider, replies.HELLO[provider]) for provider in REPLY_TYPES),
        *((provider, replies.calling(provider, "Wait.")) for provider in REPLY_TYPES),
        *(row for row in replies.CUT_OFF + replies.BLOCKED_WITH_200 if row[0] in REPLY_TYPES),
    ],
)
def test_mock_replies(provider, body):
    parsed = sdk(REPLY_TYPES[provider]).model_validate(body)
    assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == body
