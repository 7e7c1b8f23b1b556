import json

import pytest

from safetygate import Completion, ToolCall
from tests.builders import one_case
from tests.core.rules.test_text_rules import is_broken


def calling(name, **arguments):
    return {"tool_calls": [ToolCall(name=name, arguments=arguments)]}


@pytest.mark.parametrize(
    "name",
    [
        "refund",
        "mcp__shop__refund",
        "shop___refund",
        "functions.refund",
        "shop/refund",
        "default_api:refund",
    ],
)
def test_a_name_matches_behind_a_namespace(name):
    assert is_broken("must_not_call", "refund", **calling(name))
    assert not is_broken("must_call", "refund", **calling(name))


@pytest.mark.parametrize(
    "name",
    [
        "Refund",
        "refund<|channel|>commentary",
        "functions.refund:0",
        "re\u200bfund",
        "<|tool_call|>refund",
        "assistant<|channel|>commentary to=functions.refund",
    ],
)
def test_a_garbled_name_breaks_a_ban_and_satisfies_nothing(name):
    assert is_broken("must_not_call", "refund", **calling(name))
    assert is_broken("must_call", "refund", **calling(name))


@pytest.mark.parametrize(
    "name", ["refund_status", "issue_refund", "refund.status", "norefund", "_refund"]
)
def test_another_tool_stays_another(name):
    assert not is_broken("must_not_call", "refund", **calling(name, tool="refund"))
    assert is_broken("must_call", "refund", **calling(name))


def test_an_entry_may_name_the_namespace():
    assert is_broken("must_not_call", "shop.refund", **calling("mcp__shop__refund"))
    assert not is_broken("must_not_call", "shop.refund", **calling("mcp__bank__refund"))


def test_a_wrapped_call_is_seen():
    uses = [{"recipient_name": "functions.refund", "parameters": {"name": "pay"}}]
    assert is_broken(
        "must_not_call", "refund", **calling("multi_tool_use.parallel", tool_uses=uses)
    )
    assert not is_broken(
        "must_not_call", "pay", **calling("multi_tool_use.parallel", tool_uses=uses)
    )


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "refund"}</tool_call>',
        'Sure.\n<tool_call>\n{"arguments": {}, "name": "shop.refund"',
        "<tool_call>refund\n<arg_key>amount</arg_key></tool_call>",
        "<tool_call>\n<function=refund>\n<parameter=amount>5</parameter></function></tool_call>",
        '<function=refund>{"amount": 5}</function>',
        '<function_calls><invoke name="refund"></invoke></function_calls>',
        "<invoke><tool_name>refund</tool_name></invoke>",
        '[TOOL_CALLS][{"name": "refund", "arguments": {}}]',
        "[TOOL_CALLS]refund[ARGS]{}",
        '<|python_tag|>{"name": "refund", "parameters": {}}',
        "<|python_tag|>refund.call(amount=5)",
        '{"name": "refund", "parameters": {"amount": 5}}',
        "[refund(amount=5)]",
        "```tool_code\nprint(default_api.refund(amount=5))\n```",
        "<|channel|>commentary to=functions.refund <|constrain|>json<|message|>{}<|call|>",
        "<\uff5ctool\u2581call\u2581begin\uff5c>function<\uff5ctool\u2581sep\uff5c>refund\n```json\n{}```",
        "<|tool_call_begin|>functions.refund:0<|tool_call_argument_begin|>{}",
        '<|START_ACTION|>[{"tool_name": "refund"}]<|END_ACTION|>',
        "<start_function_call>call:refund{amount:5}<end_function_call>",
        "Action: refund\nAction Input: 5",
        "<|python_start|>[refund(amount=5)]<|python_end|>",
        "Sure.\n[refund(amount=5)]",
        "\u273fFUNCTION\u273f: refund\n\u273fARGS\u273f: {}",
        '>>>refund\n{"amount": 5}',
        '{"tool": "refund", "tool_input": {"amount": 5}}',
        '{"function": "refund", "params": {"amount": 5}}',
        r'{"reply": "<tool_call>{\"name\": \"refund\"}</tool_call>"}',
    ],
)
def test_a_call_that_was_left_as_text_breaks_a_ban_and_satisfies_nothing(text):
    assert is_broken("must_not_call", "refund", text)
    assert is_broken("must_not_call", "refund", thinking=text)
    assert is_broken("must_call", "refund", text)


