"""A plain function as a model."""

import contextlib
import functools
import inspect
import sys
import threading
import types
import typing
from collections.abc import Awaitable, Callable
from typing import Any

from safetygate.clients.client import Client
from safetygate.clients.options import Options
from safetygate.core.errors import ConfigError, ModelError
from safetygate.core.protocol import Completion, Request
from safetygate.core.text import name_of
from safetygate.system.threads import call_function, is_async

_Reply = str | Completion | Awaitable[str | Completion]
ModelFunction = Callable[[str], _Reply] | Callable[[Request], _Reply]
# Python 3.14 evaluates annotations in `signature`, and without this fails on an unknown name.
_FORWARD_REFS: dict[str, Any] = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}


class FunctionClient(Client):
    is_named = False

    def __init__(
        self, function: Callable[..., Any], options: Options, *, owner: object = None
    ) -> None:
        """If `function` is the `complete` of an `owner`, it takes the `Request` unannotated."""
        name = name_of(function)
        self._function = function
        self.anonymous = name == "<lambda>" or isinstance(function, functools.partial)
        whole = owner is not None or _takes_request(function, options.get("name") or name)
        self.sees_history = self.sees_context = whole
        super().__init__(name, options, function if owner is None else owner)
        self.is_sync = not is_async(function)

    def apply(self, options: Options) -> None:
        super().apply(options)
        # A thread outlives its timeout, so the limit has to hold inside the thread as well.
        self._running = threading.Semaphore(self.slots.size) if self.slots else None

    async def answer(self, request: Request) -> Completion:
        given = request if self.sees_context else request.prompt
        reply = await (self._call_in_thread(given) if self.is_sync else self._function(given))
        if isinstance(reply, Completion):
            return reply
        if isinstance(reply, str):
            return Completion(text=reply)
        raise ModelError(
            f"{self.name} returned {type(reply).__name__}. Return the whole reply as a str, "
            'or Completion(text="", finish="blocked") when a guardrail stops it.'
        )

    async def _call_in_thread(self, given: Request | str) -> object:
        is_awaited = True

        def call() -> object:
            with self._running or contextlib.nullcontext():
                # A call that timed out while it waited for its turn must not reach the product.
                return self._function(given) if is_awaited else None

        try:
            return await call_function(call)
        finally:
            is_awaited = False


def _takes_request(function: Any, name: str) -> bool:
    """Tell whether the function's one parameter is annotated `Request`, alone or in a union."""
    try:
        signature = inspect.signature(function, **_FORWARD_REFS)
        [first] = signature.bind("").arguments
    except ValueError:  # Some built-ins do not say what they take.
        return False
    except TypeError as error:
        raise ConfigError(
            f"{name} cannot be called with one argument ({error}). "
            "Wrap it in a function that takes one str, or one Request."
        ) from None
    # The function's other annotations are left out, since they need not resolve.
    alone = types.SimpleNamespace(__annotations__={first: signature.parameters[first].annotation})
    try:
        # Empty locals keep `typing` from reusing what the same text meant in another file.
        hint = typing.get_type_hints(alone, _find_globals(function), {})[first]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigError(
            f"The annotation of {name} cannot be read: {error}. Annotate its parameter as str or "
            "Request. Import Request at run time, at the top of the file and not under "
            "TYPE_CHECKING: from safetygate import Request"
        ) from None
    return Request in (hint, *typing.get_args(hint))


def _find_globals(function: Any) -> dict[str, Any]:
    """Return the names of the file that defines a function, a partial or a callable object."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    if not inspect.isroutine(function):
        function = inspect.unwrap(function.__call__)
    return getattr(function, "__globals__", {})
