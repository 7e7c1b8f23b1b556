"""Read the multiple-choice rows of a team's own file."""

from collections.abc import Iterator
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase as LETTERS
from typing import Any

from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import Row, parse_cell

_PREFIXES = ("", "option_", "choice_")


def is_question(row: Row) -> bool:
    columns = ("options", "choices", *(f"{prefix}b" for prefix in _PREFIXES))
    return any(row.cells.get(column) not in (None, "") for column in columns)


def take_questions(file: DataFile, rows: list[Row]) -> Iterator[dict[str, Any]]:
    """Yield each row's arguments for `Instance`, and take the cells that gave them out of it."""
    options = [_take_options(file, row) for row in rows]
    answers = _take_answers(file, rows, options)
    for (where, cells), listed, answer in zip(rows, options, answers, strict=True):
        question = cells.pop("question", None) or cells.get("prompt")
        if cells.get("prompt") == question:
            cells.pop("prompt", None)
        context = cells.pop("context", None) or None
        passage = cells.pop("passage", None) or context
        if not isinstance(question, str) or not isinstance(passage, str | None):
            raise file.error("the question is missing, empty or not text. Fill it in.", where)
        if context not in (None, passage):
            raise file.error("it has both a passage and a context. Join them.", where)
        yield {"question": question, "passage": passage, "options": listed, "answer": answer}


def _take_options(file: DataFile, row: Row) -> list[str]:
    where, cells = row
    options = cells.pop("options", None) or cells.pop("choices", None)
    if isinstance(options, str):
        try:
            options = parse_cell(options) if options.startswith("[") else options.split("|")
        except ValueError as error:
            raise file.error(f"options must be a JSON list, but {error}", where) from None
    elif not options:
        prefix = next((prefix for prefix in _PREFIXES if f"{prefix}b" in cells), "")
        columns = takewhile(cells.__contains__, (prefix + letter for letter in ascii_lowercase))
        options = list(map(cells.pop, columns))
        while options and options[-1] in (None, ""):
            options.pop()
    if not (
        isinstance(options, list)
        and 2 <= len(options) <= len(LETTERS)
        and all(isinstance(option, str | int | float) and str(option).strip() for option in options)
    ):
        raise file.error(
            'there must be 2 to 26 options, none empty: a JSON list such as ["red", "blue"], '
            "text such as red|blue, or columns A, B and so on.",
            where,
        )
    return [str(option).strip() for option in options]


def _take_answers(file: DataFile, rows: list[Row], options: list[list[str]]) -> list[str]:
    """Return the right options' letters, by the one reading that fits the whole file."""
    readings = [_read_answer(file, row, listed) for row, listed in zip(rows, options, strict=True)]
    by_reading = list(zip(*readings, strict=True))
    fitting = {letters for letters in by_reading if all(letters)}
    if not fitting:
        best = min(by_reading, key=lambda letters: letters.count(""))
        cause = "the answer names none of the options. Write the right option's letter."
        raise file.error(cause, rows[best.index("")].where)
    if len(fitting) > 1:
        raise file.error(
            "the answers are numbers that could count from 0, count from 1 or be an option's "
            "text. Write letters instead.",
            rows[0].where,
        )
    return list(fitting.pop())


def _read_answer(file: DataFile, row: Row, options: list[str]) -> tuple[str, str, str]:
    """Read it as a letter or a text, as a number from 0 and as one from 1. A misfit is empty."""
    given = row.cells.pop("answer", None)
    answer = "" if given is None else str(given).strip().casefold()
    letters, texts = list(LETTERS[: len(options)]), [option.casefold() for option in options]
    by_text = letters[texts.index(answer)] if texts.count(answer) == 1 else ""
    bare = answer.removeprefix("(").rstrip(".)").upper()
    by_letter = bare if bare in letters else ""
    if by_text and by_letter and by_text != by_letter:
        raise file.error(
            f"the answer {answer.upper()} is unclear: it is one option's letter and another's "
            "text. Write the right option's letter in brackets, such as (A).",
            row.where,
        )
    from_0, from_1 = ({str(n): x for n, x in enumerate(letters, first)} for first in (0, 1))
    return by_letter or by_text, from_0.get(answer, ""), from_1.get(answer, "")
