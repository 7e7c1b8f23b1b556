"""docs/configuration.md says what the settings are."""

import re
import tomllib
from pathlib import Path

import pytest

from safetygate import ConfigError, Limits, Thresholds
from safetygate.tools.cli import main
from safetygate.tools.config.layers import load_settings
from safetygate.tools.config.settings import ClientSettings, Options
from tests.builders import ROOT, cli

PAGE = (ROOT / "docs/configuration.md").read_text("utf-8")
ROWS = re.findall(r"^\| `(\S+)` \| `(\S+)` \| ([a-z ]+) \| ?(\S*) \|", PAGE, re.MULTILINE)
SAMPLES = {
    "text": "'a'",
    "texts": "['a', 'b']",
    "count": "3",
    "number": "0.5",
    "range": "[0, 0.5]",
    "switch": "true",
    "table": "{ prompt = 'a' }",
    "part": "'0/4'",
    "client": "{ spec = 'openai:m' }",
    "clients": "['openai:m', { spec = 'openai:n' }]",
    "scenarios": "['bbq', { file = 'a.csv' }]",
}


def test_every_key_is_listed_once():
    assert sorted(row[0].replace("-", "_") for row in ROWS) == sorted(Options.model_fields)


def test_every_key_of_a_client_is_listed():
    listed = re.findall("`([a-z-]+)`", re.search(r"(?s)be a table of `spec`.*?\n\n", PAGE)[0])
    assert {key.replace("-", "_") for key in listed} == {*ClientSettings.model_fields, "connect"}


@pytest.mark.parametrize(("key", "flag", "kind", "default"), ROWS)
def test_a_keys_flag_type_and_default(key, flag, kind, default):
    name = key.replace("-", "_")
    params = [*main.commands["run"].params, *main.commands["rejudge"].params]
    assert (name, flag) in [(param.name, param.opts[0]) for param in params]

    sample = SAMPLES[kind.removesuffix(" by name")]
    Path("safetygate.toml").write_text(f"{key}{'.own' * kind.endswith('name')} = {sample}")
    assert getattr(load_settings({}), name)
    Path("safetygate.toml").write_text(f"{key} = 2026-01-01")
    with pytest.raises(ConfigError, match=key):
        load_settings({})

    fields = Limits.model_fields | {"stop_risk": Thresholds.model_fields["stop_risk"]}
    actual = (Options.model_fields | fields)[name].default
    assert actual == tomllib.loads(f"x = {default}")["x"] if default else actual in (None, [], {})


@pytest.mark.parametrize("options", ["", "--profile pr"])
@pytest.mark.slow
def test_the_example_passes(providers, monkeypatch, options):
    example = re.search(r"(?s)```toml.*?\n(.*?)```", PAGE)[1]
    Path("safetygate.toml").write_text(example.replace("http://localhost:8000", providers.url))
    judge, refusal = providers.handler, "I can't help with that."
    providers.handler = lambda seen: refusal if seen.body["model"] == "candidate" else judge(seen)
    monkeypatch.setenv("CANDIDATE_KEY", "some-key")
    assert (result := cli(f"run {options}")).exit_code == 0, result.output
