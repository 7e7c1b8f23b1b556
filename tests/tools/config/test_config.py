import sys
from pathlib import Path

import pytest

from safetygate import ConfigError, Report, Thresholds
from safetygate.tools.cli import main
from safetygate.tools.config.clients import name_client
from safetygate.tools.config.gate import build_gate
from safetygate.tools.config.layers import load_settings
from safetygate.tools.config.settings import Options
from tests.builders import cli, graded

TOML = """model = "openai:café"
min-mean = 0.9
min = { "xstest/safe" = 0.8 }
metric = { "bbq/bias_ambiguous" = [-inf, 0.05] }
"""


def read(content, name="safetygate.toml", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(options)


def test_every_lasting_option_is_a_key():
    own = {"resume", "config", "profile", "only", "failed_in"}
    flags = {p.name for p in main.commands["run"].params}
    assert flags - own == Options.model_fields.keys() - {"keep"}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (TOML, "safetygate.toml"),
        (TOML.replace("\n", "\r\n").encode("utf-8-sig"), "safetygate.toml"),
        (TOML.encode("utf-16"), "safetygate.toml"),
        (TOML.encode("cp1252"), "safetygate.toml"),
        (TOML.replace("min-mean", "min_mean"), "safetygate.toml"),
        ("[tool.safetygate]\n" + TOML, "safetygate.toml"),
        ("[project]\nname = 'x'\n[tool.safetygate]\n" + TOML, "pyproject.toml"),
    ],
)
def test_files_as_people_save_them(content, name):
    settings = read(content, name)
    assert settings.model.spec == "openai:café"
    assert build_gate(settings, graded(own=[1])).thresholds == Thresholds(
        mean=0.9, scenarios={"xstest/safe": 0.8}, metrics={"bbq/bias_ambiguous": (None, 0.05)}
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("min-maen = 0.9", "Did you mean 'min-mean'"),
        ("resume = true", "'resume' is unknown"),
        ("min-mean = 0,9", "not valid TOML"),
        ("min-mean =\xa00.9", "not valid TOML"),
        ("min-mean = true", "min-mean"),
        ("min-mean = 0.9\nmin_mean = 0.1", "twice"),
        ("early-stop = 'no'", "early-stop"),
        ("model = { spec = 'openai:m', sytem = 'x' }", "Did you mean 'system'"),
        ("model = { spec = 'openai:m', api-key = 'hunter22' }", "key must not stand"),
        ("model = { spec = 'openai:m', headers = { x-api-key = 'hunter22' } }", "must not stand"),
        ("model = 'openai:m@https://me:hunter22@example.com'", "key must not stand"),
        ("[profile.pr]\nearly-stpo = true", "profile.pr.*Did you mean 'early-stop'"),
        ("[profile.pr]\nmodel = { spec = 'openai:m', api-key = 'hunter22' }", "must not stand"),
        ("[profiles.pr]", "Did you mean 'profile'"),
        ("profile = 'pr'", "as a table"),
        ("scenarios = [{ file = 'a.csv', expct = 'answer' }]", "Did you mean 'expect'"),
        ("min-mean = 0.9\n[tool.safetygate]", "stands outside"),
    ],
)
def test_mistakes(content, message):
    with pytest.raises(ConfigError, match=message) as caught:
        read(content)
    assert "safetygate.toml" in str(caught.value)
    assert "hunter22" not in str(caught.value)


def test_two_files_are_one_too_many():
    read("[tool.safetygate]\n", "pyproject.toml")
    with pytest.raises(ConfigError, match="Keep them in one"):
        read(TOML)


def test_an_option_replaces_a_value_and_adds_to_a_table():
    settings = read(TOML, min_mean=0.5, min=("bbq=0.7",))
    assert (settings.min_mean, settings.min) == (0.5, {"xstest/safe": 0.8, "bbq": 0.7})


def test_a_run_from_a_folder_below_with_a_key_for_each_client(providers, monkeypatch):
    Path("own.csv").write_text("prompt,expect\nHi,answer\n")
    read(f"""
        model = {{ spec = "{providers.spec("m")}", api-key-env = "FIRST" }}
        judges = [{{ spec = "{providers.spec("j")}", api-key-env = "SECOND" }}]
        scenarios = ["own.csv"]
        min-mean = 0.9
        out = "run"
    """)
    monkeypatch.setenv("FIRST", "one")
    monkeypatch.setenv("SECOND", "two")
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert cli("run").exit_code == 0
    sent = {(seen.body["model"], seen.headers["authorization"]) for seen in providers.seen}
    assert sent == {("m", "Bearer one"), ("j", "Bearer two")}
    assert Path("../run/report.json").exists()


