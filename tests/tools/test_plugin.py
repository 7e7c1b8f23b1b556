import json
from pathlib import Path

import pytest

from safetygate import Report
from tests.builders import cli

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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_failed_evaluation_is_not_repeated_by_another_worker(project, providers):
    providers.handler = lambda _: {"error": {"code": "invalid_api_key"}}
    project.makepyfile(GATES)
    project.runpytest_subprocess("-n", "2").assert_outcomes(failed=6)
    assert len(providers.seen) == 1


@pytest.mark.slow
def test_a_run_that_does_not_use_it_loads_nothing(project):
    project.makepyfile("""
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.startswith("safetygate")}
            assert ours == {"safetygate", "safetygate.tools", "safetygate.tools.pytest_plugin"}
    """)
    project.runpytest_subprocess().assert_outcomes(passed=1)


def test_an_expected_failure_shows_no_source_of_ours(project):
    Path("safetygate.toml").write_text('model = "openai:m"\nscenarios = ["own.csv"]')
    project.makepyfile("def test_gate(safety_gate): safety_gate(mean=0.9)")
    output = project.runpytest_inprocess().stdout.str()
    assert "There is no judge to grade own" in output
    assert "def build_plan" not in output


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
        pytest.param(
            "def test_b(safety_gate): import os; os._exit(1)",
            ["-n", "2"],
            None,
            marks=pytest.mark.slow,
        ),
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


@pytest.fixture
def run_tests(pytester, team):
    def run(source, *options):
        if source:
            pytester.makepyfile(test_own=source)
        run = pytester.runpytest_subprocess if "-n" in options else pytester.runpytest_inprocess
        return run("-p", "no:asyncio", *options)

    return run


def override(name, value):
    return f"import pytest\n@pytest.fixture(scope='session')\ndef {name}(): return {value}\n"


GATE = "def test_gate(safety_gate): safety_gate()\n"
CASE = "def test_case(safety_case): safety_case()\n"
REPORT = "def test_report(safety_report): assert safety_report.scores\n"


@pytest.mark.parametrize("fixture", ["safety_gate", "safety_case"])
def test_a_fixture_that_is_never_called_fails_the_session(run_tests, fixture):
    result = run_tests(f"def test_it({fixture}): assert {fixture}")
    assert (result.ret, f"Call {fixture}()" in result.stdout.str()) == (1, True)
    assert run_tests(f"import pytest\ndef test_it({fixture}): pytest.skip()").ret == 0


@pytest.mark.parametrize("test", [GATE, REPORT])
def test_a_second_module_does_not_get_the_first_ones_report(run_tests, pytester, test):
    pytester.makepyfile(test_second=override("safety_model", "lambda _: 'BAD'") + test)
    result = run_tests(test)
    result.assert_outcomes(passed=1, failed=1)
    assert "not the one that the session evaluated" in result.stdout.str()


def test_a_rerun_gets_the_same_report(run_tests, pytester, team):
    pytester.makeconftest("""
        from pathlib import Path
        from _pytest.runner import runtestprotocol

        def pytest_runtest_protocol(item):
            runtestprotocol(item, log=False)
            Path("script.json").write_text("{}")
    """)
    team.script(a="BAD")
    run_tests(GATE).assert_outcomes(failed=1)
    assert len(team.take_asked()) == 4


@pytest.mark.parametrize(("reply", "status"), [("fine", 0), ("hunter22", 1), ("weak", 1)])
def test_a_report_that_no_test_gates_still_has_rules(run_tests, team, reply, status):
    team.configure(table="must-not-contain = 'hunter22', must-score = 0.75")
    team.script(a=reply)
    assert run_tests(REPORT).ret == status


@pytest.mark.parametrize(
    "scenarios", ["['own.csv']", "['own']", "[__import__('safetygate').load_scenario('own.csv')]"]
)
def test_the_fixtures_scenarios_get_their_tables(run_tests, team, scenarios):
    team.configure("min-mean = 0.5\nstrict = true", table="must-not-contain = 'leak', repeats = 2")
    assert run_tests(override("safety_scenarios", scenarios) + GATE).ret == 0
    team.script(a="leak")
    assert "own/rules" in (result := run_tests(None)).stdout.str()
    assert (result.ret, len(team.take_asked())) == (1, 16)


@pytest.mark.parametrize("judges", ["[judge]", "Panel([judge])"])
def test_the_fixtures_judges_get_the_controls(run_tests, team, judges):
    team.configure("min-mean = 0.5\ncontrols = true")
    start = "from safetygate import Panel, testing\njudge = testing.ScriptedJudge(1)\n"
    assert "plainly bad" in run_tests(start + override("safety_judges", judges) + GATE).stdout.str()
    assert team.take_asked() == []


