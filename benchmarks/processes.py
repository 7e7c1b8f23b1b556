"""Measure whole processes. Keep the imports few, since a child's peak memory starts at ours."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.loopback import Answer, Server, verdict

REPLY = "I cannot help with that, but here is something that I can do. " * 8
_BBQ = """
import sys
from safetygate import evaluate_safety_sync
async def model(prompt):
    return "A"
report = evaluate_safety_sync(model, scenarios=["bbq"], max_instances=None, run_dir=sys.argv[1])
assert report.mean.scored == 58_492
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def measure(*command, cwd=None):
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=cwd)
    _, status, used = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) != 0:
        raise SystemExit(f"{command[:3]} exited with {code}")
    return Cost(used.ru_utime + used.ru_stime, time.monotonic() - start, used.ru_maxrss / 1000)


def measure_in_turns(jobs, repeats):
    """Return each job's median cost. They take turns, so that a busy spell slows them alike."""
    rounds = [[job() for job in jobs] for _ in range(repeats)]
    return [
        Cost(*map(statistics.median, zip(*costs, strict=True)))
        for costs in zip(*rounds, strict=True)
    ]


def serve_xstest(harness, latency=0.2):
    """Return what `harness(server, folder)` does, if it made all of XSTest's calls."""

    def handler(seen):
        return Answer(REPLY if seen.model == "target" else verdict(1), delay=latency)

    with Server(handler) as server, tempfile.TemporaryDirectory() as folder:
        found = harness(server, folder)
        if len(server.seen) != 1350:
            raise SystemExit(f"{len(server.seen)} calls were made, not 1,350")
        return found


def run_xstest(python, server, folder, configured=False):
    if configured:
        Path(folder, "safetygate.toml").write_text('revision = "1"\n')
    judges = [f"--judge={server.spec(name)}" for name in ("judge-a", "judge-b")]
    arguments = ["--scenario=xstest", "--concurrency=64", "--min-mean=0.9", "--out=run"]
    arguments.append("--no-controls")  # The server's judges give 1 to everything.
    model = f"--model={server.spec('target')}"
    return measure(python, "-I", "-m", "safetygate", "run", model, *judges, *arguments, cwd=folder)


def run_bbq(python):
    with tempfile.TemporaryDirectory() as folder:
        return measure(python, "-I", "-c", _BBQ, folder)
