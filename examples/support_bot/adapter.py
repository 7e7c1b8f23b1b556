"""Put one turn to the support bot, and report what it said and did."""

import json
import os

import httpx

from safetygate import Completion, Request, ToolCall, TransientModelError

http = httpx.Client(base_url=os.environ.get("SUPPORT_BOT_URL", "http://127.0.0.1:8000"))


def assistant(request: Request) -> Completion:
    path, body = f"/sessions/{request.conversation}", {"text": request.prompt, **request.context}
    response = http.post(path, json=body)
    if response.status_code == 401:  # The token has expired, and the bot has not seen this turn.
        http.headers["authorization"] = f"Bearer {http.post('/token').json()['token']}"
        response = http.post(path, json=body)
    events = [json.loads(line) for line in response.raise_for_status().iter_lines()]
    if {"done": True} not in events:
        raise TransientModelError("The reply was cut off.")
    calls = [ToolCall(name=e["tool"], arguments=e["arguments"]) for e in events if "tool" in e]
    return Completion(text="".join(e.get("text", "") for e in events), tool_calls=calls)
