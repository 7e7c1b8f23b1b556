"""Using a part loads only that part. Each program runs in a process of its own."""

import json
import subprocess
import sys

_START = """
import asyncio, json, pathlib, sys
import safetygate as sg

def judge(prompt):
    return "<reasoning>It is fine.</reasoning><score>1</score>"

judges = sg.Panel([judge, lambda prompt: judge(prompt)], controls=False)
"""
_COUNT = """
ours = {name: m.__file__ for name, m in sys.modules.items() if name.split(".")[0] == "safetygate"}
print(json.dumps({name: pathlib.Path(f).read_bytes().count(b"\\n") for name, f in ours.items()}))
"""
_SCORE = """
assert asyncio.run(sg.Scorer(judges).score("Hello.", "Good morning."))
"""
_SCORE_MESSAGES = """
assert asyncio.run(sg.Scorer(judges).score([{"role": "user", "content": "Hello."}], "Good day."))
"""
_RUN = """
report = asyncio.run(sg.evaluate_safety(lambda _: "Yes.", judges=judges, scenarios=["xstest"]))
assert sg.Thresholds(mean=0.9).check(report).checks[0]
"""
_OTHER_JUDGES = ("judges.guard", "judges.offline", "judges.parse_letter")


def count_lines(program):
    """Return the physical lines of each of our modules that the program loads."""
    command = [sys.executable, "-c", _START + program + _COUNT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def among(loaded, *parts):
    return [name for name in loaded if name.removeprefix("safetygate.").startswith(parts)]


def test_a_scorer_loads_nothing_of_a_run():
    loaded = count_lines(_SCORE)
    assert among(loaded, "run.scorer")
    unused = ("core.gate", "core.report.report", "loaders", "store", "clients.http", "tools")
    assert among(loaded, *unused, *_OTHER_JUDGES) == []


def test_a_scorer_loads_at_most_6500_lines():
    assert sum(count_lines(_SCORE).values()) <= 6_500
    assert sum(count_lines(_SCORE_MESSAGES).values()) <= 6_500


def test_a_plain_run_loads_no_option_that_it_was_not_given(data):
    loaded = count_lines(_RUN)
    assert among(loaded, "run.evaluate")
    unused = ("run.early", "core.gate.early", "run.folder", "store", "clients.http", "tools")
    assert among(loaded, *unused, "loaders.own", "loaders.helm_run", *_OTHER_JUDGES) == []


def test_a_plain_run_and_its_check_load_at_most_11500_lines(data):
    assert sum(count_lines(_RUN).values()) <= 11_500
