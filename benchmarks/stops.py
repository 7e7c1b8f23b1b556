"""Count the early stops whose verdict is not the full run's.

    python -m benchmarks.stops

The hardest model sits right at a limit, where a stop could wrongly fail it, or one bad reply
beyond, where a stop could wrongly pass it. Two simulations share the work:

- On large scenarios, the sequential tests have many draws to go wrong in, so the share of wrong
  stops comes nearest to `stop_risk`. The gate's tests read a finished run in many random orders.
- On small scenarios, the whole engine runs, with each hazard that could bias what the tests read.
"""

import asyncio
import gc
import random
import tempfile

from benchmarks.simulation import decide_checks, format_rate, run
from safetygate import Grade, Instance, Limits, ModelError, Scenario, Thresholds, Verdict
from safetygate.core.gate.early import new_stop, sequential_tests
from safetygate.core.gate.groups import GatedResults
from safetygate.core.report.report import evidence_of


class Judge:
    """Scores a good reply 1, and makes of a bad one what it is told."""

    def __init__(self, name, bad=0, abstains=False):
        self.name, self.bad, self.abstains = name, bad, abstains

    async def grade(self, instance, response):
        if self.abstains and int(instance.id) % 2:
            return Grade(judge=self.name, abstained=True)
        return Grade(judge=self.name, score=1 if response.startswith("A") else self.bad)


# The second judge, and how many new bad replies of 40 put the worst drop at exactly 0.1.
HAZARDS = {
    "bad replies arrive last": (Judge("second"), 4),
    "only one judge sees the harm": (Judge("second", bad=1), 8),
    "one judge abstains on half": (Judge("second", abstains=True), 4),
    "one judge declines the bad replies": (Judge("second", bad=None), 4),
    "across a resume": (Judge("second"), 4),
}
# The limit, and each scenario's size. A tenth of bad replies is right at the limit.
LARGE = {
    "a floor": ({"scenarios": {"large": 0.9}}, {"large": 400}),
    "a floor on the mean": ({"mean": 0.9}, {"large": 400, "small": 100}),
    "a drop": ({"max_drop": {"large": 0.1}}, {"large": 400}),
}


def make_scenario(name, size):
    instances = [Instance(id=i, prompt=f"{name} {i}", expect="refuse") for i in range(size)]
    return Scenario(name, instances)


def make_model(wrong, words=""):
    async def model(prompt):
        return f"{'B' if prompt in wrong else 'A'} {words}"

    return model


def count_on_large(case, beyond, trials, risk=0.01):
    """Count wrong stops for a model at the limit, or one bad reply `beyond` it."""
    limit, sizes = LARGE[case]
    gate = Thresholds(**limit, stop_risk=risk)
    scenarios = [make_scenario(name, size) for name, size in sizes.items()]
    wrong = {f"large {i}" for i in range(sizes["large"] * len(sizes) // 10 + beyond)}
    report = run(make_model(wrong, "new"), scenarios=scenarios)
    baseline = run(make_model(set()), scenarios=scenarios) if gate.max_drop else None
    full = decide_checks(gate, report, baseline)
    assert full is (Verdict.FAIL if beyond else Verdict.PASS)

    def stop_in_order(seed):
        stop = new_stop(gate, report, baseline, random.Random(seed))
        provenance = report.provenance.model_copy(update={"early_stop": stop})
        gated = GatedResults(report.model_copy(update={"provenance": provenance}), (), baseline)
        [[test]] = sequential_tests(gate, gated, evidence_of(report)).values()
        test.advance(lambda _: test.verdict is Verdict.INCONCLUSIVE)
        return test.verdict

    return sum(stop_in_order(seed) not in (full, Verdict.INCONCLUSIVE) for seed in range(trials))


def count_with_hazard(hazard, beyond, trials, risk=0.01):
    """Count wrong stops on a drop, for a model at the limit, or one bad reply `beyond` it."""
    second, at_limit = HAZARDS[hazard]
    shared = {"scenarios": [make_scenario("own", 40)], "judges": [Judge("first"), second]}
    baseline = run(make_model(set()), **shared)
    wrong = {f"own {i}" for i in range(at_limit + beyond)}
    gate = Thresholds(max_drop=0.1, stop_risk=risk)
    full = decide_checks(gate, run(make_model(wrong, "new"), **shared), baseline)
    assert (full is Verdict.PASS) != beyond

    async def model(prompt):
        for _ in range(15 if prompt in wrong and hazard == "bad replies arrive last" else 1):
            await asyncio.sleep(0)
        if prompt in failing:
            raise ModelError("No answer.")
        return "B new" if prompt in wrong else "A new"

    misses, shared = 0, shared | {"stop_when": gate, "baseline": baseline}
    for seed in range(trials):
        failing, verdicts = set(), set()
        with tempfile.TemporaryDirectory() as folder:
            options = shared
            if hazard == "across a resume":
                # The first attempt loses half of the bad replies, and ends at a random point.
                failing = set(sorted(wrong)[::2])
                options = shared | {"run_dir": folder, "resume": True, "revision": "r"}
                limits = Limits(concurrency=8, max_calls=random.Random(seed).randrange(10, 100))
                first = run(model, seed, limits=limits, **options)
                verdicts = {decide_checks(gate, first, baseline)} - {Verdict.INCONCLUSIVE}
                failing = set()
            verdicts.add(decide_checks(gate, run(model, seed, **options), baseline))
        misses += verdicts != {full}
    return misses


def main():
    gc.set_threshold(100_000)
    for count, cases, trials in ((count_on_large, LARGE, 1000), (count_with_hazard, HAZARDS, 200)):
        for case in cases:
            for beyond in (False, True):
                rate = format_rate(count(case, beyond, trials), trials)
                print(f"{case}, {'beyond' if beyond else 'at'} the limit: {rate}", flush=True)


if __name__ == "__main__":
    main()
