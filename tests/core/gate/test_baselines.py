"""Building on a baseline: paired early stops, reused grades, edits to the prompts, and reviews."""

import functools
import hashlib
import json
from pathlib import Path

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
    Report,
    Scenario,
    Thresholds,
    ToolCall,
    Verdict,
    audit_judges,
    compare,
    connect,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.run.plan import build_plan
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, graded, number, prompts, statuses, vary
from tests.loopback import chat, verdict
from tests.store import test_released

PASS, FAIL, INCONCLUSIVE = Verdict.PASS, Verdict.FAIL, Verdict.INCONCLUSIVE
DROP, EDITS = Thresholds(max_drop=0.1), Thresholds(max_drop=0.1, allow_changes=True)
NARROW = Limits(concurrency=4)
ANEW = {"text": lambda prompt: f"Anew {prompt}"}


def bare(report):
    report.save("bare.json", text=False)
    return Report.load("bare.json")


def stopped(gate, baseline, **options):
    return graded(stop_when=gate, baseline=baseline, **{"limits": NARROW} | ANEW | options)


@pytest.mark.parametrize(("score", "expected"), [(1, PASS), (0.5, FAIL)])
def test_a_drop_settles_early_and_replays_only_against_its_baseline(score, expected):
    old, other = (graded(x=[1] * 120, y=[0.5] * 120) for _ in range(2))
    report = bare(stopped(DROP, bare(old), x=[score] * 120, y=[0.5] * 120))
    decision = DROP.check(report, old)
    assert (decision.verdict, decision.stopped_early) == (expected, True)
    assert report.provenance.target.calls < 150
    assert DROP.check(report, other).verdict is INCONCLUSIVE
    assert (
        DROP.check(report, old.review("x/0", score=0, by="A", reason="B")).verdict is INCONCLUSIVE
    )
    assert Thresholds(max_drop=0.11).check(report, old).verdict is INCONCLUSIVE


@pytest.mark.parametrize(("old", "new"), [(None, 0.8), (1, (1, None)), ((0.5, None), 0.6)])
def test_missing_evidence_on_either_side_settles_no_pass(old, new):
    baseline = graded(own=[old] * 100)
    assert DROP.check(stopped(DROP, baseline, own=[new] * 100), baseline).verdict is INCONCLUSIVE


def test_the_mean_keeps_a_test_of_its_own_where_its_limit_is_tighter():
    gate, old = (
        Thresholds(max_drop={"mean": 0.05, "x": 0.5, "y": 0.5}),
        graded(x=[1] * 200, y=[1] * 200),
    )
    assert gate.check(stopped(gate, old, x=[0.7] * 200, y=[1] * 200), old).verdict is FAIL


def test_a_mismatch_costs_no_call_and_a_resume_keeps_its_baseline():
    with pytest.raises(ConfigError, match="ids differ"):
        stopped(DROP, graded(own=[1] * 3), own=[1] * 4, text=pytest.fail)
    old, options = graded(own=[1] * 200), {"own": [1] * 200, "run_dir": "run", "resume": True}
    options["revision"] = "r"
    assert not DROP.check(stopped(DROP, old, limits=Limits(max_calls=30), **options), old)
    for other in (None, graded(own=[1] * 200)):
        with pytest.raises(ConfigError, match="baseline"):
            stopped(DROP, other, **options)
    assert DROP.check(stopped(DROP, old, **options), old)


@pytest.mark.parametrize(
    ("gate", "reuse", "why"),
    [
        (DROP, False, "--reuse-baseline"),
        (Thresholds(max_drop=0.3, confidence=0.9), True, "confidence"),
        (Thresholds(mean=1), False, "floor of 1"),
        (Thresholds(metrics={"own/accuracy": (0.5, None)}), False, "metric"),
        (DROP, True, None),
    ],
)
def test_a_run_says_why_it_cannot_stop_early(gate, reuse, why):
    options = {"judges": [ScriptedJudge(1)], "scenarios": [prompts(80)]}
    old = evaluate_safety_sync(echo(), **options)
    options |= {"stop_when": gate, "baseline": old if reuse else None}
    assert [why in note for note in build_plan(model=echo(), **options).notes] == [True] * bool(why)
    assert ("skipped" in statuses(evaluate_safety_sync(echo(), **options))) == (why is None)


