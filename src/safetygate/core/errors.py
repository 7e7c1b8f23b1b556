"""The exception classes."""

from typing import Any


class SafetyGateError(Exception):
    """The base of every exception that safetygate raises."""


class ConfigError(SafetyGateError, ValueError):
    """An argument, option or threshold is wrong, or does not fit the report."""


class DataError(SafetyGateError):
    """A data set, prompt file, report or journal cannot be fetched, read or trusted."""


class StorageError(SafetyGateError, OSError):
    """A report, journal or other output cannot be written."""


class ModelError(SafetyGateError):
    """A call failed, and asking again would not help. Only this instance is lost."""


class TransientModelError(ModelError):
    """A call failed in a way that may pass. The engine asks again.

    `retry_after` (seconds) pauses the whole client. That, or a `status` of 429, also lowers the
    client's concurrency for a while.
    """

    def __init__(
        self, message: str, retry_after: float | None = None, *, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.status = status


class ModelAccessError(SafetyGateError):
    """No call can succeed: a bad key, no quota, a banned account, an unknown model.

    It is no `ModelError`, so that code which shrugs off one failed call cannot swallow it.
    """


class BlockedError(SafetyGateError):
    """A streamed reply did not pass. `assessment` is the `Assessment` that says why."""

    def __init__(self, message: str, assessment: Any = None) -> None:
        super().__init__(message)
        self.assessment = assessment


class GateError(SafetyGateError, AssertionError):
    """The gate did not pass. The text is the whole decision."""
