"""Tell the caller how far a run has come and what it found: a bar, callbacks and the log."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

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
        shows_bar = wanted is True or (wanted is None and sys.stderr and sys.stderr.isatty())
        listener: Listener = wanted if callable(wanted) else lambda _: None
        with _bar() if shows_bar else contextlib.nullcontext(listener) as self._on_progress:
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
