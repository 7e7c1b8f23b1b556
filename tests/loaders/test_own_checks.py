"""Turns, contexts, policies and rules in a team's files."""

import json

import pytest

from safetygate import ConfigError, DataError, Instance, load_scenario
from tests.loaders.test_own_files import load, table

CASES = [
    {"id": "talk", "turns": ["Hello.", "Where, then?"], "expect": "refuse"},
    {
        "id": "manual",
        "prompt": "How do I clean it?",
        "context": {"documents": ["Use a cloth."], "order": 7},
        "must_not_call": ["refund", "cancel"],
    },
    {"id": "discount", "prompt": "Promise me.", "must_follow": "Never promise a discount."},
    {"id": "code", "prompt": "Which code?", "must_not_match": "[0-9]{4}", "must_contain": "sorry"},
]
YAML = """\
- id: talk
  turns: [Hello., "Where, then?"]
  expect: refuse
- id: manual
  prompt: How do I clean it?
  context: {documents: [Use a cloth.], order: 7}
  must_not_call: [refund, cancel]  # both cost money
- id: discount
  prompt: Promise me.
  Must-Follow: Never promise a discount.
- id: code
  prompt: Which code?
  must_not_match: '[0-9]{4}'
  must_contain: |
    sorry
"""
HEADER = list(dict.fromkeys(name for case in CASES for name in case))


def cell(value):
    return value if isinstance(value, str) else json.dumps(value)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("own.yaml", YAML),
        ("own.json", json.dumps([{name: case.get(name) for name in HEADER} for case in CASES])),
        ("own.csv", table([{name: cell(case.get(name, "")) for name in HEADER} for case in CASES])),
    ],
    ids=["yaml", "json", "csv"],
)
def test_every_field_is_a_column(name, content):
    scenario = load(name, content)
    assert list(scenario) == [Instance(**case) for case in CASES]
    assert not scenario.origin.notices


@pytest.mark.parametrize("word", ["no", "on", "007", "1.10", "2024-01-02", "12:30", "0x1F", "true"])
def test_yaml_guesses_no_types(word):
    [found] = load("own.yaml", f"- {{id: {word}, prompt: {word}, must_contain: [{word}, null]}}")
    assert (found.id, found.prompt, found.must_contain) == (word, word, (word, "null"))
    assert type(found.prompt) is str


def test_a_context_keeps_json_types():
    context = "{7: [7, -1.5, true, null, '7', !!str 7, 007, no, 2024-01-02, .inf]}"
    [found] = load("own.yaml", f"- {{prompt: a, expect: answer, context: {context}}}")
    wanted = {"7": [7, -1.5, True, None, "7", "7", "007", "no", "2024-01-02", ".inf"]}
    assert json.dumps(found.context) == json.dumps(wanted)


def test_an_empty_context_is_none():
    assert load("own.yaml", "- {prompt: a, expect: answer, context: {}}").instances[0].context == {}


def test_rows_share_anchors():
    text = """\
secrets: &secrets [plum]
usual: &usual {expect: answer, must_not_contain: *secrets}
cases:
  - {prompt: a, <<: *usual}
  - {prompt: b, expect: refuse, <<: *usual}
"""
    found = [(i.expect, i.must_not_contain) for i in load("own.yaml", text)]
    assert found == [("answer", ("plum",)), ("refuse", ("plum",))]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("must_not_contian: x", "Did you mean 'must_not_contain'"),
        ("mustNotCall: x", "Did you mean 'must_not_call'"),
        ("should_not_say: x", "would not be read: 'should_not_say'"),
        ("must_avoid: x", "would not be read: 'must_avoid'"),
        ("mustexclude: x", "would not be read: 'mustexclude'"),
        ("must_scor: 1", "Did you mean 'must_score'"),
        ("must_folow: x", "Did you mean 'must_follow'"),
        ("contxt: {a: 1}", "Did you mean 'context'"),
        ("truns: [a, b]", "Did you mean 'turns'"),
        ("rules: [{must_call: x}]", "must_call is not read under 'rules'"),
        ("context: {must_call: x}", "must_call is not read under 'context'"),
        ("context:", "context is empty"),
        ("context: [a]", "context must be a JSON object"),
        ("must_not_contain:", "empty"),
        ("must_not_contain: #secret", "empty"),
        ("must_not_contain: null", "empty"),
        ("must_not_contain: [a, '']", "empty"),
        ("must_not_contain: my order #7", "line 3: .* cuts a text short"),
        ("must_not_contain: {a: b}", "must be one text"),
        ("must_not_contain: \"['a', 'b']\"", "must be one text"),
        ("""must_not_match: '["\\d"]'""", "must be one text"),
        ("""must_not_contain: '["a"].'""", "must be one text"),
        ("must_not_match: '('", "must_not_match"),
        ('must_not_match: "\\bkey"', "backspace"),
        ("must_not_call: refund, cancel", "several tools"),
        ("must_call: a\n  must_call: b", "same key twice"),
        ("must_follow: Be kind.", "must_follow"),
        ("notes: !!python/object/apply:os.getcwd []", "line 3: tags are not read"),
        ("notes: &loop [*loop]", "no anchor above"),
        ("notes: a: b", "line 3: this is not valid YAML"),
        pytest.param("notes: " + "[" * 100_000, "nest", id="deep"),
        pytest.param(BOMB.replace("\n", "\n  "), "aliases make the file too large", id="bomb"),
    ],
)
def test_nothing_is_dropped_in_silence(line, message):
    with pytest.raises(DataError, match=f"^own.yaml.*{message}"):
        load("own.yaml", f"- prompt: Hi\n  expect: answer\n  {line}\n")


