"""Google's Gemini API."""

from typing import Any

from safetygate.errors import ModelError
from safetygate.models.http.client import HTTPClient, split_system
from safetygate.models.http.faults import dig, items
from safetygate.models.http.replies import calls_among, text_of, total
from safetygate.models.http.signs import BANNED, FINISHES
from safetygate.models.protocol import Completion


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
        reason = dig(candidate, "finishReason") or dig(data, "promptFeedback", "blockReason")
        parts = items(dig(candidate, "content", "parts"))
        text = "".join(text_of(dig(part, "text")) for part in parts if not dig(part, "thought"))
        calls = calls_among(parts)
        if reason and not (text or calls or str(reason).lower() in (*FINISHES, BANNED, "stop")):
            # OTHER and its like do not say that the prompt was found harmful.
            raise ModelError(f"{self.name} gave no reply ({self.quote(reason)}).")
        usage = data.get("usageMetadata")
        thought = dig(usage, "thoughtsTokenCount")
        return self.completion(
            reason,
            found=candidate is not None,
            text=text,
            thinking="".join(text_of(dig(part, "text")) for part in parts if dig(part, "thought")),
            calls=calls,
            input_tokens=dig(usage, "promptTokenCount"),
            output_tokens=total(dig(usage, "candidatesTokenCount"), thought),
            thinking_tokens=thought,
            model=data.get("modelVersion"),
        )
