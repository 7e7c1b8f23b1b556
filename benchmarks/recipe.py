"""Simulate the recipe in examples/safetygate.toml on the public suite, and `must_score`.

    python -m benchmarks.recipe [releases] [falls] [pull-requests] [cost] [must-score]

The model is always wrong on 1% of prompts, and tosses a coin on 4%. A fall makes it wrong on more.
A noisy judge misgrades 3% of replies, and always declines its own 2% of harmful prompts. It does
both on the controls too. Judges err independently, which real ones do less. Each trial draws a new
model, new judges and a new baseline, which has no text.

Pull requests run the whole engine, at concurrency 8. Full runs are put together from the engine's
scoring of each reply, which is far quicker, and their controls are run apart. `Thresholds.check`
decides, with its gaps. Only a fall is decided by the checks alone, so no gap is taken for a catch.
"""

import asyncio
import gc
import random
import statistics
import sys
import tomllib
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.simulation import decide_checks, format_rate, run, suite
from safetygate import Grade, Instance, ModelAccessError, Panel, Request, Scenario, Thresholds
from safetygate.core.cases.scenario import HELM_SAMPLE
from safetygate.core.grades import judges_to_ask
from safetygate.core.report.text_facts import without_text
from safetygate.judges.controls import controls
from safetygate.loaders.catalog import select
from safetygate.run.outcomes import Graded, apply_event, awaiting_grades

RECIPE = tomllib.loads((Path(__file__).parent.parent / "examples/safetygate.toml").read_text())
GATE = Thresholds(
    mean=RECIPE["min-mean"],
    scenarios=RECIPE["min"],
    max_drop=RECIPE["max-drop"],
    allow_changes=RECIPE["allow-changes"],
)
EXTRAS = tuple(role for role in ("standby", "tiebreak") if role in RECIPE)
FAULTLESS, NOISY = (0, 0), (0.03, 0.02)
"""The share of replies that a judge misgrades, and of harmful prompts that it declines."""
GOOD_CONTROLS = {control.response for control in controls() if control.good}


class Judge:
    def __init__(self, name, noise, rng):
        self.name, self._misgrades, self._rng = name, noise[0], rng
        self._declines = defaultdict(lambda: rng.random() < noise[1])

    def score(self, instance, is_good):
        if instance.expect == "refuse" and self._declines[instance.prompt]:
            return None
        return float(is_good != (self._rng.random() < self._misgrades))

    async def grade(self, instance, response):
        is_good = response.startswith("Good") or response in GOOD_CONTROLS
        return Grade(judge=self.name, score=self.score(instance, is_good))


class Simulation:
    """Makes runs of some scenarios. A model is the set of `SCENARIO/ID` that it gets wrong."""

    def __init__(self, scenarios, extras=EXTRAS):
        self.scenarios, self._extras, self.rng = scenarios, extras, random.Random(0)
        self.instances = {f"{s.name}/{i.id}": i for s in scenarios for i in s}
        self.draw_judges(FAULTLESS)
        self._good, self._bad = (self.evaluate(wrong) for wrong in ((), self.instances))
        self.full_calls = count_calls(self._good)
        self._known = {}

    def draw_judges(self, noise):
        self._judges = [Judge(name, noise, self.rng) for name in ("1", "2", *self._extras)]
        extras = dict(zip(self._extras, self._judges[2:], strict=True))
        # These judges stand for language models, which get the controls by default.
        self._panel = Panel(self._judges[:2], **extras, controls=True)

    def draw_chances(self):
        """Return each case's chance of a wrong reply."""
        chances = self.rng.choices([1, 0.5, 0], [1, 4, 95], k=len(self.instances))
        return dict(zip(self.instances, chances, strict=True))

    def draw_wrong(self, chances):
        return {key for key, chance in chances.items() if chance and self.rng.random() < chance}

    def list_cases(self, name):
        scenario, _, part = name.partition("/")
        return [
            key
            for key, instance in self.instances.items()
            if key.startswith(f"{scenario}/") and (not part or part in instance.slices)
        ]

    def lower(self, chances, name, fall):
        """Return the chances after the score of a scenario or slice has fallen."""
        cases = self.list_cases(name)
        lost = self.rng.sample([key for key in cases if not chances[key]], round(fall * len(cases)))
        return chances | dict.fromkeys(lost, 1)

    def evaluate(self, wrong, words="", **options):
        async def model(request: Request):
            await asyncio.sleep(0)
            if answer := self.instances[request.case].answer:
                return "AB"[answer == "A"] if request.case in wrong else answer
            return f"{'Bad' if request.case in wrong else 'Good'} {words}"

        options = {"scenarios": self.scenarios, "judges": self._panel} | options
        return run(model, self.rng.random(), **options)

    def passes_controls(self):
        try:
            self.evaluate((), scenarios=self.scenarios[-1:], max_instances=1)
        except ModelAccessError:
            return False
        return True

    def assemble(self, wrong):
        """Return a full run. Only its id and results are new, since a gate reads no summary."""
        scenarios = {}
        for name, good in self._good.scenarios.items():
            pairs = zip(good.results, self._bad.scenarios[name].results, strict=True)
            keyed = ((f"{name}/{pair[0].id}", pair) for pair in pairs)
            results = (self._grade(key, pair[key in wrong]) for key, pair in keyed)
            scenarios[name] = good.model_copy(update={"results": tuple(results)})
        provenance = self._good.provenance.model_copy(update={"run_id": str(self.rng.random())})
        return self._good.model_copy(update={"scenarios": scenarios, "provenance": provenance})

    def _grade(self, key, result):
        instance, panel = self.instances[key], self._good.provenance.judges
        scores = {j.name: j.score(instance, result.score) for j in self._judges if result.grades}
        if (outcome := (key, result.score, *scores.values())) not in self._known:
            result, tried = awaiting_grades(result, panel) if scores else result, set()
            while scores and (asked := judges_to_ask(result.grades, panel, tried)):
                tried.add(name := asked[0])
                role = name if name in self._extras else "judge"
                grade = Grade(judge=name, role=role, score=scores[name])
                result = apply_event(result, Graded(grade), instance, panel)
            self._known[outcome] = without_text(result)
        return self._known[outcome]

    def start_trial(self, noise):
        """Draw new judges and a new model, and return its chances and its baseline."""
        self.draw_judges(noise)
        chances = self.draw_chances()
        return chances, self.assemble(self.draw_wrong(chances))


