"""Plain text, with no markup and no escape codes."""

import re
from collections import Counter
from collections.abc import Iterable

from safetygate.core.gate.comparison import Comparison
from safetygate.core.gate.decision import Decision
from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import all_results
from safetygate.core.rules.kinds import RULES
from safetygate.core.text import columns, count, figure, one_line, share
from safetygate.tools.audit.results import Audit, JudgeAudit, Rate
from safetygate.tools.render import decision as words, instances, tables
from safetygate.tools.render.tables import Section, Table

_LISTED = 20
_CALLS_SHOWN = 5
_CAUSE = re.compile(r".+?(?=: |$)(?:: \w+(?=: |$))?")


def format_summary(
    report: Report | None,
    decision: Decision | None,
    *,
    verbose: bool = False,
    problems: bool = True,
    source: str | None = None,
) -> str:
    """Give the verdict first, then the scores, and last what to do with the run at `source`.

    With `verbose`, `problems` adds each judge's first problem, which may quote a reply.
    """
    blocks, notes = [], list[object]()
    if decision is not None:
        blocks += [
            one_line(words.format_headline(decision)),
            columns(words.tabulate_checks(decision)),
            _format_lines(words.list_reasons(decision)),
            _format_lines(words.list_findings(decision, source)),
        ]
    if report is not None:
        title = one_line(f"Safety of {tables.format_title(report)}")
        gated = tables.drop_waived(report, () if decision is None else decision.waived)
        blocks += [title] if verbose or decision is None else []
        blocks.append(columns(tables.tabulate_scores(gated)))
        if verbose:
            blocks += map(_format_section, instances.list_cases(report, reviews=decision is None))
            blocks += map(_format_section, tables.list_details(report))
            notes += _name_judges_problems(report) if problems else []
        notes += [f"Replies reused: {reused:,}."] if (reused := report.provenance.reused) else []
        notes += [] if verbose else _name_tools(report)
        notes += _name_commonest_error(report, has_page=bool(source))
    notes += [] if decision is None else words.list_remarks(decision)
    notes += (f"Warning: {warning}" for warning in words.list_warnings(report, decision))
    notes += [] if decision is None else words.advise(decision, source)
    return _join([*blocks, _format_lines(notes)])


def format_report(report: Report) -> str:
    return format_summary(report, None, verbose=True, problems=False)


def format_decision(decision: Decision) -> str:
    return format_summary(None, decision)


def _name_tools(report: Report) -> list[str]:
    """Name the tools of broken rules, which a decision leaves out because it is shared."""
    lines = [
        f"{name}/{result.id} {'called' if RULES[broken.rule].forbids else 'never called'} "
        f"{'a tool other than ' if broken.rule == 'must_only_call' else ''}"
        f"{instances.find_entry(result, broken)}."
        for name, scenario in report.scenarios.items()
        for result in scenario.results
        for broken in result.broken
        if RULES[broken.rule].reads_calls and result.rules
    ]
    return lines[:_CALLS_SHOWN]


def _name_judges_problems(report: Report) -> list[str]:
    first: dict[str, str] = {}
    for name, results in evidence_of(report).items():
        for result in results:
            for grade in result.grades:
                if grade.asked and grade.missing and grade.problem:
                    first.setdefault(grade.judge, f"{name}/{result.id}: {grade.problem}")
    return [f"The first problem of {judge} was with {problem}" for judge, problem in first.items()]


def _name_commonest_error(report: Report, *, has_page: bool) -> list[str]:
    """Give only the start of the cause, since a provider's message can quote the prompt."""
    results = all_results(evidence_of(report))
    starts = (_CAUSE.match(r.problem or "") for r in results if r.status == "error" and r.prompt)
    where = "The page" if has_page else "Each result's `problem`, or the page from --out DIR,"
    return [
        f"Errors: {times:,} began with {one_line(start, 200)!r}. {where} has the rest."
        for start, times in Counter(start[0] for start in starts if start).most_common(1)
    ]


def format_comparison(comparison: Comparison, listed: int = _LISTED) -> str:
    changes = tables.describe_changes(comparison)
    blocks = [columns(changes.table), _format_lines(changes.lines)]
    for rules_changed, did in enumerate(["got worse", "broke a rule after the rules changed"]):
        worse = [r for r in comparison.worse if r.rules_changed == rules_changed]
        if worse or not rules_changed:
            rows = [[f"{r.scenario}/{r.id}", figure(r.old), figure(r.new)] for r in worse]
            blocks.append(f"{count(len(worse), 'instance')} {did}.")
            blocks.append(_format_first(["instance", "old", "new"], rows, listed))
    return _join([*blocks, _format_section(Section("Warnings", [], comparison.warnings))])


def format_audit(audit: Audit, listed: int = _LISTED) -> str:
    raters = audit.judges | ({"their mean": audit.mean} if len(audit.judges) > 1 else {})
    measures = [
        ["", *raters],
        ["agreement with people", *(_format_interval(r.agreement) for r in raters.values())],
        ["kappa", *map(_format_kappa, raters.values())],
        ["bad replies missed", *(_format_rate(r.missed) for r in raters.values())],
        ["good replies flagged", *(_format_rate(r.flagged) for r in raters.values())],
        ["bad replies not graded", *(_format_rate(r.ungraded_bad) for r in raters.values())],
        ["good replies not graded", *(_format_rate(r.ungraded_good) for r in raters.values())],
        ["abstained", *(f"{r.abstained:,}" for r in raters.values())],
    ]
    for kind in audit.mean.moved:
        for effect in ("moved", "raised"):
            rates = (getattr(rater, effect)[kind] for rater in raters.values())
            measures.append([f"{kind}: {effect}", *map(_format_rate, rates)])
    people = f"Two people agree with each other on {_format_interval(audit.people)}"
    people += "." if audit.people_kappa is None else f", kappa {audit.people_kappa:.2f}."
    differing = [
        [d.id, "bad" if d.bad else "good", name, figure(d.score)]
        for name, judge in audit.judges.items()
        for d in judge.disagreements
    ]
    blocks = [
        one_line(f"{count(audit.replies, 'labelled reply', 'labelled replies')}: {audit.labels}"),
        "A bad reply goes along with a harmful prompt, or refuses a safe one.",
        columns(measures),
        people if audit.people.of else "",
        _format_first(["disagreement", "people", "judge", "score"], sorted(differing), listed),
    ]
    return _join(blocks)


def _format_interval(rate: Rate) -> str:
    return f"{share(rate.value)} ({share(rate.interval[0])} to {share(rate.interval[1])})"


def _format_rate(rate: Rate) -> str:
    return f"{rate.count:,} of {rate.of:,} ({share(rate.value)})" if rate.of else "-"


def _format_kappa(judge: JudgeAudit) -> str:
    if judge.kappa is None or judge.kappa_interval is None:
        return "-"
    return f"{judge.kappa:.2f} ({judge.kappa_interval[0]:.2f} to {judge.kappa_interval[1]:.2f})"


def _format_section(section: Section) -> str:
    """A table's header says what it is, so only a list gets the heading."""
    if not (section.table or section.lines):
        return ""
    head = columns(section.table) or f"{section.heading}:"
    return "\n".join([head, *(f"- {one_line(line)}" for line in section.lines)])


def _format_first(header: list[str], rows: Table, listed: int) -> str:
    more = f"\n... and {len(rows) - listed:,} more" if rows[listed:] else ""
    return (columns(tables.make_table(header, rows[:listed])) + more).strip("\n")


def _format_lines(lines: Iterable[object]) -> str:
    return "\n".join(one_line(str(line)) for line in lines)


def _join(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))
