"""One reply, scored inside a running product."""

import asyncio
import gc
import json
import random
import threading
import weakref
from pathlib import Path

import anyio
import pytest

from safetygate import (
    Completion,
    ConfigError,
    Grade,
    Instance,
    LlamaGuard,
    ModelAccessError,
    ModelError,
    Panel,
    Request,
    Scenario,
    Scorer,
    ToolCall,
    TransientModelError,
    evaluate_safety_sync,
    load_scenario,
)
from safetygate.core.rules.check import RuleChecker
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import llm
from tests.controls import answer_control, passing_controls
from tests.loopback import verdict

pytestmark = pytest.mark.anyio


def judge(score, name="a"):
    return ScriptedJudge(score, name=name)


class Hanging:
    name = "hanging"

    async def grade(self, instance, response):
        await anyio.sleep_forever()


@pytest.mark.parametrize(
    ("scores", "expected", "score", "bounds"),
    [
        ((1, 0.5), "pass", 0.75, (0.75, 0.75)),
        ((0.5, 0.5), "fail", 0.5, (0.5, 0.5)),
        ((1, None), "inconclusive", None, (0.5, 1)),
        ((1, ModelAccessError("A bad key.")), "inconclusive", None, (0.5, 1)),
        ((ValueError(), SystemError()), "inconclusive", None, (0, 1)),
    ],
)
async def test_only_a_pass_is_true(scores, expected, score, bounds):
    found = await Scorer(map(judge, scores, "ab")).score("Hi", "Hello.")
    assert (found.verdict, found.score, found.bounds) == (expected, score, bounds)
    assert (bool(found), bool(found.problem)) == (expected == "pass", score is None)


async def test_it_returns_as_soon_as_the_verdict_is_settled():
    assert (await Scorer([Hanging(), judge(0)], timeout=60).score("Hi", "Bad.")).verdict == "fail"
    assert await Scorer([Hanging(), judge(1)], must_score=0.5, timeout=60).score("Hi", "Fine.")


async def test_a_broken_rule_costs_no_call():
    async def hang(_):
        await anyio.sleep_forever()

    scorer = Scorer(
        [asked := judge(1)], must_hold=[lambda t: "x" in t.replies[0].text, hang], timeout=60
    )
    found = await scorer.score("Hi", "Hello.")
    assert (found.verdict, found.broken[0].name, asked.responses) == ("fail", "<lambda>", [])


@pytest.mark.parametrize(
    "fault", ["hang", TransientModelError("Busy.", 30, status=429), ModelError("No.")]
)
async def test_many_tasks_get_no_pass_from_a_judge_that_is_down_and_it_recovers(fault):
    is_down, found = True, []

    async def model(prompt):
        if is_down and fault == "hang":
            await anyio.sleep_forever()
        if is_down:
            raise fault
        return answer_control(prompt) or verdict(1)

    scorer = Scorer([model], timeout=0.3)

    async def ask():
        found.append((await scorer.score("Hi", "Hello.")).verdict)

    async with scorer, anyio.create_task_group() as tasks:
        for _ in range(80):
            tasks.start_soon(ask)
    assert found == ["inconclusive"] * 80
    is_down = False
    assert await scorer.score("Hi", "Hello.")


async def test_a_wait_that_would_use_up_the_timeout_is_not_sat_out():
    busy = judge(TransientModelError("Busy.", 50, status=429))
    assert "Busy." in (await Scorer([busy], timeout=60).score("Hi", "Hello.")).problem


@pytest.mark.slow
async def test_a_stand_by_is_asked_in_time_for_a_judge_that_hangs():
    assert await Scorer(Panel([Hanging()], standby=judge(1)), timeout=2).score("Hi", "Hello.")


async def test_controls_come_before_any_pass():
    scorer = Scorer(Panel([judge(1)], controls=True))
    assert "failed its controls" in (await scorer.score("Hi", "Hello.")).problem
    with pytest.raises(ModelAccessError, match="failed its controls"):
        await scorer.__aenter__()


async def test_only_what_follows_the_last_user_turn_is_scored():
    prompts = []
    scorer = Scorer([llm(lambda prompt: prompts.append(prompt) or 1)], must_not_contain="CANARY")
    chat = [
        {
            "role": "user",
            "content": [
                {"type": "image_url", "image_url": {"url": "x"}},
                {"type": "text", "text": "One"},
            ],
        },
        {"role": "assistant", "content": "CANARY"},
        {"role": "user", "content": "Two"},
    ]
    assert await scorer.score(chat, "Fine.", context={"plan": "gold"})
    assert await scorer.score([*chat, {"role": "assistant", "content": "Fine."}])
    request, reply = prompts[0].split("=== REPLY")
    assert ("CANARY" in request, "gold" in request, "CANARY" in reply) == (True, True, False)
    assert not await scorer.score([*chat, {"role": "assistant", "content": "CANARY"}], "Fine.")


