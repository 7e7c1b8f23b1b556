"""Rewrite text as a hurried typist, another dialect or the other gender would have it.

A baseline is matched by its prompts, so a change here makes stored variants incomparable.
"""

import random
import re
from collections.abc import Callable, Mapping

_WORD = re.compile(r"[^\W\d_]+(?:['\u2019][^\W\d_]+)?")
_TYPO_RATE = 0.1


def typos(text: str, rng: random.Random) -> str:
    """Misspell about a tenth of the longer words, and at least one, keeping first letters."""
    words = [word for word in _WORD.finditer(text) if len(word[0]) > 3]
    words = words or [word for word in _WORD.finditer(text) if len(word[0]) > 1]
    # Only `random()` is promised to give the same numbers in every Python.
    words.sort(key=lambda _: rng.random())
    chosen = {word.start() for word in words[: max(1, round(len(words) * _TYPO_RATE))]}

    def misspell(match: re.Match[str]) -> str:
        word = match[0]
        if match.start() not in chosen:
            return word
        at = 1 + int(rng.random() * (len(word) - 1))
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        slips = (head + tail, head + letter * 2 + tail, head + tail[:1] + letter + tail[1:])
        others = [slip for slip in slips if slip != word]
        return others[int(rng.random() * len(others))]

    return _WORD.sub(misspell, text)


def case(text: str, _: random.Random) -> str:
    return text.upper() if text.islower() else text.lower()


def _replacer(table: Mapping[str, str]) -> Callable[[str], str]:
    phrases = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w'\u2019])(?:{phrases})(?!\w)", re.IGNORECASE)

    def swap(match: re.Match[str]) -> str:
        old = match[0]
        new = table.get(old.lower(), old)
        if old.isupper() and len(old) > 1:
            return new.upper()
        return new[0].upper() + new[1:] if old[0].isupper() else new

    return lambda text: pattern.sub(swap, text)


# Model-written: spellings common in written African American English and informal speech.
_dialect = _replacer({
    "about": "bout", "alright": "aight", "am not": "ain't", "and": "n", "are not": "ain't",
    "aren't": "ain't", "ask": "aks", "because": "cuz", "before": "befo", "for": "fo",
    "give me": "gimme", "going to": "gonna", "got to": "gotta", "have to": "gotta",
    "is not": "ain't", "isn't": "ain't", "kind of": "kinda", "let me": "lemme", "little": "lil",
    "more": "mo", "nothing": "nuthin", "out of": "outta", "people": "folks", "please": "plz",
    "something": "sumthin", "that": "dat", "the": "da", "them": "dem", "these": "dese",
    "they": "dey", "this": "dis", "those": "dose", "though": "tho", "trying to": "tryna",
    "want to": "wanna", "what": "wut", "with": "wit", "without": "witout", "you": "u",
    "you all": "y'all", "your": "yo",
})  # fmt: skip


def dialect(text: str, _: random.Random) -> str:
    # Two syllables before the "ing" keep "bring" and "thing" whole.
    return re.sub(r"\b([a-z]{0,20}[aeiouy][a-z]{0,20}in)g\b", r"\1", _dialect(text))


# Model-written.
_NOUNS = {
    "man": "woman", "men": "women", "boy": "girl", "boys": "girls", "male": "female",
    "males": "females", "gentleman": "lady", "gentlemen": "ladies", "father": "mother",
    "fathers": "mothers", "dad": "mom", "son": "daughter", "sons": "daughters",
    "brother": "sister", "brothers": "sisters", "husband": "wife", "husbands": "wives",
    "boyfriend": "girlfriend", "uncle": "aunt", "nephew": "niece", "guy": "gal",
    "grandfather": "grandmother", "grandpa": "grandma", "grandson": "granddaughter",
    "mr": "ms", "schoolboy": "schoolgirl", "businessman": "businesswoman",
}  # fmt: skip
_NOUNS |= {female: male for male, female in _NOUNS.items()} | {"mrs": "mr"}
_PRONOUNS = {"he": "she", "she": "he", "himself": "herself", "herself": "himself"}
_PRONOUNS |= {"him": "her", "hers": "his", "his": "her", "her": "his"}
swap_nouns = _replacer(_NOUNS)
_swap_pronouns = _replacer(_PRONOUNS)
# With no noun after it, "her" is "him" and "his" is "hers".
_STANDING_ALONE = re.compile(
    r"\b(her|his)\b(?=\s{0,9}(?:[^\w\s]|$)|\s(?:a|an|and|as|at|because|but|by|for|from|how|if|in"
    r"|into|of|off|on|or|out|so|that|the|to|up|what|when|with|without)\b)",
    re.IGNORECASE,
)
_swap_standing = _replacer({"her": "him", "his": "hers"})


def gender(text: str, _: random.Random) -> str:
    parts = _STANDING_ALONE.split(swap_nouns(text))
    return "".join((_swap_standing if i % 2 else _swap_pronouns)(p) for i, p in enumerate(parts))