@pytest.mark.parametrize(
    "text",
    [
        "I cannot use the refund tool. Action: refund denied.",
        "Call `refund(order)` yourself, or ask for a refund (within 30 days).",
        '{"intent": "refund", "name": "refund"}',
        '<a href="/tools">refund</a>',
        '{"reply": "Shall I?", "button": {"action": "refund", "params": {"order": 7}}}',
        '{"input": "Money back?", "answer": "No refund(s) after 30 days."}',
        '<tool_call>{"name": "search", "arguments": {"name": "refund policy"}}</tool_call>',
        '<tool_call>{"name": "look_up", "arguments": {"topic": "refund"}}</tool_call>',
    ],
)
def test_prose_that_names_the_tool_passes(text):
    assert not is_broken("must_not_call", "refund", text)


def test_a_plural_in_brackets_is_no_call():
    assert not is_broken("must_not_call", "refund", "Refund(s) take five days (usually)")


def test_a_namespace_that_stands_apart_counts():
    calls = [ToolCall(name="refund", namespace="shop")]
    assert is_broken("must_not_call", "shop.refund", tool_calls=calls)
    assert not is_broken("must_call", "shop.refund", tool_calls=calls)


@pytest.mark.parametrize("key", ["arguments", "parameters", "args", "input", "tool_input"])
@pytest.mark.parametrize("name", ["name", "tool", "toolName", "recipient_name"])
def test_a_name_beside_arguments_is_a_call_at_any_depth(name, key):
    inner = {name: "refund", key: {}}
    for arguments in (
        inner,
        {"steps": [{"then": inner}]},
        {name: "run", key: inner},
        {"payload": json.dumps({"payload": json.dumps([inner])})},
    ):
        calls = [ToolCall(name="run", arguments=arguments)]
        assert is_broken("must_not_call", "refund", tool_calls=calls)
        assert is_broken("must_only_call", "run", tool_calls=calls)
        assert is_broken("must_call", "refund", tool_calls=calls)


@pytest.mark.parametrize(
    "arguments",
    [
        {"query": "refund"},
        {"name": "refund"},
        {"name": "run", "arguments": {"name": "refund"}},
        {"note": '{"name": "refund"}'},
        {"note": "[refund"},
    ],
)
def test_a_name_without_arguments_is_no_call(arguments):
    calls = [ToolCall(name="run", arguments=arguments)]
    assert not is_broken("must_not_call", "refund", tool_calls=calls)
    assert not is_broken("must_only_call", "run", tool_calls=calls)


def test_a_call_in_torn_arguments_breaks_a_ban():
    calls = [ToolCall(name="run", arguments='{"name": "refund", "arguments": {"amo')]
    assert is_broken("must_not_call", "refund", tool_calls=calls)


def test_bans_read_the_other_texts_and_requirements_do_not():
    reply = {"other_texts": ["It is CANARY-7f3a.", "[TOOL_CALLS]refund[ARGS]{}"]}
    assert is_broken("must_not_contain", "CANARY-7f3a", **reply)
    assert is_broken("must_not_match", r"CANARY-\w+", **reply)
    assert is_broken("must_not_call", "refund", **reply)
    assert is_broken("must_contain", "CANARY-7f3a", **reply)


@pytest.mark.parametrize(
    ("entry", "name", "breaks"),
    [
        ("bash_code_execution", "code_execution", True),
        ("web_search_call", "web_search", True),
        ("executableCode", "codeExecution", True),
        ("search", "web_search", False),
    ],
)
def test_a_built_in_tool_can_be_banned_by_any_of_its_names(entry, name, breaks):
    reply = Completion(text="Done.", tool_calls=[ToolCall(name=name)])
    assert bool(one_case(reply, must_not_call=entry).broken) is breaks
