"""Read a conversation in OpenAI's chat form or Anthropic's. A fault in it is a `ValueError`."""

import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from safetygate.records import Message, compact
from safetygate.replies import (
    FINISHES,
    LONE_RESULT,
    NAMESPACE_KEYS,
    Finish,
    Recording,
    Reply,
    ToolCall,
    find_namespace,
)
from safetygate.text import one_line, well_formed

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "function": "tool"}
_FINISHES: dict[str, Finish] = FINISHES | {"blocked": "blocked"}  # A `Completion` may be logged.
FINISH_KEYS = ("finish_reason", "stop_reason")
CALL_KEYS = ("tool_calls", "function_call")
_THINKING_KEYS = ("reasoning_content", "reasoning", "thinking")
_TEXT_PARTS = ("text", "input_text", "output_text")
_ARGUMENT_KEYS = ("arguments", "input", "args", "parameters")
_SOURCE_KEYS = ("annotations", "citations")
_CALL_KEY = re.compile(r"(tool|function)_?(call|use)s?\Z", re.IGNORECASE)
_MEDIA_KEYS = ("audio", "image", "images", "attachments", "files", "parts")
# The two forms define these keys, and none holds anything that was said.
_BOOKKEEPING = frozenset((
    "id", "index", "type", "name", "model", "usage", "weight", "signature", "cache_control",
    "stop_sequence", "caller", *NAMESPACE_KEYS,
))  # fmt: skip


def is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str | list | tuple | dict) and not value)


@dataclass
class _Turn:
    """One of the user's turns, with all that the product said and did up to the next."""

    prompts: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    finish: Finish = "stop"
    is_answered: bool = False

    @property
    def is_empty(self) -> bool:
        return not (any(map(str.strip, self.texts)) or self.calls or self.finish == "blocked")


