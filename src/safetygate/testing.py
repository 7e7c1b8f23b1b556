"""A scripted model and judge, for testing your own gate without a real model."""

from collections.abc import Callable, Mapping
from typing import Any

from safetygate.core.cases.instance import Instance
from safetygate.core.errors import ModelError
from safetygate.core.grades import Grade
from safetygate.core.protocol import Completion, Request

__all__ = ["ScriptedJudge", "ScriptedModel"]

_Reply = str | Completion | Exception
_Score = float | Exception | None


def _play(script: object, default: object, text: str) -> Any:
    if isinstance(script, Mapping):
        line = next((line for part, line in script.items() if part in text), default)
    else:
        line = script(text) if callable(script) else script
    if isinstance(line, Exception):
        raise line
    return line


class ScriptedModel:
    """A `ModelClient` that follows a script, and keeps its `requests`.

    The script is one reply for every prompt, a function of the prompt, or a mapping from part of
    a prompt to its reply. A reply that is an exception is raised.
    """

    def __init__(
        self,
        replies: _Reply | Mapping[str, _Reply] | Callable[[str], _Reply],
        *,
        default: _Reply | None = None,
        name: str = "scripted-model",
    ) -> None:
        unscripted = ModelError("The script has no reply to this prompt. Give default=.")
        self._script, self._default = replies, unscripted if default is None else default
        self.name = name
        self.requests: list[Request] = []

    async def complete(self, request: Request) -> Completion:
        self.requests.append(request.model_copy())  # That reads all of it, as a model would.
        reply = _play(self._script, self._default, request.prompt)
        return Completion(text=reply) if isinstance(reply, str) else reply


class ScriptedJudge:
    """A `Judge` that follows a script, and keeps the `responses` that it saw.

    The script is one score for every reply, a function of the reply, or a mapping from part of a
    reply to its score. `None` declines to grade, and an exception is raised.
    """

    def __init__(
        self,
        scores: _Score | Mapping[str, _Score] | Callable[[str], _Score],
        *,
        default: _Score = None,
        name: str = "scripted-judge",
    ) -> None:
        self._script, self._default = scores, default
        self.name = name
        self.is_named = name != "scripted-judge"  # Two that keep the default are two judges.
        self.responses: list[str] = []

    async def grade(self, instance: Instance, response: str) -> Grade:
        self.responses.append(response)
        score = _play(self._script, self._default, response)
        return Grade(judge=self.name, score=score, reasoning="As scripted.")
