"""A conversation is a list of turns, and a turn is a list of parts."""

from typing import Any, Literal, NamedTuple

from safetygate.core.text import well_formed

Role = Literal["system", "user", "assistant", "tool"]
PartKind = Literal["text", "thinking", "call", "result", "attachment", "other"]
"""`other` is any further string that the product emitted. Only bans read it."""
_PLAIN_ROLES: dict[object, Role] = {"system": "system", "user": "user", "assistant": "assistant"}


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


def read_plain(message: object) -> Turn | None:
    """Read a message that has only a role and a text, as most have. Any other gives `None`."""
    if type(message) is dict and len(message) == 2:
        role, text = message.get("role"), message.get("content")
        if type(text) is str and type(role) is str and role in _PLAIN_ROLES:
            return Turn(_PLAIN_ROLES[role], [Part("text", well_formed(text))] if text else [])
    return None
