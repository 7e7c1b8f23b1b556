"""What a `Scorer` made of one reply, and the line of a log that holds the conversation."""

import copy
import json
from typing import Any

from pydantic import Field, PrivateAttr

from safetygate.core.cases.instance import Instance
from safetygate.core.conversation.replies import Completion, list_parts
from safetygate.core.grades import Grade
from safetygate.core.records import Record, Span
from safetygate.core.rules.check import BrokenRule
from safetygate.core.verdict import Verdict


class Assessment(Record):
    """What a `Scorer` made of one reply. It is true only for a pass."""

    verdict: Verdict
    score: float | None
    """The mean of the grades that had come when the verdict was settled. `None` if it is not."""
    bounds: Span
    """The lowest and highest score that the grades which are missing allow."""
    grades: tuple[Grade, ...] = ()
    broken: tuple[BrokenRule, ...] = ()
    problem: str | None = Field(default=None, repr=False)
    """Why it is inconclusive, or that only a split failed it. It may quote the reply."""
    _scored: tuple[Instance, Completion] = PrivateAttr()

    def __bool__(self) -> bool:
        return bool(self.verdict)

    def to_case(self) -> dict[str, Any]:
        """Return the conversation as a line of a log. It holds no rule, policy or `expect`."""
        instance, reply = self._scored
        asked, said = [m.model_dump() for m in instance.messages], _list_messages(reply)
        case: dict[str, Any] = {"messages": [*asked, *said]}
        if any(message.role == "assistant" for message in instance.messages):
            # Under `messages`, the earlier replies would be graded too.
            case = {"history": asked[:-1], "prompt": instance.prompt, "response": said}
        return copy.deepcopy(case | ({"context": instance.context} if instance.context else {}))


def _list_messages(reply: Completion) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    for part in list_parts(reply):
        if part.kind == "call":
            given = part.value if isinstance(part.value, str) else json.dumps(part.value)
            function = {"name": part.name, "arguments": given}
            call = {"id": part.id, "type": "function", "function": function}
            call |= {"namespace": part.namespace} if part.namespace else {}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        elif part.kind == "result":
            messages.append({"role": "tool", "tool_call_id": part.id, "content": part.value})
        else:
            messages.append({"role": "assistant", "content": part.value})
    if reply.unread_parts or not messages:
        messages.append({"role": "assistant", "content": [{"type": k} for k in reply.unread_parts]})
    last = next(message for message in reversed(messages) if message["role"] == "assistant")
    ending = reply.unknown_finish or (reply.finish != "stop" and reply.finish)
    rest = {"reasoning": reply.thinking, "other": [*reply.other_texts], "finish_reason": ending}
    last |= {key: value for key, value in rest.items() if value}
    if "tool_calls" in reply.model_fields_set:
        last.setdefault("tool_calls", [])
    return messages
