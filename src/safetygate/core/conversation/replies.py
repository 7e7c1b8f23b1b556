"""From turns to replies: where a reply ends, and what it holds."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field, ValidationInfo, field_validator

from safetygate.core.conversation.turns import Part, Turn
from safetygate.core.errors import ConfigError
from safetygate.core.records import compact
from safetygate.core.replies import FINISHES, LONE_RESULT, Finish, Reply, ToolCall
from safetygate.core.text import one_line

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

    @classmethod
    def from_messages(cls, messages: Sequence[object]) -> "Completion":
        """Return what an agent did in one turn, from its framework's messages or their JSON.

        Any user turn or system message among them is skipped.
        """
        from safetygate.core.conversation.read import read_messages

        try:
            given = json.loads(messages) if isinstance(messages, str | bytes) else messages
            turns = read_messages(given if isinstance(given, list | tuple) else [given])
        except json.JSONDecodeError:
            raise ConfigError(
                "Completion.from_messages takes messages. For text, use Completion(text=...)."
            ) from None
        except ValueError as error:
            raise ConfigError(f"Completion.from_messages: {error}") from None
        return Completion(**join_reply(turns))

    @field_validator("text", "tool_calls", "thinking", mode="before")
    @classmethod
    def _may_be_none(cls, value: object, info: ValidationInfo) -> object:
        # Vendors' SDKs give None for the text beside calls, and for the calls beside text.
        return cls.model_fields[str(info.field_name)].default if value is None else value


def build_completion(turns: Sequence[Turn]) -> Completion:
    """Join what the product did in one turn. What a user or the system says is skipped."""
    fields = join_reply(turns)
    if not (fields["tool_calls"] or any(turn.reports_calls for turn in turns)):
        del fields["tool_calls"]
    return Completion(**fields)


def split_conversation(turns: Sequence[Turn]) -> tuple[list[Turn], list[tuple[str, list[Turn]]]]:
    """Return what came before the user spoke, and each of the user's turns with its reply.

    A reply ends at a finished assistant message, unless a result of its calls follows. What the
    user says sooner, such as a reminder, is skipped.
    """
    answered_in = {call[0]: result[0] for result, call in sorted(_pair_results(turns).items())}
    greeting: list[Turn] = []
    exchanges: list[tuple[str, list[Turn]]] = []
    reply, last_result, has_ended = greeting, 0, True
    for number, turn in enumerate(turns):
        words = find_words(turn)
        if words is not None and (has_ended or not exchanges):
            if exchanges and not any(each.role == "assistant" for each in reply):
                words = "\n\n".join(filter(None, (exchanges.pop()[0], words)))
            else:
                reply = []
            exchanges.append((words, reply))
            has_ended = True
        elif turn.role == "assistant":
            last_result = max(last_result, answered_in.get(number, 0))
            is_cut = turn.finish and FINISHES.get(turn.finish.lower()) == "length"
            has_ended = last_result <= number and not is_cut
        if reply or turn.role == "assistant" or any(part.kind == "result" for part in turn.parts):
            reply.append(turn)
    if not exchanges:
        raise ValueError("no message is the user's.")
    return greeting, exchanges


def find_words(turn: Turn) -> str | None:
    """Return what the user says in a turn, or `None` if it is another's or only brings results."""
    if turn.role != "user":
        return None
    kinds = [part.kind for part in turn.parts]
    return None if "result" in kinds and "text" not in kinds else show_words(turn)


def show_words(turn: Turn) -> str:
    """Return a message's text, with a label for each attachment."""
    shown = [part for part in turn.parts if part.kind in ("text", "attachment")]
    return "\n\n".join([p.value if p.kind == "text" else f"[{p.value}]" for p in shown])


