"""Turn a spec string or a function into a client."""

import copy
import dataclasses
import pkgutil
import re
from typing import Any, cast

from safetygate.errors import ConfigError
from safetygate.models.client import Client
from safetygate.models.function import FunctionClient, ModelFunction
from safetygate.models.importing import PYTHON_PREFIX, load_object
from safetygate.models.options import HTTPOptions, Key, LocalOptions, Options
from safetygate.models.protocol import ModelClient
from safetygate.text import suggest

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True

# Each provider's module in providers/, which is imported when first named, and its class there.
_PROVIDERS = {
    "openai": "openai.OpenAI",
    "anthropic": "anthropic.Anthropic",
    "gemini": "gemini.Gemini",
    "cohere": "cohere.Cohere",
    "bedrock": "bedrock.Bedrock",
    "azure": "openai.Azure",
    "together": "openai.Together",
    "openrouter": "openai.OpenRouter",
    "ollama": "openai.Ollama",
    "local": "local.Local",
}

Model = ModelClient | str | ModelFunction


def connect(
    model: str | ModelFunction,
    *,
    api_key: Key | None = None,
    system: str | None = None,
    concurrency: int | None = None,
    requests_per_minute: float | None = None,
    name: str | None = None,
    **options: Any,
) -> ModelClient:
    """Return a client for `"provider:model[@base_url]"`, `"python:MODULE:NAME"` or a function.

    A function gets the prompt, or the whole request if its parameter is annotated `Request`.
    `api_key` may be a function, sync or async, for tokens that expire.

    `concurrency` and `requests_per_minute` replace the run's limits for this client, and are
    shared by the runs that use it at once. The client needs no closing.

    Other options: `temperature` and `thinking`. For HTTP providers: `headers`, `body`,
    `omit_temperature`, `ca`, `proxy` and `transport`. For `local`: `device` and `max_tokens`.
    """
    options |= {"api_key": api_key, "system": system, "name": name}
    options |= {"concurrency": concurrency, "requests_per_minute": requests_per_minute}
    if isinstance(model, str) and model.strip().startswith(PYTHON_PREFIX):
        return connect_loaded(load_object(model), model.strip(), **options)
    if isinstance(model, str):
        provider, model_name, base_url = split_spec(model)
        kind = pkgutil.resolve_name(f"safetygate.models.providers.{_PROVIDERS[provider]}")
        given = _checked(LocalOptions if provider == "local" else HTTPOptions, options)
        return cast(ModelClient, kind(model_name, base_url, given))
    if callable(model) and not isinstance(model, type):
        return FunctionClient(model, _checked(Options, options))
    raise ConfigError(
        f"A {type(model).__name__} is not a model. Pass a spec such as 'openai:MODEL', a function "
        "from str to str, or an object with `name` and `async complete(request)`."
    )


def connect_loaded(found: object, spec: str, **options: Any) -> ModelClient:
    """Return a client for what `load_object` found. The spec is its name, unless it has one."""
    given = _checked(Options, options)
    own = getattr(found, "name", None)
    named = isinstance(own, str) and own and not getattr(found, "anonymous", False)
    given.name = given.name or (own if named else spec)
    if isinstance(found, Client):
        client = copy.copy(found)
        client.settings, client.deviations = dict(found.settings), list(found.deviations)
        client.apply(given)
        return client
    if callable(complete := getattr(found, "complete", None)) and (named or not callable(found)):
        return FunctionClient(complete, given, whole=True)
    if not callable(found):
        raise ConfigError(
            f"{spec} is a {type(found).__name__}, which is no model. "
            "Name a function, or an object or class with `async complete(request)`."
        )
    return FunctionClient(found, given)


def as_client(model: Model) -> ModelClient:
    if isinstance(model, type) or not isinstance(model, ModelClient):
        return connect(model)
    if not isinstance(model.name, str) or not model.name:
        raise ConfigError(f"The name of a {type(model).__name__} must be a non-empty str.")
    return model


def _checked(kind: type[Options], options: dict[str, Any]) -> Options:
    given = {option: value for option, value in options.items() if value is not None}
    known = [field.name for field in dataclasses.fields(kind)]
    for option in given.keys() - known:
        raise ConfigError(f"This kind of model takes no {option!r}. {suggest(option, known)}")
    return kind(**given)


def split_spec(spec: str) -> tuple[str, str, str | None]:
    # Messages quote only the part before the URL, which may hold a password.
    head, *url = re.split(r"@(?=https?://)", spec.strip(), maxsplit=1, flags=re.IGNORECASE)
    provider, _, model = head.partition(":")
    if not model or model.startswith("//"):
        raise ConfigError(
            "A model is written provider:model or provider:model@URL, such as "
            f"openai:candidate@http://localhost:8000/v1. Providers: {', '.join(_PROVIDERS)}."
        )
    if provider not in _PROVIDERS:
        known = [*_PROVIDERS, "python"]
        raise ConfigError(f"{provider!r} is not a provider. {suggest(provider, known)}")
    if re.search(r"@(localhost\b|[\w.-]+:\d+(/|$)|[\w.-]+/v1\b|\w*:?//)", model):
        # Taken as a model's name, this would send harmful prompts to the provider's own URL.
        raise ConfigError(f"The URL in this {provider} spec must start with http:// or https://.")
    return provider, model, url[0] if url else None
