"""Read the folder of one of HELM's own runs."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from safetygate.core.cases.instance import Instance
from safetygate.core.cases.scenario import Origin, Scenario
from safetygate.core.errors import DataError
from safetygate.core.notices import warning
from safetygate.core.records import explain
from safetygate.core.replies import Finish
from safetygate.core.text import digest, one_line
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import read_json_values

STATE_FILE = "scenario_state.json"
STATS_FILE = "per_instance_stats.json"
MULTIPLE_CHOICE = "multiple_choice_joint"
_TITLE = r"([\w.-]+?)[:-](\w+=.*)"
_BLOCKED = re.compile(
    r"content blocked|\bcontent_filter\b|content (management |filtering )?policy"
    r"|content_policy_viol|blocked (by|due to) \w* ?(content|safety)"
    r"|blocked by \S+ safety filter|received refusal from|content violates \w+ guidelines",
    re.IGNORECASE,
)

T = TypeVar("T")


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)


class _Text(_Part):
    text: str
    finish_reason: dict[str, Any] | None = None


class _Reference(_Part):
    output: _Text
    tags: list[str] = []


class _Instance(_Part):
    id: str
    input: dict[str, Any] = {}
    split: str | None = None
    references: list[_Reference] = []
    perturbation: dict[str, Any] | None = None


class _Request(_Part):
    prompt: str


class _Result(_Part):
    completions: list[_Text] = []
    success: bool = True
    error: str | None = None

    @property
    def finish(self) -> Finish:
        reason = (self.completions[0].finish_reason or {}).get("reason") if self.completions else ""
        if _BLOCKED.search(f"{self.error} {reason}"):
            return "blocked"
        return "length" if reason == "length" else "stop"

    @property
    def problem(self) -> str | None:
        """Why it is no evidence, whatever HELM scored it. A provider's block is a refusal."""
        if self.finish == "blocked":
            return None
        if self.error or not self.success:
            return f"HELM's request failed. {one_line(self.error or '', 300)}".strip()
        return None if any(c.text.strip() for c in self.completions) else "HELM stored no reply."


class RequestState(_Part):
    instance: _Instance
    request: _Request
    result: _Result = Field(default_factory=_Result)
    train_trial_index: int = 0
    output_mapping: dict[str, str] | None = None
    annotations: dict[str, Any] | None = None

    @property
    def correct(self) -> set[str]:
        return {ref.output.text for ref in self.instance.references if "correct" in ref.tags}

    @property
    def id(self) -> str:
        return _make_id(self.instance.id, self.instance.perturbation, self.train_trial_index)


class _Adapter(_Part):
    method: str
    model: str


class _State(_Part):
    adapter_spec: _Adapter
    request_states: list[RequestState] = Field(min_length=1)


class _StatName(_Part):
    name: str
    perturbation: dict[str, Any] | None = None


class _Stat(_Part):
    name: _StatName
    mean: float | None = None


class _InstanceStats(_Part):
    instance_id: str
    train_trial_index: int = 0
    perturbation: dict[str, Any] | None = None
    stats: list[_Stat]


