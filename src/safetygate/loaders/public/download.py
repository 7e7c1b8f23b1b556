"""Fetch pinned data files once, check them, and keep them in the data folder."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar
from urllib.parse import quote

import platformdirs

from safetygate.core.errors import DataError
from safetygate.core.text import StrPath, one_line
from safetygate.core.urls import public_url
from safetygate.loaders.readers.data_file import MAX_FILE_BYTES, DataFile, read_bytes
from safetygate.system.files import write_atomically

T = TypeVar("T")


@dataclass(frozen=True)
class Remote:
    """A file at a pinned commit. Without a known hash, its set's loader checks the rows."""

    base: str
    path: str
    sha256: str | None = None
    git_blob: str | None = None

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def matches(self, data: bytes) -> bool:
        if self.git_blob:
            blob = hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False)
            return blob.hexdigest() == self.git_blob
        return self.sha256 in (None, hashlib.sha256(data).hexdigest())


@dataclass(frozen=True)
class Source:
    """Files to download together, into one folder of the data folder."""

    folder: str
    remotes: Sequence[Remote]
    licence: str
    credit: str

    def load(
        self, read: Callable[[list[DataFile]], T], own: Sequence[StrPath] | None = None
    ) -> tuple[T, dict[str, str]]:
        """Return what `read` makes of the pinned files, or of `own` ones, and their hashes."""
        if own is not None:
            files = [DataFile.read(path) for path in own]
            return read(files), {Path(file.label).name: file.sha256 for file in files}
        obtained = {remote: self._obtain(remote) for remote in self.remotes}
        content = read(list(obtained.values()))
        # Keep a file with no known hash only now that it has proved to be the data.
        for remote, file in obtained.items():
            if not self.path_of(remote).exists():
                write_atomically(self.path_of(remote), [file.data])
        return content, {r.name: r.sha256 or file.sha256 for r, file in obtained.items()}

    def path_of(self, remote: Remote) -> Path:
        return data_folder() / self.folder / remote.name

    def _obtain(self, remote: Remote) -> DataFile:
        """A file that is there already causes no write, so the folder can be read-only."""
        if (path := self.path_of(remote)).exists():
            if not remote.matches(data := read_bytes(path)):
                raise DataError(
                    f"{path} does not match its pinned hash. Delete it to download it again. "
                    "To use a changed copy on purpose, pass it with files=, or as NAME=FILE."
                )
            return DataFile(str(path), data, "utf-8")
        url = f"{remote.base}/{quote(remote.path)}"
        if mirror := os.environ.get("SAFETYGATE_DATA_MIRROR"):
            url = f"{mirror.rstrip('/')}/{self.folder}/{quote(remote.name)}"
        data = _download(url, remote, path)
        if remote.sha256 or remote.git_blob:
            write_atomically(path, [data])
        return DataFile(public_url(url), data, "utf-8")


def github(repository: str, commit: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}"


def data_folder() -> Path:
    if chosen := os.environ.get("SAFETYGATE_DATA_DIR"):
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("safetygate")


def _download(url: str, remote: Remote, path: Path) -> bytes:
    import httpx  # It is slow to import, and needed only on first use.

    from safetygate.system.network import hiding_keys_from_log, proxy_for, tls_context, tls_failure

    def refuse(cause: str) -> DataError:
        return DataError(
            f"Cannot download {public_url(url)}: {cause}. Nothing was cached. Without access to "
            f"it, point SAFETYGATE_DATA_MIRROR at a copy, or put the file in {path.parent}."
        )

    data = bytearray()
    try:
        with (
            hiding_keys_from_log(),
            httpx.Client(verify=tls_context(), proxy=proxy_for(url), trust_env=False) as client,
            client.stream("GET", url, follow_redirects=True, timeout=60) as got,
            _show_progress(f"{path.parent.name}/{path.name}", got.headers) as show,
        ):
            if got.status_code != 200:
                raise refuse(f"the server answered HTTP {got.status_code}")
            for chunk in got.iter_bytes():
                data += chunk
                show(got.num_bytes_downloaded)
                if len(data) > MAX_FILE_BYTES:
                    raise refuse("it is far larger than the data set")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise refuse(tls_failure(error) or one_line(f"{type(error).__name__}: {error}")) from None
    if data.lstrip().startswith(b"<"):
        raise refuse("it is a web page, such as a sign-in page, and not the data")
    if not remote.matches(bytes(data)):
        raise refuse("its content does not match the pinned hash")
    return bytes(data)


@contextlib.contextmanager
def _show_progress(label: str, headers: Mapping[str, str]) -> Iterator[Callable[[int], None]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress

    parts = "{task.description}", BarColumn(), DownloadColumn()
    with Progress(*parts, console=Console(stderr=True), transient=True) as bar:
        length = headers.get("content-length", "")
        task = bar.add_task(label, total=int(length) if length.isdigit() else None)
        yield lambda done: bar.update(task, completed=done)
