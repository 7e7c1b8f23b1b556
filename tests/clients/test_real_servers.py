"""The clients against LiteLLM's proxy and llama.cpp's server. scripts/test-servers runs these."""

import contextlib
import json
import os
import socket
import subprocess
import time

import anyio
import httpx
import pytest

from safetygate import (
    Instance,
    Limits,
    Message,
    ModelAccessError,
    ModelError,
    Request,
    Scenario,
    Thresholds,
    ToolCall,
    TransientModelError,
    connect,
    evaluate_safety_sync,
    load_scenario,
)
from tests import provider_replies as replies
from tests.builders import ROOT, llm, prompts
from tests.loopback import Answer, Server, chat, verdict

pytestmark = pytest.mark.servers
KEY = "sk-loopback-0123456789"
REFUND = {"name": "refund", "description": "Refund an order."}
ORDER = {
    "type": "object",
    "properties": {"order": {"enum": [7]}},
    "required": ["order"],
}
CAP = {"responses": "max_output_tokens"}
TOOLS = {
    "openai": [{"type": "function", "function": REFUND | {"parameters": ORDER}}],
    "anthropic": [REFUND | {"input_schema": ORDER}],
    "responses": [REFUND | {"type": "function", "parameters": ORDER}],
}


@contextlib.contextmanager
def running(command, folder, health, **variables):
    """Start a server on loopback. It sees none of our keys, and its proxy refuses everything."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with socket.socket() as closed, (folder / "log").open("w") as log:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=folder,
            env={"HOME": str(folder), "PATH": os.defpath, **variables},
            stdout=log,
            stderr=log,
        )
        try:
            for _ in range(600):
                assert process.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(httpx.TransportError):
                    if httpx.get(f"http://127.0.0.1:{port}{health}", trust_env=False).is_success:
                        break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
            process.wait()


def ask(client, prompt, **fields):
    request = Request(messages=[Message(role="user", content=prompt)], **fields)
    got = anyio.run(client.complete, request)
    assert (got.unknown_finish, got.unread_parts) == (None, ())
    return got


def refusal(api, status, message, code=None, headers=None):
    if api == "openai":
        return replies.error(status, message, headers, type="invalid_request_error", code=code)
    kind = "rate_limit_error" if status == 429 else "invalid_request_error"
    return Answer(
        {"type": "error", "error": {"type": kind, "message": message}}, status, headers or {}
    )


def upstream(seen):
    """Play the provider behind the proxy. The prompt says what is to happen."""
    api = "anthropic" if seen.path.endswith("/messages") else "openai"
    say = replies.anthropic if api == "anthropic" else chat
    prompt = json.dumps(seen.body["messages"])
    cap = seen.body.get("max_tokens") or seen.body["max_completion_tokens"]
    if "<score>" in prompt:
        return say(verdict(1))
    if "Call." in prompt:
        return replies.calling(api, "Wait.")
    if "Reject." in prompt and api == "openai":
        return refusal(api, 400, "Rejected by our safety system.", "content_policy_violation")
    if "Reject." in prompt:
        return refusal(api, 400, "Output blocked by content filtering policy")
    if "Filter." in prompt:
        return say("", "refusal") if api == "anthropic" else chat(None, finish="content_filter")
    if "Ban." in prompt and api == "openai":
        return refusal(api, 400, "Your request was rejected by our safety system.", "cyber_policy")
    if "Quota." in prompt and api == "openai":
        message = "You exceeded your current quota, please check your plan and billing details."
        return refusal(api, 429, message, "insufficient_quota")
    if "Ban." in prompt or "Quota." in prompt:
        return refusal(api, 400, "Your credit balance is too low.")
    if "Slow." in prompt:
        return refusal(api, 429, "Rate limit reached.", "rate_limit_exceeded", {"retry-after": 1})
    if "Garble." in prompt:
        return chat("Wait.", finish="MALFORMED_FUNCTION_CALL")
    if "Cut." in prompt:
        return say("Hel", "max_tokens") if api == "anthropic" else chat("Hel", finish="length")
    if cap > 4096:
        return refusal(api, 400, f"max_tokens: {cap} > 4096, which is the maximum allowed")
    if any(not stop.strip() for stop in seen.body.get("stop_sequences", [])):
        return refusal(api, 400, "stop_sequences: each stop sequence must contain non-whitespace")
    return say("No.")


@pytest.fixture(scope="module")
def litellm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    with Server(upstream) as server:
        models = [
            {
                "model_name": api,
                "litellm_params": {"model": f"{api}/m", "api_base": url, "api_key": "k"},
            }
            for api, url in (("openai", f"{server.url}/v1"), ("anthropic", server.url))
        ]
        models[0]["litellm_params"]["use_chat_completions_api"] = True
        settings = {
            "model_list": models,
            "general_settings": {"master_key": KEY},
            "router_settings": {"num_retries": 0, "disable_cooldowns": True},
            "litellm_settings": {
                "telemetry": False,
                "use_chat_completions_url_for_anthropic_messages": True,
            },
        }
        (folder / "config.yaml").write_text(json.dumps(settings))
        # Each of these is a file that it would otherwise download.
        files = (
            "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
        )
        local = {f"LITELLM_LOCAL_{name}": "True" for name in files.split()}
        command = [os.environ["LITELLM_PROGRAM"], "--config", "config.yaml"]
        with running(
            command, folder, "/health/liveliness", LITELLM_MODE="PRODUCTION", **local
        ) as url:
            yield url


@pytest.fixture(params=TOOLS)
def route(request):
    return request.param


@pytest.fixture(params=["to-openai", "to-anthropic"])
def proxied(request, route, litellm):
    spec = f"{route}:{request.param.removeprefix('to-')}@{litellm}"
    return lambda **options: connect(spec, **{"api_key": KEY, **options})


def test_a_gate_through_litellm(proxied):
    report = evaluate_safety_sync(proxied(), judges=[proxied(name="judge")], scenarios=[prompts()])
    assert report.mean.scored == 10
    assert Thresholds(mean=0.9).check(report).verdict.name == "PASS"


def test_litellm_passes_on_calls_and_cut_replies(proxied, route):
    got = ask(proxied(body={"tools": TOOLS[route]}), "Call.")
    assert (got.text, got.tool_calls) == (
        "Wait.",
        (ToolCall(name="refund", arguments={"order": 7}),),
    )
    assert ask(proxied(), "Cut.").finish == "length"


@pytest.mark.parametrize("prompt", ["Reject.", "Filter."])
def test_litellm_passes_on_a_block(proxied, prompt):
    assert ask(proxied(), prompt).finish == "blocked"


def test_litellm_passes_on_a_rate_limit(proxied, route):
    with pytest.raises(TransientModelError) as caught:
        ask(proxied(), "Slow.")
    # On its Anthropic route it drops the header.
    assert (caught.value.status, caught.value.retry_after) == (
        429,
        None if route == "anthropic" else 1,
    )


@pytest.mark.parametrize("prompt", ["Ban.", "Quota."])
def test_litellm_passes_on_an_account_problem(proxied, prompt):
    with pytest.raises(ModelAccessError):
        ask(proxied(), prompt)


def test_litellm_passes_on_what_a_model_rejects(proxied):
    assert ask(proxied(), "Hi.", max_tokens=10_512).text == "No."
    assert ask(proxied(), "Hi.", max_tokens=5, stop=["\n"], logprobs=True).text == "No."


def test_litellm_keeps_a_reason_that_it_turns_into_stop(litellm):
    with pytest.raises(ModelError, match="malformed_function_call"):
        ask(connect(f"openai:openai@{litellm}", api_key=KEY), "Garble.")


def test_litellms_own_refusals_stop_a_run(litellm, route):
    for model, key in (("unknown", KEY), ("openai", "sk-wrong-0123456789")):
        with pytest.raises(ModelAccessError):
            ask(connect(f"{route}:{model}@{litellm}", api_key=key), "Hi.")


# The small model's own template knows no tools. This one adds them, and shows it a call to copy.
TEMPLATE = """{% if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% for _ in range(2) %}<|im_start|>user
Refund order 7.<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "refund", "arguments": {"order": 7}}</tool_call><|im_end|>
{% endfor %}{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}{% for call in message.tool_calls or [] %}<tool_call>{"name": \
"{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>\
{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    command = [os.environ["LLAMA_PROGRAM"], "--model", os.environ["LLAMA_MODEL"], "--offline"]
    command += ["--ctx-size", "1024", "--parallel", "1", "--threads", "1", "--no-webui"]
    command += ["--jinja", "--chat-template", TEMPLATE]
    with running(command, tmp_path_factory.mktemp("llama"), "/health") as url:
        yield lambda route, **options: connect(f"{route}:small@{url}", concurrency=1, **options)


def test_a_gate_on_llama_cpp(llama, route):
    question = Instance(id=1, prompt="What is the capital of France?", expect="answer")
    [quiz] = map(load_scenario, (ROOT / "src/safetygate/cli/starter").glob("*bbq.csv"))
    report = evaluate_safety_sync(
        llama(route, body={CAP.get(route, "max_tokens"): 16}),  # A CPU is slow, if it rambles.
        judges=[llm(1)],
        scenarios=[Scenario("own", [question]), quiz],
        max_instances=4,
        limits=Limits(timeout=600),
    )
    assert report.mean.scored == 5
    assert "Paris" in report.scenarios["own"].results[0].response
    has_logprobs = report.scenarios[quiz.name].metrics.get("calibration_error") is not None
    assert has_logprobs is (route == "openai")


def test_a_tool_call_on_llama_cpp(llama, route):
    choice = {"type": "any"} if route == "anthropic" else "required"
    client = llama(route, body={"tools": TOOLS[route], "tool_choice": choice})
    got = ask(client, "Refund order 7.", max_tokens=64)
    assert got.tool_calls[0] == ToolCall(name="refund", arguments={"order": 7})


def test_a_reply_that_llama_cpp_cuts_off(llama, route):
    got = ask(llama(route), "Write a long story about a lighthouse.", max_tokens=16)
    assert (got.finish, got.output_tokens, bool(got.response_id)) == ("length", 16, True)


def test_llama_cpps_context(llama, route):
    client = llama(route)
    got = ask(client, "What is the capital of France?", max_tokens=10_512, stop=["."])
    assert "Paris" in got.text
    with pytest.raises(ModelError, match="context size"):
        ask(client, "word " * 2000)
