"""Load what a `python:MODULE:NAME` spec names."""

import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from safetygate.core.errors import ConfigError
from safetygate.core.text import StrPath, describe, suggest

PYTHON_PREFIX = "python:"


def load_function(
    given: object, option: str, folders: Iterable[StrPath] = ()
) -> Callable[..., Any]:
    """Return the function that is given, or that a spec names. A class is such a function."""
    if isinstance(given, str) and given.strip().startswith(PYTHON_PREFIX):
        given = load_object(given, folders, instantiate=False)
    if not callable(given):
        raise ConfigError(
            f"{option} takes a function, or python:MODULE:NAME that names one, and not a "
            f"{type(given).__name__}."
        )
    return given


def load_object(spec: str, folders: Iterable[StrPath] = (), *, instantiate: bool = True) -> object:
    """Return the function or object that the spec names, or an instance of the class.

    `folders` come before the current folder, so that a configuration gets its own module. All stay
    on `sys.path`, since a product may import more later.
    """
    module, _, name = spec.strip().removeprefix(PYTHON_PREFIX).partition(":")
    if module.endswith(".py") or not all(module.split(".")) or "/" in module or not name:
        raise ConfigError(
            "Write python:MODULE:NAME, such as python:shop.safety:assistant for the function "
            "assistant in shop/safety.py."
        )
    places = list(dict.fromkeys(str(Path(folder).resolve()) for folder in (*folders, ".")))
    sys.path[:] = dict.fromkeys([*places, *sys.path])
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
        for part in name.split("."):
            if not hasattr(found, part):
                known = (other for other in dir(found) if not other.startswith("_"))
                raise ConfigError(f"{module} has no {name!r}. {suggest(part, known)}")
            found = getattr(found, part)
        return found() if instantiate and isinstance(found, type) else found
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # An exit with status 0 would read as a pass.
        absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(
            f"{error.name}."
        )
        where = f". It was looked for in {', '.join(places)} and the installed packages."
        raise ConfigError(
            f"Cannot load {spec}: {describe(error)}{where if absent else ''}"
        ) from error
