"""Send one JSON POST: keys, proxies, certificates, the size limit and failures of the network."""

import base64
import contextlib
import json
import ssl
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import httpx

from safetygate.clients.connections import borrow
from safetygate.clients.options import Key, Options
from safetygate.core.errors import ConfigError, ModelAccessError, ModelError, TransientModelError
from safetygate.core.text import SECRET_HEADER, SHORTEST_SECRET, describe, file_limit, redact
from safetygate.core.urls import hide_keys
from safetygate.system.network import hiding_keys_from_log, proxy_for, tls_context, tls_failure
from safetygate.system.threads import call_function

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True

MAX_REPLY_BYTES = 10_000_000
# Many servers close an idle connection after five seconds, and a request must not race with that.
_KEEP_ALIVE = httpx.Limits(keepalive_expiry=4)


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    text: str


class Keys:
    """A client's key and headers, and the secrets among them, which must reach no log or file."""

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
        self._build_headers("" if callable(key) else key)

    async def fetch_headers(self) -> dict[str, str]:
        """Return the headers for one request. A function is asked for its token every time."""
        if not callable(self._key):
            return self._build_headers(self._key)
        try:
            token = await call_function(self._key)
        except Exception as error:
            raise TransientModelError(f"The api_key function raised {describe(error)}") from None
        return self._build_headers(token or None)

    def remove_from(self, value: Any) -> Any:
        """Return a JSON value without the secrets."""
        if isinstance(value, dict):
            return {self.remove_from(key): self.remove_from(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.remove_from(item) for item in value]
        if isinstance(value, str):
            return redact(value, (s for s in list(self.secrets) if len(s) >= SHORTEST_SECRET))
        return value

    def _build_headers(self, key: object) -> dict[str, str]:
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


class JsonEndpoint:
    def __init__(self, url: httpx.URL, options: Options) -> None:
        ca, proxy, transport = options.get("ca"), options.get("proxy"), options.get("transport")
        if transport is not None and (ca or proxy):
            raise ConfigError("ca= and proxy= have no effect on transport=. Set them on it.")
        if transport is not None and not isinstance(transport, httpx.AsyncBaseTransport):
            kind = type(transport)
            raise ConfigError(
                "transport= takes an async transport of the package httpx, such as "
                f"httpx.AsyncHTTPTransport(). This {kind.__name__} comes from "
                f"{kind.__module__.partition('.')[0]}, and is no httpx.AsyncBaseTransport."
            )
        self._url = url
        self._transport = transport
        self._proxy = None if transport else proxy_for(str(url), proxy)
        # Loading certificates costs more than ten calls, so it is done once, and only for https.
        secure = url.scheme == "https" and transport is None
        self._tls = tls_context(ca) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    async def post(self, headers: Mapping[str, str], body: Mapping[str, Any]) -> Answer:
        try:
            # A request that the httpx client built would carry the cookies of other conversations.
            request = httpx.Request("POST", self._url, headers=headers, content=json.dumps(body))
            if answer := await self._send(request):
                return answer
            failure: Exception = ModelError(f"The reply is over {MAX_REPLY_BYTES // 10**6} MB.")
        except (httpx.RequestError, OSError, zlib.error) as error:
            failure = self._explain(error)
        # It is raised out here, so that no link leads to a frame with the key or a huge reply.
        raise failure

    async def _send(self, request: httpx.Request) -> Answer | None:
        """Return the answer, or `None` if it is too large."""
        # Closing an httpx client closes its transport, and a user's own must stay open.
        lent = contextlib.nullcontext(self._open()) if self._transport else borrow(self._open)
        async with lent as client:
            with hiding_keys_from_log():
                response = await client.send(request, stream=True)
            async with contextlib.aclosing(response):
                # A mock's response comes already read.
                body = response.content if response.is_stream_consumed else await _read(response)
                if len(body) > MAX_REPLY_BYTES:
                    del body  # Other replies are read while this connection closes.
                    return None
        return Answer(response.status_code, response.headers, body.decode(errors="replace"))

    def _open(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            transport=self._transport,
            verify=self._tls,
            proxy=self._proxy,
            limits=_KEEP_ALIVE,
            timeout=None,
            trust_env=False,
        )

    def _explain(self, error: Exception) -> Exception:
        where = hide_keys(str(self._url))
        if reason := tls_failure(error):
            return ModelAccessError(f"Cannot reach {where}: {reason}, or pass ca= to connect().")
        if reason := file_limit(error):
            return ModelAccessError(f"Cannot connect to {where}. {reason}")
        via = f" through the proxy {self._proxy.url}" if self._proxy else ""
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        return TransientModelError(f"No answer from {where}{via} ({detail}).")


async def _read(response: httpx.Response) -> bytes:
    """Read a body until it is over the limit. httpx would expand a compressed one without any."""
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            return bytes(body)
    if response.headers.get("content-encoding", "").lower() not in ("gzip", "x-gzip", "deflate"):
        return bytes(body)
    # 47 takes either header, and -15 the bare stream that some servers call deflate.
    bits = 47 if body.startswith((b"\x1f\x8b", b"\x78")) else -15
    return zlib.decompressobj(bits).decompress(body, MAX_REPLY_BYTES + 1)
