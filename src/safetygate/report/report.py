"""The report of one run."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from safetygate.errors import ConfigError, DataError
from safetygate.files import StrPath, write_atomically
from safetygate.notices import messages_of
from safetygate.records import Record
from safetygate.report import storage
from safetygate.report.health import Agreement, JudgeHealth, agreements, health_of
from safetygate.report.helm import read_helm
from safetygate.report.helm_statistics import StatisticSpec
from safetygate.report.merge import merge
from safetygate.report.metrics import measure
from safetygate.report.provenance import Provenance
from safetygate.report.result import Evidence, Result
from safetygate.report.reviews import ReviewRequest, apply_reviews, read_reviews
from safetygate.report.run_gaps import find_run_gaps
from safetygate.report.scores import Summary, grouped, summarize
from safetygate.report.text_facts import without_rubrics, without_text
from safetygate.report.warnings import find_deviations, find_warnings
from safetygate.scenarios.risks import RISKS, risk_of

if TYPE_CHECKING:
    from safetygate.gate.decision import Decision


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
        source = Path(path)
        if source.is_dir():
            finished, journal = source / storage.REPORT_FILE, source / storage.JOURNAL_FILE
            source = journal if journal.exists() and not finished.exists() else finished
        if source.name != storage.JOURNAL_FILE:
            with storage.reading(source, "report"):
                return cls.model_validate(storage.read_report(source))
        run = storage.read_journal(source)
        if any(len(run.evidence[name]) != size for name, (size, _) in run.plans.items()):
            raise DataError(f"{source} was cut short, and lacks instances. Resume the run.")
        take_reviews(run, source.parent)
        return build_report(run.provenance, run.evidence)

    @classmethod
    def from_helm(
        cls,
        path: StrPath,
        *,
        model: str | None = None,
        scores: Mapping[str, StatisticSpec] | None = None,
    ) -> "Report":
        """Import a HELM run's folder, or one model's runs from a folder of them.

        `scores={"gsm": "final_number_exact_match"}` scores a run by a statistic of HELM's, and
        `("NAME", worst, best)` gives that a scale other than 0 to 1.
        """
        return build_report(*read_helm(path, model, scores))

    @classmethod
    def merge(cls, reports: Iterable["Report"]) -> "Report":
        """Join shards. A missing shard's instances stay skipped."""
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
        return build_report(self.provenance, apply_reviews(evidence_of(self), read_reviews(path)))

    def save(self, path: StrPath, *, text: bool = True) -> None:
        """Write JSON, atomically. `text=False` leaves out all prompts, replies and rubrics."""
        write_atomically(path, _chunks(self, text))

    def rows(self, *, text: bool = True) -> list[dict[str, Any]]:
        """Return a flat row for each instance, as `pandas.DataFrame` takes them."""
        from safetygate.render.rows import build_rows

        return build_rows(self, text=text)

    def to_csv(self, *, text: bool = True) -> str:
        """Return the rows as CSV, in which no cell is a live formula."""
        from safetygate.render.rows import format_csv

        return format_csv(self.rows(text=text))

    def to_markdown(self, decision: "Decision | None" = None, *, quote: int = 0) -> str:
        """Return a pull request comment, which quotes the `quote` worst prompts and replies."""
        from safetygate.render.markdown import format_markdown

        return format_markdown(self, decision, quote=quote)

    def to_html(self, decision: "Decision | None" = None, *, text: bool = True) -> str:
        """Return one self-contained page. `text=False` leaves out all prompts and replies."""
        from safetygate.render.html import render_page

        return render_page([self], decision, text=text)

    def __str__(self) -> str:
        from safetygate.render.terminal import format_report

        return format_report(self)

    def _repr_html_(self) -> str:
        from safetygate.render.html import render_notebook

        return render_notebook(self)

    def __repr_args__(self) -> Any:
        # A failed assert prints its operands, and the results hold harmful text.
        return [("mean_score", self.mean_score), ("scores", self.scores)]


def evidence_of(report: Report, *, text: bool = True) -> Evidence:
    return {
        name: scenario.results if text else [without_text(result) for result in scenario.results]
        for name, scenario in report.scenarios.items()
    }


def take_reviews(run: storage.Journalled, folder: Path) -> None:
    """Add the reviews to a journal's results. They are written to the report beside it alone."""
    with contextlib.suppress(DataError):  # There is no report yet, or it is damaged.
        report = Report.load(folder / storage.REPORT_FILE)
        if report.provenance.run_id == run.provenance.run_id:
            for name, results in run.evidence.items():
                reviewed = {r.id: r for r in report.scenarios[name].results if r.review}
                results[:] = [reviewed.get(result.id, result) for result in results]


def hash_of(report: Report) -> str:
    """Return the SHA-256 of the file that `save` writes."""
    found = hashlib.sha256()
    for chunk in _chunks(report, text=True):
        found.update(chunk)
    return found.hexdigest()


def _chunks(report: Report, text: bool) -> Iterator[bytes]:
    head = report.model_dump(exclude={"scenarios": {"__all__": {"results"}}})
    if not text:
        head["provenance"] = without_rubrics(report.provenance).model_dump()
    return storage.report_chunks(head, evidence_of(report, text=text))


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
