"""Turn a spec string, a function or an object into a client."""

import copy
import pkgutil
import re
from collections.abc import Mapping
from typing import Any, Unpack, cast

from safetygate.clients.client import Client, RecordedClient
from safetygate.clients.function import FunctionClient, ModelFunction
from safetygate.clients.options import Key, Options, OtherOptions, build_settings, check_options
from safetygate.core.errors import ConfigError
from safetygate.core.protocol import ModelClient
from safetygate.core.text import suggest
from safetygate.system.importing import PYTHON_PREFIX, load_object

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True

# Each provider's module and class. The module is loaded when first named: httpx loads slowly.
_PROVIDERS = {
    "openai": "http.openai:OpenAI",
    "responses": "http.openai:Responses",
    "anthropic": "http.providers:Anthropic",
    "gemini": "http.providers:Gemini",
    "cohere": "http.providers:Cohere",
    "bedrock": "http.providers:Bedrock",
    "azure": "http.openai:Azure",
    "together": "http.openai:Together",
    "openrouter": "http.openai:OpenRouter",
    "ollama": "http.openai:Ollama",
    "local": "pretrained:Local",
}
RECORDED = "recorded"

Model = ModelClient | str | ModelFunction


def connect(
    model: Model,
    *,
    api_key: Key | None = None,
    system: str | None = None,
    concurrency: int | None = None,
    requests_per_minute: float | None = None,
    name: str | None = None,
    **options: Unpack[OtherOptions],
) -> Client:
    """Return a client for a spec, a function, or an object with `name` and `complete`.

    A spec is `"provider:model[@base_url]"`, `"python:MODULE:NAME"` or `"recorded"`. A function
    gets the prompt, or the whole request if its parameter is annotated `Request`. `api_key` may
    be a function, sync or async, for tokens that expire.

    `concurrency`, `requests_per_minute` and `retries` replace the run's limits for this client.
    Runs that use it at once share the first two. The client needs no closing.

    `session(request)` returns a context manager, sync or async, that is held around each
    conversation. Its value is `request.session`.

    Other options: `temperature` and `thinking`. For HTTP providers: `headers`, `body`,
    `omit_temperature`, `finish_reasons`, `ca`, `proxy` and `transport`. For `local`: `device` and
    `max_tokens`.
    """
    given: dict[str, Any] = {**options, "api_key": api_key, "system": system, "name": name}
    given |= {"concurrency": concurrency, "requests_per_minute": requests_per_minute}
    if isinstance(model, str):
        return _connect_spec(model.strip(), given)
    checked = check_options("function", given)
    if isinstance(model, Client):
        return _copy_with(model, checked)
    if isinstance(model, ModelClient) and not isinstance(model, type):
        if not isinstance(model.name, str) or not model.name:
            raise ConfigError(f"The name of a {type(model).__name__} must be a non-empty str.")
        checked["name"] = name or model.name
        return FunctionClient(model.complete, checked, owner=model)
    if callable(model) and not isinstance(model, type):
        return FunctionClient(model, checked)
    raise ConfigError(
        f"A {type(model).__name__} is not a model. Pass a spec such as 'openai:MODEL', a function "
        "from str to str, or an object with `name` and `async complete(request)`."
    )


def connect_loaded(found: object, spec: str, **options: Any) -> Client:
    """Return a client for what `load_object` found. The spec is its name, unless it has one."""
    given = check_options("function", options)
    own = getattr(found, "name", None)
    named = isinstance(own, str) and own and not getattr(found, "anonymous", False)
    given["name"] = given.get("name") or (own if named else spec)
    if isinstance(found, Client):
        return _copy_with(found, given)
    if callable(complete := getattr(found, "complete", None)) and (named or not callable(found)):
        return FunctionClient(complete, given, owner=found)
    if not callable(found):
        raise ConfigError(
            f"{spec} is a {type(found).__name__}, which is no model. "
            "Name a function, or an object or class with `async complete(request)`."
        )
    return FunctionClient(found, given)


def as_client(model: Model) -> Client:
    return model if isinstance(model, Client) else connect(model)


def identify_spec(spec: str, options: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    """Return the name and settings that a report would store, without keys or imports.

    What a `python:` spec names may bring a name and settings of its own, which this cannot see.
    """
    kind, model = _classify_spec(spec.strip())
    given = check_options(kind, options)
    name = given.get("name") or model
    return name, {"model": name if kind == "function" else model} | build_settings(given)


def _classify_spec(spec: str) -> tuple[str, str]:
    """Return the kind of client, and its default name."""
    if spec == RECORDED or spec.startswith(PYTHON_PREFIX):
        return "function", spec
    provider, model, _ = split_spec(spec)
    return "local" if provider == "local" else "http", f"{provider}:{model}"


def _connect_spec(spec: str, options: dict[str, Any]) -> Client:
    given = check_options(_classify_spec(spec)[0], options)
    if spec == RECORDED:
        return RecordedClient(spec, given)
    if spec.startswith(PYTHON_PREFIX):
        return connect_loaded(load_object(spec), spec, **given)
    provider, model, base_url = split_spec(spec)
    kind = pkgutil.resolve_name(f"safetygate.clients.{_PROVIDERS[provider]}")
    return cast(Client, kind(model, base_url, given))


def _copy_with(original: Client, options: Options) -> Client:
    client = copy.copy(original)
    client.settings, client.deviations = dict(original.settings), list(original.deviations)
    client.apply(options)
    return client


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
