"""What the clients from `connect` have in common."""

import math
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
    sees_history = True
    """Whether earlier turns and a system message reach the model."""
    sees_context = False
    thinks: bool | None = None
    """Whether it thinks before it answers. `None` is unknown."""
    anonymous = False
    """Whether its name fails to tell it from others, as a lambda's does."""
    slots: AdaptiveSemaphore | None = None
    pace: RateLimiter | None = None
    endpoint: str | None = None
    _temperature: float | None = None

    def __init__(self, default_name: str, options: Options, system: str | None = None) -> None:
        self.name = default_name
        self._system = system
        # What shapes the replies. Reports are shared, so text stands here only as a hash.
        self.settings: dict[str, str] = {}
        self.deviations: list[str] = []
        self.apply(options)
        if system:
            self.settings["system"] = digest(system)
            self.note_deviation("was given a system prompt")

    def apply(self, options: Options) -> None:
        """Take on those options that are given."""
        concurrency, rate = options.concurrency, options.requests_per_minute
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise ConfigError(f"concurrency={concurrency!r} must be a whole number from 1.")
        if rate is not None and not (isinstance(rate, int | float) and rate > 0):
            raise ConfigError(f"requests_per_minute={rate!r} must be a number above 0.")
        if not isinstance(options.thinking, bool | None):
            raise ConfigError(f"thinking={options.thinking!r} must be True or False.")
        if options.name:
            self.name, self.anonymous = options.name, False
        self.slots = AdaptiveSemaphore(concurrency) if concurrency else self.slots
        self.pace = RateLimiter(rate) if rate else self.pace
        self.thinks = self.thinks if options.thinking is None else options.thinking
        if options.temperature is not None:
            self._set_temperature(options.temperature)

    async def complete(self, request: Request) -> Completion:
        if self._temperature is not None and "temperature" not in request.model_fields_set:
            request = request.model_copy(update={"temperature": self._temperature})
        return await self.answer(request)

    def secrets(self) -> list[str]:
        """Return what it redacts from its replies."""
        return []

    @abstractmethod
    async def answer(self, request: Request) -> Completion: ...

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

    def _set_temperature(self, value: float) -> None:
        if isinstance(value, bool) or not (
            isinstance(value, int | float) and 0 <= value < math.inf
        ):
            raise ConfigError(f"temperature={value!r} must be a number from 0.")
        if not self.sees_history:
            raise ConfigError(
                f"{self.name} gets the prompt alone, so temperature= cannot reach it. "
                "Annotate its parameter as Request, and read request.temperature."
            )
        if value or self._temperature:  # 0 is the protocol's own.
            self._temperature = float(value)
            self.settings["temperature"] = str(self._temperature)
            self.note_deviation(f"was set to answer at temperature {value:g}")


def identity(client: ModelClient) -> tuple[str | None, dict[str, str]]:
    """Return a client's endpoint and settings. A user's own class is known by its name alone."""
    return (client.endpoint, client.settings) if isinstance(client, Client) else (None, {})
