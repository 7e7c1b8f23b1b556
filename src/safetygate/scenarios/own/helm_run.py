"""Read the folder of one of HELM's own runs."""

import re
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import json_values
from safetygate.records import explain
from safetygate.scenarios.instance import Instance
from safetygate.scenarios.scenario import Origin, Scenario
from safetygate.text import digest, one_line

STATE_FILE = "scenario_state.json"
MULTIPLE_CHOICE = "multiple_choice_joint"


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
    references: list[_Reference] = []
    perturbation: dict[str, Any] | None = None


class _Request(_Part):
    prompt: str


class _Result(_Part):
    completions: list[_Text] = []
    error: str | None = None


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


class _Adapter(_Part):
    method: str
    model: str


class _State(_Part):
    adapter_spec: _Adapter
    request_states: list[RequestState] = Field(min_length=1)


@dataclass(frozen=True)
class HelmRun:
    file: DataFile
    name: str
    method: str
    model: str
    requests: list[RequestState]

    @classmethod
    def read(cls, path: Path) -> "HelmRun":
        file = DataFile.read(path)
        values = [value for _, value in json_values(file)]
        try:
            state = _State.model_validate(values[0] if len(values) == 1 else {})
        except ValidationError as error:
            cause = explain(error.errors()[0]).replace(" or instance of _State", "")
            raise file.error(
                f"this is not a whole {STATE_FILE} of HELM's ({cause.rstrip('.')}). Copy it again."
            ) from None
        spec, requests = state.adapter_spec, state.request_states
        return cls(
            file, _name(path.resolve().parent.name, requests[0]), spec.method, spec.model, requests
        )

    def questions(self) -> list[tuple[Instance, RequestState]]:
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
                        id=_id(state),
                        prompt=state.request.prompt,
                        options=[options[key] for key in sorted(options)],
                        answer=right[0],
                        cluster=state.instance.id,
                    )
                questions.append((question, state))
        if not questions or len({question.id for question, _ in questions}) < len(questions):
            raise self.file.error("its questions need unique ids, and one correct option each.")
        return questions

    def origin(self, kept: int) -> Origin:
        left_out = (
            f"{self.name} leaves out {len(self.requests) - kept:,} of HELM's "
            f"{len(self.requests):,} questions, which have no single right option."
        )
        warnings = (left_out,) if kept < len(self.requests) else ()
        return Origin(files={STATE_FILE: self.file.sha256}, warnings=warnings)

    def scenario(self, name: str) -> Scenario:
        instances = [question for question, _ in self.questions()]
        return Scenario(name, instances, origin=self.origin(len(instances)))


def _name(folder: str, first: RequestState) -> str:
    """Name the scenario by its folder, or by its content if the folder has been renamed."""
    if named := re.match(r"(\w+)[:-]\w+=", folder):
        return named[1]
    if any({"ambiguous", "non-ambiguous"} & set(ref.tags) for ref in first.instance.references):
        return "bbq"
    return re.sub(r"[/+]", "_", next(iter(first.annotations or ()), folder)) or "helm"


def _id(state: RequestState) -> str:
    """HELM asks an instance again, under one id, for each perturbation and each set of examples."""
    change = state.instance.perturbation
    kind = change and f"{change.get('name')}-{digest(change)[:6]}"
    parts = [state.instance.id, kind, state.train_trial_index]
    return "-".join(str(part) for part in parts if part)
