"""Tell the caller how far a run has come."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from safetygate.errors import ConfigError


class Progress(NamedTuple):
    done: int
    total: int
    errors: int
    """How many of the instances that are done have no score."""


Listener = Callable[[Progress], object]


def check_listener(progress: bool | Listener | None) -> None:
    usable = progress is None or isinstance(progress, bool) or callable(progress)
    if not usable or inspect.iscoroutinefunction(progress):
        raise ConfigError("progress= must be True, False, None or a plain function of a Progress.")


@contextlib.contextmanager
def listener(progress: bool | Listener | None) -> Iterator[Listener]:
    if callable(progress):
        yield progress
    elif progress or (progress is None and sys.stderr and sys.stderr.isatty()):
        with _bar() as show:
            yield show
    else:
        yield lambda _: None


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