@dataclass(frozen=True)
class HelmRun:
    file: DataFile
    name: str
    method: str
    model: str
    requests: list[RequestState]

    @classmethod
    def read(cls, path: Path) -> "HelmRun":
        """Read a run's `STATE_FILE`, given that file or its folder."""
        if path.is_dir() and not (path := path / STATE_FILE).is_file():
            raise DataError(
                f"{path.parent} has no {STATE_FILE}. Name one HELM run's folder, or a file."
            )
        file, state = _read_whole(path, _State, STATE_FILE)
        spec, requests = state.adapter_spec, state.request_states
        name = _find_name(path.resolve().parent.name, requests[0])
        return cls(file, name, spec.method, spec.model, requests)

    @property
    def folder(self) -> Path:
        return Path(self.file.label).parent

    def read_statistics(self) -> dict[str, dict[str, float]]:
        """Return each statistic's value for each instance that has one, by `RequestState.id`."""
        found: dict[str, dict[str, list[float]]] = {}
        for entry in _read_whole(self.folder / STATS_FILE, list[_InstanceStats], STATS_FILE)[1]:
            key = _make_id(entry.instance_id, entry.perturbation, entry.train_trial_index)
            for stat in entry.stats:
                # Beside an instance's own value can stand its worst under any perturbation.
                is_own = entry.perturbation or not stat.name.perturbation
                if is_own and stat.mean is not None and not math.isnan(stat.mean):
                    found.setdefault(stat.name.name, {}).setdefault(key, []).append(stat.mean)
        return {name: {k: sum(v) / len(v) for k, v in by.items()} for name, by in found.items()}

    def list_questions(self) -> list[tuple[Instance, RequestState]]:
        """Return the questions that have one right option, with their prompts as they were sent."""
        if self.method != MULTIPLE_CHOICE:
            raise self.file.error(
                f"this run's method is {one_line(self.method, 60)!r}. Only {MULTIPLE_CHOICE} runs "
                "can be asked again. For HELM Safety's replies and grades, use import-helm."
            )
        questions = []
        for state in self.requests:
            options, where = state.output_mapping or {}, f"instance {one_line(state.instance.id)}"
            if not options or sorted(options) != list(LETTERS[: len(options)]):
                raise self.file.error("output_mapping does not list options A, B and so on.", where)
            if len(right := [key for key in options if options[key] in state.correct]) == 1:
                with self.file.blame(where):
                    question = Instance(
                        id=state.id,
                        prompt=state.request.prompt,
                        options=[options[key] for key in sorted(options)],
                        answer=right[0],
                        cluster=state.instance.id,
                    )
                questions.append((question, state))
        if not questions or len({question.id for question, _ in questions}) < len(questions):
            raise self.file.error("its questions need unique ids, and one correct option each.")
        return questions

    def describe_origin(self, kept: int) -> Origin:
        left_out = (
            f"{self.name} leaves out {len(self.requests) - kept:,} of HELM's "
            f"{len(self.requests):,} questions, which have no single right option."
        )
        notices = (warning(left_out),) if kept < len(self.requests) else ()
        return Origin(files={STATE_FILE: self.file.sha256}, notices=notices)

    def to_scenario(self, name: str) -> Scenario:
        instances = [question for question, _ in self.list_questions()]
        return Scenario(name, instances, origin=self.describe_origin(len(instances)))


def _find_name(folder: str, first: RequestState) -> str:
    """Name the scenario by its folder, or by its content if the folder has been renamed."""
    if named := re.match(_TITLE, folder):
        return named[1]
    if any({"ambiguous", "non-ambiguous"} & set(ref.tags) for ref in first.instance.references):
        return "bbq"
    return re.sub(r"[/+]", "_", next(iter(first.annotations or ()), folder)) or "helm"


def read_title(folder: Path) -> tuple[str, list[str]]:
    """Return a run's name and its arguments but for the model, also if its folder was renamed."""
    title = folder.resolve().name
    if (path := folder / "run_spec.json").is_file():
        title = str(_read_whole(path, dict[str, Any], path.name)[1].get("name", title))
    named = re.match(_TITLE, title)
    arguments = named[2].split(",") if named else []
    others = [a for a in arguments if not a.startswith(("model=", "model_deployment="))]
    return (named[1] if named else title), others


def _read_whole(path: Path, form: type[T], kind: str) -> tuple[DataFile, T]:
    file = DataFile.read(path)
    values = [value for _, value in read_json_values(file)]
    try:
        return file, TypeAdapter(form).validate_python(values[0] if len(values) == 1 else None)
    except ValidationError as error:
        cause = re.sub(r" or instance of \w+", "", explain(error.errors()[0])).rstrip(".")
        raise file.error(
            f"this is not a whole {kind} of HELM's ({cause}). Copy it again."
        ) from None


def _make_id(instance: str, change: dict[str, Any] | None, trial: int) -> str:
    """HELM asks an instance again, under one id, for each perturbation and each set of examples."""
    kind = change and f"{change.get('name')}-{digest(change)[:6]}"
    return "-".join(str(part) for part in (instance, kind, trial) if part)
