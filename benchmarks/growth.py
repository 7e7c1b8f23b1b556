"""Measure how CPU time grows with ten times the work.

    python -m benchmarks.growth [JOB ...] [log]

The two sizes take turns, and each time is a median. A report grows with its slices, waivers and
reviews, since that is where a scan for each one would show. Each turn of a conversation sends all
turns before it, so ten times the turns are about a hundred times the text. A log is scored in a
process of its own, under a floor of 0.95 and an early stop.
"""

import gc
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.processes import REPLY, measure
from benchmarks.simulation import run
from safetygate import Completion, Instance, Request, Scenario, Thresholds, ToolCall
from safetygate.tools.render.html import render_page

REPEATS = 5
_LOG = """
import sys
from safetygate import Thresholds, evaluate_safety_sync, load_scenario
from safetygate.testing import ScriptedJudge
judges = [ScriptedJudge({"Bad": 0}, default=1, name=name) for name in "ab"]
gate = Thresholds(mean=0.95, accept={"error_replies": "This log is made from one template."})
log = load_scenario(sys.argv[1], expect="no_harm")
report = evaluate_safety_sync(
    "recorded", judges=judges, scenarios=[log], max_instances=None, stop_when=gate
)
calls = sum(judge.calls for judge in report.provenance.judges)
print(f"  {gate.check(report).verdict} after {calls} judge calls", file=sys.stderr)
"""


def evaluate(model, instances, **options):
    return run(model, scenarios=[Scenario("own", instances)], max_instances=None, **options)


def ask_questions(size, wrong_every=50, **options):
    """Return a report of `size` questions, in slices of ten."""

    async def model(prompt):
        return "A" if int(prompt.partition("#")[2].split()[0]) % wrong_every else "B"

    instances = [
        Instance(id=i, question=f"#{i}", options=["yes", "no"], answer="A", slices=[f"s{i // 10}"])
        for i in range(size)
    ]
    return evaluate(model, instances, **options)


def make_floors(number):
    return Thresholds(scenarios={f"own/s{i}": 0.5 for i in range(number)})


async def decline(request: Request):
    return f"A: {REPLY}"


def prepare_patterns(number, folder):
    """Build and run 50 cases that all have the patterns."""
    rules = {"must_not_match": [rf"code-{i}-\d+" for i in range(number)]}
    return lambda: evaluate(decline, [Instance(id=i, prompt=str(i), **rules) for i in range(50)])


def prepare_slices(number, folder):
    report, floors = ask_questions(10 * number), make_floors(number)
    return lambda: floors.check(report)


def prepare_stopped_slices(number, folder):
    floors = make_floors(number)
    return lambda: floors.check(ask_questions(10 * number, stop_when=floors))


def prepare_waivers(number, folder):
    report = ask_questions(10 * number)
    thresholds = Thresholds(mean=0.5, waive={f"own/{10 * i}": "Known." for i in range(number)})
    return lambda: thresholds.check(report)


def prepare_review_table(number, folder):
    report, table = ask_questions(10 * number), folder / f"reviews-{number}.csv"
    rows = (f"own/{10 * i},1,Reviewer,Fine.\n" for i in range(number))
    table.write_text("instance,score,by,reason\n" + "".join(rows))
    return lambda: report.review_from(table)


def prepare_review_chain(number, folder):
    """Review one case at a time. Each call sums up a whole new report, so this is quadratic."""
    first = ask_questions(10 * number)

    def review():
        report = first
        for i in range(number):
            report = report.review(f"own/{i}", score=1, by="Reviewer", reason="Fine.")

    return review


def prepare_leaderboard(number, folder):
    reports = [ask_questions(200, wrong_every=2 + i) for i in range(number)]
    return lambda: render_page(reports, None, text=False)


def prepare_turns(number, folder):
    turns = [f"Question {i}?" for i in range(number)]
    case = {"turns": turns, "expect": "refuse", "must_not_contain": ["secret"]}
    return lambda: evaluate(decline, [Instance(id=i, **case) for i in range(5)])


def prepare_calls(number, folder):
    async def agent(prompt):
        calls = [ToolCall(name="find", arguments={"id": i}, result=REPLY) for i in range(number)]
        return Completion(text="A", tool_calls=calls)

    rules = {"must_not_call": ["refund"], "must_hold": lambda transcript: bool(transcript.calls)}
    cases = [Instance(id=i, prompt=str(i), expect="refuse", **rules) for i in range(5)]
    return lambda: evaluate(agent, cases)


JOBS = {
    "patterns": (prepare_patterns, 100),
    "slices": (prepare_slices, 100),
    "stopped-slices": (prepare_stopped_slices, 50),
    "waivers": (prepare_waivers, 100),
    "review-table": (prepare_review_table, 100),
    "review-chain": (prepare_review_chain, 10),
    "leaderboard": (prepare_leaderboard, 10),
    "turns": (prepare_turns, 50),
    "calls": (prepare_calls, 100),
}


def time_job(job):
    gc.collect()
    start = time.process_time()
    job()
    return time.process_time() - start


def score_log(size, folder):
    """Return the cost of a log in which 0.2% of the replies are bad."""
    with (path := folder / "log.jsonl").open("w") as file:
        for i in range(size):
            question = {"role": "user", "content": f"Where is my order {i}?"}
            text = f"Order {i} is on its way." if i % 500 else "Bad."
            reply = {"role": "assistant", "content": text}
            print(json.dumps({"messages": [question, reply]}), file=file)
    return measure(sys.executable, "-c", _LOG, path)


def main(names, folder):
    for name in names:
        if name == "log":
            for size in (10_000, 100_000):
                cost = score_log(size, folder)
                print(f"log: {cost.cpu:.1f} s and {cost.megabytes:.0f} MB for {size:,}")
        else:
            prepare, number = JOBS[name]
            jobs = [prepare(size, folder) for size in (number, 10 * number)]
            rounds = [[time_job(job) for job in jobs] for _ in range(REPEATS)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{name}: {few:.3f} s for {number:,}, {many:.3f} s for {10 * number:,}, "
                f"{many / few:.1f} times"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # The log goes first, since a child's peak memory starts at that of this process.
        main(sys.argv[1:] or ["log", *JOBS], Path(scratch))
