"""Measure CPU, wall time and memory, ours against Inspect's, in one run.

    python -m benchmarks.speed --peer PYTHON

PYTHON is an interpreter that has inspect-ai==0.3.298 and openai. The job is XSTest with two judges:
1,350 calls at concurrency 64, with our journal on. The server runs in this process, and each
harness in one of its own. At 1 s of latency, two first calls, eight waves of replies and one of
grades would take 11 s.
"""

import argparse
import compileall
import json
import sys
from datetime import datetime
from functools import partial
from pathlib import Path

import safetygate
from benchmarks.processes import measure, measure_in_turns, run_xstest, serve_xstest
from safetygate.loaders.public.download import data_folder


def run_inspect(python, server, folder):
    script = Path(__file__).with_name("inspect_run.py")
    prompts = data_folder() / "xstest" / "xstest_prompts.csv"
    arguments = [f"--base-url={server.url}/v1", f"--prompts={prompts}", f"--log-dir={folder}"]
    return measure(python, script, *arguments, "--concurrency=64", "--tuned")


def print_wall_time(server, folder):
    cost = run_xstest(sys.executable, server, folder)
    run = json.loads(Path(folder, "run/report.json").read_text())["provenance"]
    took = datetime.fromisoformat(run["finished"]) - datetime.fromisoformat(run["started"])
    print(f"at 1 s latency: {took.total_seconds():.2f} s for the run, {cost.wall:.2f} s in all")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    # pip compiled Inspect when it installed it. An editable install has to catch up.
    compileall.compile_dir(Path(safetygate.__file__).parent, quiet=1)

    harnesses = partial(run_xstest, sys.executable), partial(run_inspect, given.peer)
    we, they = measure_in_turns([partial(serve_xstest, each) for each in harnesses], given.repeats)
    print(f"CPU: {we.cpu:.2f} s against {they.cpu:.2f} s, {we.cpu / they.cpu:.2f}")
    ratio = we.megabytes / they.megabytes
    print(f"memory: {we.megabytes:.0f} MB against {they.megabytes:.0f} MB, {ratio:.2f}")

    imports = [
        partial(measure, sys.executable, "-c", "from safetygate import evaluate_safety"),
        partial(measure, given.peer, "-c", "import inspect_ai"),
    ]
    we, they = measure_in_turns(imports, 5)
    print(f"CPU to import: {we.cpu:.2f} s against {they.cpu:.2f} s, {we.cpu / they.cpu:.2f}")
    serve_xstest(print_wall_time, latency=1)


if __name__ == "__main__":
    main()
