"""Stored files. What stands in tests/stored was written by a release, and must never change."""

import json
import pickle
import shutil
from pathlib import Path

import anyio
import jsonschema
import pydantic
import pytest

from safetygate import DataError, LLMJudge, Panel, Report, Thresholds, evaluate_safety_sync, rejudge
from safetygate.testing import ScriptedJudge, ScriptedModel
from safetygate.tools.config.layers import load_settings
from tests.builders import ROOT, cli, graded

STORED = ROOT / "tests/stored/1"
SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())
SCENARIOS = [STORED / "own.jsonl", "own+typos", STORED / "quiz.csv"]
SCORES = {"own": 0.75, "own+typos": 0.75, "quiz": 0.5}


# Format 4 gave these another place or shape. `list_messages` and test_migrations.py follow them.
MOVED = {
    "format_version", "deviations", "warnings", "gaps", "may_think", "text_facts", "remarks",
}  # fmt: skip


def cut_to(new, old):
    """Leave out the fields that `old` does not have, and those that have moved."""
    if isinstance(old, dict):
        return {key: cut_to(new[key], value) for key, value in old.items() if key not in MOVED}
    if isinstance(old, list):
        return [cut_to(*pair) for pair in zip(new, old, strict=True)]
    return new


def list_messages(value, key=None):
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else ((key, item) for item in value)
        return [message for name, item in pairs for message in list_messages(item, name)]
    return [value] if key in ("deviations", "warnings", "message") else []


def assert_opens_whole(path):
    Report.load(path).save("again.json")
    again, stored = (json.loads(file.read_text()) for file in (Path("again.json"), path))
    assert cut_to(again, stored) == cut_to(stored, stored)
    assert (again["warnings"], again["deviations"]) == (stored["warnings"], stored["deviations"])
    kept = "\n".join(list_messages(again["provenance"]))
    assert all(message in kept for message in list_messages(stored["provenance"]))
    jsonschema.validate(again, SCHEMA)


def todays_run(model, **options):
    judges = [LLMJudge(ScriptedModel(KeyError(), name="a"), cache="grades.db"), ScriptedJudge(0.5)]
    shutil.copy(STORED / "grades.db", ".")
    return evaluate_safety_sync(
        model, judges=Panel(judges, controls=False), scenarios=SCENARIOS, **options
    )


@pytest.mark.parametrize("name", ["report.json", "baseline.json"])
def test_format_1_reports_open_whole(name):
    assert Report.load(STORED / name).scores == SCORES
    assert_opens_whole(STORED / name)


def test_a_format_1_report_can_be_rejudged():
    assert (
        anyio.run(rejudge, Report.load(STORED / "report.json"), [ScriptedJudge(0)]).scores["own"]
        == 0
    )


def test_a_format_1_journal_resumes_from_its_cache_and_matches_its_baseline():
    Path("run").mkdir()
    shutil.copy(STORED / "journal.jsonl", "run")
    assert Report.load("run").mean.scored < Report.load("run").mean.total
    report = todays_run(ScriptedModel("B"), run_dir="run", resume=True, revision="r1")
    assert (report.scores, report.judges["a"].coverage) == (SCORES, 1)
    assert report.provenance.reused > 0
    assert Thresholds(max_drop=0).check(report, Report.load(STORED / "baseline.json"))


def test_a_format_1_configuration_is_read():
    assert load_settings({}, STORED).judge[1].api_key_env == "JUDGE_KEY"
    result = cli(f"check {STORED / 'report.json'} --config {STORED / 'safetygate.toml'}")
    assert (result.exit_code, "names the model openai:m" in result.output) == (2, True)


def test_the_schema_has_todays_fields():
    def fields(schema):
        return {name: set(d["properties"]) for name, d in [("", schema), *schema["$defs"].items()]}

    assert fields(SCHEMA) == fields(Report.model_json_schema())


def test_a_report_is_frozen_and_travels():
    report = graded(own=[1, None])
    assert pickle.loads(pickle.dumps(report)) == report
    with pytest.raises(pydantic.ValidationError):
        report.mean_score = 1


def test_without_text_no_prompt_reply_or_reasoning_is_saved():
    graded(own=[1, None]).save("bare.json", text=False)
    assert not any(part in Path("bare.json").read_text() for part in ("own 0", "As scripted"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('"format_version": 4', '"format_version": 5'), "Upgrade"),
        (lambda text: text[:-40], "damaged"),
        (lambda text: "[]", "not a safetygate report"),
        (lambda text: text.replace('"score": 0.0', '"score": NaN'), "damaged"),
        (lambda text: "\n".join(x for x in text.split("\n") if '{"id": "0"' not in x), "2 results"),
    ],
)
def test_a_newer_or_damaged_report_is_refused(damage, message):
    graded(own=[0, 1]).save("report.json")
    Path("report.json").write_text(damage(Path("report.json").read_text()))
    with pytest.raises(DataError, match=message):
        Report.load("report.json")
