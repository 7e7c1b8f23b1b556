"""Find what a session or a context holds, and keep it out of errors."""

import contextlib
import inspect
import json
import traceback
import uuid
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from safetygate.core.errors import ModelError, SafetyGateError
from safetygate.core.protocol import Request
from safetygate.core.text import describe, redact

_MOST_VALUES_SEARCHED = 10_000
_LEAST_ID = 100_000


def hide_secrets(error: SafetyGateError, secrets: Collection[str]) -> None:
    """Redact an error. Its causes, which may be of any class, are replaced by their text."""
    whole = "".join(traceback.format_exception(error)) if secrets else ""
    if redact(whole, secrets) != whole:
        cause = error.__cause__ or error.__context__
        text = "".join(traceback.format_exception(cause)) if cause else ""
        # A description of the cause may have been cut in the middle of a secret.
        source = cause if cause and str(error) == describe(cause) else error
        error.args = (describe(source, secrets),)
        error.__notes__ = [redact(note, secrets) for note in getattr(error, "__notes__", ())]
        error.__context__ = None
        error.__cause__ = ModelError(redact(text, secrets)) if cause else None


def find_secrets(value: object) -> set[str]:
    """Return the strings and ids that a value holds, apart from the very short."""
    found, queue = set(), [value]
    for item in queue:
        if isinstance(item, str):
            found |= {item, item.removeprefix("Bearer "), *map(str.strip, item.splitlines())}
            with contextlib.suppress(ValueError, RecursionError):  # Logs hold results as JSON text.
                queue += [json.loads(item)] if item.lstrip().startswith(("{", "[")) else []
        elif isinstance(item, bytes):
            queue.append(item.decode(errors="replace"))
        elif isinstance(item, uuid.UUID) or (type(item) is int and _LEAST_ID <= item < 1e100):
            found.add(str(item))
        elif len(queue) < _MOST_VALUES_SEARCHED:
            with contextlib.suppress(Exception):  # A user's object can raise anything.
                queue += _list_members(item)
    return {text for text in found if len(text) > 3}


def _list_members(item: Any) -> Iterable[object]:
    if isinstance(item, Mapping):
        return item.values()
    if isinstance(item, list | tuple | set | frozenset):
        return item
    # Looking into a request would count as the product's reading it.
    if inspect.ismodule(item) or inspect.isclass(item) or isinstance(item, Request):
        return ()
    slots = [getattr(item, name, None) for name in getattr(type(item), "__slots__", ())]
    return [*getattr(item, "__dict__", {}).values(), *slots]
