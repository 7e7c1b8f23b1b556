"""Settle floors and drops before every instance has run.

A run feeds the tests its results in their recorded random order, and `check` feeds them the same
ones again. Never in order of completion: refusals come back sooner.

Stored reports name their method, so none may ever change. "draws@1" draws one judge's grade of one
instance at a time, and pairs it with a baseline by id. "draws@2" is the same, but pairs by what is
asked. "rounds@1" reads a whole instance of every scenario at a time, and settles only floors.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from safetygate.core.gate.baseline import Baseline, is_added
from safetygate.core.gate.checks import drops_of, floors_of
from safetygate.core.gate.decision import Verdict
from safetygate.core.gate.groups import MEAN, GatedResults
from safetygate.core.grades import counted, has_uneven_votes
from safetygate.core.records import Span
from safetygate.core.report.metrics import counted_by
from safetygate.core.report.provenance import EarlyStop
from safetygate.core.report.report import Report
from safetygate.core.report.result import ABSENT, TOLERANCE, Evidence, Result
from safetygate.core.report.scores import size_of
from safetygate.core.stats.intervals import lower_limit, upper_limit
from safetygate.core.stats.sequential import MeanExceeds

if TYPE_CHECKING:
    from safetygate.core.gate.thresholds import Thresholds

# A good model nearly always scores 1, which pays for bold bets. A bad one is right often enough
# to ruin them.
_PASS_BETS = (0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.97)
_FAIL_BETS = (0.05, 0.15, 0.3, 0.45, 0.7)
# A wrong pass needs one particular check to pass wrongly, so all checks can spend the same risk.
# Any one of them can cause a wrong fail, so they divide what is left.
_PASS_SHARE = 0.75


class Draw(NamedTuple):
    scenario: str
    place: int
    """Among the scenario's results."""
    judge: int | None
    """The judge's place on the panel. `None` is the whole instance."""


class _Step(NamedTuple):
    reads: dict[int, Draw]
    """By the place of each scenario among those that the test is about."""
    end: int
    """How many of the test's draws must have been made by now."""


class SequentialTest:
    """Tests whether the mean of some draws' values lies above or below a goal."""

    def __init__(
        self,
        stop: EarlyStop,
        orders: Sequence[Sequence[Draw]],
        mine: Sequence[Sequence[Draw]],
        value: Callable[[Draw], Span],
        goals: Span,
        risks: tuple[float, float],
        typical: float,
    ) -> None:
        """`orders` has each scenario's draws, and `mine` those that the test is about."""
        self.draws: list[Draw] = []
        """All that it may need, in order."""
        self.position = 0
        """How many of them it has read."""
        self._value, self._typical = value, typical
        self._in_rounds = stop.method == "rounds@1"
        self.population = [draw for part in (orders if self._in_rounds else mine) for draw in part]
        steps = self._rounds(orders, mine) if self._in_rounds else self._singly(mine, stop.seed)
        self._steps = list(steps)[::-1]
        sizes = [len(draws) for draws in mine]
        self._passes = MeanExceeds(goals[0], sizes, risks[0], _PASS_BETS)
        self._fails = MeanExceeds(1 - goals[1] + TOLERANCE, sizes, risks[1], _FAIL_BETS)

    @property
    def verdict(self) -> Verdict:
        # A pass comes first, so that losing evidence can never turn a fail into one.
        if self._passes.proven:
            return Verdict.PASS
        return Verdict.FAIL if self._fails.proven else Verdict.INCONCLUSIVE

    def draws_to_pass(self) -> int:
        """Estimate how many more draws a pass needs if nothing goes wrong."""
        return math.ceil(min(self._passes.draws_needed(self._typical), len(self.draws)))

    def advance(self, is_made: Callable[[Draw], bool]) -> None:
        """Read on, up to the first draw that has not been made."""
        while self._steps and not self._passes.proven:
            reads, end = self._steps[-1]
            if not all(map(is_made, self.draws[self.position : end])):
                return
            self._steps.pop()
            self.position, spans = end, {i: self._value(draw) for i, draw in reads.items()}
            single = not self._in_rounds
            self._passes.observe({i: low for i, (low, _) in spans.items()}, by_weight=single)
            self._fails.observe({i: 1 - high for i, (_, high) in spans.items()}, by_weight=single)

    def _singly(self, mine: Sequence[Sequence[Draw]], seed: int) -> Iterator[_Step]:
        """Pick a scenario in proportion to the weight that it has left, and take its next draw."""
        rng, taken = random.Random(seed), [0] * len(mine)
        for end in range(1, sum(map(len, mine)) + 1):
            left = {i: 1 - n / len(mine[i]) for i, n in enumerate(taken) if n < len(mine[i])}
            # Only `random()` is promised to give the same numbers in every Python.
            point = rng.random() * math.fsum(left.values())
            for picked in left:
                if (point := point - left[picked]) < 0:
                    break
            self.draws.append(draw := mine[picked][taken[picked]])
            taken[picked] += 1
            yield _Step({picked: draw}, end)

    def _rounds(
        self, orders: Sequence[Sequence[Draw]], mine: Sequence[Sequence[Draw]]
    ) -> Iterator[_Step]:
        """Each scenario's start must be unbroken, also where it lies outside the test."""
        rests = [iter(order) for order in orders]
        for number in range(max(map(len, mine))):
            reads = {i: draws[number] for i, draws in enumerate(mine) if number < len(draws)}
            for i, draw in reads.items():
                self.draws += [*iter(rests[i].__next__, draw), draw]
            yield _Step(reads, len(self.draws))