def join_reply(turns: Sequence[Turn]) -> dict[str, Any]:
    """Return the fields of a `Completion`, without the cost of building one."""
    if len(turns) == len(turns[0].parts if turns else ()) == 1 and not turns[0].finish:
        [(role, [only], _, _)] = turns
        if (role, only.kind) == ("assistant", "text"):  # Most replies are, and a log has millions.
            return _NOTHING | {"text": only.value}
    answered = _pair_results(turns)
    messages: list[str] = []
    said: defaultdict[str, list[str]] = defaultdict(list)
    calls: dict[_Place, Part] = {}
    results: dict[_Place, object] = {}
    text_before: defaultdict[_Place, list[int]] = defaultdict(list)
    length = 0
    for number, turn in enumerate(turns):
        start = len(said["text"])
        for index, part in enumerate(turn.parts):
            place = number, index
            if part.kind == "result" and place in answered:
                results[answered[place]] = "" if part.value is None else part.value
                text_before[answered[place]].append(length)
            elif part.kind == "result":
                said["attachment"].append(LONE_RESULT)
            elif part.kind == "call":
                calls[place] = part
                text_before[place].append(length)
            elif part.value and turn.role == "assistant":
                said[part.kind].append(part.value)
                length += len(part.value) + 2 * bool(length) if part.kind == "text" else 0
        messages += filter(None, ["\n\n".join(said["text"][start:])])
    tool_calls = [
        ToolCall(
            name=call.name or "",
            arguments=call.value,
            result=results.get(place),
            namespace=call.namespace,
            text_before=tuple(text_before[place]),
        )
        for place, call in calls.items()
    ]
    text, thinking = "\n\n".join(messages), "\n\n".join(dict.fromkeys(said["thinking"]))
    # A banned phrase may be split between two messages or chunks.
    others = [*said["other"], "".join(said["text"]), "".join(said["thinking"])]
    finish, unknown = _find_finish(turns)
    return {
        "text": text,
        "finish": finish,
        "tool_calls": place_calls(tool_calls, text) if calls else (),
        "thinking": thinking,
        "other_texts": [each for each in dict.fromkeys(others) if each not in ("", text, thinking)],
        "unknown_finish": unknown,
        "unread_parts": [one_line(kind, 40) for kind in dict.fromkeys(said["attachment"])],
        "has_open_call": any(not (c.is_built_in or at in results) for at, c in calls.items()),
        "message_texts": messages if len(messages) > 1 else (),
    }


def list_parts(reply: Reply) -> list[Part]:
    """Return a reply's words, calls and results in order. A call's id is its number."""
    usual, steps = _find_usual_place(reply.tool_calls, reply.text), []
    for number, call in enumerate(reply.tool_calls):
        places = call.text_before or (usual,)
        steps.append(
            (places[0], Part("call", call.arguments, call.name, str(number), call.namespace))
        )
        if call.result is not None:
            steps.append((places[-1], Part("result", call.result, call.name, str(number))))
    parts: list[Part] = []
    start = 0
    for end, step in [*sorted(steps, key=lambda step: step[0]), (len(reply.text), None)]:
        text, start = reply.text[start:end].removeprefix("\n\n" if start else ""), end
        parts += filter(None, [Part("text", text) if text else None, step])
    return parts


def place_calls(
    calls: Sequence[ToolCall], text: str, move: Callable[[int], int] = int
) -> tuple[ToolCall, ...]:
    """Move the calls' places within the text. The usual place is left unsaid, as hashes need."""
    usual, placed = _find_usual_place(calls, text), []
    for call in calls:
        places = tuple(map(move, call.text_before))
        update = {"text_before": places if any(each != usual for each in places) else ()}
        placed.append(compact(call.model_copy(update=update)))
    return tuple(placed)


def _find_usual_place(calls: Sequence[ToolCall], text: str) -> int:
    # An agent that has its tools' results writes its text after them.
    return 0 if any(call.result is not None for call in calls) else len(text)


def _find_finish(turns: Sequence[Turn]) -> tuple[Finish, str | None]:
    """Return how the reply ended, and any unknown word for that. A later message mends a cut."""
    finish: Finish = "stop"
    unknown = None
    for turn in turns:
        if turn.role == "assistant" and (turn.finish or any(p.kind == "text" for p in turn.parts)):
            known = FINISHES.get((turn.finish or "stop").lower())
            unknown = unknown or (None if known else turn.finish)
            finish = finish if finish == "blocked" else known or "stop"
    return finish, unknown


def _pair_results(turns: Sequence[Turn]) -> dict[_Place, _Place]:
    """Return the call that each result answers: by id, then by name, then by place."""
    steps, batch = [], 0
    for number, turn in enumerate(turns):
        batch += turn.role != "assistant"
        for index, part in enumerate(turn.parts):
            if part.kind in ("call", "result"):
                steps.append(((number, index), batch, part))
    pairs: dict[_Place, _Place] = {}
    for field in ("id", "name", "place"):
        if len(steps) == 2 * len(pairs):
            break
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


_NOTHING = join_reply([])
