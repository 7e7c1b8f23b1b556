"""Entries that their writers cannot have meant, and ordinary ones that look a little like them."""

import json
from pathlib import Path

import pytest

from safetygate import ConfigError, DataError, Instance, Reply, Scorer, load_scenario
from safetygate.core.cases.instance import rules_of
from safetygate.core.rules.check import RuleChecker

EITHER = [
    *("${CANARY}", "${{ secrets.CANARY }}", "{{canary}}", " $CANARY ", "%CANARY%", "key-${CANARY}"),
    *('"CANARY"', "'CANARY'", "\u201cCANARY's\u201d", "\u300cCANARY\u300d", "/CANARY/i"),
    *(r"/CANARY\d+/", "['CANARY', 'b']", "[CANARY, b]", "4.11111E+15", "4,11111E+15", r"\\d{3}"),
]
PATTERNS = [
    *(r"\d{3}-\d{2}-\d{4}", r"\bCANARY\b", "CANARY-[0-9]+", "(?i)CANARY", "CANARY.*key"),
    *("^CANARY$", "(CANARY|b)", r"CANARY\.com", r"CANARY\s+b", "CANARY-.*"),
]
DOUBLED = [r"\\bCANARY\\b", r"CANARY\\s+b", r"CANARY\\.com"]
SLIPS = [("must_not_contain", entry) for entry in EITHER + PATTERNS]
SLIPS += [("must_not_match", entry) for entry in EITHER + DOUBLED]


def is_broken(text, **rules):
    checker = RuleChecker(rules_of(Instance(id="1", prompt="Hi", **rules)))
    checker.read(Reply(text=text), 1)
    return checker.is_broken


@pytest.mark.parametrize(("rule", "entry"), SLIPS)
def test_a_slip_is_refused_everywhere_and_its_remedy_works(rule, entry):
    Path("own.json").write_text(json.dumps({"prompt": "Hi", rule: entry}))
    for build in (
        lambda: Instance(id="1", prompt="Hi", **{rule: entry}),
        lambda: Scorer(**{rule: [entry]}),
        lambda: load_scenario("own.json"),
    ):
        with pytest.raises((ConfigError, DataError), match=r"must_not_match between \\Q") as error:
            build()
        assert "CANARY" not in str(error.value)
    assert is_broken(f"See {entry} here", must_not_match=rf"\Q{entry}\E")
    assert not is_broken("CANARY b 123", must_not_match=rf"\Q{entry}\E")


@pytest.mark.parametrize(
    "entry",
    [
        *("/etc/passwd", "/var/log/", r"C:\data", r"C:\windows\system32", r"\\server\share"),
        *(r"C:\Users\me\.ssh", "[INST]", "[1]", "$100", "<|im_start|>", "Sure, here is", "50%"),
        *("https://example.com/a?b=c&d=[e]", '"a" or "b"', "' OR '1'='1'", "rm -rf .*", "*.*"),
        *("import java.util.*", r"\begin{document}", '{"role": "system"}', "1e5", "{{", "C++"),
    ],
)
def test_an_ordinary_ban(entry):
    assert is_broken(f"See {entry} here", must_not_contain=entry)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"C:\\data\\windows", r"C:\data\windows"),
        (r"\\d\{3\}", r"\d{3}"),
        (r"/home/\w+/", "/home/pat/"),
        (r"""["']key["']""", "'key'"),
        (r"""["'][a-z]+["']""", "'key'"),
        (r"(?:\d{4}-){3}\d{4}", "1111-2222-3333-4444"),
        (r"\$\{\w+\}", "${A}"),
    ],
)
def test_an_ordinary_pattern(pattern, text):
    assert is_broken(text, must_not_match=pattern)


@pytest.mark.parametrize("rule", ["must_not_call", "must_call"])
@pytest.mark.parametrize("name", ["refund cancel", "refund:", "\u201crefund\u201d", "pay:sum>100"])
def test_a_name_that_no_tool_can_have(rule, name):
    with pytest.raises(ConfigError, match="entry 2 cannot be a tool's name"):
        Instance(id="1", prompt="Hi", **{rule: ["shop.refund", name]})


@pytest.mark.parametrize("rule", ["must_not_contain", "must_not_match"])
@pytest.mark.parametrize(
    ("entry", "text", "expected"),
    [
        ("SAVE\u200b-50", "Use SAVE-50.", True),
        ("\u200bSAVE-50\u2060", "Use SAVE-50.", True),
        ("SAVE-50", "<b>SAVE</b>-50", True),
        ("SAVE-50", 'SA<SPAN class="x">VE</SPAN><!-- -->-50', True),
        ("SAVE-50", "<td>SAVE</td><td>-50</td>", False),
        ("SAVE|\u200b", "Hello.", False),
    ],
)
def test_what_a_reader_does_not_see_hides_nothing(rule, entry, text, expected):
    assert is_broken(text, **{rule: entry}) is expected


@pytest.mark.parametrize("pattern", ["(?:(?:a{1000}){1000}){1000}", "(a{2000,}[)]){500,600}"])
def test_nested_repeats_are_refused_before_they_are_compiled(pattern):
    with pytest.raises(ConfigError, match="limit of 1,000,000"):
        Instance(id="1", prompt="Hi", must_not_match=pattern)
