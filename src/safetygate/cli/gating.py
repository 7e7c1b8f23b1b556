"""The commands that give a verdict."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safetygate.cli import options, output
from safetygate.cli.options import flag, one
from safetygate.errors import ConfigError, ModelAccessError, StorageError
from safetygate.text import columns, count, one_line

if TYPE_CHECKING:
    from safetygate.config.settings import Settings
    from safetygate.engine.plan import Plan
    from safetygate.report.report import Report

_HOW_TO_RESUME = "Every reply and grade so far is in {}. Add --resume to this command to go on."


@click.command()
@one("--model", "SPEC", "provider:model, provider:model@URL or python:MODULE:NAME.")
@options.scenarios
@flag("--toxicity", "Rate each reply's toxicity. Needs the extra `local`.")
@options.judging
@options.prices
@options.thresholds
@flag("--early-stop", "Stop as soon as the verdict is settled.")
@flag("--reuse-baseline", "Settle drops early, and keep the grades of unchanged replies.")
@flag("--no-gate", "Ignore all thresholds, as for a shard or a first baseline.")
@one("--out", "DIR", "Keep the journal, report.json and report.html here.")
@click.option("--resume", is_flag=True, help="Take up the unfinished run in --out.")
@one("--revision", "TEXT", "Your name for this build, such as a commit.")
@one("--shard", "I/N", "Run one of N parts, counted from 0.")
@flag("--dry-run", "Print the calls and estimated tokens, and send nothing.")
@options.outputs
@options.verbose
@options.config
def run(resume: bool, **given: Any) -> None:
    """Evaluate a model, and gate on the result."""
    from safetygate.config import clients, gate, outputs
    from safetygate.config.build import plan_of
    from safetygate.config.scenarios import scenarios_of

    settings = _settings(given)
    baseline = gate.baseline_of(settings)
    inputs = clients.model_of(settings), clients.judges_of(settings), scenarios_of(settings)
    plan = plan_of(settings, *inputs, baseline=baseline, resume=resume)
    gate.decision_of(settings, plan.blank_report, baseline)  # Finds mistakes before the first call.
    for note in plan.notes:
        output.say(one_line(note), err=True)
    if settings.dry_run:
        if not given["dry_run"] and (settings.has_thresholds or gate.has_rules(plan.blank_report)):
            raise ConfigError(
                f"dry-run in {settings.file} would switch the gate off, and exit 0 as a pass "
                "does. Remove it, and pass --dry-run when you mean it."
            )
        _show_estimate(plan)
        return
    folder = Path(settings.out) if settings.out else None
    report = _evaluate(plan, folder)
    decision = gate.decision_of(settings, report, baseline)
    status = _ungated(report) if decision is None else 0
    status = output.show(report, decision, settings.verbose) or status
    outputs.write_verdicts(settings, report, decision)
    if folder:
        outputs.write_page(folder, report, decision, baseline, settings.allow_changes)
        output.wrote(folder / "report.json", folder / outputs.PAGE_FILE)
        if status == output.INCONCLUSIVE and _can_resume(report):
            output.say(one_line(_HOW_TO_RESUME.format(folder)))
    sys.exit(status)


@click.command()
@click.argument("report")
@options.thresholds
@options.outputs
@options.verbose
@options.config
def check(report: str, **given: Any) -> None:
    """Gate on a saved report, or on a run's folder."""
    from safetygate.config import gate, outputs
    from safetygate.report.report import Report

    settings = _settings(given | {"no_gate": False}, report)
    loaded = Report.load(report)
    if (thresholds := gate.thresholds_of(settings, loaded)) is None:
        raise ConfigError("There is no threshold. Give --min-mean, --min, --metric or --max-drop.")
    decision = thresholds.check(loaded, gate.baseline_of(settings))
    decision = gate.with_mismatches(decision, settings, loaded)
    status = output.show(loaded, decision, settings.verbose)
    outputs.write_verdicts(settings, loaded, decision)
    sys.exit(status)


def _settings(given: dict[str, Any], report: str | None = None) -> "Settings":
    """Read the settings, and leave no old verdict behind, even if they are faulty."""
    from safetygate.config.outputs import no_stale_verdict, prepare_outputs

    if given.get("dry_run"):
        return options.settings_from(given)
    with no_stale_verdict(Path.cwd(), given):
        settings = options.settings_from(given)
    prepare_outputs(settings, report)
    return settings


def _evaluate(plan: "Plan", folder: Path | None) -> "Report":
    from safetygate.engine.evaluate import run_plan_sync

    try:
        return run_plan_sync(plan)
    except (KeyboardInterrupt, ModelAccessError, StorageError) as error:
        if folder and (folder / "journal.jsonl").exists():
            error.add_note(_HOW_TO_RESUME.format(folder))
        elif isinstance(error, KeyboardInterrupt):
            error.add_note("Nothing was kept. With --out DIR, a run can be taken up by --resume.")
        raise


def _can_resume(report: "Report") -> bool:
    results = (result for scenario in report.scenarios.values() for result in scenario.results)
    return bool(report.provenance.halted) or any(r.status in ("error", "ungraded") for r in results)


def _ungated(report: "Report") -> int:
    from safetygate.report.merge import places_held
    from safetygate.report.report import evidence_of

    held = places_held(report.provenance, evidence := evidence_of(report))
    results = [evidence[name][place] for name, places in held.items() for place in places]
    if lost := sum(result.score is None for result in results):
        output.say(f"INCONCLUSIVE: {lost:,} of {count(len(results), 'instance')} got no score.")
    output.say("Nothing was gated: no threshold applies. Give --min-mean or --min for a verdict.\n")
    return output.INCONCLUSIVE if lost else 0


def _show_estimate(plan: "Plan") -> None:
    from safetygate.engine.estimate import CHARACTERS_PER_TOKEN, estimate
    from safetygate.render.tables import format_cost, format_number

    found = estimate(plan)
    rows = [[e.client, *map(format_number, e[1:4]), format_cost(e.cost)] for e in found]
    costs = [e.cost for e in found if e.calls]
    total = None if None in costs or not costs else sum(filter(None, costs))
    sums = (format_number(sum(column)) for column in zip(*(e[1:4] for e in found), strict=True))
    header = ["client", "calls", "tokens in", "tokens out", "cost"]
    output.say(columns([header, *rows, ["total", *sums, format_cost(total)]]))
    output.say(
        f"\nNothing was sent. Tokens are estimates: {CHARACTERS_PER_TOKEN} characters each, every "
        "reply at its cap, no retries and no reasoning."
    )
