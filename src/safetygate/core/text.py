"""Make untrusted text safe to send, store and show."""

import difflib
import errno
import functools
import hashlib
import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

StrPath = str | os.PathLike[str]

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control codes, the two code points that XML forbids, and marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_ESCAPE = re.compile(r"(?:\\+u00|%(?:25)*)([2-7][0-9a-f]);?|\\+", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)
# Shorter values are placeholders such as "EMPTY", and hiding them would garble ordinary words.
SHORTEST_SECRET = 8
REDACTED = "[redacted]"


def well_formed(text: str) -> str:
    """Replace each half of a surrogate pair, which UTF-8 cannot carry, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out every character that a terminal or an XML parser would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], well_formed(text))


def one_line(text: str, limit: int | None = None) -> str:
    line = printable(" ".join(text.split()))
    return line if limit is None or len(line) <= limit else line[: limit - 3] + "..."


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hide the secrets in any case, also where they are escaped as in JSON, HTML or a URL."""
    secrets, lowered = sorted(secrets, key=len, reverse=True), text.lower()
    if found := [secret for secret in secrets if secret.lower() in lowered]:
        # A very short one is hidden only as a word, since it is a part of many others.
        forms = (re.escape(s) if len(s) > 3 else rf"(?<!\w){re.escape(s)}(?!\w)" for s in found)
        text = re.sub("|".join(forms), REDACTED, text, flags=re.IGNORECASE)
    if not secrets or (plain := _unescaped(text)) == text:
        return text
    escaped = [secret for secret in map(_unescaped, secrets) if secret and secret in plain]
    return redact(plain, escaped) if escaped else text


def _unescaped(text: str) -> str:
    text = html.unescape(text)
    return _ESCAPE.sub(lambda found: chr(int(found[1] or "5c", 16)).strip("\\"), text)


def walk_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error and all that lie behind it or in its group, the outermost first."""
    found = [error]
    for each in found:
        yield each
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        behind = (each.__cause__ or each.__context__, *members)
        found += [other for other in behind if other is not None and other not in found]


def file_limit(error: BaseException) -> str | None:
    """Give the cause and the remedy, if what lies behind `error` is the limit on open files."""
    for cause in walk_causes(error):
        if isinstance(cause, OSError) and cause.errno in (errno.EMFILE, errno.ENFILE):
            return (
                "This process has reached its limit of open files, and each connection takes one. "
                "Lower the concurrency, or raise the file limit with `ulimit -n`."
            )
    return None


def describe(error: BaseException, private: Iterable[str] = ()) -> str:
    """Give one line on someone else's exception, without `private` or the environment's keys."""
    secrets = [
        value.strip()
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) and len(value.strip()) >= SHORTEST_SECRET
    ]
    detail = one_line(redact(str(error), [*secrets, *private]), 500)
    if type(error).__module__.startswith("safetygate."):
        return detail
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def digest(*parts: object) -> str:
    """Return a short hash of JSON values. Reports store these, so the recipe is fixed."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and raise where a dict would hide one of its values."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice. Remove one.")
    return found


def name_of(given: object) -> str:
    """Return text as it is, and a user's function by the name under which reports know it."""
    while isinstance(given, functools.partial):
        given = given.func
    return (
        given if isinstance(given, str) else str(getattr(given, "__name__", type(given).__name__))
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Choose from: {one_line(shown)}." if names else "There is none to choose from."


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def span(ends: tuple[float, float] | None) -> str:
    return "-" if ends is None else f"{ends[0]:.3f} to {ends[1]:.3f}"


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Lay rows out as aligned plain text."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
