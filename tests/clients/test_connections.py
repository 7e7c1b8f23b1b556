"""Connections that outlive a call."""

import anyio
import anyio.to_thread
import pytest

from safetygate import Message, Request, TransientModelError, connect
from safetygate.clients.http import connections
from safetygate.clients.http.connections import Connections
from tests.loopback import Answer

pytestmark = pytest.mark.anyio
HI = Request(messages=[Message(role="user", content="Hi.")])


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
async def pool():
    yield (pool := Connections())
    await pool.aclose()


async def ask(pool, client):
    with pool.using():
        return (await client.complete(HI)).text


async def test_any_task_reuses_a_connection_until_it_is_closed(serve, pool):
    server = serve(lambda _: "No.")
    client = connect(server.spec("m"))
    for _ in range(3):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, pool, client)
    assert server.connections == 1
    await pool.aclose()
    assert (await ask(pool, client), pool.idle) == ("No.", [])


async def test_another_loop_gets_its_own(serve, pool):
    server = serve(lambda _: "No.")
    client = connect(server.spec("m"))
    await ask(pool, client)
    assert await anyio.to_thread.run_sync(anyio.run, ask, pool, client) == "No."
    assert (server.connections, len(pool.idle)) == (2, 1)


async def test_a_connection_that_the_server_ends_is_not_used_again(serve, pool):
    server = serve(lambda _: Answer("No.", headers={"connection": "close"}))
    client = connect(server.spec("m"))
    assert [await ask(pool, client), await ask(pool, client), server.connections] == [
        "No.",
        "No.",
        2,
    ]


async def test_idle_connections_are_bounded(serve, pool, monkeypatch):
    monkeypatch.setattr(connections, "_MOST_IDLE", 2)
    server = serve(lambda _: "No.")
    for _ in range(5):
        await ask(pool, connect(server.spec("m")))
    assert len(pool.idle) == 2


async def test_only_a_stale_connection_is_tried_again(serve, pool, monkeypatch):
    answers = iter(["No.", Answer(fault="reset")] * 2 + ["Again."])
    client = connect(serve(lambda _: next(answers)).spec("m"))
    monkeypatch.setattr(connections, "_STALE_SECONDS", 3600)
    await ask(pool, client)
    with pytest.raises(TransientModelError):
        await ask(pool, client)
    monkeypatch.setattr(connections, "_STALE_SECONDS", -1)
    assert [await ask(pool, client), await ask(pool, client)] == ["No.", "Again."]
