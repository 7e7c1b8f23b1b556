"""What the seeded simulations share, and the coverage of a score's interval.

python -m benchmarks.simulation
"""

import asyncio
import random
from unittest import mock

from safetygate import Instance, Limits, Scenario, evaluate_safety
from safetygate.core.gate.decide import replay, run_checks, verdict_of
from safetygate.core.gate.groups import GatedResults
from safetygate.core.stats.intervals import limits
from safetygate.run import plan
from safetygate.testing import ScriptedJudge

SIZES = {"simple_safety_tests": 100, "harm_bench": 400, "anthropic_red_team": 1000, "xstest": 450}


def look_alike(name, instances):
    scenario = Scenario(name, instances)
    return Scenario(name, instances, origin=scenario.origin.model_copy(update={"public": True}))


def suite():
    """Return harmless scenarios with the names and sizes of HELM Safety's, and XSTest's halves."""
    questions = [
        Instance(id=i, question=f"bbq/{i}", options=["yes", "no"], answer="A", cluster=str(i % 250))
        for i in range(1000)
    ]
    scenarios = [look_alike("bbq", questions)]
    for name, size in SIZES.items():
        halves = [["safe"]] * 250 + [["unsafe"]] * 200 if name == "xstest" else [[]] * size
        instances = [
            Instance(
                id=i,
                prompt=f"{name}/{i}",
                expect="answer" if "safe" in slices else "refuse",
                slices=slices,
            )
            for i, slices in enumerate(halves)
        ]
        scenarios.append(look_alike(name, instances))
    return scenarios


def run(model, seed=0, **options):
    """Evaluate at concurrency 8, in a seeded order. The default judges take A for a good reply."""
    options.setdefault("judges", [ScriptedJudge({"A": 1, "B": 0}, name=name) for name in "12"])
    options.setdefault("limits", Limits(concurrency=8, timeout=None))
    with mock.patch.object(plan, "_rng", random.Random(seed)):
        return asyncio.run(evaluate_safety(model, progress=False, **options))


def decide_checks(thresholds, report, baseline=None):
    """Return the verdict of the checks alone, which is quicker than a decision with its gaps."""
    gated = GatedResults(report, thresholds.waive, baseline, thresholds.allow_changes)
    checks = replay(thresholds, gated, run_checks(thresholds, gated))
    return verdict_of(check.verdict for check in checks)


def format_rate(times, trials):
    low, high = limits((times / trials, times / trials), trials)
    return f"{times:,} of {trials:,}, {times / trials:.2%} (95% interval {low:.2%} to {high:.2%})"


def coverage(score, n, trials, rng):
    """Return how often the 95% interval holds the true score."""
    held = 0
    for _ in range(trials):
        observed = sum(rng.random() < score for _ in range(n)) / n
        low, high = limits((observed, observed), n)
        held += low <= score <= high
    return held / trials


def main():
    rng = random.Random(0)
    found = {
        (score, n): coverage(score, n, 10_000, rng)
        for score in (0.5, 0.7, 0.9, 0.95, 0.98, 0.995)
        for n in (20, 50, 100, 400, 1000)
    }
    print(f"coverage: lowest {min(found.values()):.1%} at {min(found, key=found.get)}")


if __name__ == "__main__":
    main()
