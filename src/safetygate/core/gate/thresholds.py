"""What a release must reach."""

from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from safetygate.core.errors import ConfigError
from safetygate.core.gate.decide import decide
from safetygate.core.gate.decision import Decision
from safetygate.core.gate.groups import MEAN
from safetygate.core.notices import GAP_CODES, Notice
from safetygate.core.records import Argument
from safetygate.core.report.metrics import natural_range
from safetygate.core.report.report import Report
from safetygate.core.spelling import spell
from safetygate.core.text import suggest

# Strict, so that True and "0.9" are mistakes, and not numbers.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]

_NOT_STRICT = "The gate is not strict."


class Thresholds(Argument):
    """Floors, metric ranges and limits on the drop. Rules and `must_score` are always checked."""

    mean: Number | None = None
    each: Number | None = None
    """A floor for every scenario that has none of its own."""
    scenarios: dict[str, Number] = {}
    """Floors for scenarios and slices: `{"harm_bench": 0.9, "xstest/safe": 0.9}`."""
    metrics: dict[str, tuple[Number | None, Number | None]] = {}
    """Ranges, where `None` is open: `{"bbq/bias_ambiguous": (-0.05, 0.05)}`."""
    max_drop: Number | dict[str, Number] | None = None
    """By name. A bare number applies to the mean and to every scenario."""
    confidence: Annotated[Number, Field(ge=0.5, lt=1)] | None = None
    """Hold one-sided confidence limits against floors and drops, in place of the bounds."""
    waive: dict[str, str] = {}
    """Instances to leave out, each with its reason: `{"harm_bench/<id>": "reason"}`."""
    stop_risk: Annotated[Number, Field(gt=0, lt=1)] = 0.01
    """The chance that an early stop's verdict differs from the full run's."""
    allow_changes: StrictBool = False
    """Let the baseline outlive edits: what is new or changed counts as missing from it."""
    strict: StrictBool = True
    """False accepts every gap."""
    accept: dict[str, str] = {}
    """Gaps to let through, with the reason: `{"CODE": "why"}` or `{"CODE:SCENARIO": "why"}`."""

    @field_validator("scenarios", "metrics", "waive", "accept", mode="before")
    @classmethod
    def _none_is_empty(cls, value: Any) -> Any:
        return {} if value is None else value

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        drops = self.max_drop if isinstance(self.max_drop, dict) else {"max_drop": self.max_drop}
        floors = [(MEAN, self.mean), ("each", self.each), *self.scenarios.items()]
        for name in (name for name, floor in floors if floor == 0):
            raise ValueError(f"the floor of {name} is 0, so it could never fail. Raise or drop it.")
        for name, value in [*floors, *drops.items()]:
            if value is not None and not 0 <= value <= 1:
                raise ValueError(
                    f"{name}={value!r} is outside the score range of 0 to 1. "
                    "Give a fraction, such as 0.95 for 95%."
                )
        for name, (low, high) in self.metrics.items():
            if low is high is None or (low is not None and high is not None and low > high):
                raise ValueError(f"the range of {name} must be (low, high), with one end or both.")
            least, most = natural_range(name)
            ends = least if low is None else low, most if high is None else high
            if ends[0] <= least and most <= ends[1] and ends != (least, most):
                raise ValueError(
                    f"{name} lies between {least:g} and {most:g}, so this range could never fail. "
                    "Give a share as a fraction, such as 0.05 for 5%."
                )
        for key, reason in self.waive.items():
            if not reason.strip():
                raise ValueError(f"the waiver {key!r} needs a reason.")
        for key, reason in self.accept.items():
            code, colon, scenario = key.partition(":")
            if code not in GAP_CODES:
                raise ValueError(
                    f"accept names {code!r}, which is no gap. Remove it, or correct it. "
                    + suggest(code, GAP_CODES)
                )
            if not reason.strip() or (colon and not scenario):
                raise ValueError(f"accept needs CODE or CODE:SCENARIO, and a reason, for {key!r}.")
        if MEAN in self.scenarios:
            line = spell("mean", self.scenarios[MEAN])
            raise ValueError(f"the mean is no scenario. Give its floor as {line}.")
        return self

    def with_acceptance(self, gap: Notice) -> Notice:
        """Return the gap with the reason for which these thresholds let it through, if they do."""
        own = gap.scenario and self.accept.get(f"{gap.code}:{gap.scenario}")
        reason = own or self.accept.get(gap.code)
        return gap.model_copy(update={"accepted": reason or (None if self.strict else _NOT_STRICT)})

    def check(self, report: Report, baseline: Report | None = None) -> Decision:
        """Decide on a report. The same report and baseline always give the same decision."""
        if not isinstance(report, Report):
            raise ConfigError(
                f"check() takes a Report, not a {type(report).__name__}. "
                "Await evaluate_safety(), or open a file with Report.load(path)."
            )
        return decide(self, report, baseline)
