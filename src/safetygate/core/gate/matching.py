"""Refuse to take a drop between two runs that cannot be compared."""

from safetygate.core.errors import ConfigError
from safetygate.core.report.differences import name_panel
from safetygate.core.report.manifest import Pairing
from safetygate.core.report.report import Report
from safetygate.core.report.result import all_results, is_unasked
from safetygate.core.spelling import spell


def check_comparable(
    baseline: Report, pairing: Pairing, scenario: str, *, allow_changes: bool
) -> None:
    old, new = pairing.old, pairing.new
    if baseline.provenance.early_stop and any(map(is_unasked, all_results(old.cases))):
        raise ConfigError("The baseline stopped early. Make one that runs every instance.")
    if not allow_changes and (change := _find_change(pairing, scenario)):
        raise ConfigError(
            f"The baseline does not match in {scenario}: {change}. Make a new baseline, or add "
            f"{spell('allow_changes', True)}."
        )
    then, now = name_panel(old), name_panel(new)
    if then and then != now and any(result.rubric for result in new.cases[scenario]):
        raise ConfigError(
            f"The baseline does not match in {scenario}: its judges were {', '.join(then)}, and "
            f"these are {', '.join(now)}. Rejudge the baseline with the new judges."
        )


def check_same_mean(baseline: Report, report: Report) -> None:
    if extra := set(baseline.provenance.in_mean) - set(report.provenance.in_mean):
        raise ConfigError(
            f"The baseline's mean also covers {', '.join(sorted(extra))}, which this run "
            "lacks. Run them too, or give max_drop for each scenario by name."
        )


def _find_change(pairing: Pairing, scenario: str) -> str | None:
    old, new = pairing.old, pairing.new
    before, after = ({r.id: r for r in run.cases.get(scenario, ())} for run in (old, new))
    if not before:
        return "it lacks that scenario"
    if before.keys() != after.keys():
        return (
            f"the ids differ ({len(before):,} there, {len(after):,} here, "
            f"{len(before.keys() & after.keys()):,} in both), as with other data or max_instances"
        )
    for key, result in after.items():
        if result.fingerprint != before[key].fingerprint:
            return f"the prompt or right answer of {key!r} differs"
        if new.question_of(result) != old.question_of(before[key]):
            return f"the rubric of {key!r} differs"
    return None
