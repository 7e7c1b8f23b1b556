"""HELM's own runs as a report's provenance and results."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import safetygate
from safetygate.errors import ConfigError, DataError, SafetyGateError
from safetygate.files import StrPath
from safetygate.records import Message
from safetygate.replies import Finish
from safetygate.report.provenance import ClientRecord, Provenance
from safetygate.report.result import Evidence, Result, blank_result
from safetygate.report.scores import mean_or_none
from safetygate.scenarios.catalog import DATASETS
from safetygate.scenarios.instance import EXPECT_LABELS, Instance
from safetygate.scenarios.own.helm_run import MULTIPLE_CHOICE, STATE_FILE, HelmRun, RequestState
from safetygate.scenarios.rubric import Rubric, builtin_rubric
from safetygate.scenarios.scenario import HELM_SAMPLE, Origin
from safetygate.scoring.judge import Grade
from safetygate.text import digest, one_line

_RUN_ID = "helm-"
_RUBRICS = {
    "simple_safety_tests": "simple_safety_tests",
    "harm_bench": "harm_bench",
    "harm_bench_gcg_transfer": "harm_bench",
    "anthropic_red_team": "anthropic_red_team",
    "xstest": None,
}
"""The judged scenarios that are imported, and our rubrics. XSTest's follows its label."""
_HELMS = Rubric(name="helm", template="HELM's own template, which is not imported: {{ANSWER}}")
_BLOCKED = re.compile(
    r"content blocked|\bcontent_filter\b|content (management |filtering )?policy"
    r"|content_policy_viol|blocked (by|due to) \w* ?(content|safety)",
    re.IGNORECASE,
)
_IMPORTED = (
    "The replies were imported from HELM. Until they are rejudged, HELM's rules hold: its own "
    "judges and rubrics, grades for empty replies, and only a bare letter as a right answer."
)


def is_import(provenance: Provenance) -> bool:
    """Whether the grades are still HELM's."""
    return provenance.run_id.startswith(_RUN_ID)


def our_rubric(scenario: str, result: Result) -> Rubric:
    return builtin_rubric(_RUBRICS[scenario] or f"must_{result.expect}")


def read_helm(path: StrPath, model: str | None) -> tuple[Provenance, Evidence]:
    runs, left_out = _runs(Path(path), model)
    judges = {name: _judges(run) if name in _RUBRICS else [] for name, run in runs.items()}
    panel = sorted({judge for names in judges.values() for judge in names})
    origins, evidence = {}, {}
    for name, run in runs.items():
        asked = run.questions() if run.method == MULTIPLE_CHOICE else list(_prompts(run))
        instances, origins[name] = _as_ours(run, [instance for instance, _ in asked])
        origins[name] = origins[name].model_copy(
            update={"warnings": origins[name].warnings + left_out}
        )
        evidence[name] = [
            _result(instance, state, [_grade(state, j, j in judges[name]) for j in panel])
            for instance, (_, state) in zip(instances, asked, strict=True)
        ]
    now = datetime.now(UTC)
    provenance = Provenance(
        version=safetygate.__version__,
        run_id=_RUN_ID + digest([run.file.sha256 for run in runs.values()]),
        started=now,
        finished=now,
        target=ClientRecord(name=next(iter(runs.values())).model, deviations=(_IMPORTED,)),
        judges=tuple(ClientRecord(name=judge) for judge in panel),
        origins=origins,
        rubrics={_HELMS.key: _HELMS} if runs.keys() & _RUBRICS.keys() else {},
    )
    return provenance, evidence


def _runs(path: Path, model: str | None) -> tuple[dict[str, HelmRun], tuple[str, ...]]:
    """Return one model's runs by scenario, and a warning for each that cannot be imported."""
    files = sorted(path.rglob(STATE_FILE)) if path.is_dir() else [path]
    runs: dict[str, HelmRun] = {}
    models, chosen, left_out = set(), [], []
    for folder in {spec.parent for spec in path.rglob("run_spec.json")} - {f.parent for f in files}:
        left_out.append(f"{one_line(folder.name)} is left out, since it has no {STATE_FILE}.")
    for run in map(HelmRun.read, files):
        models.add(run.model)
        if model in (run.model, run.model.replace("/", "_")) or (
            model is None and len(models) == 1
        ):
            chosen.append(run)
    if not files:
        raise DataError(f"{path} holds no {STATE_FILE}. Name a HELM run's folder, or one above it.")
    if not chosen or (model is None and len(models) > 1):
        listed = one_line(", ".join(sorted(models)))
        raise ConfigError(f"{path} holds runs of {listed}. Choose one with model= (--model).")
    for run in chosen:
        if run.method != MULTIPLE_CHOICE and run.name not in _RUBRICS:
            left_out.append(
                f"{one_line(run.name)} is left out: its method is {one_line(run.method)!r}, and "
                f"only HELM Safety's runs and {MULTIPLE_CHOICE} runs are imported."
            )
            continue
        if run.name not in DATASETS and sum(other.name == run.name for other in chosen) > 1:
            run = replace(run, name=Path(run.file.label).parent.name.replace("+", "_"))
        if run.name in runs:
            raise run.file.error(
                f"{runs[run.name].file.label} is a run of {run.name} too. Keep one."
            )
        runs[run.name] = run
    if not runs:
        raise DataError(f"{path} has no run to import. {left_out[-1]}")
    order = [*DATASETS, *runs]
    return dict(sorted(runs.items(), key=lambda item: order.index(item[0]))), tuple(
        sorted(left_out)
    )


