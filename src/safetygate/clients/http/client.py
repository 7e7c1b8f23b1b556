"""The layer under every HTTP provider. A provider says how to ask, and what its answers mean."""

import contextlib
import json
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import anyio
import httpx

from safetygate import __version__
from safetygate.clients.client import Client
from safetygate.clients.http.bodies import add_counts, find_error, parse_json
from safetygate.clients.http.caps import Caps
from safetygate.clients.http.endpoint import JsonEndpoint, Keys
from safetygate.clients.http.faults import Fault
from safetygate.clients.http.replies import RawReply, list_tools, offers_tools
from safetygate.clients.options import Options, read_headers
from safetygate.core.errors import ConfigError, ModelAccessError, ModelError, TransientModelError
from safetygate.core.protocol import REPLY_TOKENS, Completion, Request, amend
from safetygate.core.replies import FINISHES
from safetygate.core.text import SECRET_HEADER, one_line, redact
from safetygate.core.urls import hide_keys, may_be_key, public_url

# pytest prints the arguments of each frame in a traceback, and these hold keys.
__tracebackhide__ = True

# Seconds to wait before each new try with a token, once the server has refused one.
_TOKEN_WAITS = (0, 1)
_MOST_ADJUSTMENTS = 16
_HEADERS = {
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": f"safetygate/{__version__}",
}

Turns = list[dict[str, str]]


