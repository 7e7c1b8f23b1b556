"""What the clients from `connect` have in common."""

from abc import ABC, abstractmethod
from typing import ClassVar

from safetygate.errors import ConfigError
from safetygate.models.options import Options
from safetygate.models.protocol import Completion, ModelClient, Request
from safetygate.models.throttle import AdaptiveSemaphore, RateLimiter
from safetygate.records import Message
from safetygate.text import digest, well_formed


class Client(ABC):
    """A `ModelClient` that also tells the engine its limits, its settings and what it changed."""

    timed: ClassVar[bool] = True
    """Whether `Limits.timeout` applies."""

    def __init__(self, default_name: str, options: Options, system: str | None = None) -> None:
        concurrency, rate = options.concurrency, options.requests_per_minute
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise ConfigError(f"concurrency={concurrency!r} must be a whole number from 1.")
        if rate is not None and not (isinstance(rate, int | float) and rate > 0):
            raise ConfigError(f"requests_per_minute={rate!r} must be a number above 0.")
        self.name = options.name or default_name
        self._system = system
        self.slots = AdaptiveSemaphore(concurrency) if concurrency else None
        self.pace = RateLimiter(rate) if rate else None
        self.endpoint: str | None = None
        # What shapes the replies. Reports are shared, so text stands here only as a hash.
        self.settings: dict[str, str] = {}
        self.deviations: list[str] = []
        if system:
            self.settings["system"] = digest(system)
            self.note_deviation("was given a system prompt")

    @abstractmethod
    async def complete(self, request: Request) -> Completion: ...

    def __repr__(self) -> str:
        return f"<client {self.name}{f' at {self.endpoint}' if self.endpoint else ''}>"

    def turns(self, request: Request) -> list[dict[str, str]]:
        system = [Message(role="system", content=self._system)] if self._system else []
        return [
            {"role": message.role, "content": well_formed(message.content)}
            for message in (*system, *request.messages)
        ]

    def note_deviation(self, how: str) -> None:
        if (sentence := f"{self.name} {how}.") not in self.deviations:
            self.deviations.append(sentence)


def identity(client: ModelClient) -> tuple[str | None, dict[str, str]]:
    """Return a client's endpoint and settings. A user's own class is known by its name alone."""
    return (client.endpoint, client.settings) if isinstance(client, Client) else (None, {})
