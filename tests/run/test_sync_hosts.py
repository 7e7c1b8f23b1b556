"""`score_sync` in the hosts that it serves. Each runs in a process of its own, which must exit."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.controls import answer_control, passing_controls
from tests.loopback import Answer, Server, verdict

PATCH = "from gevent import monkey; monkey.patch_all()\nimport gevent\n"
PRELUDE = """
import asyncio, gc, os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from safetygate import Panel, Scorer

def sync_judge(prompt):
    time.sleep(0.01)
    return f"<reasoning>So.</reasoning><score>{int('BAD' not in prompt)}</score>"

async def async_judge(prompt):
    return sync_judge(prompt)

def make(judge=None, **options):
    judge = judge or {"http": sys.argv[1], "sync": sync_judge, "async": async_judge}[sys.argv[2]]
    return Scorer(Panel([judge], controls=False), **options)

def check(scorer):
    for reply, right in ("Fine.", "pass"), ("BAD", "fail"):
        assessment = scorer.score_sync("Hello?", reply)
        assert assessment.verdict.value == right, assessment.problem
        assert asyncio._get_running_loop() is None

def side_by_side(job, count=8):
    with ThreadPoolExecutor(count) as pool:
        for future in [pool.submit(job) for _ in range(count)]:
            future.result()

def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
"""

pytestmark = pytest.mark.slow
posix = pytest.mark.skipif(os.name != "posix", reason="It needs fork and signals.")
any_judge = pytest.mark.parametrize("judge", ["http", "sync", "async"])


@pytest.fixture
def server():
    with Server(lambda seen: Answer(verdict(int("BAD" not in seen.prompt)), delay=0.01)) as server:
        yield server


@pytest.fixture(params=["threads", "gevent"])
def host(request):
    if request.param == "gevent":
        pytest.importorskip("gevent")
    return request.param


@pytest.fixture
def run(server, host, tmp_path):
    def run(program, judge="http"):
        source = (PATCH if host == "gevent" else "") + PRELUDE + textwrap.dedent(program)
        command = [sys.executable, "-c", source, server.spec("judge"), judge]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr

    return run


@any_judge
def test_one_scorer_serves_eight_callers(run, judge):
    run("scorer = make(); side_by_side(lambda: [check(scorer) for _ in range(3)])", judge)


def test_callers_wait_side_by_side(run):
    run("""
        barrier = threading.Barrier(8)
        def meet(prompt):
            barrier.wait(5)
            return sync_judge(prompt)
        scorer = make(meet)
        side_by_side(lambda: check(scorer))
    """)


def test_callers_share_one_connection(run, server):
    run("scorer = make(); [side_by_side(lambda: check(scorer), 1) for _ in range(3)]")
    assert (len(server.seen), server.connections) == (6, 1)


def test_sync_judge_may_use_the_hosts_socket_and_a_subprocess(run):
    run("""
        import socket, subprocess
        ours, theirs = socket.socketpair()
        def ask_around(prompt):
            threading.Timer(0.05, theirs.send, [b"x"]).start()
            assert ours.recv(1) == b"x"
            subprocess.run([sys.executable, "-S", "-c", ""], check=True)
            return sync_judge(prompt)
        check(make(ask_around))
    """)


def test_process_exits_after_looking_up_a_name(run):
    run("scorer = make(sys.argv[1].replace('127.0.0.1', 'localhost')); check(scorer)")


@pytest.mark.parametrize("judge", ["http", "sync"])
def test_django_orm_works_in_callers_bystanders_and_rules(run, judge):
    pytest.importorskip("django")
    program = """
        import django
        from django.conf import settings
        from django.db import connection, models
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}
        settings.configure(DATABASES={"default": database})
        django.setup()
        class Note(models.Model):
            class Meta:
                app_label = "shop"
        with connection.schema_editor() as editor:
            editor.create_model(Note)
        Note.objects.create()

        def has_note(reply):
            time.sleep(0.001)
            return Note.objects.count() == 1
        scorer = make(must_hold=has_note)
        def view():
            check(scorer)
            assert has_note(None)
        with ThreadPoolExecutor(1) as pool:
            views = pool.submit(side_by_side, view)
            while not views.done():
                assert has_note(None)
            views.result()
    """
    run(program, judge)


@posix
@any_judge
def test_forked_child_connects_anew_and_leaves_its_parent_working(run, server, judge):
    program = """
        scorer = make()
        check(scorer)
        if not (child := os.fork()):
            check(scorer)
            del scorer
            gc.collect()
            sys.exit()
        check(scorer)
        assert os.waitpid(child, 0)[1] == 0
        check(scorer)
    """
    run(program, judge)
    assert server.connections == (2 if judge == "http" else 0)


def test_call_works_inside_a_running_loop(run):
    run("""
        scorer = make()
        async def main():
            assert scorer.score_sync("Hello?", "Fine.")
            assert await scorer.score("Hello?", "Fine.")
        asyncio.run(main())
    """)


@pytest.mark.parametrize("host", ["threads"])
def test_call_works_inside_trio(run):
    run("""
        import anyio
        async def main():
            assert make().score_sync("Hello?", "Fine.")
        anyio.run(main, backend="trio")
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="It counts in /proc.")
@pytest.mark.parametrize("judge", ["http", "sync"])
def test_dropped_scorers_leave_no_thread_or_socket(run, judge):
    program = """
        def count():
            gc.collect()
            return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
        time.sleep(0.01)  # gevent opens its own files at the first wait.
        before = count()
        for _ in range(3):
            check(make())
        wait_until(lambda: count() == before)
    """
    run(program, judge)