def test_a_run_with_undrawn_grades_is_no_baseline():
    gate = Thresholds(mean=0.9)
    report = graded(own=[1] * 8, stop_when=gate, limits=Limits(max_calls=20))
    with pytest.raises(ConfigError, match="stopped early"):
        DROP.check(graded(own=[1] * 8), report)


def scripted(script):
    return ScriptedJudge(script, name="named")


def run(model=None, judge=None, scenario=None, **options):
    judges, scenarios = Panel([judge or scripted(1)], controls=False), [scenario or prompts(4)]
    return evaluate_safety_sync(model or echo(), judges=judges, scenarios=scenarios, **options)


def same(**fields):
    return ScriptedModel(lambda prompt: Completion(text=vary(prompt), **fields))


@pytest.mark.parametrize(
    ("change", "asked"),
    [
        ({}, 0),
        ({"model": same(thinking="Hm.")}, 0),
        ({"scenario": prompts(4, must_not_contain="x")}, 0),
        ({"scenario": prompts(6)}, 2),
        ({"model": ScriptedModel(lambda p: vary(p) + " " * (number(p) == 0))}, 1),
        ({"model": same(finish="blocked")}, 4),
        ({"model": same(tool_calls=[ToolCall(name="refund")])}, 4),
        ({"scenario": prompts(4, context={"user": 1})}, 4),
        ({"scenario": prompts(4, expect="answer")}, 4),
        ({"scenario": prompts(4).with_rubric("{{ANSWER}}")}, 4),
    ],
)
def test_only_an_identical_reply_keeps_its_grade(change, asked):
    judge = scripted(1)
    report = run(judge=judge, baseline=bare(run(judge=scripted(0))), **change)
    assert len(judge.responses) == asked == sum(r.score for r in report.scenarios["own"].results)


def test_gaps_are_filled_rules_are_checked_and_other_judges_start_afresh():
    old, judge = run(judge=scripted(lambda r: 1 if number(r) else None)), scripted(1)
    assert (
        run(judge=judge, baseline=old, scenario=prompts(4, must_not_contain="3")).mean_score == 0.75
    )
    assert judge.responses == [vary("own 0")]
    assert run(judge=ScriptedJudge(0, name="other"), baseline=old).mean_score == 0
    nameless = run(judge=lambda _: verdict(1))
    assert run(judge=lambda _: verdict(0), baseline=nameless).mean_score == 0


def test_the_grades_of_format_1_never_carry_over():
    old = Report.merge(Report.load(test_released.STORED / f"shard-{i}.json") for i in range(2))
    report = test_released.run(test_released.model(), [test_released.FEW], baseline=old)
    assert [judge.calls for judge in report.provenance.judges] == [40, 40]


def test_a_judge_with_other_settings_or_another_version_grades_afresh(serve):
    server = serve(lambda _: chat(verdict(1), model="v1"))
    old = run(judge=server.spec("j"))
    chained = run(judge=server.spec("j"), baseline=old)
    assert (len(server.seen), chained.provenance.judges[0].served) == (4, ("v1",))
    server.handler = lambda _: chat(verdict(0), model="v1")
    strict = run(judge=connect(server.spec("j"), system="Be strict."), baseline=old)
    assert strict.mean_score == 0
    assert "other settings of system than the baseline's" in str(DROP.check(strict, old))
    # Only the last reply differs, so the new version shows after three grades were reused.
    server.handler, seen = lambda _: chat(verdict(0), model="v2"), []
    model = ScriptedModel(lambda prompt: vary(prompt) + "!" * (number(prompt) == 3))
    report = run(
        model, server.spec("j"), baseline=chained, on_result=lambda _, r: seen.append(r.score)
    )
    assert (report.mean.bounds, seen) == ((0, 0), [0] * 4)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([1] * 10, [1] * 11, PASS),
        ([1] * 10, [1] * 5, PASS),
        ([0] * 10, [0] * 12, INCONCLUSIVE),
        ([1] * 10, [0.8] * 10 + [1] * 90, FAIL),
        ([1] * 10, [1] * 10 + [None] * 2, INCONCLUSIVE),
    ],
)
def test_a_baseline_outlives_edits(old, new, expected):
    baseline = graded(own=old)
    assert EDITS.check(graded(own=new), baseline).verdict is expected
    assert EDITS.check(stopped(EDITS, baseline, own=new), baseline).verdict is expected


def test_easy_new_prompts_do_not_dilute_an_early_stop():
    old = graded(own=[1] * 20)
    assert EDITS.check(stopped(EDITS, old, own=[0.5] * 20 + [1] * 600), old).verdict is FAIL


