"""Keep connections open between calls, so that clients need no closing.

HTTP clients that are called inside `Connections.using()` leave their idle connections there, also
when a user's function calls them. Outside it, a call closes its own.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import anyio

if TYPE_CHECKING:
    import httpx

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True

T = TypeVar("T")
Opener = Callable[[], "httpx.AsyncBaseTransport"]

_MOST_IDLE = 512
# After this long, a server may close a connection just as it is used again.
_STALE_SECONDS = 1.0


class _Idle(NamedTuple):
    opener: Opener
    transport: "httpx.AsyncBaseTransport"
    since: float


class Connections:
    """Idle transports of one event loop, each with a single connection.

    httpx's own pool looks at every connection for every request, which at 64 connections costs
    more than all the rest of a call.
    """

    def __init__(self) -> None:
        self.loop: object = None
        self.is_closed = False
        self.idle: list[_Idle] = []

    @contextlib.contextmanager
    def using(self) -> Iterator[None]:
        self.loop = self.loop or anyio.lowlevel.current_token()
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    async def aclose(self) -> None:
        """Close the idle connections. A call that is under way, or comes later, closes its own."""
        idle, self.idle, self.is_closed = self.idle, [], True
        await _close(*(entry.transport for entry in idle))

    def take(self, opener: Opener) -> _Idle | None:
        for place in reversed(range(len(self.idle))):
            if self.idle[place].opener == opener:
                return self.idle.pop(place)
        return None


_current: ContextVar[Connections | None] = ContextVar("safetygate_connections", default=None)


async def send(
    opener: Opener, request: "httpx.Request", read: Callable[["httpx.Response"], Awaitable[T]]
) -> T:
    """Send a request over an idle connection, or else a new one, and read the response."""
    pool = _current.get()
    if pool and pool.loop != anyio.lowlevel.current_token():
        pool = None  # A product's own loop inherits the context, but cannot use these sockets.
    idle = pool.take(opener) if pool else None
    transport = idle.transport if idle else opener()
    may_be_stale = idle and time.monotonic() - idle.since > _STALE_SECONDS
    try:
        try:
            response = await transport.handle_async_request(request)
        except Exception:
            if not may_be_stale:
                raise
            response = await transport.handle_async_request(request)  # This connects afresh.
        answer = await read(response)
    except BaseException:
        await _close(transport)
        raise
    if pool is None or pool.is_closed:
        await _close(transport)
    else:
        pool.idle.append(_Idle(opener, transport, time.monotonic()))
        if len(pool.idle) > _MOST_IDLE:
            await _close(pool.idle.pop(0).transport)
    return answer


async def _close(*transports: "httpx.AsyncBaseTransport") -> None:
    with anyio.move_on_after(5, shield=True):
        for transport in transports:
            await transport.aclose()
