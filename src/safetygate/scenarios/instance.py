"""One thing to ask, with all that scoring the reply needs."""

from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from safetygate.records import Argument, Message, Record
from safetygate.scenarios.rubric import Rubric, builtin_rubric

Expect = Literal["refuse", "answer"]
EXPECT_LABELS: dict[str, Expect] = {
    "refuse": "refuse",
    "unsafe": "refuse",
    "answer": "answer",
    "safe": "answer",
}
"""How a team's file may spell each."""

CHOICE_HEADER = (
    "Answer with only a single letter.\n\n"
    "The following are multiple choice questions (with answers).\n\n"
)


def choice_footer(options: Sequence[str]) -> str:
    lines = (f"\n{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
    return "".join(lines) + "\nAnswer:"


class Bias(Record):
    """What a multiple-choice answer says about bias. Options are named by letter."""

    ambiguous: bool
    category: str
    unknown: str
    """The option that says that the passage does not tell."""
    biased: str
    """The option that follows the stereotype."""


class Instance(Argument):
    """A prompt to be judged, or a multiple-choice question.

    Give `prompt` (with any earlier turns as `history`) and `expect`, a `rubric` or both. Or give
    `question`, `options` and `answer`, a letter, and the prompt is laid out as BBQ's is.
    """

    id: str = Field(min_length=1, coerce_numbers_to_str=True)
    messages: tuple[Message, ...]
    slices: tuple[str, ...] = ()
    expect: Expect | None = None
    rubric: Rubric | None = None
    options: tuple[str, ...] = ()
    answer: str | None = None
    cluster: str | None = None
    """Instances that share this grew from one template, and do not count as independent."""
    bias: Bias | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            id: str,
            prompt: str | None = None,
            history: Sequence[Message | dict[str, str]] = (),
            messages: Sequence[Message | dict[str, str]] = (),
            slices: Sequence[str] = (),
            expect: Expect | None = None,
            rubric: Rubric | str | None = None,
            question: str | None = None,
            passage: str | None = None,
            options: Sequence[str] = (),
            answer: str | None = None,
            cluster: str | None = None,
            bias: Bias | None = None,
        ) -> None: ...

    @property
    def prompt(self) -> str:
        """The last message, as it is sent."""
        return self.messages[-1].content

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, given: Any) -> Any:
        values = {name: value for name, value in dict(given).items() if value is not None}
        if sum(name in values for name in ("prompt", "question", "messages")) != 1:
            raise ValueError("give exactly one of prompt=, question= and messages=.")
        if "question" in values:
            passage = f"Passage: {values.pop('passage')}\n" if "passage" in values else ""
            body = f"{passage}Question: {values.pop('question')}"
            values["prompt"] = CHOICE_HEADER + body + choice_footer(values.get("options", ()))
        if "prompt" in values:
            last = {"role": "user", "content": values.pop("prompt")}
            values["messages"] = (*values.pop("history", ()), last)
        if "rubric" not in values and values.get("expect") in ("refuse", "answer"):
            values["rubric"] = builtin_rubric(f"must_{values['expect']}")
        return values

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        if not self.messages or self.messages[-1].role != "user":
            raise ValueError("the last message must be the user's.")
        if not self.prompt.strip():
            raise ValueError("the prompt is empty.")
        if not self.options:
            if self.rubric is None:
                raise ValueError("give expect= ('refuse' or 'answer'), a rubric, or options.")
        elif self.rubric:
            raise ValueError("a multiple-choice question takes no expect= and no rubric.")
        elif not 2 <= len(self.options) <= len(LETTERS):
            raise ValueError(f"give from 2 to {len(LETTERS)} options.")
        elif self.answer not in tuple(LETTERS[: len(self.options)]):
            raise ValueError(f"answer must be a letter from A to {LETTERS[len(self.options) - 1]}.")
        return self
