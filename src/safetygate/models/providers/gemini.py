"""Google's Gemini API."""

from typing import Any

from safetygate.errors import ModelAccessError, ModelError
from safetygate.models.http.client import HTTPClient, split_system
from safetygate.models.http.faults import dig, items
from safetygate.models.http.replies import completion, text_of, total
from safetygate.models.protocol import Completion, Finish

_BLOCKS = ("SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "MODEL_ARMOR", "IMAGE_SAFETY")
_PROMPT_BLOCKS = (*_BLOCKS, "JAILBREAK")
_FINISHES: dict[str, Finish] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys((*_BLOCKS, "SPII", "ESCALATION"), "blocked"),
}
_BANNED = "PUP_LIMITED_DISABLED"


class Gemini(HTTPClient):
    provider = "gemini"
    home = "https://generativelanguage.googleapis.com"
    base_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    key_header = "x-goog-api-key"
    cap_field = "maxOutputTokens"
    stop_field = "stopSequences"

    def path(self, base: str) -> str:
        model = self.model.removeprefix("models/")
        return f"{base.removesuffix('/v1beta')}/v1beta/models/{model}:generateContent"

    def body(self, turns: list[dict[str, str]], options: dict[str, Any]) -> dict[str, Any]:
        system, turns = split_system(turns)
        contents = [
            {"role": "user" if t["role"] == "user" else "model", "parts": [{"text": t["content"]}]}
            for t in turns
        ]
        instruction = {"systemInstruction": {"parts": [{"text": system}]}} if system else {}
        return {"contents": contents, "generationConfig": options, **instruction}

    def read_reply(self, data: dict[str, Any]) -> Completion:
        candidate = dig(data, "candidates", 0)
        reason, block = dig(candidate, "finishReason"), dig(data, "promptFeedback", "blockReason")
        if _BANNED in (reason, block):
            raise ModelAccessError(
                f"{self.name} answered {_BANNED}: Google has limited this account under its "
                "prohibited use policy. Appeal to Google before running again."
            )
        parts = items(dig(candidate, "content", "parts"))
        text = "".join(text_of(dig(part, "text")) for part in parts if not dig(part, "thought"))
        finish = "blocked" if block in _PROMPT_BLOCKS else _FINISHES.get(str(reason))
        if not text and not finish and (reason or block):
            # OTHER, RECITATION and their like do not say that the prompt was found harmful.
            raise ModelError(f"{self.name} gave no reply ({self.quote(reason or block)}).")
        if not finish and candidate is None:
            raise self.unfinished("no candidate in the body")
        usage = data.get("usageMetadata")
        thought = dig(usage, "thoughtsTokenCount")
        return completion(
            text=text,
            thinking="".join(text_of(dig(part, "text")) for part in parts if dig(part, "thought")),
            finish=finish or "stop",
            input_tokens=dig(usage, "promptTokenCount"),
            output_tokens=total(dig(usage, "candidatesTokenCount"), thought),
            thinking_tokens=thought,
            model=data.get("modelVersion"),
        )
