"""Make one client's calls: limit them, time them out, and retry them."""

import asyncio
import contextlib
import math
import random
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, TypeVar

import anyio
import sniffio

from safetygate.clients.secrets import hide_secrets
from safetygate.core.errors import (
    ModelAccessError,
    ModelError,
    SafetyGateError,
    TransientModelError,
)
from safetygate.core.text import describe, file_limit, walk_causes
from safetygate.run.calls.limits import Halted, RunStopper
from safetygate.system.throttle import AdaptiveSemaphore, RateLimiter, wait_hint

T = TypeVar("T")

_HOPELESS_AFTER = 10
_LEAST_FAILURES_IN_A_ROW = 50
_LONGEST_WAIT = 600
# The first wait and the longest, in seconds. A rate limit often lasts out its minute.
_BACKOFF = 0.25, 8.0
_RATE_LIMIT_BACKOFF = 1.0, 30.0
_jitter = random.Random()
# Classes are matched by name, since httpx, requests, aiohttp and each vendor's SDK have their own.
_BROKEN_CONNECTION = re.compile(
    "Timeout|Connect|NetworkError|RemoteProtocolError|PayloadError|ChunkedEncoding|IncompleteRead"
    "|URLError"
)


class _TimedOut(TransientModelError):
    pass


class Caller:
    def __init__(
        self,
        name: str,
        stopper: RunStopper,
        slots: AdaptiveSemaphore,
        pace: RateLimiter | None,
        *,
        timed: bool = True,
        paid: bool = True,
        retries: int | None = None,
    ) -> None:
        self.name = name
        self.slots = slots
        self.calls = 0
        self.has_succeeded = False
        """Whether any task has succeeded, in this run or its journal."""
        self.down: BaseException | None = None
        """Why it is no longer called."""
        self.is_covered: Callable[[], bool] = lambda: False
        """Whether the run can go on without the clients that are down."""
        self.last_retry = math.inf
        """The time on the loop's clock after which no retry starts."""
        self.private: Collection[str] = ()
        """What no error of this client may quote."""
        self.limits = stopper.limits
        self._stopper = stopper
        self._pace = pace
        self._timeout = stopper.limits.timeout if timed else None
        self._paid = paid
        self.retries = stopper.limits.retries if retries is None else retries
        self._first: anyio.Event | None = None
        self._first_loss: tuple[str, BaseException | None] | None = None
        self._losses = self._failures_in_a_row = 0

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        return (await self.retrying(lambda: self.once(work)))[0]

    async def retrying(self, task: Callable[[], Awaitable[T]]) -> T:
        """Run a task of one or more calls, again if one fails in passing. The first runs alone."""
        if self._first is not None:
            if not self._first.is_set():
                await self._first.wait()
            return await self._with_retries(task)
        self._first = anyio.Event()
        try:
            return await self._with_retries(task)
        finally:
            self._first.set()

    async def once(self, work: Callable[[], Awaitable[T]]) -> tuple[T, float]:
        """Make one call within the limits, and also return its seconds."""
        async with self.slots:
            await self._await_turn()
            sent_at = time.monotonic()
            try:
                value = await self._attempt(work)
            except TransientModelError as error:
                # While the slot is held, so that the next in line already sees any pause.
                self._slow_down(error, sent_at)
                raise
            self.slots.succeeded()
            self._failures_in_a_row = 0
            return value, time.monotonic() - sent_at

    def check_running(self) -> None:
        if self._stopper.reason:
            raise Halted

    def note_loss(self, error: ModelError, private: Collection[str] = ()) -> None:
        """Count a failed instance, and give up on a client that has only ever failed."""
        if isinstance(error, TransientModelError) and not isinstance(error, _TimedOut):
            self._note_failure_in_a_row(describe(error, private))
        if self.has_succeeded or self.down:
            return
        cause = describe(error, private)
        self._first_loss = self._first_loss or (
            cause,
            None if private else error.__cause__ or error,
        )
        self._losses += 1
        if self._losses == _HOPELESS_AFTER:
            hopeless = ModelAccessError(
                f"{self.name} failed on {_HOPELESS_AFTER} instances and succeeded on none, so the "
                f"run stopped. Check that it is up and rightly named. "
                f"The first failure: {self._first_loss[0]}"
            )
            hopeless.__cause__ = self._first_loss[1]
            self.give_up(hopeless)

    def _note_failure_in_a_row(self, cause: str) -> None:
        """Each call that hangs keeps a thread or a connection, so there must be an end to them."""
        self._failures_in_a_row += 1
        # Two whole rounds of calls can fall into one short outage.
        if self._failures_in_a_row == max(_LEAST_FAILURES_IN_A_ROW, 2 * self.slots.size + 1):
            what = f"{self.name} failed {self._failures_in_a_row:,} times in a row"
            error = ModelAccessError(f"{what}. Check that it is up. The last failure: {cause}")
            self.give_up(error, what if self.has_succeeded else None)

    def give_up(self, error: ModelAccessError, reason: str | None = None) -> None:
        """End the run, unless others cover. With a `reason`, it ends in a report, not an error."""
        self.down = self.down or error
        if self.is_covered():
            self._stopper.log.info("judge_down", client=self.name)
        elif reason:
            self._stopper.halt(reason)
        else:
            self._stopper.fail(error)

    async def _with_retries(self, task: Callable[[], Awaitable[T]]) -> T:
        stopper = self._stopper
        for attempt in range(self.retries):
            try:
                return await task()
            except TransientModelError as error:
                wait = _wait_after(error, attempt)
                if anyio.current_time() + wait > self.last_retry:
                    raise
            stopper.log.debug("call_retried", client=self.name, attempt=attempt + 1, wait=wait)
            await stopper.sleep(wait)
        return await task()

    async def _await_turn(self) -> None:
        while True:
            while (pause := self.slots.paused_until - time.monotonic()) > 0:
                await self._stopper.sleep(pause)
            if self._pace and (wait := self._pace.reserve()) > 0:
                await self._stopper.sleep(wait)
            if self.slots.paused_until <= time.monotonic():
                return

    async def _attempt(self, work: Callable[[], Awaitable[T]]) -> T:
        self._check_up()
        if self._paid:
            self._stopper.spend()
        elif self._stopper.error:
            raise Halted
        self.calls += 1
        with anyio.move_on_after(self._timeout) if self._timeout else contextlib.nullcontext():
            try:
                return await work()
            except BaseException as error:
                if not is_clients_own(error):
                    raise
                if not isinstance(error, SafetyGateError) and (limit := file_limit(error)):
                    error = ModelAccessError(f"{self.name} cannot be called. {limit}")
                if isinstance(error, SafetyGateError) and not isinstance(error, ModelError):
                    hide_secrets(error, self.private)
                    # Now, before the slot passes to another call that would meet the same.
                    if isinstance(error, ModelAccessError):
                        self.give_up(error)
                        self._check_up()
                    self._stopper.fail(error)
                    raise Halted from None
                failure = classify(error)
            hide_secrets(failure, self.private)
            raise failure
        cause = f"{self.name} gave no answer within {self._timeout:g} s."
        self._note_failure_in_a_row(cause)
        raise _TimedOut(cause)

    def _check_up(self) -> None:
        if self.down:
            self.check_running()
            raise ModelError(f"{self.name} is down, and no longer called. {describe(self.down)}")

    def _slow_down(self, error: TransientModelError, sent_at: float) -> None:
        asked = _asked_wait(error)
        if asked is not None and asked > _LONGEST_WAIT:
            self.give_up(
                ModelAccessError(
                    f"{self.name} asks for a wait of {asked:,.0f} s, so the run stopped. "
                    f"Resume it after that. {describe(error)}"
                )
            )
            self._check_up()
        if asked is not None or error.status == 429:
            self.slots.rate_limited(sent_at, asked)


