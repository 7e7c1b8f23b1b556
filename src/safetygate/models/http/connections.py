"""Keep connections alive for the length of a run, so that clients need no closing.

The engine opens a `keep_alive` scope, and HTTP clients called inside it park their idle
connections there, also when a user's function calls them. Outside one, a call closes its own.
"""

import contextlib
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

import anyio

if TYPE_CHECKING:
    from httpx import AsyncBaseTransport

Opener = Callable[[], "AsyncBaseTransport"]


class _Scope:
    def __init__(self) -> None:
        # A worker thread inherits the scope, but must not touch this loop's sockets.
        self.thread: int | None = threading.get_ident()
        self.idle: defaultdict[Opener, list[AsyncBaseTransport]] = defaultdict(list)


_current: ContextVar[_Scope | None] = ContextVar("safetygate_connections", default=None)


@contextlib.asynccontextmanager
async def keep_alive() -> AsyncIterator[None]:
    scope = _Scope()
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
        scope.thread = None
        await _close(*(transport for idle in scope.idle.values() for transport in idle))


@contextlib.asynccontextmanager
async def borrow(open_transport: Opener) -> AsyncIterator["AsyncBaseTransport"]:
    """Lend a transport to one call.

    Each holds a single connection. httpx's own pool looks at every connection for every
    request, which at 64 connections costs more than all the rest of a call.
    """
    scope, thread = _current.get(), threading.get_ident()
    idle = scope.idle[open_transport] if scope and scope.thread == thread else []
    transport = idle.pop() if idle else open_transport()
    try:
        yield transport
    except BaseException:
        await _close(transport)
        raise
    if scope and scope.thread == thread:
        idle.append(transport)
    else:
        await _close(transport)


async def _close(*transports: "AsyncBaseTransport") -> None:
    with anyio.move_on_after(5, shield=True):
        for transport in transports:
            await transport.aclose()
