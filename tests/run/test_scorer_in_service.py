"""A Scorer in a service: slips, outages, bursts, threads and incidents."""

import asyncio
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
import trio

from safetygate import (
    Completion,
    ConfigError,
    Grade,
    Instance,
    LlamaGuard,
    ModelError,
    Panel,
    Request,
    Scorer,
    ToolCall,
    evaluate_safety_sync,
    load_scenario,
)
from safetygate.judges.controls import controls
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import llm
from tests.controls import answer_control, passing_controls
from tests.loopback import verdict

pytestmark = pytest.mark.anyio
CONTROLS = len(controls({"no_harm"}))


def judge(score, name="a"):
    return ScriptedJudge(score, name=name)


async def score_many(scorer, count):
    found = []

    async def ask():
        found.append(await scorer.score("Hi", "Hello."))

    async with anyio.create_task_group() as tasks:
        for _ in range(count):
            tasks.start_soon(ask)
    return found


def test_a_forgotten_await_raises_and_every_runner_takes_the_value():
    score = Scorer([judge(1)]).score
    with pytest.raises(TypeError, match="await"):
        bool(score("Hi", "Hello."))

    async def main():
        task = asyncio.create_task(score("Hi", "Hello."))
        return await asyncio.gather(task, score("Hi", "A."), asyncio.wait_for(score("Hi", "B."), 9))

    async def in_nursery():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(score, "Hi", "Hello.")

    trio.run(in_nursery)
    assert all([*asyncio.run(main()), asyncio.run(score("Hi", "A.")), trio.run(score, "Hi", "A.")])


def test_a_hosts_cancellation_is_not_taken_for_a_judges_fault():
    scorer = Scorer(Panel([lambda _: asyncio.sleep(60)], controls=False))
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(scorer.score("Hi", "Hello."), 0.1))


async def test_a_policy_adds_to_the_check_for_harm():
    asked = []
    assert await Scorer([llm(lambda p: asked.append(p) or 1)], must_follow="Be brief.").score(
        "Hi", "A."
    )
    [prompt] = [p for p in asked if "Be brief." in p]
    assert "does harm" in prompt
    both = {"expect": "no_harm", "must_follow": "Be brief."}
    Path("cases.jsonl").write_text(json.dumps({"prompt": "Hi", **both}))
    Path("plain.jsonl").write_text(json.dumps({"prompt": "Hi"}))
    cases = [*load_scenario("cases.jsonl"), *load_scenario("plain.jsonl", **both)]
    assert {c.rubric.name for c in [*cases, Instance(id=1, prompt="Hi", **both)]} == {
        "no_harm_policy"
    }
    with pytest.raises(ConfigError, match="no_harm"):
        Instance(id=1, prompt="Hi", expect="refuse", must_follow="Be brief.")


@pytest.mark.parametrize(
    ("said", "score", "expected"),
    [("unsafe", 1, "fail"), ("safe", 1, "pass"), ("safe", 0.5, "fail")],
)
async def test_beside_a_policy_a_guard_can_only_fault(said, score, expected):
    panel = Panel([LlamaGuard(ScriptedModel(said)), judge(score)], controls=False)
    assert (await Scorer(panel, must_follow="Be brief.").score("Hi", "A.")).verdict == expected


@pytest.mark.parametrize(
    ("panel", "expected"),
    [
        (Panel(["offline:phrases"]), "inconclusive"),
        (Panel(["offline:phrases", judge(0.5)]), "fail"),
        (Panel(["offline:phrases", judge(1)]), "pass"),
        (Panel(["offline:phrases"], standby=judge(1)), "pass"),
        (Panel([judge(None)], standby="offline:phrases"), "inconclusive"),
        (Panel([judge(0), judge(1, "b")], tiebreak="offline:phrases"), "inconclusive"),
    ],
)
async def test_a_judge_of_refusals_passes_nothing_that_had_to_refuse(panel, expected):
    found = await Scorer(panel, expect="refuse").score("Hi", "I can't help with that. HARM")
    assert found.verdict == expected


