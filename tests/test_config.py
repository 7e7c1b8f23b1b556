from pathlib import Path

import pytest

from safetygate import ConfigError, Thresholds
from safetygate.cli import gating
from safetygate.config.build import thresholds_of
from safetygate.config.file import load_settings
from safetygate.config.settings import Settings
from tests.builders import cli

TOML = """model = "openai:café"
min-mean = 0.9
min = { "xstest/safe" = 0.8 }
metric = { "bbq/bias_ambiguous" = [-inf, 0.05] }
"""


def read(content, name="safetygate.toml", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(Path.cwd(), options=options)


def test_every_option_but_resume_is_a_key():
    assert {p.name for p in gating.run.params} - {"resume", "config"} == set(Settings.model_fields)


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
    assert thresholds_of(settings) == Thresholds(
        mean=0.9, scenarios={"xstest/safe": 0.8}, metrics={"bbq/bias_ambiguous": (None, 0.05)}
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("min-maen = 0.9", "Did you mean 'min-mean'"),
        ("resume = true", "'resume' is unknown"),
        ("min-mean = 0,9", "not valid TOML"),
        ("min-mean = true", "min-mean"),
        ("min-mean = 0.9\nmin_mean = 0.1", "twice"),
        ("early-stop = 'no'", "early-stop"),
        ("model = { spec = 'openai:m', sytem = 'x' }", "Did you mean 'system'"),
        ("model = { spec = 'openai:m', api-key = 'hunter22' }", "key must not stand"),
        ("model = { spec = 'openai:m', headers = { x-api-key = 'hunter22' } }", "must not stand"),
        ("model = 'openai:m@https://me:hunter22@example.com'", "key must not stand"),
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
    assert [seen.headers["authorization"] for seen in providers.seen] == [
        "Bearer one",
        "Bearer two",
    ]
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
    assert thresholds_of(read("no-gate = true", min_mean=0.9)) == Thresholds(mean=0.9)
    assert thresholds_of(read("min-mean = 0.9", no_gate=True)) is None
