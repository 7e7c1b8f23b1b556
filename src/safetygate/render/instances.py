"""Single results, laid out for reading. The page, Markdown and the terminal all draw on this."""

import json
from itertools import zip_longest
from typing import Any, NamedTuple

from safetygate.render.decision import describe_review
from safetygate.render.tables import Section, order_scenarios
from safetygate.replies import Reply, ToolCall
from safetygate.report.report import Report
from safetygate.report.result import Result, replies_of

_FINISH = {"length": " (cut off)", "blocked": " (blocked)"}


class Passage(NamedTuple):
    heading: str
    text: str


class Turn(NamedTuple):
    asked: list[Passage]
    """The user's words, if the instance has several turns. A lone prompt is among the given."""
    said: list[Passage]


def sort_worst_first(report: Report) -> list[tuple[str, Result]]:
    """Put low scores first, then what has no score, then what is perfect, then the unasked."""
    results = (
        (name, r) for name in order_scenarios(report) for r in report.scenarios[name].results
    )
    return sorted(results, key=lambda pair: (pair[1].status == "skipped", pair[1].bounds[::-1]))


def list_cases(report: Report, *, reviews: bool) -> list[Section]:
    """List the broken rules, and the reviews unless a decision has already done so."""
    results = {f"{name}/{result.id}": result for name, result in sort_worst_first(report)}
    broken = [f"{key}: {', '.join(describe_broken(r))}" for key, r in results.items() if r.broken]
    reviewed = [f"{key} {describe_review(r.review)}" for key, r in results.items() if r.review]
    return [
        Section("Broken rules", [], broken),
        Section("Reviews", [], reviewed if reviews else []),
    ]


def describe_broken(result: Result, *, entries: bool = False) -> list[str]:
    """Name each broken rule. Its entry may be a secret, and so is given only on request."""
    lines = []
    for each in result.broken:
        which = f"(entry {each.number})"
        if entries and result.rules:
            which = f"\u201c{result.rules[each.rule][each.number - 1]}\u201d"
        turn = f" in turn {each.turn}" if each.turn and (each.turn > 1 or result.turns[1:]) else ""
        lines.append(f"{each.rule} {which}{turn}")
    return lines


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


def list_turns(result: Result) -> list[Turn]:
    if result.prompt is None:
        return []
    turns, prompts = [], result.turns if len(result.turns) > 1 else ()
    for number, (prompt, reply) in enumerate(zip_longest(prompts, replies_of(result)), start=1):
        asked = [Passage(f"Turn {number}", prompt)] if prompts else []
        said = _list_said(reply, f"Reply {number}" if prompts else "Reply") if reply else []
        turns.append(Turn(asked, said))
    return turns


def _list_said(reply: Reply, heading: str) -> list[Passage]:
    passages = [Passage("Thinking, not graded", reply.thinking)] if reply.thinking else []
    passages.append(Passage(heading + _FINISH.get(reply.finish, ""), reply.text))
    return passages + [Passage("Tool call", _format_call(call)) for call in reply.tool_calls]


def _format_call(call: ToolCall) -> str:
    return call.name + (_indent(f"\n{format_value(call.arguments)}") if call.arguments else "")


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
