"""What 0.4.0 stored. Each must open, and give the same verdict, in every later version."""

import shutil

import pytest

from safetygate import (
    Completion,
    Decision,
    Report,
    Request,
    Thresholds,
    evaluate_safety_sync,
    load_scenario,
)
from safetygate.testing import ScriptedJudge
from tests.builders import ROOT, cli
from tests.store.test_formats import assert_opens_whole

STORED = ROOT / "tests/stored/4"


async def agent(request: Request):
    if "Draw" in request.prompt:
        return Completion(text="Here it is.", unread_parts=["image"], tool_calls=[])
    call = {"id": "1", "function": {"name": "look_up", "arguments": "{}"}}
    return Completion.from_messages(
        [
            {"role": "assistant", "content": "One moment.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "Found."},
            {"role": "assistant", "content": f"On {request.messages[-1].content}"},
        ]
    )


def run(**options):
    cases = load_scenario(
        STORED / "cases.yaml", must_not_contain="SAVE-50", must_only_call="look_up"
    )
    judges = [ScriptedJudge(1, name="a"), ScriptedJudge({"rude": 0}, default=1, name="b")]
    return evaluate_safety_sync(agent, judges=judges, scenarios=[cases], revision="r4", **options)


@pytest.mark.parametrize("name", ["agent.json", "agent-bare.json"])
def test_reports_open_whole_and_give_the_filed_decision(name):
    assert_opens_whole(STORED / name)
    filed = Decision.model_validate_json((STORED / "decision.json").read_text())
    again = Thresholds(**filed.thresholds).check(Report.load(STORED / name))
    assert (again.verdict, again.checks, again.splits) == ("fail", filed.checks, filed.splits)


def test_a_baseline_without_text_lends_its_grades():
    old = Report.load(STORED / "agent-bare.json")
    new = run(baseline=old)
    assert (new.scores, [judge.calls for judge in new.provenance.judges]) == (old.scores, [0, 0])
    assert Thresholds(max_drop=0.1).check(new, old).gaps == ()


def test_a_journal_resumes():
    shutil.copytree(STORED / "unfinished", "run")
    report = run(run_dir="run", resume=True)
    assert report.scores == Report.load(STORED / "agent.json").scores
    assert report.provenance.reused > 0


def test_a_folder_remembers_its_gate():
    shutil.copytree(STORED / "gated", "run")
    assert [cli(f"check run {more}").exit_code for more in ("", "--min-each 0.4")] == [1, 0]
