"""The judges of a run, and their roles."""

from collections import defaultdict
from collections.abc import Iterable

from safetygate.errors import ConfigError
from safetygate.scoring.adapter import JudgeAdapter, JudgeSpec
from safetygate.scoring.judge import Role


class Panel:
    """Judges with safeguards. It is accepted wherever judges are.

    standby: asked only when a judge gave no grade. Its one grade stands in for each missing one.
    tiebreak: asked only when the two judges differ by 0.5 or more. The median of the three counts.
    controls: have each judge grade a few plain cases first, and stop the run if it cannot.
    """

    def __init__(
        self,
        judges: Iterable[JudgeSpec],
        *,
        standby: JudgeSpec | None = None,
        tiebreak: JudgeSpec | None = None,
        controls: bool = False,
    ) -> None:
        self.judges = _listed(judges)
        self.standby, self.tiebreak, self.controls = standby, tiebreak, controls
        if not isinstance(controls, bool):
            raise ConfigError(f"controls={controls!r} must be True or False.")
        if standby is not None and not self.judges:
            raise ConfigError("A stand-by needs a judge to stand in for. Add one.")
        if tiebreak is not None and len(self.judges) != 2:
            raise ConfigError(
                f"A tie-break needs exactly two judges, not {len(self.judges)}. "
                "Give two, or drop the tie-break."
            )


Judges = Panel | Iterable[JudgeSpec]


def adapt(given: Judges) -> dict[str, JudgeAdapter]:
    """Return all who may grade, by name. A second judge of the same name gets a suffix."""
    panel = given if isinstance(given, Panel) else Panel(given)
    roles: list[tuple[JudgeSpec | None, Role]] = [(spec, "judge") for spec in panel.judges]
    roles += [(panel.standby, "standby"), (panel.tiebreak, "tiebreak")]
    judges: dict[str, JudgeAdapter] = {}
    for spec, role in roles:
        if spec is not None or role == "judge":
            judge = JudgeAdapter(spec, role, controlled=panel.controls)  # type: ignore[arg-type]
            name, number = judge.name, 1
            while judge.name in judges:
                number += 1
                judge.name = f"{name}#{number}"
            judges[judge.name] = judge
    _check_caches(judges.values())
    return judges


def _listed(judges: Iterable[JudgeSpec] | JudgeSpec) -> tuple[JudgeSpec, ...]:
    return (judges,) if isinstance(judges, str) or not isinstance(judges, Iterable) else (*judges,)


def _check_caches(judges: Iterable[JudgeAdapter]) -> None:
    """Two closures or objects can share a name, and would then get each other's grades."""
    callees = defaultdict(list)
    for judge in judges:
        if judge.cached and "model" not in judge.identity.settings:
            callee = getattr(judge.client, "function", judge.client)
            callees[judge.identity.name].append(callee)
            if callee != callees[judge.identity.name][0]:
                raise ConfigError(
                    f"Two judges are named {judge.identity.name}, and a cache tells judges apart "
                    "by name. Give each its own, as with connect(f, name=...)."
                )
