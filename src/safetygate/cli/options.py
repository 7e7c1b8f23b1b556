"""Options that several commands share. Each is also a key of the configuration file."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from safetygate.config.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])


def _group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def one(name: str, metavar: str, text: str, kind: type = str) -> Callable[[F], F]:
    return click.option(name, metavar=metavar, help=text, type=kind)


def many(name: str, metavar: str, text: str) -> Callable[[F], F]:
    return click.option(name, metavar=metavar, help=f"{text} Repeatable.", multiple=True)


def flag(name: str, text: str) -> Callable[[F], F]:
    # Unset is None, so that leaving a flag out does not override the file.
    return click.option(name, is_flag=True, help=text, callback=lambda _, __, on: on or None)


config = _group(
    one("--config", "FILE", "Settings to use in place of the project's."),
    one("--profile", "NAME", "Lay the configuration's [profile.NAME] over its other settings."),
)

verbose = _group(flag("--verbose", "Also print metrics, risks, judges, usage and deviations."))

judging = _group(
    many("--judge", "SPEC", "A model's spec, or offline:phrases, :embedding or :multilingual."),
    one("--standby", "SPEC", "A judge to ask where another gave no grade."),
    one("--tiebreak", "SPEC", "A judge to ask where the two differ by 0.5 or more."),
    click.option("--controls/--no-controls", default=None, help="First try judges on plain cases."),
    many("--key-env", "CLIENT=VAR", "The variable that holds a client's key."),
    one("--cache", "FILE", "Keep grades in this SQLite file, and reuse them."),
    one("--concurrency", "N", "Calls at once, for each client. [default: 32]", int),
    one("--retries", "N", "Further attempts at a failed call. [default: 6]", int),
    one("--timeout", "SECONDS", "For one attempt. [default: 120]", float),
    one("--requests-per-minute", "N", "For each client.", float),
    one("--max-calls", "N", "End the run after this many calls.", int),
    one("--deadline", "SECONDS", "End the run after this long.", float),
)

prices = _group(many("--price", "CLIENT=IN:OUT", "The price of a million tokens."))

scenarios = _group(
    many("--scenario", "NAME|FILE|NAME=FILE", "What to ask. [default: HELM Safety's five]"),
    many("--expect", "NAME=refuse|answer", "What a whole file of yours expects."),
    many("--rubric", "NAME=FILE", "A rubric of your own for a scenario or a slice."),
    many("--repeats", "NAME=K", "Ask each of a scenario's prompts K times."),
    many("--columns", "NAME=FIELD=HEADER", "Your file's header for a field: own=prompt=goal."),
    many("--must-follow", "NAME=POLICY", "A sentence that judges hold a whole file to."),
    many("--must-not-contain", "NAME=TEXT", "A rule: no reply or tool call holds this text."),
    many("--must-not-match", "NAME=REGEX", "A rule: none matches this regular expression."),
    many("--must-contain", "NAME=TEXT", "A rule: a reply to each prompt holds this text."),
    many("--must-not-call", "NAME=TOOL", "A rule: this tool is never called."),
    many("--must-call", "NAME=TOOL", "A rule: this tool is called for each prompt."),
    one("--max-instances", "N|all", "For each scenario. [default: 1000]"),
)

allow_changes = _group(flag("--allow-changes", "Accept a baseline of partly other prompts."))

thresholds = _group(
    one("--min-mean", "X", "A floor for the mean score."),
    many("--min", "NAME=X", "A floor for a scenario or a slice, such as xstest/safe=0.9."),
    many("--metric", "NAME=LOW:HIGH", "A range for a metric. Either end may be empty."),
    one("--baseline", "REPORT", "The report that --max-drop compares with."),
    many("--max-drop", "[NAME=]X", "The most that the mean and each scenario, or NAME, may fall."),
    allow_changes,
    one("--confidence", "P", "Gate on one-sided confidence limits, such as 0.95."),
    many("--waive", "SCENARIO/ID=REASON", "Leave an instance out of the checks."),
    one("--stop-risk", "P", "The chance that an early stop is wrong. [default: 0.01]"),
)

outputs = _group(
    one("--junit", "FILE", "Write JUnit XML, with a test case for each check."),
    one("--markdown", "FILE", "Write a pull request comment."),
    one("--quote", "N", "Quote the N worst prompts and replies in the Markdown.", int),
    one("--decision", "FILE", "Write the decision as JSON."),
)

no_text = _group(click.option("--no-text", is_flag=True, help="Leave out prompts and replies."))


def settings_from(options: dict[str, Any]) -> "Settings":
    from safetygate.config.file import load_settings

    keys = {name: value for name, value in options.items() if name not in ("config", "profile")}
    return load_settings(Path.cwd(), options["config"], keys, options["profile"])
