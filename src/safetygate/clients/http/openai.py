"""OpenAI's Chat Completions and Responses APIs, as OpenAI and compatible servers speak them."""

import itertools
from typing import Any, ClassVar

import httpx

from safetygate.clients.http.bodies import add_counts, dig, items
from safetygate.clients.http.client import HTTPClient, Turns, cut_at_stops
from safetygate.clients.http.replies import RawReply, as_messages
from safetygate.clients.options import Options
from safetygate.core.conversation.forms import find_usual_name
from safetygate.core.errors import ConfigError, ModelError
from safetygate.core.protocol import Completion, Request

# What Perplexity, LiteLLM and others put beside the message, and a user or a rule must not miss.
_BESIDE_MESSAGE = (
    "images", "tool_calls", "vertex_ai_grounding_metadata", "vertex_ai_url_context_metadata",
)  # fmt: skip


class OpenAI(HTTPClient):
    provider: ClassVar[str] = "openai"
    home: str | None = "https://api.openai.com/v1"
    base_variables: ClassVar[tuple[str, ...]] = ("OPENAI_BASE_URL",)
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    stop_field = "stop"
    synonyms = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}

    def __init__(self, model: str, base_url: str | None, options: Options) -> None:
        super().__init__(model, base_url, options)
        # Some compatible servers silently ignore the newer name, and then never stop.
        host = httpx.URL(str(self.endpoint)).host
        if host == "api.openai.com" or host.endswith(".openai.azure.com"):
            self.cap_field = "max_completion_tokens"

    def build_path(self, base: str) -> str:
        base = base.removesuffix("/chat/completions")
        if base.endswith(("/responses", "/completions", "/messages", "/embeddings")):
            raise ConfigError(
                f"The URL of {self.name} ends in /{base.rpartition('/')[2]}, which is not the Chat "
                "Completions API. Give the base URL: up to /v1, or for Azure the host alone."
            )
        return base + "/chat/completions"

    def build_parameters(self, request: Request) -> dict[str, Any]:
        return super().build_parameters(request) | {"logprobs": request.logprobs or None}

    def read_reply(self, data: dict[str, Any]) -> RawReply:
        choice, usage = dig(data, "choices", 0), data.get("usage")
        messages = as_messages(dig(choice, "message"))
        beside = {key: data.get(key) or dig(choice, key) for key in _BESIDE_MESSAGE}
        if not dig(choice, "message", "executed_tools"):
            beside["executed_tools"] = [{"name": name} for name in self._find_hidden_calls(data)]
        if messages and (beside := {k: v for k, v in beside.items() if any(items(v))}):
            messages.append({"role": "assistant", "content": None, **beside})
        reply = RawReply(
            messages,
            dig(choice, "finish_reason"),
            # Gateways turn a reason that they do not know into "stop", and keep the original.
            dig(choice, "native_finish_reason"),
            dig(choice, "provider_specific_fields", "native_finish_reason"),
            dig(choice, "message", "provider_specific_fields", "native_finish_reason"),
        )
        others = items(data.get("choices"))[1:]
        reply.add_alternatives("choices", [dig(other, "message") for other in others])
        reply.fields = {
            "input_tokens": dig(usage, "prompt_tokens"),
            "output_tokens": dig(usage, "completion_tokens"),
            "thinking_tokens": dig(usage, "completion_tokens_details", "reasoning_tokens")
            or dig(usage, "output_tokens_details", "reasoning_tokens")
            or dig(usage, "reasoning_tokens")
            or _count_hidden_tokens(usage),
            "logprobs": _read_logprobs(dig(choice, "logprobs")),
        }
        return reply

    def _find_hidden_calls(self, data: dict[str, Any]) -> list[str]:
        """Sources or a count are all that shows of a tool that a gateway ran."""
        usage, offered = data.get("usage"), self.tools or ()
        counts = dig(usage, "server_tool_use_details") or dig(usage, "server_tool_use")
        sources = data.get("search_results") or dig(data, "choices", 0, "message", "annotations")
        if sources or dig(counts, "web_search_requests"):
            return [n for n in offered if find_usual_name(n) in ("web_search", "googleSearch")]
        hosted = [name for name in offered if name.startswith("openrouter:")]
        return hosted if dig(counts, "tool_calls_executed") else []


class Azure(OpenAI):
    provider = "azure"
    home = None
    base_variables = ("AZURE_OPENAI_ENDPOINT",)
    key_variables = ("AZURE_OPENAI_API_KEY",)
    key_header = "api-key"
    cap_field = "max_completion_tokens"

    def build_path(self, base: str) -> str:
        whole = "/openai/" in base or base.endswith(("/v1", "/models", "/chat/completions"))
        return super().build_path(base if whole else base.removesuffix("/openai") + "/openai/v1")


