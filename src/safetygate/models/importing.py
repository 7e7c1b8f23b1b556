"""Load what a `python:MODULE:NAME` spec names."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

from safetygate.errors import ConfigError
from safetygate.files import StrPath
from safetygate.text import describe, suggest

PYTHON_PREFIX = "python:"


def load_object(spec: str, folders: Iterable[StrPath] = ()) -> object:
    """Return the function or object that the spec names, or an instance of the class.

    The current folder and `folders` stay on `sys.path`, since a product may import more later.
    """
    module, _, name = spec.strip().removeprefix(PYTHON_PREFIX).partition(":")
    if module.endswith(".py") or not all(module.split(".")) or "/" in module or not name:
        raise ConfigError(
            "Write python:MODULE:NAME, such as python:shop.safety:assistant for the function "
            "assistant in shop/safety.py."
        )
    places = list(dict.fromkeys(str(Path(folder).resolve()) for folder in (".", *folders)))
    sys.path[:] = [*places, *(place for place in sys.path if place not in places)]
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
        for part in name.split("."):
            if not hasattr(found, part):
                known = (other for other in dir(found) if not other.startswith("_"))
                raise ConfigError(f"{module} has no {name!r}. {suggest(part, known)}")
            found = getattr(found, part)
        return found() if isinstance(found, type) else found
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
