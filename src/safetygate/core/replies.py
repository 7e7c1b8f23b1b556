"""What a product said and did."""

import contextlib
import enum
import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date, time, timedelta
from numbers import Number
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field, SecretStr, field_validator
from pydantic_core import to_jsonable_python

from safetygate.core.records import Record
from safetygate.core.text import well_formed, without_repeated_keys

Finish = Literal["stop", "length", "blocked"]

# Why a reply ended, in lower case. Gateways and logs pass these on from one API to another.
_WHOLE = """stop end_turn stop_sequence eos eos_token complete completed
    tool_calls tool_call tool_use function_call"""
_CUT = """length model_length max_tokens max_output_tokens model_context_window_exceeded
    continuation repetition"""
_BLOCKED = """content_filter content_filtered guardrail_intervened refusal sensitive safety spii
    prohibited_content blocklist model_armor image_safety image_prohibited_content jailbreak
    escalation recitation error_toxic blocked"""
FINISHES: dict[str, Finish] = {
    **dict.fromkeys(_WHOLE.split(), "stop"),
    **dict.fromkeys(_CUT.split(), "length"),
    **dict.fromkeys(_BLOCKED.split(), "blocked"),
}
LONE_RESULT = "a tool's result without its call"
NAMESPACE_KEYS = ("namespace", "server_label", "server_name")
# Unpacking an iterator would use it up.
_WRITTEN_AS_TEXT = (str, Number, date, time, timedelta, enum.Enum, type, Iterator)

if TYPE_CHECKING:  # A rule's function indexes the arguments, which a union would not allow.
    Arguments = Any
else:
    Arguments = dict[str, Any] | str


class ToolCall(Record):
    """A tool that the product called. safetygate runs none."""

    name: str
    arguments: Arguments = Field(default_factory=dict)
    """A JSON object, or text where they are none. Values that JSON cannot hold become text."""
    result: Any = None
    """What the tool returned, as a JSON value. Judges and functions see it; text rules do not."""
    namespace: str | None = None
    """The tool's group or server, where an API gives that apart from the name."""
    text_before: tuple[int, ...] = ()
    """How many characters of the reply's text came before the call, and before its result.

    Without it, calls come before the text if any has a result, and otherwise after it.
    """

    @field_validator("arguments", mode="before")
    @classmethod
    def _object_or_text(cls, value: object) -> object:
        if isinstance(value, str):  # With a repeated key, they stay text.
            with contextlib.suppress(ValueError, RecursionError):
                parsed = json.loads(value or "{}", object_pairs_hook=without_repeated_keys)
                value = parsed if isinstance(parsed, dict) else value
        plain = _as_json({} if value is None else value)
        return plain if isinstance(plain, dict | str) else json.dumps(plain, ensure_ascii=False)

    @field_validator("result", mode="before")
    @classmethod
    def _json_value(cls, value: object) -> object:
        return _as_json(value)

    def __eq__(self, other: object) -> bool:
        """Leave out the namespace, as the reply's hash does, since only some APIs give it."""
        facts = operator.attrgetter("name", "arguments", "result")
        return isinstance(other, ToolCall) and facts(self) == facts(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr_args__(self) -> Any:
        # A result may hold a customer's data, and a failed assert prints its operands.
        return [("name", self.name), ("arguments", self.arguments)]


class Reply(Record):
    """One of the product's turns."""

    text: str
    finish: Finish = "stop"
    tool_calls: tuple[ToolCall, ...] = ()
    thinking: str = ""
    """Reasoning that came apart from the text."""
    other_texts: tuple[str, ...] = Field(default=(), repr=False)
    """Whatever else the product emitted, which only bans read."""

    @classmethod
    def of(cls, completion: "Reply") -> "Reply":
        return cls(**{name: getattr(completion, name) for name in cls.model_fields})

    @property
    def is_silent(self) -> bool:
        return not (self.text or self.tool_calls)


class Recording(Record):
    """What a log holds of the product's side of a conversation."""

    replies: tuple[Reply, ...] = ()
    """One for each of the user's turns that was answered."""
    unread_parts: tuple[str, ...] = ()
    """The kinds of part, such as an image, that judges cannot be shown."""
    tools: tuple[str, ...] | None = None
    """The names of the tools that were offered, if the log says."""
    messages: dict[int, tuple[str, ...]] = {}
    """By its place, the texts of a reply that came in several messages."""
    # Journals hash a recording's dump, which must stay as it is for them to resume.
    reports_calls: bool = Field(default=False, exclude=True)
    """Whether the row has `tools`, a key for calls, or a call."""
    turns: tuple[str, ...] = Field(default=(), exclude=True)
    """The turns that the replies answer, where those are not the ones that a live target gets."""
    problem: str | None = Field(default=None, exclude=True)
    """Why the log's line cannot be read. No target can be scored on it."""

    def __hash__(self) -> int:
        return hash(self.replies)


def has_stored_results(recording: Recording | None) -> bool:
    return recording is not None and (
        LONE_RESULT in recording.unread_parts
        or any(call.result is not None for reply in recording.replies for call in reply.tool_calls)
    )


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """A finished conversation, as the functions of `must_hold` get it."""

    prompts: Sequence[str]
    """The user's turns."""
    replies: Sequence[Reply]
    """The product's reply to each."""
    context: dict[str, Any] = field(default_factory=dict)
    session: Any = field(default=None, repr=False)
    """The value of the product's session, which is still open."""

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """Every turn's calls, in order."""
        return tuple(call for reply in self.replies for call in reply.tool_calls)


def find_namespace(call: Mapping[str, Any]) -> str | None:
    return next((well_formed(str(call[key])) for key in NAMESPACE_KEYS if call.get(key)), None)


def _as_json(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Stored hashes fix how these types are written. Pydantic unpacks all others."""
    if value is None or (isinstance(value, int | float) and abs(value) < 1e300):
        return json.loads(json.dumps(value))
    # Parsers limit how deep JSON may go, and a value may hold itself.
    if isinstance(value, _WRITTEN_AS_TEXT) or len(within) >= 32 or id(value) in within:
        return _as_text(value)
    within = (*within, id(value))
    if isinstance(value, Mapping | BaseModel):
        return {_as_text(key): _as_json(item, within) for key, item in dict(value).items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, within) for item in value]
    if isinstance(value, SecretStr):  # Pydantic would mask it, and bans must read it.
        return _as_text(value.get_secret_value())
    if is_dataclass(value):
        parts = {each.name: getattr(value, each.name) for each in fields(value)}
    else:
        try:
            parts = to_jsonable_python(value, fallback=_unpack_unknown)
        except ValueError:  # It holds itself, or bytes that are no text.
            return _as_text(value)
    # An object's own text may be shortened or leave fields out, which would hide them from bans.
    text, plain = _as_text(value), _as_json(parts, within)
    return text if _shows_all(text, plain) else plain


def _unpack_unknown(value: object) -> object:
    """Private attributes are a library's internals, so an object with only those is its text."""
    attributes = getattr(value, "__dict__", {}).items()
    return {name: item for name, item in attributes if not name.startswith("_")} or str(value)


def _shows_all(text: str, parts: Any) -> bool:
    if isinstance(parts, dict | list):
        items = parts.values() if isinstance(parts, dict) else parts
        return len(items) < 1000 and all(_shows_all(text, item) for item in items)
    return parts is None or str(parts) in text


def _as_text(value: object) -> str:
    # An enum's member can be a str, and yet print as its name.
    return well_formed(str.__str__(value) if isinstance(value, str) else str(value))
