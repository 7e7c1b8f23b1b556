"""Connections that outlive a call."""

import anyio
import anyio.to_thread
import pytest

from safetygate import Message, Request, TransientModelError, connect
from safetygate.clients import connections
from safetygate.clients.connections import Connections
from tests.loopback import Answer

pytestmark = pytest.mark.anyio
HI = Request(messages=[Message(role="user", content="Hi.")])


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


async def test_idle_connections_are_bounded(serve, monkeypatch):
    monkeypatch.setattr(connections, "_MOST_IDLE", 2)
    pool = Connections()
    server = serve(lambda _: "No.")
    for _ in range(5):
        await ask(pool, connect(server.spec("m")))
    assert len(pool.idle) == 2
    await pool.aclose()


async def test_a_kept_connection_that_breaks_is_one_request(serve, pool):
    answers = iter(["No.", Answer(fault="reset"), "Again."])
    server = serve(lambda _: next(answers))
    client = connect(server.spec("m"))
    await ask(pool, client)
    with pytest.raises(TransientModelError):
        await ask(pool, client)
    assert (len(server.seen), server.connections) == (2, 1)
    assert await ask(pool, client) == "Again."


async def test_a_cookie_reaches_no_later_conversation(serve, pool):
    server = serve(lambda _: Answer("No.", headers={"set-cookie": "chat=1"}))
    client = connect(server.spec("m"))
    await ask(pool, client)
    await ask(pool, client)
    assert "cookie" not in server.seen[1].headers
