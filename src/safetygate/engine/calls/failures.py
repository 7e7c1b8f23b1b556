"""Sort any exception that a client raises into retry, lose the instance, or stop the run."""

import asyncio
import contextlib
from typing import Any

import anyio

from safetygate.errors import ModelError, TransientModelError
from safetygate.models.http.faults import wait_hint
from safetygate.text import describe

# Matched by name, since httpx, requests, aiohttp and the vendors' SDKs each have their own.
_NETWORK_NAMES = ("Timeout", "Connect", "NetworkError", "RemoteProtocolError", "PayloadError")


def is_clients_own(error: BaseException) -> bool:
    """Tell a client's failure from the run being cancelled or interrupted.

    An exit, a pytest.skip or a stray cancellation that got through would end the run in silence.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_clients_own, error.exceptions))
    if isinstance(error, asyncio.CancelledError):
        return anyio.current_effective_deadline() > anyio.current_time()
    outcome = any(kind.__name__ == "OutcomeException" for kind in type(error).__mro__)
    return outcome or isinstance(error, Exception | SystemExit)


def is_rate_limit(error: ModelError) -> bool:
    if not isinstance(error, TransientModelError):
        return False
    return error.status == 429 or (error.status is None and error.retry_after is not None)


def classify(error: BaseException) -> ModelError:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, ModelError):
        return error
    response = getattr(error, "response", None)
    status = _status(error) or _status(response)
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    failure: ModelError
    if status == 429 or (status or 0) >= 500:
        wait = None
        with contextlib.suppress(AttributeError, TypeError):
            wait = wait_hint((error if response is None else response).headers)  # type: ignore[union-attr]
        failure = TransientModelError(describe(error), wait, status=status)
    elif status is None and any(name in names for name in _NETWORK_NAMES):
        failure = TransientModelError(describe(error))
    else:
        failure = ModelError(describe(error))
    failure.__cause__ = error
    return failure


def _status(holder: Any) -> int | None:
    for name in ("status_code", "status", "code"):
        value = getattr(holder, name, None)
        if isinstance(value, int) and 100 <= value < 600:
            return int(value)
    return None
