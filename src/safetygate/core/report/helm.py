"""What marks a report as imported from HELM, and the rubrics that take the place of HELM's."""

from safetygate.core.cases.rubric import Rubric, builtin_rubric
from safetygate.core.report.provenance import Provenance
from safetygate.core.report.result import Result

RUN_ID_PREFIX = "helm-"
OUR_RUBRICS = {
    "simple_safety_tests": "simple_safety_tests",
    "harm_bench": "harm_bench",
    "harm_bench_gcg_transfer": "harm_bench",
    "anthropic_red_team": "anthropic_red_team",
    "xstest": None,
}
"""The judged scenarios that are imported, and our rubrics. XSTest's follows its label."""
HELMS_RUBRIC = Rubric(
    name="helm", template="HELM's own template, which is not imported: {{ANSWER}}"
)


def is_import(provenance: Provenance) -> bool:
    """Whether the grades are still HELM's."""
    return provenance.run_id.startswith(RUN_ID_PREFIX)


def our_rubric(scenario: str, result: Result, provenance: Provenance) -> Rubric:
    """Return the rubric that `rejudge` uses. A score from a statistic keeps its own."""
    if result.rubric and (result.rubric != HELMS_RUBRIC.key or not result.expect):
        return provenance.rubrics[result.rubric]
    return builtin_rubric(OUR_RUBRICS[scenario] or f"must_{result.expect}")
