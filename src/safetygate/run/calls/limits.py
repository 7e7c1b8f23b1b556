"""How hard a run may push, for how long, and how it ends before its work does."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

import anyio
from pydantic import Field

from safetygate.core.records import Argument
from safetygate.run.calls.log import Log

Positive = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]


class Limits(Argument):
    """`max_calls` and `deadline` end a run. The others apply to every client separately."""

    concurrency: int = Field(default=32, ge=1, strict=True)
    """Unless it is given, a sync target is called once at a time."""
    retries: int = Field(default=6, ge=0, strict=True)
    timeout: Positive | None = 120
    """Seconds for one attempt."""
    requests_per_minute: Positive | None = None
    max_calls: int | None = Field(default=None, ge=0, strict=True)
    """Retries count. Offline judges and cache hits do not."""
    deadline: Positive | None = None
    """Seconds from the first call."""


# Calls in flight are already paid for, so they get a moment to reach the journal.
_GRACE_SECONDS = 2.0


class Halted(Exception):
    """The run has stopped, so this call was not made."""


class RunStopper:
    def __init__(self, limits: Limits, log: Log) -> None:
        self.limits = limits
        self.log = log
        self.scope = anyio.CancelScope()
        self.reason: str | None = None
        self.error: BaseException | None = None
        self._calls = 0
        self._halted = anyio.Event()

    def halt(self, reason: str) -> None:
        """Start no more calls, and let those in flight finish."""
        if self.reason is None:
            self.reason = reason
            self.log.info("run_halted", reason=reason)
            self._halted.set()

    def cancel(self, reason: str) -> None:
        self.halt(reason)
        self.scope.cancel()

    def fail(self, error: BaseException) -> None:
        """End the run, which then raises `error`."""
        self.error = self.error or error
        self.halt(f"it met a {type(error).__name__}")
        self.scope.deadline = min(self.scope.deadline, anyio.current_time() + _GRACE_SECONDS)

    def can_afford(self, calls: int) -> bool:
        return self.limits.max_calls is None or self._calls + calls <= self.limits.max_calls

    def spend(self) -> None:
        """Count a call that is about to be made."""
        if self._calls == self.limits.max_calls:
            self.halt("it reached max_calls")
        if self.reason:
            raise Halted
        self._calls += 1

    async def sleep(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._halted.wait()
        if self.reason:
            raise Halted

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """End the run at an exception in a task, without cancelling the calls in flight."""
        try:
            yield
        except Halted:
            pass
        except Exception as error:
            self.fail(error)