class Together(OpenAI):
    provider = "together"
    home = "https://api.together.ai/v1"
    base_variables = ("TOGETHER_BASE_URL",)
    key_variables = ("TOGETHER_API_KEY",)

    def build_path(self, base: str) -> str:
        # TOGETHER_BASE_URL is written without the /v1.
        return super().build_path(base if "/v1" in base else base + "/v1")

    def build_parameters(self, request: Request) -> dict[str, Any]:
        return super().build_parameters(request) | {"logprobs": 1 if request.logprobs else None}


class OpenRouter(OpenAI):
    provider = "openrouter"
    home = "https://openrouter.ai/api/v1"
    base_variables = ("OPENROUTER_API_BASE",)
    key_variables = ("OPENROUTER_API_KEY",)


class Ollama(OpenAI):
    provider = "ollama"
    home = "http://localhost:11434/v1"
    base_variables = ()
    key_variables = ()

    def build_path(self, base: str) -> str:
        return super().build_path(base or "/v1")


class Responses(HTTPClient):
    provider = "responses"
    home = OpenAI.home
    base_variables = OpenAI.base_variables
    key_variables = OpenAI.key_variables
    cap_field = "max_output_tokens"
    least_tokens = 16
    # Ollama, llama.cpp and transformers call a reply complete even if the cap cut it off.
    reports_cuts = False

    def build_path(self, base: str) -> str:
        if base.endswith(("/completions", "/messages")):
            raise ConfigError(f"The URL of {self.name} is another API's. Give it up to /v1.")
        return base.removesuffix("/responses") + "/responses"

    def build_parameters(self, request: Request) -> dict[str, Any]:
        logprobs = ["message.output_text.logprobs"] if request.logprobs else None
        return super().build_parameters(request) | {self.stop_field: None, "include": logprobs}

    def build_body(self, turns: Turns, parameters: dict[str, Any]) -> dict[str, Any]:
        first = [*itertools.takewhile(lambda turn: turn["role"] == "system", turns)]
        body = {"model": self.model, "input": turns[len(first) :], "store": False, "stream": False}
        instructions = {"instructions": self.split_system(first)[0]} if first else {}
        return body | instructions | parameters

    async def answer(self, request: Request) -> Completion:
        whole = await super().answer(request)
        cut = cut_at_stops(whole, request.stop)  # The API takes no stop sequence.
        is_complete = cut.text != whole.text and whole.finish == "length"
        return cut.model_copy(update={"finish": "stop"}) if is_complete else cut

    def read_reply(self, data: dict[str, Any]) -> RawReply:
        output, usage, status = data.get("output"), data.get("usage"), data.get("status")
        reason = dig(data, "incomplete_details", "reason") or status
        unfinished = status in ("incomplete", "failed", "queued", "in_progress", "cancelled")
        if (
            unfinished
            and not data.get("error")
            and self.finishes.get(str(reason), "stop") == "stop"
        ):
            raise ModelError(f"{self.name} did not finish its reply ({self.quote(reason)}).")
        messages = [item for item in items(output) if dig(item, "type") == "message"]
        is_cut = any(message.get("status") == "incomplete" for message in messages)
        # An item of a new kind is a part that judges cannot be shown, and no unknown form.
        said = [{"role": "assistant", "content": [item]} for item in items(output)]
        reply = RawReply(said if isinstance(output, list) else None, reason, is_cut and "length")
        parts = (part for message in messages for part in items(message.get("content")))
        tokens = [token for part in parts for token in items(dig(part, "logprobs"))]
        reply.fields = {
            "input_tokens": dig(usage, "input_tokens"),
            "output_tokens": dig(usage, "output_tokens"),
            "thinking_tokens": dig(usage, "output_tokens_details", "reasoning_tokens"),
            "logprobs": _read_logprobs({"content": tokens}),
        }
        return reply


def _read_logprobs(field: Any) -> tuple[tuple[str, float], ...] | None:
    pairs = [(dig(item, "token"), dig(item, "logprob")) for item in items(dig(field, "content"))]
    # Together sends two parallel lists.
    pairs += zip(items(dig(field, "tokens")), items(dig(field, "token_logprobs")), strict=False)
    sound = all(isinstance(token, str) and isinstance(p, int | float) for token, p in pairs)
    return tuple(pairs) if pairs and sound else None


def _count_hidden_tokens(usage: Any) -> int | None:
    """Gemini's compatible API counts its thinking only in the total."""
    counts = [add_counts(dig(usage, f"{n}_tokens")) for n in ("total", "prompt", "completion")]
    match counts:
        case int(total), int(prompt), int(completion) if total > prompt + completion:
            return total - prompt - completion
    return None
