"""OpenRouter, where a 403 is either moderation or a spending limit."""

from safetygate.models.http.faults import Fault, dig
from safetygate.models.providers.openai import OpenAI


class OpenRouter(OpenAI):
    provider = "openrouter"
    home = "https://openrouter.ai/api/v1"
    base_variable = "OPENROUTER_API_BASE"
    key_variables = ("OPENROUTER_API_KEY",)

    def _is_account_problem(self, fault: Fault) -> bool:
        limit = dig(fault.error, "metadata", "limit_source") or dig(fault.error, "limit_source")
        return (
            super()._is_account_problem(fault)
            or (fault.status == 403 and bool(limit or fault.says("limit exceeded")))
            or fault.says("not a valid model")
        )

    def _is_block(self, fault: Fault) -> bool:
        moderated = fault.status == 403 and bool(dig(fault.error, "metadata", "reasons"))
        kind = dig(fault.error, "metadata", "error_type")
        refused = kind in ("content_policy_violation", "refusal")
        return moderated or refused or super()._is_block(fault)
