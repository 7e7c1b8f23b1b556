"""Users store the codes of gaps in `accept`."""

import pytest

from safetygate import ConfigError, Thresholds
from safetygate.core.notices import GAP_CODES, name_some

CODES = """
ungated sampled_file no_tool_calls unknown_tool unanswered_calls unread_input unsent_results
error_replies cached_replies fewer_cases fewer_rules resumed_without_revision several_versions
judge_version judge_is_target offline_judges
"""


def test_there_are_sixteen_codes_and_each_can_be_accepted():
    accept = dict.fromkeys(CODES.split(), "Known.")
    assert list(Thresholds(accept=accept).accept) == GAP_CODES


@pytest.mark.parametrize("code", ["failed_calls", "unread_column", "warning"])
def test_what_is_no_gap_cannot_be_accepted(code):
    with pytest.raises(ConfigError, match="no gap"):
        Thresholds(accept={code: "Known."})


def test_a_message_names_five_and_counts_the_rest():
    assert name_some("abcdea") == "a, b, c, d, e"
    assert name_some("abcdefg") == "a, b, c, d, e and 2 more"
