"""Load a Hugging Face model, for the parts that need the extra `local`."""

import importlib.util
import threading
from typing import Any

from safetygate.errors import ConfigError, ModelAccessError
from safetygate.text import describe

# transformers imports its modules lazily, and two threads that do so at once can both fail.
_loading = threading.Lock()


def require_extra(user: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise ConfigError(
            f"{user} needs torch and transformers. Install safetygate with its extra `local`: "
            'in a clone, pip install ".[local]".'
        )


def load(name: str, auto_class: str, device: str | None = "cpu") -> tuple[Any, Any]:
    """Return the tokenizer and model. This blocks, and downloads on first use."""
    with _loading:
        import torch
        import transformers

        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        # Most CPUs emulate half precision, several times slower.
        dtype = torch.float32 if device == "cpu" else "auto"
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            model = getattr(transformers, auto_class).from_pretrained(name, dtype=dtype)
            return tokenizer, model.to(device).eval()
        except Exception as error:  # The hub, the files and torch each have their own.
            raise ModelAccessError(
                f"Cannot load {name}: {describe(error)} "
                "Give a Hugging Face model's name, or a folder that holds one."
            ) from error
