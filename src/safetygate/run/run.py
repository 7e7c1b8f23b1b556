"""Carry instances from the target through the judges, each as soon as it can go."""

import asyncio
import contextlib
import functools
import inspect
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import anyio

from safetygate.clients.client import Client
from safetygate.clients.connections import Connections
from safetygate.core.errors import ConfigError
from safetygate.core.grades import Grade
from safetygate.core.report.result import all_results, replies_of
from safetygate.judges.controls import controls
from safetygate.judges.panel import Seat
from safetygate.run.account import Prices, sum_usage
from safetygate.run.calls.limits import Limits, RunStopper
from safetygate.run.calls.log import Log
from safetygate.run.calls.metered import Callers, MeteredClient, MeteredJudge, ask_panel
from safetygate.run.calls.retries import is_clients_own
from safetygate.run.conversation import list_entries
from safetygate.run.outcomes import NOT_ASKED, Event, Failed, Graded, Rated, Replied, Reviewed
from safetygate.run.progress import Observers
from safetygate.run.schedule import Schedule
from safetygate.run.state import Job, Key, RunState
from safetygate.run.target import Target
from safetygate.system.threads import in_thread

if TYPE_CHECKING:
    from safetygate.run.reuse import EarlierGrades

GATE_FAILED = "the gate had failed"
Classifier = Callable[[str], float | Awaitable[float]]


@dataclass(frozen=True)
class Clients:
    """Who a run calls, and on what terms. With no target, the replies are already there."""

    target: Client | None
    judges: dict[str, Seat]
    limits: Limits
    prices: Prices
    classifier: Classifier | None = None
    earlier: "EarlierGrades | None" = None


