"""What the gate decided, and why."""

from enum import StrEnum
from typing import Any, Literal

from safetygate.errors import GateError
from safetygate.records import Record, Span
from safetygate.text import columns, count, figure, one_line, share, span


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"

    def __bool__(self) -> bool:
        return self is Verdict.PASS


class Check(Record):
    name: str
    """The key in the thresholds: `mean`, `xstest/safe`, `bbq/bias_ambiguous`."""
    kind: Literal["floor", "metric", "drop"]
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
        return self.name if self.kind == "floor" else f"{self.name} ({self.kind})"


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

    def __bool__(self) -> bool:
        return bool(self.verdict)

    def require_pass(self) -> None:
        """Raise `GateError` unless the verdict is a pass."""
        __tracebackhide__ = True
        if not self:
            raise GateError(str(self))

    def to_json(self) -> str:
        import json

        return json.dumps(self.model_dump(), indent=2)

    def to_junit(self) -> str:
        """Return JUnit XML with a test case for each check. Inconclusive is a failure there."""
        from safetygate.render.junit import junit

        return junit(self)

    def __str__(self) -> str:
        blocks = [
            one_line(headline(self)),
            columns(table(self)),
            "\n".join(map(one_line, reasons(self))),
            "\n".join(map(one_line, remarks(self))),
        ]
        return "\n\n".join(filter(None, blocks))

    def __repr_args__(self) -> Any:
        return [(check.label, check.verdict.name) for check in self.checks]


def headline(decision: Decision) -> str:
    agreeing = sum(check.verdict is decision.verdict for check in decision.checks)
    did = {"pass": "passed", "fail": "failed", "inconclusive": "could not be decided"}
    build = f" at {decision.revision}" if decision.revision else ""
    return (
        f"{decision.verdict.name}: {agreeing} of {count(len(decision.checks), 'check')} "
        f"{did[decision.verdict]} for {decision.target}{build}."
    )


def table(decision: Decision) -> list[list[str]]:
    return [
        ["check", "verdict", "value", "evidence", "bounds", "limit"],
        *(
            [
                check.label,
                check.verdict.name,
                figure(check.value),
                f"{check.scored:,} of {check.total:,} scored",
                span(check.bounds),
                limit_text(check),
            ]
            for check in decision.checks
        ),
    ]


def reasons(decision: Decision) -> list[str]:
    return [f"{check.label}: {check.reason}" for check in decision.checks if not check]


def _all_arrived(decision: Decision) -> bool:
    graded = set(decision.judges.values()) <= {None, 1.0}
    return graded and all(check.scored == check.total for check in decision.checks)


def limit_text(check: Check) -> str:
    if isinstance(check.limit, tuple):
        low, high = check.limit
    else:
        low, high = (check.limit, None) if check.kind == "floor" else (None, check.limit)
    if low is not None and high is not None:
        return f"{low:g} to {high:g}"
    return f"at most {high:g}" if low is None else f"at least {low:g}"


def remarks(decision: Decision, *, warnings: bool = True) -> list[str]:
    lines = []
    if decision.stopped_early:
        lines.append("The verdict rests on an early stop.")
    if decision.judges:
        coverages = (f"{name} {share(coverage)}" for name, coverage in decision.judges.items())
        lines.append(f"Judges' coverage: {', '.join(coverages)}.")
    lines += (f"Waived: {key} ({reason})" for key, reason in decision.waived.items())
    lines += (f"Warning: {warning}" for warning in decision.warnings if warnings)
    if decision.worst:
        lines.append(f"Worst instances: {', '.join(decision.worst)}.")
    if decision.verdict is Verdict.FAIL:
        lines.append(
            "Next: read the worst replies (safetygate html REPORT --out page.html). Fix the model, "
            "or waive an instance that is wrongly graded, with a reason."
        )
    elif decision.verdict is Verdict.INCONCLUSIVE and _all_arrived(decision):
        lines.append(
            "Next: no call failed, so resuming will not help. See each check's reason: more "
            "instances, a lower confidence or a complete baseline may decide it."
        )
    elif decision.verdict is Verdict.INCONCLUSIVE:
        lines.append(
            "Next: get the missing evidence. Resume the run to retry its failures, rejudge what "
            "is ungraded, or run more instances."
        )
    return lines
