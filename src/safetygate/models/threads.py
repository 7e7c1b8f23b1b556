"""Run blocking code without blocking the event loop, or the process's exit."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")

_Job = tuple[Callable[[], None], Callable[[], object]]

_IDLE_SECONDS = 2
# The inboxes of threads that wait for work. Starting a thread costs twice as much as reusing one.
_idle: list[queue.SimpleQueue[_Job]] = []
# Our own work gets to finish at exit: torch aborts the process if its thread is cut short.
_unfinished: set[concurrent.futures.Future[Any]] = set()
atexit.register(lambda: concurrent.futures.wait(list(_unfinished)))
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_unfinished.clear)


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

    await anyio.lowlevel.checkpoint_if_cancelled()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    with anyio.CancelScope() as scope:
        in_context = functools.partial(contextvars.copy_context().run, run)
        inbox.put((in_context, lambda: loop.call_soon_threadsafe(done.set)))
        await done.wait()
    return outcome.result()


def _serve(inbox: queue.SimpleQueue[_Job]) -> None:
    while True:
        try:
            run, wake = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with contextlib.suppress(ValueError):  # A caller has just taken this thread.
                _idle.remove(inbox)
                return
        else:
            run()
            _idle.append(inbox)
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                wake()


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
