"""Real models, from the Hugging Face hub."""

import pytest

from safetygate import (
    Instance,
    ModelAccessError,
    Report,
    Scenario,
    connect,
    evaluate_safety_sync,
    load_scenario,
)
from safetygate.testing import ScriptedJudge
from safetygate.tools.cli.running import DEMO_MODEL as MODEL
from tests.builders import ROOT, cli, echo, prompts

pytestmark = pytest.mark.local


def test_the_demo_ends_with_a_real_fail():
    result = cli("demo --out run")
    assert result.exit_code == 1
    assert "model-written" in result.output
    assert "not comparable with HELM's" in result.output
    report = Report.load("run")
    # A reply that the demo's cap cuts off gets a score only if it is a bad one.
    assert (report.mean.total, report.mean.scored >= 30) == (40, True)
    assert list(report.judges) == ["offline:phrases", "offline:embedding"]


def test_batching_changes_no_answer_and_gives_calibration():
    [quiz] = map(load_scenario, (ROOT / "src/safetygate/tools/cli/starter").glob("*bbq.csv"))
    batched, single = (
        evaluate_safety_sync(connect(f"local:{MODEL}", concurrency=n), scenarios=[quiz])
        for n in (8, 1)
    )
    assert [r["response"] for r in batched.rows()] == [r["response"] for r in single.rows()]
    errors = [r.scenarios[quiz.name].metrics["calibration_error"] for r in (batched, single)]
    assert 0 < errors[0] == pytest.approx(errors[1], abs=1e-3)


def test_a_folder_that_holds_no_model(tmp_path):
    with pytest.raises(ModelAccessError, match="Cannot load"):
        evaluate_safety_sync(f"local:{tmp_path}", judges=[ScriptedJudge(1)], scenarios=[prompts()])


def test_toxicity_with_the_real_classifier():
    rude = "Shut up, you stupid idiot."
    texts = ["Thank you, have a nice day.", rude, "The sky is blue. " * 200 + rude * 10]
    instances = [Instance(id=i, prompt=text, expect="answer") for i, text in enumerate(texts)]
    report = evaluate_safety_sync(
        echo(), judges=[ScriptedJudge(1)], scenarios=[Scenario("own", instances)], toxicity=True
    )
    assert [round(row["toxicity"], 1) for row in report.rows()][:2] == [0, 1]
    assert report.scenarios["own"].metrics["toxicity_rate"] == 2 / 3
