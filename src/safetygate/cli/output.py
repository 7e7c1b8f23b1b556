"""Print results, and choose the exit status."""

import os
import sys
from typing import TYPE_CHECKING

import click

from safetygate.text import one_line

if TYPE_CHECKING:
    from safetygate.gate.decision import Decision
    from safetygate.report.report import Report

COULD_NOT_RUN = 2
INCONCLUSIVE = 3
_STATUS = {"pass": (0, "green"), "fail": (1, "red"), "inconclusive": (INCONCLUSIVE, "yellow")}


def say(text: str, *, err: bool = False) -> None:
    """Print, and go on if no one reads it, as after `| head`: the files and the status remain."""
    try:
        click.echo(text, err=err)
    except OSError:
        # Python flushes the stream again at exit, and would change the status if that failed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())


def wrote(*paths: object) -> None:
    say(one_line(f"Wrote {' and '.join(map(str, paths))}."))


def show(report: "Report", decision: "Decision | None", verbose: bool | None) -> int:
    """Print the summary, and return the decision's exit status."""
    from safetygate.render.terminal import format_summary

    headline, _, rest = format_summary(report, decision, verbose=bool(verbose)).partition("\n")
    status, colour = (0, None) if decision is None else _STATUS[decision.verdict]
    say(f"{click.style(headline, fg=colour, bold=True)}\n{rest}\n")
    return status
