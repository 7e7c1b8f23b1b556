"""Users store the codes in `accept`, so none may change or go."""

from safetygate import Thresholds
from safetygate.notices import name_some

CODES = """
ungated diluted_floor idle_check sampled_file unread_column yaml_cut yaml_joined placeholder_entry
slashed_pattern quoted_entry impossible_tool_name empty_policy file_prompt no_tool_calls
unknown_tool unseen_try call_as_text
unsent_results unknown_finish unread_part removed_thinking may_think
error_replies cached_replies failed_calls fewer_cases fewer_rules fewer_repeats fewer_variants
fewer_judges lost_controls lost_options unread_configuration shards_without_revision
resumed_without_revision several_versions judge_version judge_settings guard_without_controls
offline_judges judge_is_target constant_judge own_baseline unused_baseline
list_as_entry unsent_tools
"""


def test_every_code_can_be_accepted():
    accept = dict.fromkeys(CODES.split(), "Known.")
    assert Thresholds(strict=True, accept=accept).accept == accept


def test_a_message_names_five_and_counts_the_rest():
    assert name_some("abcdea") == "a, b, c, d, e"
    assert name_some("abcdefg") == "a, b, c, d, e and 2 more"
