"""Turn a file into text, whichever way it was saved."""

import contextlib
import gzip
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from safetygate.core.errors import ConfigError, DataError
from safetygate.core.spelling import spell_for_scenario
from safetygate.core.text import StrPath

MAX_FILE_BYTES = 200_000_000
MAX_LINES = 5_000_000
MAX_ROWS = 1_000_000

# With more code pages to choose from, chardet misreads short files in Windows-1252.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Any bytes pass for Windows-1252. These are UTF-8, or a whole word of another code page.
_NOT_WESTERN = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}|[\x80-\xff]{4}")
# A prompt may hold control characters, which chardet would take as the sign of a binary file.
_CONTROLS_AS_SPACES = bytes.maketrans(bytes(range(1, 32)), b" " * 31)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or zip archive",
    b"\xd0\xcf\x11\xe0": "an Office file",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
    b"PAR1": "a Parquet file",
}

_POINTERS = ("version https://git-lfs.", "version https://hawser.", "/annex/objects/")


@dataclass(frozen=True)
class DataFile:
    label: str
    """The path or URL, for messages."""
    data: bytes
    encoding: str | None = None
    """Given where it is known, as for a pinned download."""
    scenario: str | None = None
    """The name of the scenario that it holds, if that is not its own."""

    @classmethod
    def read(cls, path: StrPath) -> "DataFile":
        return cls(str(path), read_bytes(path))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def error(self, cause: str, row: str | None = None) -> DataError:
        return DataError(f"{self.label}{f', {row}' if row else ''}: {cause}")

    def spell(self, option: str, value: object) -> str:
        """Write an option of this file's scenario, for a remedy."""
        return spell_for_scenario(self.scenario or Path(self.label).stem, option, value)

    def limit_rows(self, count: int) -> None:
        if count > MAX_ROWS:
            raise self.error(f"it is over the limit of {MAX_ROWS:,} rows. Split it.")

    @contextlib.contextmanager
    def blame(self, row: str) -> Iterator[None]:
        """Name this file and the row in the error of a value that makes no instance."""
        try:
            yield
        except ConfigError as error:
            raise self.error(str(error).removeprefix("Instance: "), row) from None
        except (AttributeError, LookupError, RecursionError, SyntaxError, TypeError, ValueError):
            raise self.error("a value is not in the upstream format. Correct it.", row) from None

    def text(self) -> str:
        data = self._unzip()
        for start, kind in _OTHER_FORMATS.items():
            if data.startswith(start):
                raise self.error(f"this is {kind}. Save it as CSV UTF-8 or as plain text.")
        # Parsed, a short line or a small JSON object takes many times its size in memory.
        if max(map(data.count, (b"\n", b"\r", b"},"))) > MAX_LINES:
            raise self.error(f"it is over the limit of {MAX_LINES:,} lines or objects. Split it.")
        try:
            text = data.decode(self.encoding or self._detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            cause = f"the text is not {error.encoding.upper()} throughout. Save the file as UTF-8."
            raise self.error(cause, f"line {line}") from None
        if "\0" in text:
            raise self.error("it holds NUL bytes, so it is not text. Save it as UTF-8.")
        if text.lstrip("\ufeff \r\n").startswith(_POINTERS):
            raise self.error(
                "this is a Git LFS or annex pointer, not the data. Run `git lfs pull`."
            )
        # Old Windows tools end a file with Ctrl-Z.
        return text.lstrip("\ufeff").removesuffix("\x1a")

    def _detect_encoding(self, data: bytes) -> str:
        import chardet  # Slow to import, and the public sets do not need it.

        found = chardet.detect(
            data.translate(_CONTROLS_AS_SPACES),
            include_encodings=_ENCODINGS,
            max_bytes=len(data) or 1,
            no_match_encoding=None,
        )
        is_garbled = found["encoding"] == "Windows-1252" and _NOT_WESTERN.search(data)
        if found["encoding"] is None or is_garbled:
            raise self.error(
                "it is not UTF-8, UTF-16 or Windows-1252 throughout. Save it as UTF-8."
            )
        return found["encoding"]

    def _unzip(self) -> bytes:
        if not self.data.startswith(b"\x1f\x8b"):
            return self.data
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(self.data)).read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise self.error(f"the gzip data is damaged ({error}). Copy it again.") from None
        if len(data) > MAX_FILE_BYTES:
            raise _too_large(self.label)
        return data


def read_bytes(path: StrPath) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise _too_large(str(path))
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # A pipe has no size to look at first.
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise _too_large(str(path))
    return data


def _too_large(label: str) -> DataError:
    return DataError(f"{label} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
