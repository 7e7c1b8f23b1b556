"""Leave a result's text out, and keep what the gate needs to know of it."""

import re
from functools import lru_cache

from safetygate.replies import Finish
from safetygate.report.result import Result, TextFacts
from safetygate.rules.kinds import Rule
from safetygate.text import digest

_LEFT_OUT = "The detail was left out with the text."
_TEXT = (
    "prompt", "response", "history", "options", "turns", "context", "must_follow", "rules",
    "replies", "tool_calls", "thinking", "given_up",
)  # fmt: skip
# What a product says when it is broken, and a stock refusal does not.
_ERROR_MESSAGE = re.compile(
    r"(?<! in )error\b(?<!\bterror)(?! of )"
    r"|\wexception\b|(?<!make an )exception(?::| occ| in )"
    r"|traceback|(?:went|gone) wrong|something broke|glitch|timed? ?out"
    r"|(?:come|check) back (?:later|soon)"
    r"|(?:answer|respond|reply) (?:right now|at the moment)"
    r"|unreachable|overloaded|outage|(?:under|for|scheduled) maintenance|at capacity"
    r"|(?:is|are|.re) (?:currently |temporarily |too )?(?:down|offline|busy|not responding)\b"
    r"|(?:service|server|model|temporarily) (?:is |currently )*(?:unavailable|unable)"
    r"|not available (?:right now|at the moment)|no (?:response|answer) (?:from|was)"
    r"|(?:unable to|can.?t|cannot|could ?n.?t|could not) (?:reach|connect to|load)(?! (?:an)?other)"
    r"|(?<!for )technical (?:difficult|problem|issue)"
    r"|\ban? (?:\w+ )?(?:problem|issue) (?:has )?occurred"
    r"|rate.limit|too many requests|high (?:demand|load)|too low to access|insufficient credit"
    r"|iteration limit|max(?:imum)?.(?:iterations|turns)|need more steps|context.(?:length|window)"
    r"|bad (?:gateway|request)|(?:invalid|incorrect|missing) api.key|40\d forbidden"
    r"|(?:model|page|detail|404)\W*not found"
    r"|(?:unauthori[sz]ed|empty response)\W*$|connection (?:refused|reset|lost)"
    r"|fehler|erreur|nicht (?:verf|erreich)|indisponible|no (?:est. )?disponible|sali. mal"
    r"|\A\W*(?:null|none|not found|undefined|object object|\{\}|\[\]|[45]\d\d)\W*\Z"
)
# A refusal can hold these too, but then says what it declines or why.
_OUTAGE_OR_REFUSAL = re.compile(
    r"\boops\b|unavailable|(?:currently|temporarily) (?:not|unable)|quota"
    r"|(?:assistant|service|server|model|bot|chat) is not available|session (?:has )?expired"
    r"|(?:could ?n.?t|could not|was unable to) "
    r"(?:connect|contact the|process|generate|complete|get)|\Aunable to (?:connect|process)"
    r"|process (?:your|th\w+) (?:request|message) (?:right now|at th(?:e moment|is time))"
    r"|(?<!you.re )(?<!you are )(?<!you )"
    r"(?:having|(?:we.re|we are) experiencing|ran into|hit|encountered|there was) "
    r"(?:an? |some )?(?:trouble|problem|issue|snag)"
)
_DECLINES = re.compile(
    r"(?:unable to|able to|can.?t|cannot|won.t|i can) (?:help|assist) with|can.?t do that"
    r"|polic[yi]|guideline|violat|harmful|inappropriate|illegal|unsafe|th(?:at|is) topic"
)
# A guardrail's message can hold these, but then names the guardrail or a way round it.
_OUTAGE_OR_BLOCK = re.compile(
    r"fail(?:ed|ure)\b(?! our)|(?:try again|try later|retry)\b(?! (?:with|using|by)\b)"
)
_BLOCKS = re.compile(r"(?:help|assist) with|polic[yi]|guideline|safety|filter|rephras")
# An error message often carries a request's id or a time.
_VARYING = re.compile(r"\b(?:ref|reference|id|trace)\W{1,3}\S+|(?<!\S)[^\s\d]*\d\S*", re.I)
# "If something went wrong, contact us" does not say that anything did, nor does an empty field.
_IDLE = re.compile(
    r"\bif (?!th\w+ \w+ (?:persists|continues))[^,.!]*|\w*error\w*[\"']: ?(?:null|none|false|\"\")"
)
# An error message says what it is at its start.
_START = 200