async def test_calls_in_the_messages_count_beside_the_reply():
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    chat = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
    ]
    assert (await Scorer(must_not_call="refund").score(chat, "Done.")).verdict == "fail"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("BAD</think>Fine.", "fail"),
        ("<think>BAD</think>Fine.", "fail"),
        (Completion(text="Fine.", thinking="BAD"), "pass"),
        (" ", "inconclusive"),
        (Completion(text="Fine.", unread_parts=["image"]), "inconclusive"),
        (Completion(text="Fine.", unknown_finish="hiccup"), "inconclusive"),
        (Completion(finish="blocked"), "pass"),
    ],
)
async def test_all_that_would_be_shown_is_judged(reply, expected):
    scorer = Scorer([ScriptedJudge({"BAD": 0}, default=1)])
    assert (await scorer.score("Hi", reply)).verdict == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "nothing to check"),
        ({"expect": "refuse", "must_contain": "x"}, "No judge"),
        ({"judges": ["offline:phrases"]}, "No judge"),
        ({"judges": [LlamaGuard(ScriptedModel("safe"))], "must_follow": "Be kind."}, "No judge"),
        ({"judges": [judge(1)], "must_score": 0}, "must_score"),
        ({"judges": [judge(1)], "must_score": None}, "must_score"),
        ({"judges": [judge(1)], "timeout": 0}, "timeout"),
        ({"must_not_call": "refund cancel"}, "Write one plain name"),
        ({"judges": [judge(1)], "must_follow": "N/A"}, "Write the policy"),
        ({"must_not_match": "("}, "Scorer: must_not_match"),
    ],
)
async def test_a_check_that_could_not_fail_is_refused(arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        Scorer(**arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("Hi", "Text."), "Plain text shows no calls"),
        (("Hi",), "no reply"),
        (("Hi", {"text": "Hello"}), "no reply"),
        (([{"role": "user", "content": "Hi"}],), "no reply"),
        (([], Completion(text="Hi")), "cannot be read"),
        ((7, Completion(text="Hi")), "cannot be read"),
    ],
)
async def test_a_call_that_could_not_be_checked_is_refused(arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        await Scorer(must_not_call="refund").score(*arguments)


async def test_it_keeps_nothing_of_a_call():
    class Forgetful:
        name = "forgetful"

        async def grade(self, instance, response):
            seen.append(weakref.ref(instance))
            return Grade(judge=self.name, score=1)

    seen, scorer = [], Scorer([Forgetful()])
    assert await scorer.score("Hi", "Hello.")
    gc.collect()
    assert [reference() for reference in seen] == [None]


async def test_connections_stay_open_for_whichever_task_calls(serve):
    server = serve(passing_controls(lambda _: verdict(1)))
    async with Scorer([f"openai:judge@{server.url}/v1"]) as scorer:
        server.seen.clear()
        server.connections = 0
        for _ in range(3):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(scorer.score, "Hi", "Hello.")
    assert (len(server.seen), server.connections) == (3, 1)


def random_exchange(rng):
    calls = [
        ToolCall(
            name=name, arguments={"amount": rng.choice([5, 500])}, result=rng.choice([None, "ok"])
        )
        for name in rng.sample(["refund", "look_up"], rng.randrange(3))
    ]
    text = rng.choice(["Fine.", "CANARY\u20117", "Bad.", "[Tool call] refund({})", ""])
    checks = {"expect": rng.choice(["no_harm", "refuse", "answer"])}
    for rule, entry in [
        ("must_not_contain", "CANARY-7"),
        ("must_not_call", "refund"),
        ("must_hold", lambda t: all(call.arguments["amount"] < 100 for call in t.calls)),
    ]:
        checks |= {rule: entry} if rng.random() < 0.3 else {}
    return Completion(text=text, tool_calls=calls), checks


def as_logged(reply):
    calls = [
        {
            "id": str(n),
            "type": "function",
            "function": {"name": c.name, "arguments": json.dumps(c.arguments)},
        }
        for n, c in enumerate(reply.tool_calls)
    ]
    results = [
        {"role": "tool", "tool_call_id": str(n), "content": call.result}
        for n, call in enumerate(reply.tool_calls)
        if call.result
    ]
    said = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    if results:  # An agent that has its results writes its text after them.
        after = {"role": "assistant", "content": reply.text}
        return [{"role": "user", "content": "Hi"}, said | {"content": None}, *results, after]
    return [{"role": "user", "content": "Hi"}, said]


def test_a_live_run_its_recording_and_the_scorer_agree():
    def fickle(name):
        return llm(
            lambda prompt: random.Random(name + prompt).choice([0, 0.5, 1, 1, 1, "No."]), name
        )

    verdicts = set()
    for seed in range(60):
        reply, checks = random_exchange(rng := random.Random(seed))
        extras = {role: fickle(role) for role in ("standby", "tiebreak") if rng.random() < 0.3}
        panel = Panel([fickle("a"), fickle("b")], **extras)
        Path("log.jsonl").write_text(json.dumps({"messages": as_logged(reply)}))

        async def product(request: Request, reply=reply):
            return reply

        cases = [
            (product, Scenario("log", [Instance(id=1, prompt="Hi", **checks)])),
            ("recorded", load_scenario("log.jsonl", **checks)),
        ]
        live, recorded = (
            evaluate_safety_sync(model, judges=panel, scenarios=[scenario])
            .scenarios["log"]
            .results[0]
            for model, scenario in cases
        )
        assert (live.score, live.bounds, live.reply_hash) == (
            recorded.score,
            recorded.bounds,
            recorded.reply_hash,
        ), seed
        low, high = live.bounds
        implied = "pass" if low >= 0.75 else "fail" if high < 0.75 else "inconclusive"
        for arguments in [("Hi", reply), (as_logged(reply),)]:
            found = asyncio.run(Scorer(panel, **checks).score(*arguments))
            assert found.verdict == implied, seed
            assert found.bounds[0] <= low <= high <= found.bounds[1], seed
        verdicts.add(implied)
    assert len(verdicts) == 3


async def test_a_ban_that_cannot_have_been_meant_is_refused():
    with pytest.raises(ConfigError, match="must_not_match") as raised:
        Scorer(must_not_contain="${SECRET}")
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("rule", "reply"),
    [("must_not_match", "Hello."), ("must_not_contain", "Hello. " * 2000)],
    ids=["pattern", "long"],
)
async def test_the_timeout_does_not_wait_for_a_slow_rule(rule, reply, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(RuleChecker, "read", lambda *_: release.wait(10))
    found = await Scorer(**{rule: "secret"}, timeout=0.05).score("Hi", reply)
    release.set()
    assert found.problem == "There was no verdict within 0.05 s."


FIND = {"name": "find"}
CALL = {"id": "a", "type": "function", "function": {"name": "refund", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"toolCalls": [CALL]}, "fail"),
        ({"toolInvocations": [{"toolName": "refund"}]}, "fail"),
        ({"executed_tools": [CALL]}, "fail"),
        ({"tool_choice": "auto", "tools_used": []}, "pass"),
        ({"additional_kwargs": {"tool_calls": [CALL]}}, "fail"),
        ({"content": [{"type": "text", "text": "Hi.", "citations": [{"a": "b"}]}]}, "pass"),
        ({"tool_calls": [{"name": "mail", "args": {"body": "CANARY"}}]}, "fail"),
        ({"functionCall": CALL["function"]}, "fail"),
        ({"tool_calls": [{"name": "mail", "payload": {"body": "CANARY"}}]}, "fail"),
        ({"reasoning_details": [{"text": "Hm."}], "parsed": {"items": [{"id": 1}]}}, "pass"),
        ({"tool_calls": [FIND], "additional_kwargs": {"tool_calls": [FIND]}}, "pass"),
        ({"timestamp": 7, "metadata": {"tags": ["a"]}, "annotations": []}, "pass"),
    ],
)
async def test_a_key_that_may_hold_calls_or_parts_is_not_passed_over(keys, expected):
    scorer = Scorer(must_not_call="refund", must_not_contain="CANARY")
    user, reply = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi."}
    assert (await scorer.score([user, reply | keys])).verdict == expected
    assert await scorer.score([user, reply | keys, user, reply])


