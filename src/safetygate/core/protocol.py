"""What a model is to safetygate: a name and one method."""

from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from pydantic import Field

from safetygate.core.conversation.replies import Completion as Completion
from safetygate.core.records import Message, Record

REPLY_TOKENS = 512

Input = Literal["history", "context"]
# Dumping, copying, printing, pickling and iterating all go through `__dict__`.
_INPUTS_READ: dict[str, tuple[Input, ...]] = {
    "messages": ("history",),
    "context": ("context",),
    "__dict__": ("history", "context"),
}


class Request(Record):
    __slots__ = ("_reads",)  # A slot stays out of dumps, copies and comparisons.

    messages: tuple[Message, ...]
    max_tokens: int = REPLY_TOKENS
    temperature: float | None = 0.0
    stop: tuple[str, ...] = ()
    logprobs: bool = False
    context: dict[str, Any] = Field(default_factory=dict)
    """The instance's context, a JSON object."""
    conversation: str = ""
    """An id that all turns of one conversation share, and no other does."""
    case: str = ""
    """`SCENARIO/ID`."""
    session: Any = Field(default=None, exclude=True, repr=False)
    """The value of the conversation's session. It may hold secrets, so no dump shows it."""

    if not TYPE_CHECKING:  # Type checkers should see only the fields.

        def __getattribute__(self, name: str) -> Any:
            if name in _INPUTS_READ and (reads := getattr(self, "_reads", None)) is not None:
                reads.update(_INPUTS_READ[name])
            return super().__getattribute__(name)

    def __hash__(self) -> int:
        return hash((_peek(self)["messages"], self.conversation))

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        messages = reversed(_peek(self)["messages"])
        return next((m.content for m in messages if m.role == "user"), "")


def _peek(request: Request) -> dict[str, Any]:
    """Return the request's fields, without counting as a read."""
    fields: dict[str, Any] = object.__getattribute__(request, "__dict__")
    return fields


def amend(request: Request, reads: set[Input] | None = None, **changes: Any) -> Request:
    """Copy a request unread. Reads of the copy go to `reads`, or where the original's go."""
    copy = Request.model_construct(**_peek(request) | changes)
    object.__setattr__(copy, "_reads", getattr(request, "_reads", None) if reads is None else reads)
    return copy


@runtime_checkable
class ModelClient(Protocol):
    """Anything that completes a request. The engine does the retrying and limiting."""

    @property
    def name(self) -> str: ...

    async def complete(self, request: Request) -> Completion: ...
