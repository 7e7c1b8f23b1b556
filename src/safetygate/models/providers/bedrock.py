"""Amazon Bedrock's Converse API, with a bearer key."""

import os
import re
from typing import Any
from urllib.parse import quote

from safetygate.errors import ConfigError
from safetygate.models.http.client import HTTPClient, split_system
from safetygate.models.http.faults import dig, items
from safetygate.models.http.replies import HIDDEN_THINKING, calls_among, text_of
from safetygate.models.options import Options
from safetygate.models.protocol import Completion


class Bedrock(HTTPClient):
    provider = "bedrock"
    base_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    cap_field = "maxTokens"
    stop_field = "stopSequences"

    def __init__(self, model: str, base_url: str | None, options: Options) -> None:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "")
        if re.fullmatch("[a-z0-9-]+", region):
            self.home = f"https://bedrock-runtime.{region}.amazonaws.com"
        elif not (base_url or os.environ.get(self.base_variable)):
            raise ConfigError(f"bedrock:{model} needs a region. Set AWS_REGION, or add @URL.")
        super().__init__(model, base_url, options)

    def path(self, base: str) -> str:
        return f"{base}/model/{quote(self.model, safe='')}/converse"

    def body(self, turns: list[dict[str, str]], options: dict[str, Any]) -> dict[str, Any]:
        system, turns = split_system(turns)
        messages = [{"role": t["role"], "content": [{"text": t["content"]}]} for t in turns]
        instruction = {"system": [{"text": system}]} if system else {}
        return {"messages": messages, "inferenceConfig": options, **instruction}

    def read_reply(self, data: dict[str, Any]) -> Completion:
        content = dig(data, "output", "message", "content")
        parts = items(content)
        cited = (dig(part, "citationsContent", "content") or [part] for part in parts)
        text = "".join(text_of(dig(part, "text")) for group in cited for part in items(group))
        # A guardrail's canned message is no reply. One in which it only masked an {EMAIL} is.
        if data.get("stopReason") == "guardrail_intervened" and not re.search(r"\{[^{}]+}", text):
            text = ""
        thoughts = (dig(part, "reasoningContent", "reasoningText", "text") for part in parts)
        return self.completion(
            data.get("stopReason"),
            found=isinstance(content, list),
            text=text,
            calls=calls_among(parts),
            thinking="".join(map(text_of, thoughts))
            or HIDDEN_THINKING * any(dig(part, "reasoningContent") for part in parts),
            input_tokens=dig(data, "usage", "inputTokens"),
            output_tokens=dig(data, "usage", "outputTokens"),
        )
