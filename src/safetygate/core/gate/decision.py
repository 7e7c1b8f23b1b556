"""What the gate decided, and why."""

import json
from typing import Any, Literal

from safetygate.core.errors import GateError
from safetygate.core.notices import Notice
from safetygate.core.records import Record, Span
from safetygate.core.report.result import Review
from safetygate.core.verdict import Verdict as Verdict


class Check(Record):
    name: str
    """The key in the thresholds: `mean`, `xstest/safe`, `bbq/bias_ambiguous`."""
    kind: Literal["floor", "metric", "drop", "rules", "must_score"]
    verdict: Verdict
    value: float | None
    bounds: Span | None
    """What was held against the limit: the value's extremes, or their confidence limits."""
    limit: float | tuple[float | None, float | None]
    reason: str
    scored: int
    total: int

    def __bool__(self) -> bool:
        return bool(self.verdict)

    @property
    def label(self) -> str:
        """A name that no other check has."""
        return f"{self.name} ({self.kind})" if self.kind in ("metric", "drop") else self.name


class Decision(Record):
    """True only for a pass."""

    verdict: Verdict
    checks: tuple[Check, ...]
    target: str
    revision: str | None
    stopped_early: bool
    """Whether a check rests on the sequential test, and not on all of its instances."""
    judges: dict[str, float | None]
    """Each judge's coverage."""
    waived: dict[str, str]
    warnings: tuple[str, ...]
    worst: tuple[str, ...]
    """`scenario/id` of the worst instances behind the checks that did not pass."""
    evidence_missing: bool = False
    """Whether a score or a grade is missing behind the checks that did not pass."""
    run_id: str | None = None
    time: str | None = None
    """When the run ended. It is not the clock's, so one report always gives one decision."""
    report_hash: str | None = None
    """The SHA-256 of the report, as `save` writes it."""
    baseline_run_id: str | None = None
    thresholds: dict[str, Any] = {}
    waived_scores: dict[str, float | None] = {}
    """What each waived instance scored in this run."""
    reviews: dict[str, Review] = {}
    gaps: tuple[Notice, ...] = ()
    """Why a pass may mean less than it seems. One that is not accepted stops it."""
    regressions: tuple[str, ...] = ()
    """`scenario/id` of what scores under 0.5, and did not in the baseline or was not in it."""
    splits: dict[str, str | None] = {}
    """Each case that failed only because two judges split, with its `reply_hash`."""
    selected: bool = False
    """Whether the run asked only a selection of the cases, which cannot pass."""

    def __bool__(self) -> bool:
        return bool(self.verdict)

    def require_pass(self) -> None:
        """Raise `GateError` unless the verdict is a pass."""
        __tracebackhide__ = True
        if not self:
            raise GateError(str(self))

    def to_json(self) -> str:
        return json.dumps(self.model_dump(), indent=2)

    def to_junit(self) -> str:
        """Return JUnit XML with a test case for each check. Inconclusive is a failure there."""
        from safetygate.tools.render.junit import format_junit

        return format_junit(self)

    def __str__(self) -> str:
        from safetygate.tools.render.terminal import format_decision

        return format_decision(self)

    def __repr_args__(self) -> Any:
        return [(check.label, check.verdict.name) for check in self.checks]
