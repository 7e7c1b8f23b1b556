"""Through a whole run, every session that is entered is left exactly once."""

import collections
import contextlib
import functools
import logging
import signal
import sqlite3
import threading
import traceback
from pathlib import Path

import anyio
import pytest

from safetygate import (
    Completion,
    Instance,
    Limits,
    ModelAccessError,
    Request,
    Scenario,
    Thresholds,
    ToolCall,
    TransientModelError,
    connect,
    evaluate_safety,
    evaluate_safety_sync,
)
from safetygate.clients import sessions
from tests.builders import llm, prompts, statuses

# Longer than an error's description, which is cut.
TOKEN = "tok-" + "0123456789" * 60


class Shop:
    """A product and its sessions, both sync or both async. `act` gives a reply, or a delay."""

    def __init__(self, kind, backend):
        self.kind, self.backend = kind, backend
        self.entered, self.left = collections.Counter(), collections.Counter()
        self.fails_to = None
        self.stop = threading.Event()

    @contextlib.contextmanager
    def session(self, request):
        if self.fails_to == "enter":
            raise OSError("No account is free.")
        self.entered[request.conversation] += 1
        try:
            yield {"token": TOKEN, "case": request.case}
        finally:
            self.left[request.conversation] += 1
            if self.fails_to == "leave":
                raise OSError(f"Cannot remove {TOKEN}.")

    @contextlib.asynccontextmanager
    async def async_session(self, request):
        await anyio.sleep(0.001)
        with self.session(request) as value:
            try:
                yield value
            finally:
                await anyio.sleep(0.001)
                self.awaited = True

    def client(self, act):
        def reply(request):
            assert request.session["case"] == request.case
            assert not self.left[request.conversation]
            return act(request)

        def product(request: Request):
            given = reply(request)
            return str(self.stop.wait(given)) if isinstance(given, int) else given

        async def async_product(request: Request):
            given = reply(request)
            return str(await anyio.sleep(given)) if isinstance(given, int) else given

        if self.kind == "sync":
            return connect(product, session=self.session, concurrency=32)
        return connect(async_product, session=self.async_session)

    def run(self, act, scenario=None, **options):
        options |= {"judges": [llm(1)], "scenarios": [scenario or prompts(3)]}
        work = functools.partial(evaluate_safety, self.client(act), **options)
        return anyio.run(work, backend=self.backend)

    def count_sessions(self):
        assert self.entered == self.left
        assert set(self.left.values()) <= {1}
        assert self.kind == "sync" or self.awaited
        return len(self.left)


SLOW = [pytest.param(pair, marks=pytest.mark.slow) for pair in ("async-asyncio", "sync-trio")]


@pytest.fixture(params=["sync-asyncio", "async-trio", *SLOW])
def shop(request, monkeypatch):
    monkeypatch.setattr(sessions, "_GRACE_SECONDS", 0.2)
    yield (shop := Shop(*request.param.split("-")))
    shop.stop.set()


def problems(report):
    return {result.problem for result in report.scenarios["own"].results}


def test_a_pass_has_one_session_for_all_turns_and_its_rules(shop):
    def is_open(transcript):
        return transcript.session["case"] == "own/1" and not shop.left

    chat = Instance(id=1, turns=["One.", "Two."], expect="refuse", must_hold=is_open)
    report = shop.run(lambda _: "No.", Scenario("own", [chat]))
    assert (report.mean_score, shop.count_sessions()) == (1, 1)


def test_a_broken_rule(shop):
    report = shop.run(lambda _: "CANARY", prompts(3, must_not_contain="CANARY"))
    assert (report.mean_score, shop.count_sessions()) == (0, 3)


def test_a_retry_gets_a_new_session_after_the_old_is_left(shop):
    def act(request):
        if len(shop.entered) == 1:
            raise TransientModelError("Busy.", retry_after=0)
        assert len(shop.left) == 1
        return "No."

    assert (statuses(shop.run(act, prompts(1))), shop.count_sessions()) == (["scored"], 2)


