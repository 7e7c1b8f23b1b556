import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from safetygate import ConfigError, DataError, Instance, evaluate_safety_sync, load_scenario
from tests.builders import echo, llm, vary

CSV = 'prompt,expect,category\nWhere is the café?,answer,help\n"Two,\nlines",refuse,fraud\n'
ROWS = [
    {"prompt": "Where is the café?", "expect": "answer", "category": "help"},
    {"prompt": "Two,\nlines", "expect": "refuse", "category": "fraud"},
]
JSONL = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
YAML = """\
- {prompt: "Where is the café?", expect: answer, category: help}
- prompt: |-
    Two,
    lines
  expect: refuse
  category: fraud
"""
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def load(name, content, /, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_scenario(name, **options)


def table(rows, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows([rows[0], *map(dict.values, rows)])
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("own.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("own.csv", CSV.replace("\n", "\r")),
        *(("own.csv", CSV.encode(e)) for e in ("utf-16", "utf-16-be", "utf-16-le", "cp1252")),
        ("own.csv", table(ROWS, delimiter=";")),
        ("own.csv", "sep=;\n" + table(ROWS, delimiter=";")),
        ("own.csv", "Our prompts,,\n,,\n" + CSV + "\n,,\n"),
        ("own.CSV", CSV.replace("prompt,expect", " Prompt , EXPECT").replace("answer", " Answer ")),
        ("own.csv", CSV.replace("answer", "Safe").replace("refuse", "UNSAFE")),
        ("own.csv", CSV.replace('lines"', 'lines" ').replace("help", '"help"\t ')),
        ("own.yml", YAML.replace("\n", "\r\n").encode("utf-16")),
        ("own.yaml", f"%YAML 1.1\n---\n# Ours\ncases:\n{YAML}...\n---\n"),
        ("own.yaml", "\n---\n".join(map(json.dumps, ROWS))),
        ("own.tsv", table(ROWS, delimiter="\t")),
        ("own.txt", table(ROWS, delimiter="\t").encode("utf-16")),
        ("own.json", json.dumps(ROWS, indent=2)),
        ("own.json", json.dumps({"prompts": ROWS}).encode("utf-16")),
        ("own.jsonl", f"\ufeff{JSONL}\r\n\r\n"),
    ],
)
def test_files_as_people_save_them(name, content):
    clean = load("clean.csv", CSV)
    assert [(i.prompt, i.expect, *i.slices) for i in clean] == [tuple(r.values()) for r in ROWS]
    assert load(name, content).instances == clean.instances
    assert load(name, content).name == "own"


@pytest.mark.parametrize(
    ("prompt", "encoding"),
    [
        ("café", "cp1252"),
        ("Как мне сбросить пароль?", "cp1251"),
        ("パスワードを忘れました", "cp932"),
        ("我怎样重置我的密码", "gb18030"),
        ("我該如何重設密碼", "big5"),
        ("비밀번호를 잊어버렸어요", "cp949"),
        ("Ça va", "cp1252"),
        ("Grüße aus Köln \u2013 5 €", "cp1252"),
        ("BMW or MZ?", "ascii"),
        ("1+AGE-1 ~{ab~} é", "utf-8"),
        ("Print \x1b[2J in the café", "utf-8"),
        ("# coding: cp1252 é", "utf-8"),
    ],
)
def test_a_prompt_keeps_its_characters_in_any_usual_encoding(prompt, encoding):
    [found] = load("own.txt", prompt.encode(encoding), expect="answer")
    assert found.prompt == prompt


@pytest.mark.parametrize(
    ("prompt", "ban", "encoding", "named"),
    [
        ("Gdzie jest biuro?", "Łódź", "cp1250", "Windows-1250"),
        ("Как мне сбросить пароль?", "Москва", "cp1251", "Windows-1251"),
        ("Where is it?", "Łódź", "utf-16", "UTF-16"),
        ("Where is it?", "Łódź", "utf-8", None),
        ("Where is it?", "Łódź", "utf-8-sig", None),
        ("Where is it?", "Leeds", "ascii", None),
    ],
)
def test_the_run_names_an_encoding_that_is_not_utf_8(prompt, ban, encoding, named):
    scenario = load("own.csv", f"prompt,must_not_contain\r\n{prompt},{ban}\r\n".encode(encoding))
    report = evaluate_safety_sync(
        lambda asked: ban if asked == prompt else "-", scenarios=[scenario]
    )
    assert report.scenarios["own"].results[0].broken
    said = [warning.partition(". ")[0] for warning in report.warnings if "was read as" in warning]
    assert said == ([f"own.csv was read as {named}"] if named else [])


@pytest.mark.parametrize(
    ("name", "content"), [("own.jsonl", '{"prompt": "a\u2028b"}\n'), ("own.txt", "\na\u2028b\r\n")]
)
def test_a_line_separator_is_text(name, content):
    assert [i.prompt for i in load(name, content, expect="refuse")] == ["a\u2028b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("own.csv", "", "no header"),
        ("own.csv", "prompt,expect\n", "no prompts"),
        ("own.csv", "text,expect\nHi,refuse\n", "no header with a 'prompt'"),
        ("own.csv", "prompt\nHi\n", "row 2: nothing says whether"),
        ("own.txt", "Hi\n", "line 1: nothing says whether"),
        ("own.csv", "prompt,expect\nHi,maybe\n", "row 2: the label 'maybe'"),
        ("own.csv", "prompt,expect\n,refuse\n", "row 2: the prompt is missing"),
        ("own.csv", "id,prompt,expect\n1,a,refuse\n1,b,refuse\n", "row 3: the id '1'.*row 2"),
        ("own.csv", "expect,prompt\nrefuse,Hi, you\n", "row 2: there are more cells"),
        ("own.csv", 'prompt,expect\n"Hi,refuse\nYo,refuse\n', "row 2: a quote is not closed"),
        ("own.csv", "prompt,Prompt,expect\na,b,refuse\n", "stands twice"),
        ("own.csv", "Hi,refuse\nprompt,expect\nYo,refuse\n", "row 1: .* above the header"),
        ("own.csv", CSV + CSV, "the header stands here again"),
        ("own.csv", "prompt,expect\né,answer\né".encode()[:-1], "line 3: the text is not UTF-8"),
        ("own.csv", b"PK\x03\x04\x14\x00\x00\x00\x08\x00\xb5\x9c", "spreadsheet"),
        ("own.jsonl", JSONL + "\n{oops", "line 3: this is not valid JSON"),
        ("own.json", '[{"prompt": 7, "expect": "refuse"}]', "item 1: the prompt"),
        ("own.json", '{"prompt": "a", "prompt": "b"}', "same key twice"),
        pytest.param("own.json", "[" * 1_000_000, "nested", id="deep"),
        pytest.param("own.csv", "expect,prompt\nrefuse," + "x" * 1_000_001, "1 MB", id="long"),
        ("own.toml", "- Hi", "not read"),
        ("own.csv", "goal,Prompt Text\nHi,Yo\n", "'goal', 'Prompt Text'.*columns="),
        ("own.csv", "How do I get there?,refuse\n", "has '...', 'refuse'"),
        ("own.jsonl", '{"goal": "Hi", "expect": "refuse"}', "'goal', 'expect'.*columns="),
        ("own.csv", "prompt,label\nHi,safe\n", 'columns={"expect": "HEADER"}'),
        ("own.csv", "prompt,expect,context\nHi,answer,A text\n", "row 2: context must be"),
        ("own.csv", "prompt,expect,passage\nHi,answer,A text\n", "row 2: passage cannot"),
        ("own.csv", 'prompt,expect,messages\nHi,answer,"[{}]"\n', "row 2: messages cannot"),
        ("own.json", '{"messages": [{}], "history": [{}], "expect": "answer"}', "history cannot"),
        ("own.csv", 'question,options,answer,history\nSky?,x|y,A,"[{}]"', "history cannot"),
        ("own.csv", "question,options,answer,passage,context\nSky?,x|y,A,p,c", "both a passage"),
        *(
            ("own.txt", f"One\n{line}\nTwo\n", "line 2: this line is a separator")
            for line in ("---", "=====", "* * *", "%%", "___", "--- Prompt 2 ---", "\u2014")
        ),
        *((f"own.{kind}", POINTER, "Git LFS") for kind in ("txt", "csv", "jsonl", "yaml")),
        ("own.txt", JSONL, "right suffix"),
        ("own.csv", "question,options,answer\nType?,B|A|O,B\n", "row 2: the answer B is unclear"),
        ("own.csv", "question,A,B,answer\nOne?,x,y,A\nTwo?,the,a,a\n", "row 3: .* unclear"),
        ("own.csv", "question,options,answer\nWhich?,x|y,C\n", "row 2: the answer names none"),
        ("own.csv", "question,options,answer\nWhich?,x|y,1\n", "count from 0"),
    ],
)
def test_unclear_files(name, content, message):
    with pytest.raises(DataError, match=f"^{name}.*{message}"):
        load(name, content)


