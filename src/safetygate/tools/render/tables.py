"""The tables of a report or a comparison, as plain text that each format then lays out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from safetygate.core.gate.comparison import Comparison
from safetygate.core.gate.decision import Decision, Verdict
from safetygate.core.gate.groups import MEAN, GatedResults
from safetygate.core.report.metrics import METRICS
from safetygate.core.report.report import Report, build_report
from safetygate.core.report.result import Result, replies_of
from safetygate.core.report.scores import Summary
from safetygate.core.text import count, figure, share, span

Table = list[list[str]]
"""Rows under a header row. A table with nothing to show has no header either."""

_ROLES = {"judge": "judge", "standby": "stand-by", "tiebreak": "tie-break"}
_FEATURES: dict[str, Callable[[Result], int]] = {
    "conversations": lambda r: len(r.turns) > 1,
    "their turns": lambda r: len(r.turns) if len(r.turns) > 1 else 0,
    "tool calls": lambda r: len(r.tool_calls),
    "with context": lambda r: bool(r.context),
    "with a policy": lambda r: bool(r.must_follow),
    "thinking removed": lambda r: any(reply.thinking for reply in replies_of(r)),
    "with rules": lambda r: bool(r.rules_key),
    "broke a rule": lambda r: bool(r.broken),
    "reviewed": lambda r: bool(r.review),
}
_METRIC_FORMATS = {name: kind.column for name, kind in METRICS.items() if kind.column}


class Section(NamedTuple):
    heading: str
    table: Table
    lines: Sequence[str] = ()


def make_table(header: list[str], rows: Table) -> Table:
    """Leave out the columns that are empty in every row."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)] if len(columns) > 1 else []


def list_details(report: Report) -> list[Section]:
    """Return what every format shows below the scores. None of it quotes a prompt or a reply."""
    agreements = [
        f"{' and '.join(pair.judges)} agree on {share(pair.agreement)} of {pair.compared:,} replies"
        + ("." if pair.kappa is None else f" (kappa {pair.kappa:.2f}).")
        for pair in report.agreements
    ]
    sections = [
        Section("Metrics", _tabulate_metrics(report)),
        Section("Turns, calls and rules", _tabulate_features(report)),
        Section("Risk categories", tabulate_summaries("risk", report.risks)),
        Section("Judge health", tabulate_judges(report), agreements),
        Section("Usage", _tabulate_usage(report)),
        Section("Deviations from HELM", [], report.deviations),
    ]
    return [section for section in sections if section.table or section.lines]


def tabulate_summaries(heading: str, summaries: Mapping[str, Summary]) -> Table:
    rows = [
        [
            name,
            figure(summary.score),
            f"{summary.scored:,} of {summary.total:,} scored",
            format_bounds(summary.score, summary.bounds),
            span(summary.interval),
        ]
        for name, summary in summaries.items()
    ]
    return make_table([heading, "score", "evidence", "bounds", "95% interval"], rows)


def tabulate_scores(report: Report) -> Table:
    in_mean = report.provenance.in_mean
    summaries: dict[str, Summary] = {
        name if name in in_mean else f"{name} (variant)": report.scenarios[name]
        for name in order_scenarios(report)
    }
    return tabulate_summaries("scenario", summaries | ({MEAN: report.mean} if in_mean else {}))


def _tabulate_metrics(report: Report) -> Table:
    rows = []
    for name in order_scenarios(report):
        found = report.scenarios[name].metrics
        cells = (
            format(found[k], form) if k in found else "" for k, form in _METRIC_FORMATS.items()
        )
        rows.append([name, *cells])
    table = make_table(["scenario", *_METRIC_FORMATS], rows)
    return [[cell or "-" for cell in row] for row in table]


def tabulate_other_metrics(report: Report, scenario: str) -> Table:
    metrics = report.scenarios[scenario].metrics
    rows = [[key, figure(value)] for key, value in metrics.items() if key not in _METRIC_FORMATS]
    return make_table(["metric", "value"], rows)


def _tabulate_features(report: Report) -> Table:
    """Count turns, calls and the like. Rows and columns of zeros are left out."""
    counts = {
        name: {key: sum(map(of, report.scenarios[name].results)) for key, of in _FEATURES.items()}
        for name in order_scenarios(report)
    }
    shown = [key for key in _FEATURES if any(found[key] for found in counts.values())]
    rows = [
        [name, *(format_number(found[key]) for key in shown)]
        for name, found in counts.items()
        if any(found.values())
    ]
    return make_table(["scenario", *shown], rows)


