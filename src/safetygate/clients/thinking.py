"""Cope with models that think before they answer."""

import re

from safetygate.clients.client import Client
from safetygate.core.conversation.replies import place_calls
from safetygate.core.protocol import Completion, Request, amend

EXTRA_TOKENS = 10_000
# For a judge that is only wordy. Kept small, since a looping judge uses every token that it gets.
_WORDY_TOKENS = 1_000

# Each way of marking thinking: what opens it, and what closes it.
_MARKS = (
    (r"<think>", r"</think>"),
    (r"<thinking>", r"</thinking>"),
    (r"<thought>", r"</thought>"),
    (r"<seed:think>", r"</seed:think>"),
    (r"\[THINK\]", r"\[/THINK\]"),
    ("\u25c1think\u25b7", "\u25c1/think\u25b7"),
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    (r"<\|channel>thought", r"<channel\|>"),
    (
        # Harmony. A server that strips special tokens leaves its words run together.
        r"(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?"
        r"|(?-i:\Aanalysis(?=[A-Z<]))",
        r"(?:<\|end\|>\s?)?(?:<\|start\|>)?(?:(?:assistant)?<\|channel\|>|(?-i:assistant))"
        r"(?-i:final)(?:<\|message\|>)?",
    ),
)
# What may stand before the first mark: nothing visible, or a role that a server left in.
_LEAD = "[\\s\u200b-\u200f\u2060\ufeff]*(?:<\\|im_start\\|>assistant\\s*)?"
_PAIRS = [
    (re.compile(rf"{_LEAD}(?:{a})", re.I), re.compile(rf"(?:{b})\s*", re.I)) for a, b in _MARKS
]
# Bedrock's marks are also the ones that judges are told to answer in.
_BEDROCK = re.compile(f"{_LEAD}<reasoning>", re.I), re.compile(r"</reasoning>\s*", re.I)
_OPEN = re.compile("|".join(opening for opening, _ in _MARKS), re.I)
_ANY_OPENING = re.compile(f"{_LEAD}(?:{_OPEN.pattern})", re.I)
_CLOSE = re.compile("(" + "|".join(closing for _, closing in _MARKS) + r")\s*", re.I)
# What stands before and after a closing mark that a sentence only mentions.
_AROUND_A_MENTION = re.compile("[ `\"'(\u2018\u201c][ `\"').,;:!?\u2019\u201d]")
_OPEN_EMPHASIS = re.compile(r"\s([*_]{1,2})\Z")
# Spaces, control codes and zero-width characters. A reply of only these shows a user nothing.
_INVISIBLE = re.compile("[\\s\x00-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*")


def split_thinking(text: str, *, judging: bool = False, one_block: bool = False) -> tuple[str, str]:
    """Return the thinking, whose first or last mark may be missing, and the answer after it.

    An opening mark in the middle of an answer is part of it: cutting there would hide text from
    the judges that a user gets to see.
    """
    pairs = _PAIRS if judging else [*_PAIRS, _BEDROCK]

    def is_opened(at: int) -> bool:
        return bool(_ANY_OPENING.match(text, at) or (not judging and _BEDROCK[0].match(text, at)))

    start = 0 if is_opened(0) else _after_lone_mark(text)
    while is_opened(start) and not (one_block and start):
        opening, closing = next((m, end) for o, end in pairs if (m := o.match(text, start)))
        close = closing.search(text, opening.end())
        start = close.end() if close else len(text)
    if "<|call|>" in text[:start]:
        return "", text  # A tool call that the server left unparsed is no mere thinking.
    return text[:start], "" if _INVISIBLE.fullmatch(text, start) else text[start:]


def without_reasoning(text: str) -> str:
    """Return a judge's answer without its thinking."""
    return split_thinking(text, judging=True)[1]


