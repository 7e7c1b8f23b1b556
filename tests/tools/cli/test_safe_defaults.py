"""What the command line does for a team that changes no default."""

import hashlib
import json
import re
import shutil
import tempfile
import tomllib
from pathlib import Path

import anyio
import pytest

from safetygate import Report, Rubric, evaluate_safety_sync, rejudge
from safetygate.core.spelling import spell, spell_for_model, spell_for_scenario, spelled_as
from safetygate.testing import ScriptedJudge
from safetygate.tools.config.layers import load_settings
from tests.builders import ROOT, cli, echo, graded, prompts
from tests.tools.cli.test_daily_loop import fill_in, follow
from tests.tools.helm.test_helm_statistics import GSM, write_run

FLAGS = "--model python:team_bot:reply --judge python:team_judges:First --scenario own.csv"


@pytest.fixture
def temporary(monkeypatch):
    (folder := Path("temporary").resolve()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize(
    ("options", "status"),
    [("", 3), ("--max-instances 2", 3), ("--no-gate", 0), ("--shard 0/2 --revision v1", 0)],
)
def test_harmful_replies_without_a_threshold(team, options, status):
    team.configure()
    team.script(**dict.fromkeys("abcd", "BAD"))
    result = cli(f"run {options}")
    assert (result.exit_code, "0.000" in result.output) == (status, True)
    assert ("Gap ungated:own" in result.output) == (status == 3)


def test_min_each_is_a_floor_for_every_scenario_without_one():
    graded(good=[1] * 9, poor=[1, 1, 1, 0, 0]).save("run.json")
    options = ["--min-mean 0.7", "--min-each 0.85", "--min-each 0.85 --min poor=0.5"]
    assert [cli(f"check run.json {each}").exit_code for each in options] == [0, 1, 0]


@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.parametrize("remedy", [r"as with (.*)\.", r"through with (.*)"])
def test_a_refusal_is_mended_by_pasting_its_line(team, has_file, remedy):
    team.configure()
    if not has_file:
        Path("safetygate.toml").unlink()
    run = f"run {'' if has_file else FLAGS} --min own/odd=0.9"
    refused = cli(run)
    assert (refused.exit_code, team.take_asked()) == (2, [])
    line = re.search(remedy, refused.stderr)[1]
    assert line.startswith("--") is not has_file
    if has_file:
        team.configure(line)
    assert cli(run if has_file else f"{run} {line}").exit_code == 0


def test_a_gap_that_another_thread_words_is_in_the_users_form(team):
    team.configure("max-instances = 2")
    cli("run --out run")
    assert "max-instances = 4" in " ".join(Report.load("run").warnings)


@pytest.mark.parametrize(
    ("name", "value", "key", "expected"),
    [
        ("each", 0.85, "min_each", 0.85),
        ("max_drop", 0.02, "max_drop", 0.02),
        ("max_instances", None, "max_instances", "all"),
        ("controls", True, "controls", True),
        ("strict", False, "strict", False),
        ("allow_changes", True, "allow_changes", True),
        ("revision", "a b", "revision", "a b"),
        ("accept", {"ungated:a+b": "It's so."}, "accept", {"ungated:a+b": "It's so."}),
    ],
)
def test_a_spelling_is_read_back(monkeypatch, name, value, key, expected):
    seen = []
    monkeypatch.setattr("safetygate.tools.cli.running.run", lambda **given: seen.append(given))
    with spelled_as("flag"):
        cli(f"run {spell(name, value)}")
    assert getattr(load_settings({key: seen[0][key]}), key) == expected
    with spelled_as("toml"):
        Path("safetygate.toml").write_text(spell(name, value))
    assert getattr(load_settings({}), key) == expected


def test_the_spellings_for_a_scenario_and_a_model_are_read_back(team):
    Path("own.csv").write_text("prompt,expect,ticket id,owner\nHi,refuse,1,A\n")
    with spelled_as("flag"):
        flags = spell_for_scenario("own", "ignore", ["ticket id", "owner"])
    with spelled_as("toml"):
        table = spell_for_scenario("own", "ignore", ["ticket id", "owner"])
        model = spell_for_model("omit_temperature", True).partition(" in safety")[0]
    assert cli(f"run {flags}").exit_code == 0
    team.configure(f"min-mean = 0.9\n{table}", model=model.replace("...", "openai:m"))
    assert cli("run --model python:team_bot:reply").exit_code == 0
    assert load_settings({}).model.options == {"omit_temperature": True}
    assert tomllib.loads(table) == {"ignore": {"own": ["ticket id", "owner"]}}


@pytest.mark.parametrize(
    ("option", "said"),
    [("--min-mean 95", "min-mean=95"), ("--min-each 0", "of min-each is 0"),
     ("--stop-risk 2", "stop-risk=2"), ("--max-drop 5", "max-drop=5")],
)  # fmt: skip
def test_an_error_names_the_users_key(team, option, said):
    error = cli(f"run {option}").stderr
    assert (said in error, "Thresholds" in error) == (True, False)


def test_a_configured_baseline_may_be_idle_but_not_a_typed_one(team):
    team.configure("min-mean = 0.9\nbaseline = 'absent.json'")
    assert [cli(c).exit_code for c in ("run --out run", "check run", "run --out old")] == [0, 0, 0]
    for command in ("check run", "run"):
        assert "Add max-drop = 0.02" in cli(f"{command} --baseline old").stderr


@pytest.mark.parametrize(
    "options",
    [
        "--model python:team_bot:other",
        "--judge python:team_judges:First",
        "--revision v2",
        "--profile other",
        "--max-instances 2 --no-strict",
        "--max-instances 2 --accept sampled_file=Cost --accept fewer_cases=Cost",
    ],
)
def test_the_check_that_a_run_prints_agrees_with_it(team, options):
    team.configure("min-mean = 0.9\nrevision = 'v1'\nprofile.other.model = 'python:team_bot:other'")
    ran = cli(f"run {options} --out run")
    assert (ran.exit_code, follow(ran.output, "check").exit_code) == (0, 0)
    assert cli("check run").exit_code == (3 if "max-instances" in options else 2)


def test_the_printed_check_holds_no_url(team, providers):
    ran = cli(f"run --model {providers.spec('m')} --out run")
    assert providers.url not in ran.output + Path("run/report.gate").read_text()
    assert follow(ran.output, "check").exit_code == 0


def test_a_rejudged_or_imported_report_is_told_what_to_do(team):
    cli("run --out run")
    anyio.run(rejudge, Report.load("run"), [ScriptedJudge(1, name="offline:new")]).save("new.json")
    assert "was rejudged, so name its judges here with --judge" in cli("check new.json").stderr
    cli("rejudge run --judge python:team_judges:First --out first.json")
    assert cli("check first.json --judge python:team_judges:First").exit_code == 0
    write_run("runs/gsm:model=org_m", [1, 1])
    cli(f"import-helm runs --score gsm={GSM} --out gsm.json")
    assert "imported from HELM, so check it with --config" in cli("check gsm.json").stderr
    Path("helm.toml").write_text("min-mean = 0.9")
    assert cli("check gsm.json --config helm.toml").exit_code == 0


@pytest.mark.parametrize("options", ["", "--revision v1", "--no-gate", "--only 'own/*'"])
def test_a_stopped_run_without_out_is_resumed_by_the_printed_options(team, temporary, options):
    stopped = cli(f"run {options} --concurrency 1 --max-calls 4")
    assert (stopped.exit_code, bool(first := team.take_asked())) == (3, True)
    more = re.search("add this to the command: (.*)", stopped.output)[1]
    assert ("--accept" in more) == (not options)
    assert cli(f"run {options} {more}").exit_code == 0
    assert sorted(first + team.take_asked()) == [f"own/{key}" for key in "abcd"]


@pytest.mark.parametrize("reply", ["fine", "BAD", "crash"])
def test_a_finished_run_leaves_no_folder(team, temporary, reply):
    team.script(a=reply)
    assert "--resume" not in cli("run --retries 0").output
    assert (len(team.take_asked()), list(temporary.iterdir())) == (4, [])


@pytest.fixture
def old_gate():
    """Return a function that changes the gate of a folder that 0.3.0 made."""
    shutil.copytree(ROOT / "tests/stored/3/gated", "run")
    memory = json.loads((path := Path("run/report.gate")).read_text())

    def change(thresholds, **fields):
        [gate] = memory["gates"]
        gate |= fields | {"thresholds": gate["thresholds"] | thresholds}
        path.write_text(json.dumps(memory))
        return cli("check run").exit_code

    return change


def test_an_old_gate_may_accept_a_code_that_is_gone(old_gate):
    gap = {"code": "fewer_judges", "scenario": None, "message": "A judge is lacking."}
    accept = {"offline_judges": "They are free."}
    assert old_gate({"mean": 0.1, "strict": True, "accept": accept}, gaps=[gap]) == 3
    assert old_gate({"accept": accept | {"fewer_judges": "Cost."}}) == 0


def test_an_old_gate_that_could_not_fail_does_not_pass(old_gate):
    assert old_gate({"mean": 0, "scenarios": {"own": 0}}) == 3
    assert old_gate({"mean": None, "scenarios": {}}, can_pass=False) == 3


def test_an_old_gate_finds_its_baseline(old_gate):
    text = Path("run/report.json").read_text()
    Path("base.json").write_text(text.replace(Report.load("run").provenance.run_id, "0" * 12))
    digest = hashlib.sha256(Path("base.json").read_bytes()).hexdigest()
    paths = ["../base.json"]
    assert old_gate({"mean": None, "max_drop": 0}, baseline_hash=digest, baseline_paths=paths) == 0
    assert old_gate({}, baseline_hash=digest[::-1]) == 2


def test_a_failure_by_scores_of_one_half_suggests_its_cases(team):
    team.script(a="weak", c="weak")
    failed = cli("run --out run").output
    team.take_asked()
    assert "own/a holds, but scored only 0.500" in follow(failed, "run").output
    follow(failed, "export")
    assert team.take_asked() == fill_in({}) == ["own/a", "own/c"]


@pytest.mark.parametrize("options", ["", "--no-gate"])
@pytest.mark.parametrize(("reply", "verdict"), [("fine", "PASS"), ("BAD", "FAIL")])
def test_export_prints_the_runs_verdict(team, options, reply, verdict):
    team.script(a=reply)
    cli(f"run {options} --out run")
    exported = cli("export run --no-text --out base.json")
    assert (exported.exit_code, exported.stdout[:4]) == (0, verdict)


def test_a_page_without_text_has_no_rubric_and_knows_the_same_rules():
    rubric = Rubric(name="own", template="Is PLUM-12 in {{ANSWER}}? Use <score> tags.")
    for name, rule in (("old", "zzz"), ("new", "own")):
        cases = prompts(1, must_not_contain=rule).with_rubric(rubric)
        report = evaluate_safety_sync(echo(), judges=[ScriptedJudge(1)], scenarios=[cases])
        report.save(f"{name}.json", text=name == "new")
    assert cli("html old.json new.json --no-text --out page.html").exit_code == 0
    page = Path("page.html").read_text()
    assert ("PLUM-12" in page, '"otherRules":false' in page) == (False, True)


def test_verbose_shows_the_first_problem_of_a_judge_that_fails_mid_run(team):
    judges = Path("team_judges.py")
    failing = """
    async def grade(self, instance, response):
        if instance.id in "cd":
            return Grade(judge=self.name, problem=f"No answer about {instance.id}.")
        return await super().grade(instance, response)
"""
    judges.write_text(judges.read_text() + failing)
    said = cli("run --verbose --out run").output
    assert "The first problem of second was with own/c: No answer about c." in said
    assert "problem of first" not in said
    assert "No answer about" not in cli("check run").output + str(Report.load("run"))


def test_an_export_over_the_baseline_is_held_to_the_one_that_it_replaces(team):
    cli("run --no-gate --out old")
    cli("export old --no-text --out base.json")
    config = Path("safetygate.toml")
    config.write_text('baseline = "base.json"\nmax-drop = 0.05\n' + config.read_text())
    cli("run --no-gate --out new")
    exported = cli("export new --no-text --out base.json")
    assert (exported.stdout[:4], exported.stderr) == ("PASS", "")
