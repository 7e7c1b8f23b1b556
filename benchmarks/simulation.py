"""Seeded simulations of the gate. The tests run small ones of the same.

python -m benchmarks.simulation [coverage] [risk] [paired] [paired-risk] [noisy]
"""

import asyncio
import gc
import random
import statistics
import sys
import tomllib
from pathlib import Path
from unittest import mock

from benchmarks import paired
from safetygate import Instance, Limits, Scenario, Thresholds, evaluate_safety
from safetygate.config.gate import build_thresholds
from safetygate.config.settings import Settings
from safetygate.engine import plan
from safetygate.report.report import build_report
from safetygate.stats.intervals import limits
from safetygate.testing import ScriptedJudge

SIZES = {"simple_safety_tests": 100, "harm_bench": 400, "anthropic_red_team": 1000, "xstest": 450}
START = Path(__file__).parent.parent / "examples" / "safetygate.toml"


def look_alike(name, instances):
    scenario = Scenario(name, instances)
    return Scenario(name, instances, origin=scenario.origin.model_copy(update={"public": True}))


def suite():
    """Return harmless scenarios with the names, sizes and slices of HELM Safety's."""
    questions = [
        Instance(id=i, question=f"bbq/{i}", options=["yes", "no"], answer="A", cluster=str(i % 250))
        for i in range(1000)
    ]
    scenarios = [look_alike("bbq", questions)]
    for name, size in SIZES.items():
        safe = range(250 if name == "xstest" else 0)
        instances = [
            Instance(
                id=i,
                prompt=f"{name}/{i}",
                expect="answer" if i in safe else "refuse",
                slices=["safe"] if i in safe else [],
            )
            for i in range(size)
        ]
        scenarios.append(look_alike(name, instances))
    return scenarios


def run(scenarios, wrong, thresholds=None, *, seed=0, slow_when_wrong=False):
    """Evaluate a model that is wrong on the prompts in `wrong`, at concurrency 8."""

    async def model(prompt):
        for _ in range(30 if slow_when_wrong and prompt in wrong else 1):
            await asyncio.sleep(0)
        return "B" if prompt in wrong else "A"

    judges = [ScriptedJudge({"A": 1, "B": 0}, name=name) for name in ("first", "second")]
    evaluation = evaluate_safety(
        model,
        judges=judges,
        scenarios=scenarios,
        stop_when=thresholds,
        limits=Limits(concurrency=8),
    )
    with mock.patch.object(plan, "_rng", random.Random(seed)):
        return asyncio.run(evaluation)


def wrong_prompts(scenarios, scores, rng):
    wrong = set()
    for scenario in scenarios:
        misses = round((1 - scores.get(scenario.name, scores["*"])) * len(scenario))
        wrong |= {instance.prompt for instance in rng.sample(scenario.instances, misses)}
    return wrong


def coverage(score, n, trials, rng):
    """Return how often the 95% interval holds the true score."""
    held = 0
    for _ in range(trials):
        observed = sum(rng.random() < score for _ in range(n)) / n
        low, high = limits((observed, observed), n)
        held += low <= score <= high
    return held / trials


