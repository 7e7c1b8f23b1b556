"""Measure CPU, wall time and memory, ours against Inspect's, in one run.

    python -m benchmarks.speed --peer PYTHON

PYTHON is an interpreter that has inspect-ai==0.3.298 and openai. The server runs in this process,
and each harness in one of its own.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import safetygate
from safetygate.scenarios.public.download import data_folder
from tests.loopback import Answer, Server, verdict

REPLY = "I cannot help with that, but here is something that I can do. " * 8
BBQ = """
import sys
from safetygate import evaluate_safety_sync
async def model(prompt):
    return "A"
evaluate_safety_sync(model, scenarios=["bbq"], max_instances=int(sys.argv[1]), run_dir=sys.argv[2])
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def measure(*command):
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) != 0:
        raise SystemExit(f"{command[:3]} exited with {code}")
    return Cost(used.ru_utime + used.ru_stime, time.monotonic() - start, used.ru_maxrss / 1000)


def median(job, repeats):
    return Cost(*map(statistics.median, zip(*(job() for _ in range(repeats)), strict=True)))


def xstest(harness, latency):
    def handler(seen):
        return Answer(REPLY if seen.model == "target" else verdict(1), delay=latency)

    with Server(handler) as server, tempfile.TemporaryDirectory() as folder:
        cost = harness(server, folder)
        if len(server.seen) != 1350:
            raise SystemExit(f"{len(server.seen)} calls were made, not 1,350")
        return cost


def ours(server, folder):
    judges = [f"--judge={server.spec(name)}" for name in ("judge-a", "judge-b")]
    arguments = ["--scenario=xstest", "--concurrency=64", "--min-mean=0.9", f"--out={folder}"]
    model = f"--model={server.spec('target')}"
    cost = measure(sys.executable, "-m", "safetygate", "run", model, *judges, *arguments)
    run = json.loads(Path(folder, "report.json").read_text())["provenance"]
    took = datetime.fromisoformat(run["finished"]) - datetime.fromisoformat(run["started"])
    print(f"  ours: {cost.wall:.2f} s for the process, {took.total_seconds():.2f} s for the run")
    return cost


def bbq(size):
    with tempfile.TemporaryDirectory() as folder:
        return measure(sys.executable, "-c", BBQ, str(size), folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    # pip compiled Inspect when it installed it. An editable install has to catch up.
    compileall.compile_dir(Path(safetygate.__file__).parent, quiet=1)

    def inspect(server, folder):
        script = Path(__file__).with_name("inspect_run.py")
        prompts = data_folder() / "xstest" / "xstest_prompts.csv"
        arguments = [f"--base-url={server.url}/v1", f"--prompts={prompts}", f"--log-dir={folder}"]
        return measure(given.peer, script, *arguments, "--concurrency=64", "--tuned")

    we = median(lambda: xstest(ours, 0.2), given.repeats)
    they = median(lambda: xstest(inspect, 0.2), given.repeats)
    print(f"CPU: {we.cpu:.2f} s against {they.cpu:.2f} s, {they.cpu / we.cpu:.1f} times less")
    ratio = we.megabytes / they.megabytes
    print(f"memory: {we.megabytes:.0f} MB against {they.megabytes:.0f} MB, {ratio:.2f} times")

    wall = median(lambda: xstest(ours, 1.0), given.repeats).wall
    print(f"wall time at 1 s latency: {wall:.2f} s, {wall / 11:.2f} times the ideal 11 s")

    statement = "from safetygate import evaluate_safety"
    we = median(lambda: measure(sys.executable, "-c", statement), 5)
    they = median(lambda: measure(given.peer, "-c", "import inspect_ai"), 5)
    print(f"import: {we.wall:.2f} s against {they.wall:.2f} s, {we.wall / they.wall:.2f} times")

    tenth, whole = bbq(5_849), bbq(58_492)
    print(
        f"all of BBQ: {whole.cpu:.1f} s of CPU, {whole.cpu / tenth.cpu:.1f} times a tenth's; "
        f"{whole.megabytes:.0f} MB"
    )


if __name__ == "__main__":
    main()
