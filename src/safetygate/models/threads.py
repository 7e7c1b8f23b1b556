"""Run blocking code without blocking the event loop, or the process's exit."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")

# Our own work gets to finish at exit: torch aborts the process if its thread is cut short.
_unfinished: set[concurrent.futures.Future[Any]] = set()
atexit.register(lambda: concurrent.futures.wait(list(_unfinished)))


async def in_thread(work: Callable[[], T], *, may_hang: bool = False) -> T:
    """Run `work` in a thread. Cancelling returns at once, and leaves it to finish alone."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        # A limiter of its own: anyio's shared one would cap concurrency at 40 and starve the host.
        limiter = anyio.CapacityLimiter(1)
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)

    # Trio's threads are daemons. anyio's on asyncio are not, and Python waits for them for ever.
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    done = anyio.Event()

    def run() -> None:
        if not may_hang:
            _unfinished.add(outcome)
        try:
            with _as_anyio_worker(loop, scope):
                outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        _unfinished.discard(outcome)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    await anyio.lowlevel.checkpoint_if_cancelled()
    with anyio.CancelScope() as scope:
        threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
        await done.wait()
    return outcome.result()


def _as_anyio_worker(
    loop: asyncio.AbstractEventLoop, scope: anyio.CancelScope
) -> contextlib.AbstractContextManager[object]:
    """Let a product call `anyio.from_thread`. anyio has no public way, so this may only try."""
    if sniffio := sys.modules.get("sniffio"):
        sniffio.current_async_library_cvar.set(None)
    with contextlib.suppress(ImportError, TypeError):
        from anyio._core._eventloop import claim_worker_thread, get_async_backend, threadlocals

        threadlocals.current_cancel_scope = scope
        return claim_worker_thread(get_async_backend("asyncio"), loop)
    return contextlib.nullcontext()
