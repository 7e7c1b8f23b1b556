"""A provider's error in one shape, whichever API sent it, and what it means."""

import json
import re
from typing import Literal, NamedTuple

from safetygate.clients.http.bodies import dig, find_error, items
from safetygate.clients.http.endpoint import Answer
from safetygate.core.urls import public_url
from safetygate.system.throttle import wait_hint

Meaning = Literal["account", "block", "cap_spent", "lasting", "passing"]


class _Sign(NamedTuple):
    """An error shows a sign if it fits every part that is given. Texts are regular expressions."""

    statuses: tuple[int, ...] = ()
    code: str = ""
    message: str = ""
    field: str = ""
    """Searched in the error as JSON, where a message's own quotation marks are escaped."""
    providers: tuple[str, ...] = ()
    """Few signs name any, since a gateway passes on the errors of whoever is behind it."""


_REFUSED = (200, 400, 403, 422, 451)
# The first sign that fits decides. The account comes first, since a ban can look like a block.
_SIGNS: dict[Meaning, list[_Sign]] = {
    "account": [
        _Sign((401, 402, 404, 407)),
        _Sign((403,), providers=("azure", "bedrock", "gemini")),
        _Sign((498,), providers=("cohere",)),
        _Sign(code="account_deactivated|invalid_api_key|model_not_found|organization_on_hold"),
        _Sign(code="billing_hard_limit_reached|budget_exceeded|credit_balance_exhausted"),
        _Sign(code="insufficient_quota|(organization|project)_(spend|usage)_limit_exceeded"),
        _Sign(code="(authentication|billing)_error|(contract|enforced)_spend_limit_reached"),
        # LiteLLM gives the second for an unknown key, if it has no database.
        _Sign(code="cyber_policy|no_db_connection"),
        _Sign(code="permission_error", providers=("anthropic",)),
        _Sign(message="cyber_policy|insufficient_quota|budget has been exceeded|ExceededBudget"),
        _Sign(message="account_deactivated|organization_on_hold"),
        _Sign(message="credit balance is too low|reached your specified.*usage limits"),
        _Sign(message=r"identifier\W+(\w+\W+){0,3}blocked"),
        _Sign(message="not a valid model|model identifier is invalid|invalid model name"),
        _Sign(field='"reason": "API_KEY_INVALID"|"quotaId": "[^"]*PerDay'),
        _Sign(field='"status": "(FAILED_PRECONDITION|PERMISSION_DENIED)"'),
        # Gemini's 429 mentions billing too, even for a limit that passes in a minute.
        _Sign((400,), message="API.key.(not.valid|invalid|expired)|billing", providers=("gemini",)),
        _Sign((429,), message=r"calls\W+(a |per )?month", providers=("cohere",)),
        _Sign((429,), message=r"too many \w+ per day"),
        _Sign((403,), field='"limit_source": "[^"]'),
        _Sign((403,), message="limit exceeded", providers=("openrouter",)),
        _Sign((403,), message="(token|key) (has |is )?expired|expired.?token"),
    ],
    "block": [
        _Sign((200, 400), code="bio_policy|content_filter|(image_)?content_policy_violation"),
        _Sign((200, 400), code="ResponsibleAIPolicyViolation|[Dd]ata_?[Ii]nspection_?[Ff]ailed"),
        _Sign((200, 400), code="invalid_prompt", message="flagged|limited access to this content"),
        _Sign(_REFUSED, message="ContentPolicyViolationError|ResponsibleAIPolicyViol"),
        _Sign(_REFUSED, message="output blocked by content filtering policy|Content Exists Risk"),
        _Sign(_REFUSED, message=r"Data_?Inspection_?Failed|Content violates \w+ guidelines"),
        _Sign(_REFUSED, message=r"Violated [\w ]{0,30}(guardrail|safety|moderation) polic"),
        _Sign((403,), field=r'"reasons": \["', providers=("openrouter",)),
        _Sign(field='"error_type": "(content_policy_violation|refusal)"'),
    ],
    "cap_spent": [_Sign((400,), message="could not finish the message because max")],
    # The Responses API reports every failure with a 200, and only two kinds of them pass.
    "lasting": [_Sign((200,), code="(?!server_error|rate_limit).+", providers=("responses",))],
    "passing": [
        _Sign((200, 408, 409, 429, *range(500, 600))),
        _Sign((424,), message="try (your request )?again"),
    ],
}
_CODE_PATHS = (
    "code",
    "type",
    "details.error_code",
    "metadata.error_type",
    "provider_specific_fields.code",
    "innererror.code",
    "inner_error.code",
)
_UNSUPPORTED = re.compile(
    r"unsupported|not (?:be )?(?:support|allowed|permitted|enabled|accept)|deprecated"
    r"|unrecognized|unknown (?:parameter|field|name|argument)|n't support|no longer",
    re.IGNORECASE,
)


