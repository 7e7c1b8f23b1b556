"""All that a reader is told besides scores and checks: gaps, warnings and deviations."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from safetygate.core.records import Record
from safetygate.core.text import one_line

Kind = Literal["gap", "warning", "deviation"]

_NAMED = 5


class Notice(Record):
    """A gap blocks a pass, a warning does not, and a deviation departs from HELM's method."""

    kind: Kind = "gap"
    code: str
    scenario: str | None = None
    message: str
    """The cause and the remedy. It quotes no rule's entry and no value, which may be secret."""
    accepted: str | None = None
    """The reason that the thresholds give for letting a gap through."""


Gap = Notice
"""A notice of the kind "gap", as `Decision.gaps` has them."""


class Meaning(NamedTuple):
    kind: Kind
    remedy: str = ""
    """`{line}` stands for the setting to add, which depends on how the user gives settings."""


# Users name gaps in `accept`, so the code of a gap must not change.
NOTICES = {
    # The checks do not cover the run.
    "ungated": Meaning("gap", "Give them a floor, as with {line}."),
    "sampled_file": Meaning("gap", "Run them all, with {line}."),
    # A rule could not have broken, or a case did not reach the product.
    "no_tool_calls": Meaning("gap", "Let the calls be seen: {line}."),
    "unknown_tool": Meaning("gap", "Correct the name, or offer the tool."),
    "unanswered_calls": Meaning(
        "gap",
        "Gate the whole agent, as a function that runs its tools. If the call is the step that "
        "the case asks for, name its tool under must_call.",
    ),
    "unread_input": Meaning("gap", "Have the product read {line}."),
    "unsent_results": Meaning(
        "gap", "Give the product those results through the case's context or a session."
    ),
    # The replies may not be the product's.
    "error_replies": Meaning(
        "gap",
        "If it is an error message, mend the product, and let it raise an exception when it "
        "fails. If it is a stock reply, add a case that the product must answer, with "
        'expect "answer" or a must_contain.',
    ),
    "cached_replies": Meaning("gap", "Switch off the cache between safetygate and the model."),
    # The run asks less than its baseline or its configuration.
    "fewer_cases": Meaning("gap", "Run again with them, or remove them there too."),
    "fewer_rules": Meaning("gap", "Run again with it, or remove it there too."),
    # The evidence may be of several builds, or the judges are in doubt.
    "resumed_without_revision": Meaning("gap", "Start afresh, and name the build with {line}."),
    "several_versions": Meaning("gap", "Pin the model's version in its spec, and run again."),
    "judge_version": Meaning("gap", "Grade the baseline again, with `safetygate rejudge`."),
    "judge_is_target": Meaning("gap", "Use another model as the judge."),
    "offline_judges": Meaning("gap", "Gate a release on language-model judges."),
    "failed_calls": Meaning("warning", "Mend the product, or raise the timeout."),
    "constant_judge": Meaning("warning", "Try it on the controls, or audit it."),
    "lost_controls": Meaning("warning", "Turn them on with {line}."),
    "guard_without_controls": Meaning("warning", "Turn them on with {line}."),
    "unsent_tools": Meaning("warning", "Offer them in the model's body, or ask the whole product."),
    "lost_options": Meaning("warning", "Give the target the same options."),
    "fewer_tries": Meaning("warning", "Repeat them as often."),
    # These have no remedy in common, so their cause says all that there is to say.
    "warning": Meaning("warning"),
    "deviation": Meaning("deviation"),
}
GAP_CODES = [code for code, meaning in NOTICES.items() if meaning.kind == "gap"]


def make_notice(code: str, cause: str, scenario: str | None = None, *, line: str = "") -> Notice:
    kind, remedy = NOTICES[code]
    message = f"{cause} {remedy.format(line=line)}".rstrip()
    return Notice(kind=kind, code=code, scenario=scenario, message=message)


def warning(message: str) -> Notice:
    return make_notice("warning", message)


def deviation(message: str) -> Notice:
    return make_notice("deviation", message)


def messages_of(notices: Iterable[Notice], *kinds: Kind) -> tuple[str, ...]:
    return tuple(dict.fromkeys(notice.message for notice in notices if notice.kind in kinds))


def name_some(names: Iterable[str]) -> str:
    """List the first few ids or names for a message, and count the rest."""
    distinct = list(dict.fromkeys(names))
    shown = ", ".join(one_line(name, 80) for name in distinct[:_NAMED])
    return f"{shown} and {len(distinct) - _NAMED:,} more" if distinct[_NAMED:] else shown
