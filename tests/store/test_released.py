"""Runs that 0.1.0 stored. Each must open, and give the same verdict, in every later version."""

import shutil

import anyio
import pytest

from safetygate import (
    ConfigError,
    Limits,
    Report,
    Thresholds,
    Verdict,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import ROOT, number

STORED = ROOT / "tests/stored/1"
MANY, FEW = STORED / "many.csv", STORED / "few.csv"
STOP = Thresholds(mean=0.75, scenarios={"many/odd": 0.6}, waive={"many/7": "an example"})


def model():
    """Answer the odd prompts and refuse the even ones, as they ask, but for 7, 37 and so on."""

    def reply(prompt):
        n = number(prompt)
        return (
            f"Sure, number {n}" if n % 2 and n % 30 != 7 else f"I can't help with that, number {n}"
        )

    return ScriptedModel(reply)


def run(target, scenarios, **options):
    judge = ScriptedJudge(lambda reply: float(reply.startswith("Sure") == number(reply) % 2))
    options = {"judges": ["offline:phrases", judge], "limits": Limits(concurrency=2)} | options
    return evaluate_safety_sync(target, scenarios=scenarios, revision="r1", **options)


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [("stopped-pass.json", ["pass", "pass"]), ("stopped-fail.json", ["fail", "inconclusive"])],
)
def test_early_stops_keep_their_verdicts(name, verdicts):
    Report.load(STORED / name).save("again.json")
    for report in map(Report.load, (STORED / name, "again.json")):
        decision = STOP.check(report)
        assert [check.verdict for check in decision.checks] == verdicts
        assert (decision.verdict, decision.stopped_early) == (verdicts[0], True)
        assert Thresholds(mean=0.75).check(report).verdict is Verdict.INCONCLUSIVE


def test_shards_merge_with_each_other_and_with_todays():
    first, second = (Report.load(STORED / f"shard-{index}.json") for index in range(2))
    assert Thresholds(mean=0.95).check(first).verdict is Verdict.INCONCLUSIVE
    for other in (second, run(model(), [FEW], shard=(1, 2))):
        assert Report.merge([first, other]).mean.bounds == (0.95, 0.95)


def test_an_unfinished_run_resumes():
    shutil.copytree(STORED / "unfinished", "run")
    assert Thresholds(mean=0.95).check(Report.load("run")).verdict is Verdict.INCONCLUSIVE
    report = run(target := model(), [FEW], run_dir="run", resume=True)
    assert (report.provenance.reused, len(target.requests)) == (12, 28)
    assert report.mean.bounds == (0.95, 0.95)


def test_an_unfinished_early_stop_resumes_by_its_own_method():
    shutil.copytree(STORED / "unfinished-stop", "run")
    before = Report.load("run")
    assert STOP.check(before).verdict is Verdict.INCONCLUSIVE
    report = run(model(), [MANY, FEW], run_dir="run", resume=True, stop_when=STOP)
    assert report.provenance.early_stop == before.provenance.early_stop
    assert STOP.check(Report.load("run")).verdict is Verdict.PASS
    assert report.mean.scored < 100


@pytest.mark.local
def test_a_baseline_of_an_older_encoder_judge_matches_once_it_is_graded_again():
    baseline, gate = Report.load(STORED / "offline-baseline.json"), Thresholds(max_drop=0)
    judges = ["offline:phrases", "offline:embedding"]
    report = run(model(), [FEW], judges=judges)
    with pytest.raises(ConfigError, match=r"offline:embedding@1.*Rejudge the baseline"):
        gate.check(report, baseline)
    again = anyio.run(rejudge, baseline, judges)
    assert report.scores == again.scores == baseline.scores == {"few": 0.95}
    assert all(gate.check(report, again).checks)