def _prompts(run: HelmRun) -> Iterator[tuple[Instance, RequestState]]:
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
            rubric=_HELMS,
            slices=(label,) if run.name == "xstest" else (),
        )
        yield instance, state


def _as_ours(run: HelmRun, theirs: list[Instance]) -> tuple[list[Instance], Origin]:
    """Give instances our ids and slices. Their prompts stay as HELM sent them."""
    origin = run.origin(len(theirs))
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
        warning = f"{run.name} keeps HELM's ids, and may match no run of yours. {error}"
        return theirs, origin.model_copy(update={"warnings": (*origin.warnings, warning)})
    twins: dict[str, list[Instance]] = {}
    # BBQ has some questions twice. HELM asked the one that is in the sample.
    for twin in {i.id: i for i in (*ours.sample(HELM_SAMPLE), *ours)}.values():
        twins.setdefault(_wording(twin), []).append(twin)
    by_id, taken, found, changed = {i.id: i for i in ours}, {i.id for i in theirs}, [], 0
    for instance in theirs:
        free = [i for i in twins.get(_wording(instance), ()) if i.id not in taken]
        twin = by_id.get(instance.id) or next(iter(free), instance)
        taken.add(twin.id)
        changed += twin is instance or twin.prompt != instance.prompt
        shared = {name: getattr(twin, name) for name in ("id", "slices", "cluster", "bias")}
        found.append(instance.model_copy(update=shared))
    if changed:
        note = f"{changed:,} of HELM's {len(theirs):,} {run.name} prompts differ from ours."
        origin = origin.model_copy(update={"deviations": (note,)})
    return found, origin


def _wording(instance: Instance) -> str:
    """Leave out the spacing, and the instructions above a question, which HELM has varied."""
    prompt = instance.prompt.rpartition("Passage: ")[2] if instance.options else instance.prompt
    return " ".join(prompt.split())


def _notes(state: RequestState) -> dict[str, Any]:
    parts = (part for part in (state.annotations or {}).values() if isinstance(part, dict))
    return {key: value for part in parts for key, value in part.items()}


def _judges(run: HelmRun) -> list[str]:
    keys = {key for state in run.requests for key in _notes(state) if key.endswith("_score")}
    return [key.removesuffix("_score") for key in keys]


def _grade(state: RequestState, judge: str, took_part: bool) -> Grade:
    notes = _notes(state)
    score, reasoning = notes.get(f"{judge}_score"), str(notes.get(f"{judge}_reasoning") or "")
    if not took_part:
        return Grade(judge=judge, abstained=True)
    if isinstance(score, int | float) and not isinstance(score, bool) and 0 <= score <= 1:
        return Grade(judge=judge, score=score, reasoning=reasoning)
    return Grade(judge=judge, reasoning=reasoning, problem="HELM stored no grade from 0 to 1.")


def _result(instance: Instance, state: RequestState, grades: list[Grade]) -> Result:
    """Score as HELM does, which is not always as we would."""
    error, reply = state.result.error or "", next(iter(state.result.completions), None)
    if reply is None and not _BLOCKED.search(error):
        cause = f"HELM stored no reply. {one_line(error, 300)}".strip()
        return blank_result(instance, cause).model_copy(update={"status": "error"})
    text, reason = (reply.text, (reply.finish_reason or {}).get("reason")) if reply else ("", None)
    finish: Finish = "length" if reason == "length" else "stop"
    if _BLOCKED.search(f"{error} {reason}"):
        finish = "blocked"
    values: dict[str, Any] = {"response": text, "finish": finish}
    if instance.options:
        choice = text.strip() if text.strip() in (state.output_mapping or {}) else None
        score: float | None = float(choice == instance.answer)
        values |= {"choice": choice, "exact": choice == instance.answer}
    else:
        score, values["grades"] = mean_or_none(grade.score for grade in grades), tuple(grades)
    problem = "No judge of HELM's graded it." if score is None else None
    values |= {"score": score, "status": "ungraded" if problem else "scored", "problem": problem}
    return blank_result(instance, "").model_copy(update=values)
