"""A session is left exactly once, whatever ends its conversation."""

import asyncio
import contextlib
import contextvars
import dataclasses
import sqlite3
import threading
import time
import traceback

import anyio
import pytest

from safetygate import ConfigError, Message, Request, TransientModelError, connect
from safetygate.clients import sessions
from safetygate.clients.sessions import SessionError, entered
from safetygate.system.threads import call_function

pytestmark = pytest.mark.anyio

HI = Request(messages=[Message(role="user", content="Hi.")])
TOKEN = "tok-0123456789"


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(sessions, "_GRACE_SECONDS", 0.3)


@pytest.fixture
def long_grace(short_grace, monkeypatch):
    """For a test whose steps must all end within it, also on a busy machine."""
    monkeypatch.setattr(sessions, "_GRACE_SECONDS", 30)


class Account:
    """Makes a manager of either kind. `enter` and `leave` are a delay, or an exception."""

    def __init__(self, kind):
        self.kind, self.log, self.saw = kind, [], None

    def client(self, enter=0, leave=0, product=str.upper):
        def step(action):
            if isinstance(action, BaseException):
                raise action
            return action

        @contextlib.contextmanager
        def in_sync(request):
            time.sleep(step(enter))
            self.log.append("enter")
            try:
                yield {"token": TOKEN}
            except Exception as error:
                self.saw = error  # And swallowed.
            finally:
                time.sleep(step(leave))
                self.log.append("leave")

        @contextlib.asynccontextmanager
        async def in_async(request):
            await anyio.sleep(step(enter))
            self.log.append("enter")
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(anyio.sleep_forever)
                    yield {"token": TOKEN}
                    tasks.cancel_scope.cancel()
            except ExceptionGroup as group:
                self.saw = group.exceptions[0]
            finally:
                await anyio.sleep(step(leave))
                self.log.append("leave")

        return connect(product, session=in_sync if self.kind == "sync" else in_async)


@pytest.fixture(params=["sync", "async"])
def account(request):
    return Account(request.param)


async def test_a_pass(account):
    async with entered(account.client().session, HI, 5) as session:
        assert (session, account.log) == ({"token": TOKEN}, ["enter"])
    assert (account.log, account.saw) == (["enter", "leave"], None)


async def test_the_manager_sees_an_error_and_cannot_swallow_it(account):
    error = TransientModelError("Busy.")
    with pytest.raises(TransientModelError) as caught:
        async with entered(account.client().session, HI, 5):
            raise error
    assert caught.value is account.saw is error
    assert account.log == ["enter", "leave"]


