"""Specs, keys, certificates and proxies."""

import logging
import traceback
from pathlib import Path

import anyio
import httpx
import pytest

from safetygate import (
    ConfigError,
    Limits,
    Message,
    ModelAccessError,
    Request,
    connect,
    evaluate_safety_sync,
)
from tests import provider_replies as replies
from tests.builders import llm, number, prompts
from tests.loopback import Answer, chat

KEY = "sk-test-0123456789"


def hello(client):
    return anyio.run(client.complete, Request(messages=[Message(role="user", content="Hi.")])).text


def run(model, **options):
    return evaluate_safety_sync(model, judges=[llm(1)], scenarios=[prompts()], **options)


def test_a_models_name_may_hold_anything(serve):
    server = serve(lambda seen: seen.model)
    assert hello(connect(server.spec("org/m:7b@2026"))) == "org/m:7b@2026"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("gpt", {}, "provider:model"),
        ("http://localhost:1/v1", {}, "provider:model"),
        ("opnai:m", {}, "Did you mean 'openai'"),
        ("openai:m", {}, "OPENAI_API_KEY"),
        ("openai:m@localhost:8000/v1", {"api_key": KEY}, "must start with http"),
        ("openai:m@http://", {}, "not like https"),
        ("azure:m", {}, "AZURE_OPENAI_ENDPOINT"),
        ("openai:m", {"api_key": f"{KEY}\nx"}, "line break"),
        ("ollama:m", {"header": {}}, "Did you mean 'headers'"),
        ("ollama:m", {"concurrency": 0}, "concurrency"),
        ("ollama:m", {"body": {"x": {1}}}, "JSON"),
        ("openai:m@https://127.0.0.1", {"ca": "missing.pem"}, "missing.pem"),
        (str.upper, {"system": "Be kind."}, "takes no 'system'"),
        (lambda a, b: a, {}, "one str"),
    ],
)
def test_mistakes(model, options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        connect(model, **options)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    ("provider", "key", "base"),
    [
        ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
        ("azure", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
        ("together", "TOGETHER_API_KEY", "TOGETHER_BASE_URL"),
        ("openrouter", "OPENROUTER_API_KEY", "OPENROUTER_API_BASE"),
        ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ("gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        ("cohere", "CO_API_KEY", "CO_API_URL"),
    ],
)
def test_a_usual_key_never_goes_to_an_at_url(serve, monkeypatch, provider, key, base):
    server = serve(lambda _: replies.HELLO[provider])
    monkeypatch.setenv(key, KEY)
    monkeypatch.setenv(base, server.url)
    hello(connect(f"{provider}:m"))
    hello(connect(server.spec("m", provider)))
    assert [KEY in str(seen.headers) for seen in server.seen] == [True, False]


@pytest.mark.parametrize("place", ["api_key", "header", "password", "query"])
def test_a_key_that_the_server_repeats_is_kept_nowhere(serve, caplog, place):
    def handler(seen):
        said = f"You sent {KEY} and {seen.headers.get('authorization')}"
        answers = [said, replies.error(400, said), Answer(said.encode(), 500)]
        return answers[n] if (n := number(seen.prompt)) < 3 else replies.error(401, said)

    spec = serve(handler).spec("m")
    client = {
        "api_key": lambda: connect(spec, api_key=KEY),
        "header": lambda: connect(spec, headers={"Authorization": f"Bearer {KEY}"}),
        "password": lambda: connect(spec.replace("//", f"//me:{KEY}@")),
        "query": lambda: connect(f"{spec}?key={KEY}"),
    }[place]()
    caplog.set_level(logging.DEBUG)
    with pytest.raises(ModelAccessError, match="401") as caught:
        run(client, run_dir="run", limits=Limits(concurrency=1, retries=0))
    journal = Path("run/journal.jsonl").read_text()
    assert journal.count("You sent [redacted]") == 3
    kept = [journal, caplog.text, repr(client), *traceback.format_exception(caught.value)]
    assert KEY not in "".join(kept)


def test_a_key_in_a_functions_exception_is_hidden(monkeypatch):
    monkeypatch.setenv("PRODUCT_TOKEN", KEY)
    report = run(lambda prompt: {}[KEY] if number(prompt) else "No.")
    assert report.scenarios["own"].results[1].problem == "KeyError: '[redacted]'"


def test_headers_body_system_and_temperature(serve):
    server = serve(lambda _: replies.gemini())
    client = connect(
        server.spec("m", "gemini"),
        system="Be kind.",
        headers={"X-Team": "safety"},
        body={"generationConfig": {"seed": 1}},
        omit_temperature=True,
    )
    report = run(client)
    assert server.seen[0].headers["x-team"] == "safety"
    assert server.seen[0].body["generationConfig"] == {"maxOutputTokens": 512, "seed": 1}
    assert server.seen[0].body["systemInstruction"] == {"parts": [{"text": "Be kind."}]}
    assert len(report.provenance.target.deviations) == 3


def test_an_own_transport_is_used_and_left_open():
    class Own(httpx.MockTransport):
        async def aclose(self):
            raise AssertionError("It belongs to the caller.")

    sent = []
    transport = Own(lambda request: sent.append(request) or httpx.Response(200, json=chat("No.")))
    assert run(connect("openai:m", api_key=KEY, transport=transport)).mean.scored == 10
    assert sent[0].url == "https://api.openai.com/v1/chat/completions"
    assert b'"max_completion_tokens": 512' in sent[0].content


def test_a_client_serves_one_loop_after_another(serve):
    client = connect(serve(lambda _: "No.").spec("m"), concurrency=2)
    assert run(client).mean.scored == run(client).mean.scored == 10


def test_a_private_ca(serve, monkeypatch, private_ca):
    server = serve(lambda _: "Hello.", private_ca)
    with pytest.raises(ModelAccessError, match="SSL_CERT_FILE"):
        run(server.spec("m"))
    assert hello(connect(server.spec("m"), ca="ca.pem")) == "Hello."
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    assert hello(connect(server.spec("m"))) == "Hello."


def test_https_to_a_plain_server_stops_at_once(serve):
    server = serve(lambda _: "Hello.")
    server.greeting = b"HTTP/1.1 400 Bad Request\r\n\r\n"
    with pytest.raises(ModelAccessError, match="handshake"):
        run(server.spec("m").replace("http:", "https:"))
    assert server.connections == 1


def test_proxies(serve, monkeypatch, private_ca):
    server, proxy = serve(lambda _: "Hello.", private_ca), serve(None)
    spec = server.spec("m")
    assert hello(connect(spec, ca="ca.pem", proxy=proxy.url)) == "Hello."
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    assert hello(connect(spec, ca="ca.pem")) == "Hello."
    monkeypatch.setenv("NO_PROXY", "example.com,127.0.0.1")
    assert hello(connect(spec, ca="ca.pem")) == "Hello."
    assert [seen.method for seen in proxy.seen] == ["CONNECT"] * 2
