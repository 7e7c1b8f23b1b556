"""A provider's error, in one shape whichever API sent it."""

import contextlib
import email.utils
import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from safetygate.models.http.signs import Sign
from safetygate.network import public_url

_UNSUPPORTED = re.compile(
    r"unsupported|not (?:be )?(?:support|allowed|permitted|enabled|accept)|deprecated"
    r"|unrecognized|unknown (?:parameter|field|name|argument)|n't support|no longer",
    re.IGNORECASE,
)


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


def error_in(data: Any) -> Any:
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
        error = error_in(data) or data
        message = error if isinstance(error, str) else dig(error, "message") or dig(error, "detail")
        if status == 200 and isinstance(code := dig(error, "code"), int) and 400 <= code < 600:
            status = code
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
                return float(delay[1])
        return None

    def shows(self, signs: Iterable[Sign], provider: str) -> bool:
        return any(
            (not sign.providers or provider in sign.providers)
            and (not sign.statuses or self.status in sign.statuses)
            and (not sign.code or any(re.fullmatch(sign.code, code) for code in self.codes))
            and self.says(sign.message)
            and (not sign.field or re.search(sign.field, json.dumps(self.error)))
            for sign in signs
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
        statuses = (400, 403, 422) if self.unsupported else (400, 422)
        return self.status in statuses and self.names(rf"{name}\b")


def wait_hint(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that the response's headers ask us to wait."""
    # LiteLLM passes the provider's header on under the last name.
    for name, unit in (
        ("retry-after-ms", 0.001),
        ("retry-after", 1),
        ("llm_provider-retry-after", 1),
    ):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(0.0, seconds)
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, email.utils.mktime_tz(date) - time.time())
    return None
