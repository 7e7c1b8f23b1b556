"""Serve sync callers from an event loop in a thread of its own, which their code never sees."""

import asyncio
import contextlib
import functools
import os
import selectors
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import sniffio

T = TypeVar("T")

# A forked process keeps its parent's bridges unused. To close one would disturb the parent.
_bridges: dict[tuple[int, int], "_Bridge"] = {}


def run_for(owner: object, work: Callable[[], Awaitable[T]], make_pool: Callable[[], Any]) -> T:
    """Wait for `work` in `owner`'s loop. The loop and its pool of connections end with `owner`."""
    key = os.getpid(), id(owner)
    if key not in _bridges:
        bridge = _Bridge(make_pool())
        if _bridges.setdefault(key, bridge) is bridge:
            weakref.finalize(owner, _close, key).atexit = False
        else:  # Another thread was quicker.
            bridge.close()
    return _bridges[key].run(work)


def _close(key: tuple[int, int]) -> None:
    if key[0] == os.getpid():
        _bridges.pop(key).close()


class _Bridge:
    def __init__(self, pool: Any) -> None:
        self._pool, self._closing = pool, asyncio.Event()
        if gevent := _find_gevent():
            # A patched thread is a greenlet, whose running loop all of the host's would see.
            self._loop: asyncio.AbstractEventLoop = asyncio.SelectorEventLoop(_make_selector())
            gevent.monkey.get_original("_thread", "start_new_thread")(self._serve_with_hub, ())
        else:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._serve, name="safetygate", daemon=True).start()

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        done = threading.Event()
        wake = done.set
        if gevent := _find_gevent():
            done = gevent.event.Event()
            wake = functools.partial(gevent.get_hub().loop.run_callback_threadsafe, done.set)
        tasks: list[asyncio.Task[T]] = []

        async def do_work() -> T:
            # The task has a copy of the caller's context, which may name another async library.
            sniffio.current_async_library_cvar.set("asyncio")
            with self._pool.using():
                return await work()

        def start() -> None:
            tasks.append(self._loop.create_task(do_work()))
            tasks[0].add_done_callback(lambda _: wake())

        try:
            self._loop.call_soon_threadsafe(start)
            # An endless wait is deaf to Ctrl-C on Windows, and gevent takes it for a deadlock.
            while not done.wait(1):
                pass
        except BaseException:
            self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
            raise
        return tasks.pop().result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            closing = self._loop.create_task(self._closing.wait())
            while not closing.done():
                # A judge's sys.exit() reaches its caller, and the other callers are still served.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_until_complete(closing)
            runner.run(self._pool.aclose())

    def _serve_with_hub(self) -> None:
        self._serve()
        _find_gevent().get_hub().destroy(destroy_loop=True)


def _find_gevent() -> Any:
    """Return gevent if it has patched this process."""
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"] if monkey and monkey.is_anything_patched() else None


def _make_selector() -> selectors.BaseSelector:
    """Hide the loop while it waits, which is when gevent runs the threads of sync judges."""

    class Selector(selectors.DefaultSelector):
        def select(self, timeout: float | None = None) -> Any:
            loop = asyncio.get_running_loop()
            asyncio._set_running_loop(None)
            try:
                return super().select(timeout)
            finally:
                asyncio._set_running_loop(loop)

    return Selector()