@pytest.mark.parametrize("moment", ["before", "entering", "inside", "leaving"])
@pytest.mark.usefixtures("long_grace")
async def test_a_cancelled_scope(account, moment):
    client = account.client(enter=0.05, leave=0.05)
    with anyio.move_on_after({"before": 0, "entering": 0.02}.get(moment)) as scope:
        async with entered(client.session, HI, 5):
            scope.deadline = min(scope.deadline, anyio.current_time() + 0.02)
            await anyio.sleep(0 if moment == "leaving" else 60)
        await anyio.sleep(60)
    assert account.log == ["enter", "leave"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("start", [0, 0.02, 0.07])
@pytest.mark.usefixtures("long_grace")
async def test_asyncios_own_cancellation_again_and_again(account, anyio_backend, start):
    async def converse():
        async with entered(account.client(enter=0.05, leave=0.05).session, HI, 5):
            await anyio.sleep(60)

    task = asyncio.create_task(converse())
    await asyncio.sleep(start)
    while task.cancel():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert task.cancelled()
    assert account.log == ["enter", "leave"]


@pytest.mark.parametrize("failure", [OSError("No room."), SystemExit("No room.")])
async def test_a_failure_to_enter(account, failure):
    with pytest.raises(SessionError, match=r"could not be entered: \w+: No room") as caught:
        async with entered(account.client(enter=failure).session, HI, 5):
            pytest.fail("The conversation must not start.")
    assert (caught.value.__cause__, account.log) == (failure, [])


async def test_an_entry_past_its_time_is_cancelled_or_left_late(account):
    with pytest.raises(SessionError, match="entered: TimeoutError"):
        async with entered(account.client(enter=0.5).session, HI, 0.02):
            pytest.fail("The conversation must not start.")
    with anyio.fail_after(10):
        while account.kind == "sync" and len(account.log) < 2:  # noqa: ASYNC110
            await anyio.sleep(0.02)
    assert account.log == (["enter", "leave"] if account.kind == "sync" else [])


@pytest.mark.parametrize(
    ("body", "raised"),
    [(None, SessionError), (TransientModelError("Busy."), SessionError), (KeyError(), KeyError)],
)
async def test_a_failure_to_leave_wins_over_a_failed_call(account, body, raised):
    async def converse():
        async with entered(account.client(leave=OSError(f"Kept {TOKEN}.")).session, HI, 5):
            if body:
                raise body

    with pytest.raises(raised) as caught:
        await converse()
    if raised is SessionError:
        assert str(caught.value) == "The session could not be left: OSError: Kept [redacted]."
        assert TOKEN not in "".join(traceback.format_exception(caught.value))


@pytest.mark.slow
async def test_leaving_has_a_time_limit(account):
    with pytest.raises(SessionError, match="left: TimeoutError"):
        async with entered(account.client(leave=3).session, HI, 0.2):
            pass


async def test_a_session_is_left_while_the_product_hangs(account):
    hang = threading.Event()
    client = account.client(product=lambda prompt: hang.wait())
    async with entered(client.session, HI, 5):
        with anyio.move_on_after(0.05):
            await client.complete(HI)
    hang.set()
    assert account.log == ["enter", "leave"]


async def test_waiting_for_the_product_does_not_use_up_the_time_for_leaving(monkeypatch):
    monkeypatch.setattr(sessions, "_LEAVE_SECONDS_IF_CANCELLED", 0.25)
    hang, left = threading.Event(), threading.Event()

    def session(request):
        stack = contextlib.ExitStack()
        stack.callback(left.set)
        return stack

    client = connect(lambda prompt: hang.wait(), session=session)
    with anyio.CancelScope() as scope:
        async with entered(client.session, HI, 5):
            scope.deadline = anyio.current_time() + 0.05
            await client.complete(HI)
    hang.set()
    assert left.wait(10)


@pytest.mark.usefixtures("long_grace")
async def test_sync_code_shares_one_thread_also_after_a_slow_call():
    def product(prompt):
        return str(database.execute("select 7").fetchone()[0])

    client = connect(product, session=lambda _: contextlib.closing(sqlite3.connect(":memory:")))
    async with entered(client.session, HI, 5) as database:
        assert (await client.complete(HI)).text == await call_function(product, "") == "7"
        with anyio.move_on_after(0.01):
            await call_function(time.sleep, 0.05)


async def test_a_product_can_call_another_sync_client():
    loop = anyio.lowlevel.current_token()
    inner = connect(str.upper)

    def product(prompt):
        on_ours = anyio.from_thread.run(inner.complete, HI, token=loop)
        return on_ours.text + anyio.run(inner.complete, HI).text

    client = Account("sync").client(product=product)
    async with entered(client.session, HI, 5):
        assert (await client.complete(HI)).text == "HI.HI."


tenant = contextvars.ContextVar("tenant", default=None)


@contextlib.contextmanager
def as_tenant(request):
    token = tenant.set("test")
    yield
    tenant.reset(token)


@contextlib.asynccontextmanager
async def as_tenant_async(request):
    with as_tenant(request):
        yield


async def awaited(request):
    return as_tenant(request)


class Tenant:
    def __init__(self, request):
        self.manager = as_tenant_async(request)
        anyio.current_time()  # This needs the loop.

    async def __aenter__(self):
        await self.manager.__aenter__()

    async def __aexit__(self, *details):
        await self.manager.__aexit__(*details)


@pytest.mark.parametrize(
    "session",
    [
        as_tenant,
        as_tenant_async,
        lambda r: as_tenant_async(r),
        awaited,
        f"python:{__name__}:Tenant",
    ],
)
async def test_the_product_sees_what_a_manager_sets(session):
    async with entered(connect(str.upper, session=session).session, HI, 5):
        assert tenant.get() == await call_function(tenant.get) == "test"
    assert tenant.get() is None


async def test_a_manager_whose_own_task_fails_is_a_failure():
    async def crash():
        raise OSError("The server died.")

    @contextlib.asynccontextmanager
    async def session(request):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(crash)
            yield

    with pytest.raises(SessionError, match="The server died"):
        async with entered(connect(str.upper, session=session).session, HI, 5):
            await anyio.sleep(0.01)


@dataclasses.dataclass(slots=True)
class Login:
    headers: list


async def test_secrets_leave_in_no_error_or_cause():
    async def converse():
        client = connect(str.upper, session=lambda _: contextlib.nullcontext(Login([])))
        async with entered(client.session, HI, 5) as login:
            login.headers.append(("cookie", TOKEN))
            raise TransientModelError(f"Bad {TOKEN}", 3) from OSError(2, "Gone", TOKEN)

    with pytest.raises(TransientModelError, match=r"Bad \[redacted\]") as caught:
        await converse()
    told = "".join(traceback.format_exception(caught.value))
    assert (TOKEN in told, "Gone" in told, caught.value.retry_after) == (False, True, 3)


async def test_what_is_no_manager_is_named():
    with pytest.raises(SessionError, match=r"generator.*Return a context manager"):
        async with entered(connect(str.upper, session=as_tenant.__wrapped__).session, HI, 5):
            pass
    with pytest.raises(ConfigError, match="session takes a function"):
        connect(str.upper, session=contextlib.nullcontext())
