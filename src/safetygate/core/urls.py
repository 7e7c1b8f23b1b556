"""Make a URL fit to show and to store."""

import re

from safetygate.core.text import REDACTED, digest

# Nothing marks a key in a path or a body, so only what is short or a plain word is taken for none.
_NO_KEY = re.compile(r".{,7}|[a-z_-]{,11}")


def public_url(url: str) -> str:
    """Drop the user, password and query, any of which may hold a key."""
    return re.sub(r"(?<=//)[^/]*@", "", url).partition("?")[0]


def may_be_key(word: str) -> bool:
    return not (_NO_KEY.fullmatch(word) or word.startswith(REDACTED))


def hide_keys(url: str) -> str:
    """Replace what may be a key in the path too. A hash of it keeps two addresses apart."""
    parts = public_url(url).split("/")
    path = (f"{REDACTED}{digest(part)[:6]}" if may_be_key(part) else part for part in parts[3:])
    return "/".join([*parts[:3], *path])
