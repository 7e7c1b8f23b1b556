"""Together AI."""

from typing import Any

from safetygate.models.protocol import Request
from safetygate.models.providers.openai import OpenAI


class Together(OpenAI):
    provider = "together"
    home = "https://api.together.ai/v1"
    base_variable = "TOGETHER_BASE_URL"
    key_variables = ("TOGETHER_API_KEY",)

    def _path(self, base: str) -> str:
        # TOGETHER_BASE_URL is written without the /v1.
        return super()._path(base if "/v1" in base else base + "/v1")

    def _options(self, request: Request) -> dict[str, Any]:
        return super()._options(request) | {"logprobs": 1 if request.logprobs else None}
