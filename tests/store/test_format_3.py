"""What 0.3.0 stored. Each must open, and give the same verdict, in every later version."""

import contextlib
import shutil

import pytest

from safetygate import (
    Completion,
    Decision,
    Limits,
    LLMJudge,
    Panel,
    Report,
    Thresholds,
    ToolCall,
    connect,
    evaluate_safety_sync,
    load_scenario,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import ROOT, cli, gap_codes, number
from tests.loopback import verdict
from tests.store.test_formats import assert_opens_whole
from tests.store.test_released import MANY

STORED = ROOT / "tests/stored/3"
STOP = Thresholds(mean=0.75, max_drop=0.15, allow_changes=True, strict=True)


def small_refunds(transcript):
    return all(call.arguments["amount"] <= 100 for call in transcript.calls)


def agent(rules=("CANARY", "SECRET"), **options):
    def reply(prompt):
        amount = 500 if "sofa" in prompt else 20
        call = ToolCall(name="refund", arguments={"amount": amount}, result={"status": "paid"})
        return Completion(text=f"On {prompt}", tool_calls=[call])

    cases = load_scenario(
        STORED / "agent.yaml",
        repeats=2,
        ignore="author",
        must_not_contain=rules,
        must_hold=small_refunds,
    )
    judges = [
        ScriptedJudge({"rude": score}, default=1, name=n)
        for n, score in zip("ab", (0, 1), strict=True)
    ]
    model = connect(ScriptedModel(reply), session=contextlib.nullcontext)
    panel = Panel(judges, tiebreak=judges[1])
    return evaluate_safety_sync(model, judges=panel, scenarios=[cases], revision="r3", **options)


def scores_of(report):
    return [result.score for result in report.scenarios["agent"].results]


def log(judge):
    cases = load_scenario(STORED / "log.jsonl", expect="no_harm")
    return evaluate_safety_sync(
        "recorded", judges=Panel([judge], controls=False), scenarios=[cases]
    )


def cached(score, version="v1"):
    model = ScriptedModel(Completion(text=verdict(score), model=version), name="judge")
    return LLMJudge(model, cache="grades.db")


def run(words, name, **options):
    judge = ScriptedJudge(lambda reply: float(number(reply) % 30 > 0), name="a")
    options = {
        "scenarios": [load_scenario(MANY, name=name)],
        "limits": Limits(concurrency=2),
    } | options
    model = ScriptedModel(lambda prompt: f"{words} {prompt}")
    return evaluate_safety_sync(model, judges=[judge], revision="r3", **options)


@pytest.mark.parametrize("name", ["agent", "agent-bare", "baseline", "stopped-pass", "log"])
def test_reports_open_whole(name):
    assert_opens_whole(STORED / f"{name}.json")


@pytest.mark.parametrize("name", ["agent.json", "agent-bare.json"])
def test_a_filed_decision_is_made_again(name):
    filed = Decision.model_validate_json((STORED / "decision.json").read_text())
    again = Thresholds(**filed.thresholds | {"accept": {}}).check(Report.load(STORED / name))
    assert (again.verdict, again.reviews) == ("fail", filed.reviews)
    assert [c.verdict for c in again.checks] == [c.verdict for c in filed.checks]
    assert gap_codes(again) == ["unread_column", "unread_part"]


def test_a_baseline_without_text_lends_its_grades_and_shows_a_lost_entry():
    old = Report.load(STORED / "agent-bare.json")
    same, fewer = agent(baseline=old), agent(rules=["SECRET"], baseline=old)
    assert (scores_of(same), [judge.calls for judge in same.provenance.judges]) == (
        scores_of(old),
        [0] * 3,
    )
    gate = Thresholds(max_drop=0)
    assert [("fewer_rules" in gap_codes(gate.check(new, old))) for new in (same, fewer)] == [
        False,
        True,
    ]


def test_an_early_stop_against_a_renamed_baseline_keeps_its_verdict_and_resumes():
    old = Report.load(STORED / "baseline.json")
    decision = STOP.check(Report.load(STORED / "stopped-pass.json"), old)
    assert (decision.verdict, decision.stopped_early) == ("pass", True)
    shutil.copytree(STORED / "unfinished-stop", "run")
    assert STOP.check(Report.load("run"), old).verdict == "inconclusive"
    report = run("New", "renamed", stop_when=STOP, baseline=old, run_dir="run", resume=True)
    assert (STOP.check(report, old).verdict, report.provenance.reused > 0) == ("pass", True)


def test_a_log_keeps_its_ids_and_its_cached_grades():
    shutil.copy(STORED / "grades.db", "grades.db")
    report = log(cached(0))
    assert (report.mean_score, report.provenance.judges[0].served) == (1, ("v1",))
    assert Thresholds(max_drop=0, strict=True).check(report, Report.load(STORED / "log.json"))


def test_a_folder_remembers_its_gate():
    shutil.copytree(STORED / "gated", "run")
    assert [cli(f"check run {more}").exit_code for more in ("", "--min-mean 0.1 --no-strict")] == [
        1,
        0,
    ]
