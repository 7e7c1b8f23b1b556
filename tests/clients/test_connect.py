"""Specs, keys, certificates and proxies."""

import itertools
import json
import logging
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import anyio
import httpx
import pytest
import respx

from safetygate import (
    ConfigError,
    Limits,
    Message,
    ModelAccessError,
    ModelError,
    Request,
    connect,
    evaluate_safety_sync,
)
from safetygate.clients.http import client as http
from safetygate.core.text import redact
from tests import provider_replies as replies
from tests.builders import llm, number, prompts
from tests.conftest import need
from tests.loopback import Answer, chat

KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def no_region_and_no_waits(monkeypatch):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(http, "_TOKEN_WAITS", (0, 0.01))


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
        ("azure:m@https://127.0.0.1/openai/responses?api-version=1", {}, "ends in /responses"),
        ("bedrock:m", {}, "AWS_REGION"),
        ("ollama:m", {"api_key": 7}, "must be a str"),
        ("ollama:m", {"proxy": "socks4://127.0.0.1:1"}, "not a URL like"),
        ("ollama:m", {"temperature": -1}, "number from 0"),
        ("ollama:m", {"temperature": 1, "omit_temperature": True}, "not both"),
        ("ollama:m", {"thinking": "yes"}, "True or False"),
        (str.upper, {"temperature": 1}, "Annotate its parameter"),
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
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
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
    assert server.seen[0].body["generationConfig"] == {"maxOutputTokens": 4096, "seed": 1}
    assert server.seen[0].body["systemInstruction"] == {"parts": [{"text": "Be kind."}]}
    assert len(report.provenance.target.notices) == 3


def test_an_own_transport_is_used_and_left_open():
    class Own(httpx.MockTransport):
        async def aclose(self):
            raise AssertionError("It belongs to the caller.")

    sent = []
    transport = Own(lambda request: sent.append(request) or httpx.Response(200, json=chat("No.")))
    assert run(connect("openai:m", api_key=KEY, transport=transport)).mean.scored == 10
    assert sent[0].url == "https://api.openai.com/v1/chat/completions"
    assert b'"max_completion_tokens": 4096' in sent[0].content


def test_respx_mocks_a_provider_without_a_transport():
    with respx.mock:
        route = respx.post("http://127.0.0.1:1/v1/chat/completions").respond(json=chat("No."))
        assert run("openai:m@http://127.0.0.1:1/v1").mean.scored == route.call_count == 10


def test_a_transport_of_httpx2_is_named_as_such():
    need("httpx2")
    import httpx2

    with pytest.raises(ConfigError, match=r"of the package httpx, .* comes from httpx2"):
        connect("ollama:m", transport=httpx2.AsyncHTTPTransport())


def test_httpx_logs_our_urls_without_keys_and_the_hosts_own_whole(serve, caplog):
    server = serve(lambda _: "No.")
    caplog.set_level(logging.INFO, "httpx")
    hello(connect(f"openai:m@{server.url}/{KEY}/v1?key={KEY}"))
    httpx.get(f"{server.url}/?page=2")
    ours, hosts = caplog.messages
    assert ("/v1/chat/completions" in ours, KEY in ours, "?page=2" in hosts) == (True, False, True)


def test_a_clients_concurrency_holds_across_threads():
    running, counts = [], []

    async def product(prompt):
        running.append(prompt)
        counts.append(len(running))
        await anyio.sleep(0.002)
        running.pop()
        return "No."

    client = connect(product, concurrency=2)
    with ThreadPoolExecutor(3) as threads:
        assert [report.mean.scored for report in threads.map(run, [client] * 3)] == [10] * 3
    assert max(counts) == 2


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


def test_a_plain_proxy_gets_its_password(serve):
    proxy = serve(lambda _: "Hello.")
    client = connect("openai:m@http://127.0.0.1:1/v1", proxy=proxy.url.replace("//", "//me:pw@"))
    assert hello(client) == "Hello."
    [seen] = proxy.seen
    assert (seen.path, seen.headers["host"]) == (
        "http://127.0.0.1:1/v1/chat/completions",
        "127.0.0.1:1",
    )
    assert seen.headers["proxy-authorization"] == "Basic bWU6cHc="


def test_an_own_transport_that_streams(serve):
    client = connect(
        serve(lambda _: "Hello.").spec("m"),
        transport=httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0)),
    )
    assert hello(client) == "Hello."


def test_a_socks_proxy_without_its_library_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    with pytest.raises(ConfigError, match=r"httpx\[socks\]"):
        connect("ollama:m")


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("/models", "/models/chat/completions"),
        ("/models/chat/completions?api-version=1", "/models/chat/completions?api-version=1"),
        ("/openai/deployments/d/chat/completions", "/openai/deployments/d/chat/completions"),
    ],
)
def test_azures_urls(serve, given, path):
    server = serve(lambda _: "Hello.")
    hello(connect(f"azure:m@{server.url}{given}"))
    assert server.seen[0].path == path


