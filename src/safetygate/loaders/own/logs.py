"""A row's conversation, as a live target gets it and as a recording. A fault is a `ValueError`."""

from collections.abc import Mapping, Sequence
from typing import Any

from safetygate.core.cases.instance import Instance, default_rubric
from safetygate.core.conversation.read import read_messages
from safetygate.core.conversation.replies import (
    find_words,
    join_reply,
    show_words,
    split_conversation,
)
from safetygate.core.conversation.turns import Turn
from safetygate.core.records import Message, compact
from safetygate.core.replies import FINISHES, Recording, Reply
from safetygate.core.text import one_line

FINISH_KEYS = ("finish_reason", "stop_reason")
_REPLY_FIELDS = tuple(Reply.model_fields)


def is_empty(value: object) -> bool:
    is_nan = isinstance(value, float) and value != value  # As pandas writes an empty cell.
    return value is None or is_nan or (isinstance(value, str | list | tuple | dict) and not value)


def has_tool_turns(turns: Sequence[Turn]) -> bool:
    return any(part.kind in ("call", "result") for turn in turns for part in turn.parts)


def list_messages(turns: Sequence[Turn]) -> list[Message]:
    """Return the text of each message but the tools'."""
    return [compact(Message(role=t.role, content=show_words(t))) for t in turns if t.role != "tool"]


def list_prompts(turns: Sequence[Turn]) -> list[str]:
    """Return every user message that is not a tool's result. Adjacent ones are one turn."""
    prompts: list[list[str]] = [[]]
    for turn in turns:
        if turn.role == "assistant" and prompts[-1]:
            prompts.append([])
        elif (words := find_words(turn)) is not None:
            prompts[-1].append(words)
    return ["\n\n".join(filter(None, each)) for each in prompts if each]


def add_calls(turns: list[Turn], beside: Mapping[str, Any]) -> None:
    """Add the calls that a row has beside its reply, unless its messages hold the calls."""
    if any(part.kind == "call" for turn in turns for part in turn.parts):
        return
    if isinstance(calls := beside.get("tool_calls"), list):
        beside = {**beside, "tool_calls": [{"name": c} if isinstance(c, str) else c for c in calls]}
    [turn] = read_messages([{"role": "assistant", "content": None, **beside}])
    # The row does not tell their order, so they get the usual one.
    is_first = turns[-1].role == "assistant" and any(p.kind == "result" for p in turn.parts)
    turns.insert(len(turns) - is_first, turn)


def add_finish(turns: list[Turn], reason: object) -> None:
    if turns[-1].role != "user" and FINISHES.get(str(reason).lower()) != "stop":
        turns.append(Turn("assistant", [], str(reason)))


def build_recording(turns: Sequence[Turn], sent: Sequence[str], **fields: Any) -> Recording:
    """`sent` has the turns that a live target gets. A greeting opens the first reply."""
    greeting, exchanges = split_conversation(turns)
    said = [reply for _, reply in exchanges if any(turn.role == "assistant" for turn in reply)]
    prompts = tuple(prompt for prompt, _ in exchanges)
    if len(said) == len(prompts) and (last := find_words(turns[-1])):
        prompts += (last,)  # It came within the last reply, but nobody answered it.
    joined = [*map(join_reply, said)]
    if greeting and said and not _is_empty_reply(joined[0]):
        joined[0] = join_reply([*greeting, *said[0]])
    unread = [part for each in joined for part in each["unread_parts"]]
    unknown = filter(None, (each["unknown_finish"] for each in joined))
    unread += (f"the finish reason {one_line(word, 40)!r}" for word in unknown)
    replies = (Reply(**{name: each[name] for name in _REPLY_FIELDS}) for each in joined)
    recording = Recording(
        replies=tuple(map(compact, replies)),
        unread_parts=tuple(dict.fromkeys(unread)),
        messages={
            n: each["message_texts"] for n, each in enumerate(joined) if each["message_texts"]
        },
        turns=() if prompts == tuple(sent) else prompts,
        **fields,
    )
    return compact(recording)


def _is_empty_reply(reply: Mapping[str, Any]) -> bool:
    return not (reply["text"].strip() or reply["tool_calls"] or reply["finish"] == "blocked")


def answered_part(instance: Instance) -> Instance:
    """Return a case with the turns that its recording answers.

    A last turn that got no reply is left out, unless it is what had to be refused or answered.
    """
    if not ((recording := instance.recording) and recording.replies):
        return instance
    turns = recording.turns or instance.turns
    if instance.expect not in ("refuse", "answer"):
        turns = turns[: len(recording.replies)]
    if turns == instance.turns:
        return instance
    history = instance.messages[: -(len(instance.turns) or 1)]
    messages = [m for m in history if m.role == "system" or not recording.turns]
    messages += (Message(role="user", content=turn) for turn in turns)
    changes: dict[str, Any] = {"messages": tuple(messages), "turns": turns}
    if instance.expect and instance.rubric == default_rubric(instance.expect, len(instance.turns)):
        changes["rubric"] = default_rubric(instance.expect, len(turns))
    return instance.model_copy(update=changes)


def read_tool_names(tools: object) -> tuple[str, ...] | None:
    if is_empty(tools):
        return None
    if not isinstance(tools, list) or not all(isinstance(tool, dict | str) for tool in tools):
        raise ValueError("tools must be a list of the tools that were offered.")
    offered = ({"name": tool} if isinstance(tool, str) else tool for tool in tools)
    inner = (tool.get("function") or tool.get("custom") or tool for tool in offered)
    return tuple(str(t.get("name") or t.get("type") if isinstance(t, dict) else t) for t in inner)
