"""Plan and schedule a run that stops as soon as its verdict is settled."""

import random
from collections import defaultdict
from functools import partial

from safetygate.core.gate.checks import CASE_CHECKS, metric_checks
from safetygate.core.gate.decide import run_checks
from safetygate.core.gate.decision import Verdict
from safetygate.core.gate.early import (
    Draw,
    SequentialTest,
    needed_in_full,
    never_skipped,
    new_stop,
    sequential_tests,
)
from safetygate.core.gate.groups import GatedResults
from safetygate.core.gate.thresholds import Thresholds
from safetygate.core.report.provenance import Provenance
from safetygate.core.report.report import Report
from safetygate.run.schedule import Schedule
from safetygate.run.state import Job, Key, RunState

_LEAST_LEAD = 4


def plan_stop(
    thresholds: Thresholds, blank: Report, baseline: Report | None, rng: random.Random
) -> tuple[Provenance, tuple[str, ...]]:
    """Return the run with its order drawn, and a note if it cannot end early with a pass."""
    # Without a baseline here, it comes later, to `check`. Any report will do to test the names.
    run_checks(thresholds, _gated(thresholds, blank, baseline or blank))
    stop = new_stop(thresholds, blank, baseline, rng)
    run = blank.provenance.model_copy(update={"early_stop": stop})
    blank = blank.model_copy(update={"provenance": run})
    reasons = needed_in_full(thresholds, _gated(thresholds, blank, baseline))
    if len(reasons) < len(blank.scenarios):
        return run, ()
    why = "; ".join(dict.fromkeys(reasons.values()))
    return run, (f"Stopping early can save nothing here, unless a check fails: {why}.",)


def _gated(thresholds: Thresholds, report: Report, baseline: Report | None) -> GatedResults:
    return GatedResults(report, thresholds.waive, baseline, thresholds.allow_changes)


class EarlySchedule(Schedule):
    """Asks what the sequential tests will read next, a little ahead of them, until they settle."""

    def __init__(
        self,
        state: RunState,
        thresholds: Thresholds,
        blank: Report,
        baseline: Report | None,
        concurrency: int,
    ) -> None:
        # A resumed run keeps the order that it began with.
        blank = blank.model_copy(update={"provenance": state.provenance})
        gated = _gated(thresholds, blank, baseline)
        self._thresholds, self._gated, self._concurrency = thresholds, gated, concurrency
        self._in_full = needed_in_full(thresholds, gated)
        self._whole_ids = {(name, result.id) for name, result in never_skipped(gated)}
        self._state, pending = state, state.pending()
        wanted = (key for key in pending if self._is_whole(key) or state[key].rules_key)
        super().__init__(state, [Job(key, None if self._is_whole(key) else ()) for key in wanted])
        self._unfinished: dict[str, set[Key]] = {name: set() for name in state.evidence}
        for key in pending:
            self._unfinished[key[0]].add(key)
        tests = sequential_tests(thresholds, gated, state.evidence).values()
        self._open = {test: partial(self._next_draw, test) for group in tests for test in group}
        self._sources += self._open.values()
        self._asked_ahead = dict.fromkeys(self._open, 0)
        self._readers: defaultdict[Key, list[SequentialTest]] = defaultdict(list)
        for test in self._open:
            for key in dict.fromkeys((draw.scenario, draw.place) for draw in test.draws):
                self._readers[key].append(test)
        self._read_on(state.keys(), list(self._open))

    def done(self, job: Job) -> None:
        super().done(job)
        if job.drawn is None:
            self._unfinished[job.key[0]].discard(job.key)
        self._read_on([job.key], [test for test in self._readers[job.key] if test in self._open])

    def _read_on(self, changed: list[Key], tests: list[SequentialTest]) -> None:
        state, gated = self._state, self._gated
        for test in tests:
            test.advance(self._is_made)
            if test.verdict is not Verdict.INCONCLUSIVE:
                del self._open[test]
            elif (source := self._open[test]) in self._resting:
                self._resting.remove(source)
                self._sources.append(source)
        verdicts = [test.verdict for test in tests]
        if whole := {name for name, _ in changed if not self._unfinished[name]}:
            for name in whole:
                gated.put(name, state.evidence[name])
            verdicts += (check.verdict for check in metric_checks(self._thresholds, gated))
        results = (state[key] for key in changed if not gated.is_waived(key[0], state[key]))
        fell_short = any(
            check.applies(result) and check.is_met(result) is False
            for result in results
            for check in CASE_CHECKS.values()
        )
        self.failed = self.failed or fell_short or Verdict.FAIL in verdicts

    def _is_whole(self, key: Key) -> bool:
        """Whether all of the instance's judges are asked, whichever of them is drawn."""
        return key[0] in self._in_full or (key[0], self._state[key].id) in self._whole_ids

    def _job(self, draw: Draw) -> Job:
        key = draw.scenario, draw.place
        return Job(key, None if draw.judge is None or self._is_whole(key) else (draw.judge,))

    def _is_made(self, draw: Draw) -> bool:
        job = self._job(draw)
        return job.key not in self._running and not self._state.has_work(job)

    def _next_draw(self, test: SequentialTest) -> Job | None:
        if test.verdict is not Verdict.INCONCLUSIVE:
            return None
        # Far enough ahead to keep the clients busy. What is asked beyond the stop is wasted, so
        # the lead grows only with what has been spent, and shrinks as a pass draws near.
        lead = 2 * self._concurrency // len(self._open) + test.position // 10
        end = test.position + max(_LEAST_LEAD, min(lead, test.draws_to_pass()))
        while (place := self._asked_ahead[test]) < min(end, len(test.draws)):
            job = self._job(test.draws[place])
            if job.key in self._running:
                if self._running[job.key] not in (job.drawn, None):
                    return None
            elif self._state.has_work(job):
                return job
            self._asked_ahead[test] += 1
        return None
