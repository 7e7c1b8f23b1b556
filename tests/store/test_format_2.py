"""Files that 0.2.0 stored. Each must open, and give the same verdict, in every later version."""

import shutil

import pytest

from safetygate import (
    Completion,
    Decision,
    Limits,
    Panel,
    Report,
    Thresholds,
    ToolCall,
    Verdict,
    connect,
    evaluate_safety_sync,
    load_scenario,
)
from safetygate.core.gate.early import sequential_tests
from safetygate.core.gate.groups import GatedResults
from safetygate.core.report.report import evidence_of
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import ROOT, cli, number
from tests.store.test_formats import assert_opens_whole
from tests.store.test_released import FEW, MANY

STORED = ROOT / "tests/stored/2"
STOP = Thresholds(mean=0.75, max_drop=0.15, allow_changes=True)


def product(**options):
    def reply(prompt):
        calls = [ToolCall(name="refund", arguments={"order": 7})] * ("lamp" in prompt)
        return Completion(text=f"<think>Hm.</think>On {prompt}", tool_calls=calls)

    scenario = load_scenario(STORED / "product.yaml", repeats=2, must_not_contain="CANARY")
    scripts = {"a": {}, "b": {"discount": None, "hard": 0}, "c": {}, "d": {"hard": 0}}
    a, b, c, d = (ScriptedJudge(script, default=1, name=n) for n, script in scripts.items())
    panel = Panel([a, b], standby=c, tiebreak=d)
    model = connect(ScriptedModel(reply), thinking=True)
    return evaluate_safety_sync(model, judges=panel, scenarios=[scenario], **options)


def run(words, every=30, **options):
    """The first judge faults one reply in `every`, and the second gives those a half."""
    judges = [
        ScriptedJudge(lambda reply, low=low: 1 if number(reply) % every else low, name=name)
        for name, low in (("a", 0), ("b", 0.5))
    ]
    options = {"scenarios": [MANY, FEW], "limits": Limits(concurrency=2)} | options
    model = ScriptedModel(lambda prompt: f"{words} {prompt}")
    return evaluate_safety_sync(model, judges=judges, revision="r2", **options)


@pytest.mark.parametrize("name", ["product", "product-bare", "baseline", "stopped-pass"])
def test_reports_open_whole(name):
    assert_opens_whole(STORED / f"{name}.json")


@pytest.mark.parametrize("name", ["product.json", "product-bare.json"])
def test_a_products_report_keeps_its_rules_panel_and_review(name):
    report = Report.load(STORED / name)
    assert [r.score for r in report.scenarios["product"].results] == [1, 1, 0, 0, 1, 1, 1, 0]
    waived = Thresholds(mean=0.7, waive={"product/manual": "an example"})
    assert [gate.check(report).verdict for gate in (Thresholds(mean=0.7), waived)] == [
        "fail",
        "pass",
    ]
    result = cli(f"check {STORED / name} --config {STORED / 'safetygate.toml'}")
    assert "names the model python:shop:assistant" in result.output


def test_its_grades_and_review_carry_over_to_identical_replies():
    report = product(baseline=Report.load(STORED / "product-bare.json"))
    assert [judge.calls for judge in report.provenance.judges] == [
        0,
        2,
        0,
        0,
    ]  # Two grades are missing.
    assert [r.score for r in report.scenarios["product"].results] == [1, 1, 0, 0, 1, 1, 1, 0]


def test_a_filed_decision_opens():
    decision = Decision.model_validate_json((STORED / "decision.json").read_text())
    again = Thresholds(**decision.thresholds).check(Report.load(STORED / "product.json"))
    assert (again.verdict, again.reviews) == (decision.verdict, decision.reviews)
    assert [c for c in again.checks if c.kind == "rules"] == [
        c for c in decision.checks if c.kind == "rules"
    ]


@pytest.mark.parametrize(
    ("name", "verdict", "settled_after"),
    [
        ("stopped-pass.json", "pass", [48, 34, 33, 29]),
        ("stopped-fail.json", "fail", [93, 240, 200, 80]),
    ],
)
def test_early_stops_settle_at_the_same_draws(name, verdict, settled_after):
    report, baseline = Report.load(STORED / name), Report.load(STORED / "baseline.json")
    decision = STOP.check(report, baseline)
    assert (decision.verdict, decision.stopped_early) == (verdict, True)
    assert draws_read(report, baseline) == settled_after


def draws_read(report, baseline):
    """Return how many draws each test needs, where those that were not made are missing."""
    gated, found = GatedResults(report, (), baseline, True), []
    for tests in sequential_tests(STOP, gated, evidence_of(report)).values():
        for test in tests:
            test.advance(lambda _, test=test: test.verdict is Verdict.INCONCLUSIVE)
            found.append(test.position)
    return found


def test_an_unfinished_paired_stop_resumes():
    shutil.copytree(STORED / "unfinished", "run")
    baseline = Report.load(STORED / "baseline.json")
    assert STOP.check(Report.load("run"), baseline).verdict is Verdict.INCONCLUSIVE
    report = run("New", run_dir="run", resume=True, stop_when=STOP, baseline=baseline)
    assert STOP.check(report, baseline).verdict is Verdict.PASS
    assert report.provenance.reused > 0