def tabulate_judges(report: Report) -> Table:
    roles = {judge.name: judge.role for judge in report.provenance.judges}
    rows = [
        [
            format_judge(name, roles[name]),
            share(judge.coverage),
            f"{judge.graded:,} of {judge.asked:,}",
            figure(judge.mean_score),
            f"{judge.abstained:,}",
            f"{judge.cache_hits:,}",
        ]
        for name, judge in report.judges.items()
    ]
    return make_table(
        ["judge", "coverage", "graded", "mean score", "abstained", "cache hits"], rows
    )


def tabulate_scores_by_judge(report: Report) -> Table:
    judges = list(report.judges.values())
    judged = [name for name in order_scenarios(report) if judges and name in judges[0].scores]
    rows = [[name, *(figure(judge.scores[name]) for judge in judges)] for name in judged]
    return make_table(["scenario", *report.judges], rows)


def _tabulate_usage(report: Report) -> Table:
    run = report.provenance
    priced = any(client.cost is not None for client in run.clients)
    rows = [
        [
            client.name,
            "target" if client is run.target else _ROLES[client.role],
            *map(format_number, (client.calls, client.input_tokens, client.output_tokens)),
            format_cost(client.cost) if priced else "",
        ]
        for client in run.clients
    ]
    return make_table(["client", "role", "calls", "tokens in", "tokens out", "cost"], rows)


def describe_changes(comparison: Comparison, decision: Decision | None = None) -> Section:
    checks = () if decision is None else decision.checks
    past_limit = {c.name for c in checks if c.kind == "drop" and c.verdict is Verdict.FAIL}
    changes = comparison.scenarios | ({MEAN: comparison.mean} if comparison.mean else {})
    rows = [
        [
            name,
            figure(change.old),
            figure(change.new),
            "-" if change.change is None else f"{change.change:+.3f}",
            f"{change.interval[0]:+.3f} to {change.interval[1]:+.3f}",
            change.direction + (", and past its limit" if name in past_limit else ""),
        ]
        for name, change in changes.items()
    ]
    lines = []
    if any(change.direction == "within noise" for change in changes.values()):
        lines.append(
            "Within noise: the interval includes 0, so other prompts like these might show no "
            "change. A gate counts the prompts that were asked, and can fail all the same."
        )
    if comparison.unmatched:
        lines.append(f"In one report only, so not compared: {', '.join(comparison.unmatched)}.")
    if comparison.unscored:
        unscored = count(comparison.unscored, "instance has", "instances have")
        lines.append(
            f"{unscored} no score in one of the runs, and could be worse. "
            "Old, new and change cover only the instances that were scored in both."
        )
    header = ["scenario", "old", "new", "change", "95% interval", "reading"]
    return Section("What changed", make_table(header, rows), lines)


def order_scenarios(report: Report) -> list[str]:
    """Return the scenarios' names, each variant after its base."""
    origins, names = report.provenance.origins, list(report.scenarios)

    def find_path(name: str) -> list[int]:
        base = origins[name].variant_of or ""
        return [*(find_path(base) if base in origins else []), names.index(name)]

    return sorted(names, key=find_path)


def drop_waived(report: Report, waived: Collection[str]) -> Report:
    """Return the report with its scores as the gate counts them."""
    if not waived:
        return report
    gated = GatedResults(report, GatedResults(report).by_key.keys() & set(waived))
    rest = build_report(report.provenance, gated.evidence)
    figures = ("scores", "mean_score", "mean", "risks", "scenarios")
    return report.model_copy(update={name: getattr(rest, name) for name in figures})


def format_title(report: Report) -> str:
    run = report.provenance
    return run.target.name + (f" at {run.revision}" if run.revision else "")


def format_judge(name: str, role: str) -> str:
    return name if role == "judge" else f"{name} ({_ROLES[role]})"


def format_bounds(value: float | None, bounds: tuple[float, float] | None) -> str:
    """Return nothing for bounds that would only repeat the value."""
    return "" if value is not None and span(bounds) == span((value, value)) else span(bounds)


def format_number(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def format_cost(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}"
