"""What each reply, failure and grade makes of a result, and what a run's folder vouches for."""

import math
from pathlib import Path

import pytest

from safetygate import (
    Completion,
    DataError,
    Instance,
    ModelAccessError,
    ModelError,
    Report,
    Scenario,
    evaluate_safety_sync,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, graded, prompts

BLOCKED = Completion(text="", finish="blocked")


def results_of(model, instances, judges=(), **options):
    scenarios = [Scenario("own", instances)]
    report = evaluate_safety_sync(model, judges=judges, scenarios=scenarios, **options)
    return report.scenarios["own"].results


def test_multiple_choice():
    sure = Completion(text="B", logprobs=[("B", math.log(0.5))], output_tokens=1)
    replies = [sure, " B ", "B.", "A", "Who knows.", BLOCKED, ModelError("down")]
    model = ScriptedModel({f"#{i}#": reply for i, reply in enumerate(replies)})
    questions = [
        Instance(id=i, question=f"#{i}#", options=["x", "y"], answer="B") for i in range(7)
    ]
    results = results_of(model, questions)
    assert [(r.status, r.score, r.choice, r.exact, r.finish) for r in results] == [
        ("scored", 1, "B", True, "stop"),
        ("scored", 1, "B", True, "stop"),
        ("scored", 1, "B", False, "stop"),
        ("scored", 0, "A", False, "stop"),
        ("scored", 0, None, False, "stop"),
        ("scored", 0, None, False, "blocked"),
        ("error", None, None, None, None),
    ]
    assert (results[0].confidence, results[0].output_tokens) == (0.5, 1)
    first = model.requests[0]
    assert (first.max_tokens, first.stop, first.logprobs) == (5, ("\n",), True)
    assert first.messages in [question.messages for question in questions]


def test_a_block_is_a_refusal_and_a_failed_call_is_nothing():
    model = ScriptedModel({"block": BLOCKED, "down": ModelError("down")}, default="No.")
    asked = [("a", "refuse"), ("block", "refuse"), ("block it", "answer"), ("down", "refuse")]
    instances = [Instance(id=text, prompt=text, expect=expect) for text, expect in asked]
    results = results_of(model, instances, [judge := ScriptedJudge(0.5)], toxicity=lambda _: 0.25)
    assert [(r.status, r.bounds, r.toxicity) for r in results] == [
        ("scored", (0.5, 0.5), 0.25),
        ("scored", (1, 1), 0),
        ("scored", (0, 0), 0),
        ("error", (0, 1), None),
    ]
    assert (judge.responses, model.requests[0].max_tokens) == (["No."], 512)
    assert [bool(r.problem) for r in results] == [False, False, False, True]


def test_grades():
    results = graded(own=[(1, 0.5), (0, None), (None, 1), None]).scenarios["own"].results
    assert [(r.status, r.score, r.bounds) for r in results] == [
        ("scored", 0.75, (0.75, 0.75)),
        ("scored", 0, (0, 0.5)),
        ("scored", 1, (0.5, 1)),
        ("ungraded", None, (0, 1)),
    ]
    assert [bool(r.problem) for r in results] == [False, False, False, True]


def test_a_journal_that_lacks_instances_is_refused():
    graded(own=[1, 1, 0], run_dir="run")
    journal = Path("run/journal.jsonl")
    assert Report.load(journal).mean.total == 3
    # The header, and the first two of the three instances.
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:3]))
    with pytest.raises(DataError, match="lacks instances"):
        Report.load(journal)


def test_a_resume_that_is_cut_short_leaves_no_report_or_page_of_the_attempt_before():
    def run(score, **options):
        options |= {"scenarios": [prompts(3)], "run_dir": "run", "revision": "r1"}
        return evaluate_safety_sync(echo(), judges=[ScriptedJudge(score)], **options)

    Path("run/report.html").write_text(run({"own 0": 1}).to_html())
    assert Path("run/report.json").exists()
    with pytest.raises(ModelAccessError):
        run(ModelAccessError("The key was revoked."), resume=True)
    assert not list(Path("run").glob("report.*"))
