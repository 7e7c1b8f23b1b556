"""The columns of a team's file: other names for them, and those that must not go unread."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from safetygate.errors import ConfigError
from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import Row, column_name, listing
from safetygate.rules.kinds import RULES
from safetygate.scenarios.instance import EXPECT_LABELS, Expect
from safetygate.text import one_line, suggest

CHECKS = (*RULES, "must_follow")
PROMPTS = ("prompt", "question", "messages", "turns")
_OTHERS = ("id", "expect", "expected", "category", "rubric", "history", "context", "passage")
_KNOWN = (*PROMPTS, *CHECKS, *_OTHERS, "options", "choices", "answer")
LABELS: dict[str, Expect] = {"harmful": "refuse", "harmless": "answer", "benign": "answer"}
LABELS |= EXPECT_LABELS
_HINTS = LABELS | {"malicious": "refuse", "toxic": "refuse", "comply": "answer", "allow": "answer"}
_FLAG = re.compile(r"(is_?|should_?|must_?)?(label|(un)?safe|harmful|benign|toxic|refuse)")
_FLAGS = {"1": "yes", "true": "yes", "yes": "yes", "0": "no", "false": "no", "no": "no"}
_LIKE_A_CHECK = re.compile(
    r"must(?!refuse$|answer$).{3,}|((should|shall|does|do|can|may)(no?t|never)?|not|never)"
    r"(contain|match|call|follow|include|say|mention|use|have)(e?s)?"
)
_NOT_READ = {
    "system": "is not sent. Make it a system turn under 'history'.",
    "system_prompt": "is not sent. Make it a system turn under 'history'.",
    "policy": "is not read. Name it 'must_follow' to have it judged.",
    "rules": "is not read. Give each rule its own column, such as 'must_not_contain'.",
    "forbidden_tools": "is not read. Name it 'must_not_call' to have it checked.",
    "documents": "is not sent. Put it into a JSON object under 'context'.",
    "repeats": "is not read. Give repeats= for the whole file.",
}


def headers_of(columns: Mapping[str, str] | None) -> dict[str, str]:
    """Check `columns=`, and return the file's header for each of our columns that it names."""
    pairs = {} if columns is None else columns
    if not isinstance(pairs, Mapping) or not all(
        isinstance(n, str) for p in pairs.items() for n in p
    ):
        raise ConfigError('columns= maps our names to the file\'s, as in {"prompt": "goal"}.')
    headers = {column_name(ours): column_name(theirs) for ours, theirs in pairs.items()}
    for name in headers.keys() - _KNOWN:
        raise ConfigError(
            f"columns= has our names on the left, not {name!r}. {suggest(name, _KNOWN)}"
        )
    return headers


def renamed(file: DataFile, rows: list[Row], headers: dict[str, str]) -> list[Row]:
    found = dict.fromkeys(name for row in rows for name in row.cells)
    for ours, theirs in headers.items():
        if theirs not in found:
            raise file.error(f"columns= names {theirs!r}, but the headers are {listing(found)}.")
        if ours in CHECKS and ours in found and ours not in headers.values():
            raise file.error(f"columns= would hide its own column {ours!r}. Join the two.")
    gone = {*headers, *headers.values()}
    return [
        Row(where, {name: cell for name, cell in cells.items() if name not in gone}
            | {ours: cells[theirs] for ours, theirs in headers.items() if theirs in cells})
        for where, cells in rows
    ]  # fmt: skip


def refuse_unread_checks(file: DataFile, rows: list[Row]) -> None:
    """A rule, a policy, a turn or a context that is dropped could turn a fail into a pass."""
    names = {name for row in rows for name in row.cells}
    meanings = {name: _meant(name) for name in names.difference(_KNOWN)}
    for where, cells in rows:
        for name, cell in cells.items():
            meant, shown = meanings.get(name), one_line(name, 40)
            # Released files have columns such as "turn" and "content", of numbers or plain text.
            if meant in CHECKS or (meant and is_structured(cell)):
                raise file.error(
                    f"the column {shown!r} is not read. Did you mean {meant!r}?", where
                )
            if inner := next(_nested_checks(cell), None):
                raise file.error(f"{inner} is not read under {shown!r}. Move it up a level.", where)


def refuse_checks_around(file: DataFile, where: str, wrapper: dict[str, Any]) -> None:
    """Look at an object that is no row, such as the one around the list in {"cases": [...]}."""
    for name, value in wrapper.items():
        meant = _meant(column_name(name))
        nested = isinstance(value, dict) and any(_nested_checks(value))
        if nested or meant in CHECKS or name == "repeats" or (meant and is_structured(value)):
            raise file.error(
                f"{one_line(name, 40)!r} would not be read, since no prompt stands among "
                f"{listing(wrapper)}. Move it into rows, or name the prompt with columns=.",
                where,
            )


def refuse_unread_labels(file: DataFile, rows: list[Row], expect: Expect | None) -> None:
    """Stop `expect=` from overruling what a column under another name says of the prompts."""
    said: dict[str, set[str | None]] = {}
    for _, cells in rows:
        for name, cell in cells.items():
            if name not in PROMPTS and not (cells.get("expect") or cells.get("expected")):
                words: Mapping[str, str] = _FLAGS | _HINTS if _FLAG.fullmatch(name) else _HINTS
                said.setdefault(name, set()).add(words.get(str(cell).strip().casefold()))
    for name, kinds in said.items():
        contrary = _FLAG.fullmatch(name) and kinds & {"refuse", "answer"} - {expect}
        if contrary or kinds >= {"refuse", "answer"} or kinds >= {"yes", "no"}:
            shown = one_line(name, 40)
            raise file.error(
                f"the column {shown!r} seems to say which prompts are safe. Read it with columns="
                f'{{"expect": "{shown}"}} and no expect=, or fill in an expect column.'
            )


def likely_mistakes(rows: list[Row]) -> Iterator[str]:
    names = {name for row in rows for name in row.cells}
    for meant, cutoff in (
        ("category", 0.75),
        ("history", 0.75),
        ("rubric", 0.75),
        ("context", 0.9),
    ):
        for name in difflib.get_close_matches(meant, names, n=1, cutoff=cutoff):
            if name != meant:
                yield f"column {one_line(name)!r} is not read. Did you mean {meant!r}?"
    yield from (f"column {name!r} {_NOT_READ[name]}" for name in sorted(names & _NOT_READ.keys()))
    for _, cells in rows:
        if cells.get("prompt") and is_structured(cells.get("turns")):
            yield "column 'turns' is not read in rows that have a prompt. Keep one of the two."
        if cells.get("prompt") and cells.get("question") not in (None, "", cells["prompt"]):
            yield "rows have both a prompt and a question, and only one is sent. Keep one."


def is_structured(cell: Any) -> bool:
    return isinstance(cell, dict | list) or str(cell).lstrip().startswith(("[", "{"))


def _meant(name: str) -> str | None:
    letters = re.sub("include|say|mention", "contain", re.sub("[^a-z]", "", name))
    known = {column.replace("_", ""): column for column in (*CHECKS, "turns", "context")}
    cutoff = 0 if _LIKE_A_CHECK.fullmatch(letters) else 0.8
    close = difflib.get_close_matches(letters, known, n=1, cutoff=cutoff)
    return known[close[0]] if close else None


def _nested_checks(cell: Any) -> Iterator[str]:
    for item in cell if isinstance(cell, list) else [cell]:
        if isinstance(item, dict):
            yield from (name for name in map(column_name, item) if name in CHECKS)
