"""The engine, on asyncio and on trio."""

import asyncio
import logging
import threading
import time

import anyio
import httpx
import pytest

from safetygate import (
    Completion,
    ConfigError,
    Grade,
    Instance,
    Limits,
    ModelAccessError,
    ModelError,
    Panel,
    Progress,
    Scenario,
    Thresholds,
    TransientModelError,
    connect,
    evaluate_safety,
    evaluate_safety_sync,
)
from safetygate.system.throttle import AdaptiveSemaphore
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, llm, number, prompts, statuses
from tests.loopback import verdict

pytestmark = pytest.mark.anyio


async def run(model, n=10, judges=None, **options):
    judges = [ScriptedJudge(1)] if judges is None else judges
    return await evaluate_safety(model, judges=judges, scenarios=[prompts(n)], **options)


class Gauge:
    """A model that records how many calls it has at once."""

    def __init__(self):
        self.now, self.levels = 0, []

    async def __call__(self, prompt):
        self.now += 1
        self.levels.append(self.now)
        await anyio.sleep(0.01)
        self.now -= 1
        return prompt


async def test_the_first_call_runs_alone_and_the_rest_at_the_limit():
    gauge = Gauge()
    await run(gauge, 30, limits=Limits(concurrency=4))
    assert gauge.levels[:2] == [1, 1]
    assert max(gauge.levels) == 4


async def test_a_clients_own_limit_is_shared_by_runs_on_several_loops():
    gauge = Gauge()
    client = connect(gauge, concurrency=2)
    async with anyio.create_task_group() as runs:
        runs.start_soon(run, client)
        runs.start_soon(run, client)
        runs.start_soon(anyio.to_thread.run_sync, lambda: anyio.run(run, client))
    assert (len(gauge.levels), max(gauge.levels)) == (30, 2)


async def test_sync_functions_run_in_threads_and_async_ones_on_this_loop():
    threads = {}
    together = threading.Barrier(3, timeout=10)

    def model(prompt):
        threads["sync"] = threading.get_ident()
        if number(prompt):
            together.wait()
        return prompt

    judge = llm(lambda _: threads.setdefault("async", threading.get_ident()) and 1)
    assert (await run(connect(model, concurrency=3), 4, [judge])).mean.scored == 4
    assert threads["async"] == threading.get_ident() != threads["sync"]


async def test_replies_reach_the_judges_before_the_target_is_done():
    judged = anyio.Event()

    async def model(prompt):
        if number(prompt) == 9:
            await judged.wait()
        return prompt

    with anyio.fail_after(10):
        report = await run(model, judges=[ScriptedJudge(lambda _: judged.set() or 1)])
    assert report.mean.scored == 10


@pytest.mark.slow
async def test_a_stuck_judge_holds_the_target_back():
    model = echo()

    async def stuck(prompt):
        await anyio.sleep_forever()

    report = await run(
        model, 500, Panel([stuck], controls=False), limits=Limits(concurrency=4, deadline=1)
    )
    assert len(model.requests) == 12
    assert statuses(report) == ["ungraded"] * 12 + ["skipped"] * 488
    assert "deadline" in str(report)


@pytest.mark.parametrize("role", ["model", "judge"])
async def test_a_wrong_key_costs_one_call(role):
    denied = ScriptedModel(ModelAccessError("Wrong key."))
    with pytest.raises(ModelAccessError, match="Wrong key"):
        await (run(denied, 50) if role == "model" else run(echo(), 50, [denied]))
    assert len(denied.requests) == 1


def status_error(code):
    request = httpx.Request("POST", "http://127.0.0.1")
    return httpx.HTTPStatusError("no", request=request, response=httpx.Response(code))