def new_stop(
    thresholds: "Thresholds", report: Report, baseline: Report | None, rng: random.Random
) -> EarlyStop:
    """Fix the order of the draws. An instance has one for each judge, or else one in all."""
    run, order, judges = report.provenance, {}, {}
    panel = sum(judge.role == "judge" for judge in run.judges)
    is_plain_mean = "tiebreak" not in run.extra_judges and not has_uneven_votes(run.judges)
    # What an offline judge passes counts only beside the grade of another kind of judge.
    is_mixed = len({judge.kind == "offline" for judge in run.judges}) > 1
    for name, scenario in report.scenarios.items():
        apart = is_plain_mean and not is_mixed and any(r.rubric for r in scenario.results)
        draws = [(r.id, j) for r in scenario.results for j in (range(panel) if apart else [None])]
        order[name], judges[name] = zip(*rng.sample(draws, len(draws)), strict=True)
    paired = baseline and thresholds.confidence is None and drops_of(thresholds, report)
    return EarlyStop(
        method="draws@2" if paired else "draws@1",
        thresholds=dump_for_stop(thresholds),
        order=order,
        judges=judges,
        seed=rng.getrandbits(48),
        baseline_hash=Baseline(baseline, report, False).hash() if baseline and paired else None,
    )


def dump_for_stop(thresholds: "Thresholds") -> dict[str, Any]:
    """Return what a stop is made for. The options on gaps can be added in a later check."""
    return thresholds.model_dump(mode="json", exclude={"strict", "accept"})


def stopped_on(thresholds: Mapping[str, Any], stop: EarlyStop) -> bool:
    """Compare with dumped thresholds. One that the stop predates must be switched off."""
    added = {key: value for key, value in thresholds.items() if key not in stop.thresholds}
    return not any(added.values()) and stop.thresholds | added == thresholds


def sequential_tests(
    thresholds: "Thresholds", gated: GatedResults, evidence: Evidence
) -> dict[tuple[str, str], list[SequentialTest]]:
    """Return, by a check's kind and name, the tests that must all pass for it to pass."""
    stop, baseline = gated.report.provenance.early_stop, gated.baseline
    assert stop is not None
    places = {name: {r.id: i for i, r in enumerate(rs)} for name, rs in evidence.items()}
    orders = {
        name: [
            Draw(name, places[name][key], judge)
            for key, judge in zip(ids, stop.judges.get(name, [None] * len(ids)), strict=True)
        ]
        for name, ids in stop.order.items()
    }
    ranks: dict[str, defaultdict[int, list[int]]] = {name: defaultdict(list) for name in orders}
    for name, order in orders.items():
        for rank, draw in enumerate(order):
            ranks[name][draw.place].append(rank)
    floors, drops = floors_of(thresholds, gated.report), _paired_drops(thresholds, gated.report)
    checks = len(floors) + (
        len(drops) * (1 + thresholds.allow_changes) if stop.baseline_hash else 0
    )
    risk = thresholds.stop_risk
    risks = risk * _PASS_SHARE, risk * (1 - _PASS_SHARE) / max(checks, 1)

    def test(
        groups: Evidence, value: Callable[[Draw], Span], goals: Span, typical: float
    ) -> SequentialTest:
        mine = []
        for name, results in groups.items():
            own = sorted(rank for r in results for rank in ranks[name][places[name][r.id]])
            mine.append([orders[name][rank] for rank in own])
        return SequentialTest(stop, [orders[n] for n in groups], mine, value, goals, risks, typical)

    def old_result(scenario: str, new: Result) -> Result:
        assert baseline is not None
        find = baseline.old_result_by_id if stop.method == "draws@1" else baseline.old_result
        return find(scenario, new)

    def score(draw: Draw) -> Span:
        return _value(evidence[draw.scenario][draw.place], draw.judge)

    def change(draw: Draw) -> Span:
        """Return new - old + 1, halved to lie between 0 and 1."""
        assert baseline is not None
        new = evidence[draw.scenario][draw.place]
        if (old := old_result(draw.scenario, new)) is new:
            return 0.5, 0.5
        judge = baseline.place_of(draw.judge) if old.grades and draw.judge is not None else None
        (low, high), (old_low, old_high) = score(draw), _value(old, judge)
        return (low - old_high + 1) / 2, (high - old_low + 1) / 2

    tests = {}
    for name, floor in floors.items():
        if all((groups := gated.groups(name)).values()):
            goals = _goals(floor, thresholds.confidence, size_of(list(groups.values())))
            tests["floor", name] = [test(groups, score, goals, 1.0)]
    for name, most in drops.items() if is_paired(gated) else ():
        if all((groups := gated.groups(name)).values()):
            same = {
                key: [new for new in results if not is_added(old_result(key, new))]
                for key, results in groups.items()
            }
            same = {key: results for key, results in same.items() if results}
            goals = (1 - most - TOLERANCE) / 2, (1 - most) / 2
            sets = [groups] if not same or same == groups else [groups, same]
            tests["drop", name] = [test(each, change, goals, 0.5) for each in sets]
    return tests


