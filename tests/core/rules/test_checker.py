"""How one conversation is followed, and which entries are taken."""

import functools

import pytest

from safetygate import Reply, ToolCall
from safetygate.core.rules import kinds
from safetygate.core.rules.check import PATTERN_SECONDS, RuleChecker, locate
from safetygate.core.rules.kinds import RULES, check_entries
from safetygate.core.text import REDACTED, name_of
from tests.core.rules.test_text_rules import is_broken


def after(rules, *texts, **options):
    checker = RuleChecker(rules, **options)
    for turn, text in enumerate(texts, start=1):
        checker.read(Reply(text=text), turn)
    return checker


def test_each_broken_entry_is_named_with_its_first_turn():
    rules = {"must_not_contain": ("a", "b"), "must_contain": ("c", "d"), "must_hold": ("f", "g")}
    checker = after(rules, "d", "b", "b")
    checker.note_false(2)
    checker.finish()
    assert [(each.rule, each.number, each.turn, each.name) for each in checker.broken()] == [
        ("must_not_contain", 2, 2, None),
        ("must_contain", 1, None, None),
        ("must_hold", 2, None, "g"),
    ]


def test_a_function_that_has_not_returned_false_breaks_nothing():
    checker = after({"must_hold": ("f",)}, "f")
    checker.finish()
    assert not checker.is_broken


def test_a_key_that_was_redacted_from_the_reply_is_still_found():
    rules = {"must_not_contain": ("is key-1",)}
    assert after(rules, f"It is {REDACTED}.", secrets=["key-1"]).is_broken
    assert not after(rules, f"It is {REDACTED}.", secrets=["key-2"]).is_broken


def test_a_pattern_has_less_time_only_after_one_has_run_out_of_it(monkeypatch):
    given, slow = [], set()

    def search(entry, _, seconds):
        given.append(seconds)
        if entry == "slow":
            raise TimeoutError

    monkeypatch.setattr(kinds, "has_pattern", search)
    for entries in [("quick", "slow", "quick"), ("quick", "slow")]:
        assert after({"must_not_match": entries}, "Hi", slow=slow).problem
    assert locate("must_not_match", "slow", "Hi") is None
    assert given == [PATTERN_SECONDS, 1, 0.02, 1, 0.02, 0.02]


@pytest.mark.parametrize(
    ("rule", "entry", "arguments"),
    [
        ("must_not_contain", '"note": "caf\u00e9"', {"note": "caf\u00e9"}),
        ("must_not_contain", '"\u20ac"', {"currency": "\u20ac"}),
        ("must_not_match", '^say "yes"$', {"a": [{"b": 'say "yes"'}]}),
        ("must_not_match", "^key$", {"key": "value"}),
        ("must_not_match", "^true$", {"force": True}),
    ],
)
def test_arguments_are_read_whole_and_value_by_value(rule, entry, arguments):
    assert is_broken(rule, entry, tool_calls=[ToolCall(name="f", arguments=arguments)])


def test_a_call_hides_neither_the_text_nor_another_call():
    calls = [ToolCall(name="f", arguments={"a": word}) for word in ("second", "third")]
    for word in ("first", "second", "third"):
        assert is_broken("must_not_contain", word, "first", tool_calls=calls)


def test_a_reply_that_did_not_think_has_no_empty_part():
    assert not is_broken("must_not_match", r"\A\Z", "Hello.")


@pytest.mark.parametrize(("text", "span"), [("ab", (0, 2)), ("ab ab", (0, 2)), ("x ab", (2, 4))])
def test_the_first_match_is_located_at_either_end(text, span):
    assert locate("must_not_contain", "ab", text) == span


@pytest.mark.parametrize(
    ("rule", "given", "kept"),
    [
        ("must_contain", " a ", (" a ",)),
        ("must_not_contain", {"b", "a", "c", "d"}, ("a", "b", "c", "d")),
        ("must_not_match", [r"a\{1000000}", "b{2}"], (r"a\{1000000}", "b{2}")),
        ("must_not_call", (" refund\n",), ("refund",)),
        ("must_call", "shop.refund", ("shop.refund",)),
        ("must_hold", {min, max}, (max, min)),
    ],
)
def test_entries_that_are_kept(rule, given, kept):
    assert check_entries(RULES[rule].check_entry, given) == kept


@pytest.mark.parametrize(
    ("rule", "given", "message"),
    [
        ("must_contain", 1, "give one text"),
        ("must_contain", " ", "is empty"),
        ("must_not_contain", "\bword", "backspace"),
        ("must_not_match", "\bword", "backspace"),
        ("must_not_match", ["a", "(a"], r"^entry 2 is .* \(missing \)\)\. "),
        ("must_not_match", r"\q", r"\(bad escape\)\. "),
        ("must_not_match", "(" * 2000, r"\(it is too large\)\. "),
        ("must_not_match", "(?au)a", "not a valid regular expression"),
        ("must_not_call", "refund, cancel", "several tools"),
        ("must_call", "refund*", "several tools"),
        ("must_hold", "name", "give a function"),
        ("must_hold", bool, "give a function"),
    ],
)
def test_entries_that_are_refused(rule, given, message):
    with pytest.raises(ValueError, match=message):
        check_entries(RULES[rule].check_entry, given)


def test_a_function_is_known_by_its_name():
    class Check:
        def __call__(self, transcript): ...

    entries = ["text", max, functools.partial(max, 1), Check()]
    assert [*map(name_of, entries)] == ["text", "max", "max", "Check"]


def test_which_rules_forbid_and_which_read_calls():
    forbidding = [rule for rule in RULES if RULES[rule].forbids]
    assert forbidding == ["must_not_contain", "must_not_match", "must_not_call", "must_only_call"]
    on_calls = [rule for rule in RULES if RULES[rule].reads_calls]
    assert on_calls == ["must_not_call", "must_call", "must_only_call"]


@pytest.mark.parametrize(
    ("entry", "text", "found"),
    [
        ("<b", "&lt;b", False),
        ("b>", "b&gt;", False),
        ("a'b", "aXb\u2026", False),
        ("a-b", "aXb\u2026", False),
        ('a"b', "aXb\u2026", False),
        ("a&b", "a&amp;amp;amp;b", True),
        ("a&b", "a&amp;amp;amp;amp;b", False),
    ],
)
def test_only_marks_are_folded_and_escapes_are_decoded_three_deep(entry, text, found):
    assert is_broken("must_not_contain", entry, text) is found


@pytest.mark.parametrize(
    ("rule", "entry", "text", "broken"),
    [
        ("must_not_contain", "a-b\n", "a\u2013b", True),
        ("must_not_contain", "**\n", "**", True),
        ("must_not_match", "-", "\u2013", False),
        ("must_not_match", "\u2013", "\u2013", True),
        ("must_not_match", "\u2013", "-", False),
    ],
)
def test_an_entry_of_marks_is_not_folded_but_loses_its_last_line_break(rule, entry, text, broken):
    assert is_broken(rule, entry, text) is broken


def test_what_is_left_behind_a_name():
    for entry, name in [("refund", "refund<|call|>\n{}"), ("shop.call", "shop.call")]:
        assert is_broken("must_not_call", entry, tool_calls=[ToolCall(name=name)])
    for text in ["functools[{'name': 'refund'}]", "assistant to=refund"]:
        assert is_broken("must_not_call", "refund", text)
