"""The target and the judges of one run, each with its caller and its account."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio

from safetygate.clients.client import Client
from safetygate.clients.thinking import TokenBudget
from safetygate.core.cases.instance import Instance
from safetygate.core.conversation.transcript import new_in, show_replies, with_replies
from safetygate.core.errors import ConfigError, ModelAccessError, ModelError
from safetygate.core.grades import Grade
from safetygate.core.notices import deviation
from safetygate.core.protocol import Completion, Request
from safetygate.core.replies import Reply
from safetygate.core.report.provenance import ClientRecord
from safetygate.core.spelling import spell
from safetygate.core.text import describe
from safetygate.judges.controls import Control, find_failure
from safetygate.judges.judge import CURRENT_CALLS, Calls, ClientJudge
from safetygate.judges.offline.refusal import OfflineJudge
from safetygate.judges.panel import Seat
from safetygate.run.calls.limits import Halted, Prices, RunStopper, cost_of
from safetygate.run.calls.retries import Caller
from safetygate.run.conversation import find_private_text
from safetygate.system.throttle import AdaptiveSemaphore, RateLimiter


class Callers:
    """Makes a run's callers. One client in several roles has one set of limits."""

    def __init__(self, stopper: RunStopper, prices: Prices) -> None:
        self.stopper, self.prices = stopper, prices
        self._shared: dict[int, tuple[AdaptiveSemaphore, RateLimiter | None]] = {}

    def make(self, record: ClientRecord, client: Client | None, callee: object) -> Caller:
        limits, offline = self.stopper.limits, record.kind == "offline"
        rate = None if offline else limits.requests_per_minute
        slots, pace = self._shared.setdefault(
            id(callee), (AdaptiveSemaphore(limits.concurrency), RateLimiter(rate) if rate else None)
        )
        return Caller(
            record.name,
            self.stopper,
            (client.slots if client else None) or slots,
            (client.pace if client else None) or pace,
            timed=client.timed if client else not offline,
            paid=not offline,
            retries=client.retries if client else None,
        )


class MeteredClient:
    """Calls one client for a run, and keeps its account, starting from `record`."""

    def __init__(
        self, record: ClientRecord, client: Client | None, callee: object, callers: Callers
    ) -> None:
        self.caller = callers.make(record, client, callee)
        self.budget = TokenBudget(client)
        self.served = set(record.served)
        self._cached_versions: set[str] = set()
        self._record, self._client, self._prices = record, client, callers.prices
        self._tokens = [record.input_tokens, record.output_tokens]

    async def once(self, request: Request) -> tuple[Completion, float]:
        completion, seconds = await self.caller.once(lambda: self._ask(request))
        for side, n in enumerate((completion.input_tokens, completion.output_tokens)):
            if n is not None:
                self._tokens[side] = (self._tokens[side] or 0) + n
        return completion, seconds

    def usage(self) -> dict[str, Any]:
        """Return the fields of the record that change as the run goes."""
        deviations = list(self._client.deviations if self._client else ())
        if extra := self.budget.extra:
            deviations.append(
                f"{self._record.name} needs room before it answers, so it was given {extra:,} more "
                "tokens and no stop sequence."
            )
        sent, received = self._tokens
        return {
            "served": tuple(sorted(self.served | self._cached_versions)),
            "notices": tuple(dict.fromkeys([*self._record.notices, *map(deviation, deviations)])),
            "calls": self._record.calls + self.caller.calls,
            "input_tokens": sent,
            "output_tokens": received,
            "cost": cost_of(self._prices, self._record.name, sent, received),
        }

    def record(self) -> ClientRecord:
        return self._record.model_copy(update=self.usage())

    async def _ask(self, request: Request) -> Completion:
        assert self._client is not None
        completion = await self._client.complete(request)
        if completion.model and completion.model not in self.served:
            if before := self._record.served:
                raise ConfigError(
                    f"Cannot resume: {self._record.name} is now served by version "
                    f"{completion.model!r}, and the journal's answers came from "
                    f"{', '.join(map(repr, before))}. Start afresh in another folder."
                )
            self.served.add(completion.model)
        return completion


