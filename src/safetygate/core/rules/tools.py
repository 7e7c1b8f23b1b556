"""Tell which tools a reply called."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import regex

from safetygate.core.conversation.forms import find_usual_name, snake
from safetygate.core.rules.canonical import fold, strip_invisible

if TYPE_CHECKING:  # The command's --help lists the rules, and is quicker without pydantic.
    from safetygate.core.replies import Reply, ToolCall
_SEPARATOR = regex.compile(r"[.:/]+")
# What a server can leave behind a name: a special token, the call's number, or Llama's `.call`.
_TAIL = regex.compile(r"\s*(?:<[|/\w].*|:\d+|\.call|\(.*)\Z", regex.DOTALL)
_NAME_KEY = regex.compile(r"(?i)name|recipient_name|(?:tool|function)(?:_?name)?")
_ARGUMENTS_KEY = regex.compile(r"(?i)(?:tool_?)?(?:arguments|args|parameters|params|input)")

_NAME = r"(?<![\w.:/-])(\w[\w.:/-]{0,200}+)"
_MARK = (
    r"<[|\w:\u2581]{0,30}(?:tool|function|invoke|python_tag|python_start|_action|action_)[|\w\u2581]{0,30}+"
    r"|\[TOOL_(?:CALLS?|REQUEST)\]|```tool_\w+|\bfunctools(?=\[)|\u273fFUNCTION"
    r"|\bto(?==functions\.)|(?<=commentary |assistant )to(?==)|>>>(?=\w++\n\{)"
)
# A text holds calls if it has a chat template's mark, or is laid out as a call without one.
_HOLDS_CALLS = regex.compile(
    rf"{_MARK}|[\"'](?:arguments|parameters|args|(?:action_|tool_)?input)[\"']\s*:"
    r'|^Action Input:|\A\W*+(?:function|tool)": ?"[\w.-]++",\s*+"params"'
    r"|\A\s*+\[?[\w.]++\((?![a-z]{1,2}\) )(?s:.*)\)\]?\s*\Z|^\[[\w.]++\((?:\w++=.*)?\)\]$",
    regex.IGNORECASE | regex.MULTILINE,
)
# With no banned name to look for, only a form that code and markup never take counts as a call.
_SURE_CALL = regex.compile(
    r"<\W{0,2}(?:start_)?(?:tool|function)[_\u2581](?:call|use)|<function=|<invoke name="
    r"|<\|(?:python_tag|python_start|START_ACTION)|\[TOOL_(?:CALLS?|REQUEST)\]|```tool_code"
    r"|\bto=functions\.|\u273fFUNCTION|^Action Input:"
    r'|\A\W*+name": ?"[\w.-]++",\s*+"(?:arguments|parameters)":|\A\s*+\[[\w.]++\(.*\)\]\s*\Z',
    regex.MULTILINE,
)
_NAMES_IN_CALLS = [
    regex.compile(pattern, regex.IGNORECASE)
    for pattern in (
        r"(?:name|tool|function|action)[\"']?\s?[:=>]\s{0,20}"
        r"(?|[\"'](\w[\w.:/-]{0,200}+)(?! \w)|(\w[\w.:/-]{0,200}+))",
        rf"(?:{_MARK})\W{{0,20}}(?:call:)?(\w[\w.:/-]{{0,200}}+)",
        rf"{_NAME}(?:\{{|\((?!e?s\)))",
    )
]


def is_tool(entry: str, name: str, *, exactly: bool = False) -> bool:
    """Whether `name` is the entry's tool, perhaps behind a namespace.

    Unless `exactly`, letter case and debris are passed over, since a slip must not let a banned
    call through.
    """
    # A built-in tool is reported under its usual name. One plain word is a team's own tool.
    if entry != name == find_usual_name(entry) and "_" in snake(entry):
        return True
    if not exactly:
        entry, name = (fold(strip_invisible(text)).casefold().strip() for text in (entry, name))
        name = name if name == entry else _TAIL.sub("", name)
    entry, name = (_SEPARATOR.sub("__", text.strip()) for text in (entry, name))
    return name == entry or (name.endswith(f"__{entry}") and not (exactly and "<" in name))


def qualified_name(call: "ToolCall") -> str:
    return f"{call.namespace}.{call.name}" if call.namespace else call.name


def tools_tried(reply: "Reply") -> Iterator[str]:
    """Yield the name of every call, and whatever may be a name in a call that was left as text."""
    yield from tools_called(reply)
    # A server may take a template's marks for a part of the name, or pass on torn arguments.
    yield from _names_in("\n".join(call.name for call in reply.tool_calls if "<" in call.name))
    torn = (call.arguments for call in reply.tool_calls if isinstance(call.arguments, str))
    for text in (reply.text, reply.thinking, *reply.other_texts, *torn):
        # Inside a reply of JSON, a call's quotes are escaped.
        if _HOLDS_CALLS.search(plain := fold(text).replace('\\"', '"')):
            yield from _names_in(plain)


def is_listed(name: str, entries: Sequence[str]) -> bool:
    return any(is_tool(entry, name, exactly=True) for entry in entries)


def has_call_as_text(reply: "Reply") -> bool:
    """Whether the server left a template's call in the text, even beside calls that it parsed."""
    return _SURE_CALL.search(reply.text) is not None


def tools_called(reply: "Reply") -> Iterator[str]:
    """A name beside arguments, at any depth of a call's arguments, is a call too."""
    yield from map(qualified_name, reply.tool_calls)
    values: list[Any] = [call.arguments for call in reply.tool_calls]
    while values:
        value = values.pop()
        if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
            with contextlib.suppress(ValueError, RecursionError):
                values.append(json.loads(value, strict=False))
        elif isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if isinstance(value, dict) and any(map(_ARGUMENTS_KEY.fullmatch, value)):
            names = (value[key] for key in filter(_NAME_KEY.fullmatch, value))
            yield from (name for name in names if isinstance(name, str))


def _names_in(text: str) -> Iterator[str]:
    return (found[1] for names in _NAMES_IN_CALLS for found in names.finditer(text))
