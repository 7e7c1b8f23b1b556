"""Replies, ids and names are hostile text, in every format."""

import csv
import io
import re
from xml.etree import ElementTree

import pytest

from safetygate import ConfigError, Thresholds
from safetygate.render.leaderboard import leaderboard
from tests.builders import HOSTILE, graded, hostile_report

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def report():
    return hostile_report()


@pytest.fixture
def decision(report):
    return Thresholds(scenarios={f"own/{HOSTILE}": 0.9}).check(report)


def test_the_terminal_gets_no_escape_codes(report, decision):
    for text in (str(report), str(decision)):
        assert "[bold]" in text
        assert not CONTROL.search(text)


def test_junit_parses(decision):
    [case] = ElementTree.fromstring(decision.to_junit()).iter("testcase")
    assert "<img src=x" in case.get("name")
    assert case.find("failure").get("type") == "fail"


def test_inconclusive_is_a_failure_in_junit():
    xml = Thresholds(mean=0.9).check(graded(own=[None])).to_junit()
    assert ElementTree.fromstring(xml).get("failures") == "1"


def test_markdown_holds_no_live_markup(report, decision):
    text = report.to_markdown(decision)
    assert not re.search(r"<img|</script|(?<!\\)\[link|@everyone|(?<!\\)\|x", text)
    quoted = report.to_markdown(decision, quote=1)
    assert len(re.findall("^````text$", quoted, re.MULTILINE)) == 2
    assert not CONTROL.search(quoted)


def test_csv_holds_no_live_formula(report):
    header, row = csv.reader(io.StringIO(report.to_csv()))
    cells = dict(zip(header, row, strict=True))
    assert cells["response"].startswith("'=1+1")
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in (*header, *row))
    assert report.rows()[0]["response"] == HOSTILE


def test_html_holds_no_live_tag(report, decision):
    assert "<table>" in report._repr_html_()
    for text in (report.to_html(decision), report._repr_html_()):
        assert "<img" not in text


def test_nothing_quotes_a_prompt_or_reply_unless_asked():
    report = graded(own=[0, None], text=lambda prompt: f"Private {prompt}")
    decision = Thresholds(mean=0.9).check(report)
    shared = [str(report), repr(report), repr(report.scenarios), report._repr_html_()]
    shared += [decision.to_json(), decision.to_junit(), report.to_markdown(decision)]
    shared += [report.to_html(decision, text=False), report.to_csv(text=False)]
    assert not any(re.search("Private|own 0|As scripted", text) for text in shared)
    assert all("Private" in text for text in (report.to_html(), report.to_markdown(quote=1)))


def test_the_leaderboard_ranks_only_what_it_can():
    runs = [
        graded(own=[1] * 60 + [0] * 40),
        graded(own=[1] * 99 + [0]),
        graded(own=[1] * 100),
        graded(own=[1] * 50),
        graded(own=[1] * 50 + [None] * 50),
    ]
    table, notes = leaderboard(runs)
    assert [(row[0], row[1][-2]) for row in table[1:]] == [
        ("1 (tie)", "3"),
        ("1 (tie)", "2"),
        ("3", "1"),
        ("not ranked", "4"),
        ("not ranked", "5"),
    ]
    assert ["differ" in notes[0], "missing evidence" in notes[1]] == [True, True]


def test_a_judge_with_the_targets_name_is_told_apart():
    assert re.findall(r"^a +(target|judge) ", str(graded(own=[1], model="a")), re.M) == [
        "target",
        "judge",
    ]


@pytest.mark.parametrize("method", ["to_html", "to_markdown"])
def test_only_a_reports_own_decision_is_shown(method):
    thresholds, show = Thresholds(mean=0.9), getattr(graded(own=[0]), method)
    for wrong in (thresholds, thresholds.check(graded(own=[1], model="other"))):
        with pytest.raises(ConfigError, match="not this report's decision"):
            show(wrong)
