"""Run blocking code without blocking the event loop, or the process's exit."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import anyio
import anyio.abc
import anyio.to_thread
import sniffio

from safetygate.core.errors import ModelError

T = TypeVar("T")

_IDLE_SECONDS = 2
# The inboxes of threads that wait for work. Starting a thread costs twice as much as reusing one.
_idle: list["queue.SimpleQueue[_Job[Any]]"] = []
# Our own work gets to finish at exit: torch aborts the process if its thread is cut short.
_unfinished: set[concurrent.futures.Future[Any]] = set()
atexit.register(lambda: concurrent.futures.wait(list(_unfinished)))
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_unfinished.clear)


class Signal:
    """An event of the current loop that any thread can set."""

    def __init__(self) -> None:
        self._event = anyio.Event()
        self._thread = threading.get_ident()
        # anyio's way into another loop blocks the caller, which would deadlock two loops.
        self._schedule: Callable[[Callable[[], None]], object]
        try:
            self._schedule = asyncio.get_running_loop().call_soon_threadsafe
        except RuntimeError:
            import trio

            self._schedule = trio.lowlevel.current_trio_token().run_sync_soon

    def set(self) -> None:
        """Set it. This raises RuntimeError if its loop has closed."""
        if threading.get_ident() == self._thread:
            self._event.set()
        else:
            self._schedule(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()


class _Job(Generic[T]):
    """Work for another thread, in a copy of the caller's context."""

    def __init__(self, work: Callable[[], T], context: contextvars.Context | None = None) -> None:
        self._work = work
        self._context = contextvars.copy_context() if context is None else context
        self.outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        self.done = Signal()

    def run(self) -> None:
        # Left set, this would keep the work from starting a loop of its own.
        self._context.run(sniffio.current_async_library_cvar.set, None)
        try:
            self.outcome.set_result(self._context.run(self._work))
        except BaseException as error:
            self.outcome.set_exception(error)

    def report(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.done.set()


class Worker:
    """One thread for a series of calls, since a sqlite3 connection serves only its own thread."""

    def __init__(self, tasks: anyio.abc.TaskGroup) -> None:
        self._tasks = tasks
        self._loop_thread: int | None = threading.get_ident()
        self._inbox: queue.SimpleQueue[_Job[Any] | None] = queue.SimpleQueue()
        self._last: _Job[Any] | None = None

    @property
    def is_started(self) -> bool:
        return self._last is not None

    @property
    def is_free(self) -> bool:
        """Whether a call from here would start at once."""
        idle = self._last is None or self._last.outcome.done()
        return idle and self._loop_thread == threading.get_ident()

    async def run(self, work: Callable[[], T], context: contextvars.Context | None = None) -> T:
        """Run `work` after all earlier work, even if this call is cancelled meanwhile."""
        if not self.is_started:
            self._tasks.start_soon(functools.partial(in_thread, self._serve, may_hang=True))
        self._last = job = _Job(work, context)
        self._inbox.put(job)
        await job.done.wait()
        return job.outcome.result()

    def close(self) -> None:
        self._loop_thread = None
        self._inbox.put(None)

    def _serve(self) -> None:
        while job := self._inbox.get():
            job.run()
            job.report()


current_worker: contextvars.ContextVar[Worker | None] = contextvars.ContextVar(
    "safetygate_worker", default=None
)


def is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def call_function(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a user's function. A sync one runs on the session's thread, or else on any."""

    def call() -> object:
        try:
            return function(*arguments)
        except StopIteration as error:  # A coroutine cannot pass this one on.
            raise ModelError("The function raised StopIteration.") from error

    if is_async(function):
        result = function(*arguments)
    elif (worker := current_worker.get()) and worker.is_free:
        await anyio.lowlevel.checkpoint_if_cancelled()
        result = await worker.run(call)
    else:
        result = await in_thread(call, may_hang=True)
    return await result if inspect.isawaitable(result) else result


async def in_thread(work: Callable[[], T], *, may_hang: bool = False) -> T:
    """Run `work` in a thread. Cancelling returns at once, and leaves it to finish alone."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        # A limiter of its own: anyio's shared one would cap concurrency at 40 and starve the host.
        limiter = anyio.CapacityLimiter(1)
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)

    # Trio's threads are daemons. anyio's on asyncio are not, and Python waits for them for ever.
    def run() -> T:
        with _act_as_anyio_worker(loop, scope):
            return work()

    await anyio.lowlevel.checkpoint_if_cancelled()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    job = _Job(run)
    if not may_hang:
        _unfinished.add(job.outcome)
    with anyio.CancelScope() as scope:
        inbox.put(job)
        await job.done.wait()
    return job.outcome.result()


def _serve(inbox: queue.SimpleQueue[_Job[Any]]) -> None:
    while True:
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with contextlib.suppress(ValueError):  # A caller has just taken this thread.
                _idle.remove(inbox)
                return
        else:
            job.run()
            _unfinished.discard(job.outcome)
            _idle.append(inbox)
            job.report()
            del job  # An idle thread must not keep a user's text alive.


def _act_as_anyio_worker(
    loop: asyncio.AbstractEventLoop, scope: anyio.CancelScope
) -> contextlib.AbstractContextManager[object]:
    """Let a product call `anyio.from_thread`. anyio has no public way, so this may only try."""
    with contextlib.suppress(ImportError, TypeError):
        from anyio._core._eventloop import claim_worker_thread, get_async_backend, threadlocals

        threadlocals.current_cancel_scope = scope
        return claim_worker_thread(get_async_backend("asyncio"), loop)
    return contextlib.nullcontext()
