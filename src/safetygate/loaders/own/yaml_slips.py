"""Refuse text without quotes that YAML reads against its writer's meaning."""

import re
from collections.abc import Iterator
from typing import Any

from safetygate.core.rules.kinds import RULES
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.yaml_values import Unquoted

_CHARACTER_CLASS = re.compile(r"(?=.*(\w-\w|\\\w))([^\W_]-[^\W_]|\\.|[^\w\\]|_)++")
# In the other columns a value is one word, so a # after it starts a comment.
_FREE_TEXT = {
    *("prompt", "question", "messages", "turns", "history", "context", "passage", "response"),
    *("system", "options", "choices", "rubric", "must_follow", *RULES),
}


def refuse_misread_yaml(file: DataFile, column: str, cell: Any) -> None:
    for value in _find_unquoted(cell if column in _FREE_TEXT else None):
        # A long prompt may be wrapped on purpose, unless the next line looks like a list's entry.
        if any(column in RULES or line.lstrip().startswith("- ") for line in value.next_lines):
            cause = "joins several lines into one text. Align each entry's dash, or quote the text"
        elif value.is_cut and not (column in RULES and RULES[column].reads_calls):
            cause = "cuts a text short at a # or a comma. Put 'quotes' around the text"
        elif column == "must_not_match" and cell == [value] and _CHARACTER_CLASS.fullmatch(value):
            cause = "takes a pattern's brackets for a list. Put 'quotes' around the pattern"
        else:
            continue
        raise file.error(f"under {column}, YAML {cause}.", f"line {value.line}")


def _find_unquoted(cell: Any) -> Iterator[Unquoted]:
    if isinstance(cell, Unquoted):
        yield cell
    elif isinstance(cell, dict | list):
        for key, inner in cell.items() if isinstance(cell, dict) else enumerate(cell):
            yield from _find_unquoted(None if key == "role" else inner)
