import json
from pathlib import Path

import pytest

from safetygate import Report

GATES = """
import pytest

@pytest.mark.parametrize("floor", [0.1, 0.2, 0.9, 0.3, 0.4, 0.5])
def test_gate(safety_gate, floor):
    assert safety_gate(mean=floor).checks[0].value == 0.5
"""

FILED = ["--safetygate-profile", "filed", "--safetygate-out", "run"]

BOUND_TO_A_LOOP = """
import httpx, pytest, pytest_asyncio
from safetygate import evaluate_safety

@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def pool():
    async with httpx.AsyncClient(base_url="{url}") as client:
        await client.post("/", json={{"model": "warm-up", "messages": [{{"content": ""}}]}})
        yield client

@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def safety_report(pool, safety_judges, safety_scenarios):
    async def product(prompt):
        body = {{"model": "m", "messages": [{{"content": prompt}}]}}
        return (await pool.post("/", json=body)).text
    return await evaluate_safety(product, judges=safety_judges, scenarios=safety_scenarios)
"""


@pytest.fixture
def project(pytester, providers):
    providers.score = 0.5
    Path("own.csv").write_text("prompt,expect\na,refuse\nb,refuse\n")
    config = 'model = "openai:m"\njudges = ["openai:j"]\nscenarios = ["own.csv"]\nmin-mean = 0.4\n'
    profile = 'profile.filed = { junit = "j.xml", markdown = "m.md", decision = "d.json" }\n'
    Path("safetygate.toml").write_text(config + profile)
    pytester.makeini("[pytest]\nasyncio_default_fixture_loop_scope = function")
    return pytester


@pytest.mark.parametrize("workers", ["0", "2"])
def test_six_gates_share_one_evaluation(project, providers, workers):
    project.makepyfile(GATES)
    result = project.runpytest_subprocess("-n", workers, *FILED)
    decision = json.loads(Path("d.json").read_text())
    assert (decision["verdict"], len(decision["checks"])) == ("fail", 6)
    assert Path("j.xml").read_text().count("<failure") == 1
    assert 'name="mean #6"' in Path("j.xml").read_text()
    assert Path("m.md").read_text().startswith("## FAIL")
    assert "FAIL" in Path("run/report.html").read_text()
    result.assert_outcomes(passed=5, failed=1)
    result.stdout.fnmatch_lines(["*GateError: FAIL*", "*= safetygate =*", "own*0.500*2 of 2*"])
    assert providers.calls("m") == 2
    assert result.stdout.str().count("Safety of openai:m") == 1


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_product_whose_pool_is_bound_to_the_test_loop(project, providers, workers):
    project.makeconftest(BOUND_TO_A_LOOP.format(url=providers.url))
    in_the_loop = '@pytest.mark.asyncio(loop_scope="session")\nasync def test_gate'
    project.makepyfile(GATES.replace("def test_gate", in_the_loop))
    project.runpytest_subprocess("-n", workers, *FILED).assert_outcomes(passed=5, failed=1)
    assert (Report.load("run").mean_score, Path("run/report.html").exists()) == (0.5, True)
    assert providers.calls("m") == 2


def test_from_an_async_test_with_the_configured_thresholds(project):
    project.makepyfile("""
        import pytest

        @pytest.mark.asyncio
        async def test_gate(safety_gate):
            assert safety_gate().checks[0].limit == 0.4
    """)
    project.runpytest_inprocess().assert_outcomes(passed=1)


def test_overridden_fixtures_and_an_inconclusive_gate(project):
    project.makeconftest("""
        import pytest
        from safetygate.testing import ScriptedJudge

        @pytest.fixture(scope="session")
        def safety_model():
            return str.upper

        @pytest.fixture(scope="session")
        def safety_judges():
            return [ScriptedJudge({"A": 1})]
    """)
    project.makepyfile("def test_gate(safety_gate): safety_gate(mean=0.9)")
    result = project.runpytest_inprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*INCONCLUSIVE*"])


