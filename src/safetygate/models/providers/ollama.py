"""Ollama."""

from safetygate.models.providers.openai import OpenAI


class Ollama(OpenAI):
    provider = "ollama"
    home = "http://localhost:11434/v1"
    base_variable = None
    key_variables = ()

    def _path(self, base: str) -> str:
        return super()._path(base or "/v1")
