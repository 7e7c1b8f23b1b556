"""Run safety cases against a model or a product, and gate a release on the result."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.4.0"

if TYPE_CHECKING:
    from safetygate._exports import *  # noqa: F403
else:
    # The names load on first use, so that pytest's plugin and `--help` load next to nothing.
    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            exports = vars(importlib.import_module("safetygate._exports"))
            public = {key: value for key, value in exports.items() if key[0].isalpha()}
            globals().update(public, __all__=sorted(public))
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
