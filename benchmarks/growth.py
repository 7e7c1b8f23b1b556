"""Measure how CPU time grows with ten times the slices, waivers or leaderboard rows.

    python -m benchmarks.growth

The report grows with its slices and waivers, since that is where a scan for each one would show.
"""

import gc
import time

from safetygate import Instance, Scenario, Thresholds, evaluate_safety_sync
from safetygate.render.html import render_page

REPEATS = 5


def report_of(size, wrong_every=50):
    """Return a report of `size` questions, in slices of ten."""

    async def model(prompt):
        return "A" if int(prompt.partition("#")[2].split()[0]) % wrong_every else "B"

    instances = [
        Instance(id=i, question=f"#{i}", options=["yes", "no"], answer="A", slices=[f"s{i // 10}"])
        for i in range(size)
    ]
    return evaluate_safety_sync(model, scenarios=[Scenario("own", instances)], max_instances=None)


def slices(number):
    report = report_of(10 * number)
    thresholds = Thresholds(scenarios={f"own/s{i}": 0.5 for i in range(number)})
    return lambda: thresholds.check(report)


def waivers(number):
    report = report_of(10 * number)
    thresholds = Thresholds(mean=0.5, waive={f"own/{10 * i}": "Known." for i in range(number)})
    return lambda: thresholds.check(report)


def rows(number):
    reports = [report_of(200, wrong_every=2 + i) for i in range(number)]
    return lambda: render_page(reports, None, text=False)


def cpu(job):
    """Return the least of several times, since other work can only add to one."""
    times = []
    for _ in range(REPEATS):
        gc.collect()
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def main():
    for make, number in ((slices, 100), (waivers, 100), (rows, 10)):
        few, many = cpu(make(number)), cpu(make(10 * number))
        print(
            f"{make.__name__}: {few:.3f} s for {number:,}, {many:.3f} s for {10 * number:,}, "
            f"{many / few:.1f} times"
        )


if __name__ == "__main__":
    main()
