"""Write a file whole or not at all, and lock one against other processes."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from safetygate.core.errors import StorageError
from safetygate.core.text import StrPath, file_limit, well_formed

_modes_of_removed: dict[Path, int] = {}


@contextlib.contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turn a failure to write `path` into a `StorageError`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        remedy = "Check the path, its permissions and the free space on the disk."
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. {file_limit(error) or remedy}"
        ) from error


def stream_at(path: Path) -> int | None:
    """Return the descriptor by which this process already writes to `path`, as to /dev/stdout."""
    numbered = path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve()
    descriptors = [int(path.name)] if numbered else [1, 2]
    return next((each for each in descriptors if _is_open_as(path, each)), None)


def remove_for_now(path: Path) -> None:
    """Remove a file that is outdated. If this process writes it again, it keeps its mode."""
    with contextlib.suppress(FileNotFoundError):
        _modes_of_removed[path.resolve()] = path.stat().st_mode
        path.unlink()


def write_text(path: StrPath, text: str) -> None:
    write_atomically(path, [well_formed(text).encode()])


def write_atomically(path: StrPath, chunks: Iterable[bytes]) -> None:
    """Replace `path`, keeping its mode, once every chunk is on disk. An error changes nothing."""
    target = Path(path)
    with writing(path):
        if descriptor := stream_at(target):
            # Do not reopen the stream: that would overwrite a log that the shell appends to.
            with contextlib.suppress(BrokenPipeError), os.fdopen(os.dup(descriptor), "wb") as out:
                out.writelines(chunks)
            return
        if target.exists() and not target.is_file():
            # A device or a pipe must be written to, and never replaced.
            with target.open("wb") as stream:
                stream.writelines(chunks)
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                if mode := _modes_of_removed.pop(target, None):
                    draft.chmod(mode)
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def try_lock(path: Path) -> BinaryIO | None:
    """Lock `path` until the returned file is closed or the process dies; `None` if it is held."""
    with writing(path):
        file = path.open("ab")
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            file.close()
            if isinstance(error, BlockingIOError | PermissionError):
                return None
            raise
    return file


@contextlib.contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Wait until no other process holds the lock for `path`, and hold it."""
    target = path.resolve()
    name = target.with_name(f".{target.name}.lock")
    while True:
        with try_lock(name) or contextlib.nullcontext() as lock:
            # The last holder removes the file, and a lock on a removed file excludes no one.
            if lock and _is_open_as(name, lock.fileno()):
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):  # Windows cannot remove an open file.
                        name.unlink()
                return
        time.sleep(0.05)


def _is_open_as(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False
