"""Limit a client's concurrency and rate, across any number of threads and event loops."""

import contextlib
import email.utils
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping

import anyio
import anyio.to_thread

# Slots won back for each success: about a quarter more for each round of calls.
_RECOVERY = 0.25
# Each header that asks for a wait, and its unit in seconds. The last is LiteLLM's.
_WAIT_HEADERS = {"retry-after-ms": 0.001, "retry-after": 1, "llm_provider-retry-after": 1}

_Queues = weakref.WeakKeyDictionary["AdaptiveSemaphore", anyio.Semaphore]
_queues = anyio.lowlevel.RunVar[_Queues]("safetygate_queues")


class AdaptiveSemaphore:
    """A limit on calls at once, which halves under rate limiting and grows back.

    An anyio semaphore serves one event loop, so each loop queues its calls on one of its own. The
    calls that get through then stand in one line, where only the first few may run.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.paused_until = 0.0
        self._allowed = float(size)
        self._shrunk_at = 0.0
        self._running = 0
        self._line: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        await self._find_queue().acquire()
        with self._lock:
            if not self._line and self._running < int(self._allowed):
                self._running += 1
                return
            self._line.append(turn := threading.Event())
        try:
            limiter = anyio.CapacityLimiter(1)  # The shared one belongs to the host.
            await anyio.to_thread.run_sync(turn.wait, abandon_on_cancel=True, limiter=limiter)
        except BaseException:
            self._leave(turn)
            turn.set()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._leave()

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

    def _find_queue(self) -> anyio.Semaphore:
        if (queues := _queues.get(None)) is None:
            _queues.set(queues := _Queues())
        if self not in queues:
            queues[self] = anyio.Semaphore(self.size, fast_acquire=True)
        return queues[self]

    def _leave(self, turn: threading.Event | None = None) -> None:
        with self._lock:
            if turn and not turn.is_set():
                self._line.remove(turn)
            else:
                self._running -= 1
            while self._line and self._running < int(self._allowed):
                self._line.popleft().set()
                self._running += 1
        self._find_queue().release()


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
