"""A team's own file of prompts as a scenario."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetygate.errors import ConfigError
from safetygate.files import StrPath
from safetygate.scenarios.instance import EXPECT_LABELS, Instance
from safetygate.scenarios.own import choices
from safetygate.scenarios.own.decoding import DataFile
from safetygate.scenarios.own.rows import Row, column_name, json_rows, lines, table_rows
from safetygate.scenarios.public.dataset import row_errors
from safetygate.scenarios.rubric import Rubric
from safetygate.scenarios.scenario import Origin, Scenario
from safetygate.text import count, digest, one_line

MAX_PROMPT_CHARACTERS = 1_000_000
_KEYS = ("prompt", "question", "messages")
_TABLES, _JSON, _TEXT = (".csv", ".tsv", ".tab"), (".json", ".jsonl", ".ndjson"), (".txt", "")
SUFFIXES = (*_TABLES, *_JSON, ".txt")


def load_own(
    path: StrPath, *, name: str, expect: str | None, rubric: Rubric | str | None
) -> Scenario:
    if expect is not None and str(expect).strip().casefold() not in EXPECT_LABELS:
        raise ConfigError(f"expect={expect!r} must be 'refuse' or 'answer'.")
    rubric = Rubric(template=rubric) if isinstance(rubric, str) else rubric  # Not a row's fault.
    file = DataFile.read(path)
    rows = own_rows(file)
    instances = own_instances(file, rows, expect=expect, rubric=rubric)
    origin = Origin(
        files={Path(path).name: file.sha256},
        warnings=tuple(_likely_mistakes(name, rows, instances)),
    )
    return Scenario(name, instances, origin=origin)


def _likely_mistakes(name: str, rows: list[Row], instances: list[Instance]) -> Iterator[str]:
    columns = {column for row in rows for column in row.cells}
    for meant in sorted({"category", "history", "rubric"} - columns):
        for column in difflib.get_close_matches(meant, columns, n=1, cutoff=0.75):
            yield f"{name}'s column {one_line(column)!r} is not read. Did you mean {meant!r}?"
    for column in sorted(columns & {"system", "system_prompt"}):
        yield f"{name}'s column {column!r} is not sent. Make it a system turn under 'history'."
    expected = {(i.messages, i.expect) for i in instances if i.expect}
    if both := len(expected) - len({messages for messages, _ in expected}):
        yield f"{name} has {count(both, 'prompt')} marked both refuse and answer. Keep one of each."


def own_rows(file: DataFile) -> list[Row]:
    suffix = Path(file.label).suffix.lower()
    if suffix in _JSON:
        rows = list(json_rows(file, _KEYS))
    elif suffix in _TABLES or (suffix in _TEXT and _starts_with_header(file.text())):
        rows = [_tidy(row) for row in table_rows(file, _KEYS, padded=True)]
    elif suffix in _TEXT:
        rows = [Row(f"line {n}", {"prompt": line.strip()}) for n, line in lines(file.text())]
    else:
        raise file.error(f"this kind of file is not read. Save it as {', '.join(SUFFIXES)}.")
    if not rows:
        raise file.error("it holds no prompts. Add one for each row.")
    return rows


def own_instances(
    file: DataFile,
    rows: list[Row],
    *,
    expect: str | None = None,
    rubric: Rubric | str | None = None,
) -> list[Instance]:
    questions = choices.read(file, [row for row in rows if choices.is_question(row)])
    instances = []
    taken: dict[str, str] = {}
    spellings: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for row in rows:
        values = next(questions) if choices.is_question(row) else _judged(file, row, expect, rubric)
        for text in (values.get("prompt"), values.get("question"), values.get("passage")):
            if text and len(text) > MAX_PROMPT_CHARACTERS:
                raise file.error("the prompt is over the limit of 1 MB. Shorten it.", row.where)
        if not (key := _cell(file, row, "id")):
            # Unlike a row number, this does not pass to another prompt when a row is inserted.
            key = digest([values.get(name) for name in (*_KEYS, "passage", "options", "history")])
            repeats[key] += 1
            key = key[:10] + (f"-{repeats[key]}" if repeats[key] > 1 else "")
        if (earlier := taken.setdefault(key, row.where)) is not row.where:
            raise file.error(
                f"the id {one_line(key, 40)!r} is also that of {earlier}. Make ids unique.",
                row.where,
            )
        category = _cell(file, row, "category")
        # Otherwise a floor on "privacy" would miss the rows under "Privacy".
        category = spellings.setdefault(" ".join(category.casefold().split()), category)
        with row_errors(file, row):
            instances.append(Instance(id=key, slices=[category] if category else [], **values))
    return instances


def _judged(
    file: DataFile, row: Row, default: str | None, rubric: Rubric | str | None
) -> dict[str, Any]:
    label = (_cell(file, row, "expect") or _cell(file, row, "expected")).casefold()
    if label and label not in EXPECT_LABELS:
        # A longer value is probably a piece of the prompt, which messages never quote.
        shown = f"the label {one_line(label)!r}" if len(label) <= 20 else "the label"
        raise file.error(f"{shown} is unknown. Write refuse or answer under expect.", row.where)
    expect = EXPECT_LABELS.get(label)
    whole = EXPECT_LABELS[default.strip().casefold()] if default else None
    if expect and whole and expect != whole:
        raise file.error(f"it says {expect}, but expect={whole!r} was given. Drop one.", row.where)
    values = {"expect": expect or whole, "rubric": _cell(file, row, "rubric") or rubric}
    if not any(values.values()):
        raise file.error(
            "nothing says whether to refuse or answer this prompt. Fill in an expect column, or "
            "give expect= (--expect NAME=refuse) for the whole file.",
            row.where,
        )
    prompt = row.cells.get("prompt", row.cells.get("question"))
    if prompt is None and "messages" in row.cells:
        return values | {"messages": _turns(file, row, "messages")}
    if not isinstance(prompt, str) or not prompt.strip():
        raise file.error("the prompt is missing, empty or not text. Fill it in.", row.where)
    return values | {"prompt": prompt, "history": _turns(file, row, "history")}


def _turns(file: DataFile, row: Row, column: str) -> list[Any]:
    turns = row.cells.get(column) or []
    try:
        turns = json.loads(turns) if isinstance(turns, str) else turns
    except (ValueError, RecursionError):
        turns = None
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise file.error(f'{column} must be a JSON list of {{"role", "content"}}.', row.where)
    if any(len(str(turn.get("content"))) > MAX_PROMPT_CHARACTERS for turn in turns):
        raise file.error("a turn is over the limit of 1 MB. Shorten it.", row.where)
    return turns


def _cell(file: DataFile, row: Row, column: str) -> str:
    value = row.cells.get(column)
    if isinstance(value, dict | list):
        raise file.error(f"{column} must be one value, not a list or an object.", row.where)
    return "" if value is None else str(value).strip()


def _tidy(row: Row) -> Row:
    """Undo what saving a table does to a cell: padding, and the system's line endings."""
    return Row(row.where, {k: re.sub(r"\r\n?", "\n", v).strip() for k, v in row.cells.items()})


def _starts_with_header(text: str) -> bool:
    """Excel's "Unicode Text" and "Tab delimited" formats are tables named .txt."""
    _, line = next(lines(text[:10_000]), (0, ""))
    names = {column_name(cell.strip('"')) for cell in re.split("[\t,;]", line)}
    return "prompt" in names and (len(names) == 1 or bool(names & {"expect", "id", "category"}))
