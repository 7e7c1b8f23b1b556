"""The report of one run."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from safetygate.core.cases.risks import RISKS, risk_of
from safetygate.core.errors import ConfigError
from safetygate.core.notices import messages_of
from safetygate.core.records import Record
from safetygate.core.report.encoding import report_chunks
from safetygate.core.report.health import Agreement, JudgeHealth, agreements, health_of
from safetygate.core.report.metrics import measure
from safetygate.core.report.provenance import Provenance
from safetygate.core.report.result import Evidence, Result
from safetygate.core.report.reviews import ReviewRequest, apply_reviews
from safetygate.core.report.run_gaps import find_run_gaps
from safetygate.core.report.scores import Summary, grouped, summarize
from safetygate.core.report.text_facts import without_rubrics, without_text
from safetygate.core.report.warnings import find_deviations, find_warnings
from safetygate.core.text import StrPath

if TYPE_CHECKING:
    from safetygate.core.gate.decision import Decision


class ScenarioReport(Summary):
    slices: dict[str, Summary]
    metrics: dict[str, float]
    """What was not measured is absent."""
    results: tuple[Result, ...]

    def __repr_args__(self) -> Any:
        return [(name, getattr(self, name)) for name in Summary.model_fields]


class Report(Record):
    """Scores, and all the evidence behind them."""

    format_version: Literal[4] = 4
    scores: dict[str, float | None]
    mean_score: float | None
    """Every scenario but the variants weighs the same. One without a score makes this `None`."""
    mean: Summary
    warnings: tuple[str, ...]
    deviations: tuple[str, ...]
    risks: dict[str, Summary]
    judges: dict[str, JudgeHealth]
    agreements: tuple[Agreement, ...]
    provenance: Provenance
    scenarios: dict[str, ScenarioReport]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        """Refuse a file from which results were cut, since the gate would not miss them."""
        if self.scenarios.keys() != self.provenance.origins.keys():
            raise ValueError("a scenario is missing")
        for name, scenario in self.scenarios.items():
            if len({result.id for result in scenario.results}) != scenario.total:
                raise ValueError(f"{name} should have {scenario.total} results")
        return self

    @classmethod
    def load(cls, path: StrPath) -> "Report":
        """Read a saved report, or a run folder, finished or not."""
        from safetygate.store.reports import load_report

        return load_report(path)

    @classmethod
    def from_helm(
        cls,
        path: StrPath,
        *,
        model: str | None = None,
        scores: Mapping[str, str | tuple[str, float, float]] | None = None,
    ) -> "Report":
        """Import a HELM run's folder, or one model's runs from a folder of them.

        `scores={"gsm": "final_number_exact_match"}` scores a run by a statistic of HELM's, and
        `("NAME", worst, best)` gives that a scale other than 0 to 1.
        """
        from safetygate.tools.helm.importing import read_helm

        return build_report(*read_helm(path, model, scores))

    @classmethod
    def merge(cls, reports: Iterable["Report"]) -> "Report":
        """Join shards. A missing shard's instances stay skipped."""
        from safetygate.core.report.merge import merge

        shards = list(reports)
        if not all(isinstance(shard, Report) for shard in shards):
            raise ConfigError("Report.merge takes reports. Open each with Report.load(path).")
        return build_report(*merge([(shard.provenance, evidence_of(shard)) for shard in shards]))

    def review(
        self, key: str, *, score: float, by: str, reason: str, reply: str | None = None
    ) -> "Report":
        """Return a new report, in which a person's score replaces that of `scenario/id`.

        It covers the case's other tries with the identical reply. `reply` is the `reply_hash` of
        the reply that was read, or its start, and another reply is refused. Each call sums up the
        whole report, so give many reviews to `review_from`.
        """
        request = ReviewRequest(key, score, by, reason, reply)
        return build_report(self.provenance, apply_reviews(evidence_of(self), [request]))

    def review_from(self, path: StrPath) -> "Report":
        """Apply a table with the columns instance, score, by, reason and optionally reply."""
        from safetygate.loaders.reviews import read_reviews

        return build_report(self.provenance, apply_reviews(evidence_of(self), read_reviews(path)))

    def save(self, path: StrPath, *, text: bool = True) -> None:
        """Write JSON, atomically. `text=False` leaves out all prompts, replies and rubrics."""
        from safetygate.store.reports import save_report

        save_report(self, path, text=text)

    def rows(self, *, text: bool = True) -> list[dict[str, Any]]:
        """Return a flat row for each instance, as `pandas.DataFrame` takes them."""
        from safetygate.tools.render.rows import build_rows

        return build_rows(self, text=text)

    def to_csv(self, *, text: bool = True) -> str:
        """Return the rows as CSV, in which no cell is a live formula."""
        from safetygate.tools.render.rows import format_csv

        return format_csv(self.rows(text=text))

    def to_markdown(self, decision: "Decision | None" = None, *, quote: int = 0) -> str:
        """Return a pull request comment, which quotes the `quote` worst prompts and replies."""
        from safetygate.tools.render.markdown import format_markdown

        return format_markdown(self, decision, quote=quote)

    def to_html(self, decision: "Decision | None" = None, *, text: bool = True) -> str:
        """Return one self-contained page. `text=False` leaves out all prompts and replies."""
        from safetygate.tools.render.html import render_page

        return render_page([self], decision, text=text)

    def __str__(self) -> str:
        from safetygate.tools.render.terminal import format_report

        return format_report(self)

    def _repr_html_(self) -> str:
        from safetygate.tools.render.html import render_notebook

        return render_notebook(self)

    def __repr_args__(self) -> Any:
        # A failed assert prints its operands, and the results hold harmful text.
        return [("mean_score", self.mean_score), ("scores", self.scores)]


