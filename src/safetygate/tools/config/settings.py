"""Every setting, as a file or the command line gives it. Keys are the options' names."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, create_model, field_validator

from safetygate.clients.options import OPTIONS
from safetygate.core.cases.scenario import HELM_SAMPLE
from safetygate.core.gate.thresholds import Number
from safetygate.core.records import Record
from safetygate.core.rules.kinds import RULES


def _read_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _read_repeated_pairs(value: Any) -> Any:
    """Accept the command line's `NAME=VALUE` items in place of a table of lists."""
    if isinstance(value, dict):
        return value
    table: dict[str, list[str]] = {}
    for name, equals, rest in (str(item).partition("=") for item in _read_list(value)):
        if not equals:
            raise ValueError("write each as NAME=VALUE")
        table.setdefault(name.strip(), []).append(rest)
    return table


def _read_pairs(value: Any) -> Any:
    """Accept those items in place of a table of single values."""
    if isinstance(value, dict):
        return value
    table = _read_repeated_pairs(value)
    if any(len(values) > 1 for values in table.values()):
        raise ValueError("write each as NAME=VALUE, and give each name once")
    return {name: values[0].strip() for name, values in table.items()}


def _read_number(value: Any) -> Any:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("write a number, such as 0.9") from None


def _read_count(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _read_range(value: Any) -> Any:
    """Read `LOW:HIGH` or `[low, high]`. TOML has no null, so an open end is empty or infinite."""
    ends = value.split(":") if isinstance(value, str) else value
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError("write two numbers, as A:B or [A, B]")
    low, high = (None if end == "" else _read_number(end) for end in ends)
    return None if low == -math.inf else low, None if high == math.inf else high


def _read_client(value: Any) -> Any:
    table = _read_table(value, "spec")
    return {"spec" if key == "model" else key: item for key, item in table.items()}


def _read_scenario(value: Any) -> Any:
    table = _read_table(value, "file")
    return {"file": table["name"]} | table if "name" in table else table


def _read_table(value: Any, main: str) -> dict[str, Any]:
    """Accept the main key's value in place of a table, and keys in either spelling."""
    if not isinstance(value, dict):
        return {main: value}
    table = {key.replace("-", "_"): item for key, item in value.items()}
    if len(table) < len(value):
        raise ValueError("a key is given twice, in two spellings")
    return table


ByName = BeforeValidator(_read_pairs)
Several = BeforeValidator(_read_repeated_pairs)
Texts = Annotated[list[str], Field(min_length=1), BeforeValidator(_read_list)]
Columns = Annotated[dict[str, str], ByName]
Count = Annotated[StrictInt, BeforeValidator(_read_count)]
Figure = Annotated[Number, BeforeValidator(_read_number)]


# The options of `load_scenario`. Each is a key of a scenario's table, and also a key of
# `Options`, where it goes by the scenario's name.
SCENARIO_OPTIONS: dict[str, tuple[Any, BeforeValidator]] = {
    "expect": (str, ByName),
    "rubric": (str, ByName),
    "repeats": (Count, ByName),
    "columns": (Columns, Several),
    "ignore": (Texts, Several),
    "must_follow": (str, ByName),
    **dict.fromkeys(RULES, (Texts, Several)),
    "must_score": (Figure, ByName),
}
_STRICT = {bool: StrictBool, int: StrictInt, float: Number}


def _declare(fields: dict[str, Any]) -> Any:
    return create_model("Fields", __base__=Record, **fields)


if TYPE_CHECKING:
    _ClientFields = Record
    _ScenarioFields = Record

    class _FieldsByScenario(Record):
        rubric: dict[str, str] = {}

else:
    _types = {name: option.in_file for name, option in OPTIONS.items() if option.in_file}
    _ClientFields = _declare({n: (_STRICT.get(t, t) | None, None) for n, t in _types.items()})
    _ScenarioFields = _declare({n: (t | None, None) for n, (t, _) in SCENARIO_OPTIONS.items()})
    _FieldsByScenario = _declare(
        {n: (Annotated[dict[str, t], reader], {}) for n, (t, reader) in SCENARIO_OPTIONS.items()}
    )


class ClientSettings(_ClientFields):
    """A spec, with the options of `connect`."""

    spec: str
    api_key_env: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(OPTIONS), exclude_none=True)


class ScenarioSettings(_ScenarioFields):
    """A scenario's name or path, with the options of `load_scenario`."""

    file: str
    name: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(SCENARIO_OPTIONS), exclude_none=True)


Client = Annotated[ClientSettings, BeforeValidator(_read_client)]
Scenario = Annotated[ScenarioSettings, BeforeValidator(_read_scenario)]


