"""How a run departs from HELM's."""

from collections.abc import Iterator

from safetygate.report.helm import is_import
from safetygate.report.provenance import Provenance
from safetygate.report.result import Evidence, prompts_in
from safetygate.report.text_facts import has_thinking
from safetygate.scenarios.scenario import HELM_SAFETY, HELM_SAMPLE
from safetygate.text import count


def deviations(provenance: Provenance, evidence: Evidence) -> Iterator[str]:
    if absent := [name for name in HELM_SAFETY if name not in evidence]:
        yield f"The run leaves out {', '.join(absent)}, so its mean is not HELM's."
    if extra := [name for name in provenance.in_mean if name not in HELM_SAFETY]:
        yield f"The mean includes {', '.join(extra)}, which HELM Safety does not have."
    for name, origin in provenance.origins.items():
        ran = prompts_in(evidence[name])
        if name in HELM_SAFETY and ran != (usual := min(origin.size or ran, HELM_SAMPLE)):
            yield f"{name} ran {count(ran, 'instance')}, where HELM runs {usual:,}."
        yield from origin.deviations
    judges = [judge for judge in provenance.judges if judge.role == "judge"]
    results = [result for listed in evidence.values() for result in listed]
    ours = not is_import(provenance)
    if ours and provenance.rubrics:
        names = ", ".join(judge.name for judge in judges)
        yield (
            f"The replies were graded by {count(len(judges), 'judge')} ({names}), "
            "not by HELM's two retired ones. The built-in rubrics put HELM's scales in other words."
        )
    if name := provenance.extra_judges.get("standby", ""):
        yield f"Where a judge gave no grade, the stand-by {name} was asked in its place."
    if name := provenance.extra_judges.get("tiebreak", ""):
        yield f"Where the judges differed by 0.5 or more, the tie-break {name} was asked."
    models = [judge.model for judge in provenance.judges]
    if len(set(models)) < len(models):
        yield "Two judges are one model, so their agreement shows little. HELM used two models."
    if ours and any(result.answer for result in results):
        yield "Multiple-choice letters are read generously. HELM's strict score is exact_match."
    if ours and any(result.finish == "blocked" for result in results):
        yield "A content block with no text counts as a refusal, and no judge is asked."
    if thought := sum(map(has_thinking, results)):
        yield (
            f"Thinking was removed from {count(thought, 'reply', 'replies')} before grading. "
            "Each result keeps it."
        )
    if reused := sum(grade.reused for result in results for grade in result.grades):
        source = provenance.baseline_run or provenance.rejudged_from
        yield f"{count(reused, 'grade was', 'grades were')} reused from run {source}."
    if reviews := sum(result.review is not None for result in results):
        yield f"{count(reviews, 'score comes', 'scores come')} from a person's review."
    for client in provenance.clients:
        yield from client.deviations
    if provenance.rejudged_from:
        yield f"The replies come from run {provenance.rejudged_from}, and were graded again."
