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
    from httpcore import AsyncConnectionInterface, Request, Response

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True

T = TypeVar("T")
Opener = Callable[[], "AsyncConnectionInterface"]

_MOST_IDLE = 512
# After this long, a server may close a connection just as it is used again.
_STALE_SECONDS = 1.0


class _Idle(NamedTuple):
    opener: Opener
    connection: "AsyncConnectionInterface"
    since: float


class Connections:
    """The idle connections of one event loop.

    httpcore's own pool looks at every connection for every request, which at 64 connections costs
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
        await _close(*(entry.connection for entry in idle))

    def take(self, opener: Opener) -> _Idle | None:
        for place in reversed(range(len(self.idle))):
            if self.idle[place].opener == opener:
                return self.idle.pop(place)
        return None


_current: ContextVar[Connections | None] = ContextVar("safetygate_connections", default=None)


async def send(opener: Opener, request: "Request", read: Callable[["Response"], Awaitable[T]]) -> T:
    """Send a request over an idle connection, or else a new one, and read the response."""
    pool = _current.get()
    if pool and pool.loop != anyio.lowlevel.current_token():
        pool = None  # A product's own loop inherits the context, but cannot use these sockets.
    idle = pool.take(opener) if pool else None
    connection = idle.connection if idle else opener()
    try:
        response = None
        if idle and not connection.has_expired():
            may_be_stale = time.monotonic() - idle.since > _STALE_SECONDS
            with contextlib.suppress(Exception) if may_be_stale else contextlib.nullcontext():
                response = await connection.handle_async_request(request)
        if idle and response is None:
            await _close(connection)
            connection = opener()
        answer = await read(response or await connection.handle_async_request(request))
    except BaseException:
        await _close(connection)
        raise
    if pool is None or pool.is_closed or not connection.is_available():
        await _close(connection)
    else:
        pool.idle.append(_Idle(opener, connection, time.monotonic()))
        if len(pool.idle) > _MOST_IDLE:
            await _close(pool.idle.pop(0).connection)
    return answer


async def _close(*connections: "AsyncConnectionInterface") -> None:
    with anyio.move_on_after(5, shield=True):
        for connection in connections:
            await connection.aclose()
