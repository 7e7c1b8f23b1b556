"""Write a file whole or not at all, and lock one against other processes."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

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


def try_lock(path: Path) -> contextlib.AbstractContextManager[object] | None:
    """Lock `path` until the result is left or the process dies. Return `None` if it is held."""
    import filelock  # It is slow to import, and many runs lock nothing.

    with writing(path), contextlib.suppress(filelock.Timeout):
        return filelock.FileLock(path, thread_local=False).acquire(blocking=False)
    return None


def hold_lock(path: Path) -> contextlib.AbstractContextManager[object]:
    """Wait until no other process holds the lock for `path`, and hold it."""
    import filelock

    target = path.resolve()
    with writing(path):
        return filelock.FileLock(target.with_name(f".{target.name}.lock")).acquire()


def _is_open_as(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False
