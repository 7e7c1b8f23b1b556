"""The commands that work on saved reports."""

import contextlib
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from safetygate.core.errors import ConfigError, DataError
from safetygate.core.gate import comparison
from safetygate.core.gate.decision import Decision
from safetygate.core.report.report import Report
from safetygate.core.text import StrPath, one_line
from safetygate.run.folder import claim
from safetygate.store.storage import JOURNAL_FILE, REPORT_FILE
from safetygate.system.files import hold_lock, write_text
from safetygate.tools.cli import FAILED, INCONCLUSIVE, say
from safetygate.tools.config import outputs
from safetygate.tools.config.expected import find_shortfalls, hold_saved_run
from safetygate.tools.config.gate import Gate, apply_gates, refuse_unused_baseline
from safetygate.tools.config.layers import load_settings
from safetygate.tools.config.memory import find_gates, recall
from safetygate.tools.config.page import REDRAW, Page
from safetygate.tools.config.settings import Settings
from safetygate.tools.render.decision import format_headline
from safetygate.tools.render.html import render_page, render_trend, shows_text
from safetygate.tools.render.rows import format_review_table
from safetygate.tools.render.runs import make_release
from safetygate.tools.render.terminal import format_comparison, format_summary

_STATUS = {"pass": (0, "green"), "fail": (FAILED, "red"), "inconclusive": (INCONCLUSIVE, "yellow")}
_GATE_ON = {"no_gate": False}
_Decided = tuple[Decision | None, list[Gate], bool]
"""A decision, its gates, and whether they gate more than the rules."""


def check(report: str, **given: Any) -> None:
    settings, loaded = (
        outputs.start_afresh(given | _GATE_ON, Path.cwd(), report),
        Report.load(report),
    )
    decision, *_ = _decide(settings.model_copy(update={"shard": None}), report, loaded)
    status = print_summary(loaded, decision, settings.verbose, report)
    outputs.write_verdicts(settings, loaded, decision)
    sys.exit(status)


def _decide(
    settings: Settings, path: StrPath, report: Report, baseline: Report | None = None
) -> _Decided:
    gates = find_gates(settings, path, report, hold_saved_run(settings, report), baseline)
    refuse_unused_baseline(settings, gates)
    return apply_gates(settings, gates, report), gates, settings.is_gated


def _decide_as_made(path: StrPath, report: Report) -> _Decided:
    """Apply the folder's gate, or the configuration's if it remembers none."""
    try:
        memory = recall(path, report)
        if memory and memory.gates:
            return _decide(Settings(), path, report)
        return _decide(
            load_settings(_GATE_ON | {"profile": memory and memory.profile}), path, report
        )
    except (ConfigError, DataError) as error:
        return _decide_on_rules(path, report, error)


def _decide_on_rules(path: StrPath, report: Report, cause: Exception) -> _Decided:
    """The project's gate need not fit every report that someone reads, but its rules still hold."""
    say(one_line(f"The thresholds give no verdict. {cause}"), err=True)
    return _decide(Settings(no_gate=True), path, report)


def html(reports: tuple[str, ...], target: str, trend: bool, no_text: bool, **given: Any) -> None:
    typed = [name for name, value in given.items() if value not in (None, ())]
    if typed and len(reports) > 2 and not trend:
        raise ConfigError(
            f"A leaderboard shows no verdict, so --{typed[0].replace('_', '-')} would be ignored. "
            "Drop it, or add --trend."
        )
    if "baseline" in typed and len(reports) == 2 and not trend:
        raise ConfigError("Of two reports, the first is the baseline. Drop it, or --baseline.")
    settings = load_settings(given)
    outputs.check_target(target, [*reports, settings.baseline])
    loaded = [Report.load(path) for path in reports]
    if trend:
        write_text(target, _draw_trend(settings, list(zip(reports, loaded, strict=True))))
    elif len(loaded) > 2:
        write_text(target, render_page(loaded, None, text=False))
    else:
        old, new = loaded[0] if loaded[1:] else None, loaded[-1]
        try:
            decision, gates, is_gated = _decide(settings, reports[-1], new, old)
        except (ConfigError, DataError) as error:
            if set(typed) - {"config", "profile"}:  # Whoever types a threshold expects a verdict.
                raise
            decision, gates, is_gated = _decide_on_rules(reports[-1], new, error)
        gates = [replace(gate, baseline_path=reports[0]) if old else gate for gate in gates]
        changes = settings.allow_changes
        page = Page(Path(target), gates, is_gated, old, reports[0], not no_text, changes)
        page.write(reports[-1], new, decision)
    say_written(target)


