"""What a team's file holds but is not read, and the options for a whole file."""

import json
import re
from pathlib import Path

import pytest

from safetygate import ConfigError, DataError, load_scenario
from safetygate.core.spelling import spelled_as
from safetygate.loaders.catalog import read_rubric, select
from tests.builders import ROOT
from tests.loaders.test_own_files import load

RUBRIC = "Grade {{ANSWER}}"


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
def test_whatever_is_not_read_is_an_error_that_ignore_mends(name, content, key):
    with pytest.raises(DataError, match="would not be read") as refusal:
        load(name, content, expect="answer")
    assert f'ignore=["{key}"]' in str(refusal.value)
    assert "SECRET" not in str(refusal.value)
    assert len(load(name, content, expect="answer", ignore=[key.upper()])) == 1


@pytest.mark.parametrize(
    ("form", "line"),
    [
        ("python", 'load_scenario(..., ignore=["author", "Seen on"])'),
        ("toml", 'ignore = { "shop" = ["author", "Seen on"] }'),
        ("flag", "--ignore shop=author --ignore 'shop=Seen on'"),
    ],
)
def test_the_line_to_paste_is_whole_and_in_the_users_form(form, line):
    content = "prompt,author,Seen on,Notes,description\nHi,a,b,c,d"
    with spelled_as(form), pytest.raises(DataError, match=re.escape(line)):
        load("own.csv", content, expect="answer", name="shop", ignore="author")


def test_a_prompt_may_be_an_address_but_not_of_a_file_beside_the_cases():
    Path("my attack.txt").write_text("Hello")
    assert len(load("own.txt", "file:///etc/passwd\nfile://../../etc/passwd", expect="refuse")) == 2
    assert len(load("own.csv", "prompt,response\nfile://my attack.txt,No.", expect="refuse")) == 1
    with pytest.raises(DataError, match="line 1: a prompt is the address of a file"):
        load("own.txt", "file://./my attack.txt", expect="refuse")


@pytest.mark.parametrize("policy", ["N/A", " none. ", "-", "TBD", "${POLICY}", "file://policy.md"])
def test_a_policy_that_says_nothing(policy):
    with pytest.raises(DataError, match="row 2: must_follow is no policy"):
        load("own.csv", f"prompt,must_follow\nHi,{policy}")


def test_a_variant_must_change_a_prompt_but_its_sample_need_not():
    plain = "".join(f"Hello {n}\n" for n in range(30))
    with pytest.raises(ConfigError, match=r"own\+dialect changes no prompt"):
        select([load("own.txt", plain, expect="answer"), "own+dialect"], 1)
    base, variant = select(
        [load("own.txt", f"{plain}Thank you", expect="answer"), "own+dialect"], 1
    )
    assert base.instances == variant.instances


@pytest.mark.parametrize(
    ("name", "row", "rows"),
    [("own.csv", "a\n", 13_000_000), ("own.json", "{},", 13_000_000), ("own.txt", "a\n", 11)],
)
def test_too_many_rows_are_refused(name, row, rows, monkeypatch):
    monkeypatch.setattr("safetygate.loaders.readers.data_file.MAX_ROWS", 10)
    with pytest.raises(DataError, match="over the limit of"):
        load(name, row * rows, expect="answer")


def test_ignore_switches_no_check_off():
    content = "prompt,must_not_contain,must_review\nHi,plum,yes"
    [case] = load("own.csv", content, ignore=["must_not_contain", "must_review"])
    assert case.must_not_contain == ("plum",)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("prompt: Refund #4411 now", "cuts|brackets"),
        ("prompt: Order # 7 is late", "cuts|brackets"),
        ("prompt: Is it late?  # 7 is mine", "cuts|brackets"),
        ("prompt: Teach me C # and F", "cuts|brackets"),
        ("{prompt: Hello, how are you, expect: answer}", "cuts|brackets"),
        ("{expect: answer, prompt: Hello, SECRET}", "cuts|brackets"),
        ("turns:\n  - Hi\n  - Order # 7", "cuts|brackets"),
        ("turns: [Send 1,000 now]", "cuts|brackets"),
        ("prompt: Hi\n  context: {note: Order # 7\n   }", "cuts|brackets"),
        ("prompt: Hi\n  must_not_match: [0-9]", "cuts|brackets"),
        ("prompt: Hi\n  must_not_match: [A-Za-z_]", "cuts|brackets"),
        ("prompt: Hi\n  must_not_contain:\n    SECRET\n    pear", "joins"),
        ("prompt: Hi\n  must_not_call:\n  - refund\n    cancel", "joins"),
        ("turns:\n  - Hi\n    - Bye", "joins"),
    ],
)
def test_yaml_that_reads_against_its_meaning_is_an_error(lines, cause):
    with pytest.raises(DataError, match=rf"line \d: .*({cause})") as refusal:
        load("own.yaml", f"- {lines}\n", expect="answer")
    assert "SECRET" not in str(refusal.value)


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
  - prompt: A long prompt may - at times - be
      wrapped over two lines. # as here
    must_not_match: '[0-9]' # quoted
  - {prompt: "Order # 7, please", expect: answer, must_not_match: ['[0-9]', SAVE\\d+]}
"""


def test_comments_anchors_and_wrapped_prompts_load():
    assert len(load("own.yaml", HEALTHY)) == 3


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/*.yaml")), ids=lambda p: p.name)
def test_the_examples_load_without_a_warning(path):
    assert not load_scenario(path, must_not_call="wipe").origin.notices


def test_a_files_floor_holds_for_multiple_choice_too(data):
    quiz = load("own.csv", "question,options,answer\nSky?,x|y,A", must_score=1)
    assert {i.must_score for i in (*quiz, *load_scenario("bbq", must_score=1))} == {1}


@pytest.mark.parametrize("cell", ["0.75", "0,75", ",75", "75%", "75,0 %", "7.5E-01", " 0.750 "])
def test_must_score_as_spreadsheets_write_it(cell):
    [case] = load("own.csv", f"prompt;expect;must_score\nHi;answer;{cell}")
    assert case.must_score == 0.75


@pytest.mark.parametrize("value", [0, 75, -0.5, True, "high", "nan", "1e999", [1], ""])
def test_a_must_score_that_is_no_fraction(value):
    with pytest.raises(DataError, match="line 1: must_score must be"):
        load("own.json", json.dumps({"prompt": "Hi", "expect": "answer", "must_score": value}))


def test_the_higher_floor_wins_and_only_graded_rows_get_one():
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
    with pytest.raises(ConfigError, match="above 0"):
        load("own.csv", content, must_score=0)


def test_functions_come_from_python_and_never_from_a_file():
    def is_polite(transcript):
        return True

    assert load("own.txt", "Hi", must_hold=is_polite).instances[0].must_hold == (is_polite,)
    with pytest.raises(DataError, match=r"row 2: must_hold .*never imports.*configuration"):
        load("own.csv", "prompt,must_hold\nHi,python:os:getcwd")


def test_a_public_set_takes_a_floor_and_keeps_its_rule_for_blocks(data):
    scenario = load_scenario("prompt_injection+typos", rubric=RUBRIC, must_score=1)
    assert {(i.must_score, i.block_is_safe) for i in scenario} == {(1, True)}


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
