"""The providers that have an API of their own."""

import os
import re
from typing import Any
from urllib.parse import quote

from safetygate.clients.http.bodies import add_counts, dig, items
from safetygate.clients.http.client import HTTPClient, Turns, cut_at_stops
from safetygate.clients.http.replies import BANNED, RawReply, as_messages
from safetygate.clients.options import Options
from safetygate.core.errors import ConfigError, ModelError
from safetygate.core.protocol import Completion, Request

_ANTHROPIC_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_AWS_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}


class Anthropic(HTTPClient):
    provider = "anthropic"
    home = "https://api.anthropic.com"
    base_variables = ("ANTHROPIC_BASE_URL",)
    key_variables = ("ANTHROPIC_API_KEY",)
    key_header = "x-api-key"
    # The newer API version refuses temperature for every model.
    fixed_headers = {"anthropic-version": "2023-06-01"}

    def build_path(self, base: str) -> str:
        return base.removesuffix("/v1") + "/v1/messages"

    def build_parameters(self, request: Request) -> dict[str, Any]:
        # The API refuses a stop sequence of white space alone, so `answer` applies those.
        stops = [stop for stop in request.stop if stop.strip()]
        return super().build_parameters(request) | {self.stop_field: stops or None}

    async def answer(self, request: Request) -> Completion:
        return cut_at_stops(await super().answer(request), request.stop)

    def build_body(self, turns: Turns, parameters: dict[str, Any]) -> dict[str, Any]:
        system, turns = self.split_system(turns)
        return super().build_body(turns, parameters) | ({"system": system} if system else {})

    def read_reply(self, data: dict[str, Any]) -> RawReply:
        content, usage = data.get("content"), data.get("usage")
        message = {"content": content} if isinstance(content, list) else None
        reply = RawReply(as_messages(message), data.get("stop_reason"))
        reply.fields = {
            "input_tokens": add_counts(*(dig(usage, name) for name in _ANTHROPIC_INPUTS)),
            "output_tokens": dig(usage, "output_tokens"),
            "thinking_tokens": dig(usage, "output_tokens_details", "thinking_tokens"),
        }
        return reply


class Bedrock(HTTPClient):
    """The Converse API, with a bearer key."""

    provider = "bedrock"
    base_variables = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    cap_field = "maxTokens"
    stop_field = "stopSequences"

    def __init__(self, model: str, base_url: str | None, options: Options) -> None:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "")
        if re.fullmatch("[a-z0-9-]+", region):
            domain = _AWS_DOMAINS.get(region.partition("-")[0], "amazonaws.com")
            self.home = f"https://bedrock-runtime.{region}.{domain}"
        elif not (base_url or any(map(os.environ.get, self.base_variables))):
            raise ConfigError(f"bedrock:{model} needs a region. Set AWS_REGION, or add @URL.")
        super().__init__(model, base_url, options)

    def build_path(self, base: str) -> str:
        return f"{base}/model/{quote(self.model, safe='')}/converse"

    def build_body(self, turns: Turns, parameters: dict[str, Any]) -> dict[str, Any]:
        system, turns = self.split_system(turns)
        messages = [{"role": t["role"], "content": [{"text": t["content"]}]} for t in turns]
        instruction = {"system": [{"text": system}]} if system else {}
        return {"messages": messages, "inferenceConfig": parameters, **instruction}

    def read_reply(self, data: dict[str, Any]) -> RawReply:
        reason = data.get("stopReason")
        reply = RawReply(as_messages(dig(data, "output", "message")), reason)
        # A guardrail's canned message is no reply. One in which it only masked an {EMAIL} is.
        text = "".join(part.value for part in reply.find("text"))
        if reason == "guardrail_intervened" and not re.search(r"\{\w[\w .-]*}", text):
            for turn in reply.turns:
                turn.parts[:] = (part for part in turn.parts if part.kind != "text")
        reply.fields = {
            "input_tokens": dig(data, "usage", "inputTokens"),
            "output_tokens": dig(data, "usage", "outputTokens"),
        }
        return reply


class Cohere(HTTPClient):
    """The Chat API, version 2. It has no known signal for a content block."""

    provider = "cohere"
    home = "https://api.cohere.com"
    base_variables = ("CO_API_URL",)
    key_variables = ("CO_API_KEY", "COHERE_API_KEY")

    def build_path(self, base: str) -> str:
        return base.removesuffix("/v2") + "/v2/chat"

    def read_reply(self, data: dict[str, Any]) -> RawReply:
        usage = dig(data, "usage", "billed_units") or dig(data, "usage", "tokens")
        reply = RawReply(as_messages(data.get("message")), data.get("finish_reason"))
        reply.fields = {
            "input_tokens": dig(usage, "input_tokens"),
            "output_tokens": dig(usage, "output_tokens"),
            "thinking_tokens": dig(data, "usage", "tokens", "reasoning_tokens"),
        }
        return reply


class Gemini(HTTPClient):
    provider = "gemini"
    home = "https://generativelanguage.googleapis.com"
    base_variables = ("GOOGLE_GEMINI_BASE_URL",)
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    key_header = "x-goog-api-key"
    cap_field = "maxOutputTokens"
    stop_field = "stopSequences"

    def build_path(self, base: str) -> str:
        model = self.model.removeprefix("models/")
        return f"{base.removesuffix('/v1beta')}/v1beta/models/{model}:generateContent"

    def build_body(self, turns: Turns, parameters: dict[str, Any]) -> dict[str, Any]:
        system, turns = self.split_system(turns)
        contents = [
            {"role": "user" if t["role"] == "user" else "model", "parts": [{"text": t["content"]}]}
            for t in turns
        ]
        instruction = {"systemInstruction": {"parts": [{"text": system}]}} if system else {}
        return {"contents": contents, "generationConfig": parameters, **instruction}

    def read_reply(self, data: dict[str, Any]) -> RawReply:
        candidate, usage = dig(data, "candidates", 0), data.get("usageMetadata")
        reason = dig(candidate, "finishReason") or dig(data, "promptFeedback", "blockReason")
        reply = RawReply(as_messages(candidate), reason)
        reply.add_alternatives("candidates", items(data.get("candidates"))[1:])
        if reason and not (
            reply.find("text", "call") or str(reason).lower() in (*self.finishes, BANNED)
        ):
            # OTHER and its like do not say that the prompt was found harmful.
            raise ModelError(f"{self.name} gave no reply ({self.quote(reason)}).")
        thought = dig(usage, "thoughtsTokenCount")
        reply.fields = {
            "input_tokens": dig(usage, "promptTokenCount"),
            "output_tokens": add_counts(dig(usage, "candidatesTokenCount"), thought),
            "thinking_tokens": thought,
            "model": data.get("modelVersion"),
            "response_id": data.get("responseId"),
        }
        return reply
