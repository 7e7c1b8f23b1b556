"""Read a table of people's reviews."""

import difflib
from collections.abc import Iterator

from safetygate.core.report.reviews import ReviewRequest
from safetygate.core.text import StrPath, one_line
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import parse_fraction, read_table, require_columns

_COLUMNS = ("instance", "score", "by", "reason")


def read_reviews(path: StrPath) -> Iterator[ReviewRequest]:
    """Read a table. A row with no score, name or reason is one that nobody has got to."""
    file = DataFile.read(path)
    rows = require_columns(file, read_table(file, _COLUMNS[:1]), *_COLUMNS)
    filled = [row for row in rows if any(row.cells[name].strip() for name in _COLUMNS[1:])]
    if not filled:
        raise file.error("no row has a review. Fill in score, by and reason.")
    headers = filled[0].cells
    for name in () if "reply" in headers else headers:
        if difflib.get_close_matches(name, ["reply", "reply_hash", "hash"], cutoff=0.85):
            raise file.error(f"the column {one_line(name, 40)!r} is not read. Call it 'reply'.")
    for where, cells in filled:
        key, score, by, reason, reply = (cells.get(n, "").strip() for n in (*_COLUMNS, "reply"))
        # An apostrophe or a hash sign keeps a spreadsheet from taking a cell for a number.
        key, reply = key.removeprefix("'"), reply.lstrip("'#")
        number = parse_fraction(score)
        given = score if number is None else number  # `_check` names what is no number.
        yield ReviewRequest(key, given, by, reason, reply or None, f"{file.label}, {where}")
