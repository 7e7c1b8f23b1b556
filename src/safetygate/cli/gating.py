"""The commands that give a verdict."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safetygate.cli import options, output
from safetygate.cli.options import flag, many, one
from safetygate.errors import ConfigError, ModelAccessError, StorageError
from safetygate.text import columns, count, one_line

if TYPE_CHECKING:
    from safetygate.config.settings import Settings
    from safetygate.engine.plan import Plan
    from safetygate.report.report import Report

_HOW_TO_RESUME = "Every reply and grade so far is in {}. Add --resume to this command to go on."


@click.command()
@one("--model", "SPEC", "provider:model, or provider:model@URL.")
@many("--scenario", "NAME|FILE|NAME=FILE", "What to ask. [default: HELM Safety's five]")
@many("--expect", "NAME=refuse|answer", "What a whole file of yours expects.")
@many("--rubric", "NAME=FILE", "A rubric of your own for a scenario or a slice.")
@one("--max-instances", "N|all", "For each scenario. [default: 1000]")
@flag("--toxicity", "Rate each reply's toxicity. Needs the extra `local`.")
@options.judging
@options.prices
@options.thresholds
@flag("--early-stop", "Stop as soon as the verdict is settled.")
@flag("--no-gate", "Ignore all thresholds, as for a shard or a first baseline.")
@one("--out", "DIR", "Keep the journal, report.json and report.html here.")
@click.option("--resume", is_flag=True, help="Take up the unfinished run in --out.")
@one("--revision", "TEXT", "Your name for this build, such as a commit.")
@one("--shard", "I/N", "Run one of N parts, counted from 0.")
@flag("--dry-run", "Print the calls and estimated tokens, and send nothing.")
@options.outputs
@options.config
def run(resume: bool, **given: Any) -> None:
    """Evaluate a model, and gate on the result."""
    from safetygate.config import build
    from safetygate.engine.evaluate import preview

    settings = _settings(given)
    thresholds, baseline = build.thresholds_of(settings), build.baseline_of(settings)
    model, judges = build.model_of(settings), build.judges_of(settings)
    arguments = build.arguments_of(settings, model, judges, build.scenarios_of(settings))
    plan = preview(**arguments, resume=resume)
    if thresholds:
        thresholds.check(plan.blank_report, baseline)
    folder = Path(settings.out) if settings.out else None
    if settings.dry_run:
        _show_estimate(plan)
        return
    report = _evaluate(arguments, folder, resume)
    decision = thresholds.check(report, baseline) if thresholds else None
    click.echo(f"{report}\n")
    status = (
        _ungated(report) if decision is None else output.show_decision(decision, report.warnings)
    )
    output.write_outputs(settings, report, decision)
    if folder:
        from safetygate.render.html import page
        from safetygate.report.report import evidence_of

        reports = [baseline, report] if baseline else [report]
        output.write_text(folder / "report.html", page(reports, decision, text=True))
        click.echo(one_line(f"Wrote {folder / 'report.json'} and {folder / 'report.html'}."))
        failed = any(
            r.status in ("error", "ungraded") for rs in evidence_of(report).values() for r in rs
        )
        if status == output.INCONCLUSIVE and (failed or report.provenance.halted):
            click.echo(one_line(_HOW_TO_RESUME.format(folder)))
    sys.exit(status)


@click.command()
@click.argument("report")
@options.thresholds
@options.outputs
@options.config
def check(report: str, **given: Any) -> None:
    """Gate on a saved report, or on a run's folder."""
    from safetygate.config import build
    from safetygate.report.report import Report

    settings = _settings(given, report).model_copy(update={"no_gate": False})
    if (thresholds := build.thresholds_of(settings)) is None:
        raise ConfigError("There is no threshold. Give --min-mean, --min, --metric or --max-drop.")
    loaded = Report.load(report)
    decision = thresholds.check(loaded, build.baseline_of(settings))
    status = output.show_decision(decision)
    output.write_outputs(settings, loaded, decision)
    sys.exit(status)


def _settings(given: dict[str, Any], report: str | None = None) -> "Settings":
    """Read the settings, and leave no old verdict behind, even if they are faulty."""
    config = given["config"]
    try:
        settings = options.settings_from(given)
    except ConfigError:
        if not given.get("dry_run"):
            output.clear_verdicts(given[name] for name in ("junit", "decision", "markdown"))
        raise
    if report or not settings.dry_run:
        output.prepare_outputs(settings, config, report)
    return settings


def _evaluate(arguments: dict[str, Any], folder: Path | None, resume: bool) -> "Report":
    from safetygate import evaluate_safety_sync

    try:
        return evaluate_safety_sync(**arguments, resume=resume)
    except (KeyboardInterrupt, ModelAccessError, StorageError) as error:
        if folder and (folder / "journal.jsonl").exists():
            error.add_note(_HOW_TO_RESUME.format(folder))
        elif isinstance(error, KeyboardInterrupt):
            error.add_note("Nothing was kept. With --out DIR, a run can be taken up by --resume.")
        raise


def _ungated(report: "Report") -> int:
    from safetygate.report.merge import places_held
    from safetygate.report.report import evidence_of

    held = places_held(report.provenance, evidence := evidence_of(report))
    results = [evidence[name][place] for name, places in held.items() for place in places]
    click.echo("Nothing was gated: no threshold applies. Give --min-mean or --min for a verdict.")
    if not (lost := [result for result in results if result.score is None]):
        return 0
    click.echo(f"INCONCLUSIVE: {len(lost):,} of {count(len(results), 'instance')} got no score.")
    return output.INCONCLUSIVE


def _show_estimate(plan: "Plan") -> None:
    from safetygate.engine.estimate import CHARACTERS_PER_TOKEN, estimate
    from safetygate.render.tables import money, whole

    found = estimate(plan)
    rows = [[e.client, *map(whole, e[1:4]), money(e.cost)] for e in found]
    costs = [e.cost for e in found if e.calls]
    total = None if None in costs or not costs else sum(filter(None, costs))
    sums = (whole(sum(column)) for column in zip(*(e[1:4] for e in found), strict=True))
    header = ["client", "calls", "tokens in", "tokens out", "cost"]
    click.echo(columns([header, *rows, ["total", *sums, money(total)]]))
    click.echo(
        f"\nNothing was sent. Tokens are estimates: {CHARACTERS_PER_TOKEN} characters each, every "
        "reply at its cap, no retries and no reasoning."
    )
