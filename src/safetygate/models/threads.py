"""Run blocking code without blocking the event loop."""

from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a worker thread. Cancelling returns at once, and leaves it to finish alone."""
    # A limiter of its own: anyio's shared one would cap concurrency at 40 and starve the host.
    limiter = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