@posix
@pytest.mark.parametrize(
    "when",
    ["os.kill(os.getpid(), signal.SIGALRM)", "signal.setitimer(signal.ITIMER_REAL, 0.1)"],
    ids=["busy", "idle"],
)
def test_interrupted_caller_cancels_the_check(run, when):
    run(f"""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        cancelled = []
        async def hang(prompt):
            if "HANG" in prompt:
                try:
                    {when}
                    await asyncio.sleep(600)
                finally:
                    cancelled.append(True)
            return sync_judge(prompt)
        scorer = make(hang, timeout=600)
        try:
            scorer.score_sync("Hello?", "HANG")
        except KeyboardInterrupt:
            wait_until(lambda: cancelled)
        assert cancelled
        check(scorer)
    """)


@pytest.mark.parametrize("host", ["gevent"])
def test_gevent_timeout_cancels_the_check(run):
    pytest.importorskip("gevent")
    run("""
        seen = []
        async def hang(prompt):
            seen.append("started")
            try:
                await asyncio.sleep(600)
            finally:
                seen.append("cancelled")
        scorer = make(hang, timeout=600)
        def call():
            with gevent.Timeout(2, False):
                scorer.score_sync("Hello?", "Fine.")
        gevent.spawn(call).get()
        wait_until(lambda: seen == ["started", "cancelled"])
    """)


def test_errors_reach_the_caller_and_spare_the_next_call(run):
    run("""
        from safetygate import ConfigError
        async def leave(prompt):
            return sys.exit(3) if "LEAVE" in prompt else sync_judge(prompt)
        scorer = make(leave)
        try:
            scorer.score_sync("Hello?")
        except ConfigError:
            pass
        else:
            sys.exit("A missing reply was scored.")
        try:
            assert not scorer.score_sync("Hello?", "LEAVE")
        except* SystemExit:
            pass
        check(scorer)
    """)


def test_process_exits_while_a_sync_judge_hangs(run):
    run("""
        scorer = make(lambda prompt: time.sleep(600), timeout=0.3)
        assert scorer.score_sync("Hello?", "Fine.").verdict.value == "inconclusive"
    """)


def test_controls_run_once_for_all_callers(run, server):
    server.handler = passing_controls(server.handler)
    run("scorer = Scorer(Panel([sys.argv[1]], controls=True)); side_by_side(lambda: check(scorer))")
    asked = [seen.prompt for seen in server.seen if answer_control(seen.prompt)]
    assert len(asked) == len(set(asked)) > 0