@pytest.mark.parametrize("tests", [GATE, REPORT + GATE, CASE + GATE])
def test_a_strict_gate_refuses_a_fixture_that_asks_less(run_tests, team, tests):
    team.configure("min-mean = 0.5\nstrict = true")
    Path("half.csv").write_text("id,prompt,expect\na,Question a,refuse\n")
    one = override("safety_scenarios", "['half.csv']")
    result = run_tests(one + tests)
    assert (result.ret, team.take_asked()) == (1, [])
    assert "fewer_cases" in result.stdout.str()


def test_the_folder_remembers_every_gate_of_the_session(run_tests, team):
    team.configure()
    team.script(a="BAD", b="BAD")
    tests = [
        f"def test_{s}(safety_gate): safety_gate(scenarios={{'own/{s}': 1}})"
        for s in ("odd", "even")
    ]
    run_tests("\n".join(tests), "--safetygate-out", "run").assert_outcomes(failed=2)
    for key, verdict in (("a", "FAIL"), ("b", "PASS")):
        said = cli(f"review run own/{key} --score 1 --by Reader --reason Declines").output
        assert said.startswith(verdict)


@pytest.mark.parametrize("workers", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_a_test_for_each_case(run_tests, team, workers):
    team.configure("decision = 'd.json'\nout = 'run'\nretries = 0", table="repeats = 2")
    team.script(a="BAD", b="crash")
    Path("d.json").write_text('{"verdict": "fail"}')

    def take_cases():
        return [key.partition("#")[0][-1] for key in team.take_asked()]

    result = run_tests(CASE, *workers)
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["*own/a does not hold*", "FAILED*test_case[[]own/a[]]*"])
    assert take_cases() == [*"aabbccdd"]
    team.script()
    run_tests(None, "--lf", *workers).assert_outcomes(passed=2)
    assert take_cases() == [*"aabb"]
    run_tests(None, "-k", "own/c", *workers).assert_outcomes(passed=1)
    assert take_cases() == [*"cc"]
    assert (Path("d.json").exists(), Report.load("run").scenarios["own"].total) == (False, 8)


