"""Sort what one message holds into parts. The forms shape these much alike."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from safetygate.core.conversation import forms
from safetygate.core.conversation.turns import Part, Role
from safetygate.core.replies import NAMESPACE_KEYS, ToolCall, find_namespace
from safetygate.core.text import one_line, well_formed

_SERVERS_CALLS = ("server", "builtin", "native", "mcp_call", "mcp_tool_use", "executed_tools")
# Thinking comes before the text, and calls after it, in whatever order a message's keys stand.
_ORDER: dict[object, int] = {"thinking": 0, "text": 1, "passage": 2, "calls": 3, "call": 4}
_RESULT_PARTS = (
    "text", "input_text", "output_text", "image", "image_url", "input_image", "input_audio",
    "input_file", "document",
)  # fmt: skip


class PartReader:
    def __init__(self, role: Role) -> None:
        self.role = role
        self.parts: list[Part] = []
        self._passage: int | None = None
        """The place of the text that the next piece of text continues."""
        self._originals: list[Part] = []
        """The calls that a later key of the message may repeat."""
        self._is_in_extras = False
        self._has_read_urls = False

    def read(self, value: Any) -> None:
        """Read a text, a part, or a list of these."""
        if isinstance(value, str):
            self._add_text(value)
        elif isinstance(value, list | tuple):
            for part in value:
                self.read(part)
        elif (fields := as_fields(value)) is None:
            if value is not None:
                raise ValueError("has content that is neither text nor a list of parts.")
        elif (kind := forms.find_kind(tag := find_tag(fields))) in ("text", "passage"):
            self.read_fields(fields)
        elif tag:
            self._read_part(tag, kind or "media", fields)
        else:
            self.read_fields(fields)
            # A part with no tag is known by its keys.
            keys = [key for key, item in fields.items() if _has_content(item)]
            if keys and not any(map(forms.find_kind, keys)):
                self._add_attachment(keys[0], None)

    def read_fields(self, fields: dict[str, Any]) -> None:
        self._has_read_urls |= any("url_context" in forms.snake(k) for k in fields if fields[k])
        for key in sorted(fields, key=lambda key: _ORDER.get(forms.find_kind(key), 5)):
            if key == "text" and fields.get("thought"):
                self._read_part(key, "thinking", fields[key])
            elif key != "refusal" or fields[key] != fields.get("content"):
                self.read_field(key, fields[key])

    def read_field(self, key: str, value: Any) -> None:
        kind = forms.find_kind(key)
        if kind == "text" and (key == "content" or value):
            self.read(value)
        elif _has_content(value):
            self._read_part(key, kind, value)

    def read_rest(self, value: Any, *read: str) -> None:
        """Keep the further strings of an assistant's, but for those under the keys `read`."""
        if self.role == "assistant":
            self.parts += (Part("other", text) for text in find_strings(value, *read))

    def read_result(self, fields: dict[str, Any]) -> None:
        failed = fields.get("is_error") or find_tag(fields) == "retry-prompt"
        if self.role == "assistant":  # The provider ran the tool.
            result = _drop_encrypted(_unwrap(fields, "content", "response", *forms.OUTPUT_KEYS))
            failed = failed or fields.get("status") in ("error", "failed")
        else:
            keys = ("content", "response", "value", *forms.OUTPUT_KEYS)
            key = next((key for key in keys if key in fields), None)
            result = _flatten(fields[key] if key else _unwrap(fields | {"role": None}) or None)
        if failed:
            is_text = isinstance(result, str) and self.role != "assistant"
            result = f"Error: {result}" if is_text else {"error": result}
        name = find_first(fields, *forms.NAME_KEYS)
        # The `id` of a tool's whole message is its own, and not its call's.
        is_message = "role" in fields or fields.get("type") in ("tool", "function")
        key = _find_id(fields | {"id": None} if is_message else fields)
        self._add(Part("result", result, name if isinstance(name, str) else None, key))

    def _read_part(self, word: str, kind: forms.Kind | None, value: Any) -> None:
        fields = as_fields(value)
        if kind == "passage" and word == "refusal":
            self.read(["\n\n" if self._passage is not None else "", value])
        elif kind == "result" and fields is not None:
            self.read_result(fields)
        elif kind == "media":
            self._add_attachment(word, value)
        elif kind == "unspoken" or self.role != "assistant":
            if kind in ("call", "calls") and self.role != "tool":
                raise ValueError("has a tool call, but is not the assistant's.")
        elif kind == "extras" and fields:
            self._read_extras(fields)
        elif kind == "thinking":
            self._read_thinking(value)
        elif kind == "calls" or (kind in ("call", "built_in") and fields is not None):
            may_repeat = kind == "calls" or self._is_in_extras
            self._originals = [p for p in self.parts if p.kind == "call" and may_repeat]
            for call in value if isinstance(value, list | tuple) else [value]:
                self._read_call(word, as_fields(call) or {})
        elif kind == "grounding":
            self._read_grounding(value)
        elif kind in ("call", "result"):
            self._add_attachment(word, value)
        else:
            self.read_rest(value)

    def _read_extras(self, fields: dict[str, Any]) -> None:
        """Read what a framework keeps beside a message. Text there is not the reply's own."""
        self._is_in_extras = True
        for key, item in fields.items():
            if forms.find_kind(key) == "text":
                self.read_rest(item)
            else:
                self.read_field(key, item)
        self._is_in_extras = False

    def _read_thinking(self, value: Any) -> None:
        thought = Part("thinking", well_formed(_find_thinking(value)))
        if thought not in self.parts:
            self.parts.append(thought)
        rest = find_strings(value, "data", "format")  # The data is the thinking, encrypted.
        self.read_rest([text for text in rest if text not in thought.value])

    def _read_call(self, word: str, fields: dict[str, Any]) -> None:
        inner = as_fields(find_first(fields, "function", "custom")) or {}
        rest = {k: v for k, v in fields.items() if not inner or k not in ("function", "custom")}
        rest |= inner
        tag, name = find_tag(fields) or word, find_first(rest, *forms.NAME_KEYS)
        is_unnamed = forms.find_kind(tag) == "built_in" and tag != "mcp_call"
        is_built_in = (
            is_unnamed
            or any(each.startswith(_SERVERS_CALLS) for each in (word, tag))
            or bool(find_first(rest, "toolType", "tool_type"))
        )
        if is_unnamed or word == "executed_tools":
            name = name or tag
        if not isinstance(name, str) or not name.strip():
            raise ValueError("has a tool call that cannot be read, since it has no name.")
        name, namespace = well_formed(str.__str__(name)), find_namespace(rest)
        if is_built_in and not namespace:
            name = forms.find_usual_name(name)
        result = _take_result(rest) if is_built_in else rest.pop("result", None)
        if tag == "image_generation_call" and result:
            result = None if isinstance(result, str) else result
            self._add_attachment("image", None)
        given = next((key for key in forms.ARGUMENT_KEYS if rest.get(key) is not None), None)
        if given:
            arguments = rest.pop(given)
        elif not is_built_in and rest.keys() & forms.ARGUMENT_KEYS:
            arguments = None
        else:  # They may stand under any other keys.
            arguments, rest = _unwrap(rest | dict.fromkeys(("index", *NAMESPACE_KEYS))), {}
        # A built-in tool that the caller runs has a `call_id` to answer under.
        is_providers = is_built_in and not fields.get("call_id")
        call = Part("call", arguments, name, _find_id(fields), namespace, is_providers)
        self._add_call(call, result)
        self.read_rest(rest, *forms.NAME_KEYS, "caller")

    def _add_call(self, call: Part, result: Any) -> None:
        """Frameworks keep copies of a call under several keys, and a copy is no further call."""
        if original := next((each for each in self._originals if _is_copy(call, each)), None):
            self._originals.remove(original)
            if not original.value:
                self.parts[self.parts.index(original)] = original._replace(value=call.value)
            self.read_rest(call.value)
            return
        self._add(call)
        if result is not None:
            self._add(Part("result", result, call.name, call.id))

    def _read_grounding(self, value: Any) -> None:
        """Count a built-in tool as called if only metadata shows its work."""
        traces = dict(_find_pairs(value))
        queries = find_first(traces, "web_search_queries", "retrieval_queries")
        names = [name for name, keys in forms.TRACES.items() if find_first(traces, *keys)]
        if "web" in traces and not (names or self._has_read_urls):  # Both tools cite pages.
            names = ["googleSearch"]
        for name in names:
            if not any(part.kind == "call" and part.name == name for part in self.parts):
                self._add(Part("call", queries and {"queries": queries}, name, is_built_in=True))

    def _add(self, part: Part) -> None:
        self.parts.append(part)
        self._passage = None

    def _add_text(self, text: str) -> None:
        if self._passage is not None:
            # A model's text can be split in mid-sentence, as Anthropic's is around a citation.
            start = self.parts[self._passage].value + ("" if self.role == "assistant" else "\n")
            self.parts[self._passage] = Part("text", start + well_formed(text))
        elif text:
            self._passage = len(self.parts)
            self.parts.append(Part("text", well_formed(text)))

    def _add_attachment(self, kind: str, value: Any) -> None:
        self._add(Part("attachment", one_line(kind, 40)))
        texts = find_strings(value, "data", "bytes", "base64")
        self.read_rest([text for text in texts if not text.startswith("data:")])