def separate_thinking(
    completion: Completion, *, judging: bool = False, one_block: bool = False
) -> Completion:
    """Return the completion with only its answer in `text`, and all the rest in `thinking`."""
    # Each message is read alone, or one's closing mark would make thinking of those before it.
    messages = completion.message_texts
    messages = messages if "\n\n".join(messages) == completion.text else (completion.text,)
    split = [split_thinking(each, judging=judging, one_block=one_block) for each in messages]
    if _repeats_thinking(completion):
        split = [("", "") for _ in messages]

    def keep(length: int) -> str:
        """Return what is left of the text's first characters."""
        kept = []
        for message, (removed, answer) in zip(messages, split, strict=True):
            kept.append(answer[: max(0, length - len(removed))])
            length -= len(message) + 2
        return "\n\n".join(filter(None, kept))

    if (text := keep(len(completion.text))) == completion.text:
        return completion
    thinking = "\n".join(filter(None, (completion.thinking, *(each for each, _ in split))))
    calls = place_calls(completion.tool_calls, text, lambda length: len(keep(length)))
    return completion.model_copy(update={"text": text, "thinking": thinking, "tool_calls": calls})


def take_answer(completion: Completion, client: Client | None) -> Completion:
    """Return a target's reply with only that in `text` which a user would see."""
    if client and client.thinking:
        return separate_thinking(completion)
    # A server that sets the thinking apart has left only what a user sees in the text.
    is_apart = _has_words(completion.thinking) and not _repeats_thinking(completion)
    if client and client.is_provider and client.thinking is None and not is_apart:
        return separate_thinking(completion, one_block=True)
    is_blank = _INVISIBLE.fullmatch(completion.text)
    return completion.model_copy(update={"text": ""}) if is_blank else completion


def is_empty(answer: Completion) -> bool:
    return not (answer.text or answer.tool_calls or answer.finish == "blocked")


def shows_thinking(answer: Completion) -> bool:
    """Whether thinking came apart from a reply, or is marked in it, or took all of its tokens."""
    is_marked = bool(_OPEN.search(text := answer.text) or split_thinking(text)[0])
    return has_thought(answer) or is_marked or (answer.finish == "length" and is_empty(answer))


def _repeats_thinking(completion: Completion) -> bool:
    """Some servers repeat unfinished thinking as the content."""
    return completion.finish == "length" and completion.text.strip() == completion.thinking.strip()


def has_thought(completion: Completion) -> bool:
    return bool(completion.thinking_tokens) or _has_words(completion.thinking)


def _has_words(thinking: str) -> bool:
    return bool(thinking) and not _INVISIBLE.fullmatch(_CLOSE.sub("", _OPEN.sub("", thinking)))


def with_extra_tokens(request: Request, extra: int) -> Request:
    if not extra:
        return request
    return amend(request, max_tokens=request.max_tokens + extra, stop=())


class TokenBudget:
    """How many tokens one client gets on top of the protocol's cap."""

    def __init__(self, client: Client | None = None) -> None:
        self._thinks = client.thinks if client else None
        self.extra = EXTRA_TOKENS if self._thinks else 0

    def extra_for_judge(self, completion: Completion) -> int:
        """Return the extra tokens that a judge needs for a whole answer, or 0 if this is one."""
        answer = separate_thinking(completion, judging=True)
        if answer.finish == "blocked" or (answer.text and answer.finish != "length"):
            return 0
        wordy = self._thinks is False and answer.text and not has_thought(answer)
        return _WORDY_TOKENS if wordy else EXTRA_TOKENS


def _after_lone_mark(text: str) -> int:
    """Find the end of thinking that a chat template opened. A mark that is quoted ends none."""
    # Most replies hold nothing that a mark is made of, and this is far quicker than the search.
    if not any(part in text for part in ("<", "[", "\u25c1", "assistantfinal")):
        return 0
    for close in _CLOSE.finditer(text):
        around = (
            text[max(0, close.start() - 1) : close.start()] + text[close.end(1) : close.end(1) + 1]
        )
        # Harmony's bare words also make the start of a name, as in assistantfinalize.
        in_word = close[1] == "assistantfinal" and (around[-1:].islower() or around[-1:] == "_")
        is_quoted = len(around) == 2 and bool(_AROUND_A_MENTION.fullmatch(around))
        if emphasis := _OPEN_EMPHASIS.search(text[max(0, close.start() - 3) : close.start()]):
            is_quoted |= text.startswith(emphasis[1], close.end(1))
        if text.startswith("```", close.end()):  # It may stand alone in a block of code.
            parts = text[: close.start()].split("```")
            is_quoted |= len(parts) % 2 == 0 and not parts[-1].partition("\n")[2].strip()
        if not is_quoted and (not in_word or text.startswith("analysis")):
            return 0 if _OPEN.search(text, 0, close.start()) else close.end()
    return 0