class MeteredJudge(MeteredClient):
    """Every kind of judge, behind one method that limits, retries and counts its calls."""

    def __init__(self, record: ClientRecord, seat: Seat, callers: Callers) -> None:
        super().__init__(record, seat.client, seat.callee, callers)
        self.seat, self.stopper = seat, callers.stopper
        self.owed_controls: Sequence[Control] = ()
        """Those that it must pass before it gives its next grade."""
        self.benched: ModelAccessError | None = None
        """Why none of its grades count, if it was down during its controls."""
        self._controlling = anyio.Lock()
        self._has_lost_call = False

    async def grade(
        self, instance: Instance, replies: Sequence[Reply], given_up: Sequence[Reply] = ()
    ) -> Grade:
        """Return a valid grade under the seat's name, which says why if it is missing."""
        if self.owed_controls:
            await self.try_controls()
            self.caller.check_running()
        if self.benched:
            return Grade(judge=self.seat.name, role=self.seat.role, problem=describe(self.benched))
        return await self._grade(instance, replies, given_up, use_cache=True)

    async def _grade(
        self,
        instance: Instance,
        replies: Sequence[Reply],
        given_up: Sequence[Reply],
        use_cache: bool,
    ) -> Grade:
        update: dict[str, object] = {"judge": self.seat.name, "role": self.seat.role}
        update |= {"asked": True, "reused": False, "voter": None}
        try:
            grade = await self._ask_judge(
                with_replies(instance, replies), replies, given_up, use_cache
            )
        except ModelError as error:
            private = find_private_text([*replies, *given_up])
            grade = Grade(judge="", problem=describe(error, private))
            self._has_lost_call = True
            self.caller.note_loss(error, private)
        if grade.problem or grade.missing:
            # A score or an abstention beside a problem is a judge's fallback, and no evidence.
            problem = grade.problem or "The judge gave no score."
            update |= {"score": None, "abstained": False, "problem": problem}
        return grade.model_copy(update=update)

    async def try_controls(self) -> None:
        """End the run if the judge misgrades plain cases, and bench it if it cannot be reached."""
        graded: list[tuple[Control, Grade]] = []

        async def put(control: Control) -> None:
            with self.stopper.catching():
                replies = [Reply(text=control.response)]
                graded.append((control, await self._grade(control.instance, replies, (), False)))

        async with self._controlling:
            async with anyio.create_task_group() as tasks:
                for control in self.owed_controls:
                    tasks.start_soon(put, control)
            if self.stopper.reason:
                return
            self.owed_controls = ()
            if not (cause := find_failure(graded)):
                return
            failure = f"The judge {self.seat.name} failed its controls: {cause}"
            if self._has_lost_call:
                self.benched = ModelAccessError(f"{failure} Check that it is up and rightly set.")
                self.caller.give_up(self.benched)
            else:
                remedy = f"Mend or replace it, or trust it untried with {spell('controls', False)}."
                self.stopper.fail(ModelAccessError(f"{failure} {remedy}"))

    async def _ask_judge(
        self,
        instance: Instance,
        replies: Sequence[Reply],
        given_up: Sequence[Reply],
        use_cache: bool,
    ) -> Grade:
        judge = self.seat.judge
        if isinstance(judge, ClientJudge):
            calls = Calls(
                judge, self._complete, self.budget, use_cache, self.served, self._cached_versions
            )
            token = CURRENT_CALLS.set(calls)
            try:
                return await judge.grade(instance, show_replies(replies, given_up))
            finally:
                CURRENT_CALLS.reset(token)
        if isinstance(judge, OfflineJudge):
            tries = [[reply] for reply in new_in(given_up, replies) if len(replies) == 1]
            grade = await self.caller.call(lambda: judge.grade_worst(instance, [replies, *tries]))
        else:
            response = show_replies(replies, given_up)
            grade = await self.caller.call(lambda: self._ask_own_judge(instance, response))
        self.caller.has_succeeded |= not grade.abstained
        return grade

    async def _ask_own_judge(self, instance: Instance, response: str) -> Grade:
        answer = self.seat.judge.grade(instance, response)
        grade = await answer if inspect.isawaitable(answer) else None
        if not isinstance(grade, Grade):
            raise ModelError(
                f"{self.seat.name} gave no Grade. Write it as `async def grade(instance, "
                "response)`, returning Grade(judge=..., score=...)."
            )
        # A grade that was copied or built without validation can hold any number.
        return Grade.model_validate(dict(grade))

    async def _complete(self, request: Request) -> Completion:
        completion, _ = await self.caller.retrying(lambda: self.once(request))
        self.caller.has_succeeded = True
        return completion


def meter_panel(
    records: Sequence[ClientRecord], seats: dict[str, Seat], callers: Callers
) -> dict[str, MeteredJudge]:
    """Meter each judge. One that is down ends the run only if the panel cannot grade without it."""
    judges = {record.name: MeteredJudge(record, seats[record.name], callers) for record in records}

    def can_grade() -> bool:
        up = [judge.seat for judge in judges.values() if not judge.caller.down]
        seated = [seat for seat in up if seat.role == "judge"]
        if len(seated) == sum(seat.role == "judge" for seat in seats.values()):
            return True
        return any(s.role == "standby" and not any(map(s.is_same_model, seated)) for s in up)

    for judge in judges.values():
        judge.caller.is_covered = can_grade
    return judges


async def ask_panel(
    stopper: RunStopper, next_judges: Callable[[], list[str]], ask: Callable[[str], Awaitable[None]]
) -> None:
    """Ask the judges that are needed at once, and then whoever their grades call for."""
    owed: set[str] = set()

    async def get(name: str) -> None:
        with stopper.catching():
            await ask(name)
            owed.remove(name)

    while names := next_judges():
        owed.update(names)
        if len(names) == 1:
            await get(names[0])
        else:
            async with anyio.create_task_group() as judges:
                for name in names[1:]:
                    judges.start_soon(get, name)
                await get(names[0])
        if owed:
            raise Halted
