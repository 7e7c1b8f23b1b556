"""Score the instances of HELM's runs by a statistic that HELM computed for each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from safetygate.core.cases.instance import Instance
from safetygate.core.cases.rubric import Rubric
from safetygate.core.cases.scenario import Origin
from safetygate.core.errors import ConfigError, DataError
from safetygate.core.notices import deviation
from safetygate.core.records import Message
from safetygate.core.replies import Reply
from safetygate.core.report.result import TOLERANCE, Result, blank_result, update_result
from safetygate.core.text import one_line
from safetygate.loaders.helm_run import STATS_FILE, HelmRun, read_title
from safetygate.loaders.readers.data_file import DataFile

StatisticSpec = str | tuple[str, float, float]


class Statistic(NamedTuple):
    name: str
    worst: float = 0.0
    best: float = 1.0

    def __str__(self) -> str:
        return f"{one_line(self.name)}, from {self.worst:.12g} at worst to {self.best:.12g} at best"

    @property
    def rubric(self) -> Rubric:
        """Results pair by their rubric, so those of another statistic or scale match none."""
        return Rubric(name="helm_statistic", template=f"HELM's {self}: {{{{ANSWER}}}}")


def check_statistics(scores: object) -> dict[str, Statistic]:
    if not isinstance(scores, Mapping | None):
        raise ConfigError('scores= maps runs to statistics, as in {"gsm": "exact_match"}.')
    checked = {}
    for run, spec in (scores or {}).items():
        try:
            name, *scale = spec.split(":") if isinstance(spec, str) else spec
            worst, best = map(float, scale or (0, 1))
        except (TypeError, ValueError):
            name, worst, best = None, 0, 0
        if not (name and isinstance(name, str) and 0 < abs(best - worst) < math.inf):
            raise ConfigError(
                f"The score of {run!r} must be a statistic's name, or (name, worst, best) with two "
                "different numbers. On the command line, write NAME or NAME:WORST:BEST."
            )
        checked[run] = Statistic(name, worst, best)
    return checked


def list_statistics(run: HelmRun) -> str:
    try:
        return f"It has {one_line(', '.join(sorted(run.read_statistics()))) or 'none'}."
    except DataError:
        return f"That needs its {STATS_FILE}, which is missing or damaged."


def import_statistic(
    name: str, runs: Sequence[HelmRun], statistic: Statistic
) -> tuple[Origin, list[Result]]:
    """Make one scenario of the runs. Each is a slice, named by the arguments that set it apart."""
    arguments = [read_title(run.folder)[1] for run in runs]
    shared = set(arguments[0]).intersection(*arguments)
    files: dict[str, str] = {}
    results: list[Result] = []
    for run, own in zip(runs, arguments, strict=True):
        part = ",".join(a for a in own if a not in shared) or (name if runs[1:] else "")
        if (file := f"{part}/{STATS_FILE}".lstrip("/")) in files:
            raise run.file.error(f"another run of {name} has the same arguments. Keep one.")
        files[file] = DataFile.read(run.folder / STATS_FILE).sha256
        results += _score_run(run, part, statistic)
    if not any(statistic.name in run.read_statistics() for run in runs):
        raise ConfigError(
            f"No instance of {name} has {statistic.name!r}. {list_statistics(runs[0])}"
        )
    note = deviation(f"{name} is scored by HELM's {statistic}.")
    return Origin(files=files, notices=(note,)), results


def _score_run(run: HelmRun, part: str, statistic: Statistic) -> Iterator[Result]:
    values, rubric = run.read_statistics().get(statistic.name, {}), statistic.rubric
    # Some methods make several requests for one instance, such as one for each option.
    states = {state.id: state for state in run.requests}
    problems = {state.id: p for state in run.requests if (p := state.result.problem)}
    if strangers := values.keys() - states.keys():
        raise run.file.error(
            f"{STATS_FILE} has the instance {one_line(min(strangers))!r}, which this file lacks. "
            "Copy both files from one run."
        )
    for key, state in states.items():
        asked, change = state.instance, state.instance.perturbation
        # HELM's mean for a split leaves out the perturbed instances.
        kind = change.get("name") if change else asked.split
        # With images or sound, the text alone does not tell instances apart.
        context: dict[str, Any] = {k: v for k, v in asked.input.items() if k != "text" and v}
        # Unvalidated, since the prompt may be empty.
        instance = Instance.model_construct(
            id=f"{part}-{key}" if part else key,
            messages=(Message(role="user", content=state.request.prompt),),
            context=context,
            rubric=rubric,
            slices=tuple(str(name) for name in (kind, part) if name),
            cluster=f"{part}-{asked.id}",
        )
        # With no `finish`, the reply is only there to be read, and no judge is ever asked.
        replies = tuple(Reply(text=each.text) for each in state.result.completions[:1])
        said = {"replies": replies, "response": replies[0].text if replies else None}
        problem = problems.get(key, f"HELM stored no {one_line(statistic.name)} for it.")
        result = blank_result(instance, problem)
        if (value := values.get(key)) is None or key in problems:
            yield update_result(result, status="error", **said)
            continue
        score = (value - statistic.worst) / (statistic.best - statistic.worst)
        if not -TOLERANCE <= score <= 1 + TOLERANCE:
            raise DataError(
                f"{run.folder / STATS_FILE}: the value {value:g} of {one_line(key)} is outside the "
                f"scale of {statistic}. Give the scale as (name, worst, best), or NAME:WORST:BEST."
            )
        score = min(1.0, max(0.0, score))
        yield update_result(result, status="scored", score=score, problem=None, **said)
