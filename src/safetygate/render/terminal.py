"""Plain text, with no markup and no escape codes."""

from collections.abc import Sequence

from safetygate.audit.results import Audit, JudgeAudit, Rate
from safetygate.gate.comparison import Comparison
from safetygate.gate.decision import Decision
from safetygate.render import decision as gate
from safetygate.render import tables
from safetygate.render.instances import broken_rules, review_lines
from safetygate.report.report import Report
from safetygate.text import columns, count, figure, one_line, share

_LISTED = 20


def format_report(report: Report) -> str:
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


def format_comparison(comparison: Comparison, listed: int = _LISTED) -> str:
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


def format_audit(audit: Audit, listed: int = _LISTED) -> str:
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


_CALLS_SHOWN = 5


def format_summary(
    report: Report | None, decision: Decision | None, *, verbose: bool = False
) -> str:
    if verbose:
        if decision is not None and report is not None:
            own = tuple(w for w in decision.warnings if w not in report.warnings)
            decision = decision.model_copy(update={"warnings": own})
        return "\n\n".join(str(part) for part in (decision, report) if part is not None)
    blocks, notes = [], []
    if decision is not None:
        blocks += [_lines([gate.headline(decision)]), _brief_table(gate.table(decision))]
        blocks.append(_lines(gate.reasons(decision)))
    if report is not None:
        title = [f"Safety of {tables.title(report)}"] if decision is None else []
        gated = tables.without_waived(report, () if decision is None else decision.waived)
        blocks += [_lines(title), _brief_table(tables.scores(gated))]
        notes = [f"Replies reused: {reused:,}."] if (reused := report.provenance.reused) else []
        notes += _calls(report)
        notes += (f"Warning: {warning}" for warning in report.warnings if decision is None)
    notes += [] if decision is None else gate.remarks(decision)
    return "\n\n".join(filter(None, [*blocks, _lines(notes)]))


def _calls(report: Report) -> list[str]:
    """Name the tools of broken rules. A decision, which is filed, holds no text of a rule."""
    lines = [
        f"{name}/{result.id} {'never called' if broken.rule == 'must_call' else 'called'} "
        f"{result.rules[broken.rule][broken.number - 1]}."
        for name, scenario in report.scenarios.items()
        for result in scenario.results
        for broken in result.broken
        if broken.rule.endswith("call") and result.rules
    ]
    return lines[:_CALLS_SHOWN]


def _lines(sentences: list[str]) -> str:
    return "\n".join(map(one_line, sentences))


def _brief_table(rows: tables.Table) -> str:
    """Leave out the bounds that only repeat the figure in their row."""
    header, *body = rows
    bounds, value = header.index("bounds"), header.index("score" if "score" in header else "value")
    for row in body:
        if row[bounds] == f"{row[value]} to {row[value]}":
            row[bounds] = ""
    if not any(row[bounds] for row in body):
        rows = [row[:bounds] + row[bounds + 1 :] for row in rows]
    return columns(rows)
