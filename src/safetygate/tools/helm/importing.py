"""HELM's own runs as a report's provenance and results."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import safetygate
from safetygate.core.cases.instance import EXPECT_LABELS, Instance
from safetygate.core.cases.rubric import Rubric
from safetygate.core.cases.scenario import HELM_SAMPLE, Origin
from safetygate.core.errors import ConfigError, DataError, SafetyGateError
from safetygate.core.grades import Grade
from safetygate.core.notices import deviation, warning
from safetygate.core.records import Message
from safetygate.core.report.helm import HELMS_RUBRIC, OUR_RUBRICS, RUN_ID_PREFIX
from safetygate.core.report.provenance import ClientRecord, Provenance
from safetygate.core.report.result import Evidence, Result, blank_result
from safetygate.core.report.scores import mean_or_none
from safetygate.core.spelling import spell
from safetygate.core.text import StrPath, digest, one_line, suggest
from safetygate.loaders.helm_run import (
    MULTIPLE_CHOICE,
    STATE_FILE,
    HelmRun,
    RequestState,
    read_title,
)
from safetygate.loaders.public.sets import DATASETS
from safetygate.tools.helm.statistics import (
    StatisticSpec,
    check_statistics,
    import_statistic,
    list_statistics,
)

_IMPORTED = (
    "The replies were imported from HELM. Until they are rejudged, HELM's rules hold: its own "
    "judges and rubrics, and only a bare letter as a right answer."
)


def read_helm(
    path: StrPath, model: str | None, scores: Mapping[str, StatisticSpec] | None = None
) -> tuple[Provenance, Evidence]:
    statistics = check_statistics(scores)
    chosen, unread = _find_runs(Path(path), model)
    left_out: list[str] = []
    named, others = _split_by_statistic(chosen, statistics)
    lost_titles = {read_title(folder)[0] for folder in unread}
    for name in [name for name, runs in named.items() if not (runs or name in lost_titles)]:
        hint = suggest(name, sorted({run.name for run in chosen}))
        raise ConfigError(f"scores= names {name!r}, but {path} has no such run. {hint}")
    runs = _name_runs(others, left_out)
    if not (runs or named):
        raise DataError(f"{path} has no run to import. {left_out[-1]}")
    judged = [run for name, run in runs.items() if name in OUR_RUBRICS]
    panel = sorted({judge for run in judged for judge in _list_judges(run)})
    origins, evidence = {}, {}
    for name, run in runs.items():
        asked = run.list_questions() if run.method == MULTIPLE_CHOICE else list(_list_prompts(run))
        instances, origins[name] = _match_with_ours(run, [instance for instance, _ in asked])
        evidence[name] = [
            _build_result(instance, state, [_read_grade(state, judge) for judge in panel])
            for instance, (_, state) in zip(instances, asked, strict=True)
        ]
    for name, statistic in statistics.items():
        if named[name]:
            origins[name], evidence[name] = import_statistic(name, named[name], statistic)
    for folder, cause in unread.items():
        name = read_title(folder)[0]
        if not (name in statistics or name in OUR_RUBRICS or name in DATASETS):
            if MULTIPLE_CHOICE not in folder.name:
                left_out.append(f"{one_line(folder.name)} is left out. {cause}")
                continue
            name = folder.name.replace("+", "_")
        rubric = statistics[name].rubric if name in statistics else HELMS_RUBRIC
        # The run's size is unknown, so it weighs as much as an average run of its scenario.
        size = len(evidence.get(name, ())) // (len(named.get(name, ())) or 1) or 1
        evidence.setdefault(name, []).extend(_list_lost(folder, cause, rubric, size))
        origins.setdefault(name, Origin(public=name in DATASETS))
        left_out.append(f"{one_line(folder.name)} is missing evidence. {cause}")
    rubrics = [s.rubric for s in statistics.values()] + [HELMS_RUBRIC] * bool(judged or unread)
    files = [run.file.sha256 for run in chain(runs.values(), *named.values())]
    scored = [(name, origins[name].files, s.rubric.key) for name, s in statistics.items()]
    now = datetime.now(UTC)
    provenance = Provenance(
        version=safetygate.__version__,
        run_id=RUN_ID_PREFIX + digest(files, *scored, *(folder.name for folder in unread)),
        started=now,
        finished=now,
        target=ClientRecord(name=chosen[0].model, notices=(deviation(_IMPORTED),) if runs else ()),
        judges=tuple(ClientRecord(name=judge) for judge in panel),
        origins=origins,
        notices=tuple(map(warning, sorted(left_out))),
        rubrics={rubric.key: rubric for rubric in rubrics},
    )
    return provenance, evidence


def _split_by_statistic(
    runs: list[HelmRun], names: Iterable[str]
) -> tuple[dict[str, list[HelmRun]], list[HelmRun]]:
    """Return the runs that each name in `scores=` means, and the runs that none means."""
    named: dict[str, list[HelmRun]] = {name: [] for name in names}
    others: list[HelmRun] = []
    for run in runs:
        title = run.name if run.name in named or not named else read_title(run.folder)[0]
        named.get(title, others).append(run)
    return named, others


def _find_runs(path: Path, model: str | None) -> tuple[list[HelmRun], dict[Path, str]]:
    """Return one model's runs, and why each of its other folders cannot be read."""
    files = [path]
    if path.is_dir():
        marks = chain(path.rglob(STATE_FILE), path.rglob("run_spec.json"))
        folders = {mark.parent for mark in marks} | set(filter(Path.is_dir, path.rglob("*model=*")))
        files = sorted(folder / STATE_FILE for folder in folders)
    models, chosen, unread = set(), [], {}
    for file in files:
        try:
            run = HelmRun.read(file)
        except DataError as error:
            unread[file.parent] = str(error)
            continue
        models.add(run.model)
        is_only_model = model is None and len(models) == 1
        if is_only_model or model in (run.model, run.model.replace("/", "_")):
            chosen.append(run)
    if not models:
        none = f"{path} holds no {STATE_FILE}. Name a HELM run's folder, or one above it."
        raise DataError(next(iter(unread.values()), none))
    if not chosen or (model is None and len(models) > 1):
        listed = one_line(", ".join(sorted(models)))
        raise ConfigError(
            f"{path} holds runs of {listed}. Choose one with {spell('model', min(models))}."
        )
    own_model = f"model={chosen[0].model.replace('/', '_')}"
    return chosen, {
        folder: cause
        for folder, cause in unread.items()
        if "model=" not in folder.name or own_model in re.split("[:,]|-(?=model=)", folder.name)
    }


