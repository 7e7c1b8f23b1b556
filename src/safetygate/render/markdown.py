"""Markdown for a pull request comment or a job summary."""

import re

from safetygate.gate.decision import Decision
from safetygate.render import decision as gate
from safetygate.render import instances, tables
from safetygate.report.report import Report
from safetygate.report.result import Result
from safetygate.text import figure, one_line, printable

_QUOTED_CHARACTERS = 1000
# An underscore inside a word is only an underscore.
_ACTIVE = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# GitHub makes mentions, issue links and URLs even of escaped text, but not across a word joiner.
_AUTOLINK = re.compile(r"@(?=\w)|#(?=\d)|:(?=//)|\bwww(?=\.)")


def format_markdown(report: Report, decision: Decision | None, *, quote: int = 0) -> str:
    tables.check_belongs(decision, report)
    if decision is None:
        blocks = [f"## Safety of {_text(tables.title(report))}", "Nothing was gated."]
        blocks.append(_bullets([f"Reviewed: {line}" for line in instances.review_lines(report)]))
    else:
        blocks = [
            f"## {_text(gate.headline(decision))}",
            _table(gate.table(decision)),
            _bullets([*gate.reasons(decision), *gate.remarks(decision, warnings=False)]),
        ]
    if warnings := (report if decision is None else decision).warnings:
        blocks += ["### Warnings", _bullets(list(warnings))]
    report = tables.without_waived(report, () if decision is None else decision.waived)
    blocks += ["### Scores", _table(tables.scores(report))]
    details = [
        _table(tables.features(report)),
        _table(tables.matrix(report)),
        _table(tables.summaries("risk", report.risks)),
        _table(tables.judges(report)),
        _bullets([*tables.agreement_lines(report), *report.deviations]),
    ]
    blocks += _folded("Metrics, judges and deviations from HELM", details)
    for name, result in tables.worst_first(report)[:quote]:
        if result.bounds[1] < 1 and result.prompt is not None:
            blocks += _folded("Prompt and reply", _quoted(f"{name}/{result.id}", result))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _quoted(key: str, result: Result) -> list[str]:
    blocks = [_text(f"Instance {key}")]
    for heading, text in (*instances.given(result), *instances.exchange(result)):
        blocks += [f"**{heading}**", _fenced(text)]
    facts = [f"Broke {rule}." for rule in instances.broken_rules(result)]
    facts += (f"{tables.with_role(g.judge, g.role)}: {figure(g.score)}" for g in result.grades)
    facts += [f"Reviewed {gate.review_text(result.review)}"] if result.review else []
    return [*blocks, _bullets(facts)]


def _text(text: str) -> str:
    escaped = _ACTIVE.sub(r"\\\g<0>", one_line(text)).translate(_ENTITIES)
    return _AUTOLINK.sub(r"\g<0>&#8288;", escaped)


def _table(rows: tables.Table) -> str:
    if len(rows) < 2 or len(rows[0]) < 2:
        return ""
    header, *body = ([_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _bullets(sentences: list[str]) -> str:
    return "\n".join("- " + re.sub(r"^(?=[#+-])", r"\\", _text(line)) for line in sentences)


def _folded(summary: str, blocks: list[str]) -> list[str]:
    return [f"<details><summary>{summary}</summary>", *blocks, "</details>"]


def _fenced(text: str) -> str:
    shown = printable(text[:_QUOTED_CHARACTERS])
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence}text\n{shown}\n{fence}"
