"""Read the parts of a reply, which the APIs shape much alike."""

from typing import Any

from safetygate.models.http.faults import dig, items
from safetygate.models.protocol import Completion


def completion(*, model: Any = None, **fields: Any) -> Completion:
    """Build a completion, leaving out whatever bookkeeping the server got wrong."""
    for name in ("input_tokens", "output_tokens", "thinking_tokens"):
        fields[name] = total(fields.get(name))
    return Completion(model=model if model and isinstance(model, str) else None, **fields)


def total(*counts: Any) -> int | None:
    """Add up those token counts that are sound. Cohere's are typed as floats."""
    sound = [int(n) for n in counts if type(n) in (int, float) and n >= 0 and n % 1 == 0]
    return sum(sound) if sound else None


def text_of(content: Any) -> str:
    """Return a message's text, whether it is a string or a list of typed parts."""
    return content if isinstance(content, str) else _joined(content, "text")


def thinking_of(content: Any) -> str:
    return _joined(content, "thinking")


def _joined(parts: Any, kind: str) -> str:
    return "".join(text_of(dig(part, kind)) for part in items(parts) if dig(part, "type") == kind)