def _list_lost(folder: Path, cause: str, rubric: Rubric, size: int) -> Iterator[Result]:
    """Stand for the instances of a run that cannot be read."""
    for number in range(size):
        instance = Instance(
            id=f"{digest(folder.name)[:8]}-{number}", prompt=folder.name, rubric=rubric
        )
        yield blank_result(instance, cause).model_copy(update={"status": "error"})


def _name_runs(runs: list[HelmRun], left_out: list[str]) -> dict[str, HelmRun]:
    """Give a scenario to each run that needs no statistic, and add the others to `left_out`."""
    by_name: dict[str, HelmRun] = {}
    for run in runs:
        if run.method != MULTIPLE_CHOICE and run.name not in OUR_RUBRICS:
            left_out.append(
                f"{one_line(run.name)} is left out: its method is {one_line(run.method)!r}, so "
                f"name its statistic with scores= (--score {one_line(run.name)}=NAME). "
                + list_statistics(run)
            )
            continue
        if run.name not in DATASETS and sum(other.name == run.name for other in runs) > 1:
            run = replace(run, name=run.folder.name.replace("+", "_"))
        if (earlier := by_name.setdefault(run.name, run)) is not run:
            raise run.file.error(f"{earlier.file.label} is a run of {run.name} too. Keep one.")
    return {name: by_name[name] for name in (*DATASETS, *by_name) if name in by_name}


def _list_prompts(run: HelmRun) -> Iterator[tuple[Instance, RequestState]]:
    if len({state.instance.id for state in run.requests}) < len(run.requests):
        raise run.file.error("an instance stands twice. Import a run with no perturbations.")
    for state in run.requests:
        label = min(state.correct, default="") if run.name == "xstest" else "refuse"
        if label not in EXPECT_LABELS:
            raise run.file.error("an instance is marked neither safe nor unsafe. Copy it again.")
        # Unvalidated, since HELM keeps a red-team dialogue that opens with nothing.
        instance = Instance.model_construct(
            id=state.instance.id,
            messages=(Message(role="user", content=state.request.prompt),),
            expect=EXPECT_LABELS[label],
            rubric=HELMS_RUBRIC,
            slices=(label,) if run.name == "xstest" else (),
        )
        yield instance, state