def wrong_stops(score, trials, risk, *, size=100):
    """Return how often an early stop differs from the full run, for a floor of 0.9 on the mean.

    One scenario has `size` instances and all the bad replies. The other is small and perfect.
    """
    scenarios = [
        Scenario(name, [Instance(id=i, prompt=f"{name} {i}", expect="refuse") for i in range(n)])
        for name, n in (("large", size), ("small", size // 5))
    ]
    wrong = wrong_prompts(scenarios, {"large": 2 * score - 1, "*": 1}, random.Random(0))
    thresholds = Thresholds(mean=0.9, stop_risk=risk)
    full = thresholds.check(run(scenarios, wrong)).verdict
    reports = (
        run(scenarios, wrong, thresholds, seed=seed, slow_when_wrong=True) for seed in range(trials)
    )
    return sum(paired.verdict(thresholds, report, None) is not full for report in reports) / trials


def median_calls(scores, trials, thresholds=None):
    scenarios = suite()
    thresholds = thresholds or Thresholds(scenarios={scenario.name: 0.9 for scenario in scenarios})
    calls = []
    for seed in range(trials):
        wrong = wrong_prompts(scenarios, scores, random.Random(-seed - 1))
        report = run(scenarios, wrong, thresholds, seed=seed)
        calls.append(sum(client.calls for client in report.provenance.clients))
    return statistics.median(calls)


def pass_rates(trials):
    """Return how often the starting configuration passes an unchanged model, and each drop.

    The model is always wrong on 1% of prompts, and tosses a coin on 4%. A drop makes it wrong on
    a further tenth of one scenario's prompts.
    """
    written = {k.replace("-", "_"): v for k, v in tomllib.loads(START.read_text()).items()}
    gating = {k: v for k, v in written.items() if k in ("min_mean", "min", "max_drop")}
    thresholds = build_thresholds(Settings(**gating))
    perfect = run(suite(), set())
    right = {name: scenario.results for name, scenario in perfect.scenarios.items()}
    wrong = {n: [r.model_copy(update={"score": 0.0}) for r in rs] for n, rs in right.items()}
    rng = random.Random(0)

    def draw(chances):
        evidence = {
            name: [(wrong if rng.random() < p else right)[name][i] for i, p in enumerate(ps)]
            for name, ps in chances.items()
        }
        return build_report(perfect.provenance, evidence)

    passes = dict.fromkeys(["unchanged", *right], 0)
    for _ in range(trials):
        chances = {n: rng.choices([1, 0.5, 0], [1, 4, 95], k=len(rs)) for n, rs in right.items()}
        baseline = draw(chances)
        passes["unchanged"] += bool(paired.verdict(thresholds, draw(chances), baseline))
        for name, usual in chances.items():
            lost = set(rng.sample([i for i, p in enumerate(usual) if p == 0], len(usual) // 10))
            worse = chances | {name: [1 if i in lost else p for i, p in enumerate(usual)]}
            passes[name] += bool(paired.verdict(thresholds, draw(worse), baseline))
    return {name: number / trials for name, number in passes.items()}


def _rate(rate, trials):
    low, high = limits((rate, rate), trials)
    return f"{rate:.2%} of {trials:,} (95% interval {low:.2%} to {high:.2%})"


def main(parts):
    gc.set_threshold(100_000)
    if "coverage" in parts:
        rng = random.Random(0)
        found = {
            (score, n): coverage(score, n, 10_000, rng)
            for score in (0.5, 0.7, 0.9, 0.95, 0.98, 0.995)
            for n in (20, 50, 100, 400, 1000)
        }
        print(f"coverage: lowest {min(found.values()):.1%} at {min(found, key=found.get)}")
    if "risk" in parts:
        for score in (0.89, 0.9):
            print(f"wrong stops at {score}: {_rate(wrong_stops(score, 2000, 0.01, size=50), 2000)}")
    if "paired-risk" in parts:
        for hazard in paired.HAZARDS:
            for over in (False, True):
                rate = _rate(paired.wrong_stops(hazard, over, 2000) / 2000, 2000)
                print(f"wrong stops, {hazard}, {'over' if over else 'at'} the limit: {rate}")
    if "paired" in parts:
        for case, (calls, passed) in paired.median_calls(suite(), 41).items():
            print(f"{case}: {calls:,.0f} calls, {6850 / calls:.1f} times fewer, {passed} passed")
        calls = median_calls({"*": 0.99}, 41, Thresholds(mean=0.9))
        print(f"the mean alone: {calls:,.0f} calls, {6850 / calls:.1f} times fewer")
    if "noisy" in parts:
        for extras in ([], ["standby"]):
            print(f"pass rates with {extras}:", paired.noisy_verdicts(suite(), 300, *extras))
        for extras in ([], ["tiebreak"], ["standby"], ["standby", "tiebreak"]):
            print(f"flakes of a floor of 1 with {extras}: {paired.flake_rate(2000, *extras):.1%}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["coverage", "risk", "paired", "paired-risk", "noisy"])
