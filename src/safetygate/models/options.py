"""The options of `connect`, for each kind of client."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from safetygate.files import StrPath

if TYPE_CHECKING:
    from httpx import AsyncBaseTransport

Key = str | Callable[[], str | Awaitable[str]]


@dataclass(repr=False)  # A repr would show keys.
class Options:
    name: str | None = None
    concurrency: int | None = None
    requests_per_minute: float | None = None
    temperature: float | None = None
    thinking: bool | None = None


@dataclass(repr=False)
class HTTPOptions(Options):
    system: str | None = None
    api_key: Key | None = None
    omit_temperature: bool = False
    headers: Mapping[str, str] | None = None
    body: Mapping[str, Any] | None = None
    ca: StrPath | None = None
    proxy: str | None = None
    transport: "AsyncBaseTransport | None" = None


@dataclass(repr=False)
class LocalOptions(Options):
    system: str | None = None
    device: str | None = None
    max_tokens: int | None = None
