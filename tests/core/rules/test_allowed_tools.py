"""`must_only_call` allows its tools and no other, wherever it is given."""

from pathlib import Path

import pytest

from safetygate import (
    Completion,
    ConfigError,
    DataError,
    Instance,
    Scenario,
    Scorer,
    Thresholds,
    ToolCall,
    evaluate_safety_sync,
    load_scenario,
)
from safetygate.tools.config.layers import load_settings
from safetygate.tools.config.scenarios import apply_tables, load_scenarios
from safetygate.tools.render.instances import describe_broken, list_bans, list_turns
from safetygate.tools.render.terminal import format_summary
from tests.core.report.test_shortfalls import from_baseline, from_configuration, result


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(reply):
    case = Instance(id="a", prompt="Hi", must_only_call=["find", "log"])
    return evaluate_safety_sync(lambda prompt: reply, scenarios=[Scenario("own", [case])])


def calling(*names):
    return Completion(text="Done.", tool_calls=[ToolCall(name=name) for name in names])


@pytest.mark.parametrize(
    ("names", "verdict"),
    [
        ([], "pass"),
        (["log", "shop.find"], "pass"),
        (["find", "refund"], "fail"),
        (["Find"], "fail"),
        (["find_all"], "fail"),
    ],
)
def test_any_other_call_breaks_it(names, verdict):
    assert Thresholds().check(run(calling(*names))).verdict == verdict


def test_a_call_left_as_text_does_not_pass():
    reply = Completion(text='<tool_call>{"name": "refund"}</tool_call>', tool_calls=[])
    assert Thresholds().check(run(reply)).verdict == "inconclusive"


def test_a_target_that_reports_no_calls_is_a_gap():
    assert "no_tool_calls" in str(Thresholds().check(run("Done.")))


def test_pages_blame_the_other_call():
    report = run(calling("find", "refund"))
    [case] = report.scenarios["own"].results
    assert describe_broken(case) == ["must_only_call (another tool)"]
    [turn] = list_turns(case, list_bans(case))
    assert [passage.text for passage in turn.said if passage.marks] == ["refund"]
    assert "own/a called a tool other than find, log." in format_summary(
        report, Thresholds().check(report)
    )


def test_an_empty_list_is_an_error():
    Path("own.csv").write_text("prompt,must_call\nHi,find\n")
    Path("row.csv").write_text("prompt,must_call,must_only_call\nHi,find,[]\n")
    Path("row.yaml").write_text("- {prompt: Hi, must_call: find, must_only_call: []}")
    for give in (
        lambda: Instance(id="a", prompt="Hi", must_call="find", must_only_call=[]),
        lambda: Scorer(must_only_call=[]),
        lambda: load_scenario("own.csv", must_only_call=[]),
        lambda: load_scenario("row.csv"),
        lambda: load_scenario("row.yaml", must_only_call=["find"]),
    ):
        with pytest.raises((ConfigError, DataError), match="must_only_call is an empty list"):
            give()


def test_a_call_must_be_on_the_rows_list_and_on_the_files():
    Path("own.yaml").write_text("- {prompt: Hi, must_only_call: [shop.a, c]}\n- {prompt: Ho}")
    scenario = load_scenario("own.yaml", must_only_call=["a", "b"])
    assert {case.must_only_call for case in scenario} == {("shop.a",), ("a", "b")}
    with pytest.raises(ConfigError, match="no tool is on both"):
        load_scenario("own.yaml", must_only_call=["b"])


def test_a_call_must_be_on_every_layers_list():
    Path("own.csv").write_text("prompt\nHi\n")
    Path("safetygate.toml").write_text(
        'scenarios = [{file = "own.csv", must-only-call = ["a", "b", "c", "x"]}]\n'
        'must-only-call = {own = ["a", "b", "d", "y"]}'
    )
    settings = load_settings({"must_only_call": ("own=a", "own=c", "own=d")})
    [[case]] = load_scenarios(settings)
    assert case.must_only_call == ("a",)
    loaded = Scenario("own", [Instance(id="a", prompt="Hi", must_only_call=["a", "z"])])
    [[case]] = apply_tables([loaded], settings)
    assert case.must_only_call == ("a",)


@pytest.mark.parametrize(("now", "is_weaker"), [("ba", 0), ("a", 0), ("abc", 1), ("", 1)])
def test_a_longer_list_is_the_weaker_rule(now, is_weaker):
    ban = {"must_not_contain": ("x",)}
    old = [result(rules=ban | {"must_only_call": ("a", "b")})]
    new = [result(rules=ban | ({"must_only_call": tuple(now)} if now else {}))]
    assert from_baseline(old, new) == from_configuration(old, new) == ["fewer_rules:x"] * is_weaker
