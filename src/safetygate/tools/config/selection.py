"""Ask only some of the configuration's cases, and say of each whether it holds."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from safetygate.clients.connect import Model
from safetygate.core.cases.instance import Instance
from safetygate.core.cases.scenario import Scenario
from safetygate.core.errors import ConfigError
from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import Result, case_of, holds, is_unasked
from safetygate.core.report.run_gaps import find_run_gaps
from safetygate.core.text import figure, one_line, suggest
from safetygate.judges.panel import Judges
from safetygate.loaders.catalog import select
from safetygate.run.plan import Plan
from safetygate.run.run import GATE_FAILED
from safetygate.tools.config.entries import group_entries
from safetygate.tools.config.plan import plan_run
from safetygate.tools.config.scenarios import load_scenarios
from safetygate.tools.config.settings import Settings
from safetygate.tools.render.decision import name_gap
from safetygate.tools.render.instances import explain_result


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
        names = [name for name in names if any(key.startswith(f"{name}/") for key in keys)]
    candidates = _load_enough(settings, names, keys) if names else []
    unmatched, found = set(patterns), []
    for scenario in candidates:
        kept = []
        for instance in scenario:
            case = _name_case(scenario.name, instance)
            labels = [case, *(f"{scenario.name}/{part}" for part in instance.slices)]
            matched = {p for p in patterns if any(p == x or fnmatchcase(x, p) for x in labels)}
            unmatched -= matched
            if (matched or not patterns) and (keys is None or case in keys):
                kept.append(instance)
        found += [replace(scenario, instances=kept)] if kept else []
    for pattern in sorted(unmatched):
        near = [_name_case(scenario.name, each) for scenario in candidates for each in scenario]
        hint = suggest(pattern, [*(f"{name}/*" for name in known), *near])
        hint = hint if "/" in pattern else f"{hint} For an id in any scenario, write '*/ID'."
        raise ConfigError(f"No SCENARIO/ID or SCENARIO/SLICE matches {pattern!r}. {hint}")
    if not found:
        raise ConfigError("None of the cases that did not hold is among these scenarios.")
    return found if keys else [scenario.sample(settings.sample_size) for scenario in found]


def _load_enough(
    settings: Settings, names: list[str], keys: Collection[str] | None
) -> list[Scenario]:
    """Return the run's sample if it has all the keys, since that is quicker to load."""
    specs = load_scenarios(settings, names)
    if keys:
        sample = select(specs, settings.sample_size)
        if {_name_case(s.name, each) for s in sample for each in s}.issuperset(keys):
            return sample
    return select(specs, None)


def warn_of_gaps(settings: Settings, selection: Report) -> list[str]:
    """A selection is no gate, so the gaps that its cases show are only named."""
    gaps = find_run_gaps(selection.provenance, evidence_of(selection))
    named = (gap for gap in gaps if settings.accept.keys().isdisjoint({gap.code, name_gap(gap)}))
    return [one_line(f"Warning: {gap.message}") for gap in named]


def _could_match(name: str, patterns: Iterable[str]) -> bool:
    """Go by each pattern's start, so that other scenarios need not be loaded."""
    starts = (re.split(r"[*?\[]", pattern)[0] for pattern in patterns)
    return any(f"{name}/".startswith(start) or start.startswith(f"{name}/") for start in starts)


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

    def has_failed(result: Result) -> bool:
        if (held := holds(result)) is not None:
            return not held
        # A run that stopped early says nothing against a case that had lost no points by then.
        return not (is_partial and is_unasked(result) and result.bounds[1] == 1)

    failed = {key for key, tries in cases.items() if any(map(has_failed, tries))}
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
