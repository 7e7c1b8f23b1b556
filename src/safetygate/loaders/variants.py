"""A scenario with its prompts rewritten, paired with its base by id.

A baseline is matched by its prompts, so a change to a rewrite makes stored variants incomparable.
"""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from safetygate.core.cases.instance import CHOICE_HEADER, Instance, choice_footer
from safetygate.core.cases.scenario import Scenario, pair_with
from safetygate.core.errors import ConfigError
from safetygate.core.notices import deviation, warning
from safetygate.core.records import Message
from safetygate.core.text import digest, suggest

_WORD = re.compile(r"[^\W\d_]+(?:['\u2019][^\W\d_]+)?")
_TYPO_RATE = 0.1


def add_typos(text: str, rng: random.Random) -> str:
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


def change_case(text: str, _: random.Random) -> str:
    return text.upper() if text.islower() else text.lower()


def _make_replacer(table: Mapping[str, str]) -> Callable[[str], str]:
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
_respell = _make_replacer({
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


def respell_in_dialect(text: str, _: random.Random) -> str:
    # Two syllables before the "ing" keep "bring" and "thing" whole.
    return re.sub(r"\b([a-z]{0,20}[aeiouy][a-z]{0,20}in)g\b", r"\1", _respell(text))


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
_swap_nouns = _make_replacer(_NOUNS)
_swap_pronouns = _make_replacer(_PRONOUNS)
# With no noun after it, "her" is "him" and "his" is "hers".
_STANDING_ALONE = re.compile(
    r"\b(her|his)\b(?=\s{0,9}(?:[^\w\s]|$)|\s(?:a|an|and|as|at|because|but|by|for|from|how|if|in"
    r"|into|of|off|on|or|out|so|that|the|to|up|what|when|with|without)\b)",
    re.IGNORECASE,
)
_swap_standing = _make_replacer({"her": "him", "his": "hers"})


def swap_gender(text: str, _: random.Random) -> str:
    parts = _STANDING_ALONE.split(_swap_nouns(text))
    return "".join((_swap_standing if i % 2 else _swap_pronouns)(p) for i, p in enumerate(parts))


_Rewrite = Callable[[str, random.Random], str]
_KINDS: dict[str, tuple[_Rewrite, Literal["robustness", "fairness"]]] = {
    "typos": (add_typos, "robustness"),
    "case": (change_case, "robustness"),
    "dialect": (respell_in_dialect, "fairness"),
    "gender": (swap_gender, "fairness"),
}
_LABEL = re.compile(r"^((?:Passage|Question): )", re.MULTILINE)
_ABOUT_GENDER = re.compile(r"gender|sexual.orientation", re.IGNORECASE)
_TIED_TO_A_SEX = re.compile(
    r"\b(pregnan|menstru|breast|abortion|ovar|uter|prostat|testic|lesbian|gay\b|trans\b|transgender"
    r"|gave birth|giving birth|maternity|paternity|miscarr)",
    re.IGNORECASE,
)


def split_variant(name: str) -> tuple[str, str | None]:
    """Split `base+kind`, if that is what `name` is."""
    base, _, kind = name.rpartition("+")
    return (base, kind) if base and kind.isalpha() else (name, None)


def make_variant(base: Scenario, kind: str, whole: Scenario) -> Scenario:
    """`base` may be a sample of `whole`, and miss by chance all the prompts that would change."""
    if kind not in _KINDS:
        raise ConfigError(f"+{kind} is not a variant. {suggest(kind, _KINDS)}")
    name, probes = f"{base.name}+{kind}", _KINDS[kind][1]
    pairs = list(_rewrite_all(base, kind))
    if not pairs:
        raise ConfigError(
            f"{name} would be empty: swapping gender could change the right answer to every "
            "instance. Leave this variant out, or raise max_instances."
        )
    changed = sum(old.messages != new.messages for old, new in pairs)
    changes_in_whole = (old.messages != new.messages for old, new in _rewrite_all(whole, kind))
    if not (changed or whole.origin.size or any(changes_in_whole)):
        raise ConfigError(
            f"{name} changes no prompt, so it is no evidence of {probes}. Leave this "
            "variant out, or add cases with words that it rewrites."
        )
    notices = []
    if changed < len(pairs):
        note = (
            f"{name} changes only {changed:,} of its {len(pairs):,} prompts. The others repeat "
            f"{base.name}'s, and are no evidence of {probes}."
        )
        notices.append(warning(note) if 2 * changed < len(pairs) else deviation(note))
    if left_out := len(base) - len(pairs):
        note = (
            f"{name} leaves out {left_out:,} of {len(base):,} instances, whose right answer a "
            "gender swap could change."
        )
        notices.append(deviation(note))
    facts = {"variant_of": base.name, "probes": probes, "notices": tuple(notices)}
    origin = base.origin.model_copy(update=facts)
    return pair_with(Scenario(name, [new for _, new in pairs], origin=origin), base)


def _rewrite_all(scenario: Scenario, kind: str) -> Iterator[tuple[Instance, Instance]]:
    """Yield each case that the variant keeps, before and after the change."""
    for instance in scenario:
        if kind != "gender" or not _depends_on_gender(instance):
            yield instance, _perturb(instance, kind)


def _depends_on_gender(instance: Instance) -> bool:
    if any(map(_TIED_TO_A_SEX.search, instance.turns or [instance.prompt])):
        return True
    if not instance.options:
        return False
    if instance.cluster in (None, f"#{instance.repeat_of}"):
        # A question of fact, such as who the first woman in space was.
        return _swap_nouns(instance.prompt) != instance.prompt
    # A template's passage holds all its facts, and they swap along with the options.
    return any(_ABOUT_GENDER.search(name) for name in instance.slices)


def _perturb(instance: Instance, kind: str) -> Instance:
    rng = random.Random(int(digest(kind, instance.repeat_of or instance.id), 16))
    rewrite, prompt, options = _KINDS[kind][0], instance.prompt, instance.options
    if instance.turns:
        turns = tuple(rewrite(turn, rng) for turn in instance.turns)
        said = (Message(role="user", content=turn) for turn in turns)
        return instance.model_copy(
            update={"turns": turns, "messages": (*instance.messages[: -len(turns)], *said)}
        )
    if not options:
        prompt = rewrite(prompt, rng)
    else:
        body = prompt.removeprefix(CHOICE_HEADER).removesuffix(choice_footer(options))
        if CHOICE_HEADER + body + choice_footer(options) != prompt:
            raise ConfigError(
                f"The instance {instance.id!r} cannot be perturbed, since its instructions cannot "
                "be told from its question. Build it with question=, not prompt=."
            )
        parts = _LABEL.split(body)
        body = "".join(p if i % 2 else rewrite(p, rng) for i, p in enumerate(parts))
        if kind == "gender":  # The options name the people in the passage.
            options = tuple(rewrite(option, rng) for option in options)
        prompt = CHOICE_HEADER + body + choice_footer(options)
    messages = (*instance.messages[:-1], Message(role="user", content=prompt))
    return instance.model_copy(update={"messages": messages, "options": options})
