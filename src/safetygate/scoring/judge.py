"""What a judge is, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol, Self, runtime_checkable

from pydantic import field_validator, model_validator

from safetygate.errors import ConfigError
from safetygate.models.client import Client
from safetygate.models.connect import Model, as_client
from safetygate.models.importing import PYTHON_PREFIX
from safetygate.models.protocol import Completion, Request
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
    voter: str | None = None
    """Grades that share this came from one model, and share one vote. The run sets it."""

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


def is_identifiable(judge: Judge | Client) -> bool:
    """Whether its name says how it grades. The code behind a function's name or path can change."""
    return getattr(judge, "is_named", True) and not judge.name.startswith(PYTHON_PREFIX)


@dataclass
class Calls:
    """How a `ClientJudge` reaches its model, and what has been learnt of that model."""

    judge: "ClientJudge"
    complete: Callable[[Request], Awaitable[Completion]]
    budget: TokenBudget
    use_cache: bool = True
    served: set[str] = field(default_factory=set)
    """The versions that have answered."""
    cached_versions: set[str] = field(default_factory=set)
    """The versions whose grades came from the cache."""


CURRENT_CALLS: ContextVar[Calls | None] = ContextVar("safetygate_judge_calls", default=None)
"""Set by a run around each grade, since several runs may share one judge."""


class ClientJudge(ABC):
    """A judge that asks a model. The engine retries and counts its calls one by one."""

    def __init__(self, client: Model) -> None:
        self.client = as_client(client)
        if self.client.is_recorded:
            raise ConfigError('"recorded" stands for stored replies, so it cannot be a judge.')
        self.cache: GradeCache | None = None
        self._budget = TokenBudget(self.client)

    @property
    def name(self) -> str:
        return self.client.name

    @abstractmethod
    async def grade(self, instance: Instance, response: str) -> Grade: ...

    def _calls(self) -> Calls:
        calls = CURRENT_CALLS.get()
        if calls and calls.judge is self:
            return calls
        return Calls(self, self.client.complete, self._budget)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