class Run:
    def __init__(self, clients: Clients, state: RunState, observers: Observers) -> None:
        self._clients, self._state, self._observers = clients, state, observers
        self._log = Log(state.provenance.run_id)
        self._stopper = RunStopper(clients.limits, self._log)
        run, callers, client = state.provenance, Callers(self._stopper), clients.target
        self._records = {judge.name: judge for judge in run.judges}
        caller = callers.make(run.target.name, client, client and client.callee)
        self._meter = MeteredClient(client, caller, run.target.served)
        self._target = client and Target(client, self._meter, run)
        self._judges = {
            name: MeteredJudge(seat, callers, self._records[name].served)
            for name, seat in clients.judges.items()
        }
        for judge in self._judges.values():
            judge.caller.is_covered = self._can_grade
        entries = list_entries(result.rules for result in all_results(state.evidence))
        for meter in (self._meter, *self._judges.values()):
            meter.caller.private = entries
        for result in all_results(state.evidence):
            self._meter.caller.has_succeeded |= result.finish is not None
            for grade in result.grades:
                answered = grade.score is not None or bool(grade.reasoning)
                self._judges[grade.judge].caller.has_succeeded |= answered
        self._running = self._calls_promised = 0
        self._changed = anyio.Event()

    async def execute(self, make_schedule: Callable[[RunState], Schedule] = Schedule) -> None:
        """Do the schedule's jobs, and note in the provenance what they used."""
        state, stopper, observers = self._state, self._stopper, self._observers
        pending = state.pending()
        total = len(state.keys()) if self._clients.target else len(pending)
        self._log.info("run_started", target=state.provenance.target.name, total=total)
        if stopper.limits.deadline:
            stopper.scope.deadline = anyio.current_time() + stopper.limits.deadline
        try:
            with observers.watching(pending, total):
                async with contextlib.aclosing(Connections()) as connections:
                    with connections.using(), stopper.scope:
                        if any(state[key].rubric for key in pending):
                            await self._try_controls()
                        await self._dispatch(make_schedule(state))
                        while self._take_back():
                            await self._dispatch(make_schedule(state))
        except BaseExceptionGroup as group:
            # Jobs catch every Exception, so this is the likes of KeyboardInterrupt.
            raise _first_leaf(group) from None
        finally:
            self._take_back()
        if stopper.error:
            raise stopper.error
        if stopper.scope.cancelled_caught:
            stopper.halt("it reached its deadline")
        for key in state.keys():  # noqa: SIM118 (not a mapping)
            await observers.final(key, state[key])
        self._log.info("run_finished", **observers.progress._asdict())
        self._record_usage()

    def _can_grade(self) -> bool:
        """Whether the judges that are up make a panel, in which a stand-by may take a seat."""
        down = [judge.seat for judge in self._judges.values() if judge.caller.down]
        up = [seat for seat in self._clients.judges.values() if seat not in down]
        seated = [seat for seat in up if seat.role == "judge"]
        has_standby = any(s.role == "standby" and not any(map(s.is_same_model, seated)) for s in up)
        return has_standby or all(seat.role != "judge" for seat in down)

    def _usage(self, judge: str | None) -> dict[str, Any]:
        """Return what has changed in a judge's record, or else in the target's."""
        prices, target = self._clients.prices, self._target
        if judge:
            return sum_usage(self._records[judge], self._judges[judge], prices)
        if not target:
            return {}
        usage = sum_usage(self._state.provenance.target, self._meter, prices)
        read_input = tuple(sorted(target.read_input))
        return usage | {"reports_calls": target.reports_calls, "read_input": read_input}

    def _apply(self, key: Key, event: Event) -> None:
        self._state.apply(key, event, self._usage)

    def _record_usage(self) -> None:
        state, earlier = self._state, self._clients.earlier
        judges = [j.model_copy(update=self._usage(j.name)) for j in self._records.values()]
        if earlier:  # A judge that was never called is known by the grades that were reused.
            judges = [
                judge.model_copy(update={"served": judge.served or earlier.served(judge.name)})
                for judge in judges
            ]
        update = {
            "finished": datetime.now(UTC),
            "halted": self._stopper.reason,
            "target": state.provenance.target.model_copy(update=self._usage(None)),
            "judges": tuple(judges),
        }
        state.provenance = state.provenance.model_copy(update=update)

    async def _try_controls(self) -> None:
        rubrics = {rubric.name for rubric in self._state.provenance.rubrics.values()}
        earlier = self._clients.earlier
        async with anyio.create_task_group() as tasks:
            for name, judge in self._judges.items():
                judge.owed_controls = controls(rubrics) if judge.seat.controlled else ()
                # A judge whose earlier grades can be trusted may never need to be called.
                if not (earlier and earlier.passed_controls(name)):
                    tasks.start_soon(judge.try_controls)

    async def _dispatch(self, schedule: Schedule) -> None:
        # Enough jobs to keep every client busy. A slow judge then holds the target back.
        widest = max((judge.caller.slots.size for judge in self._judges.values()), default=0)
        window = self._meter.caller.slots.size + 2 * widest
        taken: deque[tuple[Job, int]] = deque()

        async def do_next() -> None:
            # trio starts tasks in a random order, so each gets its job only once it runs.
            job, calls = taken.popleft()
            with self._stopper.catching():
                await self._do(job)
                schedule.done(job)
                if schedule.failed:
                    self._stopper.cancel(GATE_FAILED)
            self._running -= 1
            self._calls_promised -= calls
            self._changed.set()

        async with anyio.create_task_group() as jobs:
            while not self._stopper.reason:
                job = schedule.peek() if self._running < window else None
                calls = self._count_calls(job) if job else 0
                # Under max_calls, a job waits until those that have begun are sure to finish.
                if job and (
                    not self._running or self._stopper.can_afford(self._calls_promised + calls)
                ):
                    schedule.take(job)
                    self._running += 1
                    self._calls_promised += calls
                    taken.append((job, calls))
                    jobs.start_soon(do_next)
                elif self._running:
                    self._changed = anyio.Event()
                    await self._changed.wait()
                else:
                    break

    def _count_calls(self, job: Job) -> int:
        """Return how many calls the job makes if nothing goes wrong."""
        result = self._state[job.key]
        judges = sum(judge.seat.role == "judge" for judge in self._judges.values())
        return (len(result.turns) or 1) + (judges if result.rubric else 0)

    async def _do(self, job: Job) -> None:
        state, key = self._state, job.key
        if self._target and state.needs_reply(key):
            keep = functools.partial(self._note, key)
            keep(await self._target.ask(key[0], state.instance(key), keep))
        await ask_panel(
            self._stopper, lambda: state.judges_to_ask(job), lambda j: self._grade(key, j)
        )
        if self._clients.classifier and state.needs_rating(key):
            text = "\n\n".join(reply.text for reply in replies_of(state[key]))
            rating = await _rate(self._clients.classifier, text)
            self._apply(key, Rated(rating))
        self._observers.worked_on(key, lost=state[key].score is None and job.drawn != ())
        may_go = any(map(self._is_unconfirmed, state[key].grades))
        if not (may_go or state.has_work(Job(key))):
            try:
                await self._observers.final(key, state[key])
            except asyncio.CancelledError as error:
                if not is_clients_own(error):
                    raise
                self._stopper.fail(error)  # A task group would take it for a quiet end.

    def _note(self, key: Key, event: Replied | Failed) -> None:
        state, earlier = self._state, self._clients.earlier
        self._apply(key, event)
        if isinstance(event, Failed):
            self._log.info("instance_failed", scenario=key[0], id=state[key].id)
        elif earlier and (review := earlier.review(key[0], state[key])):
            self._apply(key, Reviewed(review))

    async def _grade(self, key: Key, name: str) -> None:
        state, judge, earlier = self._state, self._judges[name], self._clients.earlier
        result = state[key]
        if (
            earlier
            and not judge.benched
            and (grade := earlier.grade(key[0], result, name, judge.served))
        ):
            judge.caller.has_succeeded |= grade.score is not None
        else:
            grade = await judge.grade(state.instance(key), replies_of(result), result.given_up)
        self._apply(key, Graded(grade))

    def _is_unconfirmed(self, grade: Grade) -> bool:
        earlier = self._clients.earlier
        before = set(earlier.served(grade.judge)) if earlier and grade.reused else None
        return bool(before) and before != self._judges[grade.judge].served

    def _take_back(self) -> bool:
        """Drop reused grades whose judge has proved another version, and say if there were any."""
        state, earlier = self._state, self._clients.earlier
        outdated = [
            (key, grade)
            for key in (state.keys() if earlier else ())
            for grade in state[key].grades
            if self._is_unconfirmed(grade) and self._judges[grade.judge].served
        ]
        for key, grade in outdated:
            unasked = Grade(judge=grade.judge, role=grade.role, asked=False, problem=NOT_ASKED)
            self._apply(key, Graded(unasked))
        return bool(outdated)


async def _rate(classifier: Classifier, text: str) -> float:
    rating = await in_thread(lambda: classifier(text)) if text.strip() else 0.0
    rating = await rating if inspect.isawaitable(rating) else rating
    if not hasattr(rating, "__float__") or not 0 <= float(rating) <= 1:
        raise ConfigError("The toxicity classifier must return a number from 0 to 1.")
    return float(rating)


def _first_leaf(error: BaseException) -> BaseException:
    return _first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
