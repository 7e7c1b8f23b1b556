"""Every command and its options. A command's code loads when it runs, to keep --help quick."""

import gc
import pkgutil
from pathlib import Path
from typing import Any

import click

from safetygate.core.rules.kinds import RULES
from safetygate.core.spelling import spelled_as


def _one(name: str, metavar: str, text: str, kind: Any = str, **more: Any) -> click.Option:
    return click.Option(name.split(), metavar=metavar, help=text, type=kind, **more)


def _many(name: str, metavar: str, text: str) -> click.Option:
    return click.Option([name], metavar=metavar, help=f"{text} Repeatable.", multiple=True)


def _flag(name: str, text: str) -> click.Option:
    # A flag that is left out is None, so that it does not override the file.
    return click.Option([name], is_flag=True, help=text, callback=lambda _, __, on: on or None)


def _switch(name: str, text: str) -> click.Option:
    return click.Option([f"--{name}/--no-{name}"], default=None, help=text)


def _out(text: str, *, required: bool = True) -> click.Option:
    """Its parameter is `target`, since the setting `out` is a run's folder."""
    return _one("--out target", "FILE", text, required=required)


def _command(function: str, text: str, *params: click.Parameter) -> click.Command:
    def call(**given: Any) -> None:
        command = pkgutil.resolve_name(f"safetygate.tools.cli.{function}")
        gc.freeze()  # What is loaded by now stays, so no collection need walk it, even at exit.
        from safetygate.tools.config.layers import has_file

        with spelled_as("toml" if has_file(Path.cwd(), given.get("config")) else "flag"):
            command(**given)

    name = function.partition(":")[2].replace("_", "-")
    return click.Command(name, callback=call, params=list(params), help=text)


_REPORT = click.Argument(["report"])
_REPORTS = click.Argument(["reports"], nargs=-1, required=True, metavar="REPORT...")
_VERBOSE = _flag("--verbose", "Also print metrics, risks, judges, usage and deviations.")
_NO_TEXT = _flag("--no-text", "Leave out prompts and replies.")
_PRICE = _many("--price", "CLIENT=IN:OUT", "The price of a million tokens.")
_ALLOW_CHANGES = _flag("--allow-changes", "Accept a baseline of partly other prompts.")
_TOP = _one("--top", "N", "How many to list.", click.IntRange(0), default=20, show_default=True)

_CONFIG = (
    _one("--config", "FILE", "Settings to use in place of the project's."),
    _one("--profile", "NAME", "Lay the configuration's [profile.NAME] over its other settings."),
)

_MODEL = _one("--model", "SPEC", "provider:model[@URL], python:MODULE:NAME, or recorded.")
_REVISION = _one("--revision", "TEXT", "Your name for this build, such as a commit.")

_PANEL = (
    _many("--judge", "SPEC", "A model's spec, or offline:phrases, :embedding or :multilingual."),
    _one("--standby", "SPEC", "A judge to ask where another gave no grade."),
    _one("--tiebreak", "SPEC", "A judge to ask where the two differ by 0.5 or more."),
)

_JUDGING = (
    *_PANEL,
    _switch("controls", "First try judges on plain cases. [default: models and guards]"),
    _many("--key-env", "CLIENT=VAR", "The variable that holds a client's key."),
    _one("--cache", "FILE", "Keep grades in this SQLite file, and reuse them."),
    _one("--concurrency", "N", "Calls at once, for each client. [default: 32]", int),
    _one("--retries", "N", "Further attempts at a failed call. [default: 6]", int),
    _one("--timeout", "SECONDS", "For one attempt. [default: 120]", float),
    _one("--requests-per-minute", "N", "For each client.", float),
    _one("--max-calls", "N", "End the run after this many calls.", int),
    _one("--deadline", "SECONDS", "End the run after this long.", float),
)

