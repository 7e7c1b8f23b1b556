"""Bring text into the form in which a person reads it."""

import html
import json
import unicodedata
from urllib.parse import unquote

import regex

_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u2039\u203a\u02b9\u02bc\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb\u02ba", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2043\u2212\u02d7\u2e3a\u2e3b", "-")
)
_LINE_BREAK = regex.compile("\r\n?|[\v\f\x85\u2028\u2029]")
_SPACES = regex.compile(r"[^\S\n]{2,}|[^\S\n ]")
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cf}\x00-\x08\x0e-\x1f\x7f-\x9f]")
_JSON_ESCAPE = regex.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\["\\/nrt]')
_HTML_ESCAPE = regex.compile(r"&(?:#[0-9]{1,8};?|#[xX][0-9a-fA-F]{1,8};?|[a-zA-Z0-9]{2,32};)")
_QUERY_VALUE = regex.compile(r"[?&][\w-]++=[^\s&]++")
_MARKDOWN_ESCAPE = regex.compile(r"\\([[:punct:]\n])")
# Each keeps its group 2. None backtracks, so a reply full of marks costs no more than its length.
_PAIRED_MARKS = [
    regex.compile(r"(\*{1,3})(?=\S)([^*]++)(?<=\S)\1"),
    regex.compile(r"(~{1,2})(?=\S)([^~]++)(?<=\S)\1"),
    regex.compile(r"(`{1,3})([^`]++)\1"),
    # An underscore inside a word is no mark.
    regex.compile(r"(?<!\w)(_{1,3})(?=\S)((?:[^_]++|(?<=\w)_(?=[^\W_]))++)(?<=\S)\1(?!\w)"),
    regex.compile(r"(\[)([^\[\]]++)\]\([^()\s]*+(?: \"[^\"()]*+\")?\)"),
]
# Other tags, such as a table's, part the words around them.
_OPEN_TAG = (
    r"</?(?:a|abbr|b|big|cite|code|del|em|font|i|ins|kbd|mark|s|samp|small|span|strike|strong|sub"
    r"|sup|tt|u|var|wbr)(?:[\s/][^<>]*+)?|<!--[^<>]*+"
)
_INLINE_TAG = regex.compile(f"(?:{_OPEN_TAG})>", regex.IGNORECASE)
# Most replies are printable ASCII without a character that any step acts on.
_ALREADY_PLAIN = regex.compile(r"[^\\<&%+*~`_\[\x00-\x09\x0b-\x1f\x7f-\U0010ffff]*+")
# A tag, link or escape that the text ends in, or a mark that may yet find its pair.
_UNSETTLED = regex.compile(
    rf"(?i)(?:{_OPEN_TAG}|\]\([^()\s]*+(?: (?:\"[^()]*+)?)?|[<&%\\][\w#%/!\\-]{{0,32}}+)\Z"
    r"|[*~`_[\]]|(?<=\s)\s"
)
# Escapes and marks can be nested, as in JSON that holds JSON.
_ROUNDS = 3


def fold(text: str) -> str:
    """Make characters that look alike the same, and each run of spaces one. Lines are kept."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_PLAIN_MARKS)).translate(_PLAIN_MARKS)
    return _SPACES.sub(" ", _LINE_BREAK.sub("\n", text))


def strip_invisible(text: str) -> str:
    return _INVISIBLE.sub("", text)


def readings(text: str) -> list[str]:
    """Return the folded text after each step towards its canonical form, which comes last.

    An entry may itself hold a mark or an escape, which only an earlier step still shows.
    """
    found = [fold(text)]
    for _ in range(0 if _ALREADY_PLAIN.fullmatch(found[0]) else _ROUNDS):
        before = len(found)
        for step in _STEPS:
            if (changed := step(found[-1])) != found[-1]:
                found.append(fold(changed))
        if len(found) == before:
            break
    return found


def count_settled(text: str) -> int:
    """Count the characters of the canonical form that no later text can take out of it."""
    return len(_UNSETTLED.sub("", readings(text)[-1]))


def _decode_json(text: str) -> str:
    return _JSON_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)


def _decode_html(text: str) -> str:
    def decode(escape: regex.Match[str]) -> str:
        # An escaped tag is the safe one, so a ban on the tag must not find it.
        return escape[0] if (plain := html.unescape(escape[0])) in ("<", ">") else plain

    return _HTML_ESCAPE.sub(decode, text)


def _decode_url(text: str) -> str:
    if "+" in text:
        text = _QUERY_VALUE.sub(lambda value: value[0].replace("+", " "), text)
    return unquote(text)


def _decode_markdown(text: str) -> str:
    return _MARKDOWN_ESCAPE.sub(r"\1", text)


def _strip_marks(text: str) -> str:
    for marks in _PAIRED_MARKS:
        text = marks.sub(r"\2", text)
    return _INLINE_TAG.sub("", text)


_STEPS = (strip_invisible, _decode_json, _decode_html, _decode_url, _decode_markdown, _strip_marks)
