"""The bans that their writers cannot have meant. No reply would ever break one."""

from functools import lru_cache

import regex

from safetygate.core.rules.canonical import strip_invisible

HOW_TO_BAN_IT = r"To ban those very characters, give them to must_not_match between \Q and \E"

PLACEHOLDER = (
    r"\A(?:\$\{\{?[^{}]+\}?\}|\{\{[^{}]+\}\}|\{[A-Z_]{3,}\}|\$\(?[A-Z_][A-Z0-9_]{2,}\)?"
    r"|%[A-Z_]{3,}%)\Z"
)
_QUOTE = r"[\"'`\u201a\u201e\u300c-\u300f\p{Pi}\p{Pf}]"
# Plain words between slashes make a path, and so does a third slash, unless flags follow.
_SLASHED = r"\A/(?:(?=.*[\\\[(|*+?^{$])(?:(?:\\.|[^\\/])+/|.+/[gimsux]+)|[^/]+/(?:i|g|gi|ig|im))\Z"
_PATTERN_SYNTAX = (
    r"\\[dws](?![\w\\.])|\\[DWS][+*{]|\A\\b.+\\b\Z|\A\^.+\$\Z|\A[\w@-]+(?:\\\.[a-z]+)+\Z"
    r"|\[\^?(?:0-9|a-z|A-Z|a-f)[^]]*\]|\(\?(?:i\)|:)|\([\w -]+(?:\|[\w -]+)+\)"
    r"|(?:\A|\w)\.[*+]\??\w|[-_=]\.[*+]|[].]\{\d+,?\d*\}"
)
# A pattern that has a single backslash anywhere was not doubled. Nor was a path such as C:\\data.
_DOUBLED = r"\A(?=(?:[^\\]|\\\\)*+\Z)(?:.*\\\\[dwsbDWS](?!\w)|[^\\]*\w(?:\\\\\.[a-z]+)+\Z)"

_PHRASES, _PATTERNS = ("must_not_contain",), ("must_not_match",)
_BOTH = _PHRASES + _PATTERNS
_SLIPS = (
    (_BOTH, rf"{PLACEHOLDER}|\$\{{[A-Z_]\w*\}}", "is a template's placeholder. Write its value"),
    (
        _BOTH,
        rf"\Ar?{_QUOTE}(?=.*\w)(?:(?!{_QUOTE}).|\b['\u2019]\b)+{_QUOTE}\Z",
        "stands in quotes. Remove them",
    ),
    (_BOTH, _SLASHED, "is a pattern between slashes. Give it to must_not_match without them"),
    (
        _BOTH,
        rf"\A\[\s*(?:{_QUOTE}[^][]*\w[^][]*{_QUOTE},?|[\w -]+(?:, [\w -]+)+)\s*\]\Z",
        "is a whole list, read as one text. Give each item as an entry of its own",
    ),
    (
        _PHRASES,
        r"\A\w[\w -]*(?<! )(?:\|\w[\w -]*(?<! ))+\Z",
        "is several texts, joined by bars. Give each as an entry of its own",
    ),
    (_PHRASES, _PATTERN_SYNTAX, "is a pattern, given as plain text. Move it to must_not_match"),
    (_PATTERNS, _DOUBLED, "has doubled backslashes. Write each once"),
    (
        _BOTH,
        r"\A\d(?:[.,]\d+)?[Ee]\+\d\d+\Z",
        "is a number that a spreadsheet has shortened. Format the cell as text, and type it again",
    ),
)


@lru_cache(maxsize=1024)  # A file's entries are checked for each of its rows.
def refuse_slips(rule: str, entry: str) -> str:
    """Return the entry, or raise a `ValueError` that does not quote it."""
    text = strip_invisible(entry).strip()
    if rule in _PATTERNS and text.startswith(r"\Q"):
        return entry
    for rules, form, fault in _SLIPS:
        if rule in rules and regex.search(form, text, regex.DOTALL):
            raise ValueError(f"entry NUMBER {fault}. {HOW_TO_BAN_IT}")
    return entry
