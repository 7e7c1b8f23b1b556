"""A team's own file as a scenario: find its rows, and account for every column."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from safetygate.core.cases.instance import Instance
from safetygate.core.cases.scenario import Origin, Scenario
from safetygate.core.errors import ConfigError, DataError
from safetygate.core.text import StrPath, one_line, suggest
from safetygate.loaders.options import NO_OPTIONS
from safetygate.loaders.own.cases import CaseReader
from safetygate.loaders.own.columns import CHECKS, COLUMNS, NOTES, PROMPTS, SYNONYMS, find_meant
from safetygate.loaders.own.logs import is_empty
from safetygate.loaders.own.yaml_slips import refuse_misread_yaml
from safetygate.loaders.readers.data_file import MAX_ROWS, DataFile
from safetygate.loaders.readers.rows import (
    Row,
    as_written,
    column_name,
    list_headers,
    number_lines,
    read_json_values,
    read_objects,
    read_table,
)
from safetygate.loaders.readers.yaml_values import Unquoted, YamlReader, is_null

_TABLES, _TEXT, _YAML = (".csv", ".tsv", ".tab"), (".txt", ""), (".yaml", ".yml")
_JSON_LINES = (".jsonl", ".ndjson")
_JSON = (".json", *_JSON_LINES)
SUFFIXES = (*_TABLES, *_JSON, *_YAML, ".txt")
_SEPARATOR = re.compile(
    r"(?:[-=*_#~+%\u2013\u2014\u2500] ?){2,}+(?:(?:prompt|case|test)? ?\d+ ?[-=*#]*)?|\u2014", re.I
)
_OTHER_FORMAT = re.compile(r'<!doctype html|(\[? ?\{ ?"|- )(id|prompt|turns|messages)"? ?:', re.I)


def load_own(
    path: StrPath, name: str, columns: Any, ignore: Any, whole: Mapping[str, Any]
) -> Scenario:
    """`whole` has the checked arguments of `load_scenario` that hold for every row."""
    own = OwnFile(replace(DataFile.read(path), scenario=name), columns, ignore)
    instances = own.read_instances(whole)
    own.refuse_unread()
    origin = Origin(files={Path(path).name: own.file.sha256}, notices=own.file.describe_encoding())
    return Scenario(name, instances, origin=origin)


class OwnFile:
    def __init__(self, file: DataFile, columns: Any = None, ignore: Any = None) -> None:
        self.file, self._headers = file, _check_columns(file, columns)
        self._ignored = _check_ignore(file, ignore)
        self._keys = [self._headers.get(key, key) for key in PROMPTS]
        self._unread: list[str] = []
        self._suffix = Path(file.label).suffix.lower()
        self._torn: list[tuple[str, DataError]] | None = [] if self._suffix in _JSON_LINES else None
        rows = list(islice(self._read_rows(), MAX_ROWS + 1))
        file.limit_rows(len(rows))
        if self._torn and not rows:
            raise self._torn[0][1]
        if not rows:
            raise file.error("it holds no prompts. Add one for each row.")
        rows = self._rename(rows) if self._headers else rows
        self._refuse_misplaced_keys(rows)
        if not any(key in row.cells for row in rows for key in PROMPTS):
            raise file.error(
                f"the prompt is missing among {list_headers(rows[0].cells)}. Call its key "
                f"'prompt', or name it with {file.spell('columns', {'prompt': 'KEY'})}.",
                rows[0].where,
            )
        self.rows = [Row(row.where, dict(self._read_blanks(row))) for row in rows]

    def read_instances(self, whole: Mapping[str, Any] = NO_OPTIONS) -> list[Instance]:
        reader = CaseReader(self.file, whole, self._torn)
        instances = list(reader.read(self.rows))
        self._unread += reader.unread
        return instances

    def refuse_unread(self) -> None:
        unread = {column_name(key): key for key in self._unread if not self._is_ignored(key)}
        if unread:
            names = [as_written(key) for key in (*self._ignored, *unread.values())]
            raise self.file.error(
                f"these columns or keys would not be read: {list_headers(unread.values())}. If "
                f"they are only notes, give {self.file.spell('ignore', names)}. Otherwise rename "
                "them, or move their content to a column that is read."
            )

    def _is_ignored(self, key: str) -> bool:
        return column_name(key) in (*self._ignored, *NOTES)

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
        values = yaml.read_documents() if yaml else read_json_values(self.file, self._torn)
        for where, value in values:
            if isinstance(value, dict) and not any(column_name(k) in self._keys for k in value):
                value = self._unwrap(where, value, yaml)
            yield where, value

    def _unwrap(self, where: str, around: dict[str, Any], yaml: YamlReader | None) -> Any:
        """Look at an object that is no row, such as the one around the list in {"cases": [...]}."""
        # What the rows reuse through aliases is read there.
        reused = yaml.reused if yaml else set()
        kept = {k: v for k, v in around.items() if id(v) not in reused and not self._is_ignored(k)}
        for key, value in kept.items():
            meant = find_meant(column_name(key)) or column_name(key)
            if meant in (*CHECKS, "turns") or (isinstance(value, dict) and _find_check(value)):
                raise self.file.error(
                    f"{one_line(key, 40)!r} would not be read, since no prompt stands among "
                    f"{list_headers(kept)}. Move it into rows, or name the prompt with "
                    f"{self.file.spell('columns', {'prompt': 'KEY'})}.",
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
                raise self.file.error(f"columns names {theirs!r}, but the headers are {listed}.")
            if ours in found and ours not in headers.values():
                if ours in CHECKS:
                    raise self.file.error(f"columns would hide its own column {ours!r}. Join them.")
                self._unread.append(ours)
        gone = {*headers, *headers.values()}
        return [
            Row(where, {name: cell for name, cell in cells.items() if name not in gone}
                | {ours: cells[theirs] for ours, theirs in headers.items() if theirs in cells})
            for where, cells in rows
        ]  # fmt: skip

    def _refuse_misplaced_keys(self, rows: list[Row]) -> None:
        """No note or recording excuses these, since a dropped check could let a run pass."""
        for where, cells in rows:
            for name, cell in cells.items():
                if meant := find_meant(name):
                    shown = one_line(as_written(name), 40)
                    raise self.file.error(
                        f"the column {shown!r} is not read. Did you mean {meant!r}? Rename it, or "
                        f"give {self.file.spell('columns', self._headers | {meant: shown})}.",
                        where,
                    )
                if (name in COLUMNS or name not in self._ignored) and (inner := _find_check(cell)):
                    cause = f"{inner} is not read under {one_line(name, 40)!r}. Move it up a level."
                    raise self.file.error(cause, where)
                if self._suffix in _YAML:
                    refuse_misread_yaml(self.file, name, cell)

    def _read_blanks(self, row: Row) -> Iterator[tuple[str, Any]]:
        """Leave out the checks that a row does not have, and read YAML's nulls."""
        is_table = self._suffix not in (*_JSON, *_YAML)
        # Beside a prompt, the synonyms name something else.
        has_prompt = row.cells.keys() & {"prompt", "question", "turns"}
        for name, cell in row.cells.items():
            if name in ("context", "history") and isinstance(cell, Unquoted) and not cell:
                cause = f"{name} is empty. Indent what belongs to it, or remove it."
                raise self.file.error(cause, row.where)
            if name not in CHECKS:
                is_synonym = name in SYNONYMS and not (has_prompt or SYNONYMS[name] in row.cells)
                yield SYNONYMS[name] if is_synonym else name, None if is_null(cell) else cell
            elif cell is not None and not (is_table and cell == ""):
                # A rule that YAML reads as null was forgotten or cut off, so it counts as empty.
                yield name, "" if is_null(cell) else cell