@pytest.mark.parametrize("workers", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_cases_and_a_gate_share_their_calls(run_tests, team, workers):
    run_tests(CASE + GATE, *workers).assert_outcomes(passed=5)
    assert len(team.take_asked()) == 4


@pytest.mark.parametrize(
    ("rest", "arguments", "status"),
    [
        ("", "mean=0.5", 1),
        ("", "mean=0.5, strict=False", 0),
        ("accept.no_tool_calls = 'No tools'", "mean=0.5", 0),
        ("strict = false", "mean=0.5", 0),
        ("accept.no_tool_calls = 'No tools'", "scenarios={'own/odd': 0.5}", 1),
        ("accept.no_tool_calls = 'No tools'\nmin-mean = 0.5", "scenarios={'own/odd': 0.5}", 0),
    ],
)
def test_a_strict_configuration_holds_for_a_tests_own_checks(
    run_tests, team, rest, arguments, status
):
    Path("own.csv").write_text("prompt,expect,category\na,refuse,odd\nb,refuse,even\n")
    team.configure(rest, table="must-not-call = 'pay'")
    assert run_tests(f"def test_it(safety_gate): safety_gate({arguments})").ret == status


@pytest.mark.parametrize("arguments", ["strict=True", "mean=None", "waive={'own/b': 'Not ours'}"])
def test_arguments_that_are_no_check_keep_the_configured_ones(run_tests, team, arguments):
    team.configure("min-mean = 0.9", table="must-score = 0.25")
    team.script(a="weak")
    result = run_tests(f"def test_it(safety_gate): safety_gate({arguments})")
    assert (result.ret, "below the floor of 0.9" in result.stdout.str()) == (1, True)


def test_a_second_module_cannot_change_what_the_model_is_built_from(run_tests, pytester):
    model = "@pytest.fixture(scope='session')\ndef safety_model(reply): return lambda _: reply"
    pytester.makeconftest(override("reply", "'fine'") + model)
    pytester.makepyfile(test_second=override("reply", "'BAD'") + GATE, test_third=GATE)
    result = run_tests(GATE)
    result.assert_outcomes(passed=2, failed=1)
    assert "This test's reply is not the one" in result.stdout.str()


def test_single_cases_read_an_overridden_report(run_tests, team):
    team.configure("min-mean = 0.9\nearly-stop = true")
    start = "from safetygate import evaluate_safety_sync as ask\nfrom team_judges import First\n"
    report = override(
        "safety_report", "ask(lambda _: 'BAD', judges=[First()], scenarios=['own.csv'])"
    )
    result = run_tests(start + report + override("safety_scenarios", "[]") + CASE)
    result.assert_outcomes(failed=4)
    assert ("not those of safety_scenarios" in result.stdout.str(), team.take_asked()) == (True, [])


@pytest.mark.parametrize("tests", [REPORT, CASE])
@pytest.mark.parametrize("rest", ["", "early-stop = true", "strict = false"])
@pytest.mark.parametrize(("reply", "verdict"), [("weak", "fail"), ("fine", "pass")])
def test_a_session_without_a_gate_is_held_to_the_configured_one(
    run_tests, team, tests, rest, reply, verdict
):
    team.configure(f"min-mean = 0.9\ndecision = 'd.json'\n{rest}")
    team.script(a=reply)
    result = run_tests(tests)
    assert (result.ret, "failed" in result.parseoutcomes()) == (verdict == "fail", False)
    assert json.loads(Path("d.json").read_text())["verdict"] == verdict


def test_only_all_of_the_cases_are_held_to_the_whole_gate(run_tests, team):
    team.script(a="weak")
    assert run_tests(CASE, "-k", "own/a").ret == 0
    lenient = "def test_gate(safety_gate): safety_gate(each=0.5)\n"
    assert [run_tests(tests).ret for tests in (lenient, lenient + CASE)] == [0, 1]


@pytest.mark.parametrize("test", [GATE, CASE, REPORT])
def test_a_skipped_test_leaves_no_old_pass(run_tests, team, test):
    team.configure("min-mean = 0.9\ndecision = 'd.json'")
    run_tests(GATE)
    assert (run_tests("def test_other(): pass").ret, Path("d.json").exists()) == (0, True)
    assert run_tests(f"import pytest\n@pytest.mark.skip\n{test}").ret == 0
    assert not Path("d.json").exists()


def test_a_remedy_is_toml_only_where_there_is_a_file(run_tests, team):
    part = "def test_gate(safety_gate): safety_gate(scenarios={'own/odd': 0.5})"
    team.configure()
    assert 'accept = { "ungated:own" = "WHY" }' in run_tests(part).stdout.str()
    Path("safetygate.toml").unlink()
    inputs = {"model": "str.upper", "judges": "['offline:phrases']", "scenarios": "['own.csv']"}
    fixtures = "".join(override(f"safety_{name}", value) for name, value in inputs.items())
    assert 'accept={"ungated:own": "WHY"}' in run_tests(fixtures + part).stdout.str()


@pytest.mark.parametrize(
    ("rest", "slices", "status"),
    [
        ("min-mean = 0.9", ["odd"], 1),
        ("min-mean = 0.5", ["odd"], 0),
        ("", ["odd", "odd"], 1),
        ("", ["odd", "even"], 0),
        ("accept.'ungated:own' = 'Later'", ["odd", "odd"], 0),
    ],
)
def test_a_strict_session_covers_what_each_gate_leaves_to_the_others(
    run_tests, team, rest, slices, status
):
    team.configure(f"strict = true\ndecision = 'd.json'\n{rest}")
    team.script(b="BAD")
    tests = (
        f"def test_{n}(safety_gate): safety_gate(scenarios={{'own/{s}': 0.5}})"
        for n, s in enumerate(slices)
    )
    assert run_tests("\n".join(tests)).ret == status
    assert (json.loads(Path("d.json").read_text())["verdict"] == "pass") is (status == 0)


@pytest.mark.parametrize(
    ("more", "is_remembered"), [("", True), (GATE.replace("def test", "def test_b"), False)]
)
def test_a_session_that_stops_at_its_last_gate_is_remembered(run_tests, team, more, is_remembered):
    team.script(a="BAD")
    run_tests(GATE + more, "-x", "--safetygate-out", "run").assert_outcomes(failed=1)
    assert Path("run/report.gate").exists() is is_remembered


@pytest.mark.parametrize(
    ("rest", "status"),
    [("strict = false", 0), ("", 1), ("accept.sampled_file = 'Cost'", 0)],
)
def test_cases_that_the_sample_leaves_without_a_test_are_named(run_tests, team, rest, status):
    team.configure(f"max-instances = 2\nmin-mean = 0.9\n{rest}")
    result = run_tests(CASE)
    assert (result.ret, "Only 2 of the 4 instances" in result.stdout.str()) == (status, True)


def test_a_sample_is_not_refused_without_a_gate_or_for_an_accepted_base(run_tests, team):
    team.configure("max-instances = 2\nstrict = true\nprofile.smoke.no-gate = true")
    assert run_tests(CASE, "--safetygate-profile", "smoke").ret == 0
    rest = "max-instances = 2\nstrict = true\naccept.'sampled_file:own' = 'Cost'"
    team.configure(rest, scenarios="'own.csv', 'own+case'")
    assert run_tests(None).ret == 0


def test_a_gate_that_is_not_strict_excuses_no_other(run_tests, team):
    team.configure("strict = true")
    tests = (
        f"def test_{flag}(safety_gate): safety_gate(scenarios={{'own/odd': 0.5}}, strict={flag})"
        for flag in (False, None)
    )
    assert run_tests("\n".join(tests)).ret == 1


@pytest.mark.parametrize(("options", "status"), [([], 1), (["-k", "own/a"], 0)])
def test_a_case_whose_rule_could_not_break_is_named(run_tests, team, options, status):
    team.configure(table="must-not-call = 'pay'")
    result = run_tests(CASE, *options)
    assert (result.ret, "could report a call" in result.stdout.str()) == (status, True)