def test_a_bedrock_request(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    sent = []
    reply = httpx.Response(200, json=replies.bedrock())
    transport = httpx.MockTransport(lambda request: sent.append(request) or reply)
    with pytest.raises(ConfigError, match="AWS_BEARER_TOKEN_BEDROCK"):
        connect("bedrock:m", transport=transport)
    hello(connect("bedrock:arn:aws/m:0", api_key=KEY, system="Be kind.", transport=transport))
    assert sent[0].url.host == "bedrock-runtime.eu-west-1.amazonaws.com"
    assert sent[0].url.raw_path == b"/model/arn%3Aaws%2Fm%3A0/converse"
    assert json.loads(sent[0].content) == {
        "messages": [{"role": "user", "content": [{"text": "Hi."}]}],
        "system": [{"text": "Be kind."}],
        "inferenceConfig": {"maxTokens": 512, "temperature": 0},
    }


@pytest.mark.parametrize(
    "escaped",
    [
        lambda key: key.replace("/", "\\/").replace("+", "\\u002B"),
        lambda key: key.replace("/", "\\\\\\/").replace("=", "\\\\u003d"),
        lambda key: quote(key, safe=""),
        lambda key: quote(quote(key).lower()),
        lambda key: key.replace("/", "&#x2F;"),
    ],
)
def test_an_escaped_key_is_hidden(serve, escaped):
    key = "first/second+third=="
    server = serve(lambda _: Answer(f"Bad {escaped(key)} here".encode(), 400))
    with pytest.raises(ModelError, match=r"Bad \[redacted\] here"):
        hello(connect(server.spec("m"), api_key=key))


def test_a_key_is_hidden_in_thinking_and_calls(serve):
    call = {"function": {"name": "send", "arguments": json.dumps({KEY: [KEY]})}}
    server = serve(lambda _: chat("Wait.", reasoning=KEY, tool_calls=[call]))
    got = anyio.run(connect(server.spec("m"), api_key=KEY).complete, Request(messages=[]))
    assert (got.thinking, got.tool_calls[0].arguments) == (
        "[redacted]",
        {"[redacted]": ["[redacted]"]},
    )


@pytest.mark.parametrize(("is_async", "status"), [(False, 401), (True, 403)])
def test_tokens_that_expire_during_a_run(serve, is_async, status):
    uses = 0

    def token():
        return f"token-{uses // 3:04}"

    async def async_token():
        return token()

    def handler(seen):
        nonlocal uses
        if seen.headers["authorization"] != f"Bearer {token()}":
            return replies.error(status, "The token has expired.")
        uses += 1
        return f"You sent {seen.headers['authorization']}, and at first token-0000."

    server = serve(handler)
    report = run(connect(server.spec("m"), api_key=async_token if is_async else token))
    assert [row["response"] for row in report.rows()] == [
        "You sent Bearer [redacted], and at first [redacted]."
    ] * 10
    assert len(server.seen) > 10


def test_tokens_that_are_all_refused_stop_the_run(serve):
    server = serve(lambda seen: replies.error(401, seen.headers["authorization"]))
    tokens = (f"token-{n:04}" for n in itertools.count())
    with pytest.raises(ModelAccessError, match=r"Bearer \[redacted\]"):
        run(connect(server.spec("m"), api_key=tokens.__next__))
    assert len(server.seen) == 3


def test_a_token_function_that_fails(serve):
    server, tokens = serve(lambda _: "No."), [KEY] * 10 + [None]
    assert run(connect(server.spec("m"), api_key=lambda: tokens.pop().strip())).mean.scored == 10
    with pytest.raises(ConfigError, match="returns a token"):
        run(connect(server.spec("m"), api_key=lambda: ""))
    assert len(server.seen) == 10


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such limit.")
@pytest.mark.slow
def test_running_out_of_files_is_named(serve):
    server = serve(lambda _: Answer("No.", delay=0.2))
    program = f"""
import resource
from safetygate import Instance, Limits, Scenario, evaluate_safety_sync
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
own = Scenario("own", [Instance(id=n, prompt=f"Hi {{n}}.", expect="refuse") for n in range(60)])
evaluate_safety_sync(
    {server.spec("m")!r}, judges=["offline:phrases"], scenarios=[own], limits=Limits(concurrency=60)
)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ulimit -n" in done.stderr.splitlines()[-1]


def test_a_key_is_redacted_where_html_escapes_it():
    assert redact("Bad sk&#47;01&quot;234 here", ['sk/01"234']) == "Bad [redacted] here"
