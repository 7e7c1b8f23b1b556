"""Every run of the command line has a journal, so that no interruption loses a call."""

import contextlib
import shlex
import shutil
import tempfile
import uuid
from pathlib import Path

from safetygate.core.errors import SafetyGateError
from safetygate.core.gate.thresholds import Thresholds
from safetygate.core.notices import make_notice
from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import all_results
from safetygate.core.text import one_line
from safetygate.run.evaluate import run_plan_sync
from safetygate.run.folder import earlier_attempt
from safetygate.run.plan import Plan
from safetygate.system.files import writing
from safetygate.tools.cli import say

_NO_REVISION = "resumed_without_revision"


def choose_folder(out: str | None, resume: bool) -> str | None:
    """Name a folder of our own where the user names none. It is made when the run starts."""
    if out or resume:
        return out
    return str(Path(tempfile.gettempdir(), f"safetygate-{uuid.uuid4().hex[:12]}"))


def describe_resuming(plan: Plan, thresholds: Thresholds | None = None) -> str:
    """Give only the options to add, since the command itself may hold a rule's entry or a key."""
    options, proviso = ["--out", str(plan.folder), "--resume"], ""
    gap = thresholds and thresholds.with_acceptance(make_notice(_NO_REVISION, ""))
    if gap and not (gap.accepted or plan.provenance.revision):
        options += ["--accept", f"{_NO_REVISION}=The build is unchanged."]
        proviso = " with the same build"
    return one_line(
        f"Every reply and grade so far is kept. To go on{proviso}, add this to the command: "
        + shlex.join(options)
    )


def evaluate(plan: Plan, out: str | None, resuming: str) -> Report:
    assert plan.folder is not None
    if not out:
        with writing(plan.folder):
            plan.folder.mkdir(mode=0o700)
    is_used = not plan.resume and _has_evidence(plan.folder)
    try:
        return run_plan_sync(plan)
    except BaseException as error:
        if _has_evidence(plan.folder) and not is_used:
            error.add_note(resuming)
        elif not out:
            shutil.rmtree(plan.folder)
        raise


def _has_evidence(folder: Path) -> bool:
    with contextlib.suppress(SafetyGateError):
        return earlier_attempt(folder, resume=True) is not None
    return False


def release_folder(
    plan: Plan, out: str | None, report: Report, resuming: str, *, is_undecided: bool
) -> None:
    """Say how to resume where that could decide the run, and otherwise delete our own folder."""
    statuses = {result.status for result in all_results(evidence_of(report))}
    has_failures = not statuses.isdisjoint({"error", "ungraded"})
    if is_undecided and (report.provenance.halted or (out and has_failures)):
        say(resuming)
    elif plan.folder and not out:
        shutil.rmtree(plan.folder)
