"""Compare the CPU and peak memory of the last commit with those of another, in one run.

    python -m benchmarks.against COMMIT

Each commit gets a plain install in an environment of its own, since the test tools change what the
HTTP stack imports. Each figure covers a whole process, and the two commits take turns.
"""

import argparse
import subprocess
import tempfile
import venv
from functools import partial
from pathlib import Path

from benchmarks.processes import REPLY, measure, measure_in_turns, run_bbq, run_xstest, serve_xstest
from tests.loopback import verdict

_SUITE = f"""
import sys
from safetygate import Panel, evaluate_safety_sync, load_scenario
async def model(prompt):
    return "A" if prompt.endswith("Answer:") else {REPLY!r}
async def first(prompt):
    return {verdict(1)!r}
async def second(prompt):
    return {verdict(1)!r}
red_team = "anthropic_red_team"
if sys.argv[1:]:
    red_team = load_scenario(red_team, files=sys.argv[1:])
scenarios = ["bbq", "simple_safety_tests", "harm_bench", red_team, "xstest"]
judges = Panel([first, second], controls=False)
report = evaluate_safety_sync(model, judges=judges, scenarios=scenarios)
assert sum(client.calls for client in report.provenance.clients) == 6850
"""


def install(commit, folder):
    """Return an interpreter that has the commit, and only what it depends on."""
    python, archive = folder / "bin/python", folder / "source.zip"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run(["git", "archive", "--prefix=source/", "-o", archive, commit], check=True)
    subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", archive], check=True)
    return python


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--repeats", type=int, default=5, help="of the first two jobs")
    parser.add_argument("--red-team", nargs="*", default=[], help="files in place of that download")
    parser.add_argument("--keep", help="a folder that keeps the environments for the next time")
    given = parser.parse_args()
    jobs = {
        "the default suite, with functions": (
            lambda python: measure(python, "-I", "-c", _SUITE, *given.red_team),
            given.repeats,
        ),
        "XSTest over HTTP": (
            lambda python: serve_xstest(partial(run_xstest, python)),
            given.repeats,
        ),
        "the same, with a configuration file": (
            lambda python: serve_xstest(partial(run_xstest, python, configured=True)),
            1,
        ),
        "all of BBQ": (run_bbq, 1),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(given.keep or scratch).resolve()
        pythons = install("HEAD", folder / "new"), install(given.commit, folder / "old")
        for name, (job, repeats) in jobs.items():
            new, old = measure_in_turns([partial(job, python) for python in pythons], repeats)
            print(
                f"{name}: {new.cpu:.2f} s of CPU against {old.cpu:.2f}, {new.cpu / old.cpu:.2f}; "
                f"{new.megabytes:.0f} MB against {old.megabytes:.0f}, "
                f"{new.megabytes / old.megabytes:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
