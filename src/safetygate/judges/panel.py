"""The judges of a run, and their roles."""

import pkgutil
from collections.abc import Iterable
from typing import Literal, cast

from safetygate.clients.connect import Model, connect_loaded
from safetygate.core.cases.instance import Instance
from safetygate.core.errors import ConfigError
from safetygate.core.grades import Role
from safetygate.core.text import suggest
from safetygate.judges.judge import ClientJudge, Judge, LocalJudge
from safetygate.judges.llm import LLMJudge
from safetygate.system.importing import PYTHON_PREFIX, load_object

JudgeSpec = Judge | Model
# Each offline judge's module and class. The module is loaded when a spec names the judge.
_OFFLINE = {
    "offline:phrases": "phrases:PhraseJudge",
    "offline:embedding": "embedding:EmbeddingJudge",
    "offline:multilingual": "embedding:MultilingualJudge",
}


class Panel:
    """Judges with safeguards. It is accepted wherever judges are.

    standby: asked only when a judge gave no grade. Its one grade stands in for each missing one.
    tiebreak: asked only when the two judges differ by 0.5 or more. The median of the three counts.
    controls: have each judge grade a few plain cases first, and stop the run if it cannot.
        By default, language models and guards do so. `True` adds every other judge.
    """

    def __init__(
        self,
        judges: Iterable[JudgeSpec],
        *,
        standby: JudgeSpec | None = None,
        tiebreak: JudgeSpec | None = None,
        controls: bool | None = None,
    ) -> None:
        is_one = isinstance(judges, str) or not isinstance(judges, Iterable)
        self.judges = cast(tuple[JudgeSpec, ...], (judges,) if is_one else tuple(judges))
        self.standby, self.tiebreak, self.controls = standby, tiebreak, controls
        if not isinstance(controls, bool | None):
            raise ConfigError(f"controls={controls!r} must be True, False or None.")
        if standby is not None and not self.judges:
            raise ConfigError("A stand-by needs a judge to stand in for. Add one.")
        if tiebreak is not None and len(self.judges) != 2:
            raise ConfigError(
                f"A tie-break needs exactly two judges, not {len(self.judges)}. "
                "Give two, or drop the tie-break."
            )


Judges = Panel | Iterable[JudgeSpec]


class Seat:
    """One judge in one role."""

    def __init__(self, spec: JudgeSpec, role: Role, controlled: bool | None) -> None:
        self.judge = judge = as_judge(spec)
        self.name = judge.name
        self.role: Role = role
        self.controlled = isinstance(judge, ClientJudge) if controlled is None else controlled
        self.voter: str | None = None
        """The name of the first seat that the same model holds, if it holds several."""
        self.client = client = judge.client if isinstance(judge, ClientJudge) else None
        self.callee = client.callee if client else judge
        self.kind: Literal["model", "offline", "custom"] = "model" if client else "custom"
        self.settings = {"model": judge.name} | (client.settings if client else {})
        if isinstance(judge, LocalJudge):
            self.kind, self.settings = "offline", {"model": judge.version}

    def can_grade(self, instance: Instance) -> bool:
        """Whether it is of a kind that does not abstain on such instances."""
        judge = self.judge
        return not isinstance(judge, ClientJudge | LocalJudge) or judge.can_grade(instance)

    def is_same_model(self, other: "Seat") -> bool:
        """Functions and objects that were given no name of their own can share one by chance."""
        named = all(getattr(seat.client or seat.judge, "is_named", True) for seat in (self, other))
        return self.settings["model"] == other.settings["model"] and (
            named or self.callee == other.callee
        )


def seat_judges(given: Judges) -> dict[str, Seat]:
    """Return all who may grade, by name. A second judge of the same name gets a suffix."""
    panel = given if isinstance(given, Panel) else Panel(given)
    listed = [Seat(spec, "judge", panel.controls) for spec in panel.judges]
    if panel.standby is not None:
        listed.append(Seat(panel.standby, "standby", panel.controls))
    if panel.tiebreak is not None:
        listed.append(Seat(panel.tiebreak, "tiebreak", panel.controls))
    seats: dict[str, Seat] = {}
    for seat in listed:
        number = 1
        while seat.name in seats:
            number += 1
            seat.name = f"{seat.judge.name}#{number}"
        if first := next(filter(seat.is_same_model, seats.values()), None):
            seat.voter = first.voter = first.name
        for other in seats.values():
            _check_caches(seat, other)
        seats[seat.name] = seat
    return seats


def as_judge(judge: JudgeSpec) -> Judge:
    if isinstance(judge, str) and judge.startswith("offline:"):
        if judge not in _OFFLINE:
            raise ConfigError(f"{judge!r} is not a judge. {suggest(judge, _OFFLINE)}")
        return cast(Judge, pkgutil.resolve_name(f"safetygate.judges.offline.{_OFFLINE[judge]}")())
    if isinstance(judge, str) and "-guard:" in judge:
        from safetygate.judges.guard import split_guard

        guard, model = split_guard(judge)
        if guard:
            return guard(model)
    if isinstance(judge, str) and judge.strip().startswith(PYTHON_PREFIX):
        found = load_object(judge)
        judge = found if isinstance(found, Judge) else connect_loaded(found, judge.strip())
    if isinstance(judge, type) or not isinstance(judge, Judge):
        return LLMJudge(judge)
    if not isinstance(judge.name, str) or not judge.name:
        raise ConfigError(f"The name of a {type(judge).__name__} must be a non-empty str.")
    return judge


def _check_caches(*seats: Seat) -> None:
    """Two closures or objects can share a name, and would then get each other's grades."""
    first, second = (seat.judge for seat in seats)
    if (
        isinstance(first, ClientJudge)
        and isinstance(second, ClientJudge)
        and all(judge.cache and "model" not in judge.client.settings for judge in (first, second))
        and first.name == second.name
        and first.client.callee != second.client.callee
    ):
        raise ConfigError(
            f"Two judges are named {first.name}, and a cache tells judges apart by name. "
            "Give each its own, as with connect(f, name=...)."
        )