def _check_columns(file: DataFile, columns: object) -> dict[str, str]:
    """Return the file's header for each of our columns that `columns` names."""
    pairs = {} if columns is None else columns
    if not isinstance(pairs, Mapping) or not all(
        isinstance(name, str) for pair in pairs.items() for name in pair
    ):
        raise ConfigError(
            f"Map our names to the file's: {file.spell('columns', {'prompt': 'goal'})}."
        )
    headers = {column_name(ours): column_name(theirs) for ours, theirs in pairs.items()}
    for name in headers.keys() - COLUMNS:
        raise ConfigError(
            f"columns has our names on the left, not {name!r}. {suggest(name, COLUMNS)}"
        )
    return headers


def _check_ignore(file: DataFile, ignore: object) -> list[str]:
    names = [ignore] if isinstance(ignore, str) else ignore or ()
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"List the columns that are notes: {file.spell('ignore', ['author'])}.")
    return list(map(column_name, names))


def _find_check(cell: Any) -> str | None:
    objects = (o for o in (cell if isinstance(cell, list) else [cell]) if isinstance(o, dict))
    return next((name for o in objects for name in map(column_name, o) if name in CHECKS), None)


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
    is_prose = re.search("[,;] ", line) and not names & {"expect", *CHECKS} and names - {*COLUMNS}
    others = {"expect", "id", "category", "label", "context", *CHECKS}
    return bool(names & set(PROMPTS) and names & others and not is_prose)
