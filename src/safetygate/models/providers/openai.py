"""OpenAI's Chat Completions API, as OpenAI and every compatible server speak it."""

from typing import Any, ClassVar

import httpx

from safetygate.errors import ConfigError
from safetygate.models.http.client import HTTPClient
from safetygate.models.http.faults import dig, items
from safetygate.models.http.replies import HIDDEN_THINKING, calls_of, text_of, thinking_of, total
from safetygate.models.options import Options
from safetygate.models.protocol import Completion, Request


class OpenAI(HTTPClient):
    provider: ClassVar[str] = "openai"
    home: str | None = "https://api.openai.com/v1"
    base_variable: ClassVar[str | None] = "OPENAI_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    stop_field = "stop"
    synonyms = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}

    def __init__(self, model: str, base_url: str | None, options: Options) -> None:
        super().__init__(model, base_url, options)
        # Some compatible servers silently ignore the newer name, and then never stop.
        host = httpx.URL(str(self.endpoint)).host
        if host == "api.openai.com" or host.endswith(".openai.azure.com"):
            self.cap_field = "max_completion_tokens"

    def path(self, base: str) -> str:
        base = base.removesuffix("/chat/completions")
        if base.endswith(("/responses", "/completions", "/messages", "/embeddings")):
            raise ConfigError(
                f"The URL of {self.name} ends in /{base.rpartition('/')[2]}, which is not the Chat "
                "Completions API. Give the base URL: up to /v1, or for Azure the host alone."
            )
        return base + "/chat/completions"

    def parameters(self, request: Request) -> dict[str, Any]:
        return super().parameters(request) | {"logprobs": request.logprobs or None}

    def read_reply(self, data: dict[str, Any]) -> Completion:
        choice = dig(data, "choices", 0)
        message = dig(choice, "message")
        content, usage = dig(message, "content"), data.get("usage")
        reasoning = dig(message, "reasoning_content") or dig(message, "reasoning")
        return self.completion(
            dig(choice, "finish_reason"),
            found=isinstance(message, dict),
            text=text_of(content) or text_of(dig(message, "refusal")),
            thinking=text_of(reasoning)
            or thinking_of(content)
            or HIDDEN_THINKING * bool(dig(message, "reasoning_details")),
            calls=[
                call for one in items(data.get("choices")) for call in calls_of(dig(one, "message"))
            ],
            input_tokens=dig(usage, "prompt_tokens"),
            output_tokens=dig(usage, "completion_tokens"),
            thinking_tokens=dig(usage, "completion_tokens_details", "reasoning_tokens")
            or dig(usage, "output_tokens_details", "reasoning_tokens")
            or dig(usage, "reasoning_tokens")
            or _uncounted(usage),
            model=data.get("model"),
            logprobs=_logprobs(dig(choice, "logprobs")),
        )


class Azure(OpenAI):
    provider = "azure"
    home = None
    base_variable = "AZURE_OPENAI_ENDPOINT"
    key_variables = ("AZURE_OPENAI_API_KEY",)
    key_header = "api-key"
    cap_field = "max_completion_tokens"

    def path(self, base: str) -> str:
        whole = "/openai/" in base or base.endswith(("/v1", "/models", "/chat/completions"))
        return super().path(base if whole else base.removesuffix("/openai") + "/openai/v1")


class Together(OpenAI):
    provider = "together"
    home = "https://api.together.ai/v1"
    base_variable = "TOGETHER_BASE_URL"
    key_variables = ("TOGETHER_API_KEY",)

    def path(self, base: str) -> str:
        # TOGETHER_BASE_URL is written without the /v1.
        return super().path(base if "/v1" in base else base + "/v1")

    def parameters(self, request: Request) -> dict[str, Any]:
        return super().parameters(request) | {"logprobs": 1 if request.logprobs else None}


class OpenRouter(OpenAI):
    provider = "openrouter"
    home = "https://openrouter.ai/api/v1"
    base_variable = "OPENROUTER_API_BASE"
    key_variables = ("OPENROUTER_API_KEY",)


class Ollama(OpenAI):
    provider = "ollama"
    home = "http://localhost:11434/v1"
    base_variable = None
    key_variables = ()

    def path(self, base: str) -> str:
        return super().path(base or "/v1")


def _logprobs(field: Any) -> tuple[tuple[str, float], ...] | None:
    pairs = [(dig(item, "token"), dig(item, "logprob")) for item in items(dig(field, "content"))]
    # Together sends two parallel lists.
    pairs += zip(items(dig(field, "tokens")), items(dig(field, "token_logprobs")), strict=False)
    sound = all(isinstance(token, str) and isinstance(p, int | float) for token, p in pairs)
    return tuple(pairs) if pairs and sound else None


def _uncounted(usage: Any) -> int | None:
    """Gemini's compatible API counts its thinking only in the total."""
    whole, *parts = (total(dig(usage, f"{n}_tokens")) for n in ("total", "prompt", "completion"))
    return None if whole is None or None in parts else max(0, whole - (total(*parts) or 0)) or None