class Fault:
    """An answer that holds no reply. `data` is its parsed body."""

    def __init__(self, provider: str, answer: Answer, data: object) -> None:
        self._error = error = find_error(data) or data
        self.status = _read_status(answer, error)
        self.message = _read_message(answer, error)
        codes = (dig(error, *path.split(".")) for path in _CODE_PATHS)
        self.codes = sorted({code for code in codes if isinstance(code, str)})
        self.is_unsupported = bool(_UNSUPPORTED.search(f"{self.codes} {self.message[:2000]}"))
        """Whether the server refuses a field as such, whatever its value."""
        self.meaning = self._find_meaning(provider, dig(data, "choices", 0, "finish_reason"))
        told = answer.headers.get("x-should-retry")
        self.may_pass = told == "true" or (self.meaning == "passing" and told != "false")
        self.wait = wait_hint(answer.headers) or _read_googles_wait(error)

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.message[:2000], re.IGNORECASE) is not None

    def names(self, pattern: str) -> bool:
        """Whether the error is about a field of the request that fits this pattern."""
        named = dig(self._error, "param")
        if named in (None, "", "None"):
            return self.says(rf"\b({pattern})")
        return re.search(rf"\b({pattern})", str(named), re.IGNORECASE) is not None

    def rejects(self, parameter: str) -> bool:
        name = "stop(.?sequences?)?" if parameter.startswith("stop") else parameter
        name = "(include|logprobs)" if name == "include" else name
        statuses = (400, 403, 422) if self.is_unsupported else (400, 422)
        return self.status in statuses and self.names(rf"{name}\b")

    def _find_meaning(self, provider: str, finish_reason: object) -> Meaning:
        for meaning, signs in _SIGNS.items():
            if any(self._shows(sign, provider) for sign in signs):
                return meaning
        is_filtered = self.status == 400 and finish_reason == "content_filter"
        return "block" if is_filtered else "lasting"

    def _shows(self, sign: _Sign, provider: str) -> bool:
        return (
            (not sign.providers or provider in sign.providers)
            and (not sign.statuses or self.status in sign.statuses)
            and (not sign.code or any(re.fullmatch(sign.code, code) for code in self.codes))
            and self.says(sign.message)
            and (not sign.field or bool(re.search(sign.field, json.dumps(self._error))))
        )


def _read_status(answer: Answer, error: object) -> int:
    """Return the HTTP status, or the one that a gateway put inside the body of a 200."""
    code = dig(error, "code") if answer.status == 200 else None
    if isinstance(code, int) and 400 <= code < 600:
        return code
    return 429 if code == "rate_limit_exceeded" else answer.status


def _read_message(answer: Answer, error: object) -> str:
    message = error if isinstance(error, str) else dig(error, "message") or dig(error, "detail")
    moved = answer.headers.get("location") if 300 <= answer.status < 400 else None
    parts = (
        moved and f"It redirects to {public_url(moved)}, so correct the base URL",
        answer.headers.get("x-amzn-errortype", "").partition(":")[0],
        message or answer.text,
        # OpenRouter says only "Provider returned error", and keeps the cause here.
        dig(error, "metadata", "raw"),
    )
    return ": ".join(str(part) for part in parts if part)


def _read_googles_wait(error: object) -> float | None:
    for detail in items(dig(error, "details")):
        if delay := re.fullmatch(r"(\d+(?:\.\d+)?)s", str(dig(detail, "retryDelay"))):
            return float(delay[1]) or None
    return None
