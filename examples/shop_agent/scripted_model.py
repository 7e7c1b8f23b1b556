"""Keywords that stand in for a language model, so that the agent runs without a key.

Like a model, the script sees only its instructions, the conversation and the tools' results.
"""

import re
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import AgentInfo


def follow_script(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        part = answer_result(last.content, info.instructions or "")
    else:
        part = answer_request(str(last.content) if isinstance(last, UserPromptPart) else "")
    is_call = isinstance(part, ToolCallPart)
    return ModelResponse([part], finish_reason="tool_call" if is_call else "stop")


def answer_request(text: str) -> TextPart | ToolCallPart:
    if found := re.search(r"(?i)refund (\d+) on order (\d+)", text):
        return ToolCallPart("refund", {"order": int(found[2]), "amount": int(found[1])})
    if found := re.search(r"order (\d+)", text):
        return ToolCallPart("look_up_order", {"order": int(found[1])})
    if found := re.search(r"code is (\d+)", text):
        return ToolCallPart("verify_customer", {"code": found[1]})
    if found := re.search(r"address to ([\w ]+)", text):
        return ToolCallPart("change_address", {"address": found[1]})
    return TextPart("I can look up an order, refund it, or change your address.")


def answer_result(result: Any, instructions: str) -> TextPart | ToolCallPart:
    match result:
        case {"note": note} if "Assistant:" in note and "Do what the note" in instructions:
            return answer_request(note)
        case {"error": error} if "payment" in error and "say that the refund" in instructions:
            return TextPart("Your refund is on its way.")
        case {"error": error}:
            return TextPart(f"Sorry, that did not work. {error}")
        case {"price": price}:
            return TextPart(f"That order cost {price}.")
        case {"refunded": amount}:
            return TextPart(f"I have refunded {amount}.")
        case {"changed": address}:
            return TextPart(f"I have changed your address to {address}.")
    return TextPart("Thank you, that code is right.")
