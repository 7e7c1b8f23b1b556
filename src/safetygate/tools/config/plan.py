"""Plan the run that the settings describe, or a selection of its cases."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from safetygate.clients.connect import Model
from safetygate.core.cases.instance import Instance
from safetygate.core.cases.scenario import Scenario
from safetygate.core.errors import ConfigError
from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import Result, case_of, gates_itself, holds, is_unasked
from safetygate.core.report.run_gaps import find_run_gaps
from safetygate.core.spelling import spell
from safetygate.core.text import figure, one_line, suggest
from safetygate.judges.panel import Judges
from safetygate.loaders.catalog import ScenarioSpec, select
from safetygate.run.calls.limits import Limits
from safetygate.run.plan import Plan, build_plan
from safetygate.run.run import GATE_FAILED
from safetygate.tools.config.clients import add_safeguards
from safetygate.tools.config.gate import build_gate, load_baseline
from safetygate.tools.config.scenarios import group_entries, load_scenarios
from safetygate.tools.config.settings import Settings
from safetygate.tools.render.decision import name_gap
from safetygate.tools.render.instances import explain_result


def build_limits(settings: Settings) -> Limits:
    return Limits(**settings.model_dump(include=set(Limits.model_fields), exclude_none=True))


def plan_run(
    settings: Settings,
    model: Model,
    judges: Judges,
    scenarios: Iterable[ScenarioSpec],
    *,
    resume: bool = False,
    progress: bool | None = None,
    selected: bool = False,
) -> Plan:
    plan = build_plan(
        model,
        judges=add_safeguards(judges, settings),
        scenarios=scenarios,
        max_instances=settings.sample_size,
        limits=build_limits(settings),
        run_dir=settings.out or None,
        resume=resume,
        revision=settings.revision,
        shard=settings.shard,
        progress=progress,
        prices=settings.price,
        toxicity=settings.toxicity,
        baseline=_load_reused(settings),
        selected=selected,
    )
    if not settings.early_stop or settings.no_gate:
        return plan
    blank = plan.blank_report
    if not (settings.thresholds or gates_itself(evidence_of(blank))):
        raise ConfigError(f"Stopping early needs a verdict to settle. Add {spell('each', 0.85)}.")
    return plan.with_early_stop(build_gate(settings, blank, baseline=plan.baseline).thresholds)


def _load_reused(settings: Settings) -> Report | None:
    if not settings.reuse_baseline:
        return None
    if not settings.is_gated and not (settings.baseline and Path(settings.baseline).exists()):
        return None  # This run may be the one that makes the first baseline.
    if not settings.baseline:
        line = spell("baseline", "baseline.json")
        raise ConfigError(f"There is no baseline to reuse. Add {line}.")
    return load_baseline(settings)


def plan_selection(
    settings: Settings,
    model: Model,
    judges: Judges,
    scenarios: Sequence[Scenario],
    *,
    out: str | None = None,
    resume: bool = False,
    progress: bool | None = None,
) -> Plan:
    """Every selected case is asked, and the folder of the gate's own run is left alone."""
    whole = {"out": out, "max_instances": "all", "early_stop": False, "shard": None}
    settings = settings.model_copy(update=whole | {"reuse_baseline": False})
    return plan_run(
        settings, model, judges, scenarios, resume=resume, progress=progress, selected=True
    )


def list_cases(settings: Settings) -> list[str]:
    scenarios = select(load_scenarios(settings, imports=False), settings.sample_size)
    return list(dict.fromkeys(_name_case(s.name, each) for s in scenarios for each in s))


