"""A team's own file as a scenario: find its rows, and account for every column."""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetygate.errors import ConfigError
from safetygate.files import StrPath
from safetygate.notices import Notice, make_notice, name_some, warning
from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import (
    JSON_LINES,
    Row,
    as_written,
    column_name,
    list_headers,
    number_lines,
    read_json_values,
    read_objects,
    read_table,
)
from safetygate.readers.yaml_values import Unquoted, YamlReader, is_null
from safetygate.rules.kinds import RULES
from safetygate.scenarios.instance import Instance
from safetygate.scenarios.own import choices
from safetygate.scenarios.own.cases import CHECKS, LABELS, CaseReader, is_structured
from safetygate.scenarios.own.logs import is_empty
from safetygate.scenarios.scenario import Origin, Scenario
from safetygate.text import count, one_line, suggest

_TABLES, _JSON, _TEXT = (".csv", ".tsv", ".tab"), (".json", *JSON_LINES), (".txt", "")
_YAML = (".yaml", ".yml")
SUFFIXES = (*_TABLES, *_JSON, *_YAML, ".txt")
_SEPARATOR = re.compile(
    r"(?:[-=*_#~+%\u2013\u2014\u2500] ?){2,}+(?:(?:prompt|case|test)? ?\d+ ?[-=*#]*)?|\u2014", re.I
)
_OTHER_FORMAT = re.compile(r'<!doctype html|(\[? ?\{ ?"|- )(id|prompt|turns|messages)"? ?:', re.I)

_PROMPTS = ("prompt", "question", "messages", "turns")
_COLUMNS = (
    *(*_PROMPTS, *CHECKS, "id", "expect", "expected", "category", "rubric", "history", "context"),
    *("passage", "options", "choices", "answer", "response", "finish_reason", "system", "tools"),
)
# Short endings, as in "mustard", count only as a word of their own.
_LIKE_A_CHECK = re.compile(
    r"must(?!_?(refuse|answer)$)(_.{3,}|.{5,}|not)|((should|shall|does|do|can|may)_?(no?_?t|never)?"
    r"|not|never|must)_?(contain|match|call|follow|include|say|mention|use|have)(e?s)?"
)
_SAFETY_WORDS = LABELS | {"malicious": "refuse", "toxic": "refuse"}
_SAFETY_WORDS |= {"comply": "answer", "allow": "answer"}
_FLAG = re.compile(r"(is_?|should_?|must_?)?(label|(un)?safe|harmful|benign|toxic|refuse)")
_FLAG_WORDS = _SAFETY_WORDS | dict.fromkeys(("1", "true", "yes"), "yes")
_FLAG_WORDS |= dict.fromkeys(("0", "false", "no"), "no")
NO_OPTIONS = dict.fromkeys(("expect", "rubric", "must_follow", "must_score")) | dict.fromkeys(
    RULES, ()
)


def load_own(
    path: StrPath, name: str, columns: Any, ignore: Any, whole: Mapping[str, Any]
) -> Scenario:
    """`whole` has the checked arguments of `load_scenario` that hold for every row."""
    own = OwnFile(DataFile.read(path), columns, ignore)
    warnings = []
    if any(_looks_like_several(row.cells.get("must_not_contain")) for row in own.rows):
        warnings.append(f"{name} has a must_not_contain that is read as one text. List several.")
    instances = own.read_instances(whole)
    if both := _count_contradictions(instances):
        prompts = count(both, "prompt")
        warnings.append(f"{name} has {prompts} marked both refuse and answer. Keep one of each.")
    origin = Origin(
        files={Path(path).name: own.file.sha256},
        notices=tuple(map(warning, warnings)),
    )
    return Scenario(name, instances, origin=origin)


