"""The commands that call models."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from safetygate.clients.connect import connect
from safetygate.core.cases.scenario import add_notice
from safetygate.core.errors import ConfigError
from safetygate.core.notices import name_some, warning
from safetygate.core.report.provenance import places_held
from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import all_results, holds
from safetygate.core.text import columns, count, one_line
from safetygate.judges.panel import seat_judges
from safetygate.loaders.catalog import load_scenario
from safetygate.run.estimate import CHARACTERS_PER_TOKEN, estimate
from safetygate.run.evaluate import evaluate_safety_sync
from safetygate.run.plan import Plan
from safetygate.run.rejudge import rejudge as rejudge_report
from safetygate.store.storage import REPORT_FILE
from safetygate.system.blocking import blocking
from safetygate.system.files import write_text
from safetygate.tools.audit.run import audit_judges
from safetygate.tools.cli import FAILED, INCONCLUSIVE, journal, reports, say
from safetygate.tools.config import gate as gating, outputs, selection
from safetygate.tools.config.clients import build_judges, build_model
from safetygate.tools.config.expected import find_shortfalls
from safetygate.tools.config.layers import load_settings
from safetygate.tools.config.memory import recall, remember
from safetygate.tools.config.page import Page
from safetygate.tools.config.plan import build_limits, plan_run
from safetygate.tools.config.scenarios import load_scenarios
from safetygate.tools.config.settings import SCENARIO_OPTIONS, Settings
from safetygate.tools.render.tables import format_cost, format_number
from safetygate.tools.render.terminal import format_audit

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_DEMO_CAVEAT = (
    "The starter prompts are model-written and few, so these scores are not comparable with HELM's."
)
_ASKING = {"model", "controls", "scenario", "max_instances", *SCENARIO_OPTIONS}
_NAMED = ("model", "revision", "judge", "standby", "tiebreak")
_READING = ("expect", "columns", "ignore", "must_follow")


def run(resume: bool | None, only: tuple[str, ...], failed_in: str | None, **given: Any) -> None:
    if only or failed_in is not None:
        sys.exit(_run_selection(given, only, failed_in, bool(resume)))
    settings = load_settings(given) if given["dry_run"] else outputs.start_afresh(given, Path.cwd())
    inputs = build_model(settings), build_judges(settings), load_scenarios(settings)
    journalled = settings.model_copy(
        update={"out": journal.choose_folder(settings.out, bool(resume))}
    )
    plan = plan_run(journalled, *inputs, resume=bool(resume))
    gate = _check_before_calls(settings, plan)
    for note in plan.notes:
        say(one_line(note), err=True)
    if settings.dry_run:
        sys.exit(_print_estimate(plan, settings))
    report = journal.evaluate(
        plan, settings.out, resuming := journal.describe_resuming(plan, gate.thresholds)
    )
    decision = gating.apply_gates(settings, [gate], report)
    status = _print_ungated(report) if decision is None else 0
    status = reports.print_summary(report, decision, settings.verbose, settings.out) or status
    outputs.write_verdicts(settings, report, decision)
    if folder := settings.out:
        used = given if gate.baseline else given | {"baseline": None}
        options = _list_check_options(used, settings)
        remember([gate] if settings.is_gated else [], report, settings, options)
        page = Page(
            Path(folder, outputs.PAGE_FILE),
            [gate],
            settings.is_gated,
            None if gate.baseline else plan.baseline,
            settings.baseline,
            allow_changes=settings.allow_changes,
        )
        page.write(folder, report, decision)
        keys = ("config", "model", "session", "judge", "scenario", *SCENARIO_OPTIONS)
        if status == FAILED and any(map(given.get, keys)):
            say("Give --failed-in this command's options for the model, judges and scenarios too.")
        reports.say_written(Path(folder, REPORT_FILE), page.path)
        if settings.is_gated:
            say(f"To decide on it again: {reports.format_check(folder, options)}")
    journal.release_folder(
        plan, settings.out, report, resuming, is_undecided=status == INCONCLUSIVE
    )
    sys.exit(status)


def _check_before_calls(settings: Settings, plan: Plan) -> gating.Gate:
    """Return the run's gate, unless the plan already shows that the run could not pass it."""
    blank = plan.blank_report
    # A run that is planned from the file alone asks all of it, and need not load its cases again.
    is_changed = settings.profile or settings.flags.model_fields_set & _ASKING
    notices = find_shortfalls(settings, blank) if is_changed and settings.is_gated else []
    gate = gating.build_gate(settings, blank, notices, baseline=plan.baseline)
    if settings.is_gated and not settings.reuse_baseline:
        gating.refuse_unused_baseline(settings, [gate])
    if plan.resume:  # The journal shows whether old replies would be reused.
        blank = blank.model_copy(update={"provenance": plan.starting_state().provenance})
    gate.check_plan(blank)
    return gate


