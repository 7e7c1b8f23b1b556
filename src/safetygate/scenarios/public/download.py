"""Fetch pinned data files once, check them, and keep them in the data folder."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from safetygate.errors import DataError
from safetygate.files import write_atomically
from safetygate.network import proxy_for, public_url, tls_context, tls_failure
from safetygate.readers.data_file import MAX_FILE_BYTES, read_bytes
from safetygate.text import one_line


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


def github(repository: str, commit: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}"


def data_folder() -> Path:
    if chosen := os.environ.get("SAFETYGATE_DATA_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("safetygate")


def url_of(folder: str, remote: Remote) -> str:
    if mirror := os.environ.get("SAFETYGATE_DATA_MIRROR"):
        return f"{mirror.rstrip('/')}/{folder}/{quote(remote.name)}"
    return f"{remote.base}/{quote(remote.path)}"


def cached(folder: str, remote: Remote) -> bytes | None:
    """Return the file if the data folder has it. Nothing is written, so it can be read-only."""
    path = data_folder() / folder / remote.name
    if not path.exists():
        return None
    if not remote.matches(data := read_bytes(path)):
        raise DataError(
            f"{path} does not match its pinned hash. Delete it to download it again. "
            "To use a changed copy on purpose, pass it with files=, or as NAME=FILE."
        )
    return data


def store(folder: str, remote: Remote, data: bytes) -> None:
    write_atomically(data_folder() / folder / remote.name, [data])


def download(folder: str, remote: Remote) -> bytes:
    import httpx

    url = url_of(folder, remote)

    def refuse(cause: str) -> DataError:
        return DataError(
            f"Cannot download {public_url(url)}: {cause}. Nothing was cached. Without access to "
            f"it, point SAFETYGATE_DATA_MIRROR at a copy, or put the file in "
            f"{data_folder() / folder}."
        )

    data = bytearray()
    try:
        with (
            httpx.Client(verify=tls_context(), proxy=proxy_for(url), trust_env=False) as client,
            client.stream("GET", url, follow_redirects=True, timeout=60) as got,
            _progress(f"{folder}/{remote.name}", got.headers.get("content-length")) as show,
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
def _progress(label: str, length: str | None) -> Iterator[Callable[[int], None]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress

    parts = "{task.description}", BarColumn(), DownloadColumn()
    with Progress(*parts, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=int(length) if length and length.isdigit() else None)
        yield lambda done: bar.update(task, completed=done)
