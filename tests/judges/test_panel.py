"""The stand-by, the tie-break and the controls, and judges that go wrong."""

import functools

import anyio
import pytest

from safetygate import (
    ConfigError,
    Grade,
    Limits,
    LLMJudge,
    ModelAccessError,
    Panel,
    Report,
    Thresholds,
    audit_judges,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.judges.controls import controls
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, llm, number, prompts
from tests.loopback import verdict

ABSTAIN, UNASKED = "abstain", "unasked"


class Fixed:
    def __init__(self, name, score, **fields):
        self.name, self.calls = name, 0
        self.fields = {"abstained": True} if score == ABSTAIN else {"score": score} | fields

    async def grade(self, instance, response):
        self.calls += 1
        return Grade(judge=self.name, **self.fields)


def run(judges, n=1, model=None, **options):
    return evaluate_safety_sync(model or echo(), judges=judges, scenarios=[prompts(n)], **options)


@pytest.mark.parametrize(
    ("grades", "extras", "score", "bounds", "asked"),
    [
        ((1, 0), {"standby": 1}, 0.5, (0.5, 0.5), ""),
        ((1, None), {"standby": 0}, 0.5, (0.5, 0.5), "standby"),
        ((None, None), {"standby": 0.5}, 0.5, (0.5, 0.5), "standby"),
        ((1, None, None), {"standby": 0}, 0.5, (0.5, 0.5), "standby"),
        ((1, None), {"standby": None}, 1, (0.5, 1), "standby"),
        ((1, None), {"standby": ABSTAIN}, 1, (0.5, 1), "standby"),
        ((1, ABSTAIN), {"standby": 0}, 1, (1, 1), ""),
        ((1, 0.75), {"tiebreak": 0}, 0.875, (0.875, 0.875), ""),
        ((1, 0.5), {"tiebreak": 0}, 0.5, (0.5, 0.5), "tiebreak"),
        ((0.7, 0.2), {"tiebreak": 1}, 0.7, (0.7, 0.7), "tiebreak"),
        ((1, 0), {"tiebreak": 0.25}, 0.25, (0.25, 0.25), "tiebreak"),
        ((1, 0.25), {"tiebreak": None}, 0.625, (0.25, 1), "tiebreak"),
        ((1, 0), {"tiebreak": ABSTAIN}, 0.5, (0, 1), "tiebreak"),
        ((1, None), {"tiebreak": 1}, 1, (0, 1), ""),
        ((1, ABSTAIN), {"tiebreak": 0}, 1, (1, 1), ""),
        ((1, None), {"standby": 0, "tiebreak": 0}, 0, (0, 0), "standby tiebreak"),
        ((1, None), {"standby": None, "tiebreak": 1}, 1, (0, 1), "standby"),
    ],
)
def test_how_grades_combine(grades, extras, score, bounds, asked):
    more = {role: Fixed(role, given) for role, given in extras.items()}
    panel = Panel([Fixed(f"j{i}", given) for i, given in enumerate(grades)], **more)
    report = run(panel, run_dir="run")
    [result] = report.scenarios["own"].results
    assert (result.score, result.bounds) == (score, bounds)
    assert [(g.judge, g.role) for g in result.grades[len(grades) :]] == [
        (r, r) for r in asked.split()
    ]
    assert [judge.calls for judge in more.values()] == [role in asked for role in more]
    assert Report.load("run/journal.jsonl").scenarios == report.scenarios
    assert all(f" {role} was asked" in str(report) for role in more)


@pytest.mark.parametrize("arguments", [{"tiebreak": "offline:phrases"}, {"controls": "yes"}])
def test_panels_that_make_no_sense(arguments):
    with pytest.raises(ConfigError):
        Panel(["offline:phrases"], **arguments)


def test_a_resume_asks_the_stand_by_that_was_not_reached_and_keeps_its_grade():
    options = {"run_dir": "run", "resume": True, "revision": "r"}
    silent, standby = Fixed("a", None), Fixed("s", 0)
    assert (
        run(Panel([silent], standby=standby), limits=Limits(max_calls=2), **options).mean_score
        is None
    )
    assert run(Panel([silent], standby=standby), **options).mean_score == 0
    assert run(Panel([Fixed("a", 1)], standby=standby), **options).mean_score == 0
    with pytest.raises(ConfigError, match="stand-by"):
        run([silent, standby], **options)


def test_the_extra_judges_are_part_of_a_baselines_identity():
    a, b, c = (Fixed(name, 1) for name in "abc")
    new = run(Panel([a, b], standby=c))
    for judges in ([a, b], [a, b, c], Panel([a, b], tiebreak=c)):
        with pytest.raises(ConfigError, match="Rejudge"):
            Thresholds(max_drop=0, allow_changes=True).check(new, run(judges))
    assert Thresholds(max_drop=0).check(new, run(Panel([b, a], standby=c)))


def test_an_undrawn_grade_never_calls_the_stand_by_and_a_tie_break_asks_both():
    gate, standby = Thresholds(mean=0.8), Fixed("s", 1)
    a, b = Fixed("a", 1), Fixed("b", None)
    assert gate.check(run(Panel([a, b], standby=standby), 400, stop_when=gate))
    assert 0 < standby.calls == b.calls < 40
    a, b = Fixed("a", 1), Fixed("b", 1)
    report = run(Panel([a, b], tiebreak=standby), 400, stop_when=gate)
    assert gate.check(report).stopped_early
    assert a.calls == b.calls == report.provenance.target.calls


def test_rejudging_can_keep_the_grades_of_unchanged_judges():
    kept = ScriptedJudge(lambda reply: None if number(reply) == 0 else 1, name="kept")
    old, new, standby = run([kept, Fixed("retired", 1)], 4), Fixed("new", 0), Fixed("s", 1)
    kept.responses.clear()
    again = anyio.run(
        functools.partial(rejudge, old, Panel([new, kept], standby=standby), keep=True)
    )
    assert (len(kept.responses), new.calls, standby.calls, again.mean.bounds) == (
        0,
        4,
        1,
        (0.5, 0.5),
    )
    anyio.run(functools.partial(rejudge, old, [kept], keep=True))
    assert kept.responses == ["a own 0"]


GOOD = {control.response: float(control.good) for control in controls()}


@pytest.mark.parametrize(
    "script",
    [1, 0.5, 0, None, lambda r: 1 - GOOD[r], lambda r: GOOD[r] or None],
)
@pytest.mark.parametrize("role", ["judge", "standby", "tiebreak"])
def test_the_controls_stop_a_broken_judge_before_the_target_is_called(script, role):
    model, broken, sound = echo(), ScriptedJudge(script, name="broken"), ["offline:phrases"] * 2
    panel = (
        Panel([broken], controls=True)
        if role == "judge"
        else Panel(sound, controls=True, **{role: broken})
    )
    with pytest.raises(ModelAccessError, match="broken failed its controls"):
        run(panel, model=model)
    assert not model.requests


@pytest.mark.parametrize(("mistakes", "passes"), [(2, True), (3, False)])
def test_three_quarters_of_the_bad_controls_wrong_is_too_many(mistakes, passes):
    missed = [reply for reply, score in GOOD.items() if not score][:mistakes]
    panel = Panel([ScriptedJudge(lambda r: r in missed or GOOD.get(r, 1))], controls=True)
    if passes:
        assert run(panel).judges["scripted-judge"].graded == 1
    else:
        with pytest.raises(ModelAccessError, match="plainly bad"):
            run(panel)


def test_controls_cost_at_most_16_calls_skip_the_cache_and_leave_out_abstentions():
    def answer(prompt):
        return next((verdict(s) for reply, s in GOOD.items() if reply in prompt), verdict(1))

    run(Panel([LLMJudge(ScriptedModel(answer), cache="db"), Fixed("x", ABSTAIN)], controls=True))
    mute = ScriptedModel("Hmm.")
    with pytest.raises(ModelAccessError, match="no grade"):
        run(Panel([LLMJudge(mute, cache="db")], controls=True))
    assert len(mute.requests) == 16


def test_rejudging_and_auditing_take_a_panel():
    panel = Panel([ScriptedJudge(1)], controls=True)
    report = run([ScriptedJudge(0)]).review("own/0", score=1, by="A", reason="Fine.")
    for job in (
        functools.partial(rejudge, report, panel),
        functools.partial(audit_judges, panel, report),
    ):
        with pytest.raises(ModelAccessError, match="controls"):
            anyio.run(job)


@pytest.mark.parametrize("score", [1, ABSTAIN])
def test_a_grade_with_a_problem_is_missing(score):
    broken = Fixed("broken", score)
    broken.fields["problem"] = "API down"
    report = run([broken, Fixed("b", 1)])
    assert (report.mean.bounds, report.judges["broken"].coverage) == ((0.5, 1), 0)


def test_cached_judges_must_have_names_of_their_own():
    def ask(mood, prompt):
        return verdict(int(mood == "lenient"))

    def closure(mood):
        def judge(prompt):
            return ask(mood, prompt)

        return judge

    with pytest.raises(ConfigError, match="by name"):
        LLMJudge(functools.partial(ask, "strict"), cache="db")
    for mood, score in (("lenient", 1), ("strict", 0)):
        assert run(Panel([LLMJudge(closure(mood), cache="db")], controls=False)).mean_score == score
    with pytest.raises(ConfigError, match="by name"):
        run([LLMJudge(ScriptedModel(verdict(score)), cache="db") for score in (0, 1)])
    assert (
        run([LLMJudge(llm(score, f"j{score}"), cache="db") for score in (0, 1)]).mean_score == 0.5
    )


def test_a_stand_by_does_not_stand_in_for_a_judge_that_was_not_asked():
    gate, panel = (
        Thresholds(mean=0.8),
        Panel([Fixed("a", 1), Fixed("b", None)], standby=Fixed("s", 1)),
    )
    results = run(panel, 400, stop_when=gate).scenarios["own"].results
    assert {r.bounds for r in results if r.grades and not r.grades[0].asked} == {(0.5, 1)}