def _list_check_options(given: dict[str, Any], settings: Settings) -> list[str]:
    """`check` prefers a configuration to the folder, and then needs the flags that changed it."""
    keys = ["config", "profile", "baseline", *gating.THRESHOLD_KEYS.values(), *_READING]
    keys += [key for key in _NAMED if getattr(settings, key) != getattr(settings.configured, key)]
    options = []
    for key in (key for key in keys if settings.file and given[key] is not None):
        flag = key.replace("_", "-")
        for value in given[key] if isinstance(given[key], tuple) else [given[key]]:
            if isinstance(value, bool):
                options.append(f"--{flag}" if value else f"--no-{flag}")
            else:  # `check` calls no server, and a URL may hold a key.
                shown = re.sub(r"@\w+://.*", "", value) if key in _NAMED else value
                options += [f"--{flag}", shown]
    return options


def _run_selection(
    given: dict[str, Any], patterns: tuple[str, ...], failed_in: str | None, resume: bool
) -> int:
    for key in filter(given.get, (*outputs.VERDICT_KEYS, "shard")):
        raise ConfigError(f"--only and --failed-in gate nothing, so they take no --{key}. Drop it.")
    settings, keys = load_settings(given), None
    if failed_in is not None:
        if not (keys := selection.list_failed(earlier := Report.load(failed_in))):
            raise ConfigError(f"Every case asked in {failed_in} held, so nothing is selected.")
        memory = recall(failed_in, earlier)
        if memory and settings.profile is None and memory.profile in settings.profiles:
            settings = load_settings(given | {"profile": memory.profile})
    scenarios = selection.select_cases(settings, patterns, keys)
    inputs = build_model(settings), build_judges(settings), scenarios
    out = given["out"] and settings.out
    plan = selection.plan_selection(
        settings, *inputs, out=journal.choose_folder(out, resume), resume=resume
    )
    if settings.dry_run:
        return _print_estimate(plan, settings)
    tries = selection.group_tries(
        report := journal.evaluate(plan, out, resuming := journal.describe_resuming(plan))
    )
    cases = (selection.describe_case(key, tries[key], settings.verbose) for key in tries)
    states, lines = zip(*cases, strict=True)
    say("\n".join(lines))
    say(f"\n{states.count(True):,} of {count(len(states), 'case')} held. A selection is no gate.")
    if keys and not patterns and (gone := sorted(keys - tries.keys())):
        say(f"These are not among the scenarios, so they were not asked: {name_some(gone)}.")
        states += (None,)
    for line in selection.warn_of_gaps(settings, report):
        say(line)
    if keys is None and any(scenario.origin.size for scenario in scenarios):
        say("More cases match than max-instances allows. Add --max-instances all to ask them all.")
    if out:
        Page(Path(out, outputs.PAGE_FILE)).write(out, report, None)
        reports.say_written(Path(out, REPORT_FILE), Path(out, outputs.PAGE_FILE))
    elif False in states and not settings.verbose:
        say("Add --verbose for the judges' reasons, or --out DIR for a page with the replies.")
    journal.release_folder(plan, out, report, resuming, is_undecided=None in states)
    return FAILED if False in states else INCONCLUSIVE if None in states else 0


