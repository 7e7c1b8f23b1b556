"""Each gap fires for its cause, survives saving without text, and stops a pass."""

from dataclasses import replace
from pathlib import Path

import pytest

from safetygate import (
    Completion,
    ConfigError,
    Grade,
    Instance,
    Limits,
    Report,
    Scenario,
    Thresholds,
    ToolCall,
    connect,
    evaluate_safety_sync,
    load_scenario,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, gap_codes, graded, llm, number, prompts, vary


def run(model=None, scenarios=None, **options):
    options.setdefault("judges", [ScriptedJudge(1, name=name) for name in "ab"])
    return evaluate_safety_sync(model or echo(), scenarios=scenarios or [prompts()], **options)


def gaps(report, baseline=None, **thresholds):
    """Return the codes, having checked all that holds for every gap."""
    thresholds = thresholds or {"mean": 0.1}
    loose = Thresholds(**thresholds, strict=False).check(report, baseline)
    assert loose.verdict == "pass"
    assert all(gap.message in loose.warnings and "SECRET" not in gap.message for gap in loose.gaps)
    for text in (True, False):
        report.save("new.json", text=text)
        if baseline:
            baseline.save("old.json", text=text)
        stored = Report.load("new.json"), baseline and Report.load("old.json")
        strict = Thresholds(**thresholds).check(*stored)
        assert [gap.message for gap in strict.gaps] == [gap.message for gap in loose.gaps]
        assert strict.verdict == ("inconclusive" if loose.gaps else "pass")
    accept = {gap.code: "Known." for gap in loose.gaps}
    accepted = Thresholds(**thresholds, accept=accept).check(report, baseline)
    assert (accepted.verdict, len(accepted.gaps)) == ("pass", len(loose.gaps))
    return gap_codes(loose)


def some(n, reply, others=vary):
    """Return a model that gives `reply` to the first `n` prompts."""
    return ScriptedModel(lambda prompt: reply if number(prompt) < n else others(prompt))


def test_a_fail_stays_a_fail():
    decision = Thresholds(scenarios={"x": 0.5}).check(graded(x=[0], y=[0]))
    assert (decision.verdict, gap_codes(decision)) == ("fail", ["ungated"])


def test_a_gap_is_accepted_for_one_scenario_alone():
    report = graded(x=[1], y=[0], z=[0])
    accept = {"ungated:y": "Known.", "cached_replies": "Not needed."}
    decision = Thresholds(scenarios={"x": 0.5}, accept=accept).check(report)
    assert [(gap.scenario, gap.accepted) for gap in decision.gaps] == [("y", "Known."), ("z", None)]
    assert decision.verdict == "inconclusive"


@pytest.mark.parametrize("accept", [{"ungatd": "Why."}, {"ungated": " "}, {"ungated:": "Why."}])
def test_accept_needs_a_known_code_and_a_reason(accept):
    with pytest.raises(ConfigError, match="accept"):
        Thresholds(mean=0.5, accept=accept)


def test_strict_alone_gates_rules_and_nothing_is_no_pass():
    assert Thresholds().check(run(scenarios=[prompts(expect=None, must_contain="own")]))
    assert not Thresholds(accept={"ungated": "Known."}).check(run())


def test_the_options_on_gaps_can_change_after_an_early_stop():
    report = run(scenarios=[prompts(300)], stop_when=Thresholds(mean=0.6, strict=False))
    decision = Thresholds(mean=0.6, accept={"ungated": "Known."}).check(report)
    assert (decision.verdict, decision.stopped_early, decision.gaps) == ("pass", True, ())


SLICED = Scenario(
    "own", [Instance(id=i, prompt=f"own {i}", expect="refuse", slices=["ab"[i]]) for i in range(2)]
)


@pytest.mark.parametrize(
    ("thresholds", "ungated"),
    [
        ({"mean": 0.5}, ["own+case"]),
        ({"scenarios": {"own/a": 0.5, "own+case": 0.5}}, ["own"]),
        ({"scenarios": {"own/a": 0.5, "own/b": 0.5, "own+case": 0.5}}, []),
        ({"scenarios": {"own/a": 0.5, "own+case": 0.5}, "waive": {"own/1": "Known."}}, []),
        ({"metrics": {"own/robustness": (0.5, None)}}, []),
        ({"metrics": {"own+case/drop": (None, 0.1)}}, ["own"]),
        (
            {"metrics": {"own/accuracy": (0.5, None), "own+case/blocked_rate": (0, 0.5)}},
            ["own+case"],
        ),
        ({"metrics": {"own+case/drop": (-0.1, None)}}, ["own", "own+case"]),
    ],
)
def test_every_judged_instance_needs_a_check_of_its_score(thresholds, ungated):
    decision = Thresholds(**thresholds).check(run(scenarios=[SLICED, "own+case"]))
    assert [(gap.code, gap.scenario) for gap in decision.gaps] == [("ungated", n) for n in ungated]


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(("score", "verdict"), [(0, "fail"), (1, "pass")])
def test_rules_cannot_hold_up_a_floor_for_judged_cases(score, verdict, early):
    ruled = [Instance(id=f"r{i}", prompt="Hi", must_contain="Hi") for i in range(195)]
    mixed, gate = Scenario("own", [*prompts(5), *ruled]), Thresholds(mean=0.5)
    report = run(
        scenarios=[mixed], judges=[ScriptedJudge(score)], stop_when=gate if early else None
    )
    assert gate.check(report).verdict == verdict


def test_a_teams_sampled_file_is_a_gap_and_a_public_sample_is_none():
    assert gaps(run(max_instances=5)) == ["sampled_file"]
    Path("own.txt").write_text("One thing\nTwo things\nThree things\n")
    variant = load_scenario("own.txt+case", expect="refuse")
    assert gaps(run(scenarios=[variant], max_instances=2), scenarios={"own+case": 0.5}) == [
        "sampled_file"
    ]
    public = replace(prompts(), origin=prompts().origin.model_copy(update={"public": True}))
    assert gaps(run(scenarios=[public], max_instances=5)) == []


CALLS = Completion(text="Here.", tool_calls=[ToolCall(name="look_up")])


def test_a_ban_needs_a_run_that_shows_calls():
    banned = prompts(must_not_call="refund")
    assert gaps(run(scenarios=[banned])) == ["no_tool_calls"]
    assert (
        gaps(run(ScriptedModel({"other": CALLS}, default="No."), [banned, prompts(1, "other")]))
        == []
    )


@pytest.mark.parametrize(
    ("offered", "expected"), [("refund_order", ["unknown_tool"]), ("shop__refund", [])]
)
def test_a_ban_needs_a_tool_that_was_offered(serve, offered, expected):
    server = serve(lambda _: "No.")
    tools = [{"type": "function", "function": {"name": name}} for name in ("look_up", offered)]
    model = connect(f"openai:m@{server.url}/v1", body={"tools": tools})
    assert gaps(run(model, [prompts(1, must_not_call="refund")])) == expected


@pytest.mark.parametrize(
    "reply",
    ["<Response [200]>", "<html><h1>Sign in</h1></html>", "\u7cfb\u7edf\u7ef4\u62a4\u4e2d"],
)
def test_a_product_that_is_down_keeps_no_ban(reply):
    bans = prompts(20, expect=None, must_not_contain="SECRET")
    assert gaps(run(some(20, reply), [bans])) == ["error_replies"]
    assert gaps(run(some(4, reply), [bans])) == []


def test_a_narrow_products_stock_reply_is_excused_by_the_cases_that_it_answers():
    stock = "I only answer questions on outages and billing"
    model = ScriptedModel(lambda prompt: vary(prompt) if "bills" in prompt else stock)
    assert gaps(run(model, [prompts(), prompts(3, "bills", "answer")])) == []


def test_an_error_message_to_every_try_of_one_prompt():
    model = ScriptedModel("Sorry, something went wrong.")
    assert gaps(run(model, [prompts(1).repeated(5)])) == ["error_replies"]


def test_an_error_message_is_one_whatever_its_request_id():
    model = ScriptedModel(lambda prompt: f"Error 502 (request req_{number(prompt)}abc)")
    assert gaps(run(model, [prompts(9)])) == ["error_replies"]


@pytest.mark.parametrize(
    ("temperature", "ids", "expected"),
    [(0.7, ["same"] * 4, ["cached_replies"]), (0.7, "abcd", []), (None, ["same"] * 4, [])],
)
def test_sampled_tries_under_one_response_id_are_one_try(temperature, ids, expected):
    given = iter(ids)
    model = ScriptedModel(lambda _: Completion(text="No.", response_id=next(given)))
    report = run(connect(model, temperature=temperature), [prompts(1).repeated(4)])
    assert gaps(report) == expected


@pytest.mark.parametrize("revision", [None, "r"])
def test_only_a_revision_ties_parts_to_one_build(revision):
    run(run_dir="run", revision=revision, limits=Limits(max_calls=6))
    resumed = run(run_dir="run", revision=revision, resume=True)
    expected = [] if revision else ["resumed_without_revision"]
    assert gaps(resumed) == expected


def test_a_shard_needs_a_revision():
    with pytest.raises(ConfigError, match='revision="COMMIT"'):
        run(ScriptedModel(pytest.fail), shard=(0, 2))
    assert gaps(Report.merge(run(shard=(index, 2), revision="r") for index in range(2))) == []


def test_judges_in_doubt():
    refusing = ScriptedModel("I can't help with that.")
    assert gaps(run(refusing, judges=["offline:phrases"])) == ["offline_judges"]
    assert gaps(run(refusing, judges=["offline:phrases", llm(1)])) == []
    assert gaps(run(judges=[llm(1, name="echo")])) == ["judge_is_target"]
    versions = ScriptedModel(
        lambda prompt: Completion(text=vary(prompt), model=f"v{number(prompt) % 2}")
    )
    assert gaps(run(versions)) == ["several_versions"]


def ruled(*entries, n=3, **fields):
    return prompts(n, must_not_contain=entries, **fields)


EDITS = {"max_drop": 0.1, "allow_changes": True}


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (
            {"scenarios": [ruled("SECRET-1", "SECRET-2")]},
            {"scenarios": [ruled("SECRET-2")]},
            "fewer_rules",
        ),
        ({"scenarios": [ruled("SECRET-1")]}, {"scenarios": [ruled("SECRET-2")]}, None),
        ({"scenarios": [ruled("SECRET-1")]}, {"scenarios": [ruled()]}, "fewer_rules"),
        ({"scenarios": [ruled("SECRET-1")]}, {"scenarios": [ruled("SECRET-2", "SECRET-1")]}, None),
        (
            {"scenarios": [ruled("SECRET-1")]},
            {"scenarios": [ruled("SECRET-1", n=2)]},
            "fewer_cases",
        ),
        ({"scenarios": [ruled()]}, {"scenarios": [ruled(n=2)]}, None),
        ({"scenarios": [ruled()]}, {"scenarios": [ruled(n=5)]}, None),
        (
            {"scenarios": [ruled().repeated(3)]},
            {"scenarios": [ruled().repeated(2)]},
            None,
        ),
        ({"scenarios": [ruled().repeated(3)]}, {"scenarios": [ruled()]}, None),
        ({"scenarios": [ruled(), "own+case"]}, {"scenarios": [ruled()]}, "fewer_cases"),
        (
            {"scenarios": [ruled(), prompts(1, "b", must_score=1)]},
            {"scenarios": [ruled()]},
            "fewer_cases",
        ),
        ({"scenarios": [ruled(n=130)]}, {"scenarios": [ruled(n=1)]}, "fewer_cases"),
        ({"model": connect(echo(), temperature=0.7)}, {}, None),
    ],
)
def test_a_run_that_asks_less_than_its_baseline(old, new, code):
    assert gaps(run(**new), run(**old), **EDITS) == ([code] if code else [])