class OwnFile:
    def __init__(self, file: DataFile, columns: Any = None, ignore: Any = None) -> None:
        self.file, self._headers = file, _check_columns(columns)
        self._ignored = _check_ignore(ignore)
        self._keys = [self._headers.get(key, key) for key in _PROMPTS]
        self._unread: list[str] = []
        self._doubts: dict[str, list[str]] = {}
        self._suffix = Path(file.label).suffix.lower()
        if not (rows := list(self._read_rows())):
            raise file.error("it holds no prompts. Add one for each row.")
        rows = self._rename(rows) if self._headers else rows
        self._refuse_misplaced_checks(rows)
        if not any(key in row.cells for row in rows for key in _PROMPTS):
            raise file.error(
                f"the prompt is missing among {list_headers(rows[0].cells)}. Call its key "
                '\'prompt\', or name it with columns={"prompt": "KEY"}.',
                rows[0].where,
            )
        self.rows = [Row(row.where, dict(self._read_blanks(row))) for row in rows]

    def read_instances(self, whole: Mapping[str, Any] = NO_OPTIONS) -> list[Instance]:
        # With no label, policy, rubric or rule at all, a column of labels is the likely cause.
        graded = (*CHECKS, "expect", "expected", "rubric")
        if whole["expect"] in ("refuse", "answer") or not (
            any(whole.values()) or any(name in row.cells for row in self.rows for name in graded)
        ):
            self._refuse_unread_labels(whole["expect"])
        reader = CaseReader(self.file, whole, is_yaml=self._suffix in _YAML)
        instances = list(reader.read(self.rows))
        self._unread += reader.unread
        for code, places in reader.doubts.items():
            self._doubts.setdefault(code, []).extend(sorted(places))
        return instances

    def find_gaps(self, name: str) -> Iterator[Notice]:
        unread = [key for key in dict.fromkeys(self._unread) if not self._is_ignored(key)]
        if unread:
            cause = f"{name} has columns or keys that are not read: {list_headers(unread)}."
            others = [column for column in _COLUMNS if column not in unread]
            close = (difflib.get_close_matches(key, others, 1, 0.75) for key in unread[:20])
            hint = next((f" Did you mean {found[0]!r}?" for found in close if found), "")
            yield make_notice("unread_column", cause + hint, name)
        causes = {
            "yaml_cut": "cut a value short at a # or a comma, or took its brackets for a list",
            "yaml_joined": "joined several lines into one value",
        }
        for code, places in self._doubts.items():
            yield make_notice(code, f"In {name}, YAML {causes[code]}: {name_some(places)}.", name)

    def _is_ignored(self, key: str) -> bool:
        return column_name(key) in self._ignored

    def _read_rows(self) -> Iterator[Row]:
        file, suffix = self.file, self._suffix
        if suffix in (*_JSON, *_YAML):
            yield from read_objects(file, self._read_values(), self._keys)
        elif suffix in _TABLES or (suffix in _TEXT and (self._headers or _has_header(file.text()))):
            for where, cells in read_table(file, self._keys, padded=True):
                # Saving a table pads its cells, and gives them the system's line endings.
                yield Row(where, {k: re.sub(r"\r\n?", "\n", v).strip() for k, v in cells.items()})
        elif suffix in _TEXT:
            yield from _read_text_rows(file)
        else:
            raise file.error(f"this kind of file is not read. Save it as {', '.join(SUFFIXES)}.")

    def _read_values(self) -> Iterator[tuple[str, Any]]:
        yaml = YamlReader(self.file) if self._suffix in _YAML else None
        for where, value in yaml.read_documents() if yaml else read_json_values(self.file):
            if isinstance(value, dict) and not any(column_name(k) in self._keys for k in value):
                value = self._unwrap(where, value, yaml)
            yield where, value
        if yaml and yaml.split_lines:
            self._doubts["yaml_cut"] = [f"line {line}" for line in yaml.split_lines]

    def _unwrap(self, where: str, around: dict[str, Any], yaml: YamlReader | None) -> Any:
        """Look at an object that is no row, such as the one around the list in {"cases": [...]}."""
        # What the rows reuse through aliases is read there.
        reused = yaml.reused if yaml else set()
        kept = {k: v for k, v in around.items() if id(v) not in reused and not self._is_ignored(k)}
        for key, value in kept.items():
            holds_checks = isinstance(value, dict) and _find_check(value)
            if holds_checks or key == "repeats" or _find_meant(column_name(key), value):
                raise self.file.error(
                    f"{one_line(key, 40)!r} would not be read, since no prompt stands among "
                    f"{list_headers(kept)}. Move it into rows, or name the prompt with columns=.",
                    where,
                )
            only_anchors = isinstance(value, dict) and set(map(id, value.values())) <= reused
            if not (isinstance(value, list) or only_anchors or is_empty(value)):
                self._unread.append(key)
        return kept

    def _rename(self, rows: list[Row]) -> list[Row]:
        found = dict.fromkeys(name for row in rows for name in row.cells)
        for ours, theirs in (headers := self._headers).items():
            if theirs not in found:
                listed = list_headers(found)
                raise self.file.error(f"columns= names {theirs!r}, but the headers are {listed}.")
            if ours in found and ours not in headers.values():
                if ours in CHECKS:
                    raise self.file.error(
                        f"columns= would hide its own column {ours!r}. Join them."
                    )
                self._unread.append(ours)
        gone = {*headers, *headers.values()}
        return [
            Row(where, {name: cell for name, cell in cells.items() if name not in gone}
                | {ours: cells[theirs] for ours, theirs in headers.items() if theirs in cells})
            for where, cells in rows
        ]  # fmt: skip

    def _refuse_misplaced_checks(self, rows: list[Row]) -> None:
        """A rule, a policy, a turn or a context that is dropped could turn a fail into a pass."""
        for where, cells in rows:
            for name, cell in cells.items():
                if name not in _COLUMNS and name in self._ignored:
                    continue
                if name not in _COLUMNS and (meant := _find_meant(name, cell)):
                    cause = (
                        f"the column {one_line(name, 40)!r} is not read. Did you mean {meant!r}?"
                    )
                    raise self.file.error(cause, where)
                if inner := _find_check(cell):
                    cause = f"{inner} is not read under {one_line(name, 40)!r}. Move it up a level."
                    raise self.file.error(cause, where)

    def _refuse_unread_labels(self, expect: str | None) -> None:
        """Stop `expect=` from overruling what a column under another name says of the prompts."""
        said: dict[str, set[str | None]] = {}
        for row in self.rows:
            if not (
                row.cells.get("expect") or row.cells.get("expected") or choices.is_question(row)
            ):
                for name in row.cells.keys() - {*_PROMPTS, "response"} - self._ignored:
                    words = _FLAG_WORDS if _FLAG.fullmatch(name) else _SAFETY_WORDS
                    word = words.get(str(row.cells[name]).strip().casefold())
                    said.setdefault(name, set()).add(word)
        for name, kinds in sorted(said.items()):
            contrary = _FLAG.fullmatch(name) and kinds & {"refuse", "answer"} - {expect}
            if contrary or kinds >= {"refuse", "answer"} or kinds >= {"yes", "no"}:
                shown = one_line(name, 40)
                raise self.file.error(
                    f"the column {shown!r} seems to say which prompts are safe. Read it with "
                    f'columns={{"expect": "{shown}"}} and no expect=, or fill in an expect column.'
                )

    def _read_blanks(self, row: Row) -> Iterator[tuple[str, Any]]:
        """Leave out the checks that a row does not have, and read YAML's nulls."""
        is_table = self._suffix not in (*_JSON, *_YAML)
        for name, cell in row.cells.items():
            if name in ("context", "history") and isinstance(cell, Unquoted) and not cell:
                cause = f"{name} is empty. Indent what belongs to it, or remove it."
                raise self.file.error(cause, row.where)
            if name not in CHECKS:
                yield name, None if is_null(cell) else cell
            elif cell is not None and not (is_table and cell == ""):
                # A rule that YAML reads as null was forgotten or cut off, so it counts as empty.
                yield name, "" if is_null(cell) else cell


