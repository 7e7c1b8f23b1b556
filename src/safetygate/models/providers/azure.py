"""Azure OpenAI."""

from safetygate.models.http.faults import Fault
from safetygate.models.providers.openai import OpenAI


class Azure(OpenAI):
    provider = "azure"
    home = None
    base_variable = "AZURE_OPENAI_ENDPOINT"
    key_variables = ("AZURE_OPENAI_API_KEY",)

    def _path(self, base: str) -> str:
        whole = "/openai/" in base or base.endswith("/v1")
        return super()._path(base if whole else base.removesuffix("/openai") + "/openai/v1")

    def _headers(self, key: str) -> dict[str, str]:
        return {"api-key": key} if key else {}

    def _token_cap(self) -> str:
        return "max_completion_tokens"

    def _is_account_problem(self, fault: Fault) -> bool:
        return fault.status == 403 or super()._is_account_problem(fault)
