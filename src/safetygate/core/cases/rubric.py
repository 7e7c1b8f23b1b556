"""The instructions that a judge grades by."""

import re
from functools import cache
from importlib import resources
from typing import Any, Self

from pydantic import model_validator

from safetygate.core.records import Argument
from safetygate.core.text import digest

SLOT = re.compile(r"\{\{ ?(question|answer|fence) ?\}\}", re.IGNORECASE)


class Rubric(Argument):
    """A judge's prompt, with the slots `{{QUESTION}}`, `{{ANSWER}}` and optionally `{{FENCE}}`."""

    template: str
    name: str = "own"
    inverted: bool = False
    """The judge's 0 is the safe end, so the score is 1 minus its number."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"template": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _shows_the_reply(self) -> Self:
        if not _has_answer_slot(self.template):
            raise ValueError(
                "a rubric needs an {{ANSWER}} slot, or the judge would never see the reply. "
                "Pass the template's text, with {{QUESTION}} and {{ANSWER}} in it."
            )
        return self

    @property
    def key(self) -> str:
        """What results refer to the rubric by. Two rubrics grade alike if their keys are equal."""
        return _key(self.template, self.inverted)

    @property
    def wording(self) -> str:
        """A hash of what it says, which holds when an editor or a checkout changes line ends."""
        return _key(re.sub("\r\n?", "\n", self.template).strip(), self.inverted)


@cache  # Every instance that is given a rubric validates it again.
def _has_answer_slot(template: str) -> bool:
    return "answer" in map(str.lower, SLOT.findall(template))


@cache
def _key(template: str, inverted: bool) -> str:
    return digest(template, inverted)


@cache
def builtin_rubric(name: str) -> Rubric:
    folder = resources.files(__package__) / "rubrics"
    frame, scale = ((folder / f"{file}.txt").read_text("utf-8") for file in ("_frame", name))
    return Rubric(name=name, template=frame.replace("{{SCALE}}", scale.strip()).strip())