class HTTPClient(Client):
    is_provider = True
    provider: ClassVar[str]
    home: str | None = None
    base_variables: ClassVar[tuple[str, ...]] = ()
    key_variables: ClassVar[tuple[str, ...]] = ()
    key_header: ClassVar[str] = "authorization"
    fixed_headers: ClassVar[Mapping[str, str]] = {}
    cap_field: str = "max_tokens"
    stop_field: ClassVar[str] = "stop_sequences"
    least_tokens = 0
    """The lowest token cap that is known to work."""
    reports_cuts: ClassVar[bool] = True
    """Whether the API can be trusted to say that the token cap cut a reply off."""
    synonyms: ClassVar[Mapping[str, str]] = {}
    """Parameters to send under another name from then on, once the server rejects them."""

    def __init__(self, model: str, base_url: str | None, options: Options) -> None:
        super().__init__(f"{self.provider}:{model}", options)
        self.model = model
        self._extra_body = json.loads(json.dumps(dict(options.get("body") or {})))
        self._changed: dict[str, str | None] = {}
        self._caps = Caps()
        self._replies = 0
        base = self._find_base(base_url)
        self.endpoint = public_url(str(base)).rstrip("/")

        key = options.get("api_key") or (
            _read_first(self.key_variables) if base_url is None else ""
        )
        self._keys = Keys(key, self.key_header, read_headers(options), base)
        at_home = self.endpoint == self.home and base_url is None
        if at_home and self.key_variables and not (self._keys.secrets or callable(key)):
            raise ConfigError(
                f"{self.name} needs a key. Set {self.key_variables[0]}, or pass api_key=. "
                "For a server of your own, add its URL: provider:model@http://host:port/v1."
            )
        url = base.copy_with(userinfo=b"", path=self.build_path(base.path.rstrip("/")))
        self._endpoint = JsonEndpoint(url, options)
        self.settings["model"] = f"{self.provider}:{model}"
        self.tools = list_tools(self._extra_body)
        self.reports_calls = offers_tools(self._extra_body)
        taught = options.get("finish_reasons") or {}
        self.finishes = FINISHES | {word.lower(): finish for word, finish in taught.items()}
        # Errors may repeat these. A reply keeps them, since they may be no keys at all.
        path = [*base.path.split("/"), *self.endpoint.split("/")[3:]]
        self._unquoted = {*filter(may_be_key, path), *_find_keys(self._extra_body)} - {model}
        if budget := add_counts(*_find_values(self._extra_body, "budget_tokens")):
            # Claude refuses a cap that is not over its budget for thinking.
            self.least_tokens, self.thinks = budget + REPLY_TOKENS, self.thinking is not False
        if options.get("omit_temperature"):
            self._changed["temperature"] = None
            self.note_deviation("was sent no temperature")
        if self._extra_body:
            self.note_deviation(f"was sent extra body fields ({', '.join(self._extra_body)})")

    @property
    def samples(self) -> bool:
        if given := _find_values(self._extra_body, "temperature"):
            return bool(given[0] != 0)
        return "temperature" in self._changed or super().samples

    @property
    def has_temperature(self) -> bool:
        is_in_body = bool(_find_values(self._extra_body, "temperature"))
        return is_in_body or self.samples or super().has_temperature

    @abstractmethod
    def build_path(self, base: str) -> str:
        """Return the URL's whole path, given the base URL's."""

    @abstractmethod
    def read_reply(self, data: dict[str, Any]) -> RawReply:
        """Read an answer's body."""

    def build_body(self, turns: Turns, parameters: dict[str, Any]) -> dict[str, Any]:
        # Some servers stream unless they are told not to.
        return {"model": self.model, "messages": turns, "stream": False, **parameters}

    def build_parameters(self, request: Request) -> dict[str, Any]:
        """Return the token cap, temperature and so on, by the API's names. `None` is left out."""
        return {
            self.cap_field: request.max_tokens,
            "temperature": request.temperature,
            self.stop_field: list(request.stop) or None,
        }

    def split_system(self, turns: Turns) -> tuple[str, Turns]:
        """Separate the system prompt, for APIs that take it outside the conversation."""
        system = [turn for turn in turns if turn["role"] == "system"]
        if turns[: len(system)] != system:
            self.note_deviation("takes no system turn in mid-conversation, so it was sent first")
        others = [turn for turn in turns if turn["role"] != "system"]
        return "\n\n".join(turn["content"] for turn in system), others

    async def answer(self, request: Request) -> Completion:
        if request.max_tokens < self.least_tokens:
            request = amend(request, max_tokens=self.least_tokens)
        turns = self.build_turns(request)
        for turn in turns:
            # A reply of tool calls alone, or a block, leaves a turn that many APIs would refuse.
            if turn["role"] == "assistant" and not turn["content"].strip():
                turn["content"] = "(no text)"
        # What an error seems to ask for is kept only once it has brought a reply.
        changed, caps = dict(self._changed), self._caps
        for _ in range(_MOST_ADJUSTMENTS):
            cap = caps.fit(request)
            wanted = self.build_parameters(request) | {self.cap_field: cap}
            wanted = {name: value for name, value in wanted.items() if value is not None}
            sent = {
                new: value for name, value in wanted.items() if (new := changed.get(name, name))
            }
            body = _merge(self.build_body(turns, sent), self._extra_body)
            outcome = await self._post_with_good_key(body)
            if isinstance(outcome, Completion):
                self._remember(changed, caps, cap - request.max_tokens)
                return outcome
            fault = outcome
            if (others := caps.adjust_to(fault, request)).fit(request) != cap:
                caps = others
            elif name := self._find_rejected(fault, [name for name in wanted if name in sent]):
                changed[name] = self.synonyms.get(name)
                caps = self._caps  # The cap may have been blamed in the parameter's place.
            else:
                break
        if fault.may_pass:
            raise TransientModelError(self._describe(fault), fault.wait, status=fault.status)
        raise ModelError(self._describe(fault))

    def secrets(self) -> list[str]:
        return list(self._keys.secrets)

    def quote(self, text: object) -> str:
        secrets = (secret for secret in (*self.secrets(), *self._unquoted) if len(secret) > 3)
        return one_line(redact(str(text), secrets), 500)

    async def _post_with_good_key(self, body: dict[str, Any]) -> Completion | Fault:
        """Ask again with a new token if one has expired, and raise any other account problem."""
        replies_before, waits = self._replies, list(_TOKEN_WAITS)
        while True:
            outcome = await self._post(body)
            if isinstance(outcome, Completion):
                self._replies += 1
            if isinstance(outcome, Completion) or outcome.meaning != "account":
                return outcome
            has_expired = self._keys.expires and outcome.status in (401, 403, 498)
            if has_expired and waits:
                await anyio.sleep(waits.pop(0))
            elif has_expired and self._replies > replies_before:  # Other calls' tokens were good.
                raise TransientModelError(self._describe(outcome))
            else:
                raise ModelAccessError(f"{self._describe(outcome)} {self._suggest_remedy(outcome)}")

    async def _post(self, body: dict[str, Any]) -> Completion | Fault:
        try:
            headers = {**_HEADERS, **self.fixed_headers, **await self._keys.fetch_headers()}
            answer = await self._endpoint.post(headers, body)
        except TransientModelError as error:
            # A malformed response is quoted in the message, and may repeat the key.
            error.args = (self.quote(str(error)),)
            raise
        data = parse_json(answer.text, strict=answer.status == 200)
        if answer.status == 200 and isinstance(data, dict) and not find_error(data):
            return self._build_completion(data, self._find_cap(body))
        fault = Fault(self.provider, answer, data)
        if fault.meaning == "block":
            return self._build_completion(data if isinstance(data, dict) else {}, blocked=True)
        return Completion(finish="length") if fault.meaning == "cap_spent" else fault

    def _find_cap(self, body: dict[str, Any]) -> int | None:
        """Return the token cap that a request has, which the user's `body` may have set."""
        caps = (
            cap for name in (self.cap_field, *self.synonyms) for cap in _find_values(body, name)
        )
        return min(filter(None, map(add_counts, caps)), default=None)

    def _build_completion(
        self, data: dict[str, Any], cap: int | None = None, *, blocked: bool = False
    ) -> Completion:
        try:
            raw = self.read_reply(data)
        except ValueError as error:
            raise ModelError(f"In the reply of {self.name}, {error}") from None
        raw.fields = {"model": data.get("model"), "response_id": data.get("id")} | raw.fields
        raw.reasons = ["content_filter"] if blocked else raw.reasons
        if cap and not self.reports_cuts and (add_counts(raw.fields["output_tokens"]) or 0) >= cap:
            raw.reasons.append("length")
        raw.name_as_offered(self.tools or ())
        # A product that passes this reply on reports calls only if the server can.
        raw.fields |= {"tool_calls": ()} if self.reports_calls else {}
        reply = raw.build_completion(self.name, self.finishes, cap)
        shown = reply.model_dump(exclude_unset=True) if self._keys.secrets else {}
        # One search of the whole is much cheaper than redacting each field and building it again.
        is_clean = self._keys.remove_from(text := str(shown)) == text
        return reply if is_clean else Completion(**self._keys.remove_from(shown))

    def _find_rejected(self, fault: Fault, untried: list[str]) -> str | None:
        """Return the parameter to drop or rename. The token cap is never dropped."""
        # An error may quote the whole request, after it has named the culprit.
        for name in sorted(untried, key=lambda name: fault.message.find(name[:4])):
            renamable = name in self.synonyms and fault.is_unsupported
            if (name != self.cap_field or renamable) and fault.rejects(name):
                return name
        return None

    def _remember(self, changed: dict[str, str | None], caps: Caps, shift: int) -> None:
        for name in changed.keys() - self._changed.keys():
            self._changed[name] = other = changed[name]
            instead = f"{other} was sent instead" if other else "it was left out"
            self.note_deviation(f"rejected the parameter {name}, so {instead}")
        if shift > 0:
            self._caps = self._caps._replace(floor=caps.floor)
            self.note_deviation(f"rejected a small token cap, so it was raised to {caps.floor}")
        elif shift < 0:
            self._caps = caps._replace(floor=self._caps.floor)
            self.note_deviation("rejected a large token cap, so it was lowered to one that fits")

    def _describe(self, fault: Fault) -> str:
        codes = f" ({self.quote(', '.join(fault.codes))})" if fault.codes else ""
        detail = self.quote(fault.message).rstrip(".") or "no body"
        status = "200 with no reply" if fault.status == 200 else fault.status
        return f"{self.name} answered HTTP {status}{codes}: {detail}."

    def _suggest_remedy(self, fault: Fault) -> str:
        if fault.status == 404:
            bare = self.provider in ("openai", "responses") and "/v1" not in str(self.endpoint)
            hint = " Most servers want /v1 at its end." if bare else ""
            url = hide_keys(str(self.endpoint))
            return f"Check the model's name and the base URL, {url}.{hint}"
        if fault.status == 401:
            return (
                "Check the key. If the spec has an @URL, no key is sent unless you pass "
                "api_key=, or name its variable with api-key-env or --key-env."
            )
        return "Check the key, the model's name, and the account's quota and standing."

    def _find_base(self, given: str | None) -> httpx.URL:
        base = given or _read_first(self.base_variables) or self.home
        variables = " or ".join(self.base_variables)
        if base is None:
            raise ConfigError(f"{self.name} needs a URL. Add @URL, or set {variables}.")
        with contextlib.suppress(httpx.InvalidURL):
            url = httpx.URL(base)
            if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
                return url
        source = "after the @" if given else f"in {variables}"
        raise ConfigError(f"The URL of {self.name} {source} is not like https://host:port/path.")


