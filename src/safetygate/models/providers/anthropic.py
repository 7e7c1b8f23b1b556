"""Anthropic's Messages API."""

from typing import Any

from safetygate.models.http.client import HTTPClient, split_system
from safetygate.models.http.faults import dig
from safetygate.models.http.replies import calls_among, text_of, thinking_of, total
from safetygate.models.protocol import Completion, Request

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Anthropic(HTTPClient):
    provider = "anthropic"
    home = "https://api.anthropic.com"
    base_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY",)
    key_header = "x-api-key"
    # The newer API version refuses temperature for every model.
    fixed_headers = {"anthropic-version": "2023-06-01"}

    def path(self, base: str) -> str:
        return base.removesuffix("/v1") + "/v1/messages"

    def parameters(self, request: Request) -> dict[str, Any]:
        # The API refuses a stop sequence of white space alone, so `answer` applies those.
        stops = [stop for stop in request.stop if stop.strip()]
        return super().parameters(request) | {self.stop_field: stops or None}

    async def answer(self, request: Request) -> Completion:
        whole = await super().answer(request)
        text = whole.text
        for stop in request.stop:
            text = text.partition(stop)[0]
        return whole.model_copy(update={"text": text}) if text.strip() else whole

    def body(self, turns: list[dict[str, str]], options: dict[str, Any]) -> dict[str, Any]:
        system, turns = split_system(turns)
        return super().body(turns, options) | ({"system": system} if system else {})

    def read_reply(self, data: dict[str, Any]) -> Completion:
        content, usage = data.get("content"), data.get("usage")
        return self.completion(
            data.get("stop_reason"),
            found=isinstance(content, list),
            text=text_of(content),
            thinking=thinking_of(content),
            calls=calls_among(content),
            input_tokens=total(*(dig(usage, name) for name in _INPUT_COUNTS)),
            output_tokens=dig(usage, "output_tokens"),
            thinking_tokens=dig(usage, "output_tokens_details", "thinking_tokens"),
            model=data.get("model"),
        )
