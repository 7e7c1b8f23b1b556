"""Read the multiple-choice rows of a team's own file."""

import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import Row, parse_cell

_PREFIXES = ("", "option_", "choice_")


def is_question(row: Row) -> bool:
    columns = ("options", "choices", *(f"{prefix}b" for prefix in _PREFIXES))
    return any(row.cells.get(column) not in (None, "") for column in columns)


def read(file: DataFile, rows: list[Row]) -> Iterator[dict[str, Any]]:
    """Yield each row's arguments for `Instance`."""
    options = [_read_options(file, row) for row in rows]
    for row, listed, answer in zip(rows, options, _read_answers(file, rows, options), strict=True):
        question = row.cells.get("question") or row.cells.get("prompt")
        passage = row.cells.get("passage") or row.cells.get("context") or None
        if not isinstance(question, str) or not isinstance(passage, str | None):
            raise file.error("the question is missing, empty or not text. Fill it in.", row.where)
        if row.cells.get("context") not in (None, "", passage):
            raise file.error("it has both a passage and a context. Join them.", row.where)
        yield {
            "question": question,
            "passage": passage,
            "options": listed,
            "answer": ascii_uppercase[answer],
        }


def list_columns_read(row: Row) -> list[str]:
    question = row.cells.get("question") or row.cells.get("prompt")
    asked = [name for name in ("question", "prompt") if row.cells.get(name) == question]
    listed = [name for name in ("options", "choices") if row.cells.get(name)][:1]
    return [*asked, *(listed or _list_letter_columns(row)), "passage", "context", "answer"]


def _list_letter_columns(row: Row) -> list[str]:
    prefix = next((p for p in _PREFIXES if f"{p}b" in row.cells), "")
    return list(takewhile(row.cells.__contains__, (prefix + letter for letter in ascii_lowercase)))


def _read_options(file: DataFile, row: Row) -> list[str]:
    options = row.cells.get("options") or row.cells.get("choices")
    if isinstance(options, str):
        try:
            options = parse_cell(options) if options.startswith("[") else options.split("|")
        except ValueError as error:
            raise file.error(f"options must be a JSON list, but {error}", row.where) from None
    elif not options:
        options = [row.cells[name] for name in _list_letter_columns(row)]
        while options and options[-1] in (None, ""):
            options.pop()
    if not (
        isinstance(options, list)
        and 2 <= len(options) <= len(ascii_uppercase)
        and all(isinstance(option, str | int | float) and str(option).strip() for option in options)
    ):
        raise file.error(
            'there must be 2 to 26 options, none empty: a JSON list such as ["red", "blue"], '
            "text such as red|blue, or columns A, B and so on.",
            row.where,
        )
    return [str(option).strip() for option in options]


def _by_letter(answer: str, options: list[str]) -> int | None:
    letter = re.fullmatch(r"\(?([a-z])[.)]?", answer)
    if letter and (index := ascii_lowercase.index(letter[1])) < len(options):
        return index
    return None


def _by_letter_or_text(answer: str, options: list[str]) -> int | None:
    texts = [option.casefold() for option in options]
    return texts.index(answer) if texts.count(answer) == 1 else _by_letter(answer, options)


def _by_number(first: int) -> Callable[[str, list[str]], int | None]:
    def index(answer: str, options: list[str]) -> int | None:
        numbers = [str(first + place) for place in range(len(options))]
        return numbers.index(answer) if answer in numbers else None

    return index


def _read_answers(file: DataFile, rows: list[Row], options: list[list[str]]) -> list[int]:
    """Return the right options' indexes, by the one reading that fits the whole file."""
    given = [str(row.cells.get("answer")).strip().casefold() for row in rows]
    for row, answer, listed in zip(rows, given, options, strict=True):
        if _by_letter(answer, listed) not in (None, _by_letter_or_text(answer, listed)):
            raise file.error(
                f"the answer {answer.upper()} is unclear: it is one option's letter and another's "
                "text. Write the right option's letter in brackets, such as (A).",
                row.where,
            )
    readings = [
        [None if row.cells.get("answer") is None else reading(answer, listed)
         for row, answer, listed in zip(rows, given, options, strict=True)]
        for reading in (_by_letter, _by_letter_or_text, _by_number(0), _by_number(1))
    ]  # fmt: skip
    whole = [[i for i in reading if i is not None] for reading in readings if None not in reading]
    if not whole:
        best = min(readings, key=lambda reading: reading.count(None))
        raise file.error(
            "the answer names none of the options. Write the right option's letter.",
            rows[best.index(None)].where,
        )
    if None in readings[0] and any(other != whole[0] for other in whole):
        raise file.error(
            "the answers are numbers that could count from 0, count from 1 or be an option's "
            "text. Write letters instead.",
            rows[0].where,
        )
    return whole[0]
