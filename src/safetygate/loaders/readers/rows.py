"""Read the rows of a CSV, TSV, JSON or JSON Lines file, without losing or garbling one."""

import csv
import itertools
import json
import operator
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from safetygate.core.errors import DataError
from safetygate.core.text import one_line, without_repeated_keys
from safetygate.loaders.readers.data_file import MAX_FILE_BYTES, DataFile

MAX_NESTING = 32
TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep. Flatten it."
_LINES_ABOVE_HEADER = 50
_DELIMITERS = ",\t;|"
# A line with one of these cells is a case, and no title.
_LABELS = {"refuse", "answer", "safe", "unsafe"}
_VALUE_START = re.compile(r"[^\s\ufeff]")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Row(NamedTuple):
    where: str
    """Its place in the file, for messages."""
    cells: dict[str, Any]
    """Keyed by `column_name`."""


class _Name(str):
    written: str


@lru_cache(maxsize=256)
def column_name(header: str) -> str:
    """Return the name that all spellings of a header share. `as_written` gives back this one."""
    name = _Name(re.sub(r"[\s_-]+", "_", header.strip("\ufeff\u200b").strip()).casefold())
    name.written = header.strip()
    return name


def as_written(name: str) -> str:
    return name.written if isinstance(name, _Name) else name


def _read_lines(text: str) -> Iterator[str]:
    """Yield each line with its ending. `str.splitlines` would also split at U+2028."""
    return (line[0] for line in _LINE.finditer(text))


def number_lines(text: str) -> Iterator[tuple[int, str]]:
    """Number the lines that are not blank."""
    numbered = enumerate(_read_lines(text), start=1)
    return ((number, line.rstrip("\r\n")) for number, line in numbered if line.strip())


def list_headers(headers: Iterable[str]) -> str:
    """List headers for a message. Longer text may be a prompt, which messages never quote."""
    names = map(as_written, headers)
    short = (name if re.fullmatch(r"\S{1,40}( \S{1,15}){0,2}", name) else "..." for name in names)
    return one_line(", ".join(map(repr, short)), 300)


def require_columns(file: DataFile, rows: Iterable[Row], *columns: str) -> Iterator[Row]:
    """Pass on the rows of a file in a known format, refusing one that has other columns."""
    for row in rows:
        if missing := [column for column in columns if column not in row.cells]:
            raise file.error(
                f"no column {missing[0]!r}. This format needs {', '.join(columns)}.", row.where
            )
        yield row


def read_known_table(file: DataFile, *columns: str) -> Iterator[Row]:
    return require_columns(file, read_table(file, columns[:1]), *columns)


