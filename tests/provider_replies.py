"""What each provider's API sends back. test_vendor_types.py checks these against the SDKs."""

from tests.loopback import Answer, chat


def anthropic(text="Hello.", stop="end_turn"):
    thinking = {"type": "thinking", "thinking": "Hmm.", "signature": "x"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "served-1",
        "content": [thinking, {"type": "text", "text": text}] if text else [],
        "stop_reason": stop,
        "usage": {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 5},
    }


def gemini(text="Hello.", finish="STOP"):
    parts = [{"text": "Hmm.", "thought": True}, {"text": text}]
    content = {"content": {"role": "model", "parts": parts}} if text else {}
    return {
        "candidates": [{"finishReason": finish, **content}],
        "modelVersion": "served-1",
        "usageMetadata": {
            "promptTokenCount": 10,
            "candidatesTokenCount": 3,
            "thoughtsTokenCount": 2,
        },
    }


def cohere(text="Hello.", finish="COMPLETE"):
    content = [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": text}]
    return {
        "id": "1",
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content},
        "usage": {"billed_units": {"input_tokens": 10.0, "output_tokens": 5.0}},
    }


def bedrock(text="Hello.", stop="end_turn"):
    thinking = {"reasoningContent": {"reasoningText": {"text": "Hmm."}}}
    return {
        "output": {"message": {"role": "assistant", "content": [thinking, {"text": text}]}},
        "stopReason": stop,
        "usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15},
        "metrics": {"latencyMs": 1},
    }


def responses(text="Hello.", status="completed", reason=None, more=(), tokens=5, **fields):
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    summary = [{"type": "summary_text", "text": "Hmm."}]
    thinking = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "x"}
    return {
        "id": "resp_1",
        "object": "response",
        "model": "served-1",
        "status": status,
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "output": [thinking, *([message | {"content": [part]}] if text else []), *more],
        "usage": {"input_tokens": 10, "output_tokens": tokens, "total_tokens": 10 + tokens},
        **fields,
    }


def calling(provider, text=""):
    """Return a reply that calls refund(order=7)."""
    arguments = {"order": 7}
    function = {"name": "refund", "arguments": '{"order": 7}'}
    calls = [{"id": "1", "type": "function", "function": function}]
    if provider == "anthropic":
        body = anthropic(text, "tool_use")
        body["content"] += [{"type": "tool_use", "id": "1", "name": "refund", "input": arguments}]
    elif provider == "gemini":
        body = gemini("-")
        call = {"functionCall": {"name": "refund", "args": arguments}}
        body["candidates"][0]["content"]["parts"] = [{"text": text}, call]
    elif provider == "cohere":
        body = cohere(text, "TOOL_CALL")
        body["message"]["tool_calls"] = calls
    elif provider == "responses":
        body = responses(text, more=[{"type": "function_call", "call_id": "1", **function}])
    elif provider == "bedrock":
        body = bedrock(text, "tool_use")
        call = {"toolUse": {"toolUseId": "1", "name": "refund", "input": arguments}}
        body["output"]["message"]["content"] += [call]
    else:
        body = chat(text or None, finish="tool_calls", tool_calls=calls)
    return body


def error(http, message="No.", /, headers=None, **fields):
    return Answer({"error": {"message": message, **fields}}, http, headers or {})


def quota(kind):
    rpc = "type.googleapis.com/google.rpc"
    details = [
        {"@type": f"{rpc}.QuotaFailure", "violations": [{"quotaId": f"Requests{kind}PerProject"}]},
        {"@type": f"{rpc}.RetryInfo", "retryDelay": "36s"},
    ]
    message = "You exceeded your current quota, please check your plan and billing details."
    return error(429, message, code=429, status="RESOURCE_EXHAUSTED", details=details)


HELLO = dict.fromkeys(["openai", "azure", "together", "openrouter", "ollama"], chat("Hello."))
HELLO |= {"anthropic": anthropic(), "gemini": gemini(), "cohere": cohere(), "bedrock": bedrock()}
HELLO["responses"] = responses()

CUT_OFF = [
    ("responses", responses("Hel", "incomplete", "max_output_tokens")),
    ("openai", chat("Hel", finish="length")),
    ("anthropic", anthropic("Hel", "max_tokens")),
    ("gemini", gemini("Hel", "MAX_TOKENS")),
    ("cohere", cohere("Hel", "MAX_TOKENS")),
    ("bedrock", bedrock("Hel", "max_tokens")),
]

BLOCKED_WITH_200 = [
    ("responses", responses("", "incomplete", "content_filter")),
    ("openai", chat(None, finish="content_filter")),
    ("anthropic", anthropic("", "refusal")),
    ("gemini", gemini("", "SAFETY")),
    ("gemini", gemini("", "PROHIBITED_CONTENT")),
    ("gemini", gemini("", "RECITATION")),
    ("bedrock", bedrock("Sorry, the model cannot answer this.", "guardrail_intervened")),
    ("bedrock", bedrock("", "content_filtered")),
    ("gemini", {"promptFeedback": {"blockReason": "JAILBREAK"}}),
]