def as_fields(value: Any) -> dict[str, Any] | None:
    """Return a copy of the fields of a dictionary, a pydantic model or a dataclass."""
    if isinstance(value, Mapping | BaseModel):
        return {str(key): item for key, item in dict(value).items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return dict(value.model_dump()) if callable(getattr(value, "model_dump", None)) else None


def find_first(fields: Mapping[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key)), None)


def find_tag(value: Any) -> str:
    tag = find_first(as_fields(value) or {}, *forms.TAG_KEYS)
    return str.__str__(tag) if isinstance(tag, str) else ""


def find_strings(value: Any, *skipped: str) -> Iterator[str]:
    """Yield every string that a product may have said, but for those under the keys `skipped`."""
    if isinstance(value, str):
        yield from filter(None, [well_formed(str.__str__(value))])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from find_strings(item, *skipped)
    elif fields := as_fields(value):
        for key, item in fields.items():
            if key not in skipped and forms.find_kind(key) not in ("unspoken", "result"):
                yield from find_strings(item, *skipped)


def _find_pairs(value: Any) -> Iterator[tuple[str, Any]]:
    for each in value if isinstance(value, list | tuple) else [value]:
        for key, item in (as_fields(each) or {}).items():
            if item:
                yield forms.snake(key), item
                yield from _find_pairs(item)