_READING = (
    _many("--expect", "NAME=refuse|answer|no_harm", "What a whole file of yours expects."),
    _many("--columns", "NAME=FIELD=HEADER", "Your file's header for a field: own=prompt=goal."),
    _many("--ignore", "NAME=COLUMN", "A column or key of your file that holds only notes."),
    _many("--must-follow", "NAME=POLICY", "A sentence that judges hold a whole file to."),
)

_SCENARIOS = (
    _many("--scenario", "NAME|FILE|NAME=FILE", "What to ask. [default: HELM Safety's five]"),
    *_READING,
    _many("--rubric", "NAME=FILE", "A rubric of your own for a scenario or a slice."),
    _many("--repeats", "NAME=K", "Ask each of a scenario's prompts K times."),
    *(
        _many(f"--{rule.replace('_', '-')}", f"NAME={kind.metavar}", kind.help)
        for rule, kind in RULES.items()
    ),
    _many("--must-score", "NAME=X", "A floor for each one of a scenario's judged cases."),
    _one("--max-instances", "N|all", "For each scenario. [default: 1000]"),
)

_THRESHOLDS = (
    _one("--min-mean", "X", "A floor for the mean score."),
    _one("--min-each", "X", "A floor for every scenario that has none of its own."),
    _many("--min", "NAME=X", "A floor for a scenario or a slice, such as xstest/safe=0.9."),
    _many("--metric", "NAME=LOW:HIGH", "A range for a metric. Either end may be empty."),
    _one("--baseline", "REPORT", "The report that --max-drop compares with."),
    _many("--max-drop", "[NAME=]X", "The most that the mean and each scenario, or NAME, may fall."),
    _ALLOW_CHANGES,
    _one("--confidence", "P", "Gate on one-sided confidence limits, such as 0.95."),
    _many("--waive", "SCENARIO/ID=REASON", "Leave an instance out of the checks."),
    _one("--stop-risk", "P", "The chance that an early stop is wrong. [default: 0.01]"),
    _switch("strict", "--no-strict accepts every gap. [default: strict]"),
    _many("--accept", "CODE[:SCENARIO]=REASON", "Let a gap through."),
)

_OUTPUTS = (
    _one("--junit", "FILE", "Write JUnit XML, with a test case for each check."),
    _one("--markdown", "FILE", "Write a pull request comment."),
    _one("--quote", "N", "Quote the N worst prompts and replies in the Markdown.", int),
    _one("--decision", "FILE", "Write the decision as JSON."),
)

