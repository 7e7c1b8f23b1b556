"""The options of `connect`. The configuration's table is derived from them."""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypedDict, cast, get_args

from safetygate.core.errors import ConfigError
from safetygate.core.protocol import Request
from safetygate.core.replies import Finish
from safetygate.core.text import SECRET_HEADER, StrPath, digest, name_of, suggest

if TYPE_CHECKING:
    from httpx import AsyncBaseTransport

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True

Key = str | Callable[[], str | Awaitable[str]]
_Manager = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
SessionFunction = Callable[[Request], _Manager | Awaitable[_Manager]]


class Option(NamedTuple):
    in_file: Any
    """Its type in a configuration, or `None` if no file can hold it."""
    kinds: str = "function http local"
    """The kinds of client that take it."""
    must_be: str = ""
    is_valid: Callable[[Any], bool] = lambda value: True


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_table(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)


_FLAG = Option(bool, must_be="True or False", is_valid=lambda value: isinstance(value, bool))
_COUNT = Option(int, must_be="a whole number from 1", is_valid=lambda n: type(n) is int and n > 0)
_RETRIES = Option(
    int, must_be="a whole number from 0", is_valid=lambda n: type(n) is int and n >= 0
)
_RATE = Option(float, must_be="a number above 0", is_valid=lambda n: _is_number(n) and n > 0)
_TEMPERATURE = Option(
    float, must_be="a number from 0", is_valid=lambda n: _is_number(n) and 0 <= n < math.inf
)
_HEADERS = Option(dict[str, str], "http", "a dict of names and values", _is_table)
_BODY = _HEADERS._replace(in_file=dict[str, Any])
_FINISH_REASONS = _HEADERS._replace(
    must_be='a dict that gives "stop", "length" or "blocked" for each word of the server',
    is_valid=lambda v: _is_table(v) and all(each in get_args(Finish) for each in v.values()),
)


class OtherOptions(TypedDict, total=False):
    """The options that `connect` takes as `**options`."""

    temperature: Annotated[float | None, _TEMPERATURE]
    thinking: Annotated[bool | None, _FLAG]
    retries: Annotated[int | None, _RETRIES]
    session: Annotated[SessionFunction | str | None, Option(str)]
    omit_temperature: Annotated[bool | None, Option(bool, "http")]
    headers: Annotated[Mapping[str, str] | None, _HEADERS]
    body: Annotated[Mapping[str, Any] | None, _BODY]
    finish_reasons: Annotated[Mapping[str, Finish] | None, _FINISH_REASONS]
    ca: Annotated[StrPath | None, Option(str, "http")]
    proxy: Annotated[str | None, Option(str, "http")]
    transport: Annotated["AsyncBaseTransport | None", Option(None, "http")]
    device: Annotated[str | None, Option(str, "local")]
    max_tokens: Annotated[int | None, _COUNT._replace(kinds="local")]


class Options(OtherOptions, total=False):
    api_key: Annotated[Key | None, Option(None, "http")]
    system: Annotated[str | None, Option(str, "http local")]
    concurrency: Annotated[int | None, _COUNT]
    requests_per_minute: Annotated[float | None, _RATE]
    name: Annotated[str | None, Option(str)]


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()
}


class _Hidden(dict[str, Any]):
    def __repr__(self) -> str:
        return "<options>"  # They hold keys.


def check_options(kind: str, options: Mapping[str, Any]) -> Options:
    """Return the options that are given, if this kind of client takes them and they are valid."""
    given = _Hidden({name: value for name, value in options.items() if value is not None})
    known = [name for name, option in OPTIONS.items() if kind in option.kinds.split()]
    for name, value in given.items():
        if name not in known:
            raise ConfigError(f"This kind of model takes no {name!r}. {suggest(name, known)}")
        if not OPTIONS[name].is_valid(value):
            # The value of an HTTP option may hold a key.
            shown = name if OPTIONS[name].kinds == "http" else f"{name}={value!r}"
            raise ConfigError(f"{shown} must be {OPTIONS[name].must_be}.")
    if given.get("temperature") and given.get("omit_temperature"):
        raise ConfigError("Give temperature= or omit_temperature=, not both.")
    return cast(Options, given)


def build_settings(options: Options) -> dict[str, str]:
    """Return the options that shape replies. Reports are shared, so text stands as a hash."""
    settings = {}
    if temperature := options.get("temperature"):  # 0 is the protocol's own.
        settings["temperature"] = str(float(temperature))
    if options.get("omit_temperature"):
        settings["temperature"] = "omitted"
    if system := options.get("system"):
        settings["system"] = digest(system)
    if max_tokens := options.get("max_tokens"):
        settings["max_tokens"] = str(max_tokens)
    if session := options.get("session"):
        # A spec and the function that it names give the same setting.
        name = session.strip() if isinstance(session, str) else name_of(session)
        settings["session"] = name.replace(":", ".").rpartition(".")[2]
    # A header can choose the model behind a gateway. A key cannot, and is free to rotate.
    if routing := {k: v for k, v in read_headers(options).items() if not SECRET_HEADER.search(k)}:
        settings["headers"] = digest(routing)
    if body := options.get("body"):
        try:
            settings["body"] = digest(dict(body))
        except TypeError as error:
            raise ConfigError(f"body= must hold only JSON values: {error}.") from None
    return settings


def read_headers(options: Options) -> dict[str, str]:
    headers = options.get("headers") or {}
    return {field.lower(): str(value).strip() for field, value in headers.items()}
