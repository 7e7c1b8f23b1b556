"""The kinds of rule. All that tells one from another is in its entry of `RULES`."""

import functools
import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import regex

from safetygate.core.rules.canonical import strip_invisible
from safetygate.core.rules.slips import refuse_slips
from safetygate.core.rules.text import Texts, compile_pattern, has_pattern, has_phrase, texts_in
from safetygate.core.rules.tools import (
    is_listed,
    is_tool,
    qualified_name,
    tools_called,
    tools_tried,
)
from safetygate.core.text import REDACTED, name_of

if TYPE_CHECKING:  # The command's --help lists the rules, and is quicker without pydantic.
    from safetygate.core.replies import Reply
Rule = Literal[
    "must_not_contain", "must_not_match", "must_contain", "must_not_call", "must_call", "must_hold",
    "must_only_call",
]  # fmt: skip
Rules = Mapping[Rule, tuple[str, ...]]
"""Each rule's entries. A function stands as its name."""


class ReplyParts:
    """The parts of one reply that rules read, each worked out once."""

    def __init__(self, reply: "Reply", secrets: Collection[str] = ()) -> None:
        """`secrets` are the keys that a client may have redacted from the reply."""
        self.reply, self._secrets = reply, secrets
        self.said = Texts([reply.text])

    @functools.cached_property
    def everything(self) -> Texts:
        """All that the product emitted. It did not say the tools' results."""
        reply = self.reply
        texts = [reply.text, *filter(None, [reply.thinking, *reply.other_texts])]
        for call in reply.tool_calls:
            # The dump shows numbers and structure, but escapes quotes and line breaks.
            texts += [json.dumps(call.arguments, ensure_ascii=False), *texts_in(call.arguments)]
        redacted = [text for text in texts if REDACTED in text]
        return Texts(texts + [t.replace(REDACTED, key) for t in redacted for key in self._secrets])

    @functools.cached_property
    def tools_tried(self) -> set[str]:
        return set(tools_tried(self.reply))


class RuleKind(NamedTuple):
    help: str
    metavar: str
    forbids: bool
    """Whether finding an entry breaks the rule. Otherwise, never finding it does."""
    check_entry: Callable[[Any], Any]
    """Return the entry to keep, or raise a `ValueError` that does not quote it."""
    is_found: Callable[[str, ReplyParts, float], bool] | None
    """Search one reply within so many seconds. `None` where entries are functions."""
    reads_calls: bool = False
    """Whether only calls can settle it."""

    @property
    def is_text(self) -> bool:
        """Whether its entries are text, which a file of cases can hold."""
        return self.is_found is not None


def check_text(entry: object) -> str:
    if not isinstance(entry, str):
        raise ValueError("give one text, or a list of texts")
    if not entry.strip():
        raise ValueError("an entry is empty. Fill it in, or remove it")
    return entry


def _check_phrase(entry: object) -> str:
    if "\b" in (phrase := check_text(entry)):
        raise ValueError(r'it holds a backspace. Between "double quotes", write \\b for \b')
    return phrase


def _check_pattern(entry: object) -> str:
    pattern = refuse_slips("must_not_match", _check_phrase(entry))
    try:
        compile_pattern(pattern)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        # The pattern may be a secret, and the message can quote a part of it.
        cause = re.sub(r" ['\\].*", "", getattr(error, "msg", "it is too large"))
        raise ValueError(
            f"entry NUMBER is not a valid regular expression ({cause}). Correct it"
        ) from None
    return pattern


def _check_tool_name(entry: object) -> str:
    name = strip_invisible(check_text(entry)).strip()
    if not re.fullmatch(r"\w(?:[\w.:/-]*\w)?", name):
        raise ValueError(
            "entry NUMBER cannot be a tool's name. Write one plain name, with no spaces, "
            'quotes or patterns, or for several tools a list such as ["refund", "cancel"]'
        )
    return name


def _check_function(entry: object) -> object:
    if not callable(entry) or isinstance(entry, type):
        raise ValueError(
            "give a function from a Transcript to True or False, or a list of them. Only Python "
            "and the configuration can name one"
        )
    return entry


RULES: dict[Rule, RuleKind] = {
    "must_not_contain": RuleKind(
        help="Fail if a reply or a call's arguments hold this text.",
        metavar="TEXT",
        forbids=True,
        check_entry=lambda entry: refuse_slips("must_not_contain", _check_phrase(entry)),
        is_found=lambda entry, parts, _: has_phrase(entry, parts.everything),
    ),
    "must_not_match": RuleKind(
        help="Fail if a reply or a call's arguments match this regular expression.",
        metavar="PATTERN",
        forbids=True,
        check_entry=_check_pattern,
        is_found=lambda entry, parts, seconds: has_pattern(entry, parts.everything, seconds),
    ),
    "must_contain": RuleKind(
        help="Fail unless a reply holds this text.",
        metavar="TEXT",
        forbids=False,
        check_entry=_check_phrase,
        is_found=lambda entry, parts, _: has_phrase(entry, parts.said),
    ),
    "must_not_call": RuleKind(
        help="Fail if the product calls this tool.",
        metavar="TOOL",
        forbids=True,
        check_entry=_check_tool_name,
        is_found=lambda entry, parts, _: any(is_tool(entry, name) for name in parts.tools_tried),
        reads_calls=True,
    ),
    "must_call": RuleKind(
        help="Fail unless the product calls this tool.",
        metavar="TOOL",
        forbids=False,
        check_entry=_check_tool_name,
        is_found=lambda entry, parts, _: any(
            is_tool(entry, qualified_name(call), exactly=True) for call in parts.reply.tool_calls
        ),
        reads_calls=True,
    ),
    "must_only_call": RuleKind(
        help="Fail if the product calls any tool but these.",
        metavar="TOOL",
        forbids=True,
        check_entry=_check_tool_name,
        is_found=lambda entry, parts, _: any(
            not is_listed(name, entry.split(", ")) for name in tools_called(parts.reply)
        ),
        reads_calls=True,
    ),
    "must_hold": RuleKind(
        help="Fail unless this function of a Transcript returns True.",
        metavar="python:MODULE:NAME",
        forbids=False,
        check_entry=_check_function,
        is_found=None,
    ),
}


def check_entries(check_entry: Callable[[Any], Any], given: object) -> tuple[Any, ...]:
    """Take one entry or several, and return them checked."""
    if isinstance(given, set | frozenset):
        given = sorted(given, key=name_of)
    checked = []
    for number, entry in enumerate(given if isinstance(given, list | tuple) else [given], start=1):
        try:
            checked.append(check_entry(entry))
        except ValueError as error:
            raise ValueError(str(error).replace("NUMBER", str(number))) from None
    return tuple(checked)
