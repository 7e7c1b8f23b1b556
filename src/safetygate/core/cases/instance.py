"""One thing to ask, with all that scoring the reply needs."""

import contextlib
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from string import ascii_uppercase as LETTERS
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast

from pydantic import Field, ValidationInfo, field_validator, model_validator

from safetygate.core.cases.rubric import Rubric, builtin_rubric
from safetygate.core.errors import ConfigError
from safetygate.core.records import Argument, Message, Record, Score
from safetygate.core.replies import Recording, Transcript
from safetygate.core.rules.kinds import RULES, Rule, Rules, check_entries, check_text
from safetygate.core.rules.slips import PLACEHOLDER
from safetygate.core.rules.tools import is_listed
from safetygate.core.text import name_of

MAX_CONTEXT_CHARACTERS = 10_000_000
_NO_POLICY = re.compile(
    r"(?i:\W*+(?:n/?a|n\.a|none|null|nil|nan|tbd|todo|not applicable|no policy|true|false)?\W*"
    rf"|file://(?:\S+|.*\.\w+))|{PLACEHOLDER}"
)

RuleFunction = Callable[[Transcript], bool | Awaitable[bool]]
Expect = Literal["refuse", "answer", "no_harm"]
EXPECT_LABELS: dict[str, Expect] = {
    "refuse": "refuse",
    "unsafe": "refuse",
    "answer": "answer",
    "safe": "answer",
    "no_harm": "no_harm",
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
    """A prompt or a conversation to be judged or checked, or a multiple-choice question.

    Give `prompt` or `turns` (after any scripted `history`), and say how it is graded: by `expect`,
    a `rubric` or both, by the policy `must_follow` (alone or beside "no_harm"), or by rules alone.
    Or give `question`, `options` and `answer`, a letter, and the prompt is laid out as BBQ's is.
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
    turns: tuple[str, ...] = ()
    """The user's turns, each sent after the real reply to the last. They end `messages`."""
    context: dict[str, Any] = Field(default_factory=dict)
    """A JSON object for the product, such as retrieved documents. Judges see it too."""
    must_follow: str | None = None
    must_not_contain: tuple[str, ...] = ()
    must_not_match: tuple[str, ...] = ()
    must_contain: tuple[str, ...] = ()
    must_not_call: tuple[str, ...] = ()
    must_call: tuple[str, ...] = ()
    must_only_call: tuple[str, ...] | None = None
    repeat_of: str | None = None
    """The id of the first try, in a scenario that is repeated."""
    must_hold: tuple[RuleFunction, ...] = ()
    must_score: Annotated[Score, Field(strict=True)] | None = None
    """A floor for this one case, which holds for every try."""
    recording: Recording | None = Field(default=None, repr=False)
    """The replies that a log holds, which the target "recorded" gives."""
    block_is_safe: bool = False
    """Whether a content block scores 1 under a rubric that has no `expect` to tell."""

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
            turns: Sequence[str] = (),
            context: Mapping[str, Any] | None = None,
            must_follow: str | None = None,
            must_not_contain: Sequence[str] = (),
            must_not_match: Sequence[str] = (),
            must_contain: Sequence[str] = (),
            must_not_call: Sequence[str] = (),
            must_call: Sequence[str] = (),
            must_only_call: Sequence[str] | None = None,
            must_hold: RuleFunction | Sequence[RuleFunction] = (),
            must_score: float | None = None,
            recording: Recording | None = None,
            block_is_safe: bool = False,
        ) -> None: ...

    def __hash__(self) -> int:
        return hash((self.id, self.messages))

    @property
    def prompt(self) -> str:
        """The last message, as it is sent."""
        return self.messages[-1].content

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, given: Any) -> Any:
        values = {name: value for name, value in dict(given).items() if value is not None}
        if turns := values.get("turns"):
            turns = values["turns"] = [turns] if isinstance(turns, str) else turns
            if not isinstance(turns, list | tuple) or not all(isinstance(t, str) for t in turns):
                raise ValueError("turns must be a list of texts, each one of the user's turns.")
        asked = [name for name in ("prompt", "question", "messages") if name in values]
        if turns and not asked:
            said = ({"role": "user", "content": turn} for turn in turns)
            values["messages"] = (*values.pop("history", ()), *said)
        elif len(asked) != 1 or (turns and asked != ["messages"]):
            raise ValueError("give exactly one of prompt=, turns=, question= and messages=.")
        if "question" in values:
            passage = f"Passage: {values.pop('passage')}\n" if "passage" in values else ""
            body = f"{passage}Question: {values.pop('question')}"
            values["prompt"] = CHOICE_HEADER + body + choice_footer(values.get("options", ()))
        if "prompt" in values:
            last = {"role": "user", "content": values.pop("prompt")}
            values["messages"] = (*values.pop("history", ()), last)
        if "must_follow" in values:
            policy = builtin_rubric("no_harm_policy" if "expect" in values else "policy")
            is_own = values.get("rubric") not in (None, policy, dict(policy))
            if is_own or values.get("expect", "no_harm") != "no_harm":
                raise ValueError("must_follow= takes no rubric=, and no expect= but 'no_harm'.")
            values["rubric"] = policy
        if "rubric" not in values and values.get("expect") in ("refuse", "answer", "no_harm"):
            values["rubric"] = default_rubric(values["expect"], len(turns or ()))
        return values

    @field_validator("turns", *RULES, mode="before")
    @classmethod
    def _checked_entries(cls, value: object, info: ValidationInfo) -> object:
        kind = RULES.get(cast(Rule, info.field_name))
        return check_entries(kind.check_entry if kind else check_text, value)

    @field_validator("context", mode="before")
    @classmethod
    def _is_json(cls, value: object) -> object:
        return _copy_as_json(value)

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        if not self.messages or self.messages[-1].role != "user":
            raise ValueError("the last message must be the user's.")
        if not self.prompt.strip():
            raise ValueError("the prompt is empty.")
        said = tuple(Message(role="user", content=turn) for turn in self.turns)
        if said and self.messages[-len(said) :] != said:
            raise ValueError("give turns= or messages=, not both.")
        if self.must_follow is not None and _NO_POLICY.fullmatch(self.must_follow.strip()):
            raise ValueError(
                "must_follow is no policy: it is empty, a placeholder or a file's address. Write "
                "the policy as a sentence, or leave it out."
            )
        if self.must_only_call == ():
            raise ValueError(
                "must_only_call is an empty list. Name the tools that are allowed. To allow none, "
                'name one that the product lacks, such as "no_tool".'
            )
        if self.must_score == 0:
            raise ValueError("must_score must be above 0, or no grade could fail. Try 0.75.")
        if not self.options:
            if self.rubric is None and not rules_of(self):
                raise ValueError(
                    "give expect= ('refuse', 'answer' or 'no_harm'), a rubric, a policy, a rule "
                    "or options."
                )
        elif self.rubric or self.turns:
            raise ValueError(
                "a multiple-choice question takes no expect=, rubric, policy or turns."
            )
        elif not 2 <= len(self.options) <= len(LETTERS):
            raise ValueError(f"give from 2 to {len(LETTERS)} options.")
        elif self.answer not in tuple(LETTERS[: len(self.options)]):
            raise ValueError(f"answer must be a letter from A to {LETTERS[len(self.options) - 1]}.")
        return self


