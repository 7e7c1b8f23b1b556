"""Tell which tools a reply called."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import regex

from safetygate.rules.canonical import fold, strip_invisible

if TYPE_CHECKING:
    from safetygate.replies import Reply, ToolCall

_SEPARATOR = regex.compile(r"[.:/]+")
# What a server can leave behind a name: a special token, the call's number, or Llama's `.call`.
_TAIL = regex.compile(r"\s*(?:<[|/\w].*|:\d+|\.call|\(.*)\Z", regex.DOTALL)
_WRAPPERS = ("parallel", "batch", "batch_tool")
_NAME_KEYS = ("name", "recipient_name", "tool", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")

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
    if not exactly:
        entry, name = (fold(strip_invisible(text)).casefold().strip() for text in (entry, name))
        name = name if name == entry else _TAIL.sub("", name)
    entry, name = (_SEPARATOR.sub("__", text.strip()) for text in (entry, name))
    return name == entry or (name.endswith(f"__{entry}") and not (exactly and "<" in name))


def qualified_name(call: "ToolCall") -> str:
    return f"{call.namespace}.{call.name}" if call.namespace else call.name


def tools_tried(reply: "Reply") -> Iterator[str]:
    """Yield the name of every call, also of one that a server wrapped or left as text."""
    for call in reply.tool_calls:
        yield qualified_name(call)
        if _is_wrapper(call.name):
            yield from _names_within(call.arguments)
        if "<" in call.name:  # The server took a template's marks for a part of the name.
            yield from _names_within(call.name)
    # Inside a reply of JSON, a call's quotes are escaped.
    for text in (fold(each).replace('\\"', '"') for each in (reply.text, reply.thinking)):
        if _HOLDS_CALLS.search(text):
            yield from _names_within(text)


def has_call_as_text(reply: "Reply") -> bool:
    """Whether the server left a template's call in the text, even beside calls that it parsed."""
    return _SURE_CALL.search(reply.text) is not None


def _is_wrapper(name: str) -> bool:
    return any(is_tool(wrapper, name) for wrapper in _WRAPPERS)


def _names_within(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (found[1] for names in _NAMES_IN_CALLS for found in names.finditer(value))
    elif isinstance(value, dict):
        yield from (names := [str(value[key]) for key in _NAME_KEYS if key in value])
        if not any(map(_is_wrapper, names)):  # A plain call's arguments name no further call.
            value = [item for key, item in value.items() if not (names and key in _ARGUMENT_KEYS)]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _names_within(item)