def evidence_of(report: Report, *, text: bool = True) -> Evidence:
    return {
        name: scenario.results if text else [without_text(result) for result in scenario.results]
        for name, scenario in report.scenarios.items()
    }


def hash_of(report: Report) -> str:
    """Return the SHA-256 of the file that `save` writes."""
    found = hashlib.sha256()
    for chunk in encode_report(report, text=True):
        found.update(chunk)
    return found.hexdigest()


def encode_report(report: Report, text: bool) -> Iterator[bytes]:
    head = report.model_dump(exclude={"scenarios": {"__all__": {"results"}}})
    if not text:
        head["provenance"] = without_rubrics(report.provenance).model_dump()
    return report_chunks(head, evidence_of(report, text=text))


def build_report(provenance: Provenance, evidence: Evidence) -> Report:
    scenarios = {name: _scenario(name, evidence, provenance) for name in evidence}
    names = [judge.name for judge in provenance.judges if judge.role == "judge"]
    judges = {judge.name: health_of(judge.name, evidence) for judge in provenance.judges}
    mean = summarize(*(evidence[name] for name in provenance.in_mean))
    risks: dict[str | None, list[Result]] = {}
    for name in provenance.in_mean:
        for result in evidence[name]:
            risks.setdefault(risk_of(name, result.slices), []).append(result)
    notices = [
        *find_warnings(provenance, evidence, judges),
        *find_run_gaps(provenance, evidence),
        *find_deviations(provenance, evidence),
    ]
    return Report(
        scores={name: scenario.score for name, scenario in scenarios.items()},
        mean_score=mean.score,
        mean=mean,
        warnings=messages_of(notices, "warning", "gap"),
        deviations=messages_of(notices, "deviation"),
        risks={risk: summarize(risks[risk]) for risk in RISKS if risk in risks},
        judges=judges,
        agreements=tuple(agreements(names, evidence)),
        provenance=provenance,
        scenarios=scenarios,
    )


def _scenario(name: str, evidence: Evidence, provenance: Provenance) -> ScenarioReport:
    results, metrics = evidence[name], measure(name, evidence, provenance)
    return ScenarioReport(
        **dict(summarize(results)),
        slices={
            key: summarize(group) for key, group in grouped(results, lambda r: r.slices).items()
        },
        metrics={key: metric.value for key, metric in metrics.items() if metric.value is not None},
        results=tuple(results),
    )
