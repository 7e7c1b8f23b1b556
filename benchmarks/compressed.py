"""Measure the memory that replies take when 0.1 MB of gzip expands to 100 MB.

python -m benchmarks.compressed
"""

import tracemalloc
import zlib

import anyio

from safetygate import Message, ModelError, Request, connect
from tests.loopback import Answer, Server


async def peak_megabytes(client, calls):
    """Make the calls at once, and keep their errors as a run does."""
    errors = []

    async def call():
        try:
            await client.complete(Request(messages=[Message(role="user", content="Hi.")]))
        except ModelError as error:
            errors.append(error)

    tracemalloc.start()
    async with anyio.create_task_group() as group:
        for _ in range(calls):
            group.start_soon(call)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ["over 10 MB" in str(error) for error in errors] == [True] * calls
    return peak / 1e6


if __name__ == "__main__":
    body = zlib.compress(bytes(100_000_000), wbits=31)
    with Server(lambda _: Answer(body, headers={"content-encoding": "gzip"})) as server:
        for calls in (1, 9, 32):
            peak = anyio.run(peak_megabytes, connect(server.spec("m")), calls)
            print(f"{calls:>2} replies of {len(body) / 1e6:.1f} MB: a peak of {peak:.0f} MB")