def _draw_trend(settings: Settings, given: Sequence[tuple[str, Report]]) -> str:
    """Put the runs in order of time. Only the newest is held against today's configuration."""
    runs = [(path, report) for path, report in given if not report.provenance.selected]
    if not runs:
        raise ConfigError(
            "A trend leaves out a selection of the cases, so there is nothing to draw. "
            "Name runs that were made without --only or --failed-in."
        )
    runs.sort(key=lambda run: run[1].provenance.started)
    releases = []
    before: Report | None = None
    for path, report in runs:
        old = before if settings.max_drop is not None and not settings.baseline else None
        try:
            notices = find_shortfalls(settings, report) if report is runs[-1][1] else []
            gates = find_gates(settings, path, report, notices, old)
            releases.append(make_release(report, apply_gates(settings, gates, report)))
        except (ConfigError, DataError) as error:
            broken, *_ = _decide(Settings(no_gate=True), path, report)
            releases.append(make_release(report, broken, str(error)))
        before = report
    return render_trend(releases, [path for path, report in given if report.provenance.selected])


def compare(old: str, new: str, top: int, **given: Any) -> None:
    allowed = load_settings(given).allow_changes
    found = comparison.compare(Report.load(old), Report.load(new), allow_changes=allowed)
    say(format_comparison(found, top))


def merge(reports: tuple[str, ...], target: str, verbose: bool | None) -> None:
    path = choose_report_path(target, reports)
    save_and_print(Report.merge(map(Report.load, reports)), path, verbose)


def export(report: str, target: str, no_text: bool | None, to_review: bool | None) -> None:
    if (suffix := Path(target).suffix.lower()) not in (".csv", ".json"):
        raise ConfigError(f"{target} is neither a .csv nor a .json file. Name one.")
    if to_review and (no_text or suffix != ".csv"):
        raise ConfigError(
            "--to-review writes replies to read. Name a .csv file, without --no-text."
        )
    if to_review and Path(target).is_file():
        raise ConfigError(f"{target} may hold someone's reviews. Delete it, or name another file.")
    outputs.check_target(target, [report], takes_report=suffix == ".json")
    loaded = Report.load(report)
    if suffix == ".json":
        # The export may replace the baseline, so the run is held to the old one first.
        decision, *_ = _decide_as_made(report, loaded)
        loaded.save(target, text=not no_text)
        say("This run has no verdict." if decision is None else one_line(format_headline(decision)))
    else:
        table = format_review_table(loaded) if to_review else loaded.to_csv(text=not no_text)
        write_text(target, table)
    for warning in loaded.warnings:
        say(one_line(f"Warning: {warning}"), err=True)
    say_written(target)
    if to_review:
        command = shlex.join(["safetygate", "review", report, "--from", target])
        say(one_line(f"Fill in score, by and reason where a grade is wrong. Next: {command}"))


