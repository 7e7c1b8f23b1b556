"""Coroutines and tasks, where anyio has nothing that serves both asyncio and trio."""

import asyncio
import contextvars
import functools
import sys
from collections.abc import Callable, Coroutine, Generator
from typing import Any, ParamSpec, TypeVar

import sniffio

P = ParamSpec("P")
T = TypeVar("T")

_detached: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


class _Unawaited(Coroutine[Any, Any, T]):
    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return type(self._coroutine)  # Some task groups start only what inspect calls a coroutine.

    def __bool__(self) -> bool:
        self.close()
        raise TypeError("Nothing was checked. Write `await scorer.score(...)`, or use score_sync.")

    def __await__(self) -> Generator[Any, Any, T]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # Event loops read a coroutine's frame and state.

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()


def must_be_awaited(
    function: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make a function's coroutines raise when tested for truth, since plain ones are true."""
    return functools.wraps(function)(lambda *a, **k: _Unawaited(function(*a, **k)))


def detach(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Start a task that outlives its caller, but not the event loop. It must not raise."""
    if sniffio.current_async_library() == "trio":
        sys.modules["trio"].lowlevel.spawn_system_task(work, context=contextvars.copy_context())
    else:
        _detached.add(task := asyncio.create_task(work()))
        task.add_done_callback(_detached.discard)