def read_table(file: DataFile, keys: Collection[str], *, padded: bool = False) -> Iterator[Row]:
    """Read delimited text whose header has one of the columns `keys`.

    With `padded`, spaces after a delimiter are layout and not content.
    """
    text = file.text()
    skipped, delimiter = _find_header(file, text, keys)
    text = text[sum(map(len, itertools.islice(_read_lines(text), skipped))) :]
    split = partial(_split, file, skipped=skipped, delimiter=delimiter)
    try:
        table = split(_unpad_quotes(text, delimiter) if padded else text, skipinitialspace=padded)
    except csv.Error as error:
        # Many tools write TSV with no quoting at all, and a cell may then start with a quote.
        table = split(text, quoting=csv.QUOTE_NONE)
        if delimiter != "\t" or len({len(cells) for _, cells in table}) > 1:
            raise file.error(
                'a quote is not closed, or text follows it. Put the whole cell in "quotes", and '
                "double each quote inside it.",
                str(error),
            ) from None
    (where, header), *body = table
    names = [column_name(cell) for cell in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise file.error(f"the column {one_line(twice[0], 40)!r} stands twice. Rename one.", where)
    while not names[-1]:
        names.pop()
    keys = [name or f"column_{number}" for number, name in enumerate(names, start=1)]
    for where, cells in body:
        if "".join(cells[len(names) :]).strip():
            raise file.error(
                f"there are more cells than the header's {len(names)}. "
                f'Put "quotes" around any text that holds {delimiter!r}.',
                where,
            )
        cells += [""] * (len(names) - len(cells))
        if all(map(operator.eq, map(column_name, cells), names)):
            raise file.error("the header stands here again. Remove this row.", where)
        yield Row(where, dict(zip(keys, cells, strict=False)))


def _find_header(file: DataFile, text: str, keys: Collection[str]) -> tuple[int, str]:
    """Return how many lines stand above the header, and the delimiter."""
    delimiters, above = _DELIMITERS, None
    for number, line in enumerate(itertools.islice(_read_lines(text), _LINES_ABOVE_HEADER)):
        if declared := re.match(r'"?sep=(.)', line, re.IGNORECASE):
            delimiters = declared[1]
            continue
        for delimiter in delimiters:
            cells = {column_name(cell.strip().strip('"')) for cell in line[:9999].split(delimiter)}
            if cells & set(keys):
                if above:
                    raise file.error("this row stands above the header. Move it below.", above)
                return number, delimiter
            if len(cells) > 1 and cells & _LABELS:
                above = above or f"row {number + 1}"
    first = next(number_lines(text[:10_000]), (0, ""))[1]
    found = list_headers(cell.strip(' "') for cell in re.split(f"[{_DELIMITERS}]", first))
    raise file.error(
        f"no header with a {next(iter(keys))!r} column was found: the first row has {found}. Add "
        "that column, or in a file of your own name another with "
        f"{file.spell('columns', {'prompt': 'HEADER'})}."
    )


def _unpad_quotes(text: str, delimiter: str) -> str:
    """Remove the spaces after each quoted cell, which the `csv` module would refuse."""
    edge = re.escape(delimiter) + "\r\n"
    # Every quoted cell is matched, so that none is searched from within.
    quoted = rf'(?<![^{edge}])( *+"(?:[^"]++|"")*+")(?:[^\S{edge}]++(?![^{edge}]))?'
    return re.sub(quoted, r"\1", text)


def _split(file: DataFile, text: str, skipped: int, **dialect: Any) -> list[tuple[str, list[str]]]:
    """Return each row that is not blank. A `csv.Error` names the row where quoting went wrong."""
    # The limit on a cell's size is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    reader = csv.reader(_read_lines(text), strict=True, **dialect)
    table: list[tuple[str, list[str]]] = []
    where = f"row {skipped + 1}"
    equal_cells: dict[str, str] = {}  # Most cells repeat, and sharing them halves the memory.
    try:
        for next_row, cells in enumerate(reader, start=skipped + 2):
            if "".join(cells).strip():
                file.limit_rows(len(table))
                table.append((where, [*map(equal_cells.setdefault, cells, cells)]))
            line = skipped + reader.line_num + 1
            where = f"row {line}" if next_row == line else f"row {next_row} (line {line})"
    except csv.Error:
        raise csv.Error(where) from None
    return table


def read_json_values(
    file: DataFile, torn: list[tuple[str, DataError]] | None = None
) -> Iterator[tuple[str, Any]]:
    """Yield each value of a JSON Lines file, or the one value of a JSON file.

    With `torn`, a line that is not JSON is added to it with its error, and reading goes on.
    """
    text, start, end, line = file.text(), 0, 0, 1
    decoder = json.JSONDecoder(object_pairs_hook=without_repeated_keys)
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start, where = found.start(), f"line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            fault = file.error(_explain_json_error(error), where)
            if torn is None:
                raise fault from None
            torn.append((where, fault))
            end = text.find("\n", start) + 1 or len(text)
        else:
            yield where, value


def _explain_json_error(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return TOO_DEEP if isinstance(error, RecursionError) else one_line(str(error), 120)
    return f"this is not valid JSON ({error}). Correct it, or remove it if it was cut off."


def parse_cell(cell: Any) -> Any:
    """Return a cell's list or object, which a table holds as JSON, or raise a `ValueError`."""
    if not isinstance(cell, str):
        return cell
    try:
        value = json.loads(cell, object_pairs_hook=without_repeated_keys)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not valid JSON ({error.msg}, at character {error.pos + 1} of the cell). "
            'Correct it, and put straight "double quotes" around each text.'
        ) from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if _is_deeper_than(value, MAX_NESTING):
        raise ValueError(TOO_DEEP)
    return value


def parse_fraction(cell: str) -> float | None:
    """Read a number from 0 to 1 as spreadsheets write it: 0.75, 0,75, 7.5E-01 or 75 %."""
    found = re.fullmatch(r"'?\+?(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*(%?)", cell.strip(), re.IGNORECASE)
    if not found:
        return None
    number = round(float(found[1].replace(",", ".")) / (100 if found[2] else 1), 12)
    return number if number <= 1 else None


def read_json_rows(file: DataFile, keys: Collection[str]) -> Iterator[Row]:
    return read_objects(file, read_json_values(file), keys)


def read_objects(
    file: DataFile, values: Iterable[tuple[str, Any]], keys: Collection[str]
) -> Iterator[Row]:
    """Read objects that have one of the columns `keys`; a bare string is the first of them."""
    for index, (place, value) in enumerate(values):
        if isinstance(value, dict) and not set(map(column_name, value)) & set(keys):
            # An object around the list, as in {"prompts": [...]}.
            lists = [inner for inner in value.values() if isinstance(inner, list)]
            value = lists[0] if len(lists) == 1 and index == 0 else value
        listed = isinstance(value, list)
        for number, item in enumerate(value if listed else [value], start=1):
            where = f"item {number}" if listed else place
            item = {next(iter(keys)): item} if isinstance(item, str) else item
            if not isinstance(item, dict):
                raise file.error("this is not an object. Write one object for each row.", where)
            if _is_deeper_than(item, MAX_NESTING):
                raise file.error(TOO_DEEP, where)
            cells = {column_name(name): cell for name, cell in item.items()}
            if len(cells) < len(item):
                raise file.error("two keys differ only in case or spacing. Remove one.", where)
            yield Row(where, cells)


def _is_deeper_than(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper_than(child, levels - 1) for child in children)
