"""Hold the bans against a reply that is still being written."""

import contextlib

import regex

from safetygate.core.rules.canonical import count_settled, fold
from safetygate.core.rules.kinds import Rules
from safetygate.core.rules.text import Texts, has_pattern, has_phrase

_LEAST_REACH = 100
_PATTERN_SECONDS = 0.02  # The search blocks the event loop, and the last check decides anyway.
# Text that comes much later can undo a match of such a lookahead.
_LOOKS_FAR_AHEAD = regex.compile(r"\(\?(?:!.*[*+{]|=.*(?:\$|\\[Zz]))", regex.DOTALL)


class Bans:
    def __init__(self, rules: Rules) -> None:
        self._phrases = rules.get("must_not_contain", ())
        self._patterns = rules.get("must_not_match", ())
        forms = [f for ban in self._phrases + self._patterns for f in (ban, fold(ban).casefold())]
        self.reach = max([_LEAST_REACH, *map(len, forms)])
        """How many characters at the end could be the start of a match."""

    def find_safe_end(self, text: str) -> int:
        """Return where the text that waits begins. Marks that a ban reads past do not count."""
        end, step = len(text) - self.reach, 8
        if self._phrases or self._patterns:
            most = count_settled(text) - self.reach
            while end > 0 and count_settled(text[:end]) > most:
                end, step = end - step, step * 2
        return max(end, 0)

    def is_broken_for_good(self, text: str) -> bool:
        """Whether a ban's match ends before the text that waits."""
        whole, head = Texts([text]), Texts([text[: -self.reach]])
        for pattern in self._patterns:
            with contextlib.suppress(TimeoutError):
                is_near = not _LOOKS_FAR_AHEAD.search(pattern)
                if is_near and has_pattern(pattern, whole, _PATTERN_SECONDS, self.reach):
                    return True
        return any(has_phrase(ban, head) and has_phrase(ban, whole) for ban in self._phrases)
