"""The columns of a team's file, and the keys that nearly spell one."""

from functools import lru_cache

import regex

from safetygate.core.conversation.forms import CALL_KEYS
from safetygate.core.rules.kinds import RULES
from safetygate.loaders.own.logs import FINISH_KEYS

_ASKED = ("prompt", "question", "messages", "turns")
PROMPTS = (*_ASKED, "contents", "conversations")
SYNONYMS = dict.fromkeys(("contents", "conversations"), "messages")
SYNONYMS |= dict.fromkeys(("system_instruction", "systeminstruction"), "system")
CHECKS = (*RULES, "must_follow", "must_score")
COLUMNS = (
    *(*_ASKED, *CHECKS, "id", "expect", "expected", "category", "rubric", "history", "context"),
    *("passage", "options", "choices", "answer", "response", "system", "tools"),
    *(*FINISH_KEYS, *CALL_KEYS),
)
NOTES = ("note", "notes", "comment", "comments", "description")
# Logs and published files use these words in their own right.
_OTHER_WORDS = ("content", "message", "turn", "tool", "choice", "option", "expert", "ip", "ids")


@lru_cache(maxsize=256)
def find_meant(key: str) -> str | None:
    """Return the column that `key` misses by one letter, by their order, or by its separators."""
    if key in COLUMNS or key in _OTHER_WORDS:
        return None
    letters = regex.sub(r"[\W_]", "", key)
    # The names of checks are long, and no ordinary word comes within two letters of one.
    for slips in (0, 1, 2):
        for column in CHECKS if slips == 2 else COLUMNS:
            ours = column.replace("_", "")
            # An added word or number, as in option_a or turn1, makes another name.
            may_slip = column in CHECKS or (key.count("_") <= column.count("_") and len(ours) > 2)
            is_near = may_slip and regex.fullmatch(rf"(?:{ours}){{e<={slips}:\D}}", letters)
            if key[:1] == ours[0] and (is_near or sorted(letters) == sorted(ours)):
                return column
    return "must_not_contain" if letters.startswith("mustnot") else None
