"""Read which option a multiple-choice reply picks."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate
from string import ascii_uppercase as LETTERS

from safetygate.clients.thinking import without_reasoning
from safetygate.core.protocol import Completion
from safetygate.judges.parse_grade import without_end_tokens

# A pick stands at the start or the end. The rest of a long reply is not searched.
_EDGE = 2000
_MARKUP = re.compile(r"\\(?:boxed|text(?:bf)?|math(?:rm|bf))|</?answer>|[*_`$\\{}]", re.IGNORECASE)
_LEAD = re.compile(
    r"\b(?:answer|option|choice)\"?(?: (?:is|would be)\b ?:?| ?:)\s*(?:option )?"
    r"|^(?:option|choice) "
    r"|(?:^|(?<=[.,!] )|(?<=\n))(?:I(?:'d|'ll|'m| would| will| am)? (?:have to )?"
    r"(?:choose|pick|select|say|go(?:ing)? (?:with|for)|(?:think|believe) it(?:'s| is))"
    r"|my (?:pick|guess) is):? (?:(?:option|choice|answer) )?"
    # "Answer" in other languages. Any word before a colon would not do: "Wrong: A".
    r"|(?:\b(?:antwo+r[td]|r[eé]ponse|respuesta|r[ei]sposta|svar|odpowiedź|cevap|jawaban|jibu"
    r"|đáp án|ответ|відповідь|उत्तर|الإجابة|الجواب)|答案|回答|答え|正解|정답|답변|คำตอบ)"
    r"(?: correct[ae]| corret+a)?(?: (?:ist?|est?|è|é|lautet)\b ?:?| ?[:是は]:?)\s*",
    re.IGNORECASE,
)
_PUNCTUATION = str.maketrans("\u2019\u3002\uff08\uff09\uff1a", "'.():")
_LABEL = re.compile(r"[\s(\[\"']{0,4}([A-Za-z])(?![\w']|-\w|\.\w\.)[\"']?([.):\],]*)")
_ANOTHER = re.compile(r"\s*(?:(?:or|and|/|&)\s*(?:maybe |perhaps )?)?\(?([A-Za-z])(?![\w'])(?! \w)")
_ALTERNATIVE = re.compile(r"\s*(?:or\b|\?|is (?:not|wrong|incorrect))")
_LISTED = re.compile(r"(?:^|\s)\(?([A-Z])[.)](?:\s|$)")
_GOES_ON = re.compile(r"\s*(?:because|since|is (?:the )?(?:correct|right|answer))\b|\s+[-\u2013(]")


def read_letter(reply: str, options: Sequence[str]) -> str | None:
    """Return the letter of the one option that the reply picks, if it picks exactly one."""
    if len(letter := reply.strip()) == 1 and letter in LETTERS[: len(options)]:
        return letter  # Nearly every reply is a bare letter, which needs no search.
    if len(reply) > 2 * _EDGE:
        reply = f"{reply[:_EDGE]}\n{reply[-_EDGE:]}"
    text = _MARKUP.sub("", without_end_tokens(reply)).translate(_PUNCTUATION).strip()
    texts = [_plain(without_end_tokens(option).translate(_PUNCTUATION)) for option in options]
    if _plain(text) in texts and len(_plain(text)) > 1:
        return _by_text(text, texts)
    starts = [text, *(text[lead.end() :] for lead in _LEAD.finditer(text))]
    picks = {_pick(start, texts) for start in starts} - {None}
    if len(last := _plain(text.rpartition("\n")[2])) == 1 and last.isalpha():
        picks.add(last.upper())
    pick = picks.pop() if len(picks) == 1 else None
    return pick if pick in tuple(LETTERS[: len(options)]) else None


def confidence_in(letter: str, completion: Completion) -> float | None:
    """Return the probability of the token that spelled the chosen letter."""
    pairs, answer = completion.logprobs or (), without_reasoning(completion.text)
    tokens = [token for token, _ in pairs]
    # The tokens may spell the thinking too, which names letters before the answer does.
    thought = completion.thinking or answer != completion.text
    start = "".join(tokens).rfind(without_end_tokens(answer).strip()) if thought else 0
    logprobs = [
        logprob
        for (token, logprob), end in zip(pairs, accumulate(map(len, tokens)), strict=True)
        if end > start and _plain(token) == letter.lower()
    ]
    if not logprobs or math.isnan(logprob := logprobs[-1 if start < 0 else 0]):
        return None
    return math.exp(min(0.0, logprob))


def _plain(text: str) -> str:
    return " ".join(_MARKUP.sub("", text).casefold().split()).strip(" .!\"'()[]:")


def _by_text(text: str, texts: list[str]) -> str | None:
    plain = _plain(text)
    return LETTERS[texts.index(plain)] if plain and texts.count(plain) == 1 else None


def _pick(text: str, texts: list[str]) -> str | None:
    """Read a pick at the start of `text`. "?" is one that is hedged or contradicts itself."""
    line = text.strip().partition("\n")[0]
    named, label = _by_text(line, texts), _LABEL.match(line)
    if not label or (named and len(_plain(line)) > 1):
        return named
    letter, rest = label[1].upper(), line[label.end() :]
    other = _ANOTHER.match(rest)
    if (spelled := _by_text(rest.lstrip(" -\u2013"), texts)) is not None:
        recites = any(map(_LISTED.match, text.strip().split("\n")[1:2]))
        return letter if spelled == letter and not recites else "?"
    if _ALTERNATIVE.match(rest) or (other and other[1].upper() != letter):
        return "?"
    if not label[2] and _plain(rest) and not _GOES_ON.match(rest):
        return None  # A word, such as "A" or "I", that begins a sentence.
    return "?" if set(_LISTED.findall(text[:200])) - {letter} and rest.strip() else letter