def _read_first(variables: tuple[str, ...]) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")


def _merge(body: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    for field, value in extra.items():
        nested = isinstance(value, Mapping) and isinstance(body.get(field), dict)
        body[field] = _merge(body[field], value) if nested else value
    return body


def _find_values(value: Any, key: str) -> list[Any]:
    """Return what stands under `key` in a request's body, in whichever table an API wants it."""
    if not isinstance(value, dict):
        return []
    nested = (found for item in value.values() for found in _find_values(item, key))
    return [value[key]] if key in value else list(nested)


def _find_keys(value: Any, name: str = "") -> Iterator[str]:
    """Yield what may be a key in a request's body, by its look or by the name it stands under."""
    if isinstance(value, dict):
        yield from (key for field, item in value.items() for key in _find_keys(item, field))
    elif isinstance(value, list):
        yield from (key for item in value for key in _find_keys(item, name))
    elif isinstance(value, str) and (words := value.removeprefix("Bearer ").split()):
        is_named = SECRET_HEADER.search(name) or "password" in name.lower()
        if is_named or (len(words) == 1 and may_be_key(words[0])):
            yield " ".join(words)


def cut_at_stops(whole: Completion, stops: tuple[str, ...]) -> Completion:
    """Apply stop sequences that the server did not, unless that would leave nothing."""
    text = whole.text
    for stop in stops:
        text = text.partition(stop)[0]
    return whole.model_copy(update={"text": text}) if text.strip() else whole
