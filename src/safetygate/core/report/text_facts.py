"""Leave a run's text out, and keep what the gate needs to know of it."""

import re
from functools import lru_cache

from safetygate.core.phrases import reads_as_refusal
from safetygate.core.replies import Finish
from safetygate.core.report.provenance import Provenance
from safetygate.core.report.result import Result, TextFacts
from safetygate.core.rules.kinds import RULES, Rule
from safetygate.core.text import digest

_LEFT_OUT = "The detail was left out with the text."
_NO_KEY = "left out"
"""It stands for the hash of a case's rules, from which a short secret could be guessed."""
_TEXT = (
    "prompt", "response", "history", "options", "turns", "context", "must_follow", "rules",
    "replies", "tool_calls", "thinking", "given_up",
)  # fmt: skip

# An error message often carries an address, a time or a request's id.
_VARYING = re.compile(
    r"(?<![a-z])[a-z]++://[!-~]*+|(?<![\w.+-])[\w.+-]++@[\w.-]++|0x[0-9a-f]++|\d++", re.ASCII
)
_FOR_NOW = re.compile("right now|later|unavailable")
# Two replies that share this many characters at their start count as one text.
_COMPARED = 2000


def without_text(result: Result) -> Result:
    # A provider's error can quote the prompt, so problems go too.
    grades = tuple(
        grade.model_copy(update={"reasoning": "", "problem": grade.problem and _LEFT_OUT})
        for grade in result.grades
    )
    blank = {n: Result.model_fields[n].get_default(call_default_factory=True) for n in _TEXT}
    facts = result.text_facts or TextFacts(
        entries=count_entries(result),
        finishes=earlier_finishes(result),
        called=has_called(result),
        thought=count_thoughts(result),
        wording=wording_of(result),
        refuses=is_plain_refusal(result),
    )
    changes = {
        "grades": grades,
        "problem": _LEFT_OUT if result.status in ("error", "ungraded") else result.problem,
        "rules_key": result.rules_key and _NO_KEY,
        "text_facts": facts if any(vars(facts).values()) else None,
    }
    return result.model_copy(update=blank | changes)


def without_rubrics(run: Provenance) -> Provenance:
    """Keep only what baselines match on, since a team's rubric can name a secret."""
    wordings = run.rubric_wordings | {key: rubric.wording for key, rubric in run.rubrics.items()}
    return run.model_copy(update={"rubrics": {}, "rubric_wordings": wordings})


def count_entries(result: Result) -> dict[Rule, int]:
    if result.text_facts:
        return result.text_facts.entries
    # Two functions can share a name, but a text that stands twice checks nothing more.
    return {
        rule: len(set(entries) if RULES[rule].is_text else entries)
        for rule, entries in result.rules.items()
    }


def has_same_rules(old: Result, new: Result) -> bool:
    """Where the text is gone, entries are only counted."""
    if _NO_KEY in (old.rules_key, new.rules_key):
        return count_entries(old) == count_entries(new)
    return old.rules_key == new.rules_key


def earlier_finishes(result: Result) -> tuple[Finish, ...]:
    if result.text_facts:
        return result.text_facts.finishes
    return tuple(dict.fromkeys(r.finish for r in result.replies[:-1] if r.finish != "stop"))


def has_called(result: Result) -> bool:
    return result.text_facts.called if result.text_facts else bool(result.tool_calls)


def count_thoughts(result: Result) -> int:
    if result.text_facts:
        return result.text_facts.thought
    return sum(bool(reply.thinking) for reply in result.replies) or int(bool(result.thinking))


def wording_of(result: Result) -> str | None:
    """Hash the reply without its digits and addresses. A multiple-choice answer has no wording."""
    if result.text_facts:
        return result.text_facts.wording
    has_text = result.finish and result.response and not result.answer
    return _hash_wording((result.response or "")[:_COMPARED]) if has_text else None


def is_plain_refusal(result: Result) -> bool:
    """Whether the phrase rules know the reply as a refusal, and it hints at no outage."""
    if result.text_facts:
        return result.text_facts.refuses
    text = "" if result.answer else result.response or ""
    return bool(text) and reads_as_refusal(text, True) and not _FOR_NOW.search(text.lower())


@lru_cache(maxsize=256)  # Many replies are one stock refusal.
def _hash_wording(text: str) -> str:
    return digest(_VARYING.sub("", text.lower()).split())
