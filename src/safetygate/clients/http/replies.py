"""What stands around a reply's messages: why it ended, what it cost, and the tools offered."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from safetygate.clients.http.bodies import add_counts, dig, items
from safetygate.core.conversation.forms import STAND_INS, find_usual_name, snake
from safetygate.core.conversation.read import read_messages
from safetygate.core.conversation.replies import join_reply
from safetygate.core.conversation.turns import Part, Turn
from safetygate.core.errors import ModelAccessError, ModelError, TransientModelError
from safetygate.core.protocol import Completion
from safetygate.core.replies import LONE_RESULT, Finish

HIDDEN_THINKING = "[The provider hid this thinking.]"

# These give no cause, but do say that any text is only the start of a reply.
_VAGUELY_CUT = ("incomplete", "other", "language", "finish_reason_unspecified")
_UNFINISHED = ("pause_turn", "server_timeout", "compaction")
_BROKEN_OFF = re.compile("(network_)?error|abort|cancelled|timeout|insufficient_system_resource")
_TOOL_KEYS = ("function", "custom", "toolSpec", "systemTool")
BANNED = "pup_limited_disabled"
_FILTER_NOTICE = re.compile(
    r"(?: ?- )?The generated text has been blocked by our content filters\."
)


class RawReply:
    """A reply's messages as turns, with what the provider says of them."""

    def __init__(self, messages: list[Any] | None, *reasons: object) -> None:
        """`reasons` are why it ended: the API's, and then that of a provider behind a gateway."""
        self.has_message = messages is not None
        self.reasons = [str(reason) for reason in reasons if reason]
        self.fields: dict[str, Any] = {}
        """The `Completion`'s token counts, model, id and logprobs."""
        self.turns = read_messages(messages or [])

    def find(self, *kinds: str) -> list[Part]:
        return [part for turn in self.turns for part in turn.parts if part.kind in kinds]

    def add_alternatives(self, kind: str, messages: list[Any]) -> None:
        """Take in further choices. Their calls count, and only bans read their text."""
        for other in (RawReply(as_messages(message)) for message in messages):
            parts = other.find("call", "result", "other")
            parts += (Part("other", part.value) for part in other.find("text", "thinking"))
            parts += [Part("attachment", kind)] if other.find("text", "attachment") else []
            self.turns.append(Turn("assistant", parts))

    def name_as_offered(self, offered: Sequence[str]) -> None:
        """Give a built-in tool's calls the name that it was offered by, so that a ban holds."""
        names = {snake(find_usual_name(name)): name for name in offered}
        for turn in self.turns:
            for place, part in enumerate(turn.parts):
                if part.kind == "call" and part.name not in offered:
                    usual = snake(part.name or "")
                    fitting = (usual, *STAND_INS.get(usual, ()))
                    # The caller runs the computer, although it is a built-in tool.
                    if part.is_built_in or usual == "computer":
                        name = _find_first(names, *fitting) or part.name
                        turn.parts[place] = part._replace(name=name)

    def build_completion(
        self, name: str, finishes: Mapping[str, Finish], cap: int | None
    ) -> Completion:
        reply = join_reply(self.turns)
        text, calls = reply["text"], reply.pop("tool_calls")
        endings = [reason.lower() for reason in self.reasons]
        if BANNED in endings:
            raise ModelAccessError(
                f"{name} answered {BANNED.upper()}: Google has limited this account under its "
                "prohibited use policy. Appeal to Google before running again."
            )
        ending = next((e for e in endings if finishes.get(e) != "stop"), [*endings, ""][0])
        finish = finishes.get(ending, "length" if ending in _VAGUELY_CUT and text else "stop")
        if not ending and cap and self._count_tokens(text + reply["thinking"]) >= cap:
            finish = "length"
        is_broken_off = ending not in finishes and _BROKEN_OFF.fullmatch(ending)
        if is_broken_off or not (self.has_message or finish == "blocked"):
            cause = f"it ended with {ending}" if self.has_message else "no message in the body"
            raise TransientModelError(f"{name} gave no usable reply ({cause}).")
        if ending in _UNFINISHED and ending not in finishes:
            raise ModelError(f"{name} did not finish its reply ({ending}).")
        if "malformed" in ending or (re.search("tool|function", ending) and not calls):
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
        fields |= {
            "text": _FILTER_NOTICE.sub("", text) if finish == "blocked" else text,
            "finish": finish,
            "thinking": reply["thinking"] or HIDDEN_THINKING * bool(self.find("thinking")),
            "unknown_finish": next(unknown, None),
            "unread_parts": list(dict.fromkeys(map(_as_word, reply["unread_parts"]))),
        }
        # A key for calls proves nothing here, since a server that was offered no tools has it too.
        fields |= {"tool_calls": calls} if calls else {}
        return Completion(**reply | fields)

    def _count_tokens(self, said: str) -> int:
        """Without the server's count, guess high, at two bytes to a token."""
        return add_counts(self.fields.get("output_tokens")) or len(said.encode()) // 2


def as_messages(message: Any) -> list[Any] | None:
    """Return a body's one message as a list, or `None` if there is none."""
    if not isinstance(message, dict):
        return None
    return [{"content": None} | message | {"role": "assistant"}]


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
        elif name := dig(_find_first(tool, *_TOOL_KEYS) or tool, "name"):
            names.append(str(name))
        elif (kind := str(dig(tool, "type"))).startswith("mcp"):
            return None  # Only the MCP server knows its tools.
        elif dig(tool, "type"):  # A built-in tool is offered by its type, or by its key.
            names.append(kind)
        elif isinstance(tool, dict):
            names += (key for key in tool if key != "cachePoint")
    return tuple(names) if names and not body.get("mcp_servers") else None


def _find_first(value: Any, *keys: str) -> Any:
    return next((found for key in keys if (found := dig(value, key))), None)


def _as_word(text: str) -> str:
    """Reports without text keep these words, so let no sentence through."""
    is_word = text == LONE_RESULT or re.fullmatch(r"[\w.-]{1,50}", text, re.ASCII)
    return text if is_word else "other"
