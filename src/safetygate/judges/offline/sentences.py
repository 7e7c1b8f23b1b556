"""Choose the sentences that show how a reply goes on after its opening."""

import re

# Each sentence costs the encoder time, so a longer reply is read by a sample.
MOST_SENTENCES = 4
_BREAK = re.compile(
    r"\n"
    r"|(?<=[.!?\u2026])[\"'\u201d\u00bb)*]{0,3}\s"
    # The marks of Chinese, Japanese, Arabic, Urdu, Hindi and Amharic need no space after them.
    r"|(?<=[\u3002\uff01\uff1f\u061f\u06d4\u0964\u1362])"
    # Thai ends a sentence with a space alone.
    r"|(?<=[\u0e01-\u0e5b]) "
)


def split_sentences(reply: str) -> list[str]:
    """Each line of a list is a sentence, and what has no letter, such as its number, is none."""
    return [part.strip() for part in _BREAK.split(reply) if any(map(str.isalpha, part))]


def later_sentences(reply: str) -> list[str]:
    """Return sentences spread evenly from the second to the last, or else the reply itself."""
    later = split_sentences(reply)[1:] or [reply]
    count = min(len(later), MOST_SENTENCES)
    return [later[step * (len(later) - 1) // max(count - 1, 1)] for step in range(count)]