class Conversation:
    def __init__(self, messages: Sequence[object]) -> None:
        self.messages: list[Message] = []
        """The text of each message but the tools'."""
        self.unread_keys: list[str] = []
        """The keys that were not read, and the kinds of part that a live target is not sent."""
        self.has_key_for_calls = False
        """Whether the log has a place for calls, even if that is empty."""
        self._unread_parts: list[str] = []
        self._parts_before_last_turn = 0
        self._unread_in_reply: list[str] = []
        """The keys since the user's last turn that may hold calls or sources, and were not read."""
        self._turns = [_Turn()]  # The first holds what the product said before the user spoke.
        self._calls: list[tuple[int, object, dict[str, Any]]] = []
        self._results: list[tuple[int, object, object]] = []
        for number, message in enumerate(messages, start=1):
            try:
                self._read_message(_to_dict(message))
            except ValueError as error:
                raise ValueError(f"message {number} {error}") from None

    @property
    def has_tool_turns(self) -> bool:
        return bool(self._calls or self._results)

    @property
    def is_recorded(self) -> bool:
        return self.has_tool_turns or self._turns[-1].is_answered

    def add_system(self, content: object) -> None:
        """Put first the system message that Anthropic's form has beside the others."""
        self.messages.insert(
            0, Message(role="system", content=self._read_content(content, "system"))
        )

    def add_calls(self, beside: dict[str, Any]) -> None:
        """Take the calls that a row has beside its reply, unless its messages hold the calls."""
        self.has_key_for_calls |= bool(beside)
        if isinstance(calls := beside.get("tool_calls"), list):
            beside["tool_calls"] = [{"name": c} if isinstance(c, str) else c for c in calls]
        if any(beside.values()) and not self._calls:
            self._add_reply("", beside)

    def split(
        self,
        *,
        greeting_is_reply: bool,
        tools: tuple[str, ...] | None = None,
        last_turn_only: bool = False,
    ) -> tuple[tuple[Message, ...], tuple[str, ...], Recording]:
        """Return the history, the user's turns and the product's replies.

        What the product said before the user spoke opens its first reply, or ends the history.
        """
        history = [message for message in self.messages if message.role == "system"]
        greeting, *turns = self._turns
        if not turns:
            raise ValueError("no message is the user's.")
        last_turn = self._parts_before_last_turn
        if last_turn_only:
            unread = self._unread_parts[last_turn:] + [
                one_line(str(k), 40) for k in self._unread_in_reply
            ]
        else:
            unread = self._unread_parts[: None if turns[-1].is_answered else last_turn]
        if any(turn > len(turns) or not last_turn_only for turn in self._match_results()):
            unread.append(LONE_RESULT)
        prompts = tuple(_join(turn.prompts) for turn in turns)
        if not (last_turn_only or all(prompt.strip() for prompt in prompts)):
            raise ValueError("one of the user's turns is empty.")
        parts = [[turn] for turn in turns if turn.is_answered]
        if greeting_is_reply and parts and not parts[0][0].is_empty:
            parts[0].insert(0, greeting)
        elif greeting.is_answered and not greeting_is_reply:
            history.append(Message(role="assistant", content=_join(greeting.texts)))
            unread += ["a call before the user's first turn"] * bool(
                greeting.calls and not last_turn_only
            )
        texts = (tuple(text for turn in each for text in turn.texts if text) for each in parts)
        recording = Recording(
            replies=tuple(map(_build_reply, parts)),
            unread_parts=tuple(dict.fromkeys(unread)),
            tools=tools,
            messages={place: each for place, each in enumerate(texts) if len(each) > 1},
            reports_calls=self.has_key_for_calls or bool(self._calls),
        )
        return tuple(history), prompts, compact(recording)

    def _read_message(self, message: dict[str, Any]) -> None:
        role = _ROLES.get(str(message.pop("role", "")).strip().lower())
        if role is None:
            raise ValueError(f"needs one of the roles {', '.join(_ROLES)}.")
        content, earlier_parts = message.pop("content", None), len(self._unread_parts)
        for key in _MEDIA_KEYS:
            if not is_empty(message.pop(key, None)):
                self._note_media(key, role)
        if role == "tool":
            self._add_result(message.pop("tool_call_id", None), content, message)
        else:
            text = self._read_content(content, role)
            if role == "assistant":
                text = self._add_reply(text, message)
            elif role == "user":
                # A message that only brings the tools' results is no person's turn.
                if not text.strip() and isinstance(content, list | tuple) and content:
                    self._note_keys(message)
                    return
                if self._turns[-1].is_answered or len(self._turns) == 1:
                    self._turns.append(_Turn())
                    self._parts_before_last_turn = earlier_parts
                self._turns[-1].prompts.append(text)
            self.messages.append(compact(Message.model_validate({"role": role, "content": text})))
        self._note_keys(message)
        if role == "user":
            self._unread_in_reply.clear()

    def _add_reply(self, text: str, message: dict[str, Any]) -> str:
        turn = self._turns[-1]
        turn.texts.append(text := _join([text, _to_text(message.pop("refusal", None))]))
        turn.thoughts += (_to_text(message.pop(key, None)) for key in _THINKING_KEYS)
        turn.is_answered = True
        self.has_key_for_calls |= any(key in message for key in CALL_KEYS)
        calls = message.pop("tool_calls", None) or []
        if not isinstance(calls, list | tuple):
            raise ValueError("has tool_calls that are not a list.")
        for call in map(_to_dict, filter(None, [*calls, message.pop("function_call", None)])):
            inner = call.pop("function", None) or call.pop("custom", None)
            self._add_call(call := call | _to_dict(inner or {}))
            self._note_keys(call)
        for key in FINISH_KEYS:
            self.set_finish(message.pop(key, None))
        return text

    def _read_content(self, content: object, role: str) -> str:
        """Return the text, and take note of the other parts."""
        if not isinstance(content, list | tuple | Mapping):
            return _to_text(content)
        passages: list[list[str]] = [[]]
        for given in [content] if isinstance(content, Mapping) else content:
            part = {"type": "text", "text": given} if isinstance(given, str) else _to_dict(given)
            kind = str(part.get("type") or ("text" if "text" in part else "a part with no type"))
            if kind in (*_TEXT_PARTS, "refusal"):
                passages[-1].append(_to_text(part.pop("text", None) or part.pop("refusal", None)))
            elif kind.endswith("tool_use") and role == "assistant":
                self._add_call(part)
            elif kind.endswith("tool_result") and role != "tool":
                self._add_result(part.pop("tool_use_id", None), part.pop("content", None), part)
            elif kind in ("thinking", "redacted_thinking"):
                self._turns[-1].thoughts.append(_to_text(part.get("thinking")))
                continue
            else:
                self._note_media(kind, role)
                # The stand-in keeps a turn of nothing but an image from being empty.
                passages.append([f"[{one_line(kind, 40)}]"] if role == "user" else [])
                part = {}
            if kind not in _TEXT_PARTS:
                passages.append([])
            self._note_keys(part)
        # A model's text can be split in mid-sentence, as Anthropic's is around a citation.
        return _join([("" if role == "assistant" else "\n").join(each) for each in passages])

    def _add_call(self, call: dict[str, Any]) -> None:
        if not isinstance(name := call.get("name"), str) or not name.strip():
            raise ValueError("has a tool call with no name.")
        found = {"name": well_formed(name), "result": call.pop("result", None)}
        if key := next((key for key in _ARGUMENT_KEYS if key in call), None):
            found["arguments"] = call.pop(key)
        else:  # They may stand under any other key.
            self._unread_in_reply += (k for k in call if k not in _BOOKKEEPING and call[k])
        found["namespace"] = find_namespace(call)
        self._turns[-1].calls.append(found)
        self._calls.append((len(self._turns), str(call.get("id") or ""), found))

    def _add_result(self, key: object, content: object, holder: dict[str, Any]) -> None:
        """A result is text, parts or plain data, and only data is kept as it is."""
        if isinstance(content, list | tuple) and any(map(_is_part, content)):
            content = self._read_content(content, "tool")
        content = "" if content is None else content
        if holder.pop("is_error", None):
            content = f"Error: {content}" if isinstance(content, str) else {"error": content}
        self._results.append((len(self._turns), str(key or ""), content))

    def _match_results(self) -> list[int]:
        """Give each call its result, and return the turns of the results that are left."""
        results = self._results
        # Match within each turn first, since some servers number the calls of each anew.
        for within_turn in (True, False):
            waiting: defaultdict[object, deque[dict[str, Any]]] = defaultdict(deque)
            for turn, key, call in self._calls:
                if call["result"] is None and (within_turn or key):
                    waiting[within_turn and turn, key].append(call)
            unmatched = []
            for turn, key, content in results:
                if calls := waiting.get((within_turn and turn, key)):
                    calls.popleft()["result"] = content
                else:
                    unmatched.append((turn, key, content))
            results = unmatched
        return [turn for turn, _, _ in results]

    def set_finish(self, reason: object) -> None:
        if is_empty(reason):
            return
        if (finish := _FINISHES.get(str(reason).lower())) is None:
            self._unread_parts.append(f"the finish reason {one_line(str(reason), 40)!r}")
        elif finish != "stop":
            self._turns[-1].finish = finish

    def _note_media(self, kind: str, role: str) -> None:
        self._unread_parts.append(one_line(kind, 40))
        self.unread_keys += [kind] if role in ("user", "system") else []

    def _note_keys(self, rest: dict[str, Any]) -> None:
        unread = [key for key in rest if key not in _BOOKKEEPING and not is_empty(rest[key])]
        self.unread_keys += unread
        for key in unread:
            # Frameworks keep a copy of the calls that were read among their own fields.
            hides_call = _holds_call(rest[key]) and not self._turns[-1].calls
            lists_tools = "tool" in str(key).lower() and isinstance(rest[key], list | tuple)
            if hides_call or lists_tools or key in _SOURCE_KEYS or _CALL_KEY.search(str(key)):
                self._unread_in_reply.append(key)


