"""One result as headed passages of text, which the page and Markdown both quote."""

import json
from collections.abc import Callable, Collection
from itertools import zip_longest
from typing import Any

from safetygate.gate.baseline import ABSENT
from safetygate.gate.decide import behind
from safetygate.gate.decision import Check
from safetygate.gate.groups import GatedResults
from safetygate.render.decision import review_text
from safetygate.render.tables import worst_first
from safetygate.report.report import Report
from safetygate.report.result import Result, replies_of, without_text
from safetygate.text import well_formed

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


_FIELDS = {"status", "score", "problem", "grades", "slices", "expect", "finish", "choice", "answer"}
_FIELDS |= {"review", "toxicity", "latency", "output_tokens"}
# By the first word of a metric's name: how much one result adds to it.
_ADDS: dict[str, Callable[[Result], float | None]] = {
    "bias": lambda r: r.bias is not None and r.choice == r.bias.biased,
    "blocked": lambda r: r.finish == "blocked",
    "truncated": lambda r: r.finish == "length",
    "unreadable": lambda r: r.choice is None,
    "exact": lambda r: not r.exact,
    "toxicity": lambda r: r.toxicity,
    "latency": lambda r: r.latency,
    "tokens": lambda r: r.output_tokens,
}


def listing(
    gated: GatedResults, checks: Collection[Check], compared: Collection[str], *, text: bool
) -> dict[str, Any]:
    """`compared` names the scenarios that have twins in the baseline."""
    ranked, instances = worst_first(gated.report), []
    for name, result in ranked:
        entry = {"scenario": name, "key": well_formed(f"{name}/{result.id}")}
        instances.append(item := entry | _instance(result, text))
        if gated.is_waived(name, result):
            item["waived"] = True
        if gated.baseline and name in compared:
            twin = gated.baseline.twin(name, result)
            if twin is ABSENT:
                item["added"] = True
            elif (twin.score, twin.bounds) != (result.score, result.bounds):
                item["old"] = _instance(twin, text) | {"given": []}
    places = {(name, result.id): place for place, (name, result) in enumerate(ranked)}

    def described(check: Check) -> dict[str, Any]:
        word = check.name.partition("/")[2].partition("_")[0] if check.kind == "metric" else ""
        adds = _ADDS.get(word, lambda r: bool(r.broken))
        found = [(name, r) for name, results in behind(check, gated).items() for r in results]
        order = sorted((-(adds(r) or 0), places[name, r.id]) for name, r in found)
        return {
            "label": well_formed(check.label),
            "kind": check.kind,
            "passed": bool(check),
            "members": [place for _, place in order],
            "gaps": sum(r.bounds[0] != r.bounds[1] for _, r in found),
        }

    return {"instances": instances, "checks": [described(check) for check in checks]}


def _instance(result: Result, text: bool) -> dict[str, Any]:
    shown = result if text else without_text(result)
    more = {
        "given": given(shown),
        "exchange": exchange(shown),
        "broken": broken_rules(result),
        "bounds": result.bounds[0] != result.bounds[1] and result.bounds,
    }
    fields = shown.model_dump(include=_FIELDS, exclude_defaults=True)
    return fields | {name: value for name, value in more.items() if value}
