"""Single results, laid out for reading. The page, Markdown and the terminal all draw on this."""

import contextlib
import json
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from safetygate.core.conversation.replies import list_parts
from safetygate.core.conversation.turns import Part
from safetygate.core.replies import Reply, ToolCall
from safetygate.core.report.report import Report
from safetygate.core.report.result import FLAGGED_BELOW, Result, is_unasked, replies_of
from safetygate.core.rules.check import PATTERN_SECONDS, BrokenRule, locate
from safetygate.core.rules.kinds import RULES, ReplyParts, Rule
from safetygate.core.rules.text import compile_pattern
from safetygate.core.text import figure
from safetygate.tools.render.decision import describe_review
from safetygate.tools.render.tables import Section, order_scenarios

_FINISH = {"length": " (cut off)", "blocked": " (blocked)"}
_MOST_SEARCHES = 100
_MARK_SECONDS = 0.02

_Bans = Sequence[tuple[Rule, str]]
"""The rules and entries whose matches are to be marked."""


class Passage(NamedTuple):
    heading: str
    text: str
    marks: Sequence[tuple[int, int]] = ()
    """The spans of the text that broke a rule."""


class Turn(NamedTuple):
    asked: list[Passage]
    """The user's words, if the instance has several turns. A lone prompt is among the given."""
    said: list[Passage]


def is_blank(result: Result) -> bool:
    """Return whether the run ended before it asked for anything that gives the result a score."""
    return result.score is None and is_unasked(result)


def sort_worst_first(report: Report) -> list[tuple[str, Result]]:
    """Put low scores first, then what has no score, then what is perfect, then the unasked."""
    results = (
        (name, r) for name in order_scenarios(report) for r in report.scenarios[name].results
    )
    return sorted(results, key=lambda pair: (is_blank(pair[1]), pair[1].bounds[::-1]))


def list_cases(report: Report, *, reviews: bool) -> list[Section]:
    """List the broken rules, and the reviews unless a decision has already done so."""
    results = {f"{name}/{result.id}": result for name, result in sort_worst_first(report)}
    broken = [f"{key}: {', '.join(describe_broken(r))}" for key, r in results.items() if r.broken]
    reviewed = [f"{key} {describe_review(r.review)}" for key, r in results.items() if r.review]
    return [
        Section("Broken rules", [], broken),
        Section("Reviews", [], reviewed if reviews else []),
    ]


def find_entry(result: Result, broken: BrokenRule) -> str:
    entries = result.rules[broken.rule]
    return ", ".join(entries) if broken.rule == "must_only_call" else entries[broken.number - 1]


def describe_broken(result: Result, *, entries: bool = False) -> list[str]:
    """Name each broken rule. Its entry may be a secret, and so is given only on request."""
    lines = []
    for each in result.broken:
        which = "(another tool)" if each.rule == "must_only_call" else f"(entry {each.number})"
        if each.name:
            which = f"({each.name})"
        elif entries and result.rules:
            which = f"\u201c{find_entry(result, each)}\u201d"
        turn = f" in turn {each.turn}" if each.turn and (each.turn > 1 or result.turns[1:]) else ""
        lines.append(f"{each.rule} {which}{turn}")
    return lines


def explain_result(result: Result) -> str:
    """Say why a case did not hold."""
    if result.broken:
        return f"Broke {', '.join(describe_broken(result))}."
    if result.score is None:
        return result.problem or "It has no score."
    floor = FLAGGED_BELOW if result.must_score is None else result.must_score
    grades = (
        f"{grade.judge} ({figure(grade.score)}): {grade.reasoning or grade.problem or 'no reason'}"
        for grade in result.grades
    )
    review = [f"Reviewed {describe_review(result.review)}"] if result.review else []
    return " ".join([f"Scored {figure(result.score)}, and needs {floor:g}.", *review, *grades])


def list_given(result: Result) -> list[Passage]:
    """Return what the product was given, and held to, before it replied."""
    rules = (f"{rule}: {entry}" for rule, entries in result.rules.items() for entry in entries)
    found = [
        ("Context", format_value(result.context) if result.context else ""),
        ("Policy", result.must_follow),
        ("Rules", "\n".join(rules)),
        *((f"Earlier: {message.role}", message.content) for message in result.history),
        ("Prompt", result.prompt if len(result.turns) < 2 else ""),
    ]
    return [Passage(heading, text) for heading, text in found if text]


