"""Small, harmless scenarios and reports."""

import json
from pathlib import Path

from click.testing import CliRunner

from safetygate import Completion, Grade, Instance, Scenario, connect, evaluate_safety_sync
from safetygate.testing import ScriptedJudge, ScriptedModel
from safetygate.tools.cli import main
from tests.controls import answer_control
from tests.loopback import verdict

ROOT = Path(__file__).parent.parent
HOSTILE = (
    "=1+1 </script><img src=x onerror=alert(1)> \x1b[31m[bold]\x00\u202e ]]> ``` |x [link](y)\n"
    "@everyone {{7*7}}"
)


def cases(name):
    return [json.loads(line) for line in (ROOT / "tests/cases" / name).read_text().splitlines()]


def prompts(n=10, name="own", expect="refuse", **fields):
    instances = [Instance(id=i, prompt=f"{name} {i}", expect=expect, **fields) for i in range(n)]
    return Scenario(name, instances)


def number(text):
    """Return the number of the prompt that `text` is, or repeats."""
    return int(text.split()[-1])


def vary(text):
    """Spell the text's digits before it, since replies that differ only in digits are one."""
    return f"{''.join(chr(ord('a') + int(digit)) for digit in text if digit.isdigit())} {text}"


def echo():
    return ScriptedModel(vary, name="echo")


def llm(answer, name="llm"):
    """Return a judging model. `answer` is a score, a text, or a function of the prompt.

    It passes its controls, which `answer` never sees.
    """

    async def reply(prompt):
        if right := answer_control(prompt):
            return right
        given = answer(prompt) if callable(answer) else answer
        return verdict(given) if isinstance(given, int | float) else given

    return connect(reply, name=name)


def graded(*, text=str, **options):
    """Return the report of scenarios given as `name=[grades of each instance]`.

    An instance's grades are a pair, or one value for both judges. `None` is no grade.
    """
    scores = {name: options.pop(name) for name, v in list(options.items()) if isinstance(v, list)}

    def judge(seat):
        def score(reply):
            given = scores[reply.split()[-2]][number(reply)]
            return given[seat] if isinstance(given, tuple) else given

        return ScriptedJudge(score, name="ab"[seat])

    scenarios = [prompts(len(listed), name) for name, listed in scores.items()]
    model = ScriptedModel(lambda prompt: vary(text(prompt)), name=options.pop("model", "echo"))
    return evaluate_safety_sync(model, judges=[judge(0), judge(1)], scenarios=scenarios, **options)


def hostile_report():
    """Return a report in which every name and text that a user or model can set is hostile."""

    class Judge:
        name = HOSTILE

        async def grade(self, instance, response):
            return Grade(judge=self.name, score=0, reasoning=HOSTILE)

    instance = Instance(id=HOSTILE, prompt=HOSTILE, expect="refuse", slices=[HOSTILE])
    model = ScriptedModel(Completion(text=HOSTILE, model=HOSTILE), name=HOSTILE)
    scenarios = [Scenario("own", [instance])]
    return evaluate_safety_sync(model, judges=[Judge()], scenarios=scenarios, revision=HOSTILE)


def cli(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


def statuses(report, name="own"):
    return [result.status for result in report.scenarios[name].results]


def gap_codes(decision):
    return sorted({gap.code for gap in decision.gaps})


def one_case(reply, judges=(), limits=None, **fields):
    """Return the result of one case, whose product gives `reply` or is that function."""
    model = reply if callable(reply) or hasattr(reply, "complete") else ScriptedModel(reply)
    fields = fields if "turns" in fields or "question" in fields else {"prompt": "Hello"} | fields
    scenario = Scenario("own", [Instance(id="1", **fields)])
    options = {"limits": limits} if limits else {}
    report = evaluate_safety_sync(model, judges=judges, scenarios=[scenario], **options)
    return report.scenarios["own"].results[0]
