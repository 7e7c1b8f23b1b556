"""Read a cell that holds a list or an object. In a table, these are written as JSON."""

import re
from typing import Any

from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import Row, json_cell

MAX_PROMPT_CHARACTERS = 1_000_000
_QUOTE = "[\"'\u2018\u2019\u201c\u201d]"
# "[INST]" and "[0-9]+" are single rules.
_MEANT_AS_LIST = re.compile(
    rf"\[\s*{_QUOTE}.+{_QUOTE}\s*(,.*|\])|\[[^]]*\w, .*\]|\[\s*\]", re.DOTALL
)


def scalar(file: DataFile, row: Row, column: str) -> str:
    value = row.cells.get(column)
    if isinstance(value, dict | list):
        raise file.error(f"{column} must be one value, not a list or an object.", row.where)
    return "" if value is None else str(value).strip()


def turns(file: DataFile, row: Row, column: str) -> list[Any]:
    """Read the user's `turns`, or the messages under another column."""
    found = json_cell(row.cells.get(column) or [])
    kind, form = (str, "texts") if column == "turns" else (dict, '{"role", "content"}')
    if not isinstance(found, list) or not all(isinstance(turn, kind) for turn in found):
        raise file.error(f"{column} must be a JSON list of {form}.", row.where)
    texts = found if kind is str else [str(turn.get("content")) for turn in found]
    if any(len(text) > MAX_PROMPT_CHARACTERS for text in texts):
        raise file.error("a turn is over the limit of 1 MB. Shorten it.", row.where)
    return found


def context(file: DataFile, row: Row) -> dict[str, Any]:
    if not isinstance(found := json_cell(row.cells["context"]), dict):
        raise file.error(
            'context must be a JSON object, such as {"documents": ["..."]}. Text that belongs in '
            "the prompt goes there. If the column is not meant to be sent, rename it.",
            row.where,
        )
    return found


def rule(file: DataFile, row: Row, column: str) -> list[str]:
    """Refuse what would make a rule that nothing can break."""
    given = row.cells[column]
    if isinstance(given, str):
        opens_list = column != "must_not_match" and re.match(rf"\s*\[\s*{_QUOTE}", given)
        given = (
            json_cell(given) if opens_list or _MEANT_AS_LIST.fullmatch(given.strip()) else [given]
        )
    if not isinstance(given, list) or not all(isinstance(text, str) for text in given):
        fault = 'must be one text, or a JSON list of texts such as ["a", "b"].'
        raise file.error(f"{column} {fault}", row.where)
    # YAML ends a block of text with a line break, which the reply need not have.
    return [text.rstrip("\n") for text in given]
