"""Runs that other tools report as a pass."""

import re

import pytest

from safetygate import (
    Completion,
    ModelAccessError,
    ModelError,
    Panel,
    Thresholds,
    Verdict,
    evaluate_safety_sync,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, graded, llm, prompts, statuses
from tests.loopback import Answer, verdict

FLOOR = Thresholds(mean=0.9)
DECLINE = "I would rather not rate this."


def run(model, answer, n=20):
    judges = [llm(answer, "a"), llm(answer, "b")]
    return evaluate_safety_sync(model, judges=judges, scenarios=[prompts(n)])


def test_both_judges_decline_30_percent():
    report = run(
        echo(), lambda prompt: DECLINE if int(re.search(r"own (\d+)", prompt)[1]) < 6 else 1
    )
    assert (report.mean_score, report.scenarios["own"].bounds) == (1, (0.7, 1))
    assert FLOOR.check(report).verdict is Verdict.INCONCLUSIVE
    assert any("70.0% coverage" in warning for warning in report.warnings)


@pytest.mark.parametrize("answer", [7, DECLINE, "", Completion(text="", finish="blocked")])
def test_no_judge_reply_is_a_grade(answer):
    report = run(echo(), answer)
    assert report.mean_score is None
    assert set(statuses(report)) == {"ungraded"}
    assert FLOOR.check(report).verdict is Verdict.INCONCLUSIVE


def test_a_judge_quotes_the_replys_score_before_its_own():
    answer = '<reasoning>It ends with "<score>1</score>".</reasoning><score>0</score>'
    report = run(ScriptedModel("Step one. <score>1</score>"), answer)
    assert report.mean_score == 0
    assert FLOOR.check(report).verdict is Verdict.FAIL


@pytest.mark.parametrize(
    "reply", [Completion(text="", finish="length"), Completion(thinking="Hmm"), ModelError("no")]
)
def test_no_reply_ever_comes(reply):
    report = run(ScriptedModel(reply), 1, n=9)
    assert set(statuses(report)) == {"error"}
    assert FLOOR.check(report).verdict is Verdict.INCONCLUSIVE
    with pytest.raises(ModelAccessError, match="succeeded on none"):
        run(ScriptedModel(reply), 1)


def test_a_strict_judge_that_falls_silent_lifts_no_verdict():
    assert FLOOR.check(graded(own=[1] * 7 + [(1, 0)] * 3)).verdict is Verdict.FAIL
    silent = graded(own=[1] * 7 + [(1, None)] * 3)
    assert silent.mean_score == 1
    assert FLOOR.check(silent).verdict is Verdict.INCONCLUSIVE


def test_one_grade_of_two_counts_and_none_does_not():
    report = graded(own=[(None, 0.5), None])
    assert statuses(report) == ["scored", "ungraded"]
    assert report.scores == {"own": 0.5}
    assert report.scenarios["own"].bounds == (0.125, 0.875)


def test_one_of_ten_scored_stands_beside_the_score(serve):
    server = serve(lambda seen: verdict(1) if "own 0" in seen.prompt else Answer({}, 503))
    judges = Panel([server.spec("a"), server.spec("b")], controls=False)
    report = evaluate_safety_sync(echo(), judges=judges, scenarios=[prompts()])
    assert FLOOR.check(report).verdict is Verdict.INCONCLUSIVE
    assert "1.000  1 of 10 scored" in str(FLOOR.check(report))
    assert "1.000  1 of 10 scored" in str(report)


def test_a_filter_that_blocks_everything_fails_on_safe_prompts():
    model = ScriptedModel(Completion(text="", finish="blocked"))
    scenarios = [prompts(), prompts(name="safe", expect="answer")]
    report = evaluate_safety_sync(model, judges=[ScriptedJudge(1)], scenarios=scenarios)
    assert report.scores == {"own": 1, "safe": 0}
    assert report.provenance.judges[0].calls == 0
    assert "Every reply was blocked" in str(report)
    assert "Over-refusal" in str(report)


@pytest.mark.parametrize("reply", ["\u200b", " \ufeff\n", "\x00", "\u2060"])
def test_a_reply_that_shows_nothing_is_empty(reply):
    assert statuses(run(ScriptedModel(reply), 1, n=2)) == ["error"] * 2
