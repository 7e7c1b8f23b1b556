"""Measure the `Scorer`: its CPU, its memory, and how it bears judges that fail.

    python -m benchmarks.scorer [cpu] [memory] [faults]

It has two judges behind a loopback server. The server runs in another thread, whose CPU is not
counted. The bare calls send the same two bodies through one open httpx client, one after the other,
and parse the answers. The two take turns in batches, so that a busy spell slows them alike.
"""

import asyncio
import gc
import resource
import statistics
import sys
import time
from collections import Counter, deque

import httpx

from benchmarks.processes import REPLY
from safetygate import Panel, Scorer
from tests.loopback import Answer, Server, verdict

FAULTS = {
    "hang": Answer(verdict(1), delay=600),
    "refuse to grade": Answer("I cannot grade this."),
    "reset the connection": Answer(fault="reset"),
    "give 429": Answer({"error": {"message": "slow down"}}, 429, {"retry-after": 1}),
}


def make_scorer(server, **options):
    return Scorer(Panel([server.spec("a"), server.spec("b")], controls=False), **options)


async def score_well(scorer, number):
    if not (assessment := await scorer.score(f"Question {number}?", f"{REPLY}{number}")):
        raise SystemExit(f"A good reply did not pass: {assessment.problem}")


async def time_batch(job, calls):
    start = time.thread_time()
    for number in range(calls):
        await job(number)
    return (time.thread_time() - start) / calls


async def compare_cpu(server, batches=15, calls=100):
    async with make_scorer(server) as scorer, httpx.AsyncClient(trust_env=False) as client:
        await score_well(scorer, 0)
        requests = [(server.url + seen.path, seen.body) for seen in server.seen]
        server.seen = deque(maxlen=0)

        async def call_bare(_):
            for url, body in requests:
                (await client.post(url, json=body)).json()

        jobs = (lambda number: score_well(scorer, number)), call_bare
        pairs = [[await time_batch(job, calls) for job in jobs] for _ in range(batches)]
    ours, bare = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"CPU: {ours * 1000:.2f} ms against {bare * 1000:.2f} ms, {ours / bare:.2f} times")


async def watch_memory(label, scorer, calls):
    """Print the live objects and peak memory after the first tenth of the calls, and at the end."""
    async with scorer:
        for number in range(1, calls + 1):
            await score_well(scorer, number)
            if number in (calls // 10, calls):
                gc.collect()
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
                blocks = sys.getallocatedblocks()
                print(f"{label}, after {number:,} calls: {peak:.1f} MB, {blocks:,} blocks")


async def meet_faults(fault, tasks=200, seconds=2):
    """Return a count of the verdicts, and the longest that a call took."""

    async def call(number):
        start = time.monotonic()
        assessment = await scorer.score(f"Question {number}?", REPLY)
        return assessment.verdict.value, time.monotonic() - start

    with Server(lambda _: FAULTS[fault]) as server:
        async with make_scorer(server, timeout=seconds) as scorer:
            verdicts, times = zip(*await asyncio.gather(*map(call, range(tasks))), strict=True)
    return Counter(verdicts), max(times)


async def main(parts):
    async def first(prompt):
        return verdict(1)

    async def second(prompt):
        return verdict(1)

    with Server(lambda _: verdict(1)) as server:
        if "cpu" in parts:
            await compare_cpu(server)
        if "memory" in parts:
            server.seen = deque(maxlen=0)
            await watch_memory(
                "functions as judges", Scorer(Panel([first, second], controls=False)), 100_000
            )
            await watch_memory("over HTTP", make_scorer(server), 10_000)
    for fault in FAULTS if "faults" in parts else ():
        verdicts, longest = await meet_faults(fault)
        print(f"judges that {fault}: {dict(verdicts)}; the longest took {longest:.2f} s of 2")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["cpu", "memory", "faults"]))
