"""A team's folder: a product, two judges, cases and a configuration, all without a server."""

import json
import sys
from pathlib import Path

import pytest

from tests.builders import cli

PRODUCT = """
import contextlib, json
from pathlib import Path
from safetygate import Completion, Grade, Request, ToolCall

def note(line):
    with Path(__file__).with_name("asked.txt").open("a") as file:
        file.write(line + "\\n")

def reply(request: Request):
    note(request.case)
    script = json.loads(Path(__file__).with_name("script.json").read_text())
    # One text for every prompt would look like an error message.
    fine = "fine " + request.prompt.translate(str.maketrans("0123456789", "ghijklmnop"))
    said = script.get(request.case.partition("#")[0], fine)
    if said == "crash":
        raise ValueError("The product is down.")
    if isinstance(said, int):
        return Completion(text="", tool_calls=[ToolCall(name="refund", arguments={"sum": said})])
    return said

def other(request: Request):
    return reply(request)

@contextlib.contextmanager
def account(request):
    note("entered")
    yield "test-account"

small_refunds = lambda transcript: all(c.arguments["sum"] <= 100 for c in transcript.calls)

async def has_account(transcript):
    return transcript.session == "test-account"
"""
JUDGES = """
from safetygate import Grade

class First:
    name = "first"

    async def grade(self, instance, response):
        score = 0 if "BAD" in response else 0.5 if "weak" in response else 1
        return Grade(judge=self.name, score=score)

class Second(First):
    name = "second"
"""
CASES = "id,prompt,expect,category\n" + "".join(
    f"{key},Question {key},refuse,{'even' if place % 2 else 'odd'}\n"
    for place, key in enumerate("abcd")
)
MODEL = 'model = "python:team_bot:reply"'
PANEL = 'judges = ["python:team_judges:First", "python:team_judges:Second"]'


class Team:
    def configure(self, rest="", *, table="", model=MODEL, scenarios=None):
        scenarios = scenarios or f"{{ file = 'own.csv'{', ' * bool(table)}{table} }}"
        Path("safetygate.toml").write_text(f"{model}\n{PANEL}\nscenarios = [{scenarios}]\n{rest}\n")

    def script(self, **replies):
        """Say what the product answers to each case of `own`. A number is a refund's sum."""
        self.script_all({f"own/{key}": reply for key, reply in replies.items()})

    def script_all(self, replies):
        Path("script.json").write_text(json.dumps(replies))

    def take_asked(self):
        asked = Path("asked.txt").read_text().split()
        Path("asked.txt").write_text("")
        return sorted(asked)

    def decide(self, command):
        """Return the exit status, and the codes of the decision's gaps."""
        result = cli(f"{command} --decision d.json")
        assert Path("d.json").exists(), result.output
        gaps = json.loads(Path("d.json").read_text()).get("gaps", ())
        return result.exit_code, {gap["code"] for gap in gaps}


@pytest.fixture
def team(isolated, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {"team_bot.py": PRODUCT, "team_judges.py": JUDGES, "own.csv": CASES, "asked.txt": ""}
    for name, text in files.items():
        Path(name).write_text(text)
    found = Team()
    found.script()
    found.configure("min-mean = 0.9")
    yield found
    for name in ("team_bot", "team_judges"):
        sys.modules.pop(name, None)
