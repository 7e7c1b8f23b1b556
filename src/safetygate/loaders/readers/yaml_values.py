"""Read YAML as lists, objects and text. Nothing is constructed, and no type is guessed."""

import json
import re
from typing import Any

from safetygate.core.text import one_line
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import MAX_NESTING, TOO_DEEP

_MAX_COPIED = 20_000_000
"""How many characters aliases may add, where each value counts as 20 more."""
_TAGS = (None, *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")))
_NULLS = ("", "~", "null", "Null", "NULL")
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?(e[-+]?[0-9]{1,2})?")
# A comment is set off by two spaces or by a sentence's end, and no number follows its #.
_COMMENT = re.compile(r"(?:[.?!]\s|.\s\s)\s*#(?:\s+\D|\s*$)")


class Unquoted(str):
    """Text that could also be a number, a truth value or null. Its column decides."""

    line: int
    following: str
    """The start of what stands after it on its line."""
    next_lines: list[str]
    """The further lines that YAML joined into it."""

    @property
    def is_cut(self) -> bool:
        """Whether it ends at a # that may be part of it, or at the comma of 1,000."""
        around = self[-1:] + self.following
        return bool(re.match(r".\s+#|\d,\d{3}\b", around)) and not _COMMENT.match(around)


def is_null(value: object) -> bool:
    return isinstance(value, Unquoted) and value in _NULLS


def add_types(value: Any, *text_keys: str) -> Any:
    """Read unquoted text as JSON would, so that `7` is a number, and `007` and `no` are not.

    Under `text_keys`, only null is read so.
    """
    if isinstance(value, dict):
        kept = {k for k in text_keys if isinstance(value.get(k), str) and not is_null(value[k])}
        return {
            key: inner if key in kept else add_types(inner, *text_keys)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [add_types(inner, *text_keys) for inner in value]
    if not isinstance(value, Unquoted):
        return value
    if value in _NULLS:
        return None
    return json.loads(value.lower()) if _JSON_SCALAR.fullmatch(value.lower()) else str(value)


class YamlReader:
    def __init__(self, file: DataFile) -> None:
        import yaml  # Slow to import, and most runs read no YAML.

        self._file, text = file, file.text()
        self._lines = re.split("\r\n|[\r\n\x85\u2028\u2029]", text)
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = self._copied = 0
        self.reused: set[int] = set()
        """The `id` of each value that an alias refers to."""

    def read_documents(self) -> list[tuple[str, Any]]:
        import yaml

        # Not by class: after pytester has reloaded yaml, its C parser still gives the old ones.
        starts = (event for event in self._events if hasattr(event, "anchor"))
        try:
            found = [(_name_line(event), self._read_value(event, 0)) for event in starts]
        except yaml.YAMLError as error:
            # The error's own text would quote the file.
            mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None)
            raise self._file.error(
                f"this is not valid YAML ({one_line(cause or 'it holds a control character')}). "
                "Check the indentation, and put 'quotes' around text with punctuation in it.",
                mark and f"line {mark.line + 1}",
            ) from None
        return [(where, value) for where, value in found if value != ""]

    def _read_value(self, event: Any, depth: int) -> Any:
        kind, before = type(event).__name__, self._size
        if kind == "AliasEvent":
            return self._read_alias(event)
        if event.tag not in _TAGS:
            raise self._error(
                event, "tags are not read. Put 'quotes' around text that starts with !."
            )
        if depth > MAX_NESTING:
            raise self._error(event, TOO_DEEP)
        self._size += 20
        if kind == "ScalarEvent":
            value: Any = self._read_text(event)
        else:
            value = []
            while not type(inner := next(self._events)).__name__.endswith("EndEvent"):
                value.append(self._read_value(inner, depth + 1))
                self._file.limit_rows(len(value))
            value = self._build_object(event, value) if kind == "MappingStartEvent" else value
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _read_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(
                event, "no anchor above fits this alias. Quote text that starts with *."
            )
        value, size = self._anchors[event.anchor]
        self._size, self._copied = self._size + size, self._copied + size
        if self._copied > _MAX_COPIED:
            raise self._error(event, "the aliases make the file too large. Use fewer, or split it.")
        self.reused.add(id(value))
        return value

    def _read_text(self, event: Any) -> str:
        text, end = str(event.value), event.end_mark
        self._size += len(text)
        if event.style or event.tag:
            return text
        value, start = Unquoted(text), event.start_mark
        value.line, value.next_lines = start.line + 1, self._lines[start.line + 1 : end.line + 1]
        value.following = self._lines[end.line][end.column : end.column + 80]
        return value

    def _build_object(self, event: Any, parts: list[Any]) -> dict[str, Any]:
        if not all(isinstance(key, str) for key in parts[::2]):
            raise self._error(event, "a key is not text. Quote text that starts with { or [.")
        pairs = dict(zip(map(str, parts[::2]), parts[1::2], strict=True))
        if 2 * len(pairs) < len(parts):
            raise self._error(event, "an object has the same key twice. Remove one.")
        for key in parts[::2]:
            if (
                isinstance(key, Unquoted)
                and ":" not in key.following.lstrip()[:1]
                and not pairs[key]
            ):
                cause = "a comma between braces cuts a text short. Put 'quotes' around all of it."
                raise self._file.error(cause, f"line {key.line}")
        merged = pairs.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self._error(event, "<< takes objects. Give it an alias of one.")
            pairs = defaults | pairs
        return pairs

    def _error(self, event: Any, cause: str) -> Exception:
        return self._file.error(cause, _name_line(event))


def _name_line(event: Any) -> str:
    return f"line {event.start_mark.line + 1}"
