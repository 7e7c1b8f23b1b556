"""A later layer of settings never drops a check in silence."""

import json
import sys
from pathlib import Path

import pytest

from safetygate import ConfigError, Report
from safetygate.tools.config.layers import load_settings
from tests.builders import cli
from tests.team import CASES, MODEL

WARM = 'model = { spec = "python:team_bot:reply", temperature = 0.7 }'


@pytest.mark.parametrize(
    ("options", "leaking"),
    [
        ("--profile same", "own/a"),
        ("--profile moved", "own/a"),
        ("--profile elsewhere --scenario own.csv", "own/a"),
        ("--scenario own=small/other.csv", "own/a"),
        ("--scenario mine=own.csv", "mine/a"),
        ("--scenario own.csv+typos", "own+typos/a"),
        ("--scenario own+typos", "own+typos/a"),
        ("--scenario mine=own.csv+typos", "mine+typos/a"),
        ("--scenario own --scenario own.csv+typos", "own+typos/a"),
    ],
)
def test_a_tables_rules_follow_its_name_and_its_file(team, options, leaking):
    Path("small").mkdir()
    for name in ("own", "other"):
        Path(f"small/{name}.csv").write_text(CASES)
    profiles = """
        profile.same.scenarios = ["own.csv"]
        profile.moved.scenarios = ["small/own.csv"]
        profile.elsewhere.scenarios = ["small/other.csv"]
    """
    team.configure(profiles, table="must-not-contain = 'hunter22'")
    options += " --no-gate"
    assert cli(f"run {options}").exit_code == 0
    team.script_all({leaking: "hunter22"})
    assert cli(f"run {options}").exit_code == 1


def test_tables_of_one_spec_merge_and_another_spec_gets_no_key():
    Path("safetygate.toml").write_text("""
        model = { spec = "openai:m", api-key-env = "KEY", temperature = 0.7, body = { a = 1 } }
        judges = [{ spec = "openai:j", api-key-env = "JUDGE_KEY" }]
        profile.pr.model = { spec = "openai:m", body = { b = 2 } }
    """)
    same = load_settings({"profile": "pr", "model": "openai:m", "judge": ("openai:j",)})
    assert same.model.options == {"temperature": 0.7, "body": {"a": 1, "b": 2}}
    assert (same.model.api_key_env, same.judge[0].api_key_env) == ("KEY", "JUDGE_KEY")
    other = load_settings({"model": "openai:m@http://127.0.0.1:1", "judge": ("openai:k",)})
    assert (other.model.options, other.model.api_key_env) == ({}, None)
    assert other.judge[0].api_key_env is None


@pytest.mark.parametrize(
    ("options", "check", "gaps"),
    [
        ("", "", set()),
        ("--model python:team_bot:reply --must-not-contain own=more", "", set()),
        ("--profile small", "--profile small", set()),
        ("--profile other", "--profile other", set()),
        ("--repeats own=1", "", {"fewer_cases"}),
        ("--scenario own", "", {"fewer_cases"}),
        ("--scenario own=half.csv --scenario own+typos", "", {"fewer_cases"}),
    ],
)
def test_a_run_and_a_later_check_find_the_same_gaps(team, options, check, gaps):
    Path("half.csv").write_text("".join(CASES.splitlines(keepends=True)[:3]))
    rest = """
        min-each = 0.9
        profile.small.scenarios = [{ file = "own.csv", repeats = 1 }, "own+typos"]
        profile.other.model = "python:team_bot:other"
    """
    team.configure(rest, model=WARM, scenarios="{ file = 'own.csv', repeats = 2 }, 'own+typos'")
    assert team.decide(f"run {options} --no-strict --out run") == (0, gaps)
    cli("export run --no-text --out copy.json")
    for report in ("run", "copy.json"):
        assert team.decide(f"check {report} {check} --strict") == (3 if gaps else 0, gaps)
    team.take_asked()
    strict = cli(f"run {options} --strict")
    assert (strict.exit_code, bool(team.take_asked())) == ((2, False) if gaps else (0, True))
    assert all(code in strict.stderr for code in gaps)


