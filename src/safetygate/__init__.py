"""Run safety cases against a model or a product, and gate a release on the result."""

import lazy_loader

__version__ = "0.4.0"

# Each name in `__init__.pyi` loads on first use, so that using a part loads only that part.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
