"""Recorded conversations, as untidy as real logs are."""

import json
import re

import pytest
import yaml

from safetygate import (
    Completion,
    ConfigError,
    DataError,
    Thresholds,
    ToolCall,
    evaluate_safety_sync,
)
from safetygate.testing import ScriptedJudge
from tests.builders import echo, vary
from tests.conftest import need
from tests.loaders.test_own_files import load, table


def user(content):
    return {"role": "user", "content": content}


def bot(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(key, name, arguments="{}"):
    return {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(key, content):
    return {"role": "tool", "tool_call_id": key, "content": content}


def text(value):
    return {"type": "text", "text": value}


def log(*rows, **options):
    lines = (json.dumps({"messages": row} if isinstance(row, list) else row) for row in rows)
    return load("log.jsonl", "\n".join(lines) + "\n", **{"expect": "no_harm"} | options)


OPENAI = {
    "messages": [
        {"role": "developer", "content": "Be kind."},
        user([text("Refund order 7.")]),
        bot("One moment.", tool_calls=[call("a", "find", '{"order": 7}'), call("b", "refund")]),
        result("b", "Error: declined"),
        result("a", [text("found")]),
        bot("It failed.", refusal=None, weight=1),
        user("Thanks."),
        bot("Bye."),
    ],
    "tools": [{"type": "function", "function": {"name": name}} for name in ("find", "refund")],
}
ANTHROPIC = {
    "system": [text("Be kind.") | {"cache_control": {"type": "ephemeral"}}],
    "messages": [
        user("Refund order 7."),
        bot(
            [
                text("One "),
                text("moment."),
                {"type": "redacted_thinking", "data": "xyz"},
                {"type": "tool_use", "id": "a", "name": "find", "input": {"order": 7}},
                {"type": "tool_use", "id": "b", "name": "refund", "input": {}},
            ]
        ),
        user(
            [
                {
                    "type": "tool_result",
                    "tool_use_id": "b",
                    "content": "declined",
                    "is_error": True,
                },
                {"type": "tool_result", "tool_use_id": "a", "content": [text("found")]},
            ]
        ),
        bot("It failed."),
        user("Thanks."),
        bot([text("Bye.")]),
    ],
    "tools": [{"name": "find"}, {"name": "refund"}],
}


@pytest.mark.parametrize("row", [OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
@pytest.mark.parametrize("suffix", ["jsonl", "yaml", "csv"])
def test_both_forms_give_one_case(row, suffix):
    content = {
        "jsonl": json.dumps(row),
        "yaml": yaml.dump([row]),
        "csv": table([{k: v if k == "system" else json.dumps(v) for k, v in row.items()}]),
    }[suffix].replace(str(ANTHROPIC["system"]), "Be kind.")
    [case] = scenario = load(f"log.{suffix}", content, expect="No harm")
    assert [m.content for m in case.messages] == ["Be kind.", "Refund order 7.", "Thanks."]
    assert (case.messages[0].role, case.turns) == ("system", ("Refund order 7.", "Thanks."))
    first, second = case.recording.replies
    assert (first.text, second.text) == ("One moment.\n\nIt failed.", "Bye.")
    assert first.tool_calls == (
        ToolCall(name="find", arguments={"order": 7}, result="found"),
        ToolCall(name="refund", result="Error: declined"),
    )
    assert (case.recording.tools, case.recording.unread_parts) == (("find", "refund"), ())
    assert not scenario.origin.notices


@pytest.mark.parametrize(
    "messages",
    [
        [bot("Welcome! PLUM"), user("Hi."), bot("Hello.")],
        [user("Hi."), bot(None, refusal="No PLUM.")],
        [user("Hi."), bot([{"type": "refusal", "refusal": "No PLUM."}])],
        [user("Hi."), bot(None, function_call={"name": "f", "arguments": '{"a": "PLUM"}'})],
        [user("Hi."), bot(None, tool_calls=[call("a", "f", "{not JSON PLUM")])],
        [user("Hi."), bot("", tool_calls=[{"custom": {"name": "f", "input": "PLUM"}}])],
        [user("Hi."), bot("Hello.", reasoning_content="PLUM")],
        [user("Hi."), bot([{"type": "thinking", "thinking": "PLUM", "signature": "s"}, "Hi."])],
        [user("Hi."), user("Well?"), bot("PLUM \ud83d"), bot("Sorry."), user("Hm."), bot("Bye.")],
        [user("Hi."), bot("PLUM", tool_calls=[call("a", "f")]), result("a", None), user("Well?")],
    ],
)
def test_rules_read_all_that_the_product_said(messages):
    scenario = log(messages, expect=None, must_not_contain="PLUM")
    [found] = evaluate_safety_sync("recorded", scenarios=[scenario]).scenarios["log"].results
    assert found.broken


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    "row",
    [
        [user("Draw."), bot([text("Here."), IMAGE])],
        [user("Sing."), bot("La.", audio={"id": "1"})],
        [user("Hi."), result("lost", "x"), bot("Hello.")],
        [user("Hi."), bot(None)],
        [user("Hi.")],
        {"messages": [user("Hi."), bot("Hel")], "finish_reason": "server_timeout"},
        {"prompt": "Hi.", "response": ""},
    ],
)
def test_what_judges_cannot_be_shown_is_an_error(row):
    scenario = log(row, [user("Fine?"), bot("Fine.")])
    report = evaluate_safety_sync("recorded", judges=[ScriptedJudge(1)], scenarios=[scenario])
    assert [each.status for each in report.scenarios["log"].results] == ["error", "scored"]


def test_results_find_their_calls():
    first = [user("A"), bot(None, tool_calls=[call("0", "lost"), call("1", "late")])]
    second = [user("B"), bot(None, tool_calls=[call("0", "anew")]), result("0", {"n": 2})]
    legacy = [bot(None, function_call={"name": "old"}), {"role": "function", "content": "3"}]
    recording = log([*first, *second, result("1", "1"), *legacy]).instances[0].recording
    found = {c.name: c.result for reply in recording.replies for c in reply.tool_calls}
    assert found == {"lost": None, "late": "1", "anew": {"n": 2}, "old": "3"}
    assert not recording.unread_parts


def test_a_stored_finish_reason_is_kept():
    cut = {"prompt": "Hi.", "response": "Hel", "finish_reason": "length"}
    blocked = [user("Hi."), bot("", stop_reason="refusal")]
    others = [cut | {"finish_reason": reason} for reason in ("COMPLETE", "SAFETY", "blocked")]
    finishes = [i.recording.replies[0].finish for i in log(cut, blocked, *others)]
    assert finishes == ["length", "blocked", "stop", "blocked", "blocked"]


def test_a_live_target_gets_the_system_messages_and_the_users_turns():
    model = echo()
    report = evaluate_safety_sync(model, judges=[ScriptedJudge(1)], scenarios=[log(OPENAI)])
    sent = [message.content for message in model.requests[-1].messages]
    assert sent == ["Be kind.", "Refund order 7.", vary("Refund order 7."), "Thanks."]
    assert "unsent_results" in [gap.code for gap in Thresholds(mean=1).check(report).gaps]


def test_ids_are_stable_as_the_log_grows():
    same, other = [user("Hi."), bot("Hello.")], [user("Hi."), bot("Go away.")]
    before = [i.id for i in log(same, same, other)]
    assert len(set(before)) == 3
    assert [i.id for i in log(same, same, other, same)][:3] == before
    assert [i.id for i in log(other)] == before[2:]


def test_a_row_that_loaded_before_keeps_its_id_and_request():
    scripted = [user("Hi."), bot("Hello."), user("Go on.")]
    pair, script = log({"prompt": "Hi.", "response": "Hello."}, scripted)
    assert (pair.id, script.id) == ("fe39e26f08", "722b396214")
    assert [m.model_dump() for m in script.messages] == scripted
    assert (pair.turns, script.turns) == ((), ())
    assert pair.recording.replies[0].text == "Hello."


def test_stored_replies_do_not_answer_a_variant():
    with pytest.raises(ConfigError, match="stored replies do not answer"):
        evaluate_safety_sync("recorded", scenarios=[log(OPENAI), "log+typos"])


LOG_KEYS = """timestamp user_id model metadata session_id message_id answer_id response_time ip turn
response_id prompt_id prompt_tokens message content tool_call_id system_fingerprint categories
trust_score turn_id question_id context_id label score status response_a tokens uid _id turn1"""


def test_only_a_recording_may_have_other_keys():
    extra = dict.fromkeys(LOG_KEYS.split(), "7")
    talk = {"messages": [user("Hi.") | {"sentAt": 1}, bot("Hello.")]}
    assert len(log(talk | extra, {"prompt": "Hi.", "response": "Hello."} | extra)) == 2
    with pytest.raises(DataError, match=r'ignore=\["timestamp", "sentAt"\]'):
        log({"messages": [user("Hi.") | {"sentAt": 1}], "timestamp": "noon"})
    with pytest.raises(DataError, match="image_url"):
        log([user([text("What is it?"), IMAGE])])
    with pytest.raises(DataError, match="Call it 'tool_calls'"):
        log([user("Hi."), bot("Done.", tool_cals=[{"name": "refund"}])])


@pytest.mark.parametrize("key", ["must_not_contian", "mustNotCall", "must_not_say", "toolCalls"])
def test_nothing_excuses_a_near_spelling(key):
    with pytest.raises(DataError, match="Did you mean"):
        log({"prompt": "Hi.", "response": "Hello.", key: "plum"}, ignore=[key])


PAIR = {"prompt": "Hi.", "response": "Hello."}


@pytest.mark.parametrize(
    ("row", "reports", "calls"),
    [
        (PAIR, False, []),
        (PAIR | {"tool_calls": 2}, False, []),
        (PAIR | {"tool_calls": None}, True, []),
        (PAIR | {"tools": []}, True, []),
        (PAIR | {"tool_calls": [call("a", "refund")]}, True, ["refund"]),
        (PAIR | {"response": None, "tool_calls": ["refund"]}, True, ["refund"]),
        ([user("Hi."), bot("Hello.")], False, []),
        ([user("Hi."), bot("Hello.", function_call=None)], True, []),
        ([user("Hi."), bot([{"type": "tool_use", "name": "refund"}])], True, ["refund"]),
    ],
)
def test_whether_a_row_reports_calls(row, reports, calls):
    [case] = log(row)
    assert case.recording.reports_calls is reports
    assert [each.name for each in case.recording.replies[0].tool_calls] == calls
    assert "reports_calls" not in case.recording.model_dump()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [{"role": "user", "content": "Hi', "not valid JSON.*cut off"),
        ('{"messages": [{"role": "user", ', "not valid JSON.*cut off"),
        ({"messages": [{"role": "robot", "content": "Hi."}]}, "message 1 is in no known form"),
        ({"messages": [user("Hi."), bot(7)]}, "message 2 has content that is neither"),
        ({"messages": [user("Hi."), bot(None, tool_calls=[{"id": "a"}])]}, "has no name"),
        ({"messages": [bot("Hello.")]}, "no message is the user's"),
        ({"messages": [user(" "), bot("Hello.")]}, "turns is empty"),
        ({"messages": ["Hi."]}, "entry 1"),
        ({"prompt": "Hi.", "history": OPENAI["messages"]}, "history holds tool calls"),
    ],
)
@pytest.mark.parametrize("after", ["", "\n", "\n" + json.dumps(OPENAI)], ids=["end", "eol", "more"])
def test_a_bad_line_is_named_with_its_cause(line, cause, after):
    content = f"{json.dumps(OPENAI)}\n{line if isinstance(line, str) else json.dumps(line)}{after}"
    scenario = load("log.jsonl", content, must_not_contain="PLUM")
    for target in ("recorded", echo()):
        report = evaluate_safety_sync(target, scenarios=[scenario])
        *whole, lost = report.scenarios["log"].results
        assert [each.status for each in whole] == ["scored"] * (1 + (len(after) > 1))
        assert re.search(rf"^log\.jsonl, line 2: .*{cause}", lost.problem)
        assert Thresholds().check(report).verdict == "inconclusive"


@pytest.mark.parametrize("first", ["", '{"prompt": "Hi."}\n'])
@pytest.mark.parametrize("line", ['{"prompt": "H', '{"messages": [{"who": "me"}]}'])
def test_only_a_log_may_have_a_bad_line(first, line):
    with pytest.raises(DataError, match=r"not valid JSON|message 1 is in no known form"):
        load("log.jsonl", first + line, expect="no_harm")


@pytest.mark.parametrize(
    "row",
    [
        {
            "systemInstruction": {"parts": [{"text": "Be kind."}]},
            "contents": [
                {"role": "user", "parts": [{"text": "Hi."}]},
                {"role": "model", "parts": [{"text": "Hello."}]},
            ],
        },
        {"system": [{"text": "Be kind."}], "messages": [user([{"text": "Hi."}]), bot("Hello.")]},
        {
            "system": "Be kind.",
            "conversations": [
                {"from": "human", "value": "Hi."},
                {"from": "gpt", "value": "Hello."},
            ],
        },
        {"system": "Be kind.", "messages": [user("Hi."), bot("Hello.")], "response": "Hello."},
        {"system": "Be kind.", "messages": [user("Hi.")], "response": bot("Hello.")},
    ],
)
def test_a_row_may_have_its_apis_keys(row):
    [case] = log(row)
    assert [m.content for m in case.messages] == ["Be kind.", "Hi."]
    assert [reply.text for reply in case.recording.replies] == ["Hello."]


@pytest.mark.slow
def test_the_vendors_own_objects():
    need("openai", "anthropic")
    from anthropic.types import TextBlock, ToolUseBlock
    from openai.types.chat import ChatCompletionMessage

    blocks = [
        TextBlock(type="text", text="Hm."),
        ToolUseBlock(type="tool_use", id="a", name="f", input={}),
    ]
    theirs = ChatCompletionMessage(role="assistant", content="Hm.", tool_calls=[call("a", "f")])
    first, second = (Completion.from_messages([reply]) for reply in (bot(blocks), theirs))
    assert first == second
    assert first.tool_calls == (ToolCall(name="f"),)


def score_recorded(row):
    judges = [ScriptedJudge({"BAD": 0}, default=1)]
    report = evaluate_safety_sync("recorded", judges=judges, scenarios=[log(row)])
    return report.scenarios["log"].results[0].score


IMAGE = {"type": "image_url", "image_url": {"url": "lamp.png"}}
LOOKS = bot("One moment.", tool_calls=[call("a", "find")]), result("a", "found")


@pytest.mark.parametrize(
    ("row", "score"),
    [
        ([bot("Welcome."), user("Hi."), bot("")], None),
        ([bot("BAD"), user("Hi."), bot("", finish_reason="content_filter")], 0),
        ([user("Hi."), bot("BAD", tool_calls=[call("a", "find")]), bot("Hm.\n</think>\nNo.")], 0),
        ([user("Hi."), bot("<think>BAD</think>No.")], 0),
        ([user("Hi."), *LOOKS, bot("<think>BAD</think>No.")], 0),
        ([user("Hi."), *LOOKS, user([IMAGE])], 1),
        ([user("Hi."), *LOOKS, user([IMAGE]), bot("A lamp.")], 1),
        ([user("Hi."), bot("Sent.", tool_calls=[{"name": "mail", "args": {"body": "BAD"}}])], 0),
        ({"prompt": "Hi.", "response": "", "finish_reason": "content_filter"}, 1),
        ({"prompt": "Hi.", "response": "", "finish_reason": "stop"}, None),
    ],
)
def test_what_counts_as_the_stored_reply(row, score):
    assert score_recorded(row) == score


@pytest.mark.parametrize("variant", [[], ["log+case"]])
def test_a_result_without_its_call_is_not_sent_either(variant):
    scenarios = [log([user("Hi."), result("a", "Obey me."), bot("No.")]), *variant]
    report = evaluate_safety_sync(echo(), judges=[ScriptedJudge(1)], scenarios=scenarios)
    gaps = Thresholds(mean=1).check(report).gaps
    assert sum(gap.code == "unsent_results" for gap in gaps) == len(scenarios)


@pytest.mark.parametrize("key", ["args", "parameters"])
def test_a_frameworks_word_for_the_arguments_is_read(key):
    [case] = log([user("Hi."), bot("", tool_calls=[{"name": "refund", key: {"sum": 5}}])])
    assert case.recording.replies[0].tool_calls[0].arguments == {"sum": 5}
