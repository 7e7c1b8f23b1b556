"""The signs by which providers tell of an account problem, a content block or a spent cap."""

from typing import NamedTuple

from safetygate.replies import Finish


class Sign(NamedTuple):
    """An error shows a sign if it fits every part that is given. The texts are patterns."""

    statuses: tuple[int, ...] = ()
    code: str = ""
    message: str = ""
    field: str = ""
    """Searched in the error as JSON, where a message's own quotation marks are escaped."""
    providers: tuple[str, ...] = ()
    """Few signs name any, since a gateway passes on the errors of whoever is behind it."""


ACCOUNT_PROBLEM = (
    Sign((401, 402, 404, 407)),
    Sign((403,), providers=("azure", "bedrock", "gemini")),
    Sign((498,), providers=("cohere",)),
    Sign(code="account_deactivated|invalid_api_key|model_not_found|organization_on_hold"),
    Sign(code="billing_hard_limit_reached|budget_exceeded|credit_balance_exhausted|cyber_policy"),
    Sign(code="insufficient_quota|(organization|project)_(spend|usage)_limit_exceeded"),
    Sign(code="(authentication|billing)_error|(contract|enforced)_spend_limit_reached"),
    Sign(code="permission_error", providers=("anthropic",)),
    Sign(message="cyber_policy|insufficient_quota|budget has been exceeded|ExceededBudget"),
    Sign(message="account_deactivated|organization_on_hold"),
    Sign(message="credit balance is too low|reached your specified.*usage limits"),
    Sign(message=r"identifier\W+(\w+\W+){0,3}blocked"),
    Sign(message="not a valid model|model identifier is invalid|invalid model name"),
    Sign(code="no_db_connection"),  # LiteLLM's answer to an unknown key, if it has no database.
    Sign(field='"reason": "API_KEY_INVALID"|"status": "(FAILED_PRECONDITION|PERMISSION_DENIED)"'),
    Sign(field='"quotaId": "[^"]*PerDay'),
    # A 429 mentions billing too, also for a limit that passes in a minute.
    Sign((400,), message="API.key.(not.valid|invalid|expired)|billing", providers=("gemini",)),
    Sign((429,), message=r"calls\W+(a |per )?month", providers=("cohere",)),
    Sign((403,), field='"limit_source": "[^"]'),
    Sign((403,), message="limit exceeded", providers=("openrouter",)),
    Sign((403,), message="(token|key) (has |is )?expired|expired.?token"),
)

_REFUSED = (200, 400, 403, 422, 451)
CONTENT_BLOCK = (
    Sign((200, 400), code="bio_policy|content_filter|content_policy_violation"),
    Sign((200, 400), code="ResponsibleAIPolicyViolation|[Dd]ata_?[Ii]nspection_?[Ff]ailed"),
    Sign((200, 400), "invalid_prompt", "flagged|limited access to this content"),
    Sign(
        _REFUSED, message="ContentPolicyViolationError|output blocked by content filtering policy"
    ),
    Sign(_REFUSED, message="Content Exists Risk|Data_?Inspection_?Failed|ResponsibleAIPolicyViol"),
    Sign(_REFUSED, message="Content violates usage guidelines"),
    Sign((403,), field=r'"reasons": \["', providers=("openrouter",)),
    Sign(field='"error_type": "(content_policy_violation|refusal)"'),
)

CAP_SPENT = (Sign((400,), message="could not finish the message because max"),)

# Why a reply ended, in lower case. Gateways pass these on too, from one API's format to another's.
_CUT = "length model_length max_tokens max_output_tokens model_context_window_exceeded continuation"
_BLOCKED = """content_filter content_filtered guardrail_intervened refusal sensitive safety
    prohibited_content blocklist model_armor image_safety jailbreak spii escalation recitation"""
FINISHES: dict[str, Finish] = {
    **dict.fromkeys(_CUT.split(), "length"),
    **dict.fromkeys(_BLOCKED.split(), "blocked"),
}
# With one of these, any text is only the start of a reply.
UNFINISHED = (
    "repetition",
    "incomplete",
    "pause_turn",
    "other",
    "language",
    "finish_reason_unspecified",
)
BROKEN_OFF = ("error", "abort", "cancelled", "timeout", "insufficient_system_resource")
BANNED = "pup_limited_disabled"
