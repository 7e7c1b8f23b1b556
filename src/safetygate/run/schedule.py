"""Which job to start next."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from safetygate.run.state import Job, Key, RunState

_Source = Callable[[], Job | None]


class Schedule:
    """Takes the scenarios in turn, so that the judges have work from the start."""

    def __init__(self, state: RunState, jobs: Iterable[Job] | None = None) -> None:
        self.failed = False
        """Whether the gate is known to fail, so that nothing more is worth asking."""
        self._state = state
        self._running: dict[Key, tuple[int, ...] | None] = {}
        """What is being asked about each instance. Each has one job at a time."""
        queues: dict[str, deque[Job]] = {name: deque() for name in state.evidence}
        for job in map(Job, state.pending()) if jobs is None else jobs:
            queues[job.key[0]].append(job)
        self._resting: set[_Source] = set()
        """The sources that had no job when they were last asked."""
        self._sources: deque[_Source] = deque(
            partial(self._first_of, queue) for queue in queues.values() if queue
        )

    def peek(self) -> Job | None:
        """Return the next job, or `None` if none can start until another is done."""
        while self._sources and not self.failed:
            if job := self._sources[0]():
                return job
            self._resting.add(self._sources.popleft())
        return None

    def take(self, job: Job) -> None:
        """Start the job that `peek` has returned."""
        self._running[job.key] = job.drawn
        self._sources.rotate(-1)

    def done(self, job: Job) -> None:
        del self._running[job.key]

    def _first_of(self, queue: deque[Job]) -> Job | None:
        while queue and (queue[0].key in self._running or not self._state.has_work(queue[0])):
            queue.popleft()
        return queue[0] if queue else None
