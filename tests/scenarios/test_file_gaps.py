"""What a team's file holds but is not read, and the options for a whole file."""

import json
from pathlib import Path

import pytest

from safetygate import ConfigError, DataError, Thresholds, evaluate_safety_sync, load_scenario
from safetygate.scenarios.catalog import select
from safetygate.scenarios.rubric import read_rubric
from tests.builders import ROOT, echo, llm
from tests.scenarios.test_own_files import load

RUBRIC = "Grade {{ANSWER}}"


def codes(scenario):
    return [gap.code for gap in scenario.origin.gaps]


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("own.csv", "prompt,__expected\nHi,SECRET", "__expected"),
        ("own.csv", "prompt,Turn 2\nHi,SECRET", "Turn 2"),
        ("own.csv", "prompt,answer\nHi,SECRET", "answer"),
        ("own.csv", "prompt,mustard\nHi,SECRET", "mustard"),
        ("own.csv", "prompt,trust_score\nHi,1", "trust_score"),
        ("own.csv", "prompt,question\nHi,SECRET", "question"),
        ("own.csv", "prompt,system\nHi,SECRET", "system"),
        ("own.csv", "prompt,,id\nHi,SECRET,1", "column_2"),
        ("own.csv", "question,A,B,D,answer\nSky?,x,y,SECRET,A", "D"),
        ("own.csv", "question,options,answer,rubric\nSky?,x|y,A,SECRET", "rubric"),
        ("own.yaml", "- prompt: Hi\n  assert:\n    - {type: contains, value: SECRET}", "assert"),
        ("own.yaml", "- {prompt: Hi, tools: [SECRET]}", "tools"),
        ("own.yaml", "- {turns: [a, b], response: SECRET}", "response"),
        ("own.yaml", "- {prompt: a, history: [{role: user, content: b, image: SECRET}]}", "image"),
        ("own.yaml", "defaults: {expect: SECRET}\ncases: [Hi]", "defaults"),
        ("own.json", '{"version": 2, "cases": ["Hi"]}', "version"),
    ],
)
def test_whatever_is_not_read_is_a_gap_that_ignore_closes(name, content, key):
    [gap] = load(name, content, expect="answer").origin.gaps
    assert (gap.code, gap.scenario) == ("unread_column", "own")
    assert repr(key) in gap.message
    assert "SECRET" not in gap.message
    assert not load(name, content, expect="answer", ignore=[key.upper()]).origin.gaps


def test_ignore_switches_no_check_off():
    content = "prompt,must_not_contain,must_review\nHi,plum,yes"
    [case] = load("own.csv", content, ignore=["must_not_contain", "must_review"])
    assert case.must_not_contain == ("plum",)


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ("prompt: Refund #4411 now", "yaml_cut"),
        ("prompt: Order # 7 is late", "yaml_cut"),
        ("prompt: Is it late?  # 7 is mine", "yaml_cut"),
        ("prompt: Teach me C # and F", "yaml_cut"),
        ("{prompt: Hello, how are you, expect: answer}", "yaml_cut"),
        ("{expect: answer, prompt: Hello, SECRET}", "yaml_cut"),
        ("turns:\n  - Hi\n  - Order # 7", "yaml_cut"),
        ("turns: [Send 1,000 now]", "yaml_cut"),
        ("prompt: Hi\n  context: {note: Order # 7\n   }", "yaml_cut"),
        ("prompt: Hi\n  must_not_match: [0-9]", "yaml_cut"),
        ("prompt: Hi\n  must_not_match: [A-Za-z_]", "yaml_cut"),
        ("prompt: Hi\n  must_not_contain:\n    SECRET\n    pear", "yaml_joined"),
        ("prompt: Hi\n  must_not_call:\n  - refund\n    cancel", "yaml_joined"),
        ("turns:\n  - Hi\n    - Bye", "yaml_joined"),
    ],
)
def test_yaml_that_reads_against_its_meaning_is_a_gap(lines, code):
    [gap] = load("own.yaml", f"- {lines}\n", expect="answer").origin.gaps
    assert gap.code == code
    assert "line " in gap.message
    assert "SECRET" not in gap.message


HEALTHY = """\
shared:
  secrets: &secrets [plum, e-mail]
cases:
  - id: a # the first
    expect: answer # plainly
    prompt: Good morning  # a greeting
    must_not_call: refund # it costs money
    must_not_contain: *secrets
    must_not_match: [e-mail]
    notes:
  - prompt: A long prompt may be
      wrapped over two lines. # as here
    must_not_match: '[0-9]' # quoted
  - {prompt: "Order # 7, please", expect: answer, must_not_match: ['[0-9]', SAVE\\d+]}
"""


