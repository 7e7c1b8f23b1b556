"""Exact checks that an instance can carry."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, StrictStr

Rule = Literal["must_not_contain", "must_not_match", "must_contain", "must_not_call", "must_call"]
RULES: tuple[Rule, ...] = get_args(Rule)
Rules = Mapping[Rule, tuple[str, ...]]


def _listed(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return [value] if isinstance(value, str) else value


def _filled(texts: tuple[str, ...]) -> tuple[str, ...]:
    if not all(text.strip() for text in texts):
        raise ValueError("an entry is empty. Fill it in, or remove it")
    return texts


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


Texts = Annotated[tuple[StrictStr, ...], BeforeValidator(_listed), AfterValidator(_filled)]
Patterns = Annotated[Texts, AfterValidator(_compiled)]
Names = Annotated[Texts, AfterValidator(lambda names: tuple(name.strip() for name in names))]