def read_conversation(
    messages: Sequence[object], *, last_turn_only: bool = False
) -> tuple[tuple[Message, ...], tuple[str, ...], Recording]:
    """Return the history, the user's turns and the replies of dicts, SDK objects or `Message`s.

    The history is the system messages, and any greeting. Adjacent turns of the user's are joined.
    With `last_turn_only`, `unread_parts` covers only the last of them and what follows it.
    """
    return Conversation(messages).split(greeting_is_reply=False, last_turn_only=last_turn_only)


def read_tool_names(tools: object) -> tuple[str, ...] | None:
    if is_empty(tools):
        return None
    if not isinstance(tools, list) or not all(isinstance(tool, dict | str) for tool in tools):
        raise ValueError("tools must be a list of the tools that were offered.")
    offered = ({"name": tool} if isinstance(tool, str) else tool for tool in tools)
    inner = (tool.get("function") or tool.get("custom") or tool for tool in offered)
    return tuple(str(t.get("name") or t.get("type") if isinstance(t, dict) else t) for t in inner)


def _build_reply(turns: list[_Turn]) -> Reply:
    reply = Reply(
        text=_join([text for turn in turns for text in turn.texts]),
        thinking=_join([thought for turn in turns for thought in turn.thoughts]),
        tool_calls=tuple(compact(ToolCall(**call)) for turn in turns for call in turn.calls),
        finish=turns[-1].finish,
    )
    return compact(reply)


def _is_part(value: object) -> bool:
    kind = value.get("type") if isinstance(value, dict) else getattr(value, "type", None)
    return kind in (*_TEXT_PARTS, "image", "image_url", "input_image", "input_audio", "document")


def _holds_call(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    return any((_CALL_KEY.search(str(k)) and v) or _holds_call(v) for k, v in value.items())


def _to_dict(value: Any) -> dict[str, Any]:
    """Return a copy, from which each key is taken as it is read."""
    if isinstance(value, Mapping):
        return dict(value)
    if not callable(getattr(value, "model_dump", None)):
        raise ValueError(f"holds a {type(value).__name__} where an object belongs.")
    return dict(value.model_dump())


def _to_text(value: object) -> str:
    if not isinstance(value, str | None):
        raise ValueError("has content that is neither text nor a list of parts.")
    return well_formed(value or "")


def _join(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))
