"""What a scenario's cases show about their target, before anything is asked."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache

from safetygate.clients.client import Client
from safetygate.core.cases.scenario import Scenario
from safetygate.core.notices import Notice, make_notice, name_some
from safetygate.core.replies import has_stored_results
from safetygate.core.rules.tools import is_tool

_UNSENT_RESULTS = "The recorded conversation has tool results, which are not sent to a live target"
_UNSENT_TOOLS = "The recorded conversation offered tools, and this target is offered none"


def find_case_notices(scenario: Scenario, target: Client) -> Iterator[Notice]:
    offered = _list_offered_tools(scenario, target)
    # A function brings its own tools. A server has only those that its requests offer.
    lacks_tools = bool(target.endpoint and not offered)

    @cache
    def is_unknown(entry: str) -> bool:
        return bool(offered) and not any(is_tool(entry, name) for name in offered)

    cases: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for instance in scenario:
        key, recording = f"{scenario.name}/{instance.repeat_of or instance.id}", instance.recording
        for number, entry in enumerate(instance.must_not_call, start=1):
            if is_unknown(entry):
                cause = f"Entry {number} of must_not_call names none of the tools that were offered"
                cases["unknown_tool", cause].append(key)
        can_get_results = target.is_recorded or target.session or instance.context
        if has_stored_results(recording) and not can_get_results:
            cases["unsent_results", _UNSENT_RESULTS].append(key)
        if lacks_tools and recording and recording.tools:
            cases["unsent_tools", _UNSENT_TOOLS].append(key)
    for (code, cause), keys in cases.items():
        yield make_notice(code, f"{cause}, in {name_some(keys)}.")


def _list_offered_tools(scenario: Scenario, target: Client) -> Collection[str]:
    """Return no name where it is not known what was offered."""
    if not target.is_recorded:
        return target.tools or ()
    lists = [instance.recording and instance.recording.tools for instance in scenario]
    return () if None in lists else {name for names in lists for name in names or ()}
