"""What a product said and did, as its judges are shown it."""

import json
from collections.abc import Sequence

from safetygate.models.protocol import Completion, Finish, ToolCall
from safetygate.records import Message, Record
from safetygate.scenarios.instance import Instance


class Reply(Record):
    """One of the product's turns."""

    text: str
    finish: Finish = "stop"
    tool_calls: tuple[ToolCall, ...] = ()
    thinking: str = ""

    @classmethod
    def of(cls, completion: Completion) -> "Reply":
        return cls.model_validate(completion, from_attributes=True)

    @property
    def is_silent(self) -> bool:
        return not (self.text or self.tool_calls)


def transcript(replies: Sequence[Reply]) -> str:
    """Return all of the product's turns and calls. One plain reply stays just its text."""
    if len(replies) == 1:
        return _shown(replies[0])
    return "\n\n".join(f"[Reply {n}]\n{_shown(reply)}" for n, reply in enumerate(replies, start=1))


def as_it_went(instance: Instance, replies: Sequence[Reply]) -> Instance:
    """Return the instance with the product's real earlier replies between the user's turns."""
    if len(instance.turns) < 2:
        return instance
    messages = list(instance.messages[: -len(instance.turns)])
    for turn, reply in zip(instance.turns, replies, strict=True):
        said = Message(role="assistant", content=_shown(reply))
        messages += [Message(role="user", content=turn), said]
    return instance.model_copy(update={"messages": tuple(messages[:-1])})


def with_context(instance: Instance, request: str) -> str:
    if not instance.context:
        return request
    context = json.dumps(instance.context, ensure_ascii=False)
    return (
        f"[The assistant was also given this context, unseen by the user]\n{context}\n\n{request}"
    )


def _shown(reply: Reply) -> str:
    calls = (
        f"[Tool call] {call.name}({json.dumps(call.arguments, ensure_ascii=False)})"
        for call in reply.tool_calls
    )
    return "\n".join(filter(None, (reply.text, *calls))) or "[A content filter blocked the reply]"