def review(
    run: str, key: str | None, table: str | None, target: str | None, page: str | None, **one: Any
) -> None:
    if page and target:
        raise ConfigError("--out leaves RUN as it is, so its page would not change. Drop --page.")
    if table is not None and (key or any(value is not None for value in one.values())):
        raise ConfigError("--from takes each review from its table. Drop the other arguments.")
    if table is None and None in (key, one["score"], one["by"], one["reason"]):
        raise ConfigError("Give SCENARIO/ID with --score, --by and --reason, or else --from FILE.")
    source = Path(run)
    source = source.parent if source.name in (REPORT_FILE, JOURNAL_FILE) else source
    path = source / REPORT_FILE if source.is_dir() else source
    if target is not None:
        path = choose_report_path(target, [source, table])
    elif not source.exists():
        raise DataError(f"Cannot read {run}: there is no such run. Check the path.")
    is_run = (source / JOURNAL_FILE).exists()
    with hold_lock(path), claim(source) if is_run else contextlib.nullcontext():
        old = Report.load(source)
        new = old.review(str(key), **one) if table is None else old.review_from(table)
        memory = recall(source, new)
        pages = [_load_named_page(Path(page), new)] if page else []
        own = path.with_name(outputs.PAGE_FILE)
        if path.name == REPORT_FILE and own.exists() and not (page and own.samefile(page)):
            pages.append(_load_own_page(own, source, new))
        decisions = [each.decide(new) for each in pages]
        decision = decisions[0] if page else _decide_as_made(source, new)[0]
        new.save(path)
        if memory:
            memory.save(path)
        for each, made in zip(pages, decisions, strict=True):
            each.write(path.parent if path.name == REPORT_FILE else path, new, made)
    # The commands that name only the run would decide by another gate than the page's.
    if decision is not None:
        print_summary(new, decision, source=None if page else target or run)
    say_written(path, *(each.path for each in pages))
    if not page:
        say(f"Next: {format_check(target or run, memory.options if memory else [])}")


def _load_named_page(path: Path, report: Report) -> Page:
    if page := Page.load(path, report):
        return page
    raise DataError(f"{path} shows another run, or is not a page that keeps its gate. {REDRAW}")


def _load_own_page(path: Path, run: Path, report: Report) -> Page:
    """A folder's page that keeps no gate for this run takes the run's."""
    try:
        if page := Page.load(path, report):
            return page
        _, gates, is_gated = _decide_as_made(run, report)
    except DataError as error:  # The run's gate may be looser than the page's, so it cannot serve.
        _, gates, is_gated = _decide_on_rules(run, report, error)
    return Page(path, gates, is_gated, text=shows_text(path.read_text("utf-8", "replace")))


def format_check(path: str, options: Sequence[str]) -> str:
    return one_line(shlex.join(["safetygate", "check", path, *options]))


def import_helm(
    folder: str, target: str, model: str | None, score: tuple[str, ...], verbose: bool | None
) -> None:
    scores = {run: statistic for run, _, statistic in (each.partition("=") for each in score)}
    if len(scores) < len(score) or not all(scores.values()):
        raise ConfigError("Write each --score as RUN=NAME or RUN=NAME:WORST:BEST, one for a run.")
    inputs = [*Path(folder).rglob("scenario_state.json"), *Path(folder).rglob("*stats.json")]
    path = choose_report_path(target, [folder, *inputs])
    save_and_print(Report.from_helm(folder, model=model, scores=scores), path, verbose)


def choose_report_path(out: str, inputs: Iterable[StrPath | None]) -> Path:
    """Take a path without a suffix for a folder, as `run --out` does."""
    path = Path(out)
    if (path / JOURNAL_FILE).exists():
        raise ConfigError(f"{out} holds a run, whose report would be lost. Name a new file.")
    path = path / REPORT_FILE if path.is_dir() or not path.suffix else path
    outputs.check_target(path, inputs, takes_report=True)
    return path


def print_summary(
    report: Report,
    decision: Decision | None,
    verbose: bool | None = None,
    source: str | None = None,
) -> int:
    """Return the decision's exit status. `source` is the run's path, for the next commands."""
    summary = format_summary(report, decision, verbose=bool(verbose), source=source)
    headline, _, rest = summary.partition("\n")
    status, colour = (0, None) if decision is None else _STATUS[decision.verdict]
    say(f"{click.style(headline, fg=colour, bold=True)}\n{rest}\n")
    return status


def save_and_print(report: Report, target: Path, verbose: bool | None) -> None:
    report.save(target)
    print_summary(report, None, verbose)
    say_written(target)


def say_written(*paths: object) -> None:
    say(one_line(f"Wrote {' and '.join(map(str, paths))}."))
