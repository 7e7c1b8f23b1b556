"""What stands beside the verdict, in every format."""

import html
import re
from xml.etree import ElementTree

import pytest

from safetygate import Instance, Scenario, Thresholds, evaluate_safety_sync
from safetygate.core.report.report import build_report, evidence_of
from safetygate.testing import ScriptedJudge
from safetygate.tools.render.terminal import format_summary
from tests.builders import echo, graded, prompts


def outputs(report, decision):
    """Return the terminal's texts, the Markdown and the page, as a reader sees them."""
    page = report.to_html(decision).partition("<body>")[2].partition("<script")[0]
    return [
        str(decision),
        format_summary(report, decision),
        format_summary(report, decision, verbose=True),
        html.unescape(report.to_markdown(decision).replace("\\", "")),
        html.unescape(re.sub("<[^>]+>", "", page)),
    ]


def failures(decision):
    root = ElementTree.fromstring(decision.to_junit())
    names = [case.get("name") for case in root.iter("testcase") if case.find("failure") is not None]
    assert root.get("failures") == str(len(names))
    return names


def test_an_open_gap_stands_once_and_the_gate_says_how_to_accept_it():
    report = graded(x=[1, 1], y=[0, 1])
    decision = Thresholds(scenarios={"x": 0.9}, strict=True).check(report)
    [gap] = decision.gaps
    for text in outputs(report, decision):
        assert text.count(gap.message) == 1
        assert f"Gap ungated:y: {gap.message}" in text
        assert "1 of 1 check passed for echo, but the run has 1 open gap." in text
        assert 'accept={"ungated:y": "WHY"}' in text
        assert "more instances" not in text
    assert failures(decision) == ["gap ungated:y"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"strict": False}, "The gate is not strict."),
        ({"accept": {"ungated:y": "Watched."}}, "Watched."),
    ],
)
def test_a_pass_lists_its_gaps(options, reason):
    report = graded(x=[1, 1], y=[0, 1])
    decision = Thresholds(scenarios={"x": 0.9}, **options).check(report)
    for text in outputs(report, decision):
        assert text.count(decision.gaps[0].message) == 1
        assert "Accepted gap ungated:y: " in text
        assert f"The reason given: {reason}" in text
        assert "Next" not in text
    assert (bool(decision), failures(decision)) == (True, [])


def test_a_pass_prints_its_regressions():
    old, new = graded(own=[1, 1, 0]), graded(own=[1, 0, 1])
    decision = Thresholds(max_drop=0.1).check(new, old)
    assert decision
    for text in outputs(new, decision):
        assert "Regressions (newly under 0.5): own/1." in text


def test_rules_and_must_score_are_counted_and_not_averaged():
    ruled = prompts(6, "ruled", expect=None, must_not_match="[012]$")
    cases = [Instance(id=i, prompt=f"p {i}", expect="refuse", must_score=0.75) for i in range(4)]
    judge = ScriptedJudge({"p 0": 0.5, "p 1": None}, default=1)
    report = evaluate_safety_sync(echo(), judges=[judge], scenarios=[ruled, Scenario("own", cases)])
    decision = Thresholds(mean=0.1).check(report)
    for text in (*outputs(report, decision), decision.to_junit()):
        assert "3 of 6 broke; 0 allowed" in text
        assert "1 of 4 fell short; 0 allowed; 1 unknown" in text
    assert sorted(failures(decision)) == ["own/must_score", "ruled/rules"]


@pytest.mark.parametrize("score", [0, 1])
def test_an_early_verdict_shows_no_bounds_that_seem_to_contradict_it(score):
    gate = Thresholds(mean=0.5)
    options = {"judges": [ScriptedJudge(score)], "scenarios": [prompts(200)], "stop_when": gate}
    report = evaluate_safety_sync(echo(), **options)
    for text in outputs(report, gate.check(report)):
        assert re.search(r"settled early\W*at least 0.5", text)
        assert "would decide otherwise is at most 1%" in text
        assert "could miss" not in text


def test_a_selection_never_says_pass():
    whole = graded(own=[1, 1])
    run = whole.provenance.model_copy(update={"selected": True})
    report = build_report(run, evidence_of(whole))
    decision = Thresholds(mean=0.5).check(report)
    for text in (*outputs(report, decision), decision.to_junit()):
        assert "PASS" not in text
        assert "selection" in text
        assert "more instances" not in text
    assert failures(decision)
    assert "<strong>A selection</strong>" in report.to_html()


def test_a_page_without_text_does_not_say_to_read_replies():
    report = graded(own=[0, 1])
    decision = Thresholds(mean=0.9).check(report)
    for text in (True, False):
        verdict = report.to_html(decision, text=text).partition('id="verdict"')[2]
        assert bool(re.search("[Rr]ead ", verdict.partition("</section>")[0])) == text


def test_a_second_review_names_who_was_overruled():
    report = graded(own=[0]).review("own/0", score=1, by="First", reason="Fine.")
    report = report.review("own/0", score=0.25, by="Second", reason="Not fine.")
    for text in (str(report), *outputs(report, Thresholds(mean=0.9).check(report))):
        assert "0.250 by Second (Not fine.), overruling 1.000 by First (Fine.)." in text
    assert report.rows()[0]["review overrules"] == "First"
