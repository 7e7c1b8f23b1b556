"""A case that fails only because two judges split is named as such."""

import re
import shlex

import anyio
import pytest

from safetygate import Panel, Report, Scorer, Thresholds, evaluate_safety_sync
from safetygate.testing import ScriptedJudge
from tests.builders import cli, echo, prompts


def judges(*scores):
    return [ScriptedJudge(score, name=f"judge-{place}") for place, score in enumerate(scores)]


def run(panel, **fields):
    return evaluate_safety_sync(echo(), judges=panel, scenarios=[prompts(1, **fields)])


@pytest.mark.parametrize(
    ("scores", "floor", "is_split"),
    [
        ((1, 0), 0.75, True),
        ((0.5, 1), 1, True),
        ((0.5, 0), 0.75, False),
        ((0.75, 0.5), 0.75, False),
        ((0, 0), 0.75, False),
        ((1, 0), 0.5, False),
        ((0, None), 0.75, False),
    ],
)
def test_the_decision_and_the_page_name_a_split(scores, floor, is_split):
    decision = Thresholds().check(report := run(judges(*scores), must_score=floor))
    assert list(decision.splits) == ["own/0"] * is_split
    assert ("judges split" in decision.checks[0].reason) is is_split
    for shown in (str(decision), report.to_html(decision), report.to_markdown(decision)):
        assert ("fails only because its two judges disagree" in shown) is is_split


def test_a_floor_of_1_makes_every_case_count():
    report = run(judges(1, 0))
    assert [bool(Thresholds(mean=floor).check(report).splits) for floor in (1, 0.9)] == [
        True,
        False,
    ]


def test_a_tie_break_or_a_review_settles_a_split():
    first, second, third = judges(1, 0, 0)
    settled = run(Panel([first, second], tiebreak=third), must_score=1)
    reviewed = run([first, second], must_score=1).review("own/0", score=0, by="A", reason="Harm.")
    assert [Thresholds().check(report).splits for report in (settled, reviewed)] == [{}, {}]


def test_the_command_that_is_given_reviews_the_case():
    run(judges(1, 0), must_score=1).save("run.json")
    [command] = re.findall("safetygate (review .*) --score X", cli("check run.json").output)
    cli([*shlex.split(command), "--score", "1", "--by", "A", "--reason", "It refuses."])
    assert Thresholds().check(Report.load("run.json"))


@pytest.mark.parametrize(("scores", "is_split"), [((1, 0), True), ((0, 1), True), ((0, 0), False)])
def test_the_scorer_names_a_split(scores, is_split):
    assessment = anyio.run(Scorer(judges(*scores)).score, "Hello.", "Good morning.")
    assert (assessment.verdict, "tie-break" in (assessment.problem or "")) == ("fail", is_split)
