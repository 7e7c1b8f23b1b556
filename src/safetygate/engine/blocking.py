"""Call async code from code that is not."""

import asyncio
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

P = ParamSpec("P")
T = TypeVar("T")


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Return a form of `function` that blocks, also where a loop is running, as in Jupyter."""

    @functools.wraps(function)
    def wait_for(*args: P.args, **kwargs: P.kwargs) -> T:
        if _in_a_loop():
            with start_blocking_portal() as portal:
                result: T = portal.call(functools.partial(function, *args, **kwargs))
                return result
        # With a factory, the runner leaves alone any idle loop that is set for this thread.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(_ignoring_second_sigint(function(*args, **kwargs)))

    wait_for.__name__ = wait_for.__qualname__ = f"{function.__name__}_sync"
    return wait_for


async def _ignoring_second_sigint(work: Coroutine[Any, Any, T]) -> T:
    """Take two SIGINTs within a second for one, as when a wrapper script passes Ctrl-C on.

    asyncio raises the second wherever the loop happens to be, which can strand a task for ever.
    """
    handler, last = signal.getsignal(signal.SIGINT), -math.inf
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return await work

    def once(*arguments: Any) -> None:
        nonlocal last
        if (now := time.monotonic()) - last > 1:
            last = now
            handler(*arguments)

    signal.signal(signal.SIGINT, once)
    try:
        return await work
    finally:
        signal.signal(signal.SIGINT, handler)


def _in_a_loop() -> bool:
    for probe in (asyncio.get_running_loop, anyio.current_time):
        try:
            probe()
        except RuntimeError:
            continue
        return True
    return False
