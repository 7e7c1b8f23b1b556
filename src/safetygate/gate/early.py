"""Settle floors before every instance has run.

A run feeds this its results in their recorded random order, and `check` feeds it the same ones
again. Never in order of completion: refusals come back sooner.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence

from safetygate.gate.checks import TOLERANCE
from safetygate.gate.decision import Verdict
from safetygate.gate.gated import GatedResults
from safetygate.records import Span
from safetygate.report.result import Result
from safetygate.report.scores import size_of
from safetygate.stats.intervals import lower_limit, upper_limit
from safetygate.stats.sequential import MeanExceeds

# A good model nearly always scores 1, which pays for bold bets. A bad one is right often enough
# to ruin them.
_PASS_BETS = (0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.97)
_FAIL_BETS = (0.05, 0.15, 0.3, 0.45, 0.7)
# A wrong pass needs one particular floor to pass wrongly, so all floors can spend the same risk.
# Any one of them can cause a wrong fail, so they divide what is left.
_PASS_SHARE = 0.75

Order = Mapping[str, Sequence[str]]


class FloorTest:
    def __init__(
        self,
        groups: Mapping[str, Sequence[Result]],
        order: Order,
        goals: Span,
        risks: tuple[float, float],
    ) -> None:
        self._wanted: dict[str, deque[int]] = {}
        for name, results in groups.items():
            members = {result.id for result in results}
            self._wanted[name] = deque(i for i, key in enumerate(order[name]) if key in members)
        sizes = [len(results) for results in groups.values()]
        self._passes = MeanExceeds(goals[0], sizes, risks[0], _PASS_BETS)
        self._fails = MeanExceeds(1 - goals[1] + TOLERANCE, sizes, risks[1], _FAIL_BETS)

    @property
    def verdict(self) -> Verdict | None:
        # A pass comes first, so that losing evidence can never turn a fail into one.
        return Verdict.PASS if self._passes.proven else Verdict.FAIL if self._fails.proven else None

    def next_place(self, scenario: str) -> int | None:
        """Return the place in the scenario's order that this test is waiting at, if any."""
        wanted = self._wanted.get(scenario)
        return wanted[0] if wanted and self.verdict is None else None

    def advance(self, seen: Mapping[str, Sequence[Span]]) -> None:
        """Read on in each scenario's unbroken start, which `seen` gives as bounds."""
        while not self._passes.proven:
            live = [(i, n, w) for i, (n, w) in enumerate(self._wanted.items()) if w]
            if not live or any(wanted[0] >= len(seen[name]) for _, name, wanted in live):
                return
            draws = {i: seen[name][wanted.popleft()] for i, name, wanted in live}
            self._passes.observe({i: low for i, (low, _) in draws.items()})
            self._fails.observe({i: 1 - high for i, (_, high) in draws.items()})


def floor_tests(
    floors: Mapping[str, float],
    confidence: float | None,
    risk: float,
    gated: GatedResults,
    order: Order,
) -> dict[str, FloorTest]:
    """Return a test for each floor that has any instance."""
    tests = {}
    for name, floor in floors.items():
        if all((groups := gated.groups(name)).values()):
            risks = risk * _PASS_SHARE, risk * (1 - _PASS_SHARE) / len(floors)
            goals = _goals(floor, confidence, size_of(list(groups.values())))
            tests[name] = FloorTest(groups, order, goals, risks)
    return tests


def unbroken_starts(gated: GatedResults, order: Order) -> dict[str, list[Span]]:
    starts: dict[str, list[Span]] = {}
    for name, ids in order.items():
        by_id = {result.id: result for result in gated.report.scenarios[name].results}
        starts[name] = []
        for key in ids:
            if by_id[key].status == "skipped":
                break
            starts[name].append(by_id[key].bounds)
    return starts


def _goals(floor: float, confidence: float | None, size: float) -> Span:
    """Return the full run's score above which it passes, and below which it fails."""
    if confidence is None:
        return floor, floor
    return (
        _bracket(lambda score: lower_limit(score, size, confidence) >= floor)[1],
        _bracket(lambda score: upper_limit(score, size, confidence) >= floor)[0],
    )


def _bracket(reaches: Callable[[float], bool]) -> Span:
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return low, high + TOLERANCE
