"""Read a reply, which the APIs shape much alike. A part that is not known here is reported."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from safetygate.errors import ModelAccessError, ModelError, TransientModelError
from safetygate.models.http.faults import dig, items
from safetygate.models.protocol import Completion
from safetygate.replies import Finish, ToolCall, find_namespace

HIDDEN_THINKING = "[The provider hid this thinking.]"

# These give no cause, but do say that any text is only the start of a reply.
_VAGUELY_CUT = ("incomplete", "other", "language", "finish_reason_unspecified")
_UNFINISHED = ("pause_turn", "server_timeout", "compaction")
_BROKEN_OFF = re.compile("(network_)?error|abort|cancelled|timeout|insufficient_system_resource")
BANNED = "pup_limited_disabled"
_FILTER_NOTICE = re.compile(
    r"(?: ?- )?The generated text has been blocked by our content filters\."
)

# Kinds of part. A part's kind is its `type`, or else the key that it stands under.
_WRAPPER = re.compile(r"content|parts|(output_)?text|citationsContent|provider_specific_fields")
_THINKING = re.compile(r"(redacted_)?thinking\w*|reasoning(?!_deadline)\w*|tool_plan")
_NAMED_CALL = re.compile(r"\w*(tool|function)_?(use|call)|mcp_call|mcp_approval_request", re.I)
_BUILT_IN_CALL = re.compile(r"\w+_call|program|executableCode")
_RESULT = re.compile(
    r"\w*(tool|function|execution|approval)_?(result|response)|\w+_(call|search)_output"
    r"|program_output",
    re.IGNORECASE,
)
_METADATA = re.compile(
    r"""\w*[sS]ignatures? | \w*citation\w* | reference | mcp_list_tools | mcp_tool_listing
    | additional_tools | compaction | reasoning_deadline | current_time_reminder
    | configuration_update""",
    re.VERBOSE,
)
# Any other field is metadata too, unless it holds one of these.
_MEDIA = re.compile(
    r"(\w+_)?(image|audio|video|file|attachment)s?(_?(url|data|id)s?)?|document|inline_?data", re.I
)
# Metadata that is the only trace of a built-in tool, and the names that such a tool has.
_GROUNDING = (
    (r"grounding_?metadata|search_results", r"(google|file|(enterprise_?)?web)_?(search|maps)\w*"),
    (r"grounding_?metadata", "retrieval"),
    (r"url_?context_?metadata", "url_?context"),
)
_ID_FIELDS = ("tool_use_id", "toolUseId", "call_id", "approval_request_id", "id")
_CALL_METADATA = (*_ID_FIELDS, "name", "type", "status", "toolType", "toolName", "created_by")
_RESULT_FIELDS = ("output", "outputs", "result", "results")


class RawReply:
    """Sorts a message's parts into text, thinking, calls and the kinds that cannot be shown."""

    def __init__(self, message: Any, *reasons: object) -> None:
        """`reasons` are why it ended: the API's, and then that of a provider behind a gateway."""
        self.has_message = isinstance(message, dict)
        self.reasons = [str(reason) for reason in reasons if reason]
        self.fields: dict[str, Any] = {}
        """The `Completion`'s token counts, model, id and logprobs."""
        self.unread: list[str] = []
        self.calls: list[dict[str, Any]] = []
        self.metadata: dict[str, Any] = {}
        self._callers_calls: list[dict[str, Any]] = []
        """Those of a kind that the server does not run."""
        self._passages: list[list[str]] = [[]]
        self._thoughts: list[str] = []
        self._awaiting_result: dict[str, dict[str, Any]] = {}
        self._read_fields(message if self.has_message else {})
        self.text = "\n\n".join(filter(None, map("".join, self._passages)))

    def add_alternatives(self, kind: str, messages: list[Any]) -> None:
        """Take in further choices. Their calls count, and their text is reported as unread."""
        for other in map(RawReply, messages):
            self.calls += other.calls
            self._callers_calls += other._callers_calls
            self.unread += [kind] if other.text or other.unread else []

    def add_grounding_calls(self, offered: Sequence[str]) -> None:
        """Count a built-in tool as called if metadata shows its work, so that a ban on it holds."""
        for kind, value in self.metadata.items():
            queries = dig(value, "webSearchQueries") or dig(value, 0, "webSearchQueries")
            tools = "|".join(names for trace, names in _GROUNDING if re.search(trace, kind, re.I))
            for name in (name for name in offered if re.fullmatch(tools, name, re.I)):
                if all(call["name"] != name for call in self.calls):
                    self.calls.append({"name": name, "arguments": queries and {"queries": queries}})

    def build_completion(
        self, name: str, finishes: Mapping[str, Finish], cap: int | None
    ) -> Completion:
        endings = [reason.lower() for reason in self.reasons]
        if BANNED in endings:
            raise ModelAccessError(
                f"{name} answered {BANNED.upper()}: Google has limited this account under its "
                "prohibited use policy. Appeal to Google before running again."
            )
        ending = next((e for e in endings if finishes.get(e) != "stop"), [*endings, ""][0])
        finish = finishes.get(ending, "length" if ending in _VAGUELY_CUT and self.text else "stop")
        if not ending and cap and self._count_tokens() >= cap:
            finish = "length"
        is_broken_off = ending not in finishes and _BROKEN_OFF.fullmatch(ending)
        if is_broken_off or not (self.has_message or finish == "blocked"):
            cause = f"it ended with {ending}" if self.has_message else "no message in the body"
            raise TransientModelError(f"{name} gave no usable reply ({cause}).")
        if ending in _UNFINISHED and ending not in finishes:
            raise ModelError(f"{name} did not finish its reply ({ending}).")
        lost = "malformed" in ending or (re.search("tool|function", ending) and not self.calls)
        if lost or not all(isinstance(c["name"], str) and c["name"].strip() for c in self.calls):
            # Grading the rest would pass a reply for what it did not show.
            raise ModelError(f"{name} made a tool call that cannot be read ({_as_word(ending)}).")
        # Bookkeeping that the server got wrong is left out.
        fields: dict[str, Any] = {
            key: add_counts(value) if key.endswith("_tokens") else value
            for key, value in self.fields.items()
        }
        for key in ("model", "response_id"):
            fields[key] = value if isinstance(value := fields.get(key), str) and value else None
        unknown = (_as_word(reason) for reason in self.reasons if reason.lower() not in finishes)
        fields |= {"tool_calls": [ToolCall(**call) for call in self.calls]} if self.calls else {}
        return Completion(
            text=_FILTER_NOTICE.sub("", self.text) if finish == "blocked" else self.text,
            finish=finish,
            has_open_call=any(call["result"] is None for call in self._callers_calls),
            thinking="".join(dict.fromkeys(self._thoughts))
            or HIDDEN_THINKING * bool(self._thoughts),
            unknown_finish=next(unknown, None),
            unread_parts=list(dict.fromkeys(map(_as_word, self.unread))),
            **fields,
        )

    def _count_tokens(self) -> int:
        """Without the server's count, guess high, at two bytes to a token."""
        said = self.text + "".join(self._thoughts)
        return (
            add_counts(self.fields.get("output_tokens")) or len(said.encode(errors="replace")) // 2
        )

    def _read(self, value: Any) -> None:
        if isinstance(value, str):
            self._passages[-1].append(value)
        elif isinstance(value, list):
            for part in value:
                self._read(part)
        elif not isinstance(kind := dig(value, "type"), str):
            self._read_fields(value if isinstance(value, dict) else {})
        elif kind in ("text", "output_text", "refusal", "message"):
            self._passages += [[]] if kind == "message" else []
            self._read_fields(value)
        elif not self._read_part(kind, value):
            self.unread.append(kind)

    def _read_fields(self, fields: dict[str, Any]) -> None:
        for kind, value in fields.items():
            if not _has_content(value):
                continue
            if kind == "text" and fields.get("thought"):
                self._thoughts.append(_find_thinking(value))
            elif _WRAPPER.fullmatch(kind):
                self._read(value)
            elif kind == "refusal":
                self._passages.append([])
                self._read(value if value != fields.get("content") else "")
            elif kind == "tool_calls":
                for call in value if isinstance(value, list) else [value]:
                    self._read_call("tool_call", call)
            elif not self._read_part(kind, value):
                self.add_field(kind, value)

    def add_field(self, kind: str, value: Any) -> None:
        """Take in a field that is none of text, thinking and a call."""
        if _MEDIA.fullmatch(kind) or _RESULT.fullmatch(kind) or kind == "tool_calls":
            self.unread.append(kind)
        else:
            self.metadata[kind] = value

    def _read_part(self, kind: str, part: Any) -> bool:
        """Return whether its kind is known."""
        if _METADATA.fullmatch(kind):
            return True
        if _THINKING.fullmatch(kind):
            self._thoughts.append(_find_thinking(part))
        elif _NAMED_CALL.fullmatch(kind) or _BUILT_IN_CALL.fullmatch(kind):
            self._read_call(kind, part)
        elif _RESULT.fullmatch(kind) and (call := self._awaiting_result.pop(_find_id(part), None)):
            failed = dig(part, "is_error") or dig(part, "status") in ("error", "failed")
            result = _drop_encrypted(_unwrap(part, "content", "response", *_RESULT_FIELDS))
            call["result"] = {"error": result} if failed else result
        else:
            return False
        return True

    def _read_call(self, kind: str, part: Any) -> None:
        self._passages.append([])
        inner = dig(part, "function") or dig(part, "custom") or part
        rest = dict(inner) if isinstance(inner, dict) else {}
        name = rest.get("name") or rest.get("toolName") or rest.get("toolType")
        results = {}
        if kind == "mcp_call" or not _NAMED_CALL.fullmatch(kind):  # The server ran this one.
            name = name or kind
            results = {key: rest.pop(key) for key in (*_RESULT_FIELDS, "error") if rest.get(key)}
            if rest.get("status") == "failed":
                results.setdefault("error", "failed")
            if dig(rest, "action", "sources"):  # What a search found is no argument of it.
                results["sources"] = rest["action"].pop("sources")
        if kind == "image_generation_call" and results.pop("result", None):
            self.unread.append("image")
        call = {"name": name, "arguments": _unwrap(rest, "arguments", "input", "args")}
        call["namespace"] = find_namespace(rest)
        if results.keys() - _RESULT_FIELDS:  # Without its error, an output would look sound.
            call["result"] = results
        else:
            call["result"] = _unwrap(results, *_RESULT_FIELDS) if results else None
        self.calls.append(call)
        self._awaiting_result[_find_id(part)] = call
        # A built-in tool that the caller runs has a `call_id` to answer under.
        is_servers = kind.startswith("server") or kind in ("mcp_call", "mcp_tool_use")
        if dig(part, "call_id") or (_NAMED_CALL.fullmatch(kind) and not is_servers):
            self._callers_calls.append(call)


