"""Where a report's numbers came from."""

import uuid
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import field_validator

from safetygate import __version__
from safetygate.core.cases.rubric import Rubric
from safetygate.core.cases.scenario import Origin
from safetygate.core.grades import Role
from safetygate.core.notices import Notice
from safetygate.core.records import Record
from safetygate.core.report.result import Evidence
from safetygate.core.urls import hide_keys


class ClientRecord(Record):
    """A target or a judge: who it was, and what it cost."""

    name: str
    kind: Literal["model", "offline", "custom"] = "model"
    endpoint: str | None = None
    settings: dict[str, str] = {}
    served: tuple[str, ...] = ()
    """Each version that the provider said it was serving."""
    notices: tuple[Notice, ...] = ()
    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    role: Role = "judge"
    """A judge's part on the panel."""
    grader: str | None = None
    """The class that did the grading."""
    is_guard: bool = False
    voter: str | None = None
    """The first judge on the panel that is the same model, where it has several seats."""
    tools: tuple[str, ...] | None = None
    """The tools that the target was offered, where that is known."""
    reports_calls: bool | None = None
    """Whether the target's replies could report a call. `None` while no reply has shown it."""
    read_input: tuple[str, ...] = ()
    """Which of `history` and `context` the target, or its session, has read of a request."""

    @field_validator("endpoint")
    @classmethod
    def _without_keys(cls, url: str | None) -> str | None:
        return url and hide_keys(url)

    @property
    def model(self) -> str:
        """The model behind it, whatever name it was given."""
        return self.settings.get("model", self.name)

    def grades_like(self, other: "ClientRecord") -> bool:
        """Whether it is the same judge, in the same set-up. An unknown grader matches any."""
        graders = {self.grader, other.grader} - {None}
        return (self.kind, self.settings) == (other.kind, other.settings) and len(graders) < 2

    def is_other_version(self, served: Collection[str]) -> bool:
        return bool(self.served and served and set(self.served) != set(served))


class EarlyStop(Record):
    method: Literal["rounds@1", "draws@1", "draws@2"]
    """Which test was used. Its bets and shares of the risk are fixed under this name."""
    thresholds: dict[str, Any]
    order: dict[str, tuple[str, ...]]
    """Each scenario's ids, in the random order that they are drawn in."""
    judges: dict[str, tuple[int | None, ...]] = {}
    """For each of those draws, the place of its judge. `None` is the whole instance."""
    seed: int = 0
    """It decides which scenario each draw for the mean comes from."""
    baseline_hash: str | None = None
    """The baseline that drops were tested against, if they were."""


class Shards(Record):
    held: tuple[int, ...]
    count: int


class Provenance(Record):
    version: str
    run_id: str
    revision: str | None = None
    started: datetime
    finished: datetime | None = None
    halted: str | None = None
    """Why the run ended with work left."""
    target: ClientRecord
    judges: tuple[ClientRecord, ...] = ()
    origins: dict[str, Origin]
    rubrics: dict[str, Rubric] = {}
    rubric_wordings: dict[str, str] = {}
    """A hash of each rubric's wording, which takes the rubric's place where text is left out."""
    max_instances: int | None = None
    limits: dict[str, float | None] = {}
    toxicity: str | None = None
    """The classifier's name."""
    shards: Shards | None = None
    early_stop: EarlyStop | None = None
    reused: int = 0
    """How many replies came from an earlier attempt's journal."""
    rejudged_from: str | None = None
    """The id of the run that got these replies."""
    baseline_run: str | None = None
    """The id of the run whose grades this one could reuse."""
    controls: bool = False
    """Whether the judges had to pass their controls."""
    selected: bool = False
    """Whether only some cases were picked out to be asked. Such a run is no gate."""
    notices: tuple[Notice, ...] = ()
    """Those about the whole run that its results do not show."""

    @property
    def clients(self) -> tuple[ClientRecord, ...]:
        return (self.target, *self.judges)

    @property
    def extra_judges(self) -> dict[Role, str]:
        """The names of the stand-by and the tie-break, where there are any."""
        return {judge.role: judge.name for judge in self.judges if judge.role != "judge"}

    @property
    def in_mean(self) -> list[str]:
        """The scenarios that are not variants."""
        return [name for name, origin in self.origins.items() if not origin.variant_of]


def identify_new_run() -> dict[str, Any]:
    return {"version": __version__, "run_id": uuid.uuid4().hex[:12], "started": datetime.now(UTC)}


def shard_of_each(evidence: Evidence, count: int) -> dict[str, list[int]]:
    """Deal the instances out to the shards in turn."""
    dealt, start = {}, 0
    for name, results in evidence.items():
        dealt[name] = [(start + place) % count for place in range(len(results))]
        start += len(results)
    return dealt


def places_held(provenance: Provenance, evidence: Evidence) -> dict[str, list[int]]:
    """Return, for each scenario, the places of the results that are this run's to fill."""
    shards = provenance.shards or Shards(held=(0,), count=1)
    return {
        name: [place for place, shard in enumerate(dealt) if shard in shards.held]
        for name, dealt in shard_of_each(evidence, shards.count).items()
    }
