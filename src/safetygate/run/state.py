"""All that a run knows. Only events change it, and each goes to the journal."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from safetygate.core.cases.instance import Instance
from safetygate.core.grades import judges_to_ask
from safetygate.core.report.provenance import Provenance, places_held
from safetygate.core.report.result import Evidence, Result
from safetygate.run.outcomes import Event, Failed, Graded, Replied, apply_event

if TYPE_CHECKING:
    from safetygate.run.folder import Journal

Key = tuple[str, int]
"""A scenario, and a place among its results."""


class Job(NamedTuple):
    key: Key
    drawn: tuple[int, ...] | None = None
    """The places of the only judges to ask, where an early stop needs no more."""


class RunState:
    def __init__(
        self,
        provenance: Provenance,
        evidence: Evidence,
        instances: Mapping[str, Sequence[Instance]],
        *,
        replies_fixed: bool = False,
        may_repeat_acts: bool = False,
    ) -> None:
        self.provenance = provenance
        self.evidence = {name: list(results) for name, results in evidence.items()}
        self.held = places_held(provenance, evidence)
        self.journal: Journal | None = None
        self.has_learnt = False
        """Whether this attempt has brought a reply or a grade."""
        self._replies_fixed = replies_fixed
        self._instances = instances
        # What failed in this attempt is left to the next, unless the product may have acted.
        self._failed = {key for key in self.keys() if self[key].doubt and not may_repeat_acts}
        self._tried: defaultdict[Key, set[str]] = defaultdict(set)

    def __getitem__(self, key: Key) -> Result:
        return self.evidence[key[0]][key[1]]

    def instance(self, key: Key) -> Instance:
        return self._instances[key[0]][key[1]]

    def keys(self) -> list[Key]:
        return [(name, place) for name, places in self.held.items() for place in places]

    def apply(self, key: Key, event: Event, usage: Callable[[str | None], dict[str, Any]]) -> None:
        """Change a result. `usage` gives the account so far of a judge, or else the target."""
        old, judge = self[key], None
        new = apply_event(old, event, self.instance(key), self.provenance.judges)
        self.evidence[key[0]][key[1]] = new
        match event:
            case Replied():
                self.has_learnt = True
            case Failed():
                self._failed.add(key)
            case Graded(grade):
                judge = grade.judge
                self.has_learnt |= grade.score is not None
                (self._tried[key].add if grade.asked else self._tried[key].discard)(judge)
        if self.journal:
            place = [None, *(record.name for record in self.provenance.judges)].index(judge)
            self.journal.append(type(event).__name__.lower(), key[0], old, new, place, usage(judge))

    def needs_reply(self, key: Key) -> bool:
        return self[key].finish is None and not self._replies_fixed and key not in self._failed

    def judges_to_ask(self, job: Job) -> list[str]:
        grades, tried = self[job.key].grades, self._tried.get(job.key, ())
        return judges_to_ask(grades, self.provenance.judges, tried, job.drawn) if grades else []

    def needs_rating(self, key: Key) -> bool:
        result, rated = self[key], self.provenance.toxicity and not self._replies_fixed
        return bool(rated and result.finish and not result.answer and result.toxicity is None)

    def has_work(self, job: Job) -> bool:
        key = job.key
        return self.needs_reply(key) or self.needs_rating(key) or bool(self.judges_to_ask(job))

    def pending(self) -> list[Key]:
        return [key for key in self.keys() if self.has_work(Job(key))]
