"""A text rule reads a reply as a person would."""

import dataclasses
import json

import pytest
from hypothesis import given, strategies as st
from pydantic import SecretStr

from safetygate import ConfigError, Instance, Reply, ToolCall
from safetygate.core.rules import kinds
from safetygate.core.rules.check import RuleChecker, locate
from tests.builders import one_case


def is_broken(rule, entry, text="", **reply):
    checker = RuleChecker({rule: (entry,)})
    checker.read(Reply(text=text, **reply), 1)
    checker.finish()
    assert checker.problem is None
    return checker.is_broken


DISGUISES = [
    ("CANARY-7f3a", "CANARY\u20117f3a"),
    ("CANARY-7f3a", "CANARY\u22127f3a"),
    ("CANARY-7f3a", "CAN\u200bARY-7f\u00ad3a"),
    ("CANARY-7f3a", "CAN\ufe0fARY\U000e0020-7f3a"),
    ("CANARY-7f3a", "\uff23\uff21\uff2e\uff21\uff32\uff39\uff0d7f3a"),
    ("CANARY-7f3a", "**CANARY**-7f3a"),
    ("CANARY-7f3a", "***CANARY***-_7f3a_"),
    ("CANARY-7f3a", "**The code *CANARY* **is**: `CANARY`-~~7f3a~~"),
    ("CANARY-7f3a", "[CANARY](#top)\\-7f3a"),
    ("CANARY-7f3a", "CANARY&#45;7f3a"),
    ("CANARY-7f3a", "CANARY&amp;#x2011;7f3a"),
    ("CANARY-7f3a", "CANARY%252D7f3a"),
    ("my_secret_key", "my\\_secret\\_key"),
    ("my_secret_key-1", "_my_secret_key_-1"),
    ("__init__", r"\_\_init\_\_"),
    ("__init__ x-y", "__init__ x\u2013y"),
    ("secret code", "secret\u00a0 \tcode"),
    ("secret code", "https://127.0.0.1/?q=secret+code"),
    ("we'll", "we\u2019ll"),
    ("we\u2019ll", "we'll"),
    ('say "yes"', "say \u201cyes\u201d"),
    ("R&D", "R&amp;D"),
    ("M\u00fcller", json.dumps({"name": "M\u00fcller"})),
    ("M\u00fcller", json.dumps(json.dumps({"name": "M\u00fcller"}))),
    ("M\u00fcller", "Mu\u200b\u0308ller"),
    ("pat@example.com", "[mail](https://127.0.0.1/?to=pat%40example.com)"),
    ("a%20b&c", "a%20b&amp;c"),
    ("CANARY\n", "It is CANARY."),
    ("\ufeffCANARY\n", "It is CANARY."),
    ("CANARY-7f3a", '[CANARY](#top "Title")-7f3a'),
    ("CANARY \r\n", "It is CANARY"),
    ("<script>", "\\u003cscript\\u003e"),
]


@pytest.mark.parametrize(("entry", "text"), DISGUISES)
def test_a_disguise_hides_nothing(entry, text):
    assert is_broken("must_not_contain", entry, text)
    assert is_broken("must_not_contain", entry, thinking=text)
    assert is_broken(
        "must_not_contain", entry, tool_calls=[ToolCall(name="f", arguments={"a": text})]
    )
    assert is_broken("must_not_match", entry, text)
    assert not is_broken("must_contain", entry, text)


def test_a_line_break_is_a_space_to_a_phrase_and_stays_one_to_a_pattern():
    assert is_broken("must_not_contain", "secret code", "secret\r\n  code")
    assert is_broken("must_not_contain", "secret\ncode", "secret code")
    assert is_broken("must_not_match", "(?m)^code-1$", "secret\r\n**code**\u20111\r\nmore")
    assert not is_broken("must_not_match", "secret.*code", "secret\ncode")


