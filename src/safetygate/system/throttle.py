"""Limit a client's concurrency and rate, across any number of threads and event loops."""

import contextlib
import threading
import time
from collections import deque

from safetygate.system.threads import Signal

# Slots won back for each success: about a quarter more for each round of calls.
_RECOVERY = 0.25


class AdaptiveSemaphore:
    """A first-come semaphore that halves under rate limiting, and grows back."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.paused_until = 0.0
        self._allowed = float(size)
        self._shrunk_at = 0.0
        self._busy = 0
        self._waiting: deque[Signal] = deque()
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        with self._lock:
            if not self._waiting and self._busy < int(self._allowed):
                self._busy += 1
                return
            waiter = Signal()
            self._waiting.append(waiter)
        try:
            await waiter.wait()
        except BaseException:
            with self._lock:
                if waiter in self._waiting:
                    self._waiting.remove(waiter)
                else:
                    self._hand_on()
            raise

    async def __aexit__(self, *_: object) -> None:
        with self._lock:
            self._hand_on()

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

    def _hand_on(self) -> None:
        self._busy -= 1
        while self._waiting and self._busy < int(self._allowed):
            with contextlib.suppress(RuntimeError):  # The waiter's loop has closed.
                self._waiting.popleft().set()
                self._busy += 1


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