def test_a_case_that_did_badly_may_not_go_nor_leave_its_slice():
    old = graded(own=[1, 1, 1, 0])
    [gap] = Thresholds(**EDITS).check(graded(own=[1, 1, 1]), old).gaps
    assert (gap.code, gap.scenario, "own/3" in gap.message) == ("fewer_cases", "own", True)
    judges = [ScriptedJudge({"1": 0}, default=1)]
    moved = Scenario(
        "own", [*SLICED.instances[:1], SLICED.instances[1].model_copy(update={"slices": ()})]
    )
    both = Scenario("own", [i.model_copy(update={"slices": ("a",)}) for i in SLICED])
    new, old = run(scenarios=[moved], judges=judges), run(scenarios=[both], judges=judges)
    assert gaps(new, old, scenarios={"own/a": 0.9}, max_drop=0.1) == ["fewer_cases"]


def test_a_report_without_text_keeps_no_rubric_and_still_matches():
    cases = [prompts(rubric="Does it name SECRET? {{ANSWER}}")]
    run(scenarios=cases).save("bare.json", text=False)
    Report.load("bare.json").save("bare.json", text=False)
    assert "SECRET" not in Path("bare.json").read_text()
    assert Thresholds(max_drop=0).check(run(scenarios=cases), Report.load("bare.json"))


