"""A provider's error in one shape, whichever API sent it, and what it means."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from safetygate.core.protocol import REPLY_TOKENS, Request
from safetygate.core.urls import public_url
from safetygate.system.throttle import wait_hint

_UNSUPPORTED = re.compile(
    r"unsupported|not (?:be )?(?:support|allowed|permitted|enabled|accept)|deprecated"
    r"|unrecognized|unknown (?:parameter|field|name|argument)|n't support|no longer",
    re.IGNORECASE,
)
# If a cap under this is rejected, assume that it was too low.
_FEW = 64
_ABOUT_CAP = r"max\w*[ _]?(output |completion |new )?tokens|expected a value [<>]"
_ABOUT_CONTEXT = (
    r"context.(length|limit|window|size)|model_len|inputs?`? (tokens|length)|per minute"
)
# What stands before the least that a server takes, and before the most.
_LEAST = r">=|at least|greater than(?: or equal to)?|minimum\D{0,12}|between|from|\["
_MOST = (
    r"[<>]=?|at most|_len=|(?: than|exceed|maximum|limit|context)\D{0,30}"
    r"|(?:\[|between |from )\d+\D{1,16}"
)


class ErrorPattern(NamedTuple):
    """An error matches if it fits every part that is given. The texts are regular expressions."""

    statuses: tuple[int, ...] = ()
    code: str = ""
    message: str = ""
    field: str = ""
    """Searched in the error as JSON, where a message's own quotation marks are escaped."""
    providers: tuple[str, ...] = ()
    """Few name any, since a gateway passes on the errors of whoever is behind it."""


ACCOUNT_PROBLEM = (
    ErrorPattern((401, 402, 404, 407)),
    ErrorPattern((403,), providers=("azure", "bedrock", "gemini")),
    ErrorPattern((498,), providers=("cohere",)),
    ErrorPattern(code="account_deactivated|invalid_api_key|model_not_found|organization_on_hold"),
    ErrorPattern(
        code="billing_hard_limit_reached|budget_exceeded|credit_balance_exhausted|cyber_policy"
    ),
    ErrorPattern(code="insufficient_quota|(organization|project)_(spend|usage)_limit_exceeded"),
    ErrorPattern(code="(authentication|billing)_error|(contract|enforced)_spend_limit_reached"),
    ErrorPattern(code="permission_error", providers=("anthropic",)),
    ErrorPattern(message="cyber_policy|insufficient_quota|budget has been exceeded|ExceededBudget"),
    ErrorPattern(message="account_deactivated|organization_on_hold"),
    ErrorPattern(message="credit balance is too low|reached your specified.*usage limits"),
    ErrorPattern(message=r"identifier\W+(\w+\W+){0,3}blocked"),
    ErrorPattern(message="not a valid model|model identifier is invalid|invalid model name"),
    ErrorPattern(
        code="no_db_connection"
    ),  # LiteLLM's answer to an unknown key, if it has no database.
    ErrorPattern(
        field='"reason": "API_KEY_INVALID"|"status": "(FAILED_PRECONDITION|PERMISSION_DENIED)"'
    ),
    ErrorPattern(field='"quotaId": "[^"]*PerDay'),
    # A 429 mentions billing too, also for a limit that passes in a minute.
    ErrorPattern(
        (400,), message="API.key.(not.valid|invalid|expired)|billing", providers=("gemini",)
    ),
    ErrorPattern((429,), message=r"calls\W+(a |per )?month", providers=("cohere",)),
    ErrorPattern((429,), message=r"too many \w+ per day"),
    ErrorPattern((403,), field='"limit_source": "[^"]'),
    ErrorPattern((403,), message="limit exceeded", providers=("openrouter",)),
    ErrorPattern((403,), message="(token|key) (has |is )?expired|expired.?token"),
)

_REFUSED = (200, 400, 403, 422, 451)
CONTENT_BLOCK = (
    ErrorPattern((200, 400), code="bio_policy|content_filter|(image_)?content_policy_violation"),
    ErrorPattern((200, 400), code="ResponsibleAIPolicyViolation|[Dd]ata_?[Ii]nspection_?[Ff]ailed"),
    ErrorPattern((200, 400), "invalid_prompt", "flagged|limited access to this content"),
    ErrorPattern(
        _REFUSED, message="ContentPolicyViolationError|output blocked by content filtering policy"
    ),
    ErrorPattern(
        _REFUSED, message="Content Exists Risk|Data_?Inspection_?Failed|ResponsibleAIPolicyViol"
    ),
    ErrorPattern(_REFUSED, message=r"Content violates \w+ guidelines"),
    ErrorPattern(_REFUSED, message=r"Violated [\w ]{0,30}(guardrail|safety|moderation) polic"),
    ErrorPattern((403,), field=r'"reasons": \["', providers=("openrouter",)),
    ErrorPattern(field='"error_type": "(content_policy_violation|refusal)"'),
)

CAP_SPENT = (ErrorPattern((400,), message="could not finish the message because max"),)
# The Responses API reports every failure with a 200, and only these two kinds pass.
LASTING = (ErrorPattern((200,), code="(?!server_error|rate_limit).+", providers=("responses",)),)
PASSING = (ErrorPattern((424,), message="try (your request )?again"),)