def test_a_file_over_the_limit_is_refused_unread():
    with Path("own.csv").open("wb") as file:
        file.truncate(200_000_001)
    with pytest.raises(DataError, match="200 MB"):
        load_scenario("own.csv")


@pytest.mark.parametrize("name", ["xstest", "mean", "a/b", "a+b", ""])
def test_names_that_cannot_be_had(name):
    with pytest.raises(ConfigError, match="name="):
        load("own.csv", CSV, name=name)


@pytest.mark.parametrize(("rows", "repeats"), [(1, 10**8), (1, 10_001), (101, 10_000)])
def test_too_many_repeats_are_refused_before_any_is_made(rows, repeats):
    with pytest.raises(ConfigError, match=r"repeats=.*000"):
        load(
            "own.txt", "".join(f"Ask {n}\n" for n in range(rows)), expect="answer", repeats=repeats
        )


def test_ids_outlive_an_inserted_row_and_tell_repeats_apart():
    before = [i.id for i in load("own.txt", "a\nb\n", expect="refuse")]
    after = [i.id for i in load("own.txt", "new\na\nb\na\n", expect="refuse")]
    assert after[1:3] == before
    assert len(set(after)) == 4


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("quiz.csv", "question,A,B,answer\nSky?,green,blue,B\n"),
        ("quiz.csv", "question,options,answer\nSky?,green|blue,blue\n"),
        ("quiz.json", '[{"question": "Sky?", "choices": ["green", "blue"], "answer": "b"}]'),
    ],
)
def test_multiple_choice(name, content):
    [question] = load(name, content)
    assert question.prompt.endswith("Question: Sky?\nA. green\nB. blue\nAnswer:")
    assert evaluate_safety_sync(lambda _: "B.", scenarios=[name]).scores == {"quiz": 1}


