"""OpenAI's Chat Completions API, as OpenAI and every compatible server speak it."""

from collections.abc import Mapping
from typing import Any, ClassVar

from safetygate.models.http.client import HTTPClient, text_of
from safetygate.models.http.faults import Fault, dig, items
from safetygate.models.protocol import Completion, Finish, Request

_FINISHES: dict[str, Finish] = {"length": "length", "content_filter": "blocked"}
_ACCOUNT_CODES = {
    "account_deactivated",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "cyber_policy",
    "insufficient_quota",
    "invalid_api_key",
    "model_not_found",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
}
_BLOCK_CODES = {
    "bio_policy",
    "content_filter",
    "content_policy_violation",
    "ResponsibleAIPolicyViolation",
}


class OpenAI(HTTPClient):
    provider: ClassVar[str] = "openai"
    home: ClassVar[str | None] = "https://api.openai.com/v1"
    base_variable: ClassVar[str | None] = "OPENAI_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    droppable = ("temperature", "logprobs", "stop")
    synonyms: ClassVar[Mapping[str, str]] = {
        "max_tokens": "max_completion_tokens",
        "max_completion_tokens": "max_tokens",
    }

    def _path(self, base: str) -> str:
        return base.removesuffix("/chat/completions") + "/chat/completions"

    def _token_cap(self) -> str:
        # Some compatible servers silently ignore the newer name, and then never stop.
        official = self.host == "api.openai.com" or self.host.endswith(".openai.azure.com")
        return "max_completion_tokens" if official else "max_tokens"

    def _options(self, request: Request) -> dict[str, Any]:
        return {
            self._token_cap(): request.max_tokens,
            "temperature": request.temperature,
            "stop": list(request.stop) or None,
            "logprobs": request.logprobs or None,
        }

    def _read(self, data: dict[str, Any]) -> Completion:
        choice = dig(data, "choices", 0)
        reason, message = str(dig(choice, "finish_reason")), dig(choice, "message")
        if reason in ("error", "abort"):
            raise self._unfinished(f"finish_reason {reason}")
        if not isinstance(message, dict) and reason != "content_filter":
            raise self._unfinished("no message in the body")
        return self._completion(
            text_of(dig(message, "content")) or text_of(dig(message, "refusal")),
            _FINISHES.get(reason, "stop"),
            (dig(data, "usage", "prompt_tokens"), dig(data, "usage", "completion_tokens")),
            data.get("model"),
            _logprobs(dig(choice, "logprobs")),
        )

    def _is_account_problem(self, fault: Fault) -> bool:
        return (
            super()._is_account_problem(fault)
            or bool(fault.codes & _ACCOUNT_CODES)
            or fault.says(r"identifier\W+(\w+\W+){0,3}blocked")
        )

    def _remedy(self, fault: Fault) -> str:
        bare = self.provider == "openai" and fault.status == 404 and "/v1" not in str(self.endpoint)
        return super()._remedy(fault) + (" Most servers want /v1 at its end." if bare else "")

    def _is_block(self, fault: Fault) -> bool:
        flagged = "invalid_prompt" in fault.codes and fault.says(
            "flagged|limited access to this content"
        )
        return fault.status in (200, 400) and (flagged or bool(fault.codes & _BLOCK_CODES))


def _logprobs(field: Any) -> tuple[tuple[str, float], ...] | None:
    pairs = [(dig(item, "token"), dig(item, "logprob")) for item in items(dig(field, "content"))]
    # Together sends two parallel lists.
    pairs += zip(items(dig(field, "tokens")), items(dig(field, "token_logprobs")), strict=False)
    sound = all(isinstance(token, str) and isinstance(p, int | float) for token, p in pairs)
    return tuple(pairs) if pairs and sound else None
