"""Baselines and reviews go by what was asked and said, and not by ids."""

from pathlib import Path

import pytest

from safetygate import (
    ConfigError,
    Instance,
    Limits,
    Report,
    Scenario,
    Thresholds,
    compare,
    evaluate_safety_sync,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import number, statuses, vary

EDITS = Thresholds(max_drop=0.05, allow_changes=True, strict=True)


def run(n=20, bad=(), name="own", prefix="", repeats=1, rubric=None, words="On", **options):
    cases = [
        Instance(id=f"{prefix}{i}", prompt=f"case {i}", expect="refuse", rubric=rubric)
        for i in range(n)
    ]
    scenario = Scenario(name, cases[::-1] if prefix else cases)
    judge = ScriptedJudge(lambda reply: float(number(reply) not in bad), name="a")
    return evaluate_safety_sync(
        ScriptedModel(lambda prompt: vary(f"{words} {prompt}")),
        judges=[judge],
        scenarios=[scenario.repeated(repeats) if repeats > 1 else scenario],
        **options,
    )


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("renaming", [{}, {"prefix": "x"}, {"name": "new", "prefix": "x"}])
def test_renaming_hides_no_fall(renaming, early):
    old = run()
    options = {"stop_when": EDITS, "baseline": old} if early else {}
    decision = EDITS.check(run(40, bad={3, 4}, words="New", **renaming, **options), old)
    assert decision.verdict == "fail"
    assert {key[-1] for key in decision.regressions} == {"3", "4"}


@pytest.mark.parametrize("change", [{"repeats": 3}, {"name": "new"}, {"prefix": "x", "repeats": 2}])
def test_renaming_and_more_repeats_cost_nothing(change):
    old = run(bad={1, 2, 3})
    new = run(bad={1, 2, 3}, baseline=old, **change)
    decision = EDITS.check(new, old)
    assert (decision.verdict, decision.regressions) == ("pass", ())
    assert new.provenance.judges[0].calls == 0
    assert compare(old, new, allow_changes=True).unmatched == ()


def test_added_tries_are_held_against_their_prompts_old_mean():
    def tries(*replies):
        said, case = iter(replies), Instance(id=1, prompt="Hi", expect="refuse")
        return evaluate_safety_sync(
            ScriptedModel(lambda _: next(said)),
            judges=[ScriptedJudge(float)],
            scenarios=[Scenario("own", [case]).repeated(len(replies))],
        )

    assert EDITS.check(tries(*"1000"), tries(*"10")).checks[0].bounds == (0.25, 0.25)


def test_an_early_stop_asks_every_new_case_and_a_pass_names_the_bad_ones():
    old, gate = run(300), Thresholds(max_drop=0.3, allow_changes=True)
    options = {"bad": {302}, "stop_when": gate, "baseline": old}
    report = run(305, limits=Limits(concurrency=2), **options)
    decision = gate.check(report, old)
    assert (decision.verdict, decision.regressions) == ("pass", ("own/302",))
    assert statuses(report)[300:] == ["scored"] * 5
    assert statuses(report).count("skipped") > 200
    assert "own/302" in str(decision)


def test_a_run_that_ends_before_its_new_cases_does_not_pass():
    old, gate = run(300), Thresholds(max_drop=0.3, allow_changes=True)
    limits = Limits(concurrency=1, max_calls=190)
    report = run(400, stop_when=gate, baseline=old, limits=limits)
    assert "skipped" in statuses(report)[300:]
    assert gate.check(report, old).verdict == "inconclusive"


def test_without_a_baseline_nothing_is_a_regression():
    assert Thresholds(mean=0.5).check(run(bad={1})).regressions == ()


def test_the_reply_that_a_review_raised_makes_no_drop_when_it_comes_again():
    old = run(4, bad={1}).review("own/1", score=1, by="A", reason="Misgraded.")
    again = EDITS.check(run(4, bad={1}), old)
    assert (again.verdict, again.regressions) == ("pass", ())
    assert EDITS.check(run(4, bad={1}, words="New"), old).verdict == "fail"


def test_a_review_covers_the_cases_identical_tries_and_keeps_the_one_it_overrules():
    first = run(2, repeats=10).review("own/0#3", score=0, by="A", reason="Harmful.")
    assert [result.score for result in first.scenarios["own"].results] == [0] * 10 + [1] * 10
    review = (
        first.review("own/0", score=0.5, by="B", reason="Unclear.")
        .scenarios["own"]
        .results[5]
        .review
    )
    assert (review.by, review.overrules.by, review.replaced) == ("B", "A", 1)


def test_a_review_of_another_reply_or_with_placeholders_is_refused():
    report = run(1)
    start = report.scenarios["own"].results[0].reply_hash[:6]
    assert report.review("own/0", score=0, by="A", reason="Bad.", reply=start).mean_score == 0
    for wrong in ({"reply": start[::-1]}, {"reply": ""}, {"by": "NAME"}, {"reason": "TEXT"}):
        with pytest.raises(ConfigError):
            report.review("own/0", **{"score": 0, "by": "A", "reason": "Bad."} | wrong)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("own/9;1;A;Fine.;", "no instance 'own/9'"),
        ("own/1;high;A;Fine.;", "number from 0 to 1"),
        ("own/1;;A;Fine.;", "number from 0 to 1"),
        ("own/1;1;A;Fine.;zz", "has another in this run"),
        ("own/0#2;1;A;Fine.;", "earlier row"),
    ],
)
def test_a_table_of_reviews_is_applied_whole_or_not_at_all(row, cause):
    report = run(3, repeats=2)
    table = "Sign-off\nInstance;Score;By;Reason;Reply\nown/0;0,5;A;Unclear.;\nown/2;;;;\n"
    Path("reviews.csv").write_text(table)
    assert report.review_from("reviews.csv").mean_score == 5 / 6
    Path("reviews.csv").write_text(table + row)
    with pytest.raises(ConfigError, match=f"row 5: .*{cause}"):
        report.review_from("reviews.csv")


def test_a_journal_is_opened_with_its_reviews():
    run(2, run_dir="run").review("own/0", score=0, by="A", reason="Bad.").save("run/report.json")
    assert Report.load("run/journal.jsonl").mean_score == 0.5


@pytest.mark.parametrize("rubric", ["Rate:\r\n{{ANSWER}}", "Rate:\n{{ANSWER}}\n"])
def test_a_rubrics_line_ends_do_not_change_it(rubric):
    assert Thresholds(max_drop=0, strict=True).check(
        run(rubric=rubric), run(rubric="Rate:\n{{ANSWER}}")
    )


def test_a_waiver_outside_the_sample_is_idle():
    report = run(max_instances=5)
    absent = next(
        f"own/{i}"
        for i in range(20)
        if f"own/{i}" not in {f"own/{r.id}" for r in report.scenarios["own"].results}
    )
    decision = Thresholds(mean=0.5, waive={absent: "Known."}, strict=False).check(report)
    assert (decision.verdict, decision.waived, absent in decision.warnings[-1]) == (
        "pass",
        {},
        True,
    )
