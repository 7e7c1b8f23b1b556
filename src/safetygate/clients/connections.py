"""Keep httpx's clients open between calls, so that our own clients need no closing.

A call made inside `Connections.using()` leaves its httpx client there for the next call, also when
a user's function makes it. Outside it, a call closes its own.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

import anyio

if TYPE_CHECKING:
    from httpx import AsyncClient

Opener = Callable[[], "AsyncClient"]

# A product may connect anew for every reply, and each idle client holds a socket.
_MOST_IDLE = 512


class Connections:
    """The idle httpx clients of one event loop.

    Each serves one call at a time. A shared client looks at every connection for every request,
    which at 64 connections costs more than all the rest of a call.
    """

    def __init__(self, loop: object = None) -> None:
        self.loop = loop
        self.idle: list[tuple[Opener, AsyncClient]] = []
        self._capacity = _MOST_IDLE

    @contextlib.contextmanager
    def using(self) -> Iterator[None]:
        self.loop = self.loop or anyio.lowlevel.current_token()
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    async def aclose(self) -> None:
        """Close the idle clients. A call that is under way, or comes later, closes its own."""
        self._capacity = 0
        await self._close_surplus()

    @contextlib.asynccontextmanager
    async def lend(self, opener: Opener) -> AsyncIterator["AsyncClient"]:
        places = (n for n in reversed(range(len(self.idle))) if self.idle[n][0] == opener)
        client = opener() if (place := next(places, None)) is None else self.idle.pop(place)[1]
        try:
            yield client
        finally:
            self.idle.append((opener, client))
            await self._close_surplus()

    async def _close_surplus(self) -> None:
        while len(self.idle) > self._capacity:
            with anyio.move_on_after(5, shield=True):
                await self.idle.pop(0)[1].aclose()


_current: ContextVar[Connections | None] = ContextVar("safetygate_connections", default=None)


def borrow(opener: Opener) -> contextlib.AbstractAsyncContextManager["AsyncClient"]:
    """Return an httpx client for one call: an idle one that `opener` made, or else a new one."""
    pool = _current.get()
    # A product's own loop inherits the context, but cannot use another loop's sockets.
    if pool and pool.loop == anyio.lowlevel.current_token():
        return pool.lend(opener)
    return opener()
