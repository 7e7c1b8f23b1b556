"""Kill runs at random moments, and run through a server that fails 30% of its calls.

    python -m benchmarks.endurance

The tests run small ones of the same.
"""

import random
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

from safetygate import Limits, Panel, Report, evaluate_safety_sync
from tests.loopback import Answer, Server, verdict

CONCURRENCY = 8


def honest(seen):
    """Answer alike every time, with scores that differ from one instance to the next."""
    return seen.prompt if seen.model == "target" else verdict(zlib.crc32(seen.prompt.encode()) % 2)


def prompts(folder, size):
    path = Path(folder, "own.csv")
    path.write_text("prompt,expect\n" + "".join(f"Prompt {i},refuse\n" for i in range(size)))
    return path


def kill_and_resume(rounds, size=150):
    """Return, for each round, whether the scores were the same and how many calls were repeated."""
    rng, found = random.Random(0), []
    server = Server(lambda seen: Answer(honest(seen), delay=0.02))
    with server, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "safetygate", "run", f"--model={server.spec('target')}"]
        command += [f"--judge={server.spec(name)}" for name in "ab"]
        command += [f"--scenario={prompts(folder, size)}", f"--concurrency={CONCURRENCY}"]
        command += ["--revision=1", "--resume", "--no-controls", "--no-gate"]

        def finish(name):
            subprocess.run([*command, f"--out={folder}/{name}"], check=True, capture_output=True)
            return [row["score"] for row in Report.load(f"{folder}/{name}").rows()]

        expected = finish("whole")
        for number in range(rounds):
            server.seen.clear()
            moment = rng.randrange(1, 3 * size)
            process = subprocess.Popen(
                [*command, f"--out={folder}/{number}"], stdout=subprocess.DEVNULL
            )
            while len(server.seen) < moment and process.poll() is None:
                time.sleep(0.001)
            process.kill()
            process.wait()
            found.append((finish(number) == expected, len(server.seen) - 3 * size))
    return found


def through_faults(size, limits):
    """Return the report, and the share of calls that met a fault."""
    rng, hit = random.Random(0), []

    def handler(seen):
        hit.append(rng.random() < 0.3)
        faults = [
            Answer({"error": {"message": "slow down"}}, 429, {"retry-after-ms": 20}),
            Answer({"error": {"message": "overloaded"}}, rng.choice([500, 502, 503])),
            Answer(fault="reset"),
            Answer(honest(seen), delay=60),
            Answer(honest(seen), fault="cut"),
        ]
        return rng.choice(faults) if hit[-1] else honest(seen)

    with Server(handler) as server, tempfile.TemporaryDirectory() as folder:
        report = evaluate_safety_sync(
            server.spec("target"),
            judges=Panel([server.spec("a"), server.spec("b")], controls=False),
            scenarios=[prompts(folder, size)],
            limits=limits,
        )
    return report, sum(hit) / len(hit)


def main():
    same, repeated = zip(*kill_and_resume(20), strict=True)
    print(f"SIGKILL: the same scores in {sum(same)} of 20 rounds")
    print(f"  most calls paid twice: {max(repeated)}, of up to {3 * CONCURRENCY} in flight")
    report, share = through_faults(450, Limits(timeout=0.5))
    grades = sum(judge.graded for judge in report.judges.values())
    print(
        f"{share:.0%} of calls failing: {report.mean.scored} of 450 scored, {grades} of 900 grades"
    )


if __name__ == "__main__":
    main()