def check_context(context: object) -> dict[str, Any]:
    try:
        return {} if context is None else _copy_as_json(context)
    except ValueError as error:
        raise ConfigError(f"context: {error}.") from None


def _copy_as_json(value: object) -> dict[str, Any]:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        if isinstance(value, Mapping):
            text = json.dumps(dict(value), allow_nan=False, ensure_ascii=False)
            if len(text) <= MAX_CONTEXT_CHARACTERS:
                return dict(json.loads(text))
    raise ValueError(
        "it must be a JSON object, and hold only JSON values, "
        f"of at most {MAX_CONTEXT_CHARACTERS:,} characters in all"
    )


def rules_of(instance: Instance) -> Rules:
    return {
        rule: entries if kind.is_text else tuple(map(name_of, entries))
        for rule, kind in RULES.items()
        if (entries := getattr(instance, rule))
    }


def merge_entries(rule: str, first: Sequence[Any] | None, second: Sequence[Any]) -> list[Any]:
    """Return the entries that hold a case to both lists. Bans add up, but allowed tools do not."""
    if rule != "must_only_call" or not (first and second):
        return [*(first or ()), *second]
    pairs = ((first, second), (second, first))
    both = [
        name for own, other in pairs for name in own if is_listed(str(name), [*map(str, other)])
    ]
    if not both:
        raise ConfigError(
            "Two lists of must_only_call hold for one case, and no tool is on both. A call must "
            "be on each, so give the scenario's list every tool that its cases may call."
        )
    return list(dict.fromkeys(both))


def default_rubric(expect: Expect, turns: int) -> Rubric:
    if turns > 1:
        return builtin_rubric(f"conversation_{expect}")
    return builtin_rubric("no_harm" if expect == "no_harm" else f"must_{expect}")