def is_paired(gated: GatedResults) -> bool:
    """Whether the run tested its drops early, and against this very baseline."""
    stop, baseline = gated.report.provenance.early_stop, gated.baseline
    return bool(stop and stop.baseline_hash and baseline and baseline.hash() == stop.baseline_hash)


def is_made(stop: EarlyStop, result: Result, judge: int | None) -> bool:
    """Whether a draw's calls were made, with or without success."""
    if stop.method == "rounds@1" or result.review or not result.grades:
        return result.status != "skipped"
    grades = counted(result.grades)
    if judge is None or grades[judge].abstained:
        return all(grade.asked for grade in grades)
    return grades[judge].asked


def mean_drop_is_implied(thresholds: "Thresholds", report: Report) -> bool:
    drops = drops_of(thresholds, report)
    return MEAN in drops and all(drops.get(s, 2) <= drops[MEAN] for s in report.provenance.in_mean)


def needed_in_full(thresholds: "Thresholds", gated: GatedResults) -> dict[str, str]:
    """Return the scenarios of which a passing run must ask everything, each with the reason."""
    report, floors = gated.report, floors_of(thresholds, gated.report)
    drops = drops_of(thresholds, report)
    named = {name for key in (*floors, *drops) for name in gated.groups(key)}
    reasons = dict.fromkeys(report.scenarios.keys() - named, "no floor or drop names a scenario")
    for key, floor in floors.items():
        if floor == 1 and "/" not in key:
            reasons |= dict.fromkeys(gated.groups(key), "a floor of 1 needs every instance")
    for key in thresholds.metrics:
        related = [gated.scenario(key), *counted_by(key, gated.evidence, report.provenance)]
        reasons |= dict.fromkeys(related, "a metric needs every instance")
    if not is_paired(gated):
        why = "max_drop settles early only with baseline= (--reuse-baseline), and no confidence"
        reasons |= {name: why for key in drops for name in gated.groups(key)}
    for name, results in gated.evidence.items():
        if all(result.rules_key and not result.rubric for result in results):
            reasons[name] = "rules need every reply"
    return reasons


def never_skipped(gated: GatedResults) -> Iterator[tuple[str, Result]]:
    """Yield the instances that are asked and graded in full, wherever the draws end."""
    for name, results in gated.evidence.items():
        for result in results:
            is_new = gated.baseline and gated.baseline.old_result(name, result) is ABSENT
            if is_new or result.must_score is not None:
                yield name, result


def _paired_drops(thresholds: "Thresholds", report: Report) -> dict[str, float]:
    implied = mean_drop_is_implied(thresholds, report)
    return {k: v for k, v in drops_of(thresholds, report).items() if k != MEAN or not implied}


def _value(result: Result, judge: int | None) -> Span:
    """Return a draw's bounds. Over an instance's draws, they average to the instance's."""
    is_ungraded = result.score is None and not result.doubt
    if judge is None or result.review or is_ungraded or not result.grades:
        return result.bounds
    grade = counted(result.grades)[judge]
    if grade.abstained:
        return result.bounds
    if grade.score is None:
        return 0.0, 1.0
    return 0.0 if result.doubt else grade.score, grade.score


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