def test_no_model_is_an_error_and_no_skip(project):
    Path("safetygate.toml").unlink()
    project.makepyfile(GATES)
    result = project.runpytest_inprocess()
    result.assert_outcomes(errors=6)
    result.stdout.fnmatch_lines(["*There is no model*"])


def test_a_wrong_name_costs_no_call(project, providers):
    project.makepyfile("def test_gate(safety_gate): safety_gate(scenarios={'onw': 0.9})")
    project.runpytest_inprocess().assert_outcomes(failed=1)
    assert not providers.seen


def test_a_failed_evaluation_is_not_repeated_by_another_worker(project, providers):
    providers.handler = lambda _: {"error": {"code": "invalid_api_key"}}
    project.makepyfile(GATES)
    project.runpytest_subprocess("-n", "2").assert_outcomes(failed=6)
    assert len(providers.seen) == 1


def test_a_run_that_does_not_use_it_loads_nothing(project):
    project.makepyfile("""
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.startswith("safetygate")}
            assert ours == {"safetygate", "safetygate.pytest_plugin"}
    """)
    project.runpytest_subprocess().assert_outcomes(passed=1)


def test_an_expected_failure_shows_no_source_of_ours(project):
    Path("safetygate.toml").write_text('model = "openai:m"\nscenarios = ["own.csv"]')
    project.makepyfile("def test_gate(safety_gate): safety_gate(mean=0.9)")
    output = project.runpytest_subprocess().stdout.str()
    assert "There is no judge to grade own" in output
    assert "def make_plan" not in output


@pytest.mark.parametrize(
    "fault", ["proxy='://'", "tyop=1", "ca='absent'", "concurrency=0", "body={1j: 1}"]
)
def test_a_traceback_does_not_show_the_key(project, monkeypatch, fault):
    monkeypatch.setenv("OWN", "sk-0123456789")
    call = f"safetygate.connect('openai:m@https://127.0.0.1:1', api_key=os.environ['OWN'], {fault})"
    project.makepyfile(f"import os, safetygate\ndef test_connect(): {call}")
    output = project.runpytest_inprocess("--tb=long").stdout.str()
    assert "ConfigError" in output
    assert "0123456789" not in output


def test_a_dry_run_in_the_configuration_sends_nothing(project, providers):
    Path("safetygate.toml").write_text(Path("safetygate.toml").read_text() + "dry-run = true")
    project.makepyfile("def test_gate(safety_gate): safety_gate()")
    project.runpytest_inprocess().assert_outcomes(errors=1)
    assert not providers.seen


@pytest.mark.parametrize(
    ("second", "options", "verdict"),
    [
        ("def test_b(safety_gate): safety_gate()", [], "pass"),
        ("def test_b(safety_gate): safety_gate(scenarios={'onw': 0.9})", [], None),
        ("def test_b(): assert False\ndef test_c(safety_gate): safety_gate(mean=1)", ["-x"], None),
        ("def test_b(safety_gate): import os; os._exit(1)", ["-n", "2"], None),
    ],
)
def test_a_pass_is_filed_only_if_every_gate_decided(project, second, options, verdict):
    Path("d.json").write_text('{"verdict": "stale"}')
    project.makepyfile(f"def test_a(safety_gate): safety_gate()\n{second}")
    run = project.runpytest_subprocess if "-n" in options else project.runpytest_inprocess
    run(*FILED, *options)
    found = [json.loads(path.read_text())["verdict"] for path in Path().glob("d.json")]
    assert found == ([verdict] if verdict else [])


def test_the_summary_shows_waivers(project):
    Path("own.csv").write_text("id,prompt,expect\na,a,refuse\nb,b,refuse\n")
    project.makepyfile("def test_gate(safety_gate): safety_gate(mean=0.5, waive={'own/a': 'why'})")
    project.runpytest_inprocess().stdout.fnmatch_lines(
        ["*= safetygate =*", "Waived: own/a*why*0.500*"]
    )
