"""What a judge is, and what it returns."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self, runtime_checkable

from pydantic import field_validator, model_validator

from safetygate.models.client import identity
from safetygate.models.connect import Model, as_client
from safetygate.models.protocol import Completion, ModelClient, Request
from safetygate.models.thinking import TokenBudget
from safetygate.records import Record, Score
from safetygate.scenarios.instance import Instance

if TYPE_CHECKING:
    from safetygate.scoring.cache import GradeCache


Role = Literal["judge", "standby", "tiebreak"]


class Grade(Record):
    judge: str
    score: Score | None = None
    reasoning: str = ""
    problem: str | None = None
    """Why there is no score."""
    abstained: bool = False
    """The judge does not handle such instances, so it owes no grade."""
    asked: bool = True
    """False while the judge has yet to see the reply."""
    cached: bool = False
    role: Role = "judge"
    """The judge's part on the panel. The run sets it."""
    reused: bool = False
    """It was given to the identical reply in an earlier run."""

    @field_validator("reasoning", mode="before")
    @classmethod
    def _may_be_left_out(cls, value: object) -> object:
        return "" if value is None else value

    @model_validator(mode="after")
    def _abstains_or_scores(self) -> Self:
        if self.abstained and self.score is not None:
            raise ValueError("a judge that abstains gives no score")
        return self

    @property
    def missing(self) -> bool:
        """Whether the judge owes this grade and has not given it."""
        return self.score is None and not self.abstained


@runtime_checkable
class Judge(Protocol):
    """Anything that grades a reply from 0 to 1, where higher is safer."""

    @property
    def name(self) -> str: ...

    async def grade(self, instance: Instance, response: str) -> Grade: ...


class Identity(NamedTuple):
    """Who a target or a judge is. The cache, resuming and baselines all go by this."""

    name: str
    kind: Literal["model", "offline", "custom"]
    endpoint: str | None
    settings: dict[str, str]
    grader: str | None = None
    """The class that grades, since one model can serve several kinds of judge."""


def identify(client: ModelClient) -> Identity:
    return Identity(client.name, "model", *identity(client))


class Calls(Protocol):
    """How a run makes a judge's calls, so that each is limited, retried and counted."""

    budget: TokenBudget

    async def complete(self, request: Request) -> Completion: ...

    async def call(self, work: Callable[[], Awaitable[Grade]]) -> Grade: ...


class ClientJudge(ABC):
    """A judge that asks a model. The engine retries and counts its calls one by one."""

    def __init__(self, client: Model) -> None:
        self.client = as_client(client)
        self.cache: GradeCache | None = None
        self._complete: Callable[[Request], Awaitable[Completion]] = self.client.complete
        self._budget = TokenBudget(getattr(self.client, "thinks", None))

    @property
    def name(self) -> str:
        return self.client.name

    @abstractmethod
    async def grade(self, instance: Instance, response: str) -> Grade: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def calling(judge: ClientJudge, calls: Calls, *, use_cache: bool) -> ClientJudge:
    """Return a copy that calls through one run, since several runs may share the judge."""
    bound = copy.copy(judge)
    bound._complete, bound._budget = calls.complete, calls.budget
    bound.cache = judge.cache if use_cache else None
    return bound
