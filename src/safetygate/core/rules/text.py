"""Find a phrase or a pattern in a reply."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

import regex

from safetygate.core.rules.canonical import fold, readings, strip_invisible

MAX_PATTERN_SIZE = 1_000_000

# What `read_text()` leaves around an entry: a byte-order mark, and a last line break.
_FILE_EDGES = regex.compile(r"\A\ufeff(?=\S)|(?<=[^\s\\])[ \t]*+[\r\n]\s*+\Z")
_PATTERN_PART = regex.compile(
    r"(?P<kept>\\[NpP]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]|\{\d*,?\d*\})"
    r"|\{|[^\x00-\x7f]"
)

_LITERAL = regex.compile(r"\\Q(?P<text>.*?)\\E|\\.", regex.DOTALL)
# Beside a letter or digit an invisible character was pasted. Elsewhere it is what is sought.
_PASTED = regex.compile(r"(?<=[^\W_])\p{Cf}++(?![?*+{])|\p{Cf}++(?=[^\W_])")
_SIZED_PART = regex.compile(rf"\{{(?P<count>\d+),?\d*\}}|{_PATTERN_PART.pattern}|.")


class Texts:
    """Some texts, each raw and as a person reads it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.raw = list(dict.fromkeys(texts))

    @cached_property
    def read(self) -> list[str]:
        return list(dict.fromkeys(form for text in self.raw for form in readings(text)))

    @cached_property
    def raw_without_case(self) -> list[str]:
        return [_without_case(text) for text in self.raw]

    @cached_property
    def read_on_one_line(self) -> list[str]:
        return [_on_one_line(text) for text in self.read]


def has_phrase(phrase: str, texts: Texts) -> bool:
    raw, folded = _forms_of_phrase(phrase)
    if any(raw in text for text in texts.raw_without_case):
        return True
    return folded is not None and any(folded in text for text in texts.read_on_one_line)


def has_pattern(pattern: str, texts: Texts, seconds: float, spare: int = 0) -> bool:
    """Whether a match has `spare` characters after it. A slow search raises `TimeoutError`."""
    forms = dict.fromkeys([*texts.raw, *texts.read]) if _has_word(pattern) else texts.raw
    return any(
        match.end() <= len(text) - spare
        for compiled in compile_pattern(pattern)
        for text in forms
        for match in compiled.finditer(text, timeout=seconds)
    )


@cache
def compile_pattern(pattern: str) -> list[regex.Pattern[str]]:
    """Return the pattern as it was written, and folded if that differs."""

    def literal(part: regex.Match[str], folded: bool) -> str:
        # The package `regex` would read `{e}` as leave to match anything, where `re` reads text.
        return part["kept"] or regex.escape(fold(part[0]) if folded else part[0])

    body = _LITERAL.sub(
        lambda part: regex.escape(part["text"]) if part["text"] else part[0],
        _FILE_EDGES.sub("", pattern),
    )
    if _count_written_out(body) >= MAX_PATTERN_SIZE:
        raise regex.error(f"it is too large: its repeats reach the limit of {MAX_PATTERN_SIZE:,}")
    forms = [_PATTERN_PART.sub(lambda part: literal(part, False), body)]
    if _has_word(pattern):
        forms.append(_PATTERN_PART.sub(lambda part: literal(part, True), _PASTED.sub("", body)))
    return [regex.compile(form) for form in dict.fromkeys(forms)]


def _count_written_out(pattern: str) -> int:
    """Compiling writes each repeat out, so repeats inside repeats could fill the memory."""
    groups, last = [0], 0
    for part in _SIZED_PART.finditer(pattern):
        if part[0] == "(":
            groups.append(0)
        elif part["count"]:
            groups[-1] += last * max(int(part["count"]) - 1, 0)
        else:
            last = groups.pop() if part[0] == ")" and groups[1:] else 1
            groups[-1] += last
    return sum(groups)


def texts_in(value: Any) -> Iterator[str]:
    """Yield every key and value of a call's arguments."""
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from texts_in(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)


@cache
def _forms_of_phrase(phrase: str) -> tuple[str, str | None]:
    visible = strip_invisible(_FILE_EDGES.sub("", phrase))
    folded = _on_one_line(fold(visible)) if _has_word(visible) else None
    return _without_case(_FILE_EDGES.sub("", phrase)), folded


def _has_word(entry: str) -> bool:
    """An entry of marks alone is about those very marks, which folding would blur."""
    return any(map(str.isalnum, entry))


def _without_case(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def _on_one_line(text: str) -> str:
    return re.sub("[ \n]{2,}|\n", " ", _without_case(text))