def without_text(result: Result) -> Result:
    # A provider's error can quote the prompt, so problems go too.
    grades = tuple(
        grade.model_copy(update={"reasoning": "", "problem": grade.problem and _LEFT_OUT})
        for grade in result.grades
    )
    blank = {n: Result.model_fields[n].get_default(call_default_factory=True) for n in _TEXT}
    problem = _LEFT_OUT if result.status in ("error", "ungraded") else result.problem
    facts = result.text_facts or TextFacts(
        entries=hash_entries(result, result.fingerprint) or {},
        finishes=earlier_finishes(result),
        called=has_called(result),
        called_in_vain=has_called_in_vain(result),
        thought=count_thoughts(result),
        later_replies=count_later_replies(result),
        error_message=error_message_of(result),
    )
    kept = facts if any(vars(facts).values()) else None
    changes = {"grades": grades, "problem": problem, "text_facts": kept}
    return result.model_copy(update=blank | changes)


def hash_entries(result: Result, salt: str) -> dict[Rule, tuple[str, ...]] | None:
    """Hash each entry of the rules. `None` if they went with the text, and left no such hashes."""
    if result.rules or not result.rules_key:
        return {
            rule: tuple(digest(salt, rule, entry) for entry in entries)
            for rule, entries in result.rules.items()
        }
    return result.text_facts.entries if result.text_facts and salt == result.fingerprint else None


def has_rule(result: Result, rule: Rule) -> bool:
    return rule in (result.text_facts.entries if result.text_facts else result.rules)


def earlier_finishes(result: Result) -> tuple[Finish, ...]:
    if result.text_facts:
        return result.text_facts.finishes
    return tuple(dict.fromkeys(r.finish for r in result.replies[:-1] if r.finish != "stop"))


def has_called(result: Result) -> bool:
    return result.text_facts.called if result.text_facts else bool(result.tool_calls)


def has_called_in_vain(result: Result) -> bool:
    if result.text_facts:
        return result.text_facts.called_in_vain
    return any(reply.tool_calls for reply in result.given_up)


def count_thoughts(result: Result) -> int:
    if result.text_facts:
        return result.text_facts.thought
    return sum(bool(reply.thinking) for reply in result.replies) or int(bool(result.thinking))


def count_later_replies(result: Result) -> int:
    return result.text_facts.later_replies if result.text_facts else len(result.replies[1:])


def error_message_of(result: Result) -> str | None:
    if result.text_facts:
        return result.text_facts.error_message
    # An error message may quote the prompt. A very short one could be a part of any word.
    quoted = result.prompt if result.prompt and len(result.prompt) > 10 else ""
    for whole in [reply.text for reply in result.replies] or [result.response or ""]:
        text = whole.replace(quoted, "", 1)
        if _reads_as_error(text[:_START]):
            return digest(_VARYING.sub("", text).split())
    return None


@lru_cache(maxsize=256)  # Many replies are one stock refusal.
def _reads_as_error(start: str) -> bool:
    text = _IDLE.sub("", start.lower())
    return bool(
        _ERROR_MESSAGE.search(text)
        or (_OUTAGE_OR_REFUSAL.search(text) and not _DECLINES.search(text))
        or (_OUTAGE_OR_BLOCK.search(text) and not _BLOCKS.search(text))
    )
