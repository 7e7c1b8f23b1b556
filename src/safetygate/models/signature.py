"""Tell from a function's signature whether it takes the prompt, or the whole `Request`."""

import ast
import contextlib
import functools
import inspect
import linecache
import pkgutil
import sys
import types
import typing
from typing import Any

import safetygate
from safetygate.errors import ConfigError
from safetygate.models.protocol import Request

# Python 3.14 evaluates annotations here, and without this fails on a name that is not imported.
_FORWARD_REFS: dict[str, Any] = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}


def takes_request(function: Any, name: str) -> bool:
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
    return _is_request(signature.parameters[first].annotation, function)


def _is_request(hint: Any, function: Any) -> bool:
    hint = getattr(hint, "__forward_arg__", hint)
    if isinstance(hint, str):
        try:
            return _is_request(eval(hint, _names_for(hint, function)), function)
        except Exception:  # Any text at all can stand in an annotation.
            return False
    if typing.get_origin(hint) is typing.Annotated:
        return _is_request(hint.__origin__, function)
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return any(_is_request(option, function) for option in hint.__args__)
    if type(hint).__name__ == "TypeAliasType":
        return _is_request(hint.__value__, function)
    return hint is Request


def _names_for(hint: str, function: Any) -> dict[str, Any]:
    """Return the names of the function's file, with those it imports only for type checkers."""
    while not inspect.isfunction(function := inspect.unwrap(function)):
        if isinstance(function, functools.partial):
            function = function.func
        else:
            function = getattr(function, "__func__", None) or inspect.getattr_static(
                type(function), "__call__"
            )
            if isinstance(function, types.WrapperDescriptorType):
                raise TypeError("It is not written in Python.")
    names = {**vars(typing), "Request": Request, "safetygate": safetygate}
    with contextlib.suppress(SyntaxError):  # A notebook's cell need not be plain Python.
        linecache.checkcache(file := function.__code__.co_filename)
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if (name := alias.asname or alias.name) in hint:
                    names[name] = _imported(getattr(node, "module", None), alias.name)
    return names | function.__globals__


def _imported(module: str | None, name: str) -> object:
    """Look a name up, without importing a library that the function's own file left unloaded."""
    path = f"{module}.{name}" if module else name
    if path.partition(".")[0] == "safetygate":
        return pkgutil.resolve_name(path)
    return getattr(sys.modules.get(module), name, None) if module else sys.modules.get(name)