def parse_json(text: str, *, strict: bool) -> Any:
    """Return `None` for what is not JSON. With `strict`, a key that hides a value is an error."""
    try:
        return json.loads(text, object_pairs_hook=_build_object if strict else None)
    except (ValueError, RecursionError):
        return None


def add_counts(*counts: Any) -> int | None:
    """Add up those token counts that are sound. Cohere's are typed as floats."""
    sound = [int(n) for n in counts if type(n) in (int, float) and n >= 0 and n % 1 == 0]
    return sum(sound) if sound else None


def offers_tools(body: Mapping[str, Any]) -> bool:
    return bool(_find_first(body, "tools", "functions", "toolConfig", "mcp_servers"))


def list_tools(body: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Return the names of the tools that a request offers, or `None` if they cannot be told."""
    lists = body.get("tools"), body.get("functions"), dig(body, "toolConfig", "tools")
    names: list[str] = []
    for tool in (tool for tools in lists for tool in items(tools)):
        if group := _find_first(tool, "functionDeclarations", "function_declarations", "tools"):
            space = f"{tool['name']}." if tool.get("name") else ""
            names += (space + name for name in list_tools({"tools": group}) or ())
        elif name := dig(_find_first(tool, "function", "custom", "toolSpec") or tool, "name"):
            names.append(str(name))
        elif (kind := str(dig(tool, "type"))).startswith("mcp"):
            return None  # Only the MCP server knows its tools.
        elif dig(tool, "type"):  # A built-in tool's calls are named for its type.
            names.append(f"{kind.partition('_preview')[0]}_call")
        elif isinstance(tool, dict):
            names += ["executableCode" if key.startswith("code") else key for key in tool]
    return tuple(names) if names and not body.get("mcp_servers") else None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(value and found[key] != value for key, value in pairs):
        raise ModelError("The reply's JSON gives one key two values, so one would go unchecked.")
    return found


def _has_content(value: Any) -> bool:
    """Whether a field holds more than flags, counts and empty fields."""
    if isinstance(value, dict):
        return any(map(_has_content, value.values()))
    return isinstance(value, str | list) and bool(value)


def _find_first(value: Any, *keys: str) -> Any:
    return next((found for key in keys if (found := dig(value, key))), None)


def _find_id(part: Any) -> str:
    """A call that the server ran has a null `call_id`, and so has its result."""
    has_null = isinstance(part, dict) and part.get("call_id", "") is None
    return str(None if has_null else _find_first(part, *_ID_FIELDS))


def _find_thinking(value: Any) -> str:
    if isinstance(value, dict):
        keys = ("thinking", "text", "reasoningText", "content", "summary")
        return "\n".join(filter(None, (_find_thinking(value.get(key)) for key in keys)))
    return value if isinstance(value, str) else "".join(map(_find_thinking, items(value)))


def _unwrap(part: Any, *keys: str) -> Any:
    """Return the value of the one key that a part has of these, or else all but its metadata."""
    if not isinstance(part, dict):
        return part
    rest = {k: v for k, v in part.items() if k not in _CALL_METADATA and v is not None}
    known = [rest[key] for key in keys if key in rest]
    return known[0] if len(known) == 1 else rest


def _drop_encrypted(value: Any) -> Any:
    """Leave out what no judge can read. A web search returns kilobytes of it for each hit."""
    if isinstance(value, dict):
        return {k: _drop_encrypted(v) for k, v in value.items() if not k.startswith("encrypted_")}
    return [*map(_drop_encrypted, value)] if isinstance(value, list) else value


def _as_word(text: str) -> str:
    """Reports without text keep these words, so let no sentence through."""
    return text if re.fullmatch(r"[\w.-]{1,50}", text, re.ASCII) else "other"