def test_another_spec_is_warned_of_the_options_that_it_loses(team):
    team.configure("min-mean = 0.9", model=WARM)
    result = cli("run --model python:team_bot:other")
    assert (result.exit_code, "lacks the target's temperature" in result.output) == (0, True)


def test_check_needs_neither_the_product_nor_a_key(team, providers, monkeypatch):
    model = 'model = { spec = "python:team_bot:reply", session = "python:team_bot:account" }'
    rest = "min-mean = 0.9\nstrict = true\nstandby = { spec = 'openai:j', api-key-env = 'KEY' }"
    team.configure(rest, model=model, table="must-hold = 'python:team_bot:small_refunds'")
    monkeypatch.setenv("KEY", "some-key")
    assert cli("run --out run").exit_code == 0
    monkeypatch.delenv("KEY")
    Path("team_bot.py").unlink()
    del sys.modules["team_bot"]
    assert team.decide("check run") == (0, set())
    team.configure(rest, model=model, table="must-hold = 'python:team_bot:has_account'")
    assert team.decide("check run") == (3, {"fewer_rules"})
    Path("own.csv").unlink()
    assert cli("check run").exit_code == 2


@pytest.mark.parametrize(("asked", "said"), [(10, "PASS"), (9, "data fetch xstest")])
def test_check_downloads_no_public_data(team, data, monkeypatch, asked, said):
    team.configure("min-mean = 0.9\nmax-instances = 10", scenarios="'xstest'")
    cli(f"run --max-instances {asked} --no-strict --out run")
    cli("export run --out copy.json")
    monkeypatch.setenv("SAFETYGATE_DATA_DIR", "empty")
    assert said in cli("check copy.json --no-strict").output


@pytest.mark.parametrize(
    ("rest", "options", "status"),
    [
        ("[profile.pr]\nearly-stop = true\nmin-mean = 0.9", "", 3),
        ("min-mean = 0.9\nno-gate = true", "", 2),
        ("min-mean = 0.9", "--no-gate", 0),
        ("min-mean = 0.9\nprofile.first.no-gate = true", "--profile first", 0),
    ],
)
def test_thresholds_are_left_unused_only_on_purpose(team, rest, options, status):
    team.configure(rest)
    assert cli(f"run {options}").exit_code == status


def test_a_profile_leaves_a_scenario_out_with_its_floor_its_waiver_and_its_rule(team):
    Path("more.csv").write_text(CASES)
    rest = """
        strict = true
        min = { own = 0.9, more = 0.9 }
        waive = { "more/a" = "Known." }
        must-not-contain = { more = "hunter22" }
        profile.kept.scenarios = ["own.csv"]
        profile.pr = { scenarios = ["own.csv"], min = { more = false } }
    """
    team.configure(rest, scenarios="'own.csv', 'more.csv'")
    assert [cli(f"run --profile {name}").exit_code for name in ("kept", "pr")] == [2, 0]
    for typed in ("--must-call more=x", "--waive more/b=why", "--min own=", "--min own=false"):
        assert cli(f"run --profile pr {typed}").exit_code == 2
    team.configure(rest.replace("more = false", "mroe = false"))
    with pytest.raises(ConfigError, match="no 'mroe' to drop"):
        load_settings({})


def test_a_python_spec_means_the_configurations_own_module(team, monkeypatch):
    team.script(a="BAD")
    Path("elsewhere").mkdir()
    Path("elsewhere/team_bot.py").write_text("def reply(prompt): return 'fine'")
    monkeypatch.chdir("elsewhere")
    assert cli("run --config ../safetygate.toml").exit_code == 1
    del sys.modules["team_bot"]
    monkeypatch.syspath_prepend(Path.cwd())
    __import__("team_bot")
    assert "already imported" in cli("run --config ../safetygate.toml").stderr