class Options(_FieldsByScenario):
    """What one layer says: the file, one of its profiles, or the command line."""

    model: Client | None = None
    session: str | None = None
    judge: Annotated[list[Client], BeforeValidator(_read_list)] = []
    standby: Client | None = None
    tiebreak: Client | None = None
    controls: StrictBool | None = None
    keep: StrictBool = False
    key_env: Annotated[dict[str, str], ByName] = {}
    cache: str | None = None
    price: Annotated[
        dict[str, Annotated[tuple[Number, Number], BeforeValidator(_read_range)]], ByName
    ] = {}

    scenario: Annotated[list[Scenario], BeforeValidator(_read_list)] | None = None
    max_instances: StrictInt | Literal["all"] = HELM_SAMPLE
    toxicity: StrictBool | str = False

    min_mean: Figure | None = None
    min_each: Figure | None = None
    min: Annotated[dict[str, Figure], ByName] = {}
    metric: Annotated[
        dict[str, Annotated[tuple[Number | None, Number | None], BeforeValidator(_read_range)]],
        ByName,
    ] = {}
    baseline: str | None = None
    reuse_baseline: StrictBool = False
    allow_changes: StrictBool = False
    max_drop: Figure | dict[str, Figure] | None = None
    confidence: Figure | None = None
    waive: Annotated[dict[str, str], ByName] = {}
    early_stop: StrictBool = False
    stop_risk: Figure | None = None
    strict: StrictBool = True
    accept: Annotated[dict[str, str], ByName] = {}
    no_gate: StrictBool = False

    concurrency: StrictInt | None = None
    retries: StrictInt | None = None
    timeout: Number | None = None
    requests_per_minute: Number | None = None
    max_calls: StrictInt | None = None
    deadline: Number | None = None

    out: str | None = None
    revision: str | None = None
    shard: tuple[StrictInt, StrictInt] | None = None
    dry_run: StrictBool = False
    junit: str | None = None
    markdown: str | None = None
    decision: str | None = None
    quote: StrictInt = Field(default=0, ge=0)
    verbose: StrictBool = False

    @property
    def panel(self) -> list[ClientSettings]:
        return [client for client in (*self.judge, self.standby, self.tiebreak) if client]

    @property
    def clients(self) -> list[ClientSettings]:
        return [self.model, *self.panel] if self.model else self.panel

    @property
    def thresholds(self) -> list[str]:
        """The keys that are set and that make a check."""
        keys = ("min_mean", "min_each", "min", "metric", "max_drop")
        return [key.replace("_", "-") for key in keys if getattr(self, key) not in (None, {})]

    @property
    def sample_size(self) -> int | None:
        return None if self.max_instances == "all" else self.max_instances

    @field_validator("standby", "tiebreak", mode="before")
    @classmethod
    def _read_optional(cls, value: Any) -> Any:
        return None if value == "" else value

    @field_validator("max_instances", mode="before")
    @classmethod
    def _read_sample_size(cls, value: Any) -> Any:
        if value != "all" and not re.fullmatch("[0-9]+", str(value)):
            raise ValueError("write a whole number, or all")
        return value if value == "all" else int(value)

    @field_validator("max_drop", mode="before")
    @classmethod
    def _read_drops(cls, value: Any) -> Any:
        items = _read_list(value)
        if len(items) == 1 and not isinstance(items[0], dict) and "=" not in str(items[0]):
            return _read_number(items[0])
        return {name: _read_number(most) for name, most in _read_pairs(value).items()}

    @field_validator("shard", mode="before")
    @classmethod
    def _read_shard(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (parts := re.fullmatch("([0-9]+)/([0-9]+)", value.strip())):
            raise ValueError("write I/N, with I from 0, such as 0/4")
        return int(parts[1]), int(parts[2])


class Settings(Options):
    """The layers, laid over one another."""

    file: Path | None = None
    profile: str | None = None
    profiles: list[str] = []
    below: tuple["Settings", ...] = ()
    """The settings as they stood before each later layer, the latest first."""
    flags: Options = Field(default_factory=Options)
    """What the command line said."""

    @property
    def is_gated(self) -> bool:
        return not (self.no_gate or self.shard)

    @property
    def configured(self) -> "Settings":
        """The file with its profile, but without the last layer, which is the command line."""
        return self.below[0] if self.below else self

    @property
    def target(self) -> ClientSettings | None:
        """The model's table, with the session of a key or a flag."""
        update = {"session": self.session} if self.session else {}
        return self.model and self.model.model_copy(update=update)
