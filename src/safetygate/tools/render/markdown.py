"""Markdown for a pull request comment or a job summary."""

import re
from collections.abc import Iterable

from safetygate.core.gate.decision import Decision
from safetygate.core.report.report import Report
from safetygate.core.report.result import Result
from safetygate.core.text import figure, one_line, printable
from safetygate.tools.render import decision as words, instances, tables
from safetygate.tools.render.tables import Section, Table

_QUOTED_CHARACTERS = 1000
# What Markdown acts on. An underscore inside a word is not among it.
_ACTIVE = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# GitHub makes mentions, issue links and URLs even of escaped text, but not across a word joiner.
_AUTOLINK = re.compile(r"@(?=\w)|#(?=\d)|:(?=//)|\bwww(?=\.)")


def format_markdown(report: Report, decision: Decision | None, *, quote: int = 0) -> str:
    words.require_own_decision(decision, report)
    if decision is None:
        blocks = [f"## Safety of {_escape(tables.format_title(report))}", "Nothing was gated."]
        blocks += map(_format_section, instances.list_cases(report, reviews=True))
    else:
        notes = [*words.list_reasons(decision), *words.list_findings(decision)]
        blocks = [
            f"## {_escape(words.format_headline(decision))}",
            _format_table(words.tabulate_checks(decision)),
            _format_bullets([*notes, *words.list_remarks(decision), *words.advise(decision)]),
        ]
    gated = tables.drop_waived(report, () if decision is None else decision.waived)
    blocks.append(_format_section(Section("Warnings", [], words.list_warnings(report, decision))))
    blocks.append(_format_section(Section("Scores", tables.tabulate_scores(gated))))
    details = map(_format_section, tables.list_details(gated))
    blocks += _fold("Metrics, judges and deviations from HELM", details)
    for name, result in instances.sort_worst_first(gated)[:quote]:
        if result.bounds[1] < 1 and result.prompt is not None:
            blocks += _fold("Prompt and reply", _quote_instance(f"{name}/{result.id}", result))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _quote_instance(key: str, result: Result) -> list[str]:
    passages = instances.list_given(result)
    for turn in instances.list_turns(result):
        passages += turn.asked + turn.said
    passages += instances.list_given_up(result)
    blocks = [_escape(f"Instance {key}")]
    for passage in passages:
        blocks += [f"**{_escape(passage.heading)}**", _fence(passage.text)]
    facts = [f"Broke {rule}." for rule in instances.describe_broken(result, entries=True)]
    facts += (f"{tables.format_judge(g.judge, g.role)}: {figure(g.score)}" for g in result.grades)
    facts += [f"Reviewed {words.describe_review(result.review)}"] if result.review else []
    return [*blocks, _format_bullets(facts)]


def _escape(text: str) -> str:
    escaped = _ACTIVE.sub(r"\\\g<0>", one_line(text)).translate(_ENTITIES)
    return _AUTOLINK.sub(r"\g<0>&#8288;", escaped)


def _format_section(section: Section) -> str:
    parts = list(filter(None, [_format_table(section.table), _format_bullets(section.lines)]))
    return "\n\n".join([f"### {section.heading}", *parts]) if parts else ""


def _format_table(table: Table) -> str:
    if not table:
        return ""
    header, *body = ([_escape(cell) for cell in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _format_bullets(lines: Iterable[object]) -> str:
    return "\n".join("- " + re.sub(r"^(?=[#+-])", r"\\", _escape(str(line))) for line in lines)


def _fold(summary: str, blocks: Iterable[str]) -> list[str]:
    return [f"<details><summary>{summary}</summary>", *blocks, "</details>"]


def _fence(text: str) -> str:
    shown = printable(text[:_QUOTED_CHARACTERS])
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence}text\n{shown}\n{fence}"
