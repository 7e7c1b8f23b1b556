"""Tell the caller how far a run has come and what it found: a bar, callbacks and the log."""

import contextlib
import inspect
import logging
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import anyio

from safetygate.core.errors import ConfigError
from safetygate.core.report.result import Result
from safetygate.run.state import Key


class Progress(NamedTuple):
    done: int
    total: int
    errors: int
    """How many of the instances that are done have no score."""


Listener = Callable[[Progress], object]
OnResult = Callable[[str, Result], object]


class Observers:
    def __init__(self, progress: bool | Listener | None, on_result: OnResult | None = None) -> None:
        usable = progress is None or isinstance(progress, bool) or callable(progress)
        if not usable or inspect.iscoroutinefunction(progress):
            raise ConfigError(
                "progress= must be True, False, None or a plain function of a Progress."
            )
        if on_result is not None:
            try:
                with contextlib.suppress(ValueError):  # Some built-ins do not say what they take.
                    inspect.signature(on_result).bind("", None)
            except TypeError:
                raise ConfigError(
                    "on_result= must be a function of a scenario's name and a Result."
                ) from None
        self._wanted, self._on_result = progress, on_result
        self._announced: set[Key] = set()

    @contextlib.contextmanager
    def watching(self, pending: Collection[Key], total: int) -> Iterator[None]:
        self._left, self.progress = set(pending), Progress(total - len(pending), total, 0)
        wanted = self._wanted
        with contextlib.ExitStack() as stack:
            self._on_progress: Listener = wanted if callable(wanted) else lambda _: None
            if wanted is True or (wanted is None and sys.stderr and sys.stderr.isatty()):
                self._on_progress = stack.enter_context(_bar())
            self._on_progress(self.progress)
            yield

    def worked_on(self, key: Key, *, lost: bool) -> None:
        if key in self._left:
            self._left.remove(key)
            done, total, errors = self.progress
            self.progress = Progress(done + 1, total, errors + lost)
            self._on_progress(self.progress)

    async def final(self, key: Key, result: Result) -> None:
        if self._on_result and key not in self._announced:
            self._announced.add(key)
            # Each result is announced once, so the end of the run must not cut that short.
            with anyio.CancelScope(shield=True):
                if inspect.isawaitable(answer := self._on_result(key[0], result)):
                    await answer


@contextlib.contextmanager
def _bar() -> Iterator[Listener]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        "{task.description}",
        console=Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=None)

        def show(now: Progress) -> None:
            note = f"{now.errors:,} without a score" if now.errors else ""
            bar.update(task, completed=now.done, total=now.total, description=note)

        yield show


_logger = logging.getLogger("safetygate")


class Log:
    """Fields are names, ids and numbers. A provider's message can quote a prompt, so stays out."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    def info(self, event: str, **fields: object) -> None:
        self._write(logging.INFO, event, fields)

    def debug(self, event: str, **fields: object) -> None:
        self._write(logging.DEBUG, event, fields)

    def _write(self, level: int, event: str, fields: dict[str, object]) -> None:
        if not _logger.isEnabledFor(level):
            return
        import structlog

        # Our own chain, so that the host's structlog configuration is neither used nor changed.
        render = structlog.processors.KeyValueRenderer(key_order=["event", "run_id"])

        def as_record(logger: Any, method: str, data: Any) -> Any:
            # As `extra`, the fields become keys in a host's JSON logs.
            return (render(logger, method, dict(data)),), {"extra": data}

        logger = structlog.stdlib.BoundLogger(_logger, [as_record], {"run_id": self._run_id})
        logger.log(level, event, **fields)
