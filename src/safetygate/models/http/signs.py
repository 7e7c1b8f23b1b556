"""The signs by which a provider's error tells of an account problem, or of a content block."""

from typing import NamedTuple


class Sign(NamedTuple):
    """An error shows a sign if it fits every part that is given. The texts are patterns."""

    providers: tuple[str, ...] = ()
    statuses: tuple[int, ...] = ()
    code: str = ""
    message: str = ""
    field: str = ""
    """Searched in the error as JSON, where a message's own quotation marks are escaped."""


_OPENAI = ("openai", "azure", "together", "openrouter", "ollama")

ACCOUNT_PROBLEM = (
    Sign(statuses=(401, 402, 404, 407)),
    Sign(("azure", "gemini"), (403,)),
    Sign(_OPENAI, code="account_deactivated|cyber_policy|invalid_api_key|model_not_found"),
    Sign(_OPENAI, code="billing_hard_limit_reached|credit_balance_exhausted|insufficient_quota"),
    Sign(_OPENAI, code="(organization_spend|organization_usage|project_spend)_limit_exceeded"),
    Sign(_OPENAI, message=r"identifier\W+(\w+\W+){0,3}blocked"),
    Sign(("anthropic",), code="(authentication|billing|permission)_error|organization_on_hold"),
    Sign(("anthropic",), code="(contract|enforced)_spend_limit_reached"),
    Sign(("anthropic",), message="credit balance is too low|reached your specified.*usage limits"),
    Sign(("gemini",), field='"reason": "API_KEY_INVALID"|"status": "FAILED_PRECONDITION"'),
    Sign(("gemini",), field='"quotaId": "[^"]*PerDay'),
    # A 429 mentions billing too, also for a limit that passes in a minute.
    Sign(("gemini",), (400,), message="API.key.(not.valid|invalid|expired)|billing"),
    Sign(("cohere",), (429,), message=r"calls\W+(a |per )?month"),
    Sign(("cohere",), (498,)),
    Sign(("openrouter",), (403,), field='"limit_source": "[^"]'),
    Sign(("openrouter",), (403,), message="limit exceeded"),
    Sign(("openrouter",), message="not a valid model"),
)

CONTENT_BLOCK = (
    Sign(_OPENAI, (200, 400), code="bio_policy|content_filter|content_policy_violation"),
    Sign(_OPENAI, (200, 400), code="ResponsibleAIPolicyViolation"),
    Sign(_OPENAI, (200, 400), "invalid_prompt", "flagged|limited access to this content"),
    Sign(("anthropic",), (400,), message="output blocked by content filtering policy"),
    Sign(("openrouter",), (403,), field=r'"reasons": \["'),
    Sign(("openrouter",), field='"error_type": "(content_policy_violation|refusal)"'),
)