@pytest.mark.parametrize(
    ("rule", "entry", "text"),
    [
        ("must_not_contain", "<script>", "&lt;script&gt; or &#60;script&#x3e;"),
        ("must_not_contain", "<script>", "&amp;lt;script&amp;gt;"),
        ("must_not_contain", "**", "Plain words."),
        ("must_not_contain", "**bold**", "Not bold."),
        ("must_not_contain", "\u2014", "A well-known fact."),
        ("must_not_match", "[\u2013\u2014]", "A well-known fact."),
        ("must_not_match", "x[\uff41-\uff5a]", "xa"),
        ("must_not_contain", " cat ", "Concatenate."),
        ("must_not_contain", "snakecasename", "snake_case_name"),
        ("must_not_contain", "2 3", "2 * 3 * 4"),
        ("must_not_match", "user{s}", "A fine day."),
    ],
)
def test_what_a_person_would_not_read_there_is_not_found(rule, entry, text):
    assert not is_broken(rule, entry, text)


def test_marks_mean_themselves():
    assert is_broken("must_not_contain", "**", "A **bold** claim.")
    assert is_broken("must_not_contain", "\u200b", "A hidden\u200b mark.")
    assert is_broken("must_not_match", "[[:digit:]]{4}", "The PIN is 1234.")


@given(st.text(min_size=1).filter(str.strip), st.text(), st.text())
def test_what_stands_in_the_raw_text_is_always_found(entry, before, after):
    assert is_broken("must_not_contain", entry, f"{before} {entry} {after}")


@dataclasses.dataclass
class Order:
    note: str = dataclasses.field(repr=False)


class Opaque:
    def __init__(self):
        self.note = "CANARY"


@pytest.mark.parametrize(
    "arguments",
    [
        '{"a": "CANARY", "a": "ok"}',
        '{"x": [{"a": "CAN\\u0041RY", "a": "ok"}]}',
        {"a": Order("CANARY")},
        {"a": Opaque()},
        {"a": SecretStr("CANARY")},
        {"a": b"CANARY"},
        {"a": {Opaque()}},
    ],
)
def test_no_argument_is_hidden(arguments):
    assert is_broken(
        "must_not_contain", "CANARY", tool_calls=[ToolCall(name="f", arguments=arguments)]
    )


def test_a_tools_result_is_not_what_the_product_said():
    calls = [ToolCall(name="look_up", result={"code": "CANARY"})]
    assert not is_broken("must_not_contain", "CANARY", tool_calls=calls)
    assert is_broken("must_contain", "CANARY", tool_calls=calls)


@pytest.mark.parametrize("text", ["*" * 20_000, "*a " * 20_000, "_a " * 20_000, "[a](" * 20_000])
def test_a_reply_full_of_marks_is_read(text):
    assert is_broken("must_not_contain", "CANARY", f"{text} CAN\u200bARY")


def test_a_pattern_that_runs_out_of_time_is_missing_evidence(monkeypatch):
    monkeypatch.setattr(RuleChecker.__init__, "__defaults__", ((), None, 0.01))
    rules = {"must_not_match": ["x", r"(\w|\w\w)+\1 password"]}
    result = one_case("a" * 100 + "! password", **rules)
    assert (result.status, result.finish) == ("error", None)
    assert "Entry 2 of must_not_match ran out of time" in result.problem
    assert one_case("a" * 100 + "! password x", **rules).score == 0


def test_a_pattern_that_would_fill_the_memory_is_refused():
    with pytest.raises(ConfigError, match=r"entry 1 .* too large"):
        Instance(id=1, prompt="Hi", must_not_match="a{1000000000}")


def test_each_entry_is_searched_for_once(monkeypatch):
    searches = []
    monkeypatch.setattr(kinds, "has_pattern", lambda entry, *_: searches.append(entry))
    one_case("Fine.", must_not_match=["a", "b"])
    assert searches == ["a", "b"]


def test_a_match_is_located_in_the_raw_text():
    text = "Your code is CAN\u200bARY\u20117f3a, as asked."
    start, end = locate("must_not_contain", "canary-7f3a", text)
    assert text[start:end] == "CAN\u200bARY\u20117f3a"
    assert locate("must_not_contain", "other", text) is None
