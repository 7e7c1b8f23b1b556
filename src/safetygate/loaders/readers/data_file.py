"""Turn a file into text, whichever way it was saved."""

import contextlib
import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from safetygate.core.errors import ConfigError, DataError
from safetygate.core.notices import Notice, warning
from safetygate.core.spelling import spell_for_scenario
from safetygate.core.text import StrPath

MAX_FILE_BYTES = 200_000_000
MAX_LINES = 5_000_000
MAX_ROWS = 1_000_000

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Each further code page makes chardet misread more short files, so only the common ones are here.
_WINDOWS = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256")
_EAST_ASIAN = ("cp932", "cp949", "gb18030", "big5")


@dataclass(frozen=True)
class DataFile:
    label: str
    """The path or URL, for messages."""
    data: bytes
    known_encoding: str | None = None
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

    @cached_property
    def encoding(self) -> str:
        if self.known_encoding:
            return self.known_encoding
        import chardet  # Slow to import, and the public sets do not need it.

        choices = (*_UNICODE, *_WINDOWS, *_EAST_ASIAN)
        found = chardet.detect(self._unzip(), include_encodings=choices, max_bytes=MAX_FILE_BYTES)
        return found["encoding"] or "utf-8"

    def describe_encoding(self) -> tuple[Notice, ...]:
        """Warn of a file that is not UTF-8, since a short one can pass for another code page."""
        if self.encoding.lower() in ("ascii", "utf-8", "utf-8-sig"):
            return ()
        cause = f"{Path(self.label).name} was read as {self.encoding}."
        return (warning(f"{cause} Save it as UTF-8, so that no letter can be misread."),)

    def text(self) -> str:
        data = self._unzip()
        # Parsed, a short line or a small JSON object takes many times its size in memory.
        if max(map(data.count, (b"\n", b"\r", b"},"))) > MAX_LINES:
            raise self.error(f"it is over the limit of {MAX_LINES:,} lines or objects. Split it.")
        if data.startswith(b"version https://git-lfs."):
            raise self.error("this is a Git LFS pointer, not the data. Run `git lfs pull`.")
        try:
            # Old Windows tools end a file with Ctrl-Z.
            return data.decode(self.encoding).lstrip("\ufeff").removesuffix("\x1a")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            cause = (
                f"the text is not {self.encoding.upper()} throughout. Save the file as UTF-8, and "
                "a spreadsheet as CSV UTF-8."
            )
            raise self.error(cause, f"line {line}") from None

    def _unzip(self) -> bytes:
        if not self.data.startswith(b"\x1f\x8b"):
            return self.data
        try:
            return _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(self.data)), self.label)
        except (OSError, EOFError, zlib.error) as error:
            raise self.error(f"the gzip data is damaged ({error}). Copy it again.") from None


def read_bytes(path: StrPath) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return _read_within_limit(file, path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _read_within_limit(stream: io.BufferedIOBase, label: StrPath) -> bytes:
    if len(data := stream.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise DataError(f"{label} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
    return data
