"""Hold a user's context manager around one conversation, and leave it whatever happens."""

import contextlib
import contextvars
import functools
import inspect
import logging
import math
from collections.abc import AsyncIterator
from typing import Any

import anyio
import sniffio

from safetygate.clients.options import SessionFunction
from safetygate.clients.secrets import find_secrets, hide_secrets
from safetygate.core.errors import ModelError
from safetygate.core.protocol import Request
from safetygate.core.text import describe
from safetygate.system.threads import Worker, current_worker, in_thread, is_async

# How long to wait for an entry or a call that has been given up, before going on without it.
_GRACE_SECONDS = 2
_TOO_LONG = "It took longer than Limits.timeout allows."
_LEAVE_SECONDS_IF_CANCELLED = 10


class SessionError(ModelError):
    """A session could not be entered or left."""


@contextlib.asynccontextmanager
async def entered(
    function: SessionFunction, request: Request, seconds: float | None
) -> AsyncIterator[Any]:
    """Yield the value of a new session. `seconds` limits entering, and leaving."""
    session = _Session(function, request, seconds or math.inf)
    error: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(session.hold)
        try:
            await session.ready.wait()
            if session.is_entered:
                with contextlib.ExitStack() as stack:
                    # The product sees what the manager has set, as inside a plain `with`.
                    for variable, value in session.variables.items():
                        stack.callback(variable.reset, variable.set(value))
                    yield session.value
        except BaseException as caught:  # Raised again below, or the task group would wrap it.
            error = caught
        session.release(error)
    failure = session.failure
    if isinstance(error, ModelError):
        hide_secrets(error, session.secrets)
    if failure and isinstance(error, ModelError | None):
        raise failure
    if error:
        raise error


class _Session:
    """The manager is held by a shielded task of its own, which no cancellation of a run reaches."""

    def __init__(self, function: SessionFunction, request: Request, timeout: float) -> None:
        self._function, self._request, self._timeout = function, request, timeout
        self.ready, self._released = anyio.Event(), anyio.Event()
        self.is_entered = False
        self.value: Any = None
        self.variables: dict[contextvars.ContextVar[Any], Any] = {}
        self.failure: SessionError | None = None
        self.secrets: set[str] = set()
        self._error: Exception | None = None
        """What the conversation ended with, for the manager to see."""
        self._entering = anyio.CancelScope(deadline=anyio.current_time() + timeout)
        self._leaving = anyio.CancelScope()
        self._leave_seconds = timeout + _GRACE_SECONDS
        self._sync_manager = contextlib.ExitStack()
        self._sync_context = contextvars.copy_context()

    async def hold(self) -> None:
        with anyio.CancelScope(shield=True), contextlib.closing(Worker()) as worker:
            try:
                await self._hold_async(worker)
            finally:  # On trio, Ctrl-C can be raised in any task.
                await self._leave_sync(worker)
        self.ready.set()

    def release(self, error: BaseException | None) -> None:
        """Have the session left, now that the conversation has ended."""
        self._released.set()
        now = anyio.current_time()
        if isinstance(error, Exception | None):
            self._error = error
        else:  # A cancellation cannot be raised in another task.
            self._error = SessionError("The conversation was cancelled.")
            self._leave_seconds = min(self._leave_seconds, _LEAVE_SECONDS_IF_CANCELLED)
        self._entering.deadline = min(self._entering.deadline, now + _GRACE_SECONDS)
        self._leaving.deadline = now + self._leave_seconds
        self.secrets |= find_secrets(self.value)

    async def _hold_async(self, worker: Worker) -> None:
        before, is_released = contextvars.copy_context(), False
        try:
            with self._entering, self._leaving:
                async with await self._make_manager(worker) as self.value:
                    self._leaving.shield = self.is_entered = True  # From the limit on entering.
                    self.secrets = find_secrets(self.value)
                    self.variables = {
                        variable: value
                        for context in (contextvars.copy_context(), self._sync_context)
                        for variable, value in context.items()
                        if before.get(variable, before) is not value
                        and variable is not sniffio.current_async_library_cvar
                    } | {current_worker: worker}
                    self.ready.set()
                    await self._released.wait()
                    is_released = True
                    if self._error:
                        raise self._error
        except BaseException as error:
            self._note_failure(error)
        else:
            if self._entering.cancelled_caught or self._leaving.cancelled_caught:
                self._note_failure(TimeoutError(_TOO_LONG))
            elif not is_released:
                self._note_failure(RuntimeError("It ended before the conversation did."))

    async def _make_manager(self, worker: Worker) -> Any:
        """Return an async manager. A sync one is entered here, on the thread that makes it."""
        function, request = self._function, self._request
        needs_loop = is_async(function) or inspect.isasyncgenfunction(inspect.unwrap(function))
        if needs_loop or (hasattr(function, "__aenter__") and not hasattr(function, "__enter__")):
            made: Any = function(request)
        else:
            made = await worker.run(lambda: self._enter_sync(function(request)), self._sync_context)
        if not hasattr(made, "__aenter__"):
            made = await made
        if hasattr(made, "__aenter__"):
            return made
        return await worker.run(lambda: self._enter_sync(made), self._sync_context)

    def _enter_sync(self, made: Any) -> Any:
        if inspect.isawaitable(made) or hasattr(made, "__aenter__"):
            return made
        if not hasattr(made, "__enter__"):
            raise TypeError(
                f"It returned a {type(made).__name__}. Return a context manager, as a function "
                "under @contextmanager or @asynccontextmanager does."
            )
        return contextlib.nullcontext(self._sync_manager.enter_context(made))

    async def _leave_sync(self, worker: Worker) -> None:
        if not worker.is_started:
            return
        error = self.failure or self._error
        details = (type(error), error, error.__traceback__) if error else (None, None, None)
        leave = functools.partial(self._sync_manager.__exit__, *details)
        try:
            if self.is_entered and not worker.is_free:
                with anyio.move_on_after(_GRACE_SECONDS):
                    await worker.run(lambda: None)
            # An entry that is still running is left by its own thread, however late it ends.
            with anyio.move_on_after(self._leave_seconds if self.is_entered else _GRACE_SECONDS):
                if worker.is_free or not self.is_entered:
                    await worker.run(leave, self._sync_context)
                else:  # The product hangs on the session's thread.
                    await in_thread(lambda: self._sync_context.run(leave), may_hang=True)
                return
            raise TimeoutError(_TOO_LONG)
        except BaseException as failure:
            self._note_failure(failure)

    def _note_failure(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, KeyboardInterrupt):
            raise error
        if error is self._error or self.failure:
            return
        step = "left" if self.is_entered else "entered"
        cause = describe(error, self.secrets)
        self.failure = SessionError(f"The session could not be {step}: {cause}")
        self.failure.__cause__ = error
        hide_secrets(self.failure, self.secrets)
        # A run that is being cancelled records no result, so this may be the only trace.
        logging.getLogger("safetygate").info("event='session_not_%s'", step)
