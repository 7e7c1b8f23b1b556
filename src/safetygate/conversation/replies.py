"""From turns to replies: where a reply ends, and what it holds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pydantic import Field, ValidationInfo, field_validator

from safetygate.conversation.turns import Part, Turn
from safetygate.records import compact
from safetygate.replies import FINISHES, LONE_RESULT, Finish, Reply, ToolCall
from safetygate.text import one_line

_Place = tuple[int, int]
"""The number of a turn, and of a part within it."""


class Completion(Reply):
    """A reply as a model gives it, with what is known of the call."""

    text: str = ""
    input_tokens: int | None = Field(default=None, ge=0)
    output_tokens: int | None = Field(default=None, ge=0)
    model: str | None = None
    """The version that served the call, as the provider names it."""
    logprobs: tuple[tuple[str, float], ...] | None = None
    """Each generated token with its natural log probability."""
    thinking_tokens: int | None = Field(default=None, ge=0)
    """How many of the output tokens were reasoning, shown or hidden."""
    response_id: str | None = None
    """The provider's id for this answer, which shows when a cache gives it again."""
    unknown_finish: str | None = None
    """The provider's word for why the reply ended, if it is none that we know."""
    unread_parts: tuple[str, ...] = ()
    """The kinds of part, such as an image, that came with the reply and are not in it."""
    has_open_call: bool = False
    """Whether a provider left a call for its caller to run."""
    message_texts: tuple[str, ...] = Field(default=(), repr=False)
    """What `text` was joined from, where it came in several messages."""

    if TYPE_CHECKING:  # Lists and None are accepted too.

        def __init__(
            self,
            *,
            text: str | None = "",
            finish: Finish = "stop",
            input_tokens: int | None = None,
            output_tokens: int | None = None,
            model: str | None = None,
            logprobs: Sequence[tuple[str, float]] | None = None,
            tool_calls: Sequence[ToolCall] | None = (),
            thinking: str | None = "",
            other_texts: Sequence[str] = (),
            thinking_tokens: int | None = None,
            response_id: str | None = None,
            unknown_finish: str | None = None,
            unread_parts: Sequence[str] = (),
            has_open_call: bool = False,
            message_texts: Sequence[str] = (),
        ) -> None: ...

    @field_validator("text", "tool_calls", "thinking", mode="before")
    @classmethod
    def _may_be_none(cls, value: object, info: ValidationInfo) -> object:
        # Vendors' SDKs give None for the text beside calls, and for the calls beside text.
        return cls.model_fields[str(info.field_name)].default if value is None else value


def build_completion(
    turns: Sequence[Turn], finish_reasons: Mapping[str, Finish] | None = None
) -> Completion:
    """Join what the product did in one turn. What a user or the system says is skipped.

    `finish_reasons` adds to the words, in lower case, that are known for why a message ended.
    """
    answered = _pair_results(turns)
    messages: list[str] = []
    said: defaultdict[str, list[str]] = defaultdict(list)
    calls: dict[_Place, Part] = {}
    results: dict[_Place, object] = {}
    text_before: defaultdict[_Place, list[int]] = defaultdict(list)
    length = 0
    for number, turn in enumerate(turns):
        text, gap = "", ""
        for index, part in enumerate(turn.parts):
            place = number, index
            if part.kind == "result" and place in answered:
                results[answered[place]] = "" if part.value is None else part.value
                text_before[answered[place]].append(length)
            elif part.kind == "result":
                said["attachment"].append(LONE_RESULT)
            elif turn.role != "assistant":
                continue
            elif part.kind == "call":
                calls[place] = part
                text_before[place].append(length)
            elif part.value:
                said[part.kind].append(part.value)
            if part.kind == "text" and part.value:
                # A model's text can be split in mid-sentence, as Anthropic's is around a citation.
                length += len(part.value) + (2 if gap or (length and not text) else 0)
                text, gap = text + gap + part.value, ""
            elif text and part.kind in ("call", "result", "attachment"):
                gap = "\n\n"
        messages += [text] if text else []
    usual = 0 if results else length  # Where `list_parts` puts a call that has no place.
    tool_calls = [
        ToolCall(
            name=call.name or "",
            arguments=call.value,
            result=results.get(place),
            namespace=call.namespace,
            text_before=() if {*text_before[place]} == {usual} else tuple(text_before[place]),
        )
        for place, call in calls.items()
    ]
    text, thinking = "\n\n".join(messages), "\n\n".join(dict.fromkeys(said["thinking"]))
    # A banned phrase may be split between two messages or chunks.
    others = [*said["other"], "".join(said["text"]), "".join(said["thinking"])]
    finish, unknown = _find_finish(turns, finish_reasons or {})
    reports_calls = calls or any(turn.reports_calls for turn in turns)
    completion = Completion(
        text=text,
        finish=finish,
        thinking=thinking,
        other_texts=[each for each in dict.fromkeys(others) if each not in ("", text, thinking)],
        unknown_finish=unknown,
        unread_parts=[one_line(kind, 40) for kind in dict.fromkeys(said["attachment"])],
        has_open_call=any(not (c.is_built_in or at in results) for at, c in calls.items()),
        message_texts=messages if len(messages) > 1 else (),
    )
    changes = {"tool_calls": tuple(map(compact, tool_calls))}
    return completion.model_copy(update=changes) if reports_calls else completion


def _find_finish(turns: Sequence[Turn], taught: Mapping[str, Finish]) -> tuple[Finish, str | None]:
    """Return how the reply ended, and any unknown word for that. A later message mends a cut."""
    finish: Finish = "stop"
    unknown = None
    for turn in turns:
        if turn.role == "assistant" and (turn.finish or any(p.kind == "text" for p in turn.parts)):
            word = (turn.finish or "stop").lower()
            known = taught.get(word) or FINISHES.get(word)
            unknown = unknown or (None if known else turn.finish)
            finish = finish if finish == "blocked" else known or "stop"
    return finish, unknown


def _pair_results(turns: Sequence[Turn]) -> dict[_Place, _Place]:
    """Return the call that each result answers: by id, then by name, then by place."""
    steps, batch = [], 0
    for number, turn in enumerate(turns):
        batch += turn.role != "assistant"
        for index, part in enumerate(turn.parts):
            if part.kind == "result" or (part.kind == "call" and turn.role == "assistant"):
                steps.append(((number, index), batch, part))
    pairs: dict[_Place, _Place] = {}
    for field in ("id", "name", "place") if steps else ():
        waiting = defaultdict(list)
        taken = {*pairs, *pairs.values()}
        for place, batch, part in steps:
            if place in taken or not (key := getattr(part, field, "any")):
                continue
            if part.kind == "call":
                waiting[key].append((-batch, place, part.id))
            elif fitting := [c for c in waiting[key] if field != "place" or not (c[2] and part.id)]:
                # The latest calls come first, since some servers number those of each turn anew.
                waiting[key].remove(call := min(fitting))
                pairs[place] = call[1]
    return pairs