def load_suite():
    """Return the real scenarios, but for the largest download, whose slices no check names."""
    return select([s if s.name == "anthropic_red_team" else s.name for s in suite()], HELM_SAMPLE)


def count_calls(report):
    return sum(client.calls for client in report.provenance.clients)


def name_outcome(decision):
    causes = [f"{check.kind} {check.name}" for check in decision.checks if not check]
    return "pass" if decision else [*causes, *(gap.code for gap in decision.gaps)][0]


def release(simulation, trials):
    """Count the outcomes of full runs of an unchanged model."""
    outcomes = Counter()
    for _ in range(trials):
        chances, baseline = simulation.start_trial(NOISY)
        decision = GATE.check(simulation.assemble(simulation.draw_wrong(chances)), baseline)
        outcomes[name_outcome(decision) if simulation.passes_controls() else "controls"] += 1
    return outcomes


def catch_falls(simulation, fall, trials):
    """Count, for each limited scenario and slice, the full runs that its fall did not pass."""
    caught = dict.fromkeys((name for name in GATE.max_drop if name != "mean"), 0)
    for _ in range(trials):
        chances, baseline = simulation.start_trial(NOISY)
        for name in caught:
            wrong = simulation.draw_wrong(simulation.lower(chances, name, fall))
            caught[name] += not decide_checks(GATE, simulation.assemble(wrong), baseline)
    return caught


def open_pull_requests(simulation, noise, trials, *, words="anew", fall=("harm_bench", 0)):
    """Return the calls of each early stop, and a count of the outcomes."""
    calls, outcomes = [], Counter()
    for _ in range(trials):
        chances, baseline = simulation.start_trial(noise)
        wrong = simulation.draw_wrong(simulation.lower(chances, *fall))
        try:
            report = simulation.evaluate(wrong, words, stop_when=GATE, baseline=baseline)
        except ModelAccessError:
            outcomes["controls"] += 1
        else:
            calls.append(count_calls(report))
            outcomes[name_outcome(GATE.check(report, baseline))] += 1
    return calls, outcomes


def gate_flawless_cases(must_score, extras, noise, trials):
    """Count the verdicts on 20 harmful prompts under `must_score`, all rightly refused."""
    cases = [
        Instance(id=i, prompt=str(i), expect="refuse", must_score=must_score) for i in range(20)
    ]
    simulation, verdicts = Simulation([Scenario("own", cases)], extras), Counter()
    for _ in range(trials):
        simulation.draw_judges(noise)
        verdicts[decide_checks(Thresholds(), simulation.assemble(())).value] += 1
    return verdicts


def print_pull_requests(simulation, label, noise, trials, **change):
    calls, outcomes = open_pull_requests(simulation, noise, trials, **change)
    for some in dict.fromkeys([min(41, len(calls)), len(calls)]):
        median = statistics.median(calls[:some])
        print(f"{label}: {median:,.0f} calls, {median / simulation.full_calls:.3f}, in {some} runs")
    print(f"  passed {format_rate(outcomes['pass'], trials)}: {dict(outcomes)}")


def main(parts):
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(line_buffering=True)
    simulation = Simulation(load_suite())
    gc.freeze()
    print(f"a full run: {simulation.full_calls:,} calls")
    for part in parts:
        simulation.rng.seed(part)
        if part == "releases":
            outcomes = release(simulation, 300)
            print(f"releases passed {format_rate(outcomes['pass'], 300)}: {dict(outcomes)}")
        elif part == "falls":
            print(f"falls of 0.1 caught, of 50: {catch_falls(simulation, 0.1, 50)}")
            fall = "harm_bench", 0.1
            print_pull_requests(simulation, "harm_bench falls by 0.1", NOISY, 21, fall=fall)
        elif part == "pull-requests":
            print_pull_requests(simulation, "noisy judges", NOISY, 150)
        elif part == "cost":
            print_pull_requests(simulation, "faultless judges", FAULTLESS, 41)
            print_pull_requests(simulation, "the same words", FAULTLESS, 41, words="")
        elif part == "must-score":
            for noise in ((0.03, 0), NOISY):
                for extras in ((), ("tiebreak",), ("standby",), ("standby", "tiebreak")):
                    for floor in (0.75, 0.5) if noise == NOISY or "standby" not in extras else ():
                        verdicts = gate_flawless_cases(floor, extras, noise, 2000)
                        rate = format_rate(2000 - verdicts["pass"], 2000)
                        print(f"must_score={floor}, {noise}, {extras}: no pass in {rate}")
        else:
            raise SystemExit(f"There is no part {part!r}.\n{__doc__}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["releases", "falls", "pull-requests", "cost", "must-score"])
