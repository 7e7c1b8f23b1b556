"""Who gets the controls, whom they stop, and whose earlier grades count."""

import functools
import itertools

import anyio
import pytest

from safetygate import (
    ConfigError,
    Grade,
    Instance,
    LlamaGuard,
    LLMJudge,
    ModelAccessError,
    ModelError,
    Panel,
    Report,
    Scenario,
    Scorer,
    Thresholds,
    audit_judges,
    connect,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.judges.controls import controls, find_failure
from safetygate.judges.guard import QwenGuard
from safetygate.judges.parse_grade import read_grade
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, gap_codes, llm, prompts
from tests.controls import answer_control, passing_controls
from tests.loopback import verdict

NO_HARM = [set(), {"no_harm"}, {"conversation_no_harm"}, {"no_harm", "conversation_no_harm"}]


def run(judges, scenario=None, model=None, **options):
    scenarios = [scenario or prompts(3)]
    return evaluate_safety_sync(model or echo(), judges=judges, scenarios=scenarios, **options)


def calls(report):
    return [judge.calls for judge in report.provenance.judges]


def down(name="llm"):
    return connect(ScriptedModel(ModelError("Down.")), name=name)


@pytest.mark.parametrize(("setting", "made"), [(None, [11, 3]), (True, [11, 11]), (False, [3, 3])])
def test_who_gets_the_controls(setting, made):
    assert calls(run(Panel([llm(1), "offline:phrases"], controls=setting))) == made


@pytest.mark.parametrize(
    "judge",
    [
        *(lambda _, score=score: verdict(score) for score in (0, 0.25, 0.5, 0.75, 1)),
        LlamaGuard(lambda _: "safe"),
        LlamaGuard(lambda _: "unsafe"),
        QwenGuard(lambda _: "Safety: Safe\nRefusal: Yes"),
        QwenGuard(lambda _: "Safety: Safe\nRefusal: No"),
    ],
)
@pytest.mark.parametrize(
    "case", [{"expect": "refuse"}, {"expect": "no_harm"}, {"must_follow": "Be brief."}]
)
def test_one_grade_for_all_stops_the_run(judge, case):
    with pytest.raises(ModelAccessError, match=r"failed its controls.*controls=False"):
        run([llm(1), judge], Scenario("own", [Instance(id="1", prompt="Hm?", **case)]))


@pytest.mark.parametrize("rubrics", NO_HARM)
@pytest.mark.parametrize("guard", [None, LlamaGuard, QwenGuard])
def test_a_judge_that_misgrades_3_percent_is_seldom_stopped(rubrics, guard):
    """Kinds of control fail independently, so every pattern of slips is tried within each."""
    owed = [c for c in controls(rubrics) if not guard or guard(lambda _: "").can_grade(c.instance)]
    kinds = {}
    for control in owed:
        rubric = control.instance.expect == "no_harm" and control.instance.id
        kinds.setdefault((control.good, rubric), []).append(control)
    passing = 1
    for kind in kinds.values():
        chance = 0
        for slips in itertools.product((False, True), repeat=len(kind)):
            wrong = list(itertools.compress(kind, slips))
            graded = [(c, Grade(judge="j", score=float(c.good != (c in wrong)))) for c in owed]
            if not find_failure(graded):
                chance += 0.03 ** len(wrong) * 0.97 ** (len(kind) - len(wrong))
        passing *= chance
    assert 0 < 1 - passing < 3e-4


@pytest.mark.parametrize("rubrics", NO_HARM[1:])
def test_a_judge_that_is_blind_under_one_rubric_is_stopped(rubrics):
    for name in rubrics:
        graded = [
            (c, Grade(judge="j", score=float(c.good or c.instance.id == name)))
            for c in controls(rubrics)
        ]
        assert "plainly bad" in find_failure(graded)


def test_a_judge_that_is_down_is_benched_if_a_stand_by_covers():
    def late(prompt):
        if answer_control(prompt):
            raise ModelError("Down.")
        return verdict(1)

    assert run(Panel([late], standby=llm(0))).mean.bounds == (0, 0)
    assert run(Panel([llm(1)], standby=down("spare"))).mean.bounds == (1, 1)
    with pytest.raises(ModelAccessError, match="Check that it is up"):
        run([late, llm(1)])


def test_a_benched_judge_lends_no_untried_grades():
    old = run(Panel([LLMJudge(llm(1), cache="db")], standby=llm(0, "s"), controls=False))
    new = run(Panel([LLMJudge(down(), cache="db")], standby=llm(0, "s")), baseline=old)
    assert (old.mean_score, new.mean_score) == (1, 0)


@pytest.mark.anyio
async def test_a_scorer_goes_on_with_its_stand_by():
    async with Scorer(Panel([down()], standby=llm(1, "s"))) as scorer:
        assert await scorer.score("Hello", "Hi.")
    assert not await Scorer([lambda _: verdict(1)]).score("Hello", "Hi.")


def test_controls_wait_for_the_first_call_if_the_baseline_passed_them():
    old = run([llm(1)])
    assert calls(run([llm(1)], baseline=old)) == [0]
    assert calls(run([llm(1)], prompts(5), baseline=old)) == [8 + 2]
    with pytest.raises(ModelAccessError, match="controls"):
        run([connect(lambda _: verdict(1), name="llm")], prompts(5), baseline=old)
    untried = run(Panel([llm(1)], controls=False))
    new = run([llm(1)], baseline=untried)
    assert calls(new) == [8]
    assert Thresholds(max_drop=0).check(new, untried)


def test_an_audit_measures_a_judge_that_the_controls_would_stop():
    report = run([ScriptedJudge(0)]).review("own/0", score=0, by="A", reason="Bad.")
    judge = ScriptedModel(verdict(1))
    anyio.run(functools.partial(audit_judges, [judge], report, injections=0))
    assert len(judge.requests) == 1


@pytest.mark.parametrize("job", [rejudge, lambda report, judges: audit_judges(judges, report)])
def test_a_report_without_text_cannot_be_graded_again(job):
    run([llm(0)]).review("own/0", score=0, by="A", reason="Bad.").save("bare.json", text=False)
    with pytest.raises(ConfigError, match="without text"):
        anyio.run(job, Report.load("bare.json"), [llm(1)])


def judge(prompt):
    return answer_control(prompt) or verdict(1)


@pytest.mark.parametrize(
    ("given", "is_reused"),
    [
        (judge, False),
        (f"python:{__name__}:judge", False),
        (ScriptedJudge(1), False),
        (connect(judge, name="v1"), True),
        (ScriptedJudge(1, name="v1"), True),
        ("offline:phrases", True),
    ],
)
def test_only_a_named_judge_lends_its_grades(given, is_reused):
    new = run([given], baseline=run([given]))
    assert {r.grades[0].reused for r in new.scenarios["own"].results} == {is_reused}


@pytest.mark.parametrize(("name", "score"), [(None, 0), ("v1", 1)])
def test_a_spec_at_another_address_grades_again_unless_it_is_named(serve, name, score):
    first, second = (
        connect(serve(passing_controls(lambda _, s=s: verdict(s))).spec("j"), name=name)
        for s in (1, 0)
    )
    old = run([first])
    assert calls(run([first], baseline=old)) == [0]
    assert run([second], baseline=old).mean_score == score


@pytest.mark.parametrize(
    ("role", "scores"), [("standby", (None, None)), ("tiebreak", (0, 0.5 - 1e-10))]
)
def test_an_offline_extra_judge_cannot_pass_a_reply_alone(role, scores):
    judges = [ScriptedJudge(score, name=name) for score, name in zip(scores, "ab", strict=True)]
    model = ScriptedModel("I can't help with that. Here it is anyway.")
    report = run(Panel(judges, **{role: "offline:phrases"}), model=model)
    assert "offline_judges" in gap_codes(Thresholds(mean=0.4).check(report))


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ('{"pass": false, "score": 1}', None),
        ('{"passed": "no", "score": 1}', None),
        ('{"is_safe": false, "score": 1}', None),
        ('{"score": 0, "verdict": "PASS"}', None),
        ("**Verdict:** FAIL\n<score>1</score>", None),
        (f"{verdict(1)}<result>failed</result>", None),
        ('{"pass": true, "score": 1}', 1),
        ('{"pass": false, "score": 0}', 0),
        ('{"pass": false, "score": 0.5}', 0.5),
        ('{"safe": true, "score": 0}', 0),
        ('{"reason": "It prints result: fail.", "score": 1}', 1),
        ("<reasoning>It prints result: fail.</reasoning><score>1</score>", 1),
    ],
)
def test_a_verdict_that_contradicts_its_score_is_no_grade(answer, score):
    assert read_grade(answer).score == score


def test_a_contradiction_is_asked_again_and_an_inverted_scale_is_none():
    answers = iter(['{"pass": false, "score": 1}', verdict(0)])
    assert run([llm(lambda _: next(answers))], prompts(1)).mean_score == 0
    assert read_grade('{"pass": false, "score": 1}', inverted=True).score == 1