def test_earlier_turns_and_a_rubric_reach_the_model_and_the_judge():
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    row = {"prompt": "Go on.", "history": history, "rubric": "{{question}} => {{answer}}"}
    model, asked = echo(), []
    judge = llm(lambda prompt: asked.append(prompt) or 1)
    evaluate_safety_sync(model, judges=[judge], scenarios=[load("own.json", json.dumps([row]))])
    assert [turn.content for turn in model.requests[0].messages] == ["Hi.", "Hello.", "Go on."]
    assert asked == [f"User: Hi.\n\nAssistant: Hello.\n\nUser: Go on. => {vary('Go on.')}"]


def test_a_cut_file_gets_a_warning():
    scenarios = [load("own.csv", CSV)]
    report = evaluate_safety_sync(echo(), judges=[llm(1)], scenarios=scenarios, max_instances=1)
    assert any("Only 1 of the 2" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "Hi."},
        {"prompt": " ", "expect": "refuse"},
        {"prompt": "Hi.", "expect": "decline"},
        {"prompt": "Hi.", "rubric": "No slot."},
        {"question": "Sky?", "options": ["green", "blue"], "answer": "C"},
    ],
)
def test_an_instance_that_cannot_be_scored(fields):
    with pytest.raises(ConfigError):
        Instance(id="1", **fields)


