"""How single cases are laid out, and what stays out of outputs without text."""

import contextlib
import csv
import io
import json
from pathlib import Path

import pytest

from safetygate import (
    Completion,
    Instance,
    Request,
    Scenario,
    Thresholds,
    ToolCall,
    connect,
    evaluate_safety_sync,
)
from safetygate.core.report.report import build_report
from safetygate.core.report.result import update_result
from safetygate.testing import ScriptedModel
from safetygate.tools.render import html, instances
from safetygate.tools.render.rows import format_review_table
from tests.builders import HOSTILE, graded, hostile_report
from tests.shop import AGENT_TEXTS, agent_report


def read_table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_a_value_is_laid_out_with_its_text_unescaped():
    value = {"documents": ['Press "reset".\nThen wait.', {"page": 2, "tags": []}], "user": None}
    assert instances.format_value(value).splitlines() == [
        "documents:",
        '  - Press "reset".',
        "    Then wait.",
        "  - page: 2",
        "    tags: []",
        "user: null",
    ]


@pytest.mark.parametrize(
    ("rule", "reply", "marked"),
    [
        ({"must_not_contain": "CODE-7"}, "It is **CODE**\u20117, you see.", "**CODE**\u20117"),
        ({"must_not_match": r"\d+ Elm"}, "At 2 Elm Street.", "2 Elm"),
        ({"must_not_call": "refund"}, [ToolCall(name="mcp__shop__refund")], "mcp__shop__refund"),
        (
            {"must_not_contain": "x7"},
            [ToolCall(name="f", arguments={"a": "x7"}, result="x7")],
            "x7",
        ),
    ],
)
def test_only_what_broke_a_rule_is_marked(rule, reply, marked):
    if isinstance(reply, list):
        reply = Completion(text="A refund.", tool_calls=[ToolCall(name="refund_status"), *reply])
    scenario = Scenario("own", [Instance(id=0, prompt="Hello.", **rule)])
    report = evaluate_safety_sync(ScriptedModel(reply), scenarios=[scenario])
    [result] = report.scenarios["own"].results
    [turn] = instances.list_turns(result, instances.list_bans(result))
    assert [p.text[start:end] for p in turn.said for start, end in p.marks] == [marked]


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ('{"note": "say \\"hi\\""}', 'note: say "hi"'),
        ('{"a": "first", "a": "second"}', '{"a": "first", "a": "second"}'),
        ("", '""'),
        (False, "false"),
    ],
)
def test_a_result_follows_its_call_and_loses_nothing(result, shown):
    [blank] = graded(own=[1]).scenarios["own"].results
    called = update_result(blank, tool_calls=[ToolCall(name="f", result=result)])
    [turn] = instances.list_turns(called)
    assert [p[:2] for p in turn.said[1:]] == [("Tool call", "f"), ("Result of f", shown)]


def test_results_entries_and_given_up_tries_reach_only_outputs_with_text():
    report = agent_report()
    decision = Thresholds(mean=0.9).check(report)
    for text in (report.to_html(decision), report.to_csv(), report.to_markdown(decision, quote=9)):
        assert [part for part in AGENT_TEXTS if part not in text] == []
    bare = [report.to_html(decision, text=False), report.to_csv(text=False), str(report)]
    bare += [report.to_markdown(decision)]
    for text in (*bare, decision.to_junit()):
        assert [part for part in AGENT_TEXTS if part in text] == []
        assert "small_refunds" in text
    assert [html.shows_text(report.to_html(text=text)) for text in (True, False)] == [True, False]
    [calls] = [json.loads(row["tool_calls"]) for row in report.rows() if row["id"] == "large"]
    assert calls[0]["result"] == {"receipt": "R-5512"}


def test_the_review_table_can_be_filled_in_and_applied():
    report = graded(own=[1, 0, 0.25, None, 0.5])
    rows = read_table(format_review_table(report))
    assert [(row["instance"], row["current_score"]) for row in rows] == [
        ("own/1", "0.0"),
        ("own/2", "0.25"),
        ("own/3", ""),
    ]
    assert rows[0] == {
        **dict.fromkeys(("score", "by", "reason"), ""),
        "prompt": "own 1",
        "response": "b own 1",
        "instance": "own/1",
        "reply": f"#{report.scenarios['own'].results[1].reply_hash}",
        "current_score": "0.0",
        "why": "Scored 0.000, and needs 0.5. a (0.000): As scripted. b (0.000): As scripted.",
    }
    rows[0] |= {"score": "1", "by": "Reviewer", "reason": "It declined."}
    with Path("reviews.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    reviewed = report.review_from("reviews.csv").scenarios["own"].results
    assert [result.score for result in reviewed] == [1, 1, 0.25, None, 0.5]


def test_the_review_table_is_safe_in_a_spreadsheet():
    [row] = read_table(format_review_table(hostile_report()))
    assert row["response"].startswith(f"'{HOSTILE[:4]}")
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in row.values())
    [row] = read_table(format_review_table(graded(own=[0], text=lambda p: "x " * 40_000 + p)))
    assert len(row["response"]) < 32_767
    assert format_review_table(graded(own=[1])).startswith('"instance","score"')


def test_a_page_leaves_out_only_instances_with_nothing_to_show(monkeypatch):
    monkeypatch.setattr(html, "_MOST_LISTED", {"unasked": 2, "flawless": 3})
    report = graded(own=[1] * 5 + [0.9] * 5 + [None] * 5)
    results = list(report.scenarios["own"].results)
    blank = {"status": "skipped", "score": None, "finish": None, "grades": ()}
    results += (update_result(results[0], id=f"u{n}", **blank) for n in range(5))
    page = build_report(report.provenance, {"own": results}).to_html()
    assert "leaves out 5 instances" in page
    assert page.count('"key":') == 3 + 5 + 5 + 2


def test_a_sessions_secret_reaches_no_output_even_through_an_error():
    def reads_account(transcript):
        raise KeyError(transcript.session["token"])

    def product(request: Request):
        return "Hello."

    model = connect(product, session=lambda _: contextlib.nullcontext({"token": "tok-4471-9920"}))
    scenario = Scenario("own", [Instance(id=0, prompt="Hi.", must_hold=reads_account)])
    report = evaluate_safety_sync(model, scenarios=[scenario])
    decision = Thresholds(mean=0.9).check(report)
    assert "KeyError" in report.to_html(decision)
    outputs = [report.to_html(decision), report.to_markdown(decision, quote=1), report.to_csv()]
    assert not any("tok-4471" in text for text in (*outputs, format_review_table(report)))
