"""Wait for async work from code that is not async."""

import concurrent.futures
import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from anyio.from_thread import start_blocking_portal

P = ParamSpec("P")
T = TypeVar("T")


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Return a form of `function` that blocks, also where a loop is running, as in Jupyter.

    The work runs on another thread, so Ctrl-C cancels it in good order and lands in no task.
    """

    @functools.wraps(function)
    def wait_for(*args: P.args, **kwargs: P.kwargs) -> T:
        with start_blocking_portal() as portal:
            outcome = portal.start_task_soon(functools.partial(function, *args, **kwargs))
            # On Windows, no signal interrupts a wait that has no time limit.
            while not outcome.done():
                concurrent.futures.wait([outcome], timeout=0.1)
            result: T = outcome.result()
            return result

    wait_for.__name__ = wait_for.__qualname__ = f"{function.__name__}_sync"
    return wait_for
