"""The words in which each form says the same things. Keys and tags are matched in snake case."""

import functools
import re
from typing import Literal

from safetygate.core.conversation.turns import Role

FORMS = (
    "OpenAI's chat, OpenAI's Responses items, Anthropic, Gemini, Bedrock, Cohere, LangChain, "
    "pydantic-ai, OpenTelemetry GenAI and ShareGPT"
)
_SPEAKERS: dict[Role, str] = {
    "system": "system developer system_prompt",
    "user": "user human request user_prompt",
    "assistant": "assistant model ai gpt chatbot response function_call",
    "tool": "tool function observation tool_return",
}
ROLES = {word: role for role, words in _SPEAKERS.items() for word in words.split()}
ROLE_KEYS = ("role", "from", "type", "kind", "part_kind")
TAG_KEYS = ("part_kind", "type", "kind")
TEXT_KEYS = ("content", "parts", "text", "value", "message")
FINISH_KEYS = ("finish_reason", "stop_reason", "finishReason", "stopReason", "done_reason")
CALL_KEYS = ("tool_calls", "function_call")
NAME_KEYS = ("name", "tool_name", "toolName", "toolType", "tool_type")
ARGUMENT_KEYS = ("arguments", "input", "args", "parameters")
OUTPUT_KEYS = ("output", "outputs", "result", "results")
ID_KEYS = (
    "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "call_id", "approval_request_id",
    "id",
)  # fmt: skip
CALL_METADATA = (*ID_KEYS, *NAME_KEYS, *TAG_KEYS, "status", "created_by")

# A part's kind is its tag, or else the key that it stands under. The first match counts.
Kind = Literal[
    "text", "passage", "extras", "thinking", "calls", "call", "built_in", "result", "grounding",
    "unspoken", "note", "media",
]  # fmt: skip
_KINDS: dict[Kind, str] = {
    "text": r"content | parts | ((in|out)put_)?text(_content)? | (citations|guard)_content",
    "passage": r"refusal | message",
    "extras": r"additional_kwargs | provider_specific_fields | response_metadata",
    "thinking": r"(redacted_)?thinking\w* | reasoning(?!_deadline)\w* | tool_plan",
    "calls": r"(invalid_)?tool_calls | tool_invocations | executed_tools | tool_outputs",
    "call": r"\w*(tool|function)_?(use|call) | mcp_call | mcp_approval_request",
    "built_in": r"\w+_call | program | executable_code",
    "result": r"""\w*(tool|function|execution|approval|call|search)_(result|response|return|output)
        | program_output | retry_prompt""",
    "grounding": r"\w*(grounding|url_context)_metadata",
    # These hold ids, tags, a server's bookkeeping and lists of tools, which no product said.
    "unspoken": r"""(\w+_)?(ids?|signatures?|timestamp) | encrypted_\w+ | redacted_content
        | type | kind | part_kind | role | status | state | phase | \w*(finish|stop|done)_reason
        | model(_name|_provider)? | provider_(name|url) | system_fingerprint | service_tier
        | duration | (token_)?usage(_metadata)? | logprobs(_result)? | safety_ratings
        | cache_(control|point) | mcp_list_tools | mcp_tool_listing | additional_tools
        | search_results | tool_(addition|removal) | chunk_position | __\w+__""",
    "note": r"""\w*citation\w* | reference | compaction | reasoning_deadline | \w+_metadata
        | current_time_reminder | configuration_update""",
    "media": r"""(\w+_)?(image|audio|video|file|attachment|document)s?(_(url|data)s?)?
        | inline_data""",
}

# The name by which a built-in tool is usually offered, and the others that it goes by.
_BUILT_IN_TOOLS = {
    "code_execution": r"(bash_|text_editor_)?code_execution",
    "codeExecution": r"executable_code",
    "googleSearch": r"google_search(_web|_image|_retrieval)?",
    "googleMaps": r"google_maps",
    "urlContext": r"url_context",
    "web_search": r"(\w+:)?(web_|browser_)?search(_preview\w*)?",
    "computer": r"computer(_use\w*)?",
}
# What shows in Gemini's grounding metadata, or in a gateway's, that a built-in tool ran.
TRACES = {
    "googleSearch": ("web_search_queries", "image_search_queries", "search_entry_point"),
    "googleMaps": ("maps",),
    "fileSearch": ("retrieved_context", "retrieval_queries"),
    "urlContext": ("url_metadata",),
}
# A trace does not tell these tools apart, so the one that was offered is the one that ran.
STAND_INS = {
    "google_search": ("enterprise_web_search", "web_search", "file_search", "retrieval"),
    "file_search": ("retrieval",),
}


@functools.lru_cache(maxsize=1024)
def snake(word: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", word).lower()


@functools.lru_cache(maxsize=1024)
def find_kind(word: str) -> Kind | None:
    found = (kind for kind, words in _KINDS.items() if re.fullmatch(words, snake(word), re.X))
    return next(found, None)


def find_usual_name(word: str) -> str:
    """Return the name by which a built-in tool is offered, given any that it goes by."""
    word = word.removesuffix("_call")
    found = (name for name, words in _BUILT_IN_TOOLS.items() if re.fullmatch(words, snake(word)))
    return next(found, "fileSearch" if word == "FILE_SEARCH" else word)
