"""Limit a client's concurrency and rate, across any number of threads and event loops."""

import contextlib
import email.utils
import math
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import anyio

# Slots won back for each success: about a quarter more for each round of calls.
_RECOVERY = 0.25
# Each header that asks for a wait, and its unit in seconds. The last is LiteLLM's.
_WAIT_HEADERS = {"retry-after-ms": 0.001, "retry-after": 1, "llm_provider-retry-after": 1}


class AdaptiveSemaphore:
    """A limit on calls at once, which halves under rate limiting and grows back.

    An anyio semaphore serves one event loop, so this one wakes each waiter through its own loop.
    """

    def __init__(self, size: int, *, newest_first: bool = False) -> None:
        self.size, self._newest_first = size, newest_first
        self.paused_until = 0.0
        self._allowed = float(size)
        self._shrunk_at = 0.0
        self._reset()

    def _reset(self) -> None:
        self._running = 0
        self._line: OrderedDict[anyio.Event, Callable[..., object]] = OrderedDict()
        self._lock = threading.Lock()
        self._process = os.getpid()

    async def __aenter__(self) -> None:
        if self._process != os.getpid():  # A forked process has none of its parent's calls.
            self._reset()
        await anyio.lowlevel.checkpoint_if_cancelled()
        with self._lock:
            if not self._line and self._running < int(self._allowed):
                self._running += 1
                return
            loop: Any = anyio.lowlevel.current_token().native_token
            turn = anyio.Event()
            self._line[turn] = getattr(loop, "run_sync_soon", None) or loop.call_soon_threadsafe
        try:
            await turn.wait()
        except BaseException:
            self.release(turn)
            raise

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def succeeded(self) -> None:
        with self._lock:
            self._allowed = min(self.size, self._allowed + _RECOVERY)

    def rate_limited(self, sent_at: float, pause: float | None) -> None:
        now = time.monotonic()
        with self._lock:
            # Calls that were already in flight report the same overload, not a new one.
            if sent_at >= self._shrunk_at:
                self._allowed = max(1.0, self._allowed / 2)
                self._shrunk_at = now
            if pause:
                self.paused_until = max(self.paused_until, now + pause)

    def release(self, turn: anyio.Event | None = None) -> None:
        """Give up a slot, or a place in the line. Any thread may."""
        with self._lock:
            if turn is None or self._line.pop(turn, None) is None:
                self._running -= 1
            while self._line and self._running < int(self._allowed):
                turn, call_soon = self._line.popitem(last=self._newest_first)
                with contextlib.suppress(RuntimeError):  # The waiter's loop has closed.
                    call_soon(turn.set)
                    self._running += 1


class RateLimiter:
    """Spaces calls evenly, since providers also enforce a minute's quota by the second."""

    def __init__(self, requests_per_minute: float) -> None:
        self._gap = 60 / requests_per_minute
        self._next = 0.0
        self._lock = threading.Lock()

    def reserve(self) -> float:
        """Take the next turn, and return the seconds until it comes."""
        now = time.monotonic()
        with self._lock:
            turn = max(now, self._next)
            self._next = turn + self._gap
        return turn - now


def wait_hint(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response's headers ask us to wait, if that is above 0."""
    hints = []
    for name, unit in _WAIT_HEADERS.items():
        with contextlib.suppress(KeyError, ValueError):
            hints.append(float(headers[name]) * unit)
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(headers.get("retry-after", "")):
            hints.append(email.utils.mktime_tz(date) - time.time())
    return next((seconds for seconds in hints if 0 < seconds < math.inf), None)
