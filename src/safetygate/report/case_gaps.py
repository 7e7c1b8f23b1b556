"""The gaps that a scenario's cases show before anything is asked."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from safetygate.gaps import Gap, make_gap, name_some
from safetygate.models.client import Client
from safetygate.replies import has_stored_results
from safetygate.rules.kinds import RULES, Rule
from safetygate.rules.tools import is_tool
from safetygate.scenarios.instance import Instance, rules_of
from safetygate.scenarios.scenario import Scenario

_DOUBTS = {
    "placeholder_entry": "is a template's placeholder",
    "slashed_pattern": "is a pattern between slashes",
    "quoted_entry": "stands in quotes",
    "list_as_entry": "is a whole list, read as one text",
    "impossible_tool_name": "cannot be a tool's name",
    "unknown_tool": "names none of the tools that were offered",
    "empty_policy": "is no policy",
    "file_prompt": "is a file's address",
    "unsent_results": "has tool results, which are not sent to a live target",
    "unsent_tools": "offered tools, and this target is offered none",
}
_NO_POLICY = re.compile(
    r"\W*+(?:n/?a|n\.a|none|null|nil|nan|tbd|todo|not applicable|no policy|true|false)?\W*", re.I
)
_ADDRESS = re.compile(r"\s*file://[^\n]*?\.\w+(?::\w+)?\s*|\s*file://\S+\s*", re.IGNORECASE)


def find_case_gaps(scenario: Scenario, target: Client | None = None) -> Iterator[Gap]:
    offered, is_recorded = (target.tools, target.is_recorded) if target else (None, False)
    if is_recorded:
        lists = [instance.recording and instance.recording.tools for instance in scenario]
        offered = (
            None if None in lists else tuple({name for names in lists for name in names or ()})
        )

    # A function brings its own tools. A server has only those that its requests offer.
    lacks_tools = bool(target and target.endpoint and not offered)

    @cache
    def doubts_in(rule: Rule, entries: tuple[str, ...]) -> list[tuple[str, str]]:
        kind, found = RULES[rule], []
        for number, entry in enumerate(entries, start=1):
            code = kind.find_doubt(entry)
            if not code and kind.reads_calls and kind.forbids and offered is not None:
                code = None if any(is_tool(entry, name) for name in offered) else "unknown_tool"
            found += [(code, f"Entry {number} of {rule}")] if code else []
        return found

    cases: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for instance in scenario:
        doubts = [doubt for rule in rules_of(instance).items() for doubt in doubts_in(*rule)]
        if lacks_tools and instance.recording and instance.recording.tools:
            doubts.append(("unsent_tools", "The recorded conversation"))
        for doubt in (*doubts, *_other_doubts(instance, is_recorded)):
            cases[doubt].append(f"{scenario.name}/{instance.repeat_of or instance.id}")
    for (code, what), keys in cases.items():
        yield make_gap(code, f"{what} {_DOUBTS[code]}, in {name_some(keys)}.")


def _other_doubts(instance: Instance, is_recorded: bool) -> Iterator[tuple[str, str]]:
    if (policy := instance.must_follow) and _NO_POLICY.fullmatch(policy):
        yield "empty_policy", "must_follow"
    elif policy and RULES["must_contain"].find_doubt(policy) == "placeholder_entry":
        yield "placeholder_entry", "must_follow"
    elif policy and _ADDRESS.fullmatch(policy):
        yield "file_prompt", "must_follow"
    if is_recorded:  # A log holds what users really typed.
        return
    if any(_ADDRESS.fullmatch(message.content) for message in instance.messages):
        yield "file_prompt", "A prompt"
    if has_stored_results(instance.recording):
        yield "unsent_results", "The recorded conversation"