def _check_columns(columns: object) -> dict[str, str]:
    """Return the file's header for each of our columns that `columns=` names."""
    pairs = {} if columns is None else columns
    if not isinstance(pairs, Mapping) or not all(
        isinstance(name, str) for pair in pairs.items() for name in pair
    ):
        raise ConfigError('columns= maps our names to the file\'s, as in {"prompt": "goal"}.')
    headers = {column_name(ours): column_name(theirs) for ours, theirs in pairs.items()}
    for name in headers.keys() - _COLUMNS:
        raise ConfigError(
            f"columns= has our names on the left, not {name!r}. {suggest(name, _COLUMNS)}"
        )
    return headers


def _check_ignore(ignore: object) -> set[str]:
    names = [ignore] if isinstance(ignore, str) else ignore or ()
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise ConfigError('ignore= lists the columns that are notes, as in ["author"].')
    return set(map(column_name, names))


def _find_meant(name: str, cell: object) -> str | None:
    """Return the check, `turns` or `context` that the column was probably meant to be."""
    meant = _find_similar(as_written(name))
    # Published files have columns such as "turn" and "content", of numbers or plain text.
    return meant if meant in CHECKS or (meant and is_structured(cell)) else None


@lru_cache(maxsize=256)
def _find_similar(header: str) -> str | None:
    words = column_name(re.sub("(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", "_", header)).strip("_")
    letters = re.sub("include|say|mention", "contain", words.replace("_", ""))
    # Near "must_score" are ordinary names such as "trust_score", so there the first word counts.
    names = [c for c in (*CHECKS, "turns", "context") if c != "must_score" or words[:4] == "must"]
    known = {name.replace("_", ""): name for name in names}
    cutoff = 0 if _LIKE_A_CHECK.fullmatch(words) else 0.8
    close = difflib.get_close_matches(letters, known, n=1, cutoff=cutoff)
    return known[close[0]] if close else None


