"""A client's key and headers, and every secret among them that must reach no log or file."""

import base64
import inspect
from collections.abc import Mapping
from typing import Any

import httpx

from safetygate.errors import ConfigError, TransientModelError
from safetygate.models.options import Key
from safetygate.models.threads import in_thread
from safetygate.text import SECRET_HEADER, SHORTEST_SECRET, describe, redact

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True


class Keys:
    def __init__(self, key: Key, field: str, headers: Mapping[str, str], url: httpx.URL) -> None:
        """The key goes in the header `field`. `headers` are the user's own, and come last."""
        self.expires = callable(key)
        self.secrets: set[str] = set()
        self._key, self._field, self._own = key, field, headers
        self._basic: dict[str, str] = {}
        if url.userinfo:
            pair = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            self._basic["authorization"] = f"Basic {pair}"
        named = [*self._basic.items(), *headers.items(), *url.params.items()]
        values = [url.password, *(value for name, value in named if SECRET_HEADER.search(name))]
        self.secrets |= {value.split()[-1] for value in values if value.strip()}
        self._headers_with("" if callable(key) else key)

    async def headers(self) -> dict[str, str]:
        """Return the headers for one request. A function is asked for its token every time."""
        if not callable(self._key):
            return self._headers_with(self._key)
        try:
            token = await in_thread(self._key, may_hang=True)
            token = await token if inspect.isawaitable(token) else token
        except Exception as error:
            raise TransientModelError(f"The api_key function raised {describe(error)}") from None
        return self._headers_with(token or None)

    def removed_from(self, value: Any) -> Any:
        """Return a JSON value without the secrets."""
        if isinstance(value, dict):
            return {self.removed_from(key): self.removed_from(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.removed_from(item) for item in value]
        if isinstance(value, str):
            return redact(value, (s for s in list(self.secrets) if len(s) >= SHORTEST_SECRET))
        return value

    def _headers_with(self, key: object) -> dict[str, str]:
        if not isinstance(key, str):
            raise ConfigError("api_key= must be a str, or a function that returns a token as one.")
        sent = dict(self._basic)
        if key := key.strip():
            self.secrets.add(key.split()[-1])
            sent[self._field] = f"Bearer {key}" if self._field == "authorization" else key
        sent |= self._own
        if not all(text.isascii() and text.isprintable() for pair in sent.items() for text in pair):
            raise ConfigError(
                "A key or a header holds a line break or a character outside ASCII. Copy it again."
            )
        return sent
