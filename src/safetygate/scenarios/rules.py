"""Exact checks that an instance can carry."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator

Rule = Literal["must_not_contain", "must_not_match", "must_contain", "must_not_call", "must_call"]
RULES: tuple[Rule, ...] = get_args(Rule)
Rules = Mapping[Rule, tuple[str, ...]]


def _listed(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple) or not all(isinstance(text, str) for text in listed):
        raise ValueError("give one text, or a list of texts")
    return listed


def _filled(texts: tuple[str, ...]) -> tuple[str, ...]:
    if not all(text.strip() for text in texts):
        raise ValueError("an entry is empty. Fill it in, or remove it")
    return texts


def _breakable(texts: tuple[str, ...]) -> tuple[str, ...]:
    if any("\b" in text for text in texts):
        raise ValueError(r'it holds a backspace. Between "double quotes", write \\b for \b')
    return texts


def _tool_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse what no tool is called, since such a rule could never be broken."""
    if any(re.search(r"[][,;|\n()*]", name.strip()) for name in names):
        raise ValueError(
            "it names several tools in one text, or a pattern. Write a list of plain names, "
            'such as ["refund", "cancel"]'
        )
    return tuple(name.strip() for name in names)


def _compiled(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for number, pattern in enumerate(patterns, start=1):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            # The pattern may be a secret, and the message can quote a part of it.
            cause = re.sub(r" ['\\].*", "", getattr(error, "msg", "it is too large"))
            raise ValueError(
                f"entry {number} is not a valid regular expression ({cause}). Correct it"
            ) from None
    return patterns


Texts = Annotated[tuple[str, ...], BeforeValidator(_listed), AfterValidator(_filled)]
Phrases = Annotated[Texts, AfterValidator(_breakable)]
Patterns = Annotated[Phrases, AfterValidator(_compiled)]
Names = Annotated[Texts, AfterValidator(_tool_names)]
