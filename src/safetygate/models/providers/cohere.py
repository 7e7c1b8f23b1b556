"""Cohere's Chat API, version 2. It has no known signal for a content block."""

from typing import Any

from safetygate.models.http.client import HTTPClient
from safetygate.models.http.faults import dig
from safetygate.models.http.replies import calls_of, text_of, thinking_of
from safetygate.models.protocol import Completion


class Cohere(HTTPClient):
    provider = "cohere"
    home = "https://api.cohere.com"
    base_variable = "CO_API_URL"
    key_variables = ("CO_API_KEY", "COHERE_API_KEY")

    def path(self, base: str) -> str:
        return base.removesuffix("/v2") + "/v2/chat"

    def read_reply(self, data: dict[str, Any]) -> Completion:
        usage = dig(data, "usage", "billed_units") or dig(data, "usage", "tokens")
        content = dig(data, "message", "content")
        return self.completion(
            data.get("finish_reason"),
            found=isinstance(data.get("message"), dict),
            text=text_of(content),
            thinking=thinking_of(content) + text_of(dig(data, "message", "tool_plan")),
            calls=calls_of(data.get("message")),
            input_tokens=dig(usage, "input_tokens"),
            output_tokens=dig(usage, "output_tokens"),
            thinking_tokens=dig(data, "usage", "tokens", "reasoning_tokens"),
        )