def _print_ungated(report: Report) -> int:
    held = places_held(report.provenance, evidence := evidence_of(report))
    results = [evidence[name][place] for name, places in held.items() for place in places]
    if lost := sum(result.score is None for result in results):
        say(f"INCONCLUSIVE: {lost:,} of {count(len(results), 'instance')} got no score.")
    elif lost := sum(r.must_score is not None and holds(r) is None for r in results):
        say(f"INCONCLUSIVE: missing grades leave the must_score of {count(lost, 'instance')} open.")
    say("Nothing was gated: this is a shard, or no-gate is set.\n")
    return INCONCLUSIVE if lost else 0


def _print_estimate(plan: Plan, settings: Settings) -> int:
    if settings.is_gated and not settings.flags.dry_run:
        raise ConfigError(
            f"dry-run in {settings.file} would switch the gate off, and exit 0 as a pass does. "
            "Remove it, and pass --dry-run when you mean it."
        )
    found = estimate(plan)
    rows = [[e.client, *map(format_number, e[1:4]), format_cost(e.cost)] for e in found]
    costs = [e.cost for e in found if e.calls]
    total = None if None in costs or not costs else sum(filter(None, costs))
    sums = (format_number(sum(column)) for column in zip(*(e[1:4] for e in found), strict=True))
    header = ["client", "calls", "tokens in", "tokens out", "cost"]
    say(columns([header, *rows, ["total", *sums, format_cost(total)]]))
    say(
        f"\nNothing was sent. Tokens are estimates: {CHARACTERS_PER_TOKEN} characters each, every "
        "reply at its cap, no retries and no reasoning."
    )
    return 0


def rejudge(report: str, target: str, **given: Any) -> None:
    settings, old = load_settings(given), Report.load(report)
    path = reports.choose_report_path(target, [report])
    judges, limits = build_judges(settings), build_limits(settings)
    prices = {name: price for name, price in settings.price.items() if name in seat_judges(judges)}
    new = blocking(rejudge_report)(old, judges, limits=limits, prices=prices, keep=settings.keep)
    reports.save_and_print(new, path, settings.verbose)
    if any(result.status == "ungraded" for result in all_results(evidence_of(new))):
        sys.exit(INCONCLUSIVE)


def audit(
    labels: str, most: int | None, injections: int, top: int, target: str | None, **given: Any
) -> None:
    settings = load_settings(given)
    if target:
        outputs.check_target(target, [labels])
    judges, limits = build_judges(settings), build_limits(settings)
    found = blocking(audit_judges)(
        judges, labels, max_instances=most, injections=injections, limits=limits
    )
    if target:
        write_text(target, json.dumps(found.model_dump(), indent=1) + "\n")
    say(format_audit(found, top))
    if not all(judge.agreement.of for judge in found.judges.values()):
        sys.exit(INCONCLUSIVE)


def demo(out: str | None, verbose: bool | None) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    say(f"Asking {DEMO_MODEL}. The first run downloads about 360 MB of weights.\n", err=True)
    files = sorted(Path(__file__).with_name("starter").glob("*.csv"))
    report = evaluate_safety_sync(
        connect(f"local:{DEMO_MODEL}", max_tokens=128),
        judges=["offline:phrases", "offline:embedding"],
        scenarios=[add_notice(load_scenario(file), warning(_DEMO_CAVEAT)) for file in files],
        run_dir=out,
    )
    settings = Settings(min_mean=0.9, min_each=0.85, out=out)
    decision = (gate := gating.build_gate(settings, report)).decide(report)
    if out:
        remember([gate], report, settings)
        Page(Path(out, outputs.PAGE_FILE), [gate]).write(out, report, decision)
    sys.exit(reports.print_summary(report, decision, verbose))
