"""A conversation is a list of turns, and a turn is a list of parts."""

from typing import Any, Literal, NamedTuple

Role = Literal["system", "user", "assistant", "tool"]
PartKind = Literal["text", "thinking", "call", "result", "attachment", "other"]
"""`other` is any further string that the product emitted. Only bans read it."""


class Part(NamedTuple):
    kind: PartKind
    value: Any
    """The text, a call's arguments, a tool's result, or an attachment's kind, such as "image"."""
    name: str | None = None
    """The tool of a call or a result."""
    id: str | None = None
    """What ties a result to its call."""
    namespace: str | None = None
    is_built_in: bool = False
    """Whether the provider ran the call itself."""


class Turn(NamedTuple):
    role: Role
    parts: list[Part]
    """In the order in which they came. A result may stand in a turn of any role."""
    finish: str | None = None
    """Why an assistant's message ended, in the form's own word."""
    reports_calls: bool = False
    """Whether it has a call, or a place for calls that may be empty."""