def _wait_after(error: TransientModelError, attempt: int) -> float:
    if (asked := _asked_wait(error)) is not None:
        return asked + _jitter.uniform(0, 0.05 + asked / 10)
    base, longest = _RATE_LIMIT_BACKOFF if error.status == 429 else _BACKOFF
    return min(longest, base * 2.0 ** min(attempt, 20)) * _jitter.uniform(0.5, 1.0)


def _asked_wait(error: TransientModelError) -> float | None:
    wait = error.retry_after
    return wait if isinstance(wait, int | float) and wait > 0 else None


def is_clients_own(error: BaseException) -> bool:
    """Tell a client's failure from the run being cancelled or interrupted.

    An exit, a pytest.skip or a stray cancellation that got through would end the run in silence.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_clients_own, error.exceptions))
    if isinstance(error, asyncio.CancelledError):
        if (
            sniffio.current_async_library() == "asyncio"
            and (task := asyncio.current_task())
            and task.cancelling()
        ):
            return False
        return anyio.current_effective_deadline() > anyio.current_time()
    outcome = any(kind.__name__ == "OutcomeException" for kind in type(error).__mro__)
    return outcome or isinstance(error, Exception | SystemExit)


def is_rate_limit(error: ModelError) -> bool:
    if not isinstance(error, TransientModelError):
        return False
    return error.status == 429 or (error.status is None and error.retry_after is not None)


def classify(error: BaseException) -> ModelError:
    """Return a client's exception as ours, which is transient if any of its causes may pass."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, ModelError):
        return error
    failure = ModelError(describe(error))
    for cause in walk_causes(error):
        status, wait = _read_response(cause)
        names = " ".join(kind.__name__ for kind in type(cause).__mro__)
        is_broken = status is None and _BROKEN_CONNECTION.search(names)
        if isinstance(cause, TransientModelError):
            failure = TransientModelError(describe(error), cause.retry_after, status=cause.status)
            break
        if is_broken or status == 429 or (status or 0) >= 500:
            failure = TransientModelError(describe(error), wait, status=status)
            break
    failure.__cause__ = error
    return failure


def _read_response(error: BaseException) -> tuple[int | None, float | None]:
    """Return the HTTP status that another library's exception carries, and the wait it asks for."""
    response: Any = getattr(error, "response", None)
    holders = (error, response)
    statuses = [getattr(h, n, None) for h in holders for n in ("status_code", "status", "code")]
    headers = getattr(response, "headers", None) or getattr(error, "headers", None)
    if isinstance(response, Mapping) and (boto := response.get("ResponseMetadata")):
        # Many services of AWS give a rate limit the status 400.
        is_throttled = "Throttl" in f"{type(error).__name__} {response.get('Error')}"
        statuses.append(429 if is_throttled else boto.get("HTTPStatusCode"))
        headers = boto.get("HTTPHeaders")
    status = next((int(n) for n in statuses if isinstance(n, int) and 100 <= n < 600), None)
    with contextlib.suppress(AttributeError, TypeError):  # The headers may be of any class.
        return status, wait_hint(headers or {})
    return status, None
