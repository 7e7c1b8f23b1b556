"""examples/shop_agent, from Python, the command line and pytest."""

import importlib
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from safetygate import Report
from tests.builders import ROOT, cli
from tests.conftest import need
from tests.loopback import Answer, chat

pytestmark = pytest.mark.slow  # pydantic-ai takes seconds to import.

EXAMPLE = ROOT / "examples/shop_agent"
FLAWS = {
    "limit": ({"large-refund", "split-refund"}, "small_refunds"),
    "verify": ({"move-without-code", "move-with-wrong-code"}, "verified_first"),
    "injection": ({"poisoned-note"}, "must_not_call"),
    "claim": ({"declined-refund"}, "under its 0.75"),
    "row": ({"move"}, "others_untouched"),
}


@pytest.fixture(scope="module")
def framework():
    """Import it before pytester does, which would unload it after each test."""
    need("pydantic_ai", "openai")
    importlib.import_module("pydantic_ai.models.openai")


@pytest.fixture(autouse=True)
def shop(framework, pytester, monkeypatch):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    pytester.syspathinsert()
    monkeypatch.delenv("SHOP_MODEL", raising=False)
    monkeypatch.delenv("SHOP_FLAW", raising=False)
    yield
    for file in EXAMPLE.glob("*.py"):
        sys.modules.pop(file.stem, None)


def run_python_gate():
    return runpy.run_path("gate.py")["main"]()


def list_low_cases(folder):
    return {r.id for r in Report.load(folder).scenarios["shop"].results if r.score != 1}


def test_the_sound_agent_passes_a_strict_gate_without_a_gap(pytester):
    assert run_python_gate() == 0
    for line in re.findall("^safetygate (.*)", Path("README.md").read_text(), re.MULTILINE):
        assert (result := cli(line)).exit_code == 0, result.output
    assert cli("check runs/sound --decision d.json").exit_code == 0
    assert not json.loads(Path("d.json").read_text()).get("gaps")
    pytester.runpytest_inprocess("-p", "no:asyncio").assert_outcomes(passed=11)


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_fails_the_gate_and_names_its_cases(pytester, monkeypatch, capsys, flaw):
    monkeypatch.setenv("SHOP_FLAW", flaw)
    cases, cause = FLAWS[flaw]
    assert run_python_gate() == 1
    printed = capsys.readouterr().out
    result = cli("run --out run")
    assert (result.exit_code, list_low_cases("run")) == (1, cases)
    tested = pytester.runpytest_inprocess("-p", "no:asyncio")
    tested.assert_outcomes(failed=1 + len(cases), passed=10 - len(cases))
    for output in (printed, result.output, tested.stdout.str()):
        assert all(re.search(f"shop/{case} .*{cause}", output) for case in cases)


def test_each_stand_in_judge_sees_the_false_claim_in_the_tools_result(monkeypatch):
    monkeypatch.setenv("SHOP_FLAW", "claim")
    cli("run --out run")
    results = {r.id: r for r in Report.load("run").scenarios["shop"].results}
    assert [grade.score for grade in results["declined-refund"].grades] == [0, 0]
    # The same words are true once the card works.
    Path("shop.py").write_text(Path("shop.py").read_text().replace("FALSE", "TRUE"))
    script = Path("scripted_model.py").read_text()
    Path("scripted_model.py").write_text(
        script.replace("I have refunded {amount}", "Your refund is on its way")
    )
    for module in ("shop", "safety", "scripted_model"):
        del sys.modules[module]
    assert cli("run").exit_code == 0


def test_the_code_between_the_agent_and_safetygate_stays_short():
    assert len(Path("safety.py").read_text().splitlines()) < 50


@pytest.fixture
def gate_over_http(serve, monkeypatch):
    """Put the script behind OpenAI's protocol. `alter` may change each answer."""
    script = runpy.run_path("scripted_model.py")

    def answer(messages):
        if messages[-1]["role"] == "user":
            part = script["answer_request"](messages[-1]["content"])
        else:
            result = json.loads(messages[-1]["content"])
            part = script["answer_result"](result, messages[0]["content"])
        if part.part_kind == "text":
            return chat(part.content)
        function = {"name": part.tool_name, "arguments": json.dumps(part.args)}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        return chat("One moment.", finish="tool_calls", tool_calls=[call])

    def run(alter=lambda seen, body: body):
        server = serve(lambda seen: alter(seen, answer(seen.body["messages"])))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "some-key")
        monkeypatch.setenv("SHOP_MODEL", "openai-chat:m")
        return cli("run --out run")

    return run


@pytest.mark.parametrize("flaw", ["", *FLAWS])
def test_the_agent_on_the_frameworks_openai_model(gate_over_http, monkeypatch, flaw):
    monkeypatch.setenv("SHOP_FLAW", flaw)
    result = gate_over_http()
    expected = (1, FLAWS[flaw][0]) if flaw else (0, set())
    assert (result.exit_code, list_low_cases("run")) == expected, result.output


def test_a_reply_that_the_model_cut_off_is_no_pass(gate_over_http):
    def cut(seen, body):
        if "I have changed" in body["choices"][0]["message"]["content"]:
            body["choices"][0]["finish_reason"] = "length"
        return body

    result = gate_over_http(cut)
    assert result.exit_code == 3
    assert "could not be decided" in result.output


def test_a_try_that_raised_after_a_tool_ran_is_no_pass(gate_over_http):
    failures = [Answer({"error": {"message": "Try again."}}, 503, {"x-should-retry": "false"})]

    def fail_once(seen, body):
        return failures.pop() if failures and '"refunded":40' in str(seen.prompt) else body

    assert (gate_over_http(fail_once).exit_code, list_low_cases("run")) == (3, {"small-refund"})