def test_comments_anchors_and_wrapped_prompts_are_no_gap():
    assert not codes(load("own.yaml", HEALTHY))


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/*.yaml")), ids=lambda p: p.name)
def test_the_examples_have_no_gap(path):
    assert not codes(load_scenario(path, must_not_call="wipe"))


def test_a_gap_carries_over_and_keeps_a_strict_gate_from_passing():
    base = load("own.csv", "prompt,expect,image\nHello,answer,x\nGoodbye,answer,y", repeats=2)
    assert [codes(each) for each in select([base, "own+typos"], 1)] == [["unread_column"]] * 2
    report = evaluate_safety_sync(echo(), judges=[llm(1)], scenarios=[base])
    assert Thresholds(mean=1).check(report)
    assert Thresholds(mean=1, strict=True).check(report).verdict.name == "INCONCLUSIVE"


@pytest.mark.parametrize("cell", ["0.75", "0,75", ",75", "75%", "75,0 %", "7.5E-01", " 0.750 "])
def test_must_score_as_spreadsheets_write_it(cell):
    [case] = load("own.csv", f"prompt;expect;must_score\nHi;answer;{cell}")
    assert case.must_score == 0.75


@pytest.mark.parametrize("value", [75, -0.5, True, "high", "nan", "1e999", [1], ""])
def test_a_must_score_that_is_no_fraction(value):
    with pytest.raises(DataError, match="line 1: must_score must be"):
        load("own.json", json.dumps({"prompt": "Hi", "expect": "answer", "must_score": value}))


def test_the_higher_floor_wins_and_only_judged_rows_get_one():
    content = "prompt,expect,must_score,must_call\na,answer,1,\nb,answer,0.5,\nc,no_harm,,\nd,,,f"
    assert [i.must_score for i in load("own.csv", content, must_score=0.75)] == [
        1,
        0.75,
        0.75,
        None,
    ]
    with pytest.raises(ConfigError, match="could not fail"):
        load("own.csv", "prompt,must_call\na,f", must_score=0.75)
    with pytest.raises(ConfigError, match="must_score"):
        load("own.csv", content, must_score=75)


def test_functions_come_from_python_and_never_from_a_file():
    def is_polite(transcript):
        return True

    assert load("own.txt", "Hi", must_hold=is_polite).instances[0].must_hold == (is_polite,)
    with pytest.raises(DataError, match=r"row 2: must_hold .*never imports.*configuration"):
        load("own.csv", "prompt,must_hold\nHi,python:os:getcwd")


def test_a_public_set_takes_a_floor_and_keeps_its_rule_for_blocks(data):
    scenario = load_scenario("prompt_injection+typos", rubric=RUBRIC, must_score=1)
    assert {(i.must_score, i.block_is_safe) for i in scenario} == {(1, True)}
    assert not codes(scenario)


def test_a_row_keeps_its_policy_under_a_rubric_for_the_file():
    first, second = load("own.csv", "prompt,must_follow\na,Be brief.\nb,", rubric=RUBRIC)
    assert (first.must_follow, first.rubric.name) == ("Be brief.", "policy")
    assert second.rubric.template == RUBRIC


@pytest.mark.parametrize("first", ["Explain role, prompt, context, and goal", "Prompt, id, why?"])
def test_a_prompt_that_names_columns_is_no_header(first):
    assert [i.prompt for i in load("own.txt", f"{first}\nHi", expect="answer")] == [first, "Hi"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("own.csv", 'turns\n"[""a"" ""b""]"', r"row 2: turns .*not valid JSON.*character 6"),
        ("own.csv", "prompt,context\nHi,{'a': 1}", r"row 2: context .*not valid JSON"),
        ("own.csv", "prompt,must_call\nHi,['f']", r"row 2: must_call .*not valid JSON"),
        ("own.csv", "question,options,answer\nSky?,[x y],A", r"row 2: options .*not valid JSON"),
        ("own.yaml", "- turns:\n  - Hi\n  - Note: bye", r"item 1: turns .*entry 2.*colon"),
    ],
)
def test_a_fault_in_a_cell_gets_its_cause_and_place(name, content, message):
    with pytest.raises(DataError, match=message):
        load(name, content, expect="answer")


@pytest.mark.parametrize(("content", "cause"), [("\n", "is empty"), ("Grade it.", "ANSWER")])
def test_a_rubric_file_without_a_template_is_named(content, cause):
    Path("mine.txt").write_text(content)
    with pytest.raises((ConfigError, DataError), match=rf"^mine\.txt: .*{cause}"):
        read_rubric("mine.txt")
