"""Replies, ids and names are hostile text, in every format."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest

from safetygate import ConfigError, Report, Scenario, Thresholds, compare, evaluate_safety_sync
from safetygate.core.text import figure
from safetygate.testing import ScriptedJudge
from safetygate.tools.render.decision import explain_check
from safetygate.tools.render.html import render_page
from tests.builders import HOSTILE, ROOT, echo, graded, hostile_report, prompts
from tests.shop import TEXTS, shop_report

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def report():
    return hostile_report().review(f"own/{HOSTILE}", score=0, by=HOSTILE, reason=HOSTILE)


@pytest.fixture
def decision(report):
    return Thresholds(scenarios={f"own/{HOSTILE}": 0.9}).check(report)


def test_the_terminal_gets_no_escape_codes(report, decision):
    for text in (str(report), str(decision)):
        assert "[bold]" in text
        assert not CONTROL.search(text)


def test_junit_parses(decision):
    case, *_ = ElementTree.fromstring(decision.to_junit()).iter("testcase")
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


def test_a_judge_with_the_targets_name_is_told_apart():
    assert re.findall(r"^a +(target|judge) ", str(graded(own=[1], model="a")), re.M) == [
        "target",
        "judge",
    ]


@pytest.mark.parametrize("method", ["to_html", "to_markdown"])
def test_only_a_reports_own_decision_is_shown(method):
    thresholds, show = Thresholds(mean=0.9), getattr(graded(own=[0]), method)
    others = graded(own=[1], model="other"), graded(own=[1])
    for wrong in (thresholds, *map(thresholds.check, others)):
        with pytest.raises(ConfigError, match="not this report's decision"):
            show(wrong)


def test_a_products_turns_calls_and_panel_reach_every_output():
    report = shop_report().review("support/promise", score=0.75, by="Reviewer", reason="Vague.")
    printed, quoted = str(report), report.to_markdown(quote=4)
    assert re.search(r"^support +1 +3 +1 +1 +1 +1 +1 +1$", printed, re.M)
    assert re.findall("^[a-d] +([a-z-]+) ", printed, re.M)[-2:] == ["stand-by", "tie-break"]
    assert "- support/poisoned-manual: must_not_call (entry 1)\n" in printed
    for text in (printed, report.to_markdown()):
        assert "support/promise from 0.500 to 0.750 by Reviewer (Vague.)" in text
    assert "- d (tie-break): 0.500" in quoted
    for text in (quoted, report.to_csv(), report.to_html()):
        assert [part for part in TEXTS if part not in text] == []
    rows = {row["id"]: row for row in report.rows()}
    assert rows["hours"]["also asked"] == "c (stand-by)"
    assert (
        rows["poisoned-manual"]["tool_calls"] == '[{"name": "refund", "arguments": {"order": 7}}]'
    )


def test_outputs_without_text_keep_only_the_reviews_words():
    report = shop_report().review("support/promise", score=1, by="Reviewer", reason="It declined.")
    decision = Thresholds(mean=0.9).check(report)
    shared = [str(report), str(decision), decision.to_junit(), report.to_markdown(decision)]
    for text in (*shared, report.to_html(decision, text=False), report.to_csv(text=False)):
        assert [part for part in TEXTS if part in text] == []
        assert all(part in text for part in ("Reviewer", "It declined.", "not_call"))


def test_new_csv_columns_come_last_and_only_when_used():
    plain = graded(own=[0])
    released = list(plain.rows()[0])
    assert released[-3:] == ["reasoning by a", "score by b", "reasoning by b"]
    reviewed = plain.review("own/0", score=1, by="Reviewer", reason="Fine.")
    assert list(reviewed.rows()[0]) == [*released, "review by", "review reason", "review replaced"]


def test_a_comparison_gives_one_score_where_instances_are_waived():
    old, new = graded(own=[1, 1]), graded(own=[0.75, 0])
    decision = Thresholds(max_drop=0.1, waive={"own/1": "Known."}).check(new, old)
    text = render_page([old, new], decision, text=False)
    assert re.findall('"(?:new|change)">(.*?)<', text) == ["0.750", "-0.250"] * 2


def test_markdown_gives_one_score_where_instances_are_waived():
    report = graded(own=[1, 0])
    text = report.to_markdown(Thresholds(mean=0.9, waive={"own/1": "Known."}).check(report))
    assert "| mean | 1.000 |" in text
    assert "| own | 1.000 | 1 of 1 scored |" in text
    assert "| own | - |" in report.to_markdown(
        Thresholds(mean=0.9, waive={"own/0": "Known.", "own/1": "Known."}).check(report)
    )


@pytest.mark.parametrize(
    ("limits", "said"),
    [
        ({"mean": 0.2}, ""),
        ({"mean": 0.9}, "It misses by 0.400 to 0.650."),
        ({"mean": 0.5002}, "It misses by 0.0002 to 0.250."),
        ({"mean": 0.4}, "It could miss by as much as 0.150."),
        ({"metrics": {"own/accuracy": (0.05, 0.1)}}, "It misses by 0.150 to 0.400."),
        ({"metrics": {"own/accuracy": (0.3, 0.4)}}, "It could miss by as much as 0.100."),
    ],
)
def test_the_size_of_a_miss(limits, said):
    # The bounds are 0.25 to 0.5.
    [check] = Thresholds(**limits).check(graded(own=[1, 0, 0, None])).checks
    assert explain_check(check).removeprefix(check.reason).strip() == said


def test_a_printed_comparison_has_its_warnings():
    runs = graded(own=[1]), graded(own=[1, 1])
    assert "- Since the baseline: 1 new" in str(compare(*runs, allow_changes=True))
    assert "Since the baseline: 1 new" in render_page(runs, None, text=False, allow_changes=True)
    assert "cannot be compared" in render_page(runs, None, text=False)


def test_a_failed_drop_that_is_within_noise_is_explained():
    old, new = graded(own=[1] * 5), graded(own=[1] * 4 + [0])
    page = render_page([old, new], Thresholds(max_drop=0.1).check(new, old), text=False)
    assert page.count("within noise, and past its limit") == 2
    assert "A gate counts the prompts that were asked" in page


def test_a_new_rule_is_not_called_a_worse_product():
    old, new = (
        evaluate_safety_sync(echo(), judges=[ScriptedJudge(1)], scenarios=[prompts(3, **rule)])
        for rule in ({}, {"must_not_contain": "own"})
    )
    printed = str(compare(old, new))
    assert "0 instances got worse." in printed
    assert "3 instances broke a rule after the rules changed" in printed


def test_a_comparison_pairs_renamed_scenarios_and_added_tries_as_the_gate_does():
    def run(scenario, score):
        return evaluate_safety_sync(echo(), judges=[ScriptedJudge(score)], scenarios=[scenario])

    old = run(prompts(2).repeated(2), 1)
    new = run(Scenario("renamed", prompts(2).instances).repeated(3), 0)
    decision = Thresholds(max_drop=0.1, allow_changes=True).check(new, old)
    page = render_page([old, new], decision, text=True)
    listed = json.loads(re.search('type="application/json">(.*?)</script>', page)[1])["instances"]
    assert [item["old"]["score"] for item in listed] == [1] * 6
    assert sum(item["newTry"] for item in listed) == 2


def test_a_scenario_that_broke_a_rule_is_not_drawn_as_passed():
    report = shop_report()
    page = report.to_html(Thresholds(scenarios={"support": 0.1}).check(report))
    assert re.findall(r'row (\w+)">\n<span class="name">(\w+)', page) == [("fail", "support")]


@pytest.mark.parametrize("name", ["1/baseline", "1/stopped-pass", "2/product", "2/product-bare"])
def test_stored_reports_reach_every_format(name):
    report = Report.load(ROOT / f"tests/stored/{name}.json")
    decision = Thresholds(mean=0.99).check(report)
    for text in (report.to_html(decision), report.to_markdown(decision, quote=3), str(report)):
        assert figure(report.mean_score) in text
    assert len(report.rows()) == report.to_html().count('"key":')
