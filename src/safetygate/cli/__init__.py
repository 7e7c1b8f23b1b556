"""The command line. Commands import the library when they run, so that `--help` is quick."""

import gc
import io
import os
import signal
import sys
import traceback
from typing import Any

import click

from safetygate import __version__
from safetygate.cli import data, demo, gating, judges, reports
from safetygate.cli.output import COULD_NOT_RUN, say
from safetygate.errors import SafetyGateError
from safetygate.text import printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Keep exit status 1 for a failed gate, which a crash would otherwise share."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except (click.UsageError, click.exceptions.Exit):
            raise
        except (SafetyGateError, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt):
                # click would answer another Ctrl-C with the status of a failed gate.
                signal.signal(signal.SIGINT, lambda *_: os._exit(COULD_NOT_RUN))
            cause = f"Error: {error}" if isinstance(error, SafetyGateError) else "Interrupted."
            for line in (cause, *getattr(error, "__notes__", ())):
                say(printable(line), err=True)
        except Exception:
            say(printable(traceback.format_exc()), err=True)
        raise click.exceptions.Exit(COULD_NOT_RUN)


@click.group(
    cls=_Commands,
    commands=[
        gating.run,
        gating.check,
        reports.html,
        reports.compare,
        reports.merge,
        reports.export,
        reports.review,
        reports.import_helm,
        judges.rejudge,
        judges.audit,
        data.data,
        demo.demo,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="safetygate")
def main() -> None:
    """Run the HELM Safety suite against a model, and gate a release on the result.

    Exit status: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    # Results live until the end, so frequent collections would only walk over them again.
    gc.set_threshold(50_000)
