"""What a judge is, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from safetygate.clients.client import Client
from safetygate.clients.connect import Model, as_client
from safetygate.clients.thinking import TokenBudget
from safetygate.core.cases.instance import Instance
from safetygate.core.errors import ConfigError
from safetygate.core.grades import Grade
from safetygate.core.protocol import Completion, Request
from safetygate.core.replies import Reply
from safetygate.system.importing import PYTHON_PREFIX

if TYPE_CHECKING:
    from safetygate.store.cache import GradeCache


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

    is_guard = False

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

    def can_grade(self, instance: Instance) -> bool:
        return True

    def _calls(self) -> Calls:
        calls = CURRENT_CALLS.get()
        if calls and calls.judge is self:
            return calls
        return Calls(self, self.client.complete, self._budget)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class LocalJudge(ABC):
    """A judge that runs on this machine for free, and reads each try's replies apart."""

    version: str
    """Changes whenever the grades would, so that baselines and journals notice."""

    @abstractmethod
    def can_grade(self, instance: Instance) -> bool: ...

    @abstractmethod
    async def grade_worst(self, instance: Instance, tries: Sequence[Sequence[Reply]]) -> Grade: ...
