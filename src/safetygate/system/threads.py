"""Run blocking code without blocking the event loop, or the process's exit."""

import atexit
import contextlib
import contextvars
import inspect
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread
import sniffio

from safetygate.core.errors import ModelError
from safetygate.system.throttle import AdaptiveSemaphore

T = TypeVar("T")

_unfinished: dict[threading.Thread, threading.Event] = {}


@atexit.register
def _finish_own_work() -> None:
    """Wait for work that cannot hang, since torch aborts the process if its thread is cut short."""
    for thread, finished in list(_unfinished.items()):
        if thread.is_alive():  # A forked process has none of its parent's threads.
            finished.wait()


async def in_thread(work: Callable[[], T], *, may_hang: bool = False) -> T:
    """Run `work` in a thread. Cancelling returns at once, and leaves it to finish alone."""

    def run_to_the_end() -> T:
        _unfinished[threading.current_thread()] = threading.Event()
        try:
            return work()
        finally:
            _unfinished.pop(threading.current_thread()).set()

    # anyio's threads are daemons only if the loop's is, and Python waits for any other at exit.
    if may_hang and not threading.current_thread().daemon:
        await anyio.lowlevel.checkpoint_if_cancelled()
        with contextlib.closing(Worker()) as worker:
            return await worker.run(work)
    # anyio's shared limiter would cap concurrency at 40, and starve the host of threads.
    return await anyio.to_thread.run_sync(
        work if may_hang else run_to_the_end,
        abandon_on_cancel=True,
        limiter=anyio.CapacityLimiter(1),
    )


class Worker:
    """One thread for a series of calls, since a sqlite3 connection serves only its own thread."""

    def __init__(self) -> None:
        self._loop: anyio.lowlevel.EventLoopToken | None = anyio.lowlevel.current_token()
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._last: Future[Any] | None = None

    @property
    def is_started(self) -> bool:
        return self._last is not None

    @property
    def is_free(self) -> bool:
        """Whether a call from this event loop would start at once."""
        is_idle = self._last is None or self._last.done()
        return is_idle and self._loop == anyio.lowlevel.current_token()

    async def run(self, work: Callable[[], T], context: contextvars.Context | None = None) -> T:
        """Run `work` after all earlier work, even if this call is cancelled meanwhile."""
        variables = contextvars.copy_context() if context is None else context
        outcome: Future[T] = Future()
        done, loop = anyio.Event(), self._loop

        def job() -> None:
            # If this stayed set, the work could not start an event loop of its own.
            variables.run(sniffio.current_async_library_cvar.set, None)
            try:
                outcome.set_result(variables.run(work))
            except BaseException as error:
                outcome.set_exception(error)
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                anyio.from_thread.run_sync(done.set, token=loop)

        if not self.is_started:
            threading.Thread(target=self._serve, daemon=True).start()
        self._last = outcome
        self._inbox.put(job)
        await done.wait()
        return outcome.result()

    def close(self) -> None:
        self._loop = None
        self._inbox.put(None)

    def _serve(self) -> None:
        while job := self._inbox.get():
            job()


current_worker: contextvars.ContextVar[Worker | None] = contextvars.ContextVar(
    "safetygate_worker", default=None
)
_thread_limit: contextvars.ContextVar[AdaptiveSemaphore | None] = contextvars.ContextVar(
    "safetygate_thread_limit", default=None
)


@contextlib.contextmanager
def limit_threads(limit: AdaptiveSemaphore) -> Iterator[None]:
    """Bound the threads of users' functions, including those that nobody waits for any longer."""
    token = _thread_limit.set(limit)
    try:
        yield
    finally:
        _thread_limit.reset(token)


async def _in_counted_thread(work: Callable[[], object], limit: AdaptiveSemaphore) -> object:
    claim = threading.Lock()  # The thread frees the slot, unless the call ends before it starts.

    def run() -> object:
        if not claim.acquire(blocking=False):
            return None
        _thread_limit.set(None)
        try:
            return work()
        finally:
            limit.release()

    await limit.__aenter__()
    try:
        return await in_thread(run, may_hang=True)
    finally:
        if claim.acquire(blocking=False):
            limit.release()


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
    elif limit := _thread_limit.get():
        result = await _in_counted_thread(call, limit)
    else:
        result = await in_thread(call, may_hang=True)
    return await result if inspect.isawaitable(result) else result