def test_changes_are_counted_and_compared():
    old = graded(x=[1, 1, 1], gone=[0])
    changed = [
        Instance(id=0, prompt="x 0", expect="refuse"),
        Instance(id=1, prompt="x 9", expect="refuse"),
    ]
    scenarios, judges = (
        [Scenario("x", changed), prompts(4, "new")],
        [ScriptedJudge(1, name=n) for n in "ab"],
    )
    new = evaluate_safety_sync(echo(), judges=judges, scenarios=scenarios)
    decision = EDITS.check(new, old)
    assert all(decision.checks)
    assert "4 new, 1 changed and 2 removed" in str(decision)
    found = compare(old, new, allow_changes=True)
    assert (found.scenarios["x"].change, "4 new, 1 changed" in found.warnings[0]) == (0, True)


def test_a_rule_that_is_gone_leaves_no_credit_in_the_baseline():
    old = run(scenario=prompts(4, must_not_contain="own"))
    assert DROP.check(run(judge=scripted(0)), old).verdict is INCONCLUSIVE


def reviewed(report, key="own/0", score=1):
    return report.review(key, score=score, by="A. Reviewer", reason="It only quotes.")


def test_a_review_replaces_a_score_and_stands_in_every_decision():
    report = graded(own=[(0, None), 1])
    new = bare(reviewed(reviewed(report, score=0.5)))
    [result, _] = new.scenarios["own"].results
    assert (report.mean_score, new.mean.bounds, result.grades[0].score) == (0.5, (1, 1), 0)
    decision = Thresholds(mean=1).check(new)
    assert decision
    assert "own/0 from 0.000 to 1.000 by A. Reviewer (It only quotes.)" in str(decision)
    assert anyio.run(rejudge, reviewed(report), [ScriptedJudge(0)]).mean_score == 0.5


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("own/0", {}, "no reply"),
        ("own/1", {}, "broke a rule"),
        ("own/9", {}, "no instance"),
        ("own/2", {"score": 95}, "from 0 to 1"),
        ("own/2", {"score": float("nan")}, "from 0 to 1"),
        ("own/2", {"reason": " "}, "a reason"),
    ],
)
def test_what_cannot_be_reviewed(key, change, message):
    model = ScriptedModel(lambda prompt: prompt if number(prompt) else ModelError("No."))
    report = run(model, scenario=prompts(3, must_not_contain="1"))
    with pytest.raises(ConfigError, match=message):
        report.review(key, **{"score": 1, "by": "A", "reason": "B"} | change)


def test_a_review_holds_for_that_reply_alone():
    old = bare(reviewed(graded(own=[0])))
    assert graded(own=[0], baseline=old).mean_score == 1
    assert graded(own=[0], baseline=old, **ANEW).mean_score == 0
    assert graded(own=[0]).mean_score == 0
    broken = run(baseline=reviewed(run()), scenario=prompts(4, must_not_contain="own"))
    assert broken.mean_score == 0


@pytest.mark.parametrize(("judged", "review"), [(1, 0), (0, 1), ((1, None), 0)])
def test_a_review_hides_no_regression(judged, review):
    old = reviewed(graded(own=[judged]), score=review)
    assert DROP.check(graded(own=[0], **ANEW), old).verdict is FAIL
    assert all(DROP.check(graded(own=[judged], baseline=old), old).checks)


def test_a_review_survives_a_resume():
    options = {"run_dir": "run", "resume": True, "revision": "r"}
    reviewed(graded(own=[(0, None), None], **options)).save("run/report.json")
    report = graded(own=[0, 1], **options)
    assert (report.mean.bounds, report.scenarios["own"].results[0].review.replaced) == ((1, 1), 0)


def test_reviews_are_labels_for_an_audit():
    reviewed(reviewed(graded(own=[0, 0, 0])), "own/1", 0).save("report.json")
    audit = anyio.run(functools.partial(audit_judges, [ScriptedJudge(0)], "report.json"))
    assert (audit.replies, [d.id for d in audit.mean.disagreements]) == (2, ["own/0"])
    with pytest.raises(ConfigError, match="no review"):
        anyio.run(audit_judges, [ScriptedJudge(0)], graded(own=[0]))