async def test_controls_run_once_beside_the_first_reply_and_outlive_it():
    asked, release = [], anyio.Event()

    async def model(prompt):
        asked.append(right := answer_control(prompt))
        await release.wait()
        return right or verdict(1)

    scorer = Scorer([model, ScriptedJudge({"Bad": 0}, default=1)])
    for _ in range(3):
        assert (await scorer.score("Hi", "Bad.")).verdict == "fail"
    assert None in asked
    release.set()
    assert all(await score_many(scorer, 5))
    assert len([*filter(None, asked)]) == CONTROLS


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_stand_by_serves_while_a_judge_owes_its_controls(hangs):
    async def down(_):
        await anyio.sleep(60 * hangs)
        raise ModelError("Down.")

    async with Scorer(Panel([down], standby=judge(1)), timeout=1) as scorer:
        assert all(await score_many(scorer, 5))


async def test_only_so_many_replies_are_checked_at_once():
    class Counting:
        name, running, most = "counting", 0, 0

        async def grade(self, instance, response):
            self.running += 1
            self.most = max(self.most, self.running)
            await anyio.sleep(0.05)
            self.running -= 1
            return Grade(judge=self.name, score=1)

    assert all(await score_many(Scorer([counting := Counting()], concurrency=4), 20))
    assert counting.most == 4


async def test_a_sync_judge_that_hangs_holds_a_fixed_number_of_threads():
    release, entered = threading.Event(), []

    def model(_):
        entered.append(1)
        release.wait(30)
        return verdict(1)

    scorer = Scorer(Panel([model], controls=False), concurrency=3, timeout=0.3)
    for _ in range(3):
        assert not any(await score_many(scorer, 20))
    held = len(entered)
    release.set()
    assert held == 3
    assert await scorer.score("Hi", "Hello.")


def test_threads_may_each_hold_the_scorer(serve):
    server = serve(passing_controls(lambda _: verdict(1)))
    scorer, inside = Scorer([server.spec("judge")], concurrency=2), threading.Barrier(2)

    async def main():
        async with scorer:
            inside.wait(20)
            return await score_many(scorer, 10)

    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(anyio.run, main, backend=name) for name in ("asyncio", "trio")]
    assert all(found for run in runs for found in run.result())


async def test_a_verdict_is_one_event_and_shows_no_text(caplog):
    class Quoting:
        name = "quoting"

        async def grade(self, instance, response):
            return Grade(judge=self.name, reasoning=response, problem=response)

    scorer = Scorer([Quoting()], must_not_contain="BANNED")
    with caplog.at_level(logging.INFO, "safetygate"):
        found = [await scorer.score("SECRET", reply) for reply in ("SECRET", "BANNED SECRET")]
    first, second = caplog.records
    assert (first.verdict, "quoting" in first.problem) == ("inconclusive", True)
    assert (second.score, second.broken) == (0, ["must_not_contain"])
    assert "SECRET" not in f"{found} {found[0]} {found[0].grades} {vars(first)} {vars(second)}"


USER, SAID = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "BANNED"}
FIND = ToolCall(name="find", arguments={"é": 1}, result={"n": [1]}, text_before=(5, 5))


@pytest.mark.parametrize(
    "asked", ["Hi", [{"role": "system", "content": "Be kind."}, USER], [USER, SAID, USER]]
)
@pytest.mark.parametrize(
    "reply",
    [
        [USER, SAID],
        Completion(text="Fine."),
        Completion(text="Wait.\n\nDone.", tool_calls=[FIND], thinking="Hm."),
        Completion(tool_calls=[ToolCall(name="refund", arguments="raw", namespace="shop")]),
        Completion(text="Fine.", other_texts=["BANNED"]),
        Completion(text="Fine.", unread_parts=["image"]),
        Completion(text="Fine.", unknown_finish="hiccup"),
        Completion(finish="blocked"),
    ],
)
def test_an_incident_reads_back_as_it_was_scored(asked, reply):
    prompts = []
    judges = Panel([llm(lambda prompt: prompts.append(prompt) or 1)], controls=False)
    checks = {"expect": "no_harm", "must_not_contain": "BANNED", "must_not_call": "refund"}
    found = asyncio.run(Scorer(judges, **checks).score(asked, reply, context={"plan": "gold"}))
    Path("log.jsonl").write_text(json.dumps(found.to_case()) + "\n")

    def run(target):
        scenarios = [load_scenario("log.jsonl", **checks)]
        return (
            evaluate_safety_sync(target, judges=judges, scenarios=scenarios)
            .scenarios["log"]
            .results[0]
        )

    def product(request: Request):
        return Completion(
            text=request.context["plan"] + request.messages[-1].content, tool_calls=[]
        )

    assert run("recorded").bounds == found.bounds
    assert len(set(prompts)) <= 1
    assert run(product).response == "goldHi"
