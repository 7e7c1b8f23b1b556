"""The command line: its entry point, its printing and its exit statuses."""

import contextlib
import gc
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import click

from safetygate import __version__
from safetygate.core.errors import SafetyGateError
from safetygate.core.text import printable
from safetygate.tools.cli.commands import COMMANDS

FAILED, COULD_NOT_RUN, INCONCLUSIVE = 1, 2, 3


def say(text: str, *, err: bool = False) -> None:
    """Print, and go on if no one reads it, as after `| head`: the files and the status remain."""
    try:
        click.echo(text, err=err)
    except OSError:
        # Python flushes the stream again at exit, and would change the status if that failed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Keep exit status 1 for a failed gate, which a crash would otherwise share."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            with _treat_sigterm_as_ctrl_c():
                return super().invoke(ctx)
        except (click.UsageError, click.exceptions.Exit):
            raise
        except (SafetyGateError, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt):
                # Exit at once on a second Ctrl-C, to which click would give a failed gate's status.
                signal.signal(signal.SIGINT, lambda *_: os._exit(COULD_NOT_RUN))
            cause = f"Error: {error}" if isinstance(error, SafetyGateError) else "Interrupted."
            for line in (cause, *getattr(error, "__notes__", ())):
                say(printable(line), err=True)
        except Exception:
            say(printable(traceback.format_exc()), err=True)
        raise click.exceptions.Exit(COULD_NOT_RUN)


@contextlib.contextmanager
def _treat_sigterm_as_ctrl_c() -> Iterator[None]:
    """CI systems and containers cancel a job with SIGTERM."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


@click.group(
    cls=_Commands,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="safetygate")
def main() -> None:
    """Run safety cases against a model or a product, and gate a release on the result.

    Exit status: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    # Collect garbage rarely: results live until the end, so most passes would free nothing.
    gc.set_threshold(50_000)
    # httpx loads its own command line if it can, and with it 3 MB that no command here uses.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