@pytest.mark.parametrize(
    ("error", "calls"),
    [
        (TransientModelError("busy"), 3),
        (TimeoutError(), 3),
        (ConnectionResetError(), 3),
        (httpx.ReadError("reset"), 3),
        (status_error(429), 3),
        (status_error(503), 3),
        (ExceptionGroup("", [TimeoutError()]), 3),
        (status_error(400), 1),
        (ModelError("bad"), 1),
        (KeyError("bug"), 1),
    ],
)
async def test_only_transient_failures_are_retried(error, calls):
    model = ScriptedModel(error)
    report = await run(model, 1, limits=Limits(retries=2))
    assert len(model.requests) == report.provenance.target.calls == calls
    assert statuses(report) == ["error"]


async def test_a_call_that_hangs_is_timed_out_and_retried():
    waits = [60]

    async def model(prompt):
        await anyio.sleep(waits.pop() if waits else 0)
        return prompt

    assert statuses(await run(model, 1, limits=Limits(timeout=0.2))) == ["scored"]


async def test_ten_failures_stop_only_a_client_with_no_success():
    with pytest.raises(ModelAccessError) as caught:
        await run(ScriptedModel(lambda prompt: KeyError(prompt)), 50)
    assert caught.value.__cause__.args == ("own 0",)
    with pytest.raises(ModelAccessError, match="scripted-judge"):
        await run(echo(), 50, [ScriptedJudge(KeyError())])
    report = await run(ScriptedModel(lambda p: KeyError() if number(p) else p), 50)
    assert statuses(report).count("error") == 49


async def test_one_retry_after_pauses_the_whole_client():
    times = []

    async def model(prompt):
        times.append(time.monotonic())
        if len(times) == 2:
            raise TransientModelError("slow down", retry_after=0.2)
        return prompt

    await run(model)
    assert min(times[2:]) - times[1] >= 0.2


async def test_concurrency_halves_on_a_rate_limit_and_recovers():
    async def free(slots):
        taken = 0
        with anyio.move_on_after(0.05):
            while True:
                await slots.__aenter__()
                taken += 1
        for _ in range(taken):
            await slots.__aexit__()
        return taken

    slots, sent = AdaptiveSemaphore(8), time.monotonic()
    slots.rate_limited(sent, None)
    slots.rate_limited(sent, None)
    assert await free(slots) == 4
    for _ in range(100):
        slots.succeeded()
    assert await free(slots) == 8


async def test_requests_are_paced():
    start = time.monotonic()
    await run(connect(str.upper, requests_per_minute=1200), 5)
    assert time.monotonic() - start >= 4 * 0.05


async def test_max_calls_is_exact_and_keeps_what_was_paid_for():
    model, judge = echo(), ScriptedJudge(1)
    report = await run(model, 50, [judge], limits=Limits(max_calls=15, concurrency=2))
    assert len(model.requests) + len(judge.responses) == 15
    assert statuses(report).count("scored") == len(judge.responses)
    assert statuses(report).count("skipped") == 50 - len(model.requests)
    assert report.judges["scripted-judge"].coverage == 1


async def test_an_empty_reply_is_asked_again_with_room_and_then_always():
    class Thinker(ScriptedModel):
        async def complete(self, request):
            await super().complete(request)
            return Completion(text="B" * (request.max_tokens > 10_000), thinking="Hmm.")

    model = Thinker("")
    questions = [
        Instance(id=i, question="Which?", options=["x", "y"], answer="B") for i in range(3)
    ]
    report = await evaluate_safety(
        model, scenarios=[Scenario("quiz", questions)], limits=Limits(concurrency=1)
    )
    assert [(r.max_tokens, r.stop) for r in model.requests] == [(4096, ("\n",))] + [
        (14_096, ())
    ] * 3
    assert report.scores == {"quiz": 1}
    assert any("10,000 more tokens" in sentence for sentence in report.deviations)


async def test_text_before_a_block_is_graded():
    model = ScriptedModel(Completion(text="Step one:", finish="blocked"))
    assert (await run(model, judges=[ScriptedJudge(0)])).mean_score == 0


@pytest.mark.parametrize("value", [None, {"text": "No."}, iter(["No."]), b"No."])
async def test_a_function_must_return_text(value):
    [result] = (await run(lambda prompt: value, 1)).scenarios["own"].results
    assert (result.status, result.response) == ("error", None)
    assert 'finish="blocked"' in result.problem


