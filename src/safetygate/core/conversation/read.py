"""Read messages of any form as turns."""

import json
from collections.abc import Sequence
from typing import Any

from safetygate.core.conversation import forms
from safetygate.core.conversation.parts import (
    PartReader,
    as_fields,
    find_first,
    find_strings,
    find_tag,
)
from safetygate.core.conversation.turns import Part, Role, Turn, read_plain

_UNKNOWN = f"is in no known form. The forms are {forms.FORMS}."


def read_messages(messages: Sequence[object]) -> list[Turn]:
    """Read dictionaries or a framework's objects. What cannot be read is a `ValueError`."""
    turns: list[Turn] = []
    was_item = False
    for number, message in enumerate(messages, start=1):
        # Most messages are plain, and a log may have millions.
        if not was_item and (plain := read_plain(message)):
            turns.append(plain)
            continue
        try:
            fields = _unwrap(message)
            found = _read_message(fields)
        except RecursionError:
            raise ValueError(f"message {number} is nested too deeply to read.") from None
        except ValueError as error:
            raise ValueError(f"message {number} {error}") from None
        # Responses and ShareGPT give a call or a thought apart from the message that it belongs to.
        is_item = fields.get("from") == "function_call" or _find_role(fields) is None
        if (is_item or was_item) and turns and _belong_together(turns[-1], found[0]):
            first, second = turns.pop(), found.pop()
            reports_calls = first.reports_calls or second.reports_calls
            finish = second.finish or first.finish
            found = [Turn("assistant", first.parts + second.parts, finish, reports_calls)]
        turns += found
        was_item = is_item
    return turns


def _belong_together(*turns: Turn) -> bool:
    have_text = (any(part.kind == "text" for part in turn.parts) for turn in turns)
    return all(turn.role == "assistant" for turn in turns) and not all(have_text)


def _unwrap(message: object) -> dict[str, Any]:
    if (fields := as_fields(message)) is None:
        raise ValueError(_UNKNOWN)
    if "raw_item" in fields:  # A run item of the OpenAI Agents SDK.
        return _unwrap(fields["raw_item"])
    if fields.get("type") == "constructor" and isinstance(fields.get("id"), list):  # LangChain's.
        return {"type": "".join(map(str, fields["id"][-1:]))} | _unwrap(fields.get("kwargs"))
    if fields.keys() == {"type", "data"}:  # LangChain's other dump.
        return {"type": fields["type"]} | _unwrap(fields["data"])
    return fields


def _find_role(fields: dict[str, Any]) -> Role | None:
    if (word := find_first(fields, *forms.ROLE_KEYS)) is None:
        return "user" if fields.get("parts") else None  # Gemini lets the user's role be left out.
    if word == "function_call" and "from" not in fields:
        return None
    word = str(getattr(word, "value", word)).strip().lower().replace("-", "_")
    return forms.ROLES.get(word.removesuffix("chunk").removesuffix("message"))


def _read_message(fields: dict[str, Any]) -> list[Turn]:
    if (role := _find_role(fields)) is None:
        kind = forms.find_kind(find_tag(fields))
        if kind not in ("call", "built_in", "result", "thinking", "note", "unspoken"):
            raise ValueError(_UNKNOWN)
        reader = PartReader("tool" if kind == "result" else "assistant")
        reader.read(fields)
        return [_build_turn(reader, {})]
    if fields.get("kind") == "request" and isinstance(fields.get("parts"), list | tuple):
        # One request of pydantic-ai's holds what the system, the user and the tools said.
        parts = map(_unwrap, fields["parts"])
        return [turn for part in parts for turn in _read_request(part)] or [Turn("tool", [])]
    reader = PartReader(role)
    if fields.get("from") == "function_call":
        reader.read_field("tool_calls", _parse_calls(fields.get("value")))
        reader.read_rest(fields, "from", "value")
    elif role == "tool" and not _holds_results(fields):
        reader.read_result(fields)
    else:
        body = next((key for key in forms.TEXT_KEYS if fields.get(key) is not None), "content")
        reader.read_fields(
            {"content" if k == body else k: v for k, v in fields.items() if k != "from"}
            | {"content": fields.get(body)}
        )
        is_read = body in fields or any(part.kind != "other" for part in reader.parts)
        if not is_read and any(find_strings(fields, "from", "name", "tools")):
            raise ValueError(_UNKNOWN)
    return [_build_turn(reader, fields)]


def _read_request(part: dict[str, Any]) -> list[Turn]:
    if find_tag(part) == "retry-prompt" and not part.get("tool_name"):
        return [Turn("user", [Part("text", "\n".join(find_strings(part.get("content"))))])]
    if _find_role(part) or forms.find_kind(find_tag(part)):
        return _read_message(part)
    return [Turn("system", [Part("attachment", find_tag(part))])]


def _holds_results(fields: dict[str, Any]) -> bool:
    """Whether a tool's message is a list of results, and not itself one."""
    parts = find_first(fields, "parts", "content")
    if fields.get("tool_call_id") or not isinstance(parts, list | tuple):
        return False
    words = (word for part in parts for word in (find_tag(part), *(as_fields(part) or ())))
    return any(forms.find_kind(word) == "result" for word in words)


def _parse_calls(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("has a tool call that is not JSON.") from None


def _build_turn(reader: PartReader, fields: dict[str, Any]) -> Turn:
    if reader.role != "assistant":
        return Turn(reader.role, reader.parts)
    metadata = as_fields(fields.get("response_metadata")) or {}
    finish = find_first(fields, *forms.FINISH_KEYS) or find_first(metadata, *forms.FINISH_KEYS)
    if "incomplete" in (fields.get("status"), metadata.get("status")):
        finish = finish or "length"
    reports_calls = (
        any(key in fields for key in forms.CALL_KEYS)
        or fields.get("kind") == "response"
        or any(part.kind == "call" for part in reader.parts)
    )
    word = str(getattr(finish, "value", finish)) if finish else None
    return Turn("assistant", reader.parts, word, reports_calls)