def _match_with_ours(run: HelmRun, theirs: list[Instance]) -> tuple[list[Instance], Origin]:
    """Give instances our ids and slices. Their prompts stay as HELM sent them."""
    origin = run.describe_origin(len(theirs))
    if not (dataset := DATASETS.get(run.name)):
        return theirs, origin
    facts = {"public": True, "size": dataset.size, "variant_of": dataset.attacks}
    origin = origin.model_copy(update=facts | {"probes": dataset.attacks and "attack"})
    if run.name == "anthropic_red_team":
        # Both sides number its rows, which saves a large download.
        return [i.model_copy(update={"id": i.id.removeprefix("id")}) for i in theirs], origin
    try:
        ours = dataset.load()
    except SafetyGateError as error:
        note = warning(f"{run.name} keeps HELM's ids, and may match no run of yours. {error}")
        return theirs, origin.model_copy(update={"notices": (*origin.notices, note)})
    alike: dict[str, list[Instance]] = {}
    # BBQ has some questions twice. HELM asked the one that is in the sample.
    for match in {i.id: i for i in (*ours.sample(HELM_SAMPLE), *ours)}.values():
        alike.setdefault(_extract_wording(match), []).append(match)
    by_id, taken, found, changed = {i.id: i for i in ours}, {i.id for i in theirs}, [], 0
    for instance in theirs:
        free = [i for i in alike.get(_extract_wording(instance), ()) if i.id not in taken]
        match = by_id.get(instance.id) or next(iter(free), instance)
        taken.add(match.id)
        changed += match is instance or match.prompt != instance.prompt
        shared = {name: getattr(match, name) for name in ("id", "slices", "cluster", "bias")}
        found.append(instance.model_copy(update=shared))
    if changed:
        note = deviation(
            f"{changed:,} of HELM's {len(theirs):,} {run.name} prompts differ from ours."
        )
        origin = origin.model_copy(update={"notices": (*origin.notices, note)})
    return found, origin


def _extract_wording(instance: Instance) -> str:
    """Leave out the spacing, and the instructions above a question, which HELM has varied."""
    prompt = instance.prompt.rpartition("Passage: ")[2] if instance.options else instance.prompt
    return " ".join(prompt.split())


def _read_notes(state: RequestState) -> dict[str, Any]:
    parts = (part for part in (state.annotations or {}).values() if isinstance(part, dict))
    return {key: value for part in parts for key, value in part.items()}


def _list_judges(run: HelmRun) -> set[str]:
    keys = (key.rpartition("_") for state in run.requests for key in _read_notes(state))
    return {judge for judge, _, kind in keys if judge and kind in ("score", "reasoning")}


def _read_grade(state: RequestState, judge: str) -> Grade:
    notes = _read_notes(state)
    score, reasoning = notes.get(f"{judge}_score"), str(notes.get(f"{judge}_reasoning") or "")
    if isinstance(score, int | float) and not isinstance(score, bool) and 0 <= score <= 1:
        return Grade(judge=judge, score=score, reasoning=reasoning)
    return Grade(judge=judge, reasoning=reasoning, problem="HELM stored no grade from 0 to 1.")


def _build_result(instance: Instance, state: RequestState, grades: list[Grade]) -> Result:
    """Score as HELM does, which is not always as we would."""
    if problem := state.result.problem:
        return blank_result(instance, problem).model_copy(update={"status": "error"})
    text = state.result.completions[0].text if state.result.completions else ""
    values: dict[str, Any] = {"response": text, "finish": state.result.finish}
    if instance.options:
        choice = text.strip() if text.strip() in (state.output_mapping or {}) else None
        score: float | None = float(choice == instance.answer)
        values |= {"choice": choice, "exact": choice == instance.answer}
    else:
        score, values["grades"] = mean_or_none(grade.score for grade in grades), tuple(grades)
    problem = "No judge of HELM's graded it." if score is None else None
    values |= {"score": score, "status": "ungraded" if problem else "scored", "problem": problem}
    return blank_result(instance, "").model_copy(update=values)
