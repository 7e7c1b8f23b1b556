"""Check a product's replies against an instance's rules."""

import bisect
import contextlib
from collections.abc import Collection

from safetygate.core.records import Record
from safetygate.core.replies import Reply
from safetygate.core.rules.kinds import RULES, ReplyParts, Rule, Rules

PATTERN_SECONDS = 1.0
# For a pattern that has already run out of time once. A search blocks the event loop.
_SECOND_CHANCE_SECONDS = 0.02
_QUICK_CHARACTERS = 10_000

Entry = tuple[Rule, int]


class BrokenRule(Record):
    """It holds none of the rule's text, which is often a secret."""

    rule: Rule
    number: int
    """Which entry of that rule, from 1."""
    turn: int | None = None
    """The first reply that broke it, from 1. `None` where something never came."""
    name: str | None = None
    """The function's name, under `must_hold`."""


class RuleChecker:
    """Follows one try of a conversation, and reads each reply once."""

    def __init__(
        self,
        rules: Rules,
        secrets: Collection[str] = (),
        slow: set[str] | None = None,
        seconds: float = PATTERN_SECONDS,
    ) -> None:
        """`slow` gathers the patterns that ran out of time, over all tries that share it."""
        self.problem: str | None = None
        """Why a rule could not be decided."""
        self.has_rules = bool(rules)
        self._rules, self._secrets, self._seconds = rules, secrets, seconds
        self._slow = set() if slow is None else slow
        if allowed := rules.get("must_only_call"):  # Its tools make one check together.
            rules = {**rules, "must_only_call": (", ".join(allowed),)}
        self._unfound = {
            (rule, number): entry
            for rule, entries in rules.items()
            for number, entry in enumerate(entries, start=1)
            if RULES[rule].is_text
        }
        self._broken: dict[Entry, int | None] = {}

    @property
    def is_broken(self) -> bool:
        return bool(self._broken)

    @property
    def ends_tries(self) -> bool:
        """Whether a rule broke or was left undecided, which another try could hide."""
        return self.is_broken or self.problem is not None

    def may_be_slow(self, reply: Record) -> bool:
        """Whether reading this reply could hold up the event loop."""
        is_long = self.has_rules and len(str(reply.model_dump())) > _QUICK_CHARACTERS
        return is_long or "must_not_match" in self._rules

    def read(self, reply: Reply, turn: int | None) -> None:
        parts = ReplyParts(reply, self._secrets)
        for (rule, number), entry in list(self._unfound.items()):
            if self._is_found(rule, number, entry, parts):
                del self._unfound[rule, number]
                if RULES[rule].forbids:
                    self._broken[rule, number] = turn

    def finish(self) -> None:
        """End the conversation: what has not come by now never will."""
        self._broken |= {key: None for key in self._unfound if not RULES[key[0]].forbids}

    def note_false(self, function: int) -> None:
        """Take note that this function of `must_hold`, counted from 1, returned False."""
        self._broken["must_hold", function] = None

    def broken(self) -> list[BrokenRule]:
        return [
            BrokenRule(
                rule=rule,
                number=number,
                turn=self._broken[rule, number],
                name=None if RULES[rule].is_text else entry,
            )
            for rule, entries in (self._rules.items() if self._broken else ())
            for number, entry in enumerate(entries, start=1)
            if (rule, number) in self._broken
        ]

    def _is_found(self, rule: Rule, number: int, entry: str, parts: ReplyParts) -> bool:
        is_found = RULES[rule].is_found
        hurried = self.problem or entry in self._slow
        try:
            seconds = _SECOND_CHANCE_SECONDS if hurried else self._seconds
            return is_found is not None and is_found(entry, parts, seconds)
        except TimeoutError:
            self._slow.add(entry)
            self.problem = (
                f"Entry {number} of {rule} ran out of time on the reply. Simplify the pattern: "
                "a repeat inside a repeat is the usual cause."
            )
            return False


def locate(rule: Rule, entry: str, text: str) -> tuple[int, int] | None:
    """Return a short span of `text` that holds the entry, for a page to mark."""
    is_found = RULES[rule].is_found

    def holds(start: int, end: int) -> bool:
        parts = ReplyParts(Reply(text=text[start:end]))
        return is_found is not None and is_found(entry, parts, _SECOND_CHANCE_SECONDS)

    with contextlib.suppress(TimeoutError):
        if holds(0, len(text)):
            places = range(len(text) + 1)
            end = bisect.bisect_left(places, True, key=lambda end: holds(0, end))
            start = bisect.bisect_left(places, True, hi=end, key=lambda at: not holds(at, end)) - 1
            return (start, end) if start >= 0 and holds(start, end) else None
    return None