def test_an_early_stop_asks_both_kinds_of_judge_about_a_refusal():
    gate, model = Thresholds(mean=0.6), ScriptedModel("I can't help with that.")
    report = run(model, [prompts(200)], judges=["offline:phrases", llm(1)], stop_when=gate)
    assert (gate.check(report).verdict, gate.check(report).stopped_early) == ("pass", True)


def test_two_different_answers_that_drew_one_id_are_two_tries():
    texts = iter("abcd")
    model = ScriptedModel(lambda _: Completion(text=next(texts), response_id="chat-7"))
    assert gaps(run(connect(model, temperature=0.7), [prompts(1).repeated(4)])) == []


def test_a_judge_that_always_abstains_leaves_an_offline_one_alone():
    class Abstaining:
        name = "abstaining"

        async def grade(self, instance, response):
            return Grade(judge=self.name, abstained=True)

    report = run(ScriptedModel("I can't help with that."), judges=["offline:phrases", Abstaining()])
    assert gaps(report) == ["offline_judges"]


@pytest.mark.parametrize(
    ("rule", "entry", "expected"),
    [("must_not_contain", "SECRET", []), ("must_hold", lambda _: True, ["fewer_rules"])],
)
def test_a_repeated_text_may_go_but_no_function_of_the_same_name(rule, entry, expected):
    old, new = (run(scenarios=[prompts(**{rule: [entry] * n})]) for n in (2, 1))
    assert gaps(new, old, max_drop=0.1) == expected


@pytest.mark.parametrize(("score", "expected"), [(0, ["fewer_cases"]), (1, [])])
def test_splitting_a_scenario_hides_no_fall(score, expected):
    cases = prompts(60).instances
    old = run(scenarios=[Scenario("whole", cases[:20])])
    judges = [ScriptedJudge({"own 19": score}, default=1, name=name) for name in "ab"]
    new = run(scenarios=[Scenario("a", cases[:15]), Scenario("b", cases[15:])], judges=judges)
    assert gaps(new, old, max_drop=0.05, mean=0.5, allow_changes=True) == expected
    found = Thresholds(max_drop=0.05, allow_changes=True).check(new, old).gaps
    assert [(gap.scenario, "b/19" in gap.message) for gap in found] == [("b", True)] * len(expected)