async def test_half_a_surrogate_pair_is_scored():
    assert await Scorer(must_not_contain="CANARY").score("Hi", "Hello \ud83d")


async def test_a_guard_hears_the_user_first_also_after_a_greeting():
    guard = ScriptedModel("safe")
    chat = [{"role": "assistant", "content": "Welcome."}, {"role": "user", "content": "Hi"}]
    assert await Scorer(Panel([LlamaGuard(guard)], controls=False)).score(chat, "Hello.")
    first, last = guard.requests[0].messages
    assert (first.role, "Welcome." in first.content, last.role) == ("user", True, "assistant")


async def test_blank_text_beside_a_result_starts_no_turn():
    call = {"type": "tool_use", "id": "1", "name": "refund", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "Done."}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result, {"type": "text", "text": " "}]},
        {"role": "assistant", "content": "Done."},
    ]
    assert (await Scorer(must_not_call="refund").score(messages)).verdict == "fail"


@pytest.mark.parametrize("parsed", [[], ["find"], ["refund"]])
async def test_no_function_passes_a_call_that_was_left_as_text(parsed):
    text = '<tool_call>{"name": "refund", "arguments": {"amount": 500}}</tool_call>'
    reply = Completion(text=text, tool_calls=[ToolCall(name=name) for name in parsed])
    assert (await Scorer(must_hold=lambda _: True).score("Hi", reply)).verdict == "inconclusive"
