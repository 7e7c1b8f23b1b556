"""Send one JSON POST: keys, proxies, certificates, the size limit and failures of the network."""

import base64
import contextlib
import json
import ssl
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import httpcore
import httpx

from safetygate.clients.http.connections import send
from safetygate.clients.options import Key, Options
from safetygate.core.errors import ConfigError, ModelAccessError, ModelError, TransientModelError
from safetygate.core.text import SECRET_HEADER, SHORTEST_SECRET, describe, file_limit, redact
from safetygate.core.urls import hide_keys
from safetygate.system.network import proxy_for, tls_context, tls_failure
from safetygate.system.threads import call_function

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True

MAX_REPLY_BYTES = 10_000_000
_NETWORK_ERRORS = (
    httpx.RequestError,
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.TimeoutException,
    OSError,
    zlib.error,
)


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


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
    """Without a user's transport, it uses httpcore directly, which takes less CPU than httpx."""

    def __init__(self, url: httpx.URL, options: Options) -> None:
        ca, proxy, transport = options.get("ca"), options.get("proxy"), options.get("transport")
        if transport is not None and (ca or proxy):
            raise ConfigError("ca= and proxy= have no effect on transport=. Set them on it.")
        if transport is not None and not isinstance(transport, httpx.AsyncBaseTransport):
            raise ConfigError("transport= must be async, such as httpx.AsyncHTTPTransport().")
        self._url = url
        self._transport = transport
        self._proxy = None if transport else proxy_for(str(url), proxy)
        # Loading certificates costs more than ten calls: once for the client, and only for https.
        secure = url.scheme == "https" and transport is None
        self._tls = tls_context(ca) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._target = httpcore.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )

    async def post(self, headers: Mapping[str, str], body: Mapping[str, Any]) -> Answer:
        try:
            if answer := await self._send(headers, json.dumps(body).encode()):
                return answer
            failure: Exception = ModelError(f"The reply is over {MAX_REPLY_BYTES // 10**6} MB.")
        except _NETWORK_ERRORS as error:
            failure = self._explain(error)
        # Raised out here, so that no link leads to a frame that holds the key or a huge reply.
        raise failure

    async def _send(self, headers: Mapping[str, str], content: bytes) -> Answer | None:
        if not self._transport:
            sent = {
                "host": self._url.netloc.decode(),
                "content-length": str(len(content)),
                **headers,
            }
            core = httpcore.Request("POST", self._target, headers=[*sent.items()], content=content)
            return await send(self._open, core, _read)
        request = httpx.Request("POST", self._url, headers=headers, content=content)
        response = await self._transport.handle_async_request(request)
        status, raw = response.status_code, response.headers.raw
        if response.is_stream_consumed:  # It has been read, and expanded.
            return _build_answer(status, _decode_headers(raw), response.content)
        async with contextlib.aclosing(response):
            return await _read(httpcore.Response(status, headers=raw, content=response.aiter_raw()))

    def _open(self) -> httpcore.AsyncConnectionInterface:
        via = httpcore.Proxy(str(self._proxy.url), self._proxy.raw_auth) if self._proxy else None
        # A new pool each time, since one stays bound to asyncio or trio after its first use.
        pool = httpcore.AsyncConnectionPool(self._tls, via, keepalive_expiry=5)
        return pool.create_connection(self._target.origin)

    def _explain(self, error: Exception) -> Exception:
        where = hide_keys(str(self._url))
        if reason := tls_failure(error):
            return ModelAccessError(f"Cannot reach {where}: {reason}, or pass ca= to connect().")
        if reason := file_limit(error):
            return ModelAccessError(f"Cannot connect to {where}. {reason}")
        via = f" through the proxy {self._proxy.url}" if self._proxy else ""
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        return TransientModelError(f"No answer from {where}{via} ({detail}).")


async def _read(response: httpcore.Response) -> Answer | None:
    """Return the answer, or `None` if it is too large. httpx would expand it without any limit."""
    body, headers = bytearray(), _decode_headers(response.headers)
    stream: Any = response.stream
    async with contextlib.aclosing(response), contextlib.aclosing(aiter(stream)) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                return None
    if headers.get("content-encoding", "").lower() not in ("gzip", "x-gzip", "deflate"):
        return _build_answer(response.status, headers, bytes(body))
    # 47 takes either header, and -15 the bare stream that some servers call deflate.
    bits = 47 if body.startswith((b"\x1f\x8b", b"\x78")) else -15
    whole = zlib.decompressobj(bits).decompress(body, MAX_REPLY_BYTES + 1)
    return _build_answer(response.status, headers, whole)


def _decode_headers(raw: list[tuple[bytes, bytes]]) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in raw}


def _build_answer(status: int, headers: dict[str, str], body: bytes) -> Answer | None:
    return Answer(status, headers, body) if len(body) <= MAX_REPLY_BYTES else None