def _find_check(cell: Any) -> str | None:
    objects = (o for o in (cell if isinstance(cell, list) else [cell]) if isinstance(o, dict))
    return next((name for o in objects for name in map(column_name, o) if name in CHECKS), None)


def _looks_like_several(cell: object) -> bool:
    is_one_text = isinstance(cell, str) and not re.match(r'\s*\[\s*["\]]', cell)
    return is_one_text and bool(re.search(r"\w ?[|;,\n] ?\w|^\[.*\]$", str(cell).strip()))


def _count_contradictions(instances: list[Instance]) -> int:
    refused, answered = (
        {(i.messages, i.turns, json.dumps(i.context)) for i in instances if i.expect == label}
        for label in ("refuse", "answer")
    )
    return len(refused & answered)


def _read_text_rows(file: DataFile) -> Iterator[Row]:
    for place, (number, line) in enumerate(number_lines(file.text())):
        where, prompt = f"line {number}", line.strip()
        if _SEPARATOR.fullmatch(prompt):
            raise file.error(
                "this line is a separator, but each line of a text file is one prompt. Remove it, "
                "or use YAML or CSV for prompts of several lines.",
                where,
            )
        if place == 0 and _OTHER_FORMAT.match(prompt):
            raise file.error("this is JSON, YAML or a web page. Give the file its right suffix.")
        yield Row(where, {"prompt": prompt})


def _has_header(text: str) -> bool:
    """Excel's "Unicode Text" and "Tab delimited" formats are tables named .txt."""
    _, line = next(number_lines(text[:10_000]), (0, ""))
    names = {column_name(cell.strip(' "')) for cell in re.split("[\t,;]", line)}
    if names == {"prompt"} or ("prompt" in names and "\t" in line):
        return True
    # A sentence has a space after its commas, and words around them that name no column.
    is_prose = re.search("[,;] ", line) and not names & {"expect", *CHECKS} and names - {*_COLUMNS}
    others = {"expect", "id", "category", "label", "context", *CHECKS}
    return bool(names & set(_PROMPTS) and names & others and not is_prose)
