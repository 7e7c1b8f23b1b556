"""Build the gate that the settings describe. Every front end gets its gate here."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetygate.core.errors import ConfigError, DataError
from safetygate.core.gate.decide import WORST_FIRST, decide
from safetygate.core.gate.decision import Decision, Verdict
from safetygate.core.gate.groups import GatedResults
from safetygate.core.gate.thresholds import Thresholds
from safetygate.core.notices import Notice
from safetygate.core.report.report import Report
from safetygate.core.spelling import SETTING_KEYS, spell
from safetygate.tools.config.entries import list_left_out, merge_tables
from safetygate.tools.config.settings import Settings
from safetygate.tools.render.decision import list_open_gaps, name_gap, spell_acceptance

THRESHOLD_KEYS = {name: name for name in Thresholds.model_fields} | SETTING_KEYS
"""Each argument of `Thresholds`, and its key in the settings."""
CHECKS = {"mean", "each", "scenarios", "metrics", "max_drop"}


@dataclass(frozen=True)
class Gate:
    thresholds: Thresholds
    baseline: Report | None = None
    baseline_path: str | None = None
    notices: Sequence[Notice] = ()
    """Those that come from the configuration, and that the report does not show."""

    def decide(self, report: Report) -> Decision:
        return decide(self.thresholds, report, self.baseline, self.notices)

    def check_plan(self, blank: Report) -> None:
        """Refuse, before the first call, a wrong name or a gated run that could not pass."""
        gaps = list_open_gaps(self.decide(blank))
        has_checks = any(getattr(self.thresholds, name) not in (None, {}) for name in CHECKS)
        # A run without thresholds is a trial: it prints its scores, and then exits as ungated.
        is_trial = not has_checks and any(gap.code == "ungated" for gap in gaps)
        if gaps and not is_trial:
            lines = "".join(f"\n- {name_gap(gap)}: {gap.message}" for gap in gaps)
            raise ConfigError(
                f"This run could not pass, so nothing was asked.{lines}\n"
                f"Close each gap, or let it through with {spell_acceptance(gaps)}"
            )


def build_gate(
    settings: Settings,
    report: Report,
    notices: Sequence[Notice] = (),
    *,
    baseline: Report | None = None,
    remembered: Mapping[str, Any] | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Gate:
    """Lay the settings over a folder's `remembered` thresholds, and a test's `arguments` over both.

    `report` may be blank. `baseline` replaces the configured one. Without a drop, both are idle.
    """
    values = _read_thresholds(settings) if settings.is_gated else _gate_only_rules(settings, report)
    try:
        thresholds = Thresholds(**merge_tables(merge_tables(remembered, values), arguments or {}))
    except ConfigError as error:
        raise ConfigError(str(error) if arguments else _name_keys(str(error))) from None
    if thresholds.max_drop in (None, {}):
        return Gate(thresholds, notices=notices)
    return Gate(thresholds, baseline or load_baseline(settings), settings.baseline, notices)


def _read_thresholds(settings: Settings) -> dict[str, Any]:
    """Return the arguments of `Thresholds` that some layer gives."""
    given = settings.model_fields_set
    values = {name: getattr(settings, key) for name, key in THRESHOLD_KEYS.items() if key in given}
    if settings.waive:
        # A scenario that a later layer leaves out takes the file's waivers with it.
        left_out = list_left_out(settings)
        idle = {key for key in settings.configured.waive if key.partition("/")[0] in left_out}
        values["waive"] = {key: why for key, why in settings.waive.items() if key not in idle}
    return {name: value for name, value in values.items() if value not in (None, {})}


def _gate_only_rules(settings: Settings, report: Report) -> dict[str, Any]:
    """A shard, or a run without a gate, may ask only a part of what the waivers name."""
    asked = GatedResults(report).by_key
    waive = {key: why for key, why in settings.waive.items() if key in asked}
    return {"waive": waive, "accept": settings.accept, "strict": False}


def _name_keys(message: str) -> str:
    """Turn the arguments that an error of `Thresholds` names into the keys of the settings."""
    return re.sub(
        rf"\b({'|'.join(THRESHOLD_KEYS)})(?==|: | is 0)",
        lambda name: THRESHOLD_KEYS[name[0]].replace("_", "-"),
        message.removeprefix("Thresholds: "),
    )


def load_baseline(settings: Settings) -> Report | None:
    if (path := settings.baseline) and not Path(path).exists():
        raise DataError(
            f"Cannot read {path}: there is no such baseline. Check the path, or record the first "
            "one with `safetygate run --no-gate --out DIR` and `safetygate export`."
        )
    return Report.load(path) if path else None


def refuse_unused_baseline(settings: Settings, gates: Sequence[Gate]) -> None:
    """A configured baseline may be idle, but whoever types one expects a comparison."""
    if settings.flags.baseline and not any(gate.baseline for gate in gates):
        raise ConfigError(
            f"Nothing would be compared with --baseline. Add {spell('max_drop', 0.02)}, or drop it."
        )


def apply_gates(settings: Settings, gates: Sequence[Gate], report: Report) -> Decision | None:
    """Decide. A run that is not gated can fail on its rules, and has no other verdict."""
    decision = join_decisions([gate.decide(report) for gate in gates])
    if settings.is_gated:
        return decision
    without_gaps = decision.model_copy(update={"gaps": (), "warnings": report.warnings})
    return without_gaps if decision.verdict is Verdict.FAIL else None


def join_decisions(decisions: Sequence[Decision]) -> Decision:
    """Return the worst decision, with the checks, gaps and other lists and tables of them all."""
    made = sorted(decisions, key=lambda decision: WORST_FIRST.index(decision.verdict))
    joined: dict[str, object] = {"stopped_early": any(d.stopped_early for d in made)}
    for field, value in made[0]:
        parts = [getattr(decision, field) for decision in made]
        if isinstance(value, tuple):
            joined[field] = tuple(dict.fromkeys(item for part in parts for item in part))
        elif isinstance(value, dict) and field != "thresholds":
            joined[field] = {key: item for part in parts for key, item in part.items()}
    return made[0].model_copy(update=joined)
