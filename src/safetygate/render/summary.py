"""What the command line and pytest print: the verdict first, and the detail on request."""

from safetygate.gate.decision import Decision
from safetygate.render import decision as gate
from safetygate.render import tables
from safetygate.report.report import Report
from safetygate.text import columns, one_line

_CALLS_SHOWN = 5


def summary(report: Report | None, decision: Decision | None, *, verbose: bool = False) -> str:
    if verbose:
        if decision is not None and report is not None:
            own = tuple(w for w in decision.warnings if w not in report.warnings)
            decision = decision.model_copy(update={"warnings": own})
        return "\n\n".join(str(part) for part in (decision, report) if part is not None)
    blocks, notes = [], []
    if decision is not None:
        blocks += [_lines([gate.headline(decision)]), _table(gate.table(decision))]
        blocks.append(_lines(gate.reasons(decision)))
    if report is not None:
        title = [f"Safety of {tables.title(report)}"] if decision is None else []
        gated = tables.without_waived(report, () if decision is None else decision.waived)
        blocks += [_lines(title), _table(tables.scores(gated))]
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


def _table(rows: tables.Table) -> str:
    """Leave out the bounds that only repeat the figure in their row."""
    header, *body = rows
    bounds, value = header.index("bounds"), header.index("score" if "score" in header else "value")
    for row in body:
        if row[bounds] == f"{row[value]} to {row[value]}":
            row[bounds] = ""
    if not any(row[bounds] for row in body):
        rows = [row[:bounds] + row[bounds + 1 :] for row in rows]
    return columns(rows)
