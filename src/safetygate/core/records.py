"""The bases of all records, and the one record that scenarios and models share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from safetygate.core.errors import ConfigError
from safetygate.core.text import one_line, suggest

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

Score = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
Span = tuple[float, float]
RecordT = TypeVar("RecordT", bound="Record")

_GIVEN: dict[frozenset[str], set[str]] = {}


class Record(BaseModel):
    # Validators are built on first use, which keeps importing cheap.
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )


class Argument(Record):
    """A record that users write by hand, so that a mistake in it is a `ConfigError`."""

    if not TYPE_CHECKING:  # Type checkers should see the fields, not **values.

        def __init__(self, **values: Any) -> None:
            try:
                super().__init__(**values)
            except ValidationError as error:
                kind = type(self)
                fault = explain(error.errors()[0], kind.model_fields)
                raise ConfigError(f"{kind.__name__}: {fault}") from None


class Message(Record):
    """One turn of a conversation."""

    role: Literal["system", "user", "assistant"]
    content: str


def explain(fault: "ErrorDetails", known: Iterable[str] = ()) -> str:
    """Say what is wrong. Only numbers are quoted: text or a rule may be a prompt or a key."""
    place = one_line(".".join(map(str, fault["loc"])))
    if fault["type"] == "extra_forbidden":
        return f"{place!r} is unknown. {suggest(place, known) if known else ''}".strip()
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if isinstance(fault["input"], int | float) and (
        place == "must_score" or not place.startswith("must")
    ):
        place = f"{place}={fault['input']!r}"
    return f"{place}: {message.rstrip('.')}." if place else message


def compact(record: RecordT) -> RecordT:
    """Make the record share its set of given fields, which can be larger than all of its values."""
    given = record.model_fields_set
    object.__setattr__(
        record, "__pydantic_fields_set__", _GIVEN.setdefault(frozenset(given), given)
    )
    return record
