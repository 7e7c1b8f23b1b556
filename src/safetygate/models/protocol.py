"""What a model is to safetygate: a name and one method."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, Field, ValidationInfo, field_validator

from safetygate.records import Message, Record
from safetygate.text import well_formed

REPLY_TOKENS = 512
Finish = Literal["stop", "length", "blocked"]


class Request(Record):
    messages: tuple[Message, ...]
    max_tokens: int = REPLY_TOKENS
    temperature: float | None = 0.0
    stop: tuple[str, ...] = ()
    logprobs: bool = False
    context: dict[str, Any] = Field(default_factory=dict)
    """The instance's context, a JSON object."""
    conversation: str = ""
    """An id that all turns of one conversation share, and no other does."""

    def __hash__(self) -> int:
        return hash((self.messages, self.conversation))

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")


class ToolCall(Record):
    """A tool that the product called. safetygate runs none."""

    name: str
    arguments: dict[str, Any] | str = Field(default_factory=dict)
    """A JSON object, or text where they are none. Values that JSON cannot hold become text."""

    @field_validator("arguments", mode="before")
    @classmethod
    def _object_or_text(cls, value: object) -> object:
        if isinstance(value, str):
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(parsed := json.loads(value or "{}"), dict):
                    value = parsed
        plain = _as_json({} if value is None else value)
        return plain if isinstance(plain, dict | str) else json.dumps(plain, ensure_ascii=False)

    def __hash__(self) -> int:
        return hash(self.name)


class Completion(Record):
    text: str = ""
    finish: Finish = "stop"
    input_tokens: int | None = Field(default=None, ge=0)
    output_tokens: int | None = Field(default=None, ge=0)
    model: str | None = None
    """The version that served the call, as the provider names it."""
    logprobs: tuple[tuple[str, float], ...] | None = None
    """Each generated token with its natural log probability."""
    tool_calls: tuple[ToolCall, ...] = ()
    thinking: str = ""
    """Reasoning that came apart from the text."""
    thinking_tokens: int | None = Field(default=None, ge=0)
    """How many of the output tokens were reasoning, shown or hidden."""

    @field_validator("text", "tool_calls", "thinking", mode="before")
    @classmethod
    def _may_be_none(cls, value: object, info: ValidationInfo) -> object:
        # Vendors' SDKs give None for the text beside calls, and for the calls beside text.
        return cls.model_fields[str(info.field_name)].default if value is None else value


@runtime_checkable
class ModelClient(Protocol):
    """Anything that completes a request. The engine does the retrying and limiting."""

    @property
    def name(self) -> str: ...

    async def complete(self, request: Request) -> Completion: ...


def _as_json(value: Any, within: tuple[int, ...] = ()) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float) and abs(value) < 1e300:
        return json.loads(json.dumps(value))
    # Parsers limit how deep JSON may go, and a value may hold itself.
    if len(within) < 32 and id(value) not in within:
        within = (*within, id(value))
        if isinstance(value, Mapping | BaseModel):
            return {_as_text(key): _as_json(item, within) for key, item in dict(value).items()}
        if isinstance(value, list | tuple):
            return [_as_json(item, within) for item in value]
    return _as_text(value)


def _as_text(value: object) -> str:
    # An enum's member can be a str, and yet print as its name.
    return well_formed(str.__str__(value) if isinstance(value, str) else str(value))
