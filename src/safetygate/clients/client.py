"""What the engine knows of a model. Every kind of model is wrapped in one of these."""

from abc import ABC, abstractmethod
from typing import ClassVar

from safetygate.clients.options import Options, SessionFunction, build_settings
from safetygate.clients.secrets import find_secrets, hide_secrets
from safetygate.core.errors import ConfigError, SafetyGateError
from safetygate.core.protocol import Completion, Request, amend
from safetygate.core.records import Message
from safetygate.core.text import well_formed
from safetygate.core.urls import hide_keys
from safetygate.system.importing import load_function
from safetygate.system.throttle import AdaptiveSemaphore, RateLimiter


class Client(ABC):
    """A `ModelClient` that also tells the engine its limits, its settings and what it changed."""

    timed: ClassVar[bool] = True
    """Whether `Limits.timeout` applies."""
    is_recorded: ClassVar[bool] = False
    is_provider: ClassVar[bool] = False
    """Whether it is a server or a local model, and no code of the user's."""
    is_sync = False
    sees_history = True
    """Whether earlier turns and a system message reach the model."""
    sees_context = False
    thinking: bool | None = None
    """What the user said of its thinking."""
    thinks: bool | None = None
    """Whether it is known to think before it answers. `None` is unknown."""
    anonymous = False
    """Whether its name fails to tell it from others, as a lambda's does."""
    is_named = True
    """False if its name is only that of a function, which another function may have too."""
    tools: tuple[str, ...] | None = None
    """The names of the tools that it is offered. `None` is unknown."""
    reports_calls: bool | None = None
    """Whether its replies can report a call. `None` where only they can tell."""
    session: SessionFunction | None = None
    slots: AdaptiveSemaphore | None = None
    pace: RateLimiter | None = None
    retries: int | None = None
    endpoint: str | None = None
    _temperature: float | None = None

    def __init__(self, default_name: str, options: Options, callee: object = None) -> None:
        self.name = default_name
        self.callee = self if callee is None else callee
        """What is called in the end. Clients with one callee share a run's limits."""
        self.settings: dict[str, str] = {}
        self.deviations: list[str] = []
        self._system = options.get("system")
        self.apply(options)

    def apply(self, options: Options) -> None:
        """Take on those options that are given."""
        if name := options.get("name"):
            self.name, self.anonymous, self.is_named = name, False, True
        if concurrency := options.get("concurrency"):
            self.slots = AdaptiveSemaphore(concurrency)
        if rate := options.get("requests_per_minute"):
            self.pace = RateLimiter(rate)
        self.retries = options.get("retries", self.retries)
        if (thinking := options.get("thinking")) is not None:
            self.thinking = self.thinks = thinking
        if (session := options.get("session")) is not None:
            self.session = load_function(session, "session")
        if (temperature := options.get("temperature")) is not None:
            self._set_temperature(temperature)
        if options.get("system"):
            self.note_deviation("was given a system prompt")
        self.settings |= build_settings(options)

    @property
    def samples(self) -> bool:
        """Whether two tries of one prompt are meant to be drawn afresh."""
        return bool(self._temperature)

    @property
    def has_temperature(self) -> bool:
        """Whether the user chose a temperature, be it 0 or the provider's own."""
        return self._temperature is not None

    async def complete(self, request: Request) -> Completion:
        if self._temperature and request.temperature == 0:
            request = amend(request, temperature=self._temperature)
        try:
            return await self.answer(request)
        except SafetyGateError as error:
            if request.session is not None:  # An error that ends the run passes no session's exit.
                hide_secrets(error, find_secrets(request.session))
            raise

    def secrets(self) -> list[str]:
        """Return what it redacts from its replies."""
        return []

    @abstractmethod
    async def answer(self, request: Request) -> Completion: ...

    def __repr__(self) -> str:
        return f"<client {self.name}{f' at {hide_keys(self.endpoint)}' if self.endpoint else ''}>"

    def build_turns(self, request: Request) -> list[dict[str, str]]:
        system = [Message(role="system", content=self._system)] if self._system else []
        return [
            {"role": message.role, "content": well_formed(message.content)}
            for message in (*system, *request.messages)
        ]

    def note_deviation(self, how: str) -> None:
        if (sentence := f"{self.name} {how}.") not in self.deviations:
            self.deviations.append(sentence)

    def _set_temperature(self, value: float) -> None:
        if not self.sees_history:
            raise ConfigError(
                f"{self.name} gets the prompt alone, so temperature= cannot reach it. "
                "Annotate its parameter as Request, and read request.temperature."
            )
        if value or self._temperature:  # 0 is the protocol's own.
            self.settings["temperature"] = str(float(value))
            self.note_deviation(f"was set to answer at temperature {value:g}")
        self._temperature = float(value)


class RecordedClient(Client):
    """Stands for the replies that the cases hold. The engine reads those, and calls nothing."""

    is_recorded = True
    sees_context = True

    async def answer(self, request: Request) -> Completion:
        raise ConfigError('"recorded" stands for stored replies, and cannot be asked for new ones.')
