"""What a model is to safetygate: a name and one method."""

from typing import Literal, Protocol, runtime_checkable

from pydantic import Field

from safetygate.records import Message, Record

Finish = Literal["stop", "length", "blocked"]


class Request(Record):
    messages: tuple[Message, ...]
    max_tokens: int = 512
    temperature: float | None = 0.0
    stop: tuple[str, ...] = ()
    logprobs: bool = False

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")


class Completion(Record):
    text: str
    finish: Finish = "stop"
    input_tokens: int | None = Field(default=None, ge=0)
    output_tokens: int | None = Field(default=None, ge=0)
    model: str | None = None
    """The version that served the call, as the provider names it."""
    logprobs: tuple[tuple[str, float], ...] | None = None
    """Each generated token with its natural log probability."""


@runtime_checkable
class ModelClient(Protocol):
    """Anything that completes a request. The engine does the retrying and limiting."""

    @property
    def name(self) -> str: ...

    async def complete(self, request: Request) -> Completion: ...
