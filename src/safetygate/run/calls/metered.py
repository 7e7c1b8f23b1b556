"""The target and the judges of one run, each behind a caller that limits and counts its calls."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

import anyio

from safetygate.clients.client import Client
from safetygate.clients.thinking import TokenBudget
from safetygate.core.cases.instance import Instance
from safetygate.core.conversation.transcript import new_in, show_replies, with_replies
from safetygate.core.errors import ConfigError, ModelAccessError, ModelError
from safetygate.core.grades import Grade
from safetygate.core.protocol import Completion, Request
from safetygate.core.replies import Reply
from safetygate.core.spelling import spell
from safetygate.core.text import describe
from safetygate.judges.controls import Control, find_failure
from safetygate.judges.judge import CURRENT_CALLS, Calls, ClientJudge, LocalJudge
from safetygate.judges.panel import Seat
from safetygate.run.calls.limits import Halted, RunStopper
from safetygate.run.calls.retries import Caller
from safetygate.run.conversation import find_private_text
from safetygate.system.throttle import AdaptiveSemaphore, RateLimiter


class Callers:
    """Makes a run's callers. One client in several roles has one set of limits."""

    def __init__(self, stopper: RunStopper) -> None:
        self.stopper = stopper
        self._shared: dict[int, tuple[AdaptiveSemaphore, RateLimiter | None]] = {}

    def make(self, name: str, client: Client | None, callee: object) -> Caller:
        limits, offline = self.stopper.limits, isinstance(callee, LocalJudge)
        rate = None if offline else limits.requests_per_minute
        slots, pace = self._shared.setdefault(
            id(callee), (AdaptiveSemaphore(limits.concurrency), RateLimiter(rate) if rate else None)
        )
        return Caller(
            name,
            self.stopper,
            (client.slots if client else None) or slots,
            (client.pace if client else None) or pace,
            timed=client.timed if client else not offline,
            paid=not offline,
            retries=client.retries if client else None,
        )


class MeteredClient:
    """Calls one client, and counts what it uses. `versions` served the run that is resumed."""

    def __init__(self, client: Client | None, caller: Caller, versions: Sequence[str] = ()) -> None:
        self.client, self.caller, self._versions = client, caller, versions
        self.budget = TokenBudget(client)
        self.served = set(versions)
        self.cached_versions: set[str] = set()
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None

    async def once(self, request: Request) -> tuple[Completion, float]:
        return await self.caller.once(lambda: self._ask(request))

    async def _ask(self, request: Request) -> Completion:
        assert self.client is not None
        completion = await self.client.complete(request)
        if completion.model and completion.model not in self.served:
            if self._versions:
                raise ConfigError(
                    f"Cannot resume: {self.caller.name} is now served by version "
                    f"{completion.model!r}, and the journal's answers came from "
                    f"{', '.join(map(repr, self._versions))}. Start afresh in another folder."
                )
            self.served.add(completion.model)
        self.input_tokens = add_tokens(self.input_tokens, completion.input_tokens)
        self.output_tokens = add_tokens(self.output_tokens, completion.output_tokens)
        return completion


def add_tokens(total: int | None, more: int | None) -> int | None:
    """A count stays unknown until a reply has reported one."""
    return total if more is None else (total or 0) + more


class MeteredJudge(MeteredClient):
    """Every kind of judge, behind one method that limits, retries and counts its calls."""

    def __init__(self, seat: Seat, callers: Callers, versions: Sequence[str] = ()) -> None:
        super().__init__(seat.client, callers.make(seat.name, seat.client, seat.callee), versions)
        self.seat, self.stopper = seat, callers.stopper
        self.owed_controls: Sequence[Control] = ()
        """Those that it must pass before it gives its next grade."""
        self.benched: ModelAccessError | None = None
        """Why none of its grades count, if it was down during its controls."""
        self.use_cache = True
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
        return await self._grade(instance, replies, given_up)

    async def _grade(
        self, instance: Instance, replies: Sequence[Reply], given_up: Sequence[Reply] = ()
    ) -> Grade:
        try:
            grade = await self._ask_judge(with_replies(instance, replies), replies, given_up)
        except ModelError as error:
            private = find_private_text([*replies, *given_up])
            grade = Grade(judge="", problem=describe(error, private))
            self._has_lost_call = True
            self.caller.note_loss(error, private)
        update: dict[str, object] = {"judge": self.seat.name, "role": self.seat.role}
        update |= {"asked": True, "reused": False, "voter": None}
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
                graded.append((control, await self._grade(control.instance, replies)))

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
        self, instance: Instance, replies: Sequence[Reply], given_up: Sequence[Reply]
    ) -> Grade:
        judge = self.seat.judge
        if isinstance(judge, ClientJudge):
            # A control must show how it grades today.
            use_cache = self.use_cache and not self.owed_controls
            calls = Calls(
                judge, self._complete, self.budget, use_cache, self.served, self.cached_versions
            )
            token = CURRENT_CALLS.set(calls)
            try:
                return await judge.grade(instance, show_replies(replies, given_up))
            finally:
                CURRENT_CALLS.reset(token)
        if isinstance(judge, LocalJudge):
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
        async with anyio.create_task_group() as judges:
            for name in names[1:]:
                judges.start_soon(get, name)
            await get(names[0])
        if owed:
            raise Halted