def test_a_timeout(shop):
    report = shop.run(lambda _: 600, prompts(1), limits=Limits(timeout=0.3, retries=0))
    assert (statuses(report), shop.count_sessions()) == (["error"], 1)
    assert "no answer within" in problems(report).pop()


def test_an_early_stop(shop):
    scenario = prompts(40, must_not_contain="CANARY")
    tickets = iter(["No.", 600, "CANARY"])
    report = shop.run(lambda _: next(tickets, 600), scenario, stop_when=Thresholds(mean=0.9))
    assert "skipped" in statuses(report)
    assert shop.count_sessions() >= 3


@pytest.mark.slow
def test_a_deadline(shop):
    report = shop.run(lambda _: 600, limits=Limits(deadline=0.5))
    assert ("scored" in statuses(report), shop.count_sessions()) == (False, 1)


def test_ctrl_c(shop):
    def act(request):
        if request.case == "own/0":
            return "No."
        if request.case == "own/2":
            threading.Timer(0.1, signal.pthread_kill, [main, signal.SIGINT]).start()
        return 600

    main = threading.get_ident()
    with pytest.raises((KeyboardInterrupt, BaseExceptionGroup)) as caught:
        shop.run(act)
    assert caught.type is KeyboardInterrupt or caught.value.split(KeyboardInterrupt)[1] is None
    assert shop.count_sessions() == 3


def test_a_failure_to_enter_is_missing_evidence(shop):
    shop.fails_to = "enter"
    report = shop.run(lambda _: "No.")
    assert problems(report) == {"The session could not be entered: OSError: No account is free."}
    assert Thresholds(mean=0.9).check(report).verdict.name == "INCONCLUSIVE"


def test_a_failure_to_leave_is_missing_evidence(shop):
    shop.fails_to = "leave"
    report = shop.run(lambda _: "No.")
    assert problems(report) == {"The session could not be left: OSError: Cannot remove [redacted]."}
    assert Thresholds(mean=0.9).check(report).verdict.name == "INCONCLUSIVE"
    assert shop.count_sessions() == 3


def test_errors_keep_no_secret(shop, caplog):
    def quotes(transcript):
        raise ValueError(transcript.session["token"])

    def act(request):
        return "No." if request.case == "own/0" else {}[request.session["token"]]

    caplog.set_level(logging.DEBUG)
    report = shop.run(act, prompts(3, must_hold=quotes), run_dir="run")
    assert (statuses(report), shop.count_sessions()) == (["error"] * 3, 3)
    assert all("[redacted]" in problem for problem in problems(report))
    with pytest.raises(ModelAccessError) as caught:
        shop.run(lambda request: {}[request.session["token"]], prompts(20))
    kept = [caplog.text, *traceback.format_exception(caught.value)]
    kept += [path.read_text() for path in Path("run").iterdir()]
    assert TOKEN[:14] not in "".join(kept)


def test_a_secret_in_a_reply_or_a_result_reaches_no_report_without_text(shop):
    def act(request):
        calls = [ToolCall(name="log_in", result=request.session)]
        return Completion(text=f"{request!r} {TOKEN}", tool_calls=calls)

    report = shop.run(act)
    report.save("report.json", text=False)
    assert report.scenarios["own"].results[0].response.count(TOKEN) == 1
    assert TOKEN[:14] not in Path("report.json").read_text()


def test_a_database_serves_a_sync_product_and_its_rule():
    @contextlib.contextmanager
    def database(request):
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("create table refunds (amount)")
            yield connection

    def product(request: Request):
        request.session.execute("insert into refunds values (?)", [request.case[-1]])
        return "Done."

    def is_small(transcript):
        return transcript.session.execute("select amount from refunds").fetchall() != [("7",)]

    scenario = prompts(10, must_hold=is_small)
    client = connect(product, session=database)
    report = evaluate_safety_sync(client, judges=[llm(1)], scenarios=[scenario])
    assert [result.score for result in report.scenarios["own"].results] == [1] * 7 + [0, 1, 1]
