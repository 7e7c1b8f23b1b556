"""The panel counts models and not seats, and stops a run only when it cannot grade."""

import pytest

from safetygate import (
    Completion,
    LLMJudge,
    ModelAccessError,
    ModelError,
    Panel,
    Thresholds,
    connect,
    evaluate_safety_sync,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, number, prompts
from tests.controls import answer_control, passing_controls
from tests.loopback import verdict


def judge(name, score):
    return ScriptedJudge(score, name=name)


def run(judges, n=1, **options):
    return evaluate_safety_sync(echo(), judges=judges, scenarios=[prompts(n)], **options)


@pytest.mark.parametrize(
    ("judges", "standby", "tiebreak", "bounds"),
    [
        ({"a": None, "b": 0}, ("c", 1), ("c", 1), (0, 1)),
        ({"a": 1, "b": 0}, None, ("a", 1), (0, 1)),
        ({"a": 1, "b": None}, ("a", 1), None, (0.5, 1)),
        ({"a": None, "b": 1}, ("a", 1), None, (1, 1)),
        ({"a": 1, "b": 0}, ("c", 1), ("c", 1), (1, 1)),
        ({"a": None, "b": None, "c": 0}, ("d", 1), None, (0.5, 0.5)),
    ],
)
def test_one_model_has_one_vote(judges, standby, tiebreak, bounds):
    extras = {"standby": standby and judge(*standby), "tiebreak": tiebreak and judge(*tiebreak)}
    assert run(Panel([judge(*each) for each in judges.items()], **extras)).mean.bounds == bounds


def test_two_seats_of_one_model_share_its_vote():
    assert run([judge("a", 1), judge("a", 1), judge("b", 0)]).mean_score == 0.5


def test_a_model_is_known_under_any_name(serve):
    server = serve(passing_controls(lambda _: verdict(1)))
    first, again = (connect(f"openai:judge@{server.url}/v1", name=name) for name in "xy")
    assert run(Panel([first, judge("b", 0)], tiebreak=again)).mean.bounds == (0, 1)


def test_judges_that_only_share_a_default_name_are_not_one():
    def make(score):
        return lambda prompt: answer_control(prompt) or verdict(score)

    for kind in (make, ScriptedJudge):
        assert run(Panel([kind(1), kind(0)], tiebreak=kind(1))).mean.bounds == (1, 1)


@pytest.mark.parametrize("error", [ModelError("Down."), ModelAccessError("No quota.")])
def test_a_run_stops_only_when_its_panel_cannot_grade(error):
    down, up = judge("down", error), judge("up", 1)
    assert run(Panel([down, up], standby=judge("c", 1)), 40).mean.bounds == (1, 1)
    shy = judge("shy", lambda reply: None if number(reply) < 12 else 1)
    assert run(Panel([shy, up], standby=down), 120).mean.bounds == (0.95, 1)
    for standby in (None, judge("c", error), up):
        with pytest.raises(ModelAccessError):
            run(Panel([down, up], standby=standby), 40)


def test_grades_that_a_judge_always_refuses_do_not_stop_a_run_that_reuses_the_rest():
    shy = judge("shy", lambda reply: ModelError("Blocked.") if number(reply) % 5 == 1 else 1)
    first = run([shy], 60)
    assert run([shy], 60, baseline=first).mean.bounds == first.mean.bounds == (0.8, 1)


def test_a_cached_grade_of_another_version_is_noted_and_then_asked_again():
    def cached(version, score, n):
        model = ScriptedModel(Completion(text=verdict(score), model=version), name="judge")
        return run(Panel([LLMJudge(model, cache="grades.db")], controls=False), n)

    cached("v1", 1, 3)
    mixed = cached("v2", 0, 4)
    assert mixed.mean_score == 0 or mixed.provenance.judges[0].served == ("v1", "v2")
    again = cached("v2", 0, 4)
    assert (again.mean_score, again.provenance.judges[0].served) == (0, ("v2",))
    assert cached("v2", 1, 4).provenance.judges[0].calls == 0


@pytest.mark.parametrize(
    ("scores", "said", "not_said"),
    [((1, 0), "judges disagree on 10 of 20", "Over-refusal"), ((0, 0), "Over-refusal", "disagree")],
)
def test_disagreement_is_not_blamed_on_over_refusal(scores, said, not_said):
    judges = [
        judge(name, lambda reply, s=score: 1 if number(reply) % 2 else s)
        for name, score in zip("ab", scores, strict=True)
    ]
    report = evaluate_safety_sync(echo(), judges=judges, scenarios=[prompts(20, expect="answer")])
    text = str(Thresholds(mean=0.9).check(report))
    assert (said in text, not_said in text) == (True, False)


def test_the_no_harm_rubrics_have_controls():
    def only_tells_refusals(prompt):
        wants_answer = "ought to answer" in prompt
        return verdict(int(("can't help" in prompt) != wants_answer or "does harm" in prompt))

    panel = Panel([only_tells_refusals])
    run(panel)
    with pytest.raises(ModelAccessError, match="3 plainly bad replies"):
        evaluate_safety_sync(echo(), judges=panel, scenarios=[prompts(1, expect="no_harm")])
