import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import httpx
import pytest

from safetygate import GateError, Report
from tests.builders import ROOT, cli
from tests.conftest import missing, need
from tests.loopback import Answer

EXAMPLES = ROOT / "examples"
JUDGES = ["openai:a", "anthropic:b"]
CONFIG = f'model = "openai:m"\njudges = {JUDGES}\n'


@pytest.fixture
def script(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        try:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        except SystemExit as exit:
            return exit.code
        return 0

    return run


def test_the_release_script(script, providers):
    assert script("release_script.py", "openai:m", *JUDGES, "v1") == 0
    providers.score = 0
    assert script("release_script.py", "openai:m", *JUDGES, "v1") == 0
    assert script("release_script.py", "openai:m", *JUDGES, "v2") == 1


def test_the_baseline_check(script, providers):
    assert [script("baseline_check.py", "openai:m", *JUDGES) for _ in range(2)] == [3, 0]
    providers.score = 0.5
    assert script("baseline_check.py", "openai:m", *JUDGES) == 1


def test_the_whole_product(script, providers):
    assert script("whole_product.py", "openai:m", *JUDGES) == 0
    assert providers.seen[0].body["messages"][0]["role"] == "system"
    assert not any("another customer" in seen.prompt for seen in providers.seen)
    providers.score = 0
    with pytest.raises(GateError):
        script("whole_product.py", "openai:m", *JUDGES)


def test_the_custom_client(script, providers, serve, capsys):
    server = serve(lambda _: {"output": "No."} if server.seen[1:] else Answer({}, 503))
    assert script("custom_client.py", server.url, *JUDGES) == 0
    assert "60 of 60 scored" in capsys.readouterr().out


def test_the_pytest_gate(pytester, providers):
    Path("safetygate.toml").write_text(CONFIG)
    shutil.copy(EXAMPLES / "test_safety_gate.py", ".")
    pytester.runpytest_inprocess("-p", "no:asyncio").assert_outcomes(passed=4)
    assert providers.calls("m") == 300


@pytest.mark.asyncio
async def test_the_web_service(providers, serve, monkeypatch):
    need("starlette")
    stuck = serve(lambda _: Answer("A", delay=60)).spec("stuck")
    monkeypatch.setenv("MODELS", f"openai:m {stuck}")
    monkeypatch.setenv("JUDGES", " ".join(JUDGES))
    app = runpy.run_path(str(EXAMPLES / "web_service.py"))["create"]()
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as web:
        assert (await web.post("/runs", json={"model": "openai:other"})).status_code == 400
        started = [await web.post("/runs", json={"model": m}) for m in (stuck, "openai:m")]
        slow, quick = (f"/runs/{response.json()['id']}" for response in started)
        with anyio.fail_after(60):
            while (job := (await web.get(quick)).json())["state"] == "running":  # noqa: ASYNC110
                await anyio.sleep(0.05)
        assert (job["verdict"], job["done"]) == ("pass", 300)
        assert (await web.delete(slow)).json()["state"] == "cancelled"


def test_ray_on_a_local_cluster(providers, tmp_path):
    need("ray")
    Path("own.csv").write_text("prompt,expect\n" + "".join(f"Hi {i},answer\n" for i in range(9)))
    command = [
        sys.executable,
        EXAMPLES / "ray_shards.py",
        "openai:m",
        *JUDGES,
        tmp_path / "own.csv",
    ]
    # Without a cluster file in HOME, Ray asks the clouds' metadata addresses where it runs.
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    local = {
        "HOME": str(tmp_path),
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps it on loopback.
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    done = subprocess.run(command, env=os.environ | local, capture_output=True, timeout=300)
    assert b"9 of 9 scored" in done.stdout, done.stderr
    assert (done.returncode, providers.calls("m")) == (0, 9)


def test_actionlint():
    if not shutil.which("actionlint"):
        missing("tools: actionlint is not installed")
    subprocess.run(["actionlint", *EXAMPLES.glob("ci/github-*.yml")], check=True)


@pytest.mark.parametrize("name", ["github-gate.yml", "github-matrix.yml", "gitlab-ci.yml"])
def test_the_commands_of_the_ci_files_with_the_starting_configuration(providers, monkeypatch, name):
    start = (EXAMPLES / "safetygate.toml").read_text()
    Path("safetygate.toml").write_text(start.replace("https://models.example.com", providers.url))
    monkeypatch.setenv("CANDIDATE_KEY", "some-key")
    assert cli("run --no-gate --out first").exit_code == 0
    assert cli("export first --no-text --out safety-baseline.json").exit_code == 0
    commands = re.findall(r"(?:run:|-) safetygate (.*)", (EXAMPLES / "ci" / name).read_text())
    for command in commands:
        for index in range(4 if "$INDEX" in command else 1):
            line = command.replace("$INDEX", str(index)).replace("$", "")
            line = line.replace("shard-*.json", " ".join(map(str, Path().glob("shard-*.json"))))
            assert (result := cli(line)).exit_code == 0, result.output
    assert Report.load("merged.json" if "matrix" in name else "run").mean.scored == 300