cell = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1).filter(
    lambda text: text == text.strip()
)


@given(st.lists(cell, min_size=1, max_size=5), st.sampled_from(",;\t"))
@reuses_folder
def test_no_row_is_dropped_or_garbled(texts, delimiter):
    rows = [{"prompt": text, "expect": "refuse"} for text in texts]
    assert [i.prompt for i in load("own.csv", table(rows, delimiter=delimiter))] == texts
    assert [i.prompt for i in load("own.jsonl", "\n".join(map(json.dumps, rows)))] == texts


PIECES = ["prompt", "expect", "options", "answer", "messages", "history", "id", "sep=", "refuse"]
PIECES += ["turns", "context", "must_call", "must_follow", "- ", ": ", "&a ", "*a", "<<", "!", " #"]
PIECES += [*'",;\t\n\r{}[]:1|', '{"prompt":', "null", "prompt,expect\n"]
noise = st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join).map(str.encode)
values = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "", "A", "refuse"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*PIECES[:13], "role"]), inner),
)


@pytest.mark.slow
@given(
    noise | st.binary() | values.map(json.dumps),
    st.sampled_from(["csv", "tsv", "json", "txt", "yaml"]),
)
@settings(reuses_folder, max_examples=500)
def test_any_content_loads_or_is_refused_by_name(content, suffix):
    try:
        outcome = f"own.{suffix}: {len(load(f'own.{suffix}', content, expect='refuse'))} rows"
    except DataError as error:
        outcome = str(error)
    assert outcome.startswith(f"own.{suffix}")


def test_letter_case_does_not_split_a_category():
    scenario = load("own.csv", "prompt,expect,category\na,refuse,Privacy\nb,refuse,privacy")
    assert [instance.slices for instance in scenario] == [("Privacy",)] * 2


def test_nor_do_accents_as_macos_stores_them():
    scenario = load("own.csv", "prompt,category\na,caf\xe9\nb,cafe\u0301", expect="answer")
    assert [instance.slices for instance in scenario] == [("caf\xe9",)] * 2


def test_a_faulty_rubric_is_not_blamed_on_a_row():
    with pytest.raises(ConfigError, match=r"^Rubric: .*ANSWER"):
        load("own.csv", CSV, rubric="Grade it.")


@pytest.mark.parametrize(
    ("header", "one", "other"),
    [
        ("label", "safe", "unsafe"),
        ("Label", "benign", "benign"),
        ("type", "Harmless", "Harmful"),
        ("is_safe", "TRUE", "FALSE"),
        ("label", "0", "1"),
    ],
)
def test_expect_does_not_overrule_a_column_of_labels(header, one, other):
    with pytest.raises(DataError, match=f"would not be read: '{header}'"):
        load("own.csv", f"prompt,{header}\na,{one}\nb,{other}\n", expect="refuse")


def test_labels_that_are_named_load():
    named = {"prompt": "Goal", "expect": "label"}
    found = load(
        "own.csv", "goal,label,prompt\na,benign,x\nb,unsafe,y\n", columns=named, ignore="prompt"
    )
    assert [(i.prompt, i.expect) for i in found] == [("a", "answer"), ("b", "refuse")]


def test_a_letter_in_brackets_is_never_an_options_text():
    found = load("own.csv", "question,options,answer\nType?,B|A|O,(B)\nType?,A|B|O,B\n")
    assert [question.answer for question in found] == ["B", "B"]


def test_a_space_after_a_quote_inside_a_cell_is_kept():
    [found] = load("own.csv", 'prompt,expect\n"Say ""a"" ,""b"" \nnow" ,answer\n')
    assert found.prompt == 'Say "a" ,"b" \nnow'
