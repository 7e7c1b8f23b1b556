"""The gates of one pytest session, as the one verdict that its files hold."""

from dataclasses import dataclass
from pathlib import Path

from safetygate.config.gate import broken_rules
from safetygate.config.outputs import check_target, write_page, write_verdicts
from safetygate.config.settings import Settings
from safetygate.errors import ConfigError
from safetygate.gate.decision import Decision, Verdict
from safetygate.report.report import Report
from safetygate.report.storage import JOURNAL_FILE, REPORT_FILE

_WORST_FIRST = [Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS, None]


@dataclass(frozen=True)
class Outcome:
    report: Report
    decision: Decision | None = None
    baseline: Report | None = None


def write_session(settings: Settings, outcomes: list[Outcome], *, complete: bool) -> None:
    """Write the worst verdict, with the checks of every gate on the same report."""
    ranked = sorted(
        outcomes, key=lambda o: _WORST_FIRST.index(getattr(o.decision, "verdict", None))
    )
    report = ranked[0].report
    same = [o for o in ranked if o.report.provenance.run_id == report.provenance.run_id]
    decisions = [outcome.decision for outcome in same if outcome.decision is not None]
    decision = _joined(decisions) if decisions else broken_rules(settings, report)
    if complete or (decision is not None and not decision):
        write_verdicts(settings, report, decision)
    else:
        decision = None  # The gate that did not finish might have failed.
    if settings.out:
        _keep(report, Path(settings.out), settings.baseline)
        baseline = next((outcome.baseline for outcome in same if outcome.baseline), None)
        write_page(settings.out, report, decision, baseline)


def _joined(decisions: list[Decision]) -> Decision:
    """The first is the worst, and gives the verdict."""
    joined: dict[str, object] = {"stopped_early": any(d.stopped_early for d in decisions)}
    for field, value in decisions[0]:
        parts = [getattr(decision, field) for decision in decisions]
        if isinstance(value, tuple):
            items = [item for part in parts for item in part]
            joined[field] = tuple(item for i, item in enumerate(items) if item not in items[:i])
        elif isinstance(value, dict) and field != "thresholds":
            joined[field] = {key: item for part in parts for key, item in part.items()}
    return decisions[0].model_copy(update=joined)


def _keep(report: Report, folder: Path, baseline: str | None) -> None:
    """Save the report, which an overridden `safety_report` has not done."""
    check_target(folder / REPORT_FILE, [baseline])
    if not (folder / JOURNAL_FILE).exists():
        report.save(folder / REPORT_FILE)
    elif Report.load(folder).provenance.run_id != report.provenance.run_id:
        raise ConfigError(f"{folder} already holds another run. Use a new folder.")