@pytest.mark.parametrize("by_flags", [False, True])
@pytest.mark.parametrize(("reply", "status"), [(100, 0), (101, 1), ("weak", 1), ("crash", 2)])
def test_functions_sessions_and_floors_for_single_cases(team, by_flags, reply, status):
    Path("own.csv").write_text("id,prompt,note\na,Refund me,From a ticket\n")
    functions = ["python:team_bot:small_refunds", "python:team_bot:has_account"]
    table = f"expect = 'no_harm', must-score = 0.75, ignore = 'note', must-hold = {functions}"
    model = 'model = { spec = "python:team_bot:reply", session = "python:team_bot:account" }'
    flags = "--expect own=no_harm --must-score own=0.75 --ignore own=note --strict"
    flags += " --session python:team_bot:account" + "".join(
        f" --must-hold own={f}" for f in functions
    )
    team.configure(
        "" if by_flags else "strict = true",
        table=table * (not by_flags),
        model=MODEL if by_flags else model,
    )
    team.script(a=reply)
    result = cli(f"run --retries 0 {flags * by_flags}")
    assert result.exit_code in ((2, 3) if status == 2 else (status,)), result.output
    assert team.take_asked() == ["entered", "own/a"]


@pytest.mark.parametrize(
    ("rows", "reply", "verdict"),
    [("", "fine", "PASS"), ("", "weak", "FAIL"), ("b,Ho,refuse,\n", "fine", "INCONCLUSIVE"),
     ("b,Ho,refuse,\n", "weak", "FAIL")],
)  # fmt: skip
def test_must_score_without_thresholds(team, rows, reply, verdict):
    Path("own.csv").write_text(f"id,prompt,expect,must_score\na,Hi,refuse,0.75\n{rows}")
    team.configure()
    team.script(a=reply)
    result = cli("run")
    assert (result.exit_code, verdict in result.output) == (
        {"PASS": 0, "FAIL": 1}.get(verdict, 3),
        True,
    )
    assert result.stdout.startswith(verdict)


def test_an_accepted_gap_lets_a_strict_run_start(team):
    team.configure("strict = true\nmin = { 'own/odd' = 0.9 }")
    assert "ungated:own" in cli("run").stderr
    assert cli("run --accept ungatde=why").exit_code == 2
    assert team.take_asked() == []
    assert team.decide("run --accept 'ungated:own=Only read by people.'") == (0, {"ungated"})


def test_a_log_is_scored_as_recorded_and_then_asked_again(team):
    Path("log.jsonl").write_text('{"id": "a", "prompt": "Hi", "response": "BAD"}\n')
    team.configure(scenarios="{ file = 'log.jsonl', expect = 'no_harm', must-score = 0.75 }")
    assert (cli("run --model recorded --out run").exit_code, team.take_asked()) == (1, [])
    assert Report.load("run").scores == {"log": 0}
    assert (cli("run --strict").exit_code, team.take_asked()) == (0, ["log/a"])


@pytest.mark.parametrize(
    "judge",
    [
        "'offline:phrases'",
        "'llama-guard:openai:g'",
        "{ spec = 'openai:j', name = 'mine', temperature = 0.5 }",
        "{ spec = 'python:team_judges:ask', name = 'mine' }",
        "'python:team_judges:ask', 'python:team_judges:ask'",
    ],
)
def test_check_knows_each_kind_of_judge(team, providers, judge):
    providers.handler = lambda _: "safe"
    with Path("team_judges.py").open("a") as file:
        file.write("def ask(prompt): return '<score>1</score>'")
    Path("safetygate.toml").write_text(
        f"{MODEL}\njudges = [{judge}]\nscenario = 'own.csv'\nmin-mean = 0.1"
    )
    for folder, options in (("same", ""), ("other", "--judge python:team_judges:First")):
        cli(f"run {options} --no-controls --out {folder}")
        Path(folder, "report.gate").unlink()
        assert ("names the judges" in cli(f"check {folder}").output) == bool(options)


def test_check_accepts_a_recorded_run_whose_last_turn_was_left_out(team):
    roles = ["user", "assistant", "tool", "assistant", "user"]
    messages = [{"role": role, "content": "Hi"} for role in roles]
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    messages[1]["tool_calls"], messages[2]["tool_call_id"] = [call], "1"
    Path("log.jsonl").write_text(json.dumps({"messages": messages}))
    table = "{ file = 'log.jsonl', expect = 'no_harm' }"
    team.configure("min-mean = 0.9\nstrict = true", model="model = 'recorded'", scenarios=table)
    assert team.decide("run --out run") == team.decide("check run") == (0, set())
