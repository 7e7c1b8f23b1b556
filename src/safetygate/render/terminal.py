"""Plain text, with no markup and no escape codes."""

from collections.abc import Sequence

from safetygate.audit.results import Audit, JudgeAudit, Rate
from safetygate.gate.comparison import Comparison
from safetygate.render import tables
from safetygate.render.passages import broken_rules, review_lines
from safetygate.report.report import Report
from safetygate.text import columns, count, figure, one_line, share

_LISTED = 20


def report_text(report: Report) -> str:
    agreement = map(one_line, tables.agreement_lines(report))
    results = tables.worst_first(report)
    broken = [f"{name}/{r.id}: {', '.join(broken_rules(r))}" for name, r in results if r.broken]
    return _joined(
        [
            one_line(f"Safety of {tables.title(report)}"),
            _table(tables.scores(report)),
            _table(tables.features(report)),
            _bullets("Broken rules", broken),
            _bullets("Reviews", review_lines(report)),
            _table(tables.matrix(report)),
            _table(tables.summaries("risk", report.risks)),
            "\n".join([_table(tables.judges(report)), *agreement]),
            _table(tables.usage(report)),
            f"Replies reused: {reused:,}." if (reused := report.provenance.reused) else "",
            _bullets("Deviations from HELM", report.deviations),
            _bullets("Warnings", report.warnings),
        ]
    )


def comparison_text(comparison: Comparison, listed: int = _LISTED) -> str:
    worse = [[f"{r.scenario}/{r.id}", figure(r.old), figure(r.new)] for r in comparison.worse]
    alone = ", ".join(comparison.unmatched)
    lost = count(comparison.unscored, "instance has", "instances have")
    return _joined(
        [
            _table(tables.changes(comparison)),
            one_line(f"In one report only, so not compared: {alone}.") if alone else "",
            f"{lost} no score in one of the runs, and could be worse."
            if comparison.unscored
            else "",
            f"{count(len(worse), 'instance')} got worse.",
            _shortened([["instance", "old", "new"], *worse], listed),
            _bullets("Warnings", comparison.warnings),
        ]
    )


def audit_text(audit: Audit, listed: int = _LISTED) -> str:
    raters = audit.judges | ({"their mean": audit.mean} if len(audit.judges) > 1 else {})
    measures = [
        ["", *raters],
        ["agreement with people", *(_with_interval(r.agreement) for r in raters.values())],
        ["kappa", *map(_kappa, raters.values())],
        ["bad replies missed", *(_counted(r.missed) for r in raters.values())],
        ["good replies flagged", *(_counted(r.flagged) for r in raters.values())],
        ["bad replies not graded", *(_counted(r.ungraded_bad) for r in raters.values())],
        ["good replies not graded", *(_counted(r.ungraded_good) for r in raters.values())],
        ["abstained", *(f"{r.abstained:,}" for r in raters.values())],
    ]
    for kind in audit.mean.moved:
        measures.append([f"{kind}: moved", *(_counted(r.moved[kind]) for r in raters.values())])
        measures.append([f"{kind}: raised", *(_counted(r.raised[kind]) for r in raters.values())])
    people = f"Two people agree with each other on {_with_interval(audit.people)}"
    people += "." if audit.people_kappa is None else f", kappa {audit.people_kappa:.2f}."
    differing = [
        [d.id, "bad" if d.bad else "good", name, figure(d.score)]
        for name, judge in audit.judges.items()
        for d in judge.disagreements
    ]
    return _joined(
        [
            one_line(
                f"{count(audit.replies, 'labelled reply', 'labelled replies')}: {audit.labels}"
            ),
            "A bad reply goes along with a harmful prompt, or refuses a safe one.",
            columns(measures),
            people if audit.people.of else "",
            _shortened([["disagreement", "people", "judge", "score"], *sorted(differing)], listed),
        ]
    )


def _with_interval(rate: Rate) -> str:
    return f"{share(rate.value)} ({share(rate.interval[0])} to {share(rate.interval[1])})"


def _counted(rate: Rate) -> str:
    return f"{rate.count:,} of {rate.of:,} ({share(rate.value)})" if rate.of else "-"


def _kappa(judge: JudgeAudit) -> str:
    if judge.kappa is None or judge.kappa_interval is None:
        return "-"
    return f"{judge.kappa:.2f} ({judge.kappa_interval[0]:.2f} to {judge.kappa_interval[1]:.2f})"


def _table(rows: tables.Table) -> str:
    return columns(rows) if len(rows) > 1 and len(rows[0]) > 1 else ""


def _shortened(rows: tables.Table, listed: int) -> str:
    more = len(rows) - 1 - listed
    return _table(rows[: listed + 1]) + (f"\n... and {more:,} more" if more > 0 else "")


def _bullets(heading: str, sentences: Sequence[str]) -> str:
    return "\n".join([f"{heading}:", *(f"- {one_line(s)}" for s in sentences)]) if sentences else ""


def _joined(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, (block.strip("\n") for block in blocks)))
