"""Serve sync callers from an event loop in a thread of its own, which their code never sees."""

import asyncio
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import sniffio

T = TypeVar("T")

# A forked process keeps its parent's bridges unused. To close one would disturb the parent.
_bridges: dict[tuple[int, int, object], "_Bridge"] = {}


def run_for(owner: object, work: Callable[[], Awaitable[T]], make_pool: Callable[[], Any]) -> T:
    """Wait for `work` in `owner`'s loop. The loop and its pool of connections end with `owner`."""
    monkey = sys.modules.get("gevent.monkey")
    hub = sys.modules["gevent"].get_hub() if monkey and monkey.is_anything_patched() else None
    key = os.getpid(), id(owner), hub
    if key not in _bridges:
        bridge = _Bridge(make_pool(), is_green=hub is not None)
        if _bridges.setdefault(key, bridge) is bridge:
            weakref.finalize(owner, _close, key).atexit = False
        else:  # Another thread was quicker.
            bridge.close()
    return _bridges[key].run(work)


def _close(key: tuple[int, int, object]) -> None:
    if key[0] == os.getpid():
        _bridges.pop(key).close()


class _Bridge:
    def __init__(self, pool: Any, *, is_green: bool) -> None:
        self._pool, self._closing = pool, asyncio.Event()
        self._loop: asyncio.AbstractEventLoop
        if is_green:
            from safetygate.system import greenlets

            self._loop, self._make_event = greenlets.Loop(), greenlets.Event
            greenlets.spawn(self._serve)
        else:
            self._loop, self._make_event = asyncio.new_event_loop(), threading.Event
            threading.Thread(target=self._serve, name="safetygate", daemon=True).start()

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        done = self._make_event()
        tasks: list[asyncio.Task[T]] = []

        async def do_work() -> T:
            # The task has a copy of the caller's context, which may name another async library.
            sniffio.current_async_library_cvar.set("asyncio")
            try:
                with self._pool.using():
                    return await work()
            except* KeyboardInterrupt:  # Under gevent, Ctrl-C can strike inside a task group.
                raise KeyboardInterrupt from None

        def start() -> None:
            tasks.append(self._loop.create_task(do_work()))
            tasks[0].add_done_callback(lambda _: done.set())

        try:
            self._loop.call_soon_threadsafe(start)
            done.wait()
        except BaseException:
            self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
            raise
        return tasks.pop().result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            closing = self._loop.create_task(self._closing.wait())
            while not closing.done():
                # A judge's sys.exit() reaches its caller, and the other callers are still served.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_until_complete(closing)
            self._loop.run_until_complete(self._pool.aclose())
