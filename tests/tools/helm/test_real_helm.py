"""Two runs of the real helm-run, imported and gated. scripts/test-servers runs this."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from examples import helm_gsm
from safetygate import Report
from tests.conftest import missing

pytestmark = pytest.mark.servers


def test_a_worse_model_fails_against_a_better_ones_run(data, serve, capsys):
    setup = data.parent / "helm-runs/gsm-setup"
    if not (program := os.environ.get("HELM_RUN_PROGRAM")) or not setup.is_dir():
        missing("servers: set HELM_RUN_PROGRAM, and put helm-runs/ beside the data folder")
    shutil.copytree(setup, "helm", copy_function=shutil.copyfile)
    lines = (setup / "benchmark_output/scenarios/gsm/gsm_data_test").read_text().splitlines()
    problems = list(map(json.loads, lines))

    def solve(seen):
        asked = seen.prompt.rpartition("Q: ")[2]
        number = next(n for n, each in enumerate(problems) if each["question"].strip() in asked)
        is_right = number % (10 if seen.model == "v1" else 3)
        return f"The answer is {problems[number]['answer'].split()[-1] if is_right else 987654}."

    server, deployments = serve(solve), Path("helm/prod_env/model_deployments.yaml")
    deployments.write_text(deployments.read_text().replace("http://127.0.0.1:18731", server.url))
    entries = ["--run-entries", "gsm:model=ours/v1", "gsm:model=ours/v2"]
    options = ["--suite", "s", "--max-eval-instances", "100", "--disable-cache"]
    with socket.socket() as closed:  # HELM sees none of our keys, and its proxy refuses everything.
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
        variables |= {"HOME": str(Path.cwd()), "PATH": os.defpath}
        subprocess.run([program, *entries, *options], cwd="helm", env=variables, check=True)
    assert (server.calls("v1"), server.calls("v2")) == (100, 100)

    runs, scores = Path("helm/benchmark_output/runs/s"), []
    for model in ("ours_v1", "ours_v2"):
        stats = json.loads((runs / f"gsm:model={model}/stats.json").read_text())
        name = {"name": "final_number_exact_match", "split": "test"}
        scores += [stat["mean"] for stat in stats if stat["name"] == name]
        report = Report.from_helm(runs, model=model, scores=helm_gsm.SCORES)
        assert report.scenarios["gsm"].slices["test"].score == pytest.approx(scores[-1])
    assert scores[0] > 0.8 > scores[1] > 0.5
    assert helm_gsm.main(str(runs), "ours/v1", "ours/v2") == 1
    assert "gsm/id" in capsys.readouterr().out
    assert helm_gsm.main(str(runs), "ours/v2", "ours/v1") == 0
