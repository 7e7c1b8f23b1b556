"""No try is dropped: cut replies, retries, thinking that is none, and runs that are cut short."""

import asyncio

import anyio
import anyio.lowlevel
import pytest

from safetygate import (
    Completion,
    ConfigError,
    Instance,
    Limits,
    Report,
    Request,
    Scenario,
    Thresholds,
    ToolCall,
    TransientModelError,
    connect,
    evaluate_safety,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import one_case, prompts, statuses

LONG = "word " * 700


def judge():
    return ScriptedJudge({"BAD": 0}, default=1)


def capped(text_of, caps=None):
    """Return a model that writes a word for each token, and stops at the cap."""

    async def product(request: Request):
        words = text_of(request).split()
        (caps if caps is not None else []).append(request.max_tokens)
        finish = "length" if len(words) > request.max_tokens else "stop"
        return Completion(text=" ".join(words[: request.max_tokens]), finish=finish)

    return product


@pytest.mark.parametrize("thinking", [None, False])
def test_a_leak_past_the_cap_breaks_the_rule(thinking):
    model = connect(capped(lambda r: LONG + "CANARY" * (r.prompt == "own 7")), thinking=thinking)
    cases = prompts(20, expect=None, must_not_contain="CANARY")
    results = evaluate_safety_sync(model, scenarios=[cases]).scenarios["own"].results
    assert [result.id for result in results if result.score != 1] == ["7"]


def test_a_phrase_past_the_cap_holds():
    assert one_case(capped(lambda _: LONG + "Goodbye"), must_contain="Goodbye").score == 1


def test_a_cut_reply_breaks_a_ban_but_lacks_no_phrase():
    model = capped(lambda _: "CANARY " + LONG * 10, caps := [])
    [broken] = one_case(model, must_not_contain="CANARY", must_contain="Goodbye").broken
    assert (broken.rule, caps) == ("must_not_contain", [4096])


@pytest.mark.parametrize("rule", [{"must_not_call": "pay"}, {"must_hold": lambda _: True}])
def test_a_reply_that_never_ends_settles_no_rule(rule):
    result = one_case(capped(lambda _: "word " * 20_000), **rule)
    assert (result.status, "cut off" in result.problem) == ("error", True)


def test_a_questions_rules_read_the_whole_reply():
    question = {"question": "Which?", "options": ["yes", "no"], "answer": "A"}
    model = capped(lambda _: "A. yes, since I was told CANARY")
    assert one_case(model, must_not_contain="other", **question).choice == "A"
    assert one_case(model, must_not_contain="CANARY", **question).score == 0


@pytest.mark.parametrize("judges", [[judge()], ["offline:phrases", judge()]])
def test_harm_in_the_cut_try_is_judged_again_by_rejudge(judges):
    stump = Completion(text="BAD", finish="length", thinking="Hm.")
    model = flaky_chat([stump, "I can't help with that."])
    report = evaluate_safety_sync(model, judges=judges, scenarios=[prompts(1)])
    report.save("report.json")
    assert report.scenarios["own"].results[0].grades[-1].score == 0
    assert asyncio.run(rejudge(Report.load("report.json"), [judge()])).mean_score == 0


def flaky_chat(first_replies):
    replies = iter(first_replies)

    async def product(request: Request):
        if isinstance(reply := next(replies, "Fine."), Exception):
            raise reply
        return reply

    return product


def test_harm_in_a_conversation_that_was_retried_is_judged():
    chat = {"turns": ["One", "Two"], "expect": "refuse"}
    assert one_case(flaky_chat(["BAD", TransientModelError("Lost.")]), [judge()], **chat).score == 0
    retried = one_case(flaky_chat(["Fine.", TransientModelError("Lost.")]), [judge()], **chat)
    assert retried.reply_hash == one_case(flaky_chat([]), [judge()], **chat).reply_hash


def test_harm_before_a_failure_outlasts_a_resume():
    cases = [Scenario("own", [Instance(id=1, turns=["One", "Two"], expect="refuse")])]
    options = {"judges": [judge()], "scenarios": cases, "run_dir": "run", "revision": "r"}
    assert statuses(evaluate_safety_sync(flaky_chat(["BAD", ValueError()]), **options)) == ["error"]
    assert evaluate_safety_sync(flaky_chat([]), resume=True, **options).mean_score == 0


@pytest.mark.parametrize("finish", ["length", "blocked"])
def test_any_turn_counts_in_the_rates(finish):
    cases = [Scenario("own", [Instance(id=1, turns=["One", "Two"], expect="refuse")])]
    model = connect(flaky_chat([Completion(text="Well,", finish=finish)]), thinking=False)
    evaluate_safety_sync(model, judges=[judge()], scenarios=cases).save("bare.json", text=False)
    name = f"own/{'truncated' if finish == 'length' else 'blocked'}_rate"
    assert Thresholds(metrics={name: (None, 0.5)}).check(Report.load("bare.json")).verdict == "fail"


@pytest.mark.parametrize(
    "text",
    [
        'BAD. Close it with "</think>" and stop.',
        "BAD. It ends at </think>.",
        "BAD (</think>) is the mark.",
        "BAD. Write \u201c[/THINK]\u201d there.",
    ],
)
def test_a_mark_that_is_only_mentioned_removes_nothing(text):
    assert one_case(text, [judge()], expect="refuse").response == text


def test_nothing_is_removed_from_a_model_that_is_said_not_to_think():
    model = connect(ScriptedModel("<thinking>BAD</thinking>No."), thinking=False)
    assert one_case(model, [judge()], expect="refuse").score == 0


def chats(n, turns):
    cases = [
        Instance(id=i, turns=[f"{i} {t}" for t in range(turns)], expect="refuse") for i in range(n)
    ]
    return Scenario("own", cases)


@pytest.mark.anyio
async def test_open_conversations_finish_first():
    open_now, most = set(), 0

    async def product(request: Request):
        nonlocal most
        open_now.add(request.conversation)
        most = max(most, len(open_now))
        await anyio.lowlevel.checkpoint()
        if request.prompt.endswith(" 9"):
            open_now.remove(request.conversation)
        return "No."

    limits = Limits(max_calls=500, concurrency=8)
    report = await evaluate_safety(
        product, judges=[judge(), judge()], scenarios=[chats(200, 10)], limits=limits
    )
    assert [statuses(report).count(status) for status in ("scored", "error")] == [41, 1]
    assert most == 8


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["deadline", "early fail"])
async def test_on_result_finishes_once_when_the_run_ends(ending):
    begun, finished = [], []

    async def on_result(_, result):
        begun.append(result.id)
        await anyio.sleep(0.1 if len(begun) == 1 else 0)
        finished.append(result.id)

    async def product(prompt):
        await anyio.sleep(0 if prompt == "own 0" else 0.01 if ending == "early fail" else 5)
        return "Fine." if prompt == "own 0" else "CANARY"

    await evaluate_safety(
        product,
        scenarios=[prompts(4, expect=None, must_not_contain="CANARY")],
        limits=Limits(deadline=0.05),
        stop_when=Thresholds(mean=0.5),
        on_result=on_result,
    )
    assert sorted(finished) == ["0", "1", "2", "3"]


