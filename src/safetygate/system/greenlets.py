"""Run an event loop in one of gevent's greenlets, unseen by the others.

In a real thread, a judge could use neither the host's sockets nor a subprocess.
"""

import asyncio
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import gevent
import gevent.event
import gevent.selectors
import greenlet

Event: Callable[[], Any] = gevent.event.Event

# Python keeps one running loop and one pair of generator hooks for all the greenlets of a thread.
# This holds the set that is not in force: the host's while our greenlet runs, and else ours.
_set_aside: dict[object, tuple[Any, Any]] = {}


def spawn(serve: Callable[[], None]) -> None:
    def serve_unseen() -> None:
        _set_aside[current := gevent.getcurrent()] = None, (None, None)
        _swap(current)
        try:
            serve()
        finally:
            _swap(current)
            del _set_aside[current]

    _swap_at_switches(gevent.get_hub())
    gevent.spawn(serve_unseen)


def _swap(ours: object) -> None:
    loop, hooks = _set_aside[ours]
    _set_aside[ours] = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
    asyncio._set_running_loop(loop)
    sys.set_asyncgen_hooks(*hooks)


@functools.cache
def _swap_at_switches(hub: object) -> None:
    def trace(event: str, origin_and_target: tuple[object, object]) -> None:
        for each in origin_and_target:
            if each in _set_aside:
                _swap(each)
        if earlier:
            earlier(event, origin_and_target)

    earlier = greenlet.settrace(trace)


class Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__(_Selector())

    def run_forever(self) -> None:
        try:
            super().run_forever()
        except (KeyboardInterrupt, SystemExit) as error:
            # A signal's handler raises in whichever greenlet runs, but means the main one.
            gevent.get_hub().handle_system_error(type(error), error)
            raise


class _Selector(gevent.selectors.GeventSelector):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._pid = os.getpid()

    def select(self, timeout: float | None = None) -> Any:
        ready = super().select(timeout)
        if self._pid != os.getpid():
            # A greenlet outlives a fork, and must never read from its parent's sockets.
            Event().wait()
        return ready