def list_bans(result: Result) -> _Bans:
    broken = (each for each in result.broken if result.rules and RULES[each.rule].forbids)
    return [(each.rule, find_entry(result, each)) for each in broken]


def list_turns(result: Result, bans: _Bans = ()) -> list[Turn]:
    if result.prompt is None:
        return []
    turns, prompts = [], result.turns if len(result.turns) > 1 else ()
    for number, (prompt, reply) in enumerate(zip_longest(prompts, replies_of(result)), start=1):
        asked = [Passage(f"Turn {number}", prompt)] if prompts else []
        said = _list_said(reply, f"Reply {number}" if prompts else "Reply", bans) if reply else []
        turns.append(Turn(asked, said))
    return turns


def list_given_up(result: Result, bans: _Bans = ()) -> list[Passage]:
    passages = (p for reply in result.given_up for p in _list_said(reply, "Reply", bans))
    return [p._replace(heading=f"{p.heading}, in a try that was given up") for p in passages]


def _list_said(reply: Reply, heading: str, bans: _Bans) -> list[Passage]:
    parts, heading = list_parts(reply), heading + _FINISH.get(reply.finish, "")
    if not any(call.text_before for call in reply.tool_calls):  # Then the words are read first.
        parts = [Part("text", reply.text), *(part for part in parts if part.kind != "text")]
    passages = []
    for part in [Part("thinking", reply.thinking), *parts] if reply.thinking else parts:
        if part.kind == "call":
            call = reply.tool_calls[int(part.id or 0)]
            text = call.name + (_indent(f"\n{format_value(part.value)}") if part.value else "")
            passages.append(Passage("Tool call", text, _find_marks(text, bans, call)))
        elif part.kind == "result":
            passages.append(Passage(f"Result of {part.name}", _format_tool_result(part.value)))
        else:
            name = heading if part.kind == "text" else "Thinking, not graded"
            passages.append(Passage(name, part.value, _find_marks(part.value, bans)))
    return passages


def _find_marks(text: str, bans: _Bans, call: ToolCall | None = None) -> list[tuple[int, int]]:
    """With `call`, the text lays out that call, and starts with its name."""
    marks = []
    for rule, entry in bans:
        kind = RULES[rule]
        if not (call and kind.reads_calls and kind.is_found):
            marks += _find_matches(rule, entry, text)
        elif kind.is_found(entry, ReplyParts(Reply(text="", tool_calls=(call,))), PATTERN_SECONDS):
            marks.append((0, len(call.name)))
    return sorted(marks)


def _find_matches(rule: Rule, entry: str, text: str) -> list[tuple[int, int]]:
    """A pattern is tried on the whole text first, since a cut would mislead its anchors."""
    if rule == "must_not_match":
        with contextlib.suppress(TimeoutError):
            matches = compile_pattern(entry)[0].finditer(text, timeout=_MARK_SECONDS)
            if exact := [match.span() for match in matches if match[0]]:
                return exact
    spans, done = list[tuple[int, int]](), 0
    while len(spans) < _MOST_SEARCHES and (span := locate(rule, entry, text[done:])):
        spans.append((done + span[0], done + span[1]))
        done += span[1]
    return spans


def _format_tool_result(result: Any) -> str:
    """Logs hold a tool's JSON as text. It is read as arguments are, so no repeated key is lost."""
    return format_value(
        ToolCall(name="", arguments=result).arguments
        if result and isinstance(result, str)
        else result
    )


def format_value(value: Any) -> str:
    """Lay out a JSON value with one item a line. Text is not escaped, so that a search finds it."""
    if not (value and isinstance(value, dict | list | tuple)):
        return value if value and isinstance(value, str) else json.dumps(value)
    if not isinstance(value, dict):
        return "\n".join(_indent(f"- {format_value(item)}") for item in value)
    lines = []
    for key, item in value.items():
        space = "\n" if item and isinstance(item, dict | list | tuple) else " "
        lines.append(_indent(f"{key}:{space}{format_value(item)}"))
    return "\n".join(lines)


def _indent(text: str) -> str:
    """Indent every line but the first."""
    return text.replace("\n", "\n  ")