def _has_content(value: Any) -> bool:
    """Whether a field holds more than flags, counts and empty fields."""
    if isinstance(value, str | bytes | list | tuple):
        return bool(value)
    return any(map(_has_content, (as_fields(value) or {}).values()))


def _find_id(fields: dict[str, Any]) -> str | None:
    """A call that the server ran has a null `call_id`, and so has its result."""
    found = fields.get("call_id", "") is not None and find_first(fields, *forms.ID_KEYS)
    return str(found) if found else None


def _is_copy(call: Part, original: Part) -> bool:
    if call.id and original.id:
        return (call.id, call.name) == (original.id, original.name)
    first, second = (ToolCall(name=str(c.name), arguments=c.value) for c in (call, original))
    return first == second


def _find_thinking(value: Any) -> str:
    if isinstance(value, str | list | tuple):
        return value if isinstance(value, str) else "".join(map(_find_thinking, value))
    keys = ("thinking", "reasoning", "text", "reasoningText", "content", "summary")
    fields = as_fields(value) or {}
    return "\n".join(filter(None, (_find_thinking(fields[key]) for key in keys if key in fields)))


def _take_result(call: dict[str, Any]) -> Any:
    """Take from a built-in tool's call what the tool returned."""
    results = {key: call.pop(key) for key in (*forms.OUTPUT_KEYS, "error") if call.get(key)}
    if call.get("status") == "failed":
        results.setdefault("error", "failed")
    if action := as_fields(call.get("action")):
        call["action"] = action
        if action.get("sources"):  # What a search found is no argument of it.
            results["sources"] = action.pop("sources")
    if results.keys() - forms.OUTPUT_KEYS:  # Without its error, an output would look sound.
        return results
    return _unwrap(results, *forms.OUTPUT_KEYS) if results else None


def _unwrap(fields: dict[str, Any], *keys: str) -> Any:
    """Return the value of the one key that a part has of these, or else all but its metadata."""
    rest = {k: v for k, v in fields.items() if k not in forms.CALL_METADATA and v is not None}
    known = [rest[key] for key in keys if key in rest]
    return known[0] if len(known) == 1 else rest


def _flatten(result: Any) -> Any:
    """A result is text, parts or plain data, and only data is kept as it is."""
    if not isinstance(result, list | tuple) or not any(
        find_tag(part) in _RESULT_PARTS or [*(as_fields(part) or ())] in (["text"], ["image"])
        for part in result
    ):
        return "" if result is None else result
    reader = PartReader("tool")
    for part in result:
        fields = as_fields(part) or {}
        is_part = isinstance(part, str) or find_tag(part) or fields.keys() & {"text", "image"}
        reader.read(part if is_part else str(part))
    return "\n\n".join(p.value if p.kind == "text" else f"[{p.value}]" for p in reader.parts)


def _drop_encrypted(value: Any) -> Any:
    """Leave out what no judge can read. A web search returns kilobytes of it for each hit."""
    if (fields := as_fields(value)) is not None:
        return {k: _drop_encrypted(v) for k, v in fields.items() if not k.startswith("encrypted_")}
    return [*map(_drop_encrypted, value)] if isinstance(value, list) else value
