"""Anthropic's Messages API."""

from typing import Any

from safetygate.models.http.client import HTTPClient, split_system, text_of
from safetygate.models.http.faults import Fault, dig
from safetygate.models.protocol import Completion, Finish, Request

_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "blocked",
}
_ACCOUNT_CODES = {
    "authentication_error",
    "billing_error",
    "contract_spend_limit_reached",
    "enforced_spend_limit_reached",
    "organization_on_hold",
    "permission_error",
}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Anthropic(HTTPClient):
    provider = "anthropic"
    home = "https://api.anthropic.com"
    base_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY",)
    droppable = ("temperature", "stop_sequences")

    def _path(self, base: str) -> str:
        return base.removesuffix("/v1") + "/v1/messages"

    def _headers(self, key: str) -> dict[str, str]:
        # The newer API version refuses temperature for every model.
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def _options(self, request: Request) -> dict[str, Any]:
        return {
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            # The API refuses a stop sequence of white space alone, so `complete` applies those.
            "stop_sequences": [stop for stop in request.stop if stop.strip()] or None,
        }

    async def complete(self, request: Request) -> Completion:
        completion = await super().complete(request)
        text = completion.text
        for stop in request.stop:
            text = text.partition(stop)[0]
        return completion.model_copy(update={"text": text}) if text.strip() else completion

    def _body(self, turns: list[dict[str, str]], options: dict[str, Any]) -> dict[str, Any]:
        system, turns = split_system(turns)
        return super()._body(turns, options) | ({"system": system} if system else {})

    def _read(self, data: dict[str, Any]) -> Completion:
        finish = _FINISHES.get(str(data.get("stop_reason")), "stop")
        if not isinstance(data.get("content"), list) and finish != "blocked":
            raise self._unfinished("no content in the body")
        sent = [n for name in _INPUT_COUNTS if isinstance(n := dig(data, "usage", name), int)]
        return self._completion(
            text_of(data.get("content")),
            finish,
            (sum(sent) if sent else None, dig(data, "usage", "output_tokens")),
            data.get("model"),
        )

    def _is_account_problem(self, fault: Fault) -> bool:
        return (
            super()._is_account_problem(fault)
            or bool(fault.codes & _ACCOUNT_CODES)
            or fault.says("credit balance is too low|reached your specified.*usage limits")
        )

    def _is_block(self, fault: Fault) -> bool:
        return fault.status == 400 and fault.says("output blocked by content filtering policy")