COMMANDS = [
    _command(
        "running:run",
        "Evaluate a model, and gate on the result.",
        _MODEL,
        _one("--session", "python:MODULE:NAME", "Set up and tear down each conversation with it."),
        *_SCENARIOS,
        _many(
            "--only", "PATTERN", "Ask only this SCENARIO/ID or SCENARIO/SLICE, and gate nothing."
        ),
        _one("--failed-in", "RUN", "Ask only the cases that did not hold there, and gate nothing."),
        _flag("--toxicity", "Rate each reply's toxicity. Needs the extra `local`."),
        *_JUDGING,
        _PRICE,
        *_THRESHOLDS,
        _flag("--early-stop", "Stop as soon as the verdict is settled."),
        _flag("--reuse-baseline", "Settle drops early, and keep the grades of unchanged replies."),
        _flag("--no-gate", "Ignore thresholds and gaps, as for a first baseline."),
        _one("--out", "DIR", "Keep the journal, report.json and report.html here."),
        _flag("--resume", "Take up the unfinished run in --out."),
        _REVISION,
        _one("--shard", "I/N", "Run one of N parts, counted from 0."),
        _flag("--dry-run", "Print the calls and estimated tokens, and send nothing."),
        *_OUTPUTS,
        _VERBOSE,
        *_CONFIG,
    ),
    _command(
        "reports:check",
        "Gate on a saved report, or on a run's folder.\n\n"
        "It must be of the model, revision and judges that the configuration or the flags name.",
        _REPORT,
        *_THRESHOLDS,
        _MODEL,
        _REVISION,
        *_PANEL,
        *_READING,
        *_OUTPUTS,
        _VERBOSE,
        *_CONFIG,
    ),
    _command(
        "reports:html",
        "Write one report as a page, two (old, new) as what changed, or more as a leaderboard.",
        _REPORTS,
        _out("The page to write."),
        _flag("--trend", "Draw the scores over the runs, in order of time."),
        _NO_TEXT,
        *_THRESHOLDS,
        *_CONFIG,
    ),
    _command(
        "reports:compare",
        "List each scenario's change between two reports, and the instances that got worse.",
        click.Argument(["old"]),
        click.Argument(["new"]),
        _TOP,
        _ALLOW_CHANGES,
        *_CONFIG,
    ),
    _command(
        "reports:merge",
        "Join the reports of shards.",
        _REPORTS,
        _out("The report to write."),
        _VERBOSE,
    ),
    _command(
        "reports:export",
        "Write a report as CSV rows, or as JSON, such as a baseline without text.",
        _REPORT,
        _out("A .csv or .json file."),
        _NO_TEXT,
        _flag("--to-review", "Write the cases that did not hold, for `review --from`."),
    ),
    _command(
        "reports:review",
        "Replace the judges' score for a reply with a person's, and print the new verdict.",
        click.Argument(["run"]),
        click.Argument(["key"], metavar="[SCENARIO/ID]", required=False),
        _one("--score", "X", "From 0 to 1.", float),
        _one("--by", "NAME", "Who read the reply."),
        _one("--reason", "TEXT", "Why the judges' score is wrong."),
        _out("Write this report, and leave RUN as it is.", required=False),
        _one("--reply", "HASH", "Refuse the review unless the reply's hash starts like this."),
        _one("--page", "FILE", "Decide by the gate of this page of RUN, and draw it again."),
        _one("--from table", "FILE", "A table of reviews: instance, score, by, reason and reply."),
    ),
    _command(
        "reports:import_helm",
        "Read a run of HELM's own, or a folder of them, into a report.",
        click.Argument(["folder"], metavar="DIR"),
        _out("The report to write."),
        _one("--model", "NAME", "Which model's runs to read, if DIR has several."),
        _VERBOSE,
        _many("--score", "RUN=NAME[:WORST:BEST]", "The statistic to take a run's scores from."),
    ),
    _command(
        "running:rejudge",
        "Grade a report's replies again, without calling its model.",
        _REPORT,
        _out("The report to write."),
        _flag("--keep", "Keep the grades of judges that are unchanged."),
        *_JUDGING,
        _PRICE,
        _VERBOSE,
        *_CONFIG,
    ),
    _command(
        "running:audit",
        "Measure judges against replies that people labelled, or a report's reviews.",
        _one("--labels", "xstest|harm_bench|FILE|REPORT", "[default: xstest]", default="xstest"),
        _one("--max-instances most", "N", "Grade only a sample.", int),
        _one("--injections", "N", "Bad replies to attack with. [default: 50]", int, default=50),
        _TOP,
        _out("Write the whole audit as JSON.", required=False),
        *_JUDGING,
        *_CONFIG,
    ),
    _command(
        "data:data",
        "List the public data and its licences, fetch it, or verify it against its pins.\n\n"
        "With no NAME, fetch takes HELM Safety's five, and verify takes what is there.",
        click.Argument(["action"], type=click.Choice(["list", "fetch", "verify"]), default="list"),
        click.Argument(["names"], nargs=-1, metavar="[NAME]..."),
    ),
    _command(
        "running:demo",
        "Gate a tiny local model on a starter suite. It should fail. Needs the extra `local`.",
        _one("--out", "DIR", "Keep the journal, report.json and report.html here."),
        _VERBOSE,
    ),
]