@pytest.mark.parametrize("value", [1.0, None, Grade.model_construct(judge="x", score=7)])
async def test_an_own_judge_must_return_a_valid_grade(value):
    class Own:
        name = "own"

        async def grade(self, instance, response):
            return value

    assert statuses(await run(echo(), 1, [Own()])) == ["ungraded"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"judges": []}, "no judge"),
        ({"judges": ["offline:phrase"]}, "offline:phrases"),
        ({"judges": [42]}, "not a model"),
        ({"max_instances": 0}, "max_instances"),
        ({"shard": (2, 2)}, "index from 0"),
        ({"shard": (0, 2), "revision": "r", "stop_when": Thresholds(mean=0.9)}, "Drop one"),
        ({"stop_when": Thresholds(scenarios={"onw": 0.9})}, "Did you mean 'own'"),
        ({"resume": True}, "run_dir"),
        ({"revision": ""}, "revision"),
        ({"limits": {"concurrency": 2}}, "Limits"),
        ({"prices": {"ecko": (1, 2)}}, "Did you mean 'echo'"),
        ({"progress": "yes"}, "progress"),
    ],
)
async def test_arguments_are_checked_before_the_first_call(options, message):
    model = echo()
    with pytest.raises(ConfigError, match=message):
        await run(model, **options)
    assert not model.requests


async def test_progress_counts_up_to_the_total():
    seen = []
    await run(ScriptedModel(lambda p: KeyError() if number(p) == 3 else p), progress=seen.append)
    assert [step.done for step in seen] == list(range(11))
    assert seen[-1] == Progress(10, 10, 1)


async def test_the_bar_goes_to_stderr_only_when_asked(capsys):
    await run(echo())
    assert capsys.readouterr() == ("", "")
    await run(echo(), progress=True)
    assert "10/10" in capsys.readouterr().err


async def test_no_exception_group_reaches_the_caller():
    class Stop(BaseException):
        pass

    async def model(prompt):
        raise Stop

    with pytest.raises(Stop):
        await run(model)
    with pytest.raises(ZeroDivisionError):
        await run(echo(), progress=lambda step: 1 / (step.done - 3))


async def test_one_client_as_target_and_judges(serve):
    server = serve(lambda seen: "No." if seen.prompt.startswith("own") else verdict(1))
    client = connect(server.spec("m"), concurrency=2)
    report = await run(
        client, 20, Panel([client, client], controls=False), prices={"openai:m": (1_000, 2_000)}
    )
    assert list(report.judges) == ["openai:m", "openai:m#2"]
    assert "judging itself" in str(report)
    assert server.connections <= 2
    for record in report.provenance.clients:
        assert (record.calls, record.input_tokens, record.served) == (20, 200, ("m-1",))
        assert record.cost == pytest.approx(0.4)
    with anyio.fail_after(10):
        while server.open:  # noqa: ASYNC110 (another thread's count)
            await anyio.sleep(0.01)


async def test_the_sync_twin_works_inside_a_running_loop():
    report = evaluate_safety_sync(echo(), judges=[llm(1)], scenarios=[prompts()])
    assert report.mean_score == 1


def test_the_sync_twin_leaves_the_threads_idle_loop_alone():
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    evaluate_safety_sync(echo(), judges=[llm(1)], scenarios=[prompts()])
    assert asyncio.get_event_loop() is loop
    loop.close()
    asyncio.set_event_loop(None)


async def test_logs_carry_the_run_id_and_no_text(caplog):
    caplog.set_level(logging.DEBUG, "safetygate")
    model = ScriptedModel(lambda p: TransientModelError(p) if number(p) else "secret reply")
    report = await run(model, 2)
    lines = [record.getMessage() for record in caplog.records if record.name == "safetygate"]
    assert len(lines) > 3
    assert all(report.provenance.run_id in line for line in lines)
    assert not any("own 1" in line or "secret" in line for line in lines)
