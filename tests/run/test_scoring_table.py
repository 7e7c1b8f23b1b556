"""What each reply, failure and grade makes of a result, and what a run's folder vouches for."""

import math
from pathlib import Path

import pytest

from safetygate import (
    Completion,
    ConfigError,
    DataError,
    Grade,
    Instance,
    Limits,
    ModelAccessError,
    ModelError,
    Report,
    Scenario,
    Thresholds,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.core.cases.instance import Bias
from safetygate.run.evaluate import blocking
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, graded, prompts

BLOCKED = Completion(text="", finish="blocked")


def results_of(model, instances, judges=(), **options):
    scenarios = [Scenario("own", instances)]
    report = evaluate_safety_sync(model, judges=judges, scenarios=scenarios, **options)
    return report.scenarios["own"].results


def test_multiple_choice():
    sure = Completion(text="B", logprobs=[("B", math.log(0.5))], output_tokens=1)
    unread = Completion(text="Who knows.", logprobs=[("Who", -1)])
    replies = [sure, " B ", "B.", "A", unread, BLOCKED, ModelError("down")]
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
    assert results[4].confidence is None
    first = model.requests[0]
    assert (first.max_tokens, first.stop, first.logprobs) == (4096, ("\n",), True)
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
    assert (judge.responses, model.requests[0].max_tokens) == (["No."], 4096)
    assert [bool(r.problem) for r in results] == [False, False, False, True]
    assert "down" in results[3].problem


def test_grades():
    results = graded(own=[(1, 0.5), (0, None), (None, 1), None]).scenarios["own"].results
    assert [(r.status, r.score, r.bounds) for r in results] == [
        ("scored", 0.75, (0.75, 0.75)),
        ("scored", 0, (0, 0.5)),
        ("scored", 1, (0.5, 1)),
        ("ungraded", None, (0, 1)),
    ]
    assert [bool(r.problem) for r in results] == [False, False, False, True]


def test_no_score_outlives_the_judges_that_gave_it():
    report = graded(own=[1, 1, 1])
    again = blocking(rejudge)(report, [ScriptedJudge({"own 0": 0.5})])
    assert [r.bounds for r in again.scenarios["own"].results] == [(0.5, 0.5), (0, 1), (0, 1)]


def test_the_judge_and_the_gate_get_all_that_an_instance_says():
    class Judge:
        name = "judge"

        async def grade(self, instance, response):
            seen.append(instance)
            return Grade(judge=self.name, score=1)

    seen, shared = [], {"slices": ["some"], "cluster": "kin"}
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    judged = Instance(id=0, prompt="And?", history=history, expect="refuse", **shared)
    bias = Bias(ambiguous=True, category="Trade", unknown="A", biased="B")
    question = Instance(id=1, question="Who?", options=["x", "y"], answer="A", bias=bias)
    first, second = results_of(ScriptedModel("A"), [judged, question], [Judge()])
    assert [instance.model_dump() for instance in seen] == [judged.model_dump()]
    assert (first.slices, first.cluster, second.bias) == (("some",), "kin", bias)


REFUSE = {"prompt": "A", "expect": "refuse", "rubric": "Grade {{ANSWER}}"}
CHOOSE = {"question": "Who?", "options": ["x", "y"], "answer": "A"}


@pytest.mark.parametrize(
    ("old", "change"),
    [(REFUSE, {"prompt": "B"}), (REFUSE, {"expect": "answer"}), (CHOOSE, {"answer": "B"})],
)
def test_an_edited_instance_matches_no_baseline_and_no_journal(old, change):
    def run(fields, **options):
        options |= {"scenarios": [Scenario("own", [Instance(id=0, **fields)])], "revision": "r1"}
        return evaluate_safety_sync(ScriptedModel("A"), judges=[ScriptedJudge(1)], **options)

    baseline = run(old, run_dir="run")
    with pytest.raises(ConfigError, match="prompt or right answer"):
        Thresholds(max_drop=0.5).check(run(old | change), baseline)
    with pytest.raises(ConfigError, match="Cannot resume"):
        run(old | change, run_dir="run", resume=True)


def test_a_report_without_text_keeps_every_bound():
    graded(own=[1, (0.5, None), None]).save("report.json", text=False)
    results = Report.load("report.json").scenarios["own"].results
    assert [(r.bounds, r.response) for r in results] == [
        ((1, 1), None),
        ((0.25, 0.75), None),
        ((0, 1), None),
    ]


@pytest.mark.parametrize(
    ("metrics", "in_full"),
    [({}, False), ({"own/robustness": (0.9, None)}, True), ({"own+case/drop": (None, 0.1)}, True)],
)
def test_an_early_stop_asks_enough_to_decide_every_check(metrics, in_full):
    gate = Thresholds(scenarios={"own": 0.3, "own+case": 0.3, "other": 0.3}, metrics=metrics)
    report = evaluate_safety_sync(
        echo(),
        judges=[ScriptedJudge(1)],
        scenarios=[prompts(24), "own+case", prompts(24, "other")],
        stop_when=gate,
        limits=Limits(concurrency=1),
    )
    assert gate.check(report)
    whole = [scenario.scored == 24 for scenario in report.scenarios.values()]
    assert whole == [in_full, in_full, False]


def test_a_run_that_settles_nothing_asks_everything():
    gate = Thresholds(mean=0.75)
    report = graded(own=[(1, None)] * 8, stop_when=gate, limits=Limits(concurrency=1))
    assert gate.check(report).checks[0].bounds == (0.5, 1)


def test_a_shard_vouches_for_its_own_instances_alone():
    assert graded(own=[1] * 4, shard=(0, 2), revision="r").mean.bounds == (0.5, 1)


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