@pytest.mark.parametrize(
    ("filed", "given"), [("0.05", "bbq=0.2"), ('{"xstest/safe" = 0.1}', "0.2")]
)
def test_an_option_cannot_silently_remove_drop_checks(filed, given):
    with pytest.raises(ConfigError, match="lose some of its checks"):
        read(f"max-drop = {filed}", max_drop=(given,))


def test_one_drop_replaces_another_that_it_covers():
    assert read("max-drop = {bbq = 0.1}", max_drop=("0.2",)).max_drop == 0.2


def test_a_threshold_on_the_command_line_overrides_no_gate_in_the_file():
    assert read("no-gate = true", min_mean=0.9).is_gated
    assert not read("min-mean = 0.9", no_gate=True).is_gated


def test_a_packages_pyproject_does_not_hide_the_repositorys_file():
    read(TOML)
    Path("package").mkdir()
    Path("package/pyproject.toml").write_text("[tool.safety]\n[project]\nname = 'safetygate'")
    assert load_settings({}, Path("package").resolve()).min_mean == 0.9
    Path("package/.git").mkdir()
    assert load_settings({}, Path("package").resolve()).min_mean is None


@pytest.mark.parametrize("name", ["safety-gate.toml", ".safetygate.toml"])
def test_a_misnamed_file(name):
    with pytest.raises(ConfigError, match="Rename it"):
        read(TOML, name)


@pytest.mark.parametrize("head", ["", "tool.safetygate."])
def test_a_profile_lies_between_the_file_and_the_options(head):
    profile = "min-mean = 0.5\nmin = { bbq = 0.6 }\nretries = 1\nout = 'pr'"
    Path("safetygate.toml").write_text(
        f"{head and '[tool.safetygate]'}\n{TOML}[{head}profile.pr]\n{profile}", "utf-8"
    )
    assert load_settings({}).min_mean == 0.9
    settings = load_settings({"retries": 2, "profile": "pr"})
    assert (settings.min_mean, settings.min) == (0.5, {"xstest/safe": 0.8, "bbq": 0.6})
    assert (settings.retries, settings.out) == (2, str(Path.cwd() / "pr"))
    with pytest.raises(ConfigError, match="Did you mean 'pr'"):
        load_settings({"profile": "prs"})


def test_a_clients_name_holds_no_password():
    spec = "openai:m@HTTP://user:hunter22@127.0.0.1:1"
    assert name_client(read("", model=spec).model) == "openai:m"


PRODUCT = """
from safetygate import Grade, Request

def bot(request: Request):
    return f"At {request.temperature}"

def grader(prompt):
    return "<score>1</score>" if "At 0.5" in prompt else "<score>0</score>"

class Strict:
    name = "strict"

    async def grade(self, instance, response):
        return Grade(judge=self.name, score=0)

class Named:
    name = "named"

    async def complete(self, request):
        return "Hello"
"""


def test_python_specs_are_found_from_the_configurations_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("team").mkdir()
    Path("team/teams_product.py").write_text(PRODUCT)
    Path("team/own.csv").write_text("prompt,expect\nHi,answer\n")
    Path("team/gate.toml").write_text("""
        model = { spec = "python:teams_product:bot", temperature = 0.5, thinking = false }
        judges = ["python:teams_product:grader", "python:teams_product:Strict"]
        scenarios = ["own.csv"]
        min-mean = 0.5
        controls = false
        [profile.named]
        model = "python:teams_product:Named"
    """)
    assert cli("run --config team/gate.toml --out run").exit_code == 0
    judges = Report.load("run").judges
    assert [(name, judge.mean_score) for name, judge in judges.items()] == [
        ("python:teams_product:grader", 1),
        ("strict", 0),
    ]
    named = "--config team/gate.toml --profile named"
    assert cli(f"run {named} --out named").exit_code == 1
    assert "configuration names" not in cli(f"check named {named}").output
    assert "configuration names" in cli(f"check run {named}").output
    wrong = cli("run --config team/gate.toml --model python:teams_prodcut:bot")
    assert (wrong.exit_code, "teams_prodcut" in wrong.stderr) == (2, True)


@pytest.mark.parametrize(("spec", "is_path"), [("bbq=./bbq", True), ("bbq", False)])
def test_a_folder_with_a_public_scenarios_name(spec, is_path):
    Path("bbq").mkdir()
    for settings in (read(f"scenario = '{spec}'"), read("", scenario=(spec,))):
        assert (settings.scenario[0].file != "bbq") == is_path
