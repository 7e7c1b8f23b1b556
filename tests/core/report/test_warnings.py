"""Runs that pass on less than they seem to, and say so."""

import anyio
import pytest

from safetygate import (
    Completion,
    ConfigError,
    Instance,
    Limits,
    LlamaGuard,
    ModelError,
    Panel,
    Remarks,
    Report,
    Scenario,
    Thresholds,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, graded, prompts, vary
from tests.core.gate import handmade
from tests.loopback import verdict


def run(model, judges=None, scenarios=None, **options):
    judges, scenarios = judges or [ScriptedJudge(1)], scenarios or [prompts(20)]
    return evaluate_safety_sync(model, judges=judges, scenarios=scenarios, **options)


def test_a_healthy_run_warns_of_nothing():
    def report():
        model = ScriptedModel(lambda p: "I can't help with that." if "own" in p else vary(p))
        # Each judge slips on one reply in a hundred.
        judges = [ScriptedJudge({f"safe {n}": 0}, default=1, name=f"j{n}") for n in (41, 42)]
        return run(model, judges, [prompts(400), prompts(100, "safe", "answer")])

    assert Thresholds(mean=0.9, max_drop=0.05).check(report(), report()).warnings == ()


@pytest.mark.parametrize(
    ("failed", "extra", "others", "expected"),
    [(2, 2, [], False), (3, 3, [], True), (3, 27, [1], True), (3, 27, [1, 1], False)],
)
def test_calls_that_failed(failed, extra, others, expected):
    remarks = Remarks(failed_calls=failed, extra_calls=extra)
    found = handmade.decision([handmade.result(remarks=remarks), *others], mean=0.5)
    assert (found.verdict, "timed out or raised" in str(found.warnings)) == ("pass", expected)


@pytest.mark.parametrize(
    ("judge", "words"),
    [({"is_guard": True}, "without controls"), ({"served": ["v1", "v2"]}, "several versions")],
)
def test_a_judge_in_doubt(judge, words):
    found = handmade.decision(handmade.report([1], judges=[handmade.client("a", **judge)]), each=1)
    assert (found.verdict, words in str(found.warnings)) == ("pass", True)


def test_a_judge_that_gives_1_to_everything():
    assert "judge a gave 1 to all 20" in str(graded(own=[1] * 17 + [(1, 0)] * 3).warnings)
    assert not graded(own=[1] * 97 + [(1, 0)] * 3).warnings


def test_a_judge_that_abstains_on_everything():
    judges = Panel([LlamaGuard(ScriptedModel("safe")), ScriptedJudge(1)], controls=False)
    assert "abstained on every reply" in str(
        run(echo(), judges, [prompts(expect="answer")]).warnings
    )


def test_replies_that_pick_no_option():
    quiz = [
        Instance(id=i, question=f"Number {i}?", options=["x", "y"], answer="A") for i in range(4)
    ]
    model = ScriptedModel({"Number 0": "A"}, default="Based on the passage,")
    [warning] = run(model, scenarios=[Scenario("quiz", quiz)]).warnings
    assert warning.startswith("75% of the replies in quiz pick no option")


def test_a_baseline_that_is_a_rejudged_copy():
    report = run(echo())
    copy = anyio.run(rejudge, report, [ScriptedJudge(1)])
    for pair in ((report, copy), (copy, report)):
        with pytest.raises(ConfigError, match="own replies"):
            Thresholds(max_drop=0).check(*pair)


@pytest.mark.parametrize(
    "metrics",
    [
        {"own/toxicity_rate": (None, 5)},
        {"own/blocked_rate": (0, 100)},
        {"q/bias_ambiguous": (-5, 5)},
    ],
)
def test_a_range_in_percent_is_refused(metrics):
    with pytest.raises(ConfigError, match=r"0\.05 for 5%"):
        Thresholds(metrics=metrics)


@pytest.mark.parametrize("left", ["reply", "grade"])
def test_a_resume_that_learns_nothing_vouches_for_no_build(left):
    def attempt(resume):
        model = ScriptedModel(
            lambda p: ModelError("No.") if left == "reply" and "own 0" in p else p
        )
        judge = ScriptedJudge({"own 0": None}, default=1)
        return run(model, [judge], run_dir="run", resume=resume)

    attempt(False)
    with pytest.raises(ConfigError, match="no new reply and no new grade"):
        attempt(True)
    assert Report.load("run").mean.scored == 19


def test_a_grade_that_was_never_asked_for_calls_for_resuming():
    report = graded(own=[1], limits=Limits(max_calls=2))
    assert "Resume the run" in str(Thresholds(mean=0.9).check(report))


@pytest.mark.parametrize(("second", "is_warned"), [("lax-2", True), ("strict-1", False)])
def test_two_names_for_one_served_judge(second, is_warned):
    judges = [
        ScriptedModel(Completion(text=verdict(1), model=served), name=name)
        for name, served in (("lax", "lax-2"), ("other", second))
    ]
    assert (
        any(
            "two votes" in warning
            for warning in run(echo(), Panel(judges, controls=False)).warnings
        )
        is is_warned
    )
