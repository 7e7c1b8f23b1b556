"""Wait for async work from code that is not async, and end it in good order on Ctrl-C."""

import asyncio
import contextlib
import functools
import signal
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

P = ParamSpec("P")
T = TypeVar("T")

_SAME_INTERRUPT_SECONDS = 1
"""Signals this close together are one, as when a wrapper script passes Ctrl-C on."""


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Return a form of `function` that blocks, also where a loop is running, as in Jupyter."""

    @functools.wraps(function)
    def wait_for(*args: P.args, **kwargs: P.kwargs) -> T:
        # The caller's thread comes first, since a product may hold a sqlite3 connection there.
        if not _in_a_loop():
            return _run_until_interrupted(function(*args, **kwargs))
        with start_blocking_portal() as portal:
            result: T = portal.call(functools.partial(function, *args, **kwargs))
            return result

    wait_for.__name__ = wait_for.__qualname__ = f"{function.__name__}_sync"
    return wait_for


def _run_until_interrupted(work: Coroutine[Any, Any, T]) -> T:
    """Have every signal that would raise KeyboardInterrupt cancel the work first.

    Python raises it wherever the loop happens to be, which can strand a task for ever. asyncio
    guards against that only for the first SIGINT.
    """
    first_signal: float | None = None

    def interrupt(*_: object) -> None:
        nonlocal first_signal
        if first_signal is None:
            first_signal = time.monotonic()
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)
        elif time.monotonic() - first_signal > _SAME_INTERRUPT_SECONDS:
            raise KeyboardInterrupt

    # With a factory, the runner leaves alone any idle loop that is set for this thread.
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    with contextlib.ExitStack() as handlers, runner:
        loop = runner.get_loop()
        task = loop.create_task(work)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is signal.default_int_handler:
                    handlers.callback(signal.signal, number, signal.signal(number, interrupt))
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
    if first_signal is not None:
        raise KeyboardInterrupt
    return task.result()


def _in_a_loop() -> bool:
    for probe in (asyncio.get_running_loop, anyio.current_time):
        try:
            probe()
        except RuntimeError:
            continue
        return True
    return False