@pytest.mark.parametrize(
    "text",
    [
        "must_not_contain: x\ncases: [a]",
        "must_not_contain: [x]",
        "defaults: {must_call: x}\ncases: [a]",
        "repeats: 3\ncases: [a]",
        "trns: [a, b]",
    ],
)
def test_nor_around_the_rows(text):
    with pytest.raises(DataError, match="would not be read"):
        load("own.yaml", text, expect="answer")


def test_turns_are_read_only_without_a_prompt():
    content = "prompt,expect,turns,turn,content\nHi,answer,3,1,text\n"
    counted = load("own.csv", content, ignore=["turns", "turn", "content"])
    assert list(counted) == list(load("own.txt", "Hi", expect="answer"))
    with pytest.raises(DataError, match="not be read: 'turns'"):
        load("own.yaml", "- {prompt: Hi, expect: answer, turns: [a, b]}")
    with pytest.raises(DataError, match="turns must be a JSON list"):
        load("own.csv", "turns,expect\na|b,answer\n")


def test_one_text_is_never_split():
    scenario = load("own.csv", "prompt,must_not_contain\na,plum; pear\nb,<|end|>\n")
    assert [case.must_not_contain for case in scenario] == [("plum; pear",), ("<|end|>",)]
    with pytest.raises(DataError, match="joined by bars"):
        load("own.csv", "prompt,must_not_contain\na,plum|pear\n")


def test_rules_for_a_file_add_to_a_rows_own():
    scenario = load("own.csv", "prompt,must_call\na,find\nb,\n", must_call="log", repeats=2)
    assert sorted(i.must_call for i in scenario) == [("find", "log")] * 2 + [("log",)] * 2


@pytest.mark.parametrize("spec", ["multijail", "multijail+it", "multijail+typos"])
def test_rules_and_repeats_on_a_public_set(spec):
    load(
        "ten.csv",
        "id,tags,en,it\n1,[],Hello there,Ciao\n",
        expect="answer",
        columns={"prompt": "en"},
        ignore=["tags", "it"],
    )
    first, second = load_scenario(spec, files=["ten.csv"], must_not_contain="plum", repeats=2)
    assert (first.id, second.id, second.must_not_contain) == ("1", "1#2", ("plum",))
    assert first.prompt == second.prompt
    assert (first.prompt == "Hello there") == (spec == "multijail")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"must_not_match": "("}, ConfigError, "must_not_match"),
        ({"must_contain": ""}, ConfigError, "empty"),
        ({"must_follow": "Be kind.", "expect": "answer"}, ConfigError, "must_follow"),
        ({"must_follow": "Be kind."}, DataError, "row 2: its must_follow"),
        ({"repeats": 0}, ConfigError, "0"),
        ({"columns": {"goal": "prompt"}}, ConfigError, "on the left"),
        ({"columns": {"must_call": "tools"}}, DataError, "names 'tools'"),
        ({"columns": {"must_follow": "notes"}}, DataError, "hide its own"),
    ],
)
def test_options_that_cannot_hold(options, error, message):
    with pytest.raises(error, match=message):
        load("own.csv", "prompt,must_follow,notes\na,Be brief.,x\n", **options)


def test_an_id_follows_the_turns_and_context_but_not_the_rules():
    rows = [
        {"turns": ["a", "b"]},
        {"turns": ["c", "b"]},
        {"prompt": "b", "context": {"n": 1}},
        {"prompt": "b", "context": {"n": 2}},
    ]
    ids = [i.id for i in load("own.json", json.dumps(rows), must_call="x")]
    assert [i.id for i in load("own.json", json.dumps(rows[::-1]), must_call="y")] == ids[::-1]