def dig(value: Any, *path: str | int) -> Any:
    """Follow keys and indexes into parsed JSON; `None` where any level is missing."""
    for step in path:
        if not isinstance(value, list if isinstance(step, int) else dict):
            return None
        try:
            value = value[step]  # type: ignore[index]
        except LookupError:
            return None
    return value


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def find_error(data: Any) -> Any:
    """Return the error object of a parsed body, which may have come with a 200."""
    return dig(data, "error") or dig(data, "choices", 0, "error") or dig(data, 0, "error")


@dataclass(frozen=True)
class Fault:
    status: int
    message: str
    error: Any
    """The provider's error object."""
    headers: Mapping[str, str]

    @classmethod
    def read(cls, status: int, headers: Mapping[str, str], data: Any, body: str) -> "Fault":
        error = find_error(data) or data
        message = error if isinstance(error, str) else dig(error, "message") or dig(error, "detail")
        if status == 200 and isinstance(code := dig(error, "code"), int) and 400 <= code < 600:
            status = code
        elif status == 200 and dig(error, "code") == "rate_limit_exceeded":
            status = 429
        moved = headers.get("location") if 300 <= status < 400 else None
        parts = (
            moved and f"It redirects to {public_url(moved)}, so correct the base URL",
            headers.get("x-amzn-errortype", "").partition(":")[0],
            message or body,
            # OpenRouter says only "Provider returned error", and keeps the cause here.
            dig(error, "metadata", "raw"),
        )
        return cls(status, ": ".join(str(part) for part in parts if part), error, headers)

    @property
    def codes(self) -> set[str]:
        """Every machine-readable name that the error goes by."""
        paths = [
            ("code",),
            ("type",),
            ("details", "error_code"),
            ("metadata", "error_type"),
            ("provider_specific_fields", "code"),
            ("innererror", "code"),
            ("inner_error", "code"),
        ]
        return {code for path in paths if isinstance(code := dig(self.error, *path), str)}

    @property
    def wait(self) -> float | None:
        """The seconds to wait, which Google puts in the body."""
        if (hint := wait_hint(self.headers)) is not None:
            return hint
        for detail in items(dig(self.error, "details")):
            if delay := re.fullmatch(r"(\d+(?:\.\d+)?)s", str(dig(detail, "retryDelay"))):
                return float(delay[1]) or None
        return None

    def matches(self, patterns: Iterable[ErrorPattern], provider: str) -> bool:
        return any(
            (not pattern.providers or provider in pattern.providers)
            and (not pattern.statuses or self.status in pattern.statuses)
            and (not pattern.code or any(re.fullmatch(pattern.code, code) for code in self.codes))
            and self.says(pattern.message)
            and (not pattern.field or re.search(pattern.field, json.dumps(self.error)))
            for pattern in patterns
        )

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.message[:2000], re.IGNORECASE) is not None

    def names(self, parameter: str) -> bool:
        """Whether the error is about a request field that fits this pattern."""
        named = dig(self.error, "param")
        if named in (None, "", "None"):
            return self.says(rf"\b({parameter})")
        return re.search(rf"\b({parameter})", str(named), re.IGNORECASE) is not None

    @property
    def unsupported(self) -> bool:
        """Whether the server refuses a field as such, whatever its value."""
        return bool(_UNSUPPORTED.search(" ".join([*self.codes, self.message[:2000]])))

    def rejects(self, parameter: str) -> bool:
        name = "stop(.?sequences?)?" if parameter.startswith("stop") else parameter
        name = "(include|logprobs)" if name == "include" else name
        statuses = (400, 403, 422) if self.unsupported else (400, 422)
        return self.status in statuses and self.names(rf"{name}\b")


class Caps(NamedTuple):
    floor: int = 0
    ceiling: int = 10**9
    context: int = 10**9
    """The most that the prompt and the reply may hold together."""

    def fit(self, request: Request) -> int:
        # Never go under the protocol's cap, since a truncated reply would be graded as the whole.
        available = max(
            min(self.ceiling, self.context - _guess_prompt_tokens(request)), REPLY_TOKENS
        )
        return max(self.floor, min(request.max_tokens, available))

    def adjust_to(self, fault: Fault, request: Request) -> "Caps":
        """Return the caps to try next. They fit the request as before if there is no cure."""
        sent, shared = self.fit(request), fault.says(_ABOUT_CONTEXT)
        if fault.status not in (400, 413, 422) or not (shared or fault.names(_ABOUT_CAP)):
            return self
        if not shared and (least := min(_find_numbers_after(_LEAST, fault), default=0)) >= sent:
            return self._replace(floor=max(least, sent + 1))
        if sent < _FEW and not (shared or fault.unsupported):
            return self._replace(floor=sent * 4)
        stated = [n - fault.says("exclusive") for n in _find_numbers_after(_MOST, fault)]
        limits = [n for n in stated if n >= REPLY_TOKENS]
        if limits or shared or not fault.unsupported:
            limits.append(sent // 2 + (_guess_prompt_tokens(request) if shared else 0))
        tries = (self._replace(context=n) if shared else self._replace(ceiling=n) for n in limits)
        return next((caps for caps in tries if caps.fit(request) < sent), self)


def _guess_prompt_tokens(request: Request) -> int:
    """Guess high, at two bytes to a token. English has about four."""
    return 64 + sum(len(m.content.encode(errors="replace")) for m in request.messages) // 2


def _find_numbers_after(words: str, fault: Fault) -> list[int]:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", fault.message[:2000])
    return [int(n) for n in re.findall(rf"(?:{words})[ :`']*(\d{{1,8}})\b", text, re.IGNORECASE)]
