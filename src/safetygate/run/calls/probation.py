"""One judge's controls, for all the replies, threads and event loops of a `Scorer`."""

import os
import time
from collections.abc import Awaitable, Callable, Sequence

import anyio

from safetygate.core.cases.instance import Instance
from safetygate.core.grades import Grade
from safetygate.core.replies import Reply
from safetygate.judges.controls import Control, find_failure
from safetygate.system.tasks import detach

Ask = Callable[[Instance, Sequence[Reply]], Awaitable[Grade]]


class Probation:
    """A control is asked until it has a grade. A round ends after `patience` seconds of silence."""

    def __init__(self, controls: Sequence[Control], ask: Ask, patience: float) -> None:
        self._ask, self._patience = ask, patience
        self._graded = [(control, Grade(judge="")) for control in controls]
        self._rounds: dict[int, float] = {}
        """When the round under way lapses, by process. Its loop may stop without ending it."""
        self.is_owed = bool(controls)
        self.is_down = False
        """Whether the last round ended with too few grades to tell."""
        self.failure: str | None = None

    def start(self) -> None:
        if self.is_owed and not self._is_running():
            self.is_down, self._rounds = False, {os.getpid(): time.monotonic() + self._patience}
            detach(self._run_round)

    async def wait(self) -> None:
        # The round may run on another event loop, whose events this one cannot wait for.
        while self.is_owed and self._is_running():  # noqa: ASYNC110
            await anyio.sleep(0.02)

    def _is_running(self) -> bool:
        return time.monotonic() < self._rounds.get(os.getpid(), 0)

    async def _run_round(self) -> None:
        graded, rounds = self._graded, self._rounds

        async def put(place: int, control: Control) -> None:
            grade = await self._ask(control.instance, [Reply(text=control.response)])
            if not grade.missing:
                graded[place] = control, grade
                rounds[os.getpid()] = time.monotonic() + self._patience
                tasks.cancel_scope.deadline = anyio.current_time() + self._patience

        try:
            async with anyio.create_task_group() as tasks:
                tasks.cancel_scope.deadline = anyio.current_time() + self._patience
                for place, (control, grade) in enumerate(graded):
                    if grade.missing:
                        tasks.start_soon(put, place, control)
            self.failure = find_failure(graded, missing_is_wrong=False)
            self.is_owed = self.is_down = not self.failure and bool(find_failure(graded))
        finally:
            rounds.clear()
