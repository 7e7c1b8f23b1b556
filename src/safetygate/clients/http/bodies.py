"""Look into the JSON of a request or an answer, where any part may be missing."""

import json
from typing import Any

from safetygate.core.errors import ModelError


def parse_json(text: str, *, strict: bool) -> Any:
    """Return `None` for what is not JSON. With `strict`, a key that hides a value is an error."""
    try:
        return json.loads(text, object_pairs_hook=_build_object if strict else None)
    except (ValueError, RecursionError):
        return None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(value and found[key] != value for key, value in pairs):
        raise ModelError("The reply's JSON gives one key two values, so one would go unchecked.")
    return found


def dig(value: Any, *path: str | int) -> Any:
    """Follow keys and indexes, and return `None` where any level is missing."""
    try:
        for step in path:
            value = value[step] if isinstance(value, list | dict) else None  # type: ignore[index]
    except (LookupError, TypeError):
        return None
    return value


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def find_error(data: Any) -> Any:
    """Return the error object of a parsed body, which may have come with a 200."""
    return dig(data, "error") or dig(data, "choices", 0, "error") or dig(data, 0, "error")


def add_counts(*counts: Any) -> int | None:
    """Add up those token counts that are sound. Cohere's are typed as floats."""
    sound = [int(n) for n in counts if type(n) in (int, float) and n >= 0 and n % 1 == 0]
    return sum(sound) if sound else None