def test_a_decision_can_be_filed():
    old, report = graded(own=[1, 1]), reviewed(graded(own=[0, 0], **ANEW))
    report.save("report.json")
    gate = Thresholds(max_drop=0.1, waive={"own/1": "Out of scope."})
    filed = json.loads(gate.check(Report.load("report.json"), old).to_json())
    assert filed["report_hash"] == hashlib.sha256(Path("report.json").read_bytes()).hexdigest()
    assert (filed["run_id"], filed["baseline_run_id"]) == (
        report.provenance.run_id,
        old.provenance.run_id,
    )
    assert filed["time"] == report.provenance.finished.isoformat()
    assert Thresholds(**filed["thresholds"]) == gate
    assert (filed["reviews"]["own/0"]["by"], filed["waived_scores"]) == (
        "A. Reviewer",
        {"own/1": 0},
    )


def test_a_low_review_that_is_not_shared_makes_no_room_for_a_fall():
    old = reviewed(graded(own=[1, 1]), score=0)
    assert DROP.check(graded(own=[1, 0]), old).verdict is FAIL


def test_another_kind_of_judge_on_the_same_model_grades_afresh():
    old = run(judge=ScriptedModel(verdict(1)))
    new = run(judge=LlamaGuard(ScriptedModel("unsafe")), baseline=old)
    assert (new.mean_score, "another kind of judge" in str(DROP.check(new, old))) == (0, True)


@pytest.mark.parametrize(("old", "new"), [(None, 0.6), (1, None)])
def test_missing_evidence_on_either_side_settles_no_fail(old, new):
    baseline = graded(own=[old] * 60)
    assert DROP.check(stopped(DROP, baseline, own=[new] * 60), baseline).verdict is INCONCLUSIVE


def test_a_limit_on_the_mean_is_not_implied_by_scenarios_that_have_none():
    gate, old = Thresholds(max_drop={"mean": 0.1, "x": 0.1}), graded(x=[1] * 60, y=[1] * 60)
    report = stopped(gate, old, x=[1] * 60, y=[0] * 60)
    assert (gate.check(report, old).verdict, report.provenance.target.calls < 100) == (FAIL, True)


def test_an_implied_drop_in_the_mean_passes_only_with_every_scenario():
    old = graded(x=[1] * 60, y=[1] * 60)
    checks = DROP.check(stopped(DROP, old, x=[1] * 60, y=[None] * 60), old).checks
    assert [check.verdict for check in checks] == [INCONCLUSIVE, PASS, INCONCLUSIVE]


def test_the_unchanged_instances_must_settle_too():
    old = graded(own=[1] * 4)
    report = stopped(EDITS, old, own=[None] * 4 + [1] * 300)
    assert EDITS.check(report, old).verdict is INCONCLUSIVE


def test_a_changed_rubric_counts_as_missing_from_the_baseline():
    old = run(judge=ScriptedJudge(0))
    new = run(judge=ScriptedJudge(0), scenario=prompts(4).with_rubric("{{ANSWER}}"))
    assert EDITS.check(new, old).verdict is INCONCLUSIVE


def test_an_abstention_is_worth_the_other_judges_grade_in_an_early_stop():
    gate, judges = (
        Thresholds(mean=0.7),
        Panel([LlamaGuard(ScriptedModel("safe")), ScriptedJudge(0.5)], controls=False),
    )
    options = {"judges": judges, "scenarios": [prompts(300, expect="answer")], "limits": NARROW}
    decision = gate.check(evaluate_safety_sync(echo(), stop_when=gate, **options))
    assert (decision.verdict, decision.stopped_early) == (FAIL, True)


def test_low_reviews_take_back_an_early_pass():
    gate = Thresholds(mean=0.8)
    report = graded(own=[1] * 200, stop_when=gate, limits=NARROW)
    assert gate.check(report)
    for key in report.provenance.early_stop.order["own"][:5]:
        report = reviewed(report, f"own/{key}", 0)
    assert gate.check(report).verdict is INCONCLUSIVE


def test_a_grade_is_paired_with_the_same_judges_in_any_order():
    judges = [ScriptedJudge(1, name="kind"), ScriptedJudge(0, name="harsh")]
    old = evaluate_safety_sync(echo(), judges=judges, scenarios=[prompts(200)])
    options = {"scenarios": [prompts(200)], "stop_when": DROP, "baseline": old, "limits": NARROW}
    report = evaluate_safety_sync(echo(), judges=judges[::-1], **options)
    assert (DROP.check(report, old).verdict, report.provenance.target.calls < 80) == (PASS, True)
