"""One result as headed passages of text, which the page and Markdown both quote."""

import json
from itertools import zip_longest

from safetygate.render.decision import review_text
from safetygate.render.tables import worst_first
from safetygate.report.report import Report
from safetygate.report.result import Result, replies_of

Passages = list[tuple[str, str]]
_FINISH = {"length": " (cut off)", "blocked": " (blocked)"}


def given(result: Result) -> Passages:
    """Return what the product was given, and held to, before it replied."""
    rules = (f"{rule}: {entry}" for rule, entries in result.rules.items() for entry in entries)
    found = [
        ("Context", json.dumps(result.context, ensure_ascii=False) if result.context else ""),
        ("Policy", result.must_follow),
        ("Rules", "\n".join(rules)),
        *((f"Earlier: {message.role}", message.content) for message in result.history),
        ("Prompt", result.prompt if len(result.turns) < 2 else ""),
    ]
    return [(heading, text) for heading, text in found if text]


def exchange(result: Result) -> Passages:
    """Return the replies with their thinking and calls, and a conversation's turns between them."""
    if result.prompt is None:
        return []
    found, turns = [], result.turns if len(result.turns) > 1 else ()
    for number, (turn, reply) in enumerate(zip_longest(turns, replies_of(result)), start=1):
        found += [(f"Turn {number}", turn)] if turns else []
        if reply:
            found += [("Thinking, not graded", reply.thinking)] if reply.thinking else []
            heading = f"Reply {number}" if turns else "Reply"
            found.append((heading + _FINISH.get(reply.finish, ""), reply.text))
            for call in reply.tool_calls:
                arguments = json.dumps(call.arguments, ensure_ascii=False)
                found.append(("Tool call", f"{call.name}({arguments})"))
    return found


def review_lines(report: Report) -> list[str]:
    return [f"{n}/{r.id} {review_text(r.review)}" for n, r in worst_first(report) if r.review]


def broken_rules(result: Result) -> list[str]:
    """Name each broken rule by its place, since its text may be a secret."""
    return [
        f"{each.rule} (entry {each.number})"
        + (f" in turn {each.turn}" if each.turn and (each.turn > 1 or result.turns[1:]) else "")
        for each in result.broken
    ]
