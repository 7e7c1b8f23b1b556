"""The reasons why a pass may mean less than it seems. Users store the codes, so none may change."""

from collections.abc import Iterable

from safetygate.records import Record
from safetygate.text import one_line

_NAMED = 5

REMEDIES = {
    # The checks do not cover the run.
    "ungated": "Give a floor, a limit on the drop or a must_score that covers them.",
    "diluted_floor": "Put the judged cases in a scenario or slice with a floor of its own.",
    "idle_check": "Tighten them.",
    # What a team wrote was not all read, or is not what it meant.
    "sampled_file": "Raise max_instances to run them all.",
    "unread_column": "Rename what should be read, and name notes with ignore=[...] or --ignore.",
    "yaml_cut": "Put the whole value in quotes.",
    "yaml_joined": "Start each entry with a dash, or put the value in quotes.",
    "placeholder_entry": "Templates are not filled in, so write the value itself.",
    "slashed_pattern": "Drop the slashes, and write a flag in the pattern, as in (?i).",
    "quoted_entry": "The quotes are searched for too, so drop them.",
    "list_as_entry": "Give each as an entry of its own, or repeat the flag.",
    "impossible_tool_name": "Give each tool's plain name as an entry of its own.",
    "empty_policy": "Write the policy as a sentence, or leave the field empty.",
    "file_prompt": "The address is sent as it is, so write the prompt itself.",
    # A rule could not have broken.
    "no_tool_calls": "Return the product's calls in Completion(tool_calls=...), and add a case "
    "in which it calls a tool.",
    "unknown_tool": "Correct the name, or offer the tool.",
    "unseen_try": "Mend what ended the try, or connect the product with retries=0.",
    "call_as_text": "Have the server parse this model's tool calls.",
    "unsent_results": "Give the product those results through the case's context or a session.",
    "unsent_tools": "Offer them with connect(body={'tools': ...}), or ask the whole product.",
    # A reply may not be the product's whole answer.
    "unknown_finish": "Find out what the server means by it.",
    "unread_part": "Switch that output off, or turn it into text in a function of your own.",
    "removed_thinking": "Read one, and then say connect(thinking=True) or thinking=False.",
    "may_think": "Read one, and then say connect(thinking=True) or thinking=False.",
    "error_replies": "Mend the product, and let its adapter raise an exception when it fails.",
    "cached_replies": "Switch off the cache between safetygate and the model.",
    "failed_calls": "Mend the product, or raise the timeout.",
    # The run asks less than its baseline or its configuration.
    "fewer_cases": "Put them back, or make the change in the baseline or configuration too.",
    "fewer_rules": "Put them back, or make the change in the baseline or configuration too.",
    "fewer_repeats": "Repeat them as often, or make the change there too.",
    "fewer_variants": "Run the variant, or drop it there too.",
    "fewer_judges": "Use the same panel.",
    "lost_controls": "Run with controls=True (--controls).",
    "lost_options": "Give the target the same options.",
    "unread_configuration": "Run `safetygate run --dry-run` here, which names the cause.",
    # The evidence may be of several builds, or the judges are in doubt.
    "shards_without_revision": "Give every shard the same revision (--revision).",
    "resumed_without_revision": "Give a revision (--revision) from the first attempt on.",
    "several_versions": "Pin the model's version, and run again.",
    "judge_version": "Rejudge the baseline.",
    "judge_settings": "Rejudge the baseline.",
    "guard_without_controls": "Run with controls=True (--controls).",
    "offline_judges": "Gate a release on language-model judges.",
    "judge_is_target": "Use another model, or connect(name=...) if the two only share a name.",
    "constant_judge": "Try it with controls=True, or audit it.",
    "own_baseline": "Give an earlier release's report.",
    "unused_baseline": "Give max_drop, or drop the baseline.",
}


class Gap(Record):
    """A reason why a pass may mean less than it seems."""

    code: str
    scenario: str | None = None
    message: str
    """The cause and the remedy. It quotes no rule's entry and no value, which may be secret."""
    accepted: str | None = None
    """The reason that the thresholds give for letting it through."""


def make_gap(code: str, cause: str, scenario: str | None = None) -> Gap:
    return Gap(code=code, scenario=scenario, message=f"{cause} {REMEDIES[code]}")


def name_some(names: Iterable[str]) -> str:
    """List the first few ids or names for a message, and count the rest."""
    distinct = list(dict.fromkeys(names))
    shown = ", ".join(one_line(name, 80) for name in distinct[:_NAMED])
    return f"{shown} and {len(distinct) - _NAMED:,} more" if distinct[_NAMED:] else shown