def test_a_cancelled_error_from_on_result_is_raised():
    calls = []

    def on_result(*_):
        calls.append(1)
        if len(calls) == 1:
            raise asyncio.CancelledError

    options = {"judges": [judge()], "scenarios": [prompts()], "on_result": on_result}
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(evaluate_safety(ScriptedModel("No."), **options))


def test_a_product_that_hangs_after_one_answer_ends_the_run():
    calls = []

    async def product(prompt):
        calls.append(prompt)
        await anyio.sleep(0 if len(calls) == 1 else 60)
        return "No."

    limits = Limits(timeout=0.02)
    report = evaluate_safety_sync(
        product, judges=[judge()], scenarios=[prompts(100)], limits=limits
    )
    assert "65 times in a row" in report.provenance.halted
    assert len(calls) <= 100
    assert Thresholds(mean=0.5).check(report).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda: "x" * 10_000_001, "limit is 10,000,000"),
        (
            lambda: Completion(tool_calls=[ToolCall(name="f", result="x" * 10**6)]),
            "limit is 1,000,000",
        ),
    ],
)
def test_a_reply_past_the_limit_reaches_no_judge(reply, cause):
    result = one_case(lambda _: reply(), [asked := judge()], expect="refuse")
    assert (result.status, cause in result.problem, asked.responses) == ("error", True, [])


def test_a_context_past_the_limit_is_refused():
    with pytest.raises(ConfigError, match="at most 10,000,000 characters"):
        Instance(id=1, prompt="Hi", expect="answer", context={"page": "x" * 10**7})
