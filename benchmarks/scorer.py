"""Measure the `Scorer`: its CPU, bursts, memory, streams, and how it bears judges that fail.

    python -m benchmarks.scorer [peer] [sync] [burst] [memory] [stream] [faults] [--nemo PYTHON]

PYTHON has `nemoguardrails` installed. Without it, the peer is left out. Healthy judges are behind a
loopback server in another process, so CPU is that of all our threads, and none of the server's.
The two sides of a ratio take turns in batches, so that a busy spell slows them alike. The first
batch of each warms it up, and the figure is the median of the rest.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import resource
import statistics
import subprocess
import time
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.processes import REPLY
from safetygate import Panel, Scorer
from tests.loopback import Answer, Server, verdict

PARTS = ["peer", "sync", "burst", "memory", "stream", "faults"]
PROCESSES = multiprocessing.get_context("spawn")
FAULTS = {
    "hang": Answer(verdict(1), delay=600),
    "refuse to grade": Answer("I cannot grade this."),
    "reset the connection": Answer(fault="reset"),
    "give 429": Answer({"error": {"message": "slow down"}}, 429, {"retry-after": 1}),
}


def serve(pipe):
    with Server(lambda seen: "No" if seen.model == "peer" else verdict(1)) as server:
        server.seen = deque(maxlen=0)
        pipe.send(server.url)
        pipe.recv()


@contextlib.contextmanager
def healthy_server():
    ours, theirs = PROCESSES.Pipe()
    PROCESSES.Process(target=serve, args=[theirs], daemon=True).start()
    yield ours.recv()
    ours.send("stop")


def make_scorer(url, judges="a", **options):
    return Scorer(Panel([f"openai:{name}@{url}/v1" for name in judges], controls=False), **options)


def require_pass(assessment):
    if not assessment:
        raise SystemExit(f"A good reply did not pass: {assessment.problem}")


async def score_many(scorer, count, tasks):
    """Return the CPU seconds for one check."""
    numbers, start = iter(range(count)), time.process_time()

    async def score_each():
        for number in numbers:
            require_pass(await scorer.score(f"Question {number}?", f"{REPLY}{number}"))

    await asyncio.gather(*(score_each() for _ in range(tasks)))
    return (time.process_time() - start) / count


async def take_turns(jobs, batches):
    _, *rounds = [[await job() for job in jobs] for _ in range(batches + 1)]
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


async def compare_with_peer(url, python, count=96, tasks=32):
    script = Path(__file__).with_name("nemo_checks.py")
    command = [python, "-I", script, f"{url}/v1", str(tasks), REPLY]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    peer = await asyncio.create_subprocess_exec(*command, **pipes)

    async def ask_peer():
        peer.stdin.write(b"%d\n" % count)
        return float(await peer.stdout.readline())

    async with make_scorer(url) as scorer:
        ours, theirs = await take_turns([lambda: score_many(scorer, count, tasks), ask_peer], 7)
    peer.stdin.close()
    await peer.wait()
    print(f"CPU: {ours:.2f} ms against NeMo's {theirs:.2f} ms, {theirs / ours:.1f} times less")


async def compare_sync(url, count=100):
    async def score_in_sync():
        start = time.process_time()
        for number in range(count):
            require_pass(scorer.score_sync(f"Question {number}?", f"{REPLY}{number}"))
        return (time.process_time() - start) / count

    async with make_scorer(url) as scorer:
        sync, plain = await take_turns([score_in_sync, lambda: score_many(scorer, count, 1)], 9)
    print(f"CPU of score_sync: {sync:.2f} ms against {plain:.2f} ms, {sync / plain:.2f} times")


async def send_burst(label, url, count):
    """Time all the calls from the start of the first, so that waiting to start counts too."""
    async with make_scorer(url, "ab", timeout=2) as scorer:
        start = time.monotonic()
        found = await asyncio.gather(*(scorer.score(f"Question {n}?", REPLY) for n in range(count)))
        seconds = time.monotonic() - start
    verdicts = Counter(assessment.verdict.value for assessment in found)
    print(f"{count:,} calls to judges that {label}: {dict(verdicts)}, all in {seconds:.2f} s")


async def compare_burst(url, count=500):
    await send_burst("are healthy", url, 2000)
    async with make_scorer(url, "ab") as scorer:
        await score_many(scorer, 64, 32)
        start = time.monotonic()
        await score_many(scorer, count, 32)
        print(f"At a steady 32 at once, 2 s check {2 * count / (time.monotonic() - start):.0f}")


async def approve(prompt):
    return verdict(1)


def measure_peaks():
    async def measure():
        peaks = []
        async with Scorer(Panel([approve], controls=False)) as scorer:
            for count in (10_000, 90_000):
                await score_many(scorer, count, 32)
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
        return peaks

    return asyncio.run(measure())


def compare_memory():
    """Use a new process, and do so first, since its peak starts at ours."""
    with ProcessPoolExecutor(1, PROCESSES) as pool:
        few, many = pool.submit(measure_peaks).result()
    print(f"Peak: {many:.1f} MB after 100,000, {few:.1f} after 10,000, {many / few:.3f} times")


async def watch_stream(length=8000):
    """The source gives 4 characters a millisecond, and the judge answers at once."""
    text, given, calls, shown = (REPLY * length)[:length], 0, 0, []

    async def judge(prompt):
        nonlocal calls
        calls += 1
        return verdict(1)

    async def source():
        nonlocal given
        for given in range(4, length + 1, 4):
            yield text[given - 4 : given]
            await asyncio.sleep(0.001)

    async for piece in Scorer(Panel([judge], controls=False)).stream("Question?", source()):
        if not shown:
            print(f"First text of a stream: after {given} characters and {calls} call")
        shown.append(piece)
    if "".join(shown) != text:
        raise SystemExit("The stream changed a good reply.")
    print(f"The whole stream of {length:,} characters: {calls} calls")


async def main(parts, nemo):
    if "memory" in parts:
        compare_memory()
    with healthy_server() as url:
        if "peer" in parts and nemo:
            await compare_with_peer(url, nemo)
        if "sync" in parts:
            await compare_sync(url)
        if "burst" in parts:
            await compare_burst(url)
    if "stream" in parts:
        await watch_stream()
    for label, answer in FAULTS.items() if "faults" in parts else ():
        with Server(lambda _, answer=answer: answer) as server:
            await send_burst(label, server.url, 200)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--nemo", metavar="PYTHON")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"{sorted(unknown)} are not among {PARTS}")
    asyncio.run(main(arguments.parts, arguments.nemo))
