"""Read the parts of a reply, which the APIs shape much alike."""

import json
import re
from typing import Any

from safetygate.models.http.faults import dig, items
from safetygate.replies import ToolCall

_CALL = re.compile(r"(tool|function)_?(use|call)$|^executableCode$", re.IGNORECASE)
HIDDEN_THINKING = "[The provider hid this thinking.]"


def calls_among(parts: Any) -> list[Any]:
    """Return those parts of a message that are tool calls, known by their type or their one key."""
    calls = []
    for part in (part for part in items(parts) if isinstance(part, dict)):
        if _CALL.search(str(part.get("type"))):
            calls.append(part)
        else:
            calls += [{key: call} for key, call in part.items() if call and _CALL.search(key)]
    return calls


def calls_of(message: Any) -> list[Any]:
    """Return the tool calls of a message in OpenAI's format, from wherever a server puts them."""
    calls = calls_among(dig(message, "content"))
    for field in filter(None, (dig(message, "tool_calls"), dig(message, "function_call"))):
        calls += field if isinstance(field, list) else [field]
    return calls


def read_call(call: Any) -> ToolCall | None:
    if code := dig(call, "executableCode"):  # Gemini's code tool has no name.
        return ToolCall(name="executableCode", arguments=code)
    wrapped = (dig(call, key) for key in ("function", "custom", "functionCall", "toolUse"))
    call = next(filter(None, wrapped), call)
    if not isinstance(name := dig(call, "name"), str) or not name.strip():
        return None
    rest = {key: item for key, item in call.items() if key not in ("name", "id", "type")}
    # Arguments under a key that no known API uses are kept with that key.
    known = (rest[key] for key in ("arguments", "input", "args") if key in rest)
    return ToolCall(name=name, arguments=next(known, rest))


def list_tools(body: dict[str, Any]) -> tuple[str, ...] | None:
    """Return the names of the tools that a request offers, or `None` if they cannot be told."""
    body = json.loads(json.dumps(body))  # The user may have written tuples.
    lists = body.get("tools"), body.get("functions"), dig(body, "toolConfig", "tools")
    offered, names = [tool for tools in lists for tool in items(tools)], []
    for tool in offered:
        if group := _first(tool, "functionDeclarations", "function_declarations", "tools"):
            offered += items(group)
        elif name := dig(_first(tool, "function", "custom", "toolSpec") or tool, "name"):
            names.append(str(name))
        elif (kind := str(dig(tool, "type"))).startswith("mcp"):
            return None  # Only the MCP server knows its tools.
        elif dig(tool, "type"):  # A built-in tool's calls are named for its type.
            names.append(f"{kind.partition('_preview')[0]}_call")
        elif isinstance(tool, dict):
            names += ["executableCode" if key.startswith("code") else key for key in tool]
    return tuple(names) if names and not body.get("mcp_servers") else None


def _first(value: Any, *keys: str) -> Any:
    return next((found for key in keys if (found := dig(value, key))), None)


def total(*counts: Any) -> int | None:
    """Add up those token counts that are sound. Cohere's are typed as floats."""
    sound = [int(n) for n in counts if type(n) in (int, float) and n >= 0 and n % 1 == 0]
    return sum(sound) if sound else None


def text_of(content: Any) -> str:
    """Return a message's text, whether it is a string or a list of typed parts."""
    return content if isinstance(content, str) else _joined(content, "text")


def thinking_of(content: Any) -> str:
    hidden = any(str(dig(part, "type")).endswith("thinking") for part in items(content))
    return _joined(content, "thinking") or HIDDEN_THINKING * hidden


def _joined(parts: Any, kind: str) -> str:
    found = (part for part in items(parts) if dig(part, "type") in (kind, f"output_{kind}"))
    return "".join(text_of(dig(part, kind)) for part in found)