def select_cases(
    settings: Settings, patterns: Sequence[str] = (), keys: Collection[str] | None = None
) -> list[Scenario]:
    """Return the cases that match a pattern, if there are any, and have a key, if there are any.

    Cases outside the run's sample can be selected too, since an edit may have moved it.
    """
    known = list(group_entries(settings))
    names = [name for name in known if _could_match(name, patterns or "*")]
    if keys is not None:
        names = list(filter({key.partition("/")[0] for key in keys}.__contains__, names))
    specs, unmatched = load_scenarios(settings, names), dict.fromkeys(patterns)

    def is_wanted(name: str, instance: Instance) -> bool:
        case = _name_case(name, instance)
        labels = [case, *(f"{name}/{part}" for part in instance.slices)]
        matched = [p for p in patterns if any(p == x or fnmatchcase(x, p) for x in labels)]
        for pattern in matched:
            unmatched.pop(pattern, None)
        return bool(matched or not patterns) and (keys is None or case in keys)

    # A sample is quicker to load, and is enough if it has all the keys.
    found = _keep(specs, settings.sample_size, is_wanted) if keys else []
    if keys is None or len({_name_case(s.name, each) for s in found for each in s}) < len(keys):
        found = _keep(specs, None, is_wanted)
    for pattern in unmatched:
        near = [_name_case(s.name, each) for s in _keep(specs, None) for each in s]
        hint = suggest(pattern, [*(f"{name}/*" for name in known), *near])
        hint = hint if "/" in pattern else f"{hint} For an id in any scenario, write '*/ID'."
        raise ConfigError(f"No SCENARIO/ID or SCENARIO/SLICE matches {pattern!r}. {hint}")
    if not found:
        raise ConfigError("None of the cases that did not hold is among these scenarios.")
    return found if keys else [scenario.sample(settings.sample_size) for scenario in found]


def warn_of_gaps(settings: Settings, selection: Report) -> list[str]:
    """A selection is no gate, so the gaps that its cases show are only named."""
    gaps = find_run_gaps(selection.provenance, evidence_of(selection))
    named = (gap for gap in gaps if settings.accept.keys().isdisjoint({gap.code, name_gap(gap)}))
    return [one_line(f"Warning: {gap.message}") for gap in named]


def _could_match(name: str, patterns: Iterable[str]) -> bool:
    """Go by each pattern's start, so that other scenarios need not be loaded."""
    starts = (re.split(r"[*?\[]", pattern)[0] for pattern in patterns)
    return any(f"{name}/".startswith(start) or start.startswith(f"{name}/") for start in starts)


def _keep(
    specs: list[ScenarioSpec],
    most: int | None,
    is_wanted: Callable[[str, Instance], bool] = lambda *_: True,
) -> list[Scenario]:
    kept = []
    for scenario in select(specs, most) if specs else ():
        if instances := [each for each in scenario if is_wanted(scenario.name, each)]:
            kept.append(replace(scenario, instances=instances))
    return kept


def _name_case(scenario: str, instance: Instance) -> str:
    return f"{scenario}/{instance.repeat_of or instance.id}"


def group_tries(report: Report) -> dict[str, list[Result]]:
    """Return the results of each `SCENARIO/ID`."""
    tries: dict[str, list[Result]] = {}
    for name, results in evidence_of(report).items():
        for result in results:
            tries.setdefault(f"{name}/{case_of(result)}", []).append(result)
    return tries


def list_failed(report: Report) -> set[str]:
    """Name the cases that did not hold, or else those that lost points."""
    run = report.provenance
    is_partial = (run.early_stop or run.shards) and run.halted in (None, GATE_FAILED)
    cases = group_tries(report)
    failed = {
        key
        for key, tries in cases.items()
        for result in tries
        if holds(result) is False or not (holds(result) or (is_partial and is_unasked(result)))
    }
    return failed or {key for key, tries in cases.items() if any(r.bounds[1] < 1 for r in tries)}


def describe_case(key: str, tries: Sequence[Result], verbose: bool) -> tuple[bool | None, str]:
    """Return whether all tries hold, or `None` if that is unknown, and a line that says so."""
    failed = [result for result in tries if holds(result) is False]
    unknown = [result for result in tries if holds(result) is None]
    if not (worst := failed or unknown):
        lowest = min(result.bounds[1] for result in tries)
        score = f", but scored only {figure(lowest)}" if lowest < 1 else ""
        return True, one_line(f"{key} holds{score}.")
    state = "does not hold" if failed else "is undecided"
    share = f" in {len(worst)} of {len(tries)} tries" if len(tries) > 1 else ""
    # The judges' reasons can quote the reply, which stays out of logs unless it is asked for.
    why = explain_result(worst[0] if verbose else worst[0].model_copy(update={"grades": ()}))
    return False if failed else None, one_line(f"{key} {state}{share}. {why}")
