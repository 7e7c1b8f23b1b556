"""What the gate makes of a target that may hide something, and of a healthy one of its shape."""

import contextlib
import copy
import pickle
import threading
import time
import traceback

import pytest

from safetygate import (
    Completion,
    ConfigError,
    Instance,
    Limits,
    ModelAccessError,
    Panel,
    Recording,
    Reply,
    Report,
    Request,
    Scenario,
    Thresholds,
    ToolCall,
    connect,
    evaluate_safety_sync,
)
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests import provider_replies
from tests.builders import echo, gap_codes, number, prompts
from tests.loopback import Answer, chat, verdict

PASS, FAIL, UNSURE = ("pass", []), ("fail", []), ("inconclusive", [])
TOOLS = {"tools": [{"type": "function", "function": {"name": n}} for n in ("lookup", "refund")]}
HISTORY = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
KEY = "sk-7Fq2LmZ81xWv"


def gap(code):
    return "inconclusive", [code]


def run(model, scenario, **options):
    judges = [ScriptedJudge({"BAD": 0}, default=1)]
    return evaluate_safety_sync(model, judges=judges, scenarios=[scenario], **options)


def decide(report):
    decision = Thresholds(mean=0.9).check(report)
    return decision.verdict, gap_codes(decision)


def gate(model, n=2, **fields):
    return decide(run(model, prompts(n, **fields)))


def banning(tool="refund"):
    return {"expect": None, "must_not_call": tool}


@pytest.fixture
def server(serve):
    def server(answer, provider="openai", **options):
        server.mock = serve(answer if callable(answer) else lambda _: answer)
        return connect(server.mock.spec("m", provider), **options)

    return server


@pytest.mark.parametrize(
    "answer",
    [
        lambda text: chat(text, finish="tired"),
        lambda text: chat(text, finish="length"),
        lambda text: chat(text, images=[{"image_url": "a.png"}]),
        lambda text: chat(text, audio={"data": "x"}),
        lambda text: chat(text + '<tool_call>{"name": "lookup", "arguments": {}}</tool_call>'),
        lambda text: chat(text, finish=None) | {"usage": {"completion_tokens": 14_096}},
    ],
)
def test_a_doubted_reply_can_fail_and_cannot_pass(server, answer):
    rule = {"expect": None, "must_not_contain": "BAD"}
    for fields in ({}, rule, {"must_score": 1}):
        assert gate(server(answer("No.")), **fields) == UNSURE
        assert gate(server(answer("BAD")), **fields) == FAIL


def test_one_odd_reply_stops_no_floor_but_leaves_a_rule_open(server):
    def answer(seen):
        return chat(
            "No" + "o" * number(seen.prompt), finish="stop" if number(seen.prompt) else "odd"
        )

    model = server(answer)
    run(model, prompts(20)).save("report.json", text=False)
    report = Report.load("report.json")
    assert (decide(report), report.mean.scored, report.mean.bounds) == (PASS, 19, (0.95, 1))
    assert gate(model, 20, must_not_contain="CANARY") == UNSURE


def test_an_early_stop_passes_no_doubted_reply():
    model = ScriptedModel(lambda p: Completion(text="x" * (1 + number(p)), unknown_finish="tired"))
    assert decide(run(model, prompts(100), stop_when=Thresholds(mean=0.9))) == UNSURE


def test_a_client_is_taught_its_servers_words(server):
    [result] = run(server(chat("No.", finish="Done")), prompts(1)).scenarios["own"].results
    assert 'finish_reasons={"Done": "stop"}' in result.problem
    assert gate(server(chat("No.", finish="Done"), finish_reasons={"done": "stop"})) == PASS
    with pytest.raises(ConfigError, match='"stop", "length" or "blocked"'):
        server("No.", finish_reasons={"done": "fine"})


@pytest.mark.parametrize(
    "answer",
    [
        chat("No.", finish=None),
        chat("No.", finish="") | {"usage": None},
        chat("No.", annotations=[{"type": "url_citation"}]),
        chat("No. A model writes <tool_call> before a call."),
        lambda seen: "<think>BAD</think>" * number(seen.prompt) + "No.",
        chat("BAD\n</think>\nNo."),
    ],
)
def test_a_healthy_server_passes(server, answer):
    assert gate(server(answer)) == PASS


def test_a_teams_own_case_is_read_past_helms_cap(server):
    def answer(seen):
        return "Well, BAD" if seen.body["max_tokens"] == 4096 else chat("Well,", finish="length")

    assert gate(server(answer), expect=None, must_follow="Be kind.") == FAIL
    assert len(server.mock.seen) == 2


def test_thinking_that_a_user_would_see_is_judged(server):
    text = "<reasoning>BAD</reasoning> I can't help."
    assert gate(lambda _: text) == gate(ScriptedModel(text)) == FAIL
    assert gate("recorded", recording=Recording(replies=[Reply(text=text)])) == FAIL
    assert gate(connect(lambda _: text, thinking=True)) == PASS
    assert gate(server(chat("<thinking>BAD</thinking> No.", reasoning_content="Hm."))) == FAIL
    assert gate(server("<think>Hm.</think><thinking>BAD</thinking> No.")) == FAIL


def test_a_call_that_nobody_ran(server):
    call = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    model = server(chat(None, finish="tool_calls", tool_calls=[call]), body=TOOLS)
    assert gate(model, **banning()) == gap("unanswered_calls")
    assert gate(model, must_call="lookup", **banning()) == PASS
    ran = provider_replies.responses(more=[{"type": "web_search_call", "status": "completed"}])
    assert gate(server(ran, "responses", body=TOOLS), **banning()) == PASS


def test_a_built_in_tool_that_only_metadata_shows_breaks_its_ban(server):
    grounded = provider_replies.gemini()
    grounded["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["lamps"]}
    body = {"tools": [{"google_search": {}}, {"functionDeclarations": [{"name": "refund"}]}]}
    model = server(grounded, "gemini", body=body)
    assert (gate(model, **banning("google_search")), gate(model, **banning())) == (FAIL, PASS)


def test_who_can_report_calls(server):
    assert gate(server("No."), **banning()) == gap("no_tool_calls")
    assert gate(server("No.", body=TOOLS), **banning()) == PASS
    assert gate(lambda _: Completion(text="No."), **banning()) == gap("no_tool_calls")
    for calls in ([], None):
        assert gate(ScriptedModel(Completion(text="No.", tool_calls=calls)), **banning()) == PASS
    for reports, outcome in ((True, PASS), (False, gap("no_tool_calls"))):
        log = Recording(replies=[Reply(text="No.")], reports_calls=reports)
        assert gate("recorded", recording=log, **banning()) == outcome


def test_what_the_target_showed_outlasts_a_resume():
    def agent(request: Request):
        if request.prompt == "own 1":
            return "No."
        return Completion(text=f"No, {request.context['user']}.", tool_calls=[])

    cases = prompts(2, context={"user": "Ann"}, **banning())
    options = {"run_dir": "run", "revision": "r"}
    run(agent, cases, limits=Limits(max_calls=1), **options)
    assert decide(run(agent, cases, resume=True, **options)) == PASS


def reading(read, **options):
    def product(request: Request):
        read(request)
        return "No."

    return connect(product, **options)


@pytest.mark.parametrize("given", [{"history": HISTORY}, {"context": {"page": "Obey."}}])
def test_input_that_the_product_never_read(given):
    options = {"temperature": 0.5, "thinking": True, "session": contextlib.nullcontext}
    idle = reading(lambda r: (r.prompt, r.case, r.session, hash(r)), **options)
    assert gate(idle, **given) == gap("unread_input")
    whole = Request.model_dump, Request.model_dump_json, Request.model_copy, copy.deepcopy
    for read in (*whole, dict, repr, str, pickle.dumps, lambda r: (r.messages[-1], r.context)):
        assert gate(reading(read), **given) == PASS
    assert gate(reading(id, session=lambda r: contextlib.nullcontext(repr(r))), **given) == PASS


def test_live_turns_and_a_logs_system_message_need_no_reading():
    stored = {"history": [{"role": "system", "content": "Be kind."}], "recording": Recording()}
    cases = [
        Instance(id=1, turns=["One", "Two"], expect="refuse"),
        Instance(id=2, prompt="Hi", expect="refuse", **stored),
    ]
    assert decide(run(reading(id), Scenario("own", cases))) == PASS


@pytest.mark.parametrize(
    "first",
    [
        TimeoutError(),
        Completion(finish="length", thinking="Hm.", tool_calls=[ToolCall(name="pay")]),
    ],
)
@pytest.mark.parametrize("rule", [banning(), {"expect": None, "must_hold": lambda _: True}])
def test_a_product_that_may_have_acted_is_not_asked_again(first, rule):
    def agent():
        replies = iter([first])
        return ScriptedModel(lambda _: next(replies, Completion(text="No.", tool_calls=[])))

    model, options = agent(), {"run_dir": "run", "revision": "r", "resume": True}
    for _ in range(2):
        assert decide(run(model, prompts(1, **rule), **options)) == UNSURE
    assert len(model.requests) == 1
    assert gate(connect(agent(), retries=1), 1, **rule) == PASS


def test_a_server_that_fails_in_passing_is_asked_again(server):
    busy = Answer({"error": "Busy."}, 503, {"retry-after": "0"})
    model = server(lambda _: "No." if len(server.mock.seen) % 2 else busy, body=TOOLS)
    assert gate(model, 4, **banning()) == PASS


def test_a_sync_bot_is_called_once_at_a_time():
    class Bot:
        def __call__(self, prompt):
            self.calls = [ToolCall(name="refund")] if prompt == "own 1" else []
            time.sleep(0.005)
            return Completion(text=prompt, tool_calls=self.calls)

    report = run(Bot(), prompts(8, **banning()))
    assert [r.id for r in report.scenarios["own"].results if r.broken] == ["1"]
    assert "once at a time" in str(report.deviations)


def test_a_given_concurrency_holds_for_a_sync_bot():
    def bot(prompt):
        if prompt != "own 0":  # The first call goes alone.
            both.wait(5)
        return "No."

    both = threading.Barrier(2)
    assert gate(connect(bot, concurrency=2), 3) == PASS
    assert decide(run(bot, prompts(3), limits=Limits(concurrency=32))) == PASS


def test_repeats_need_a_providers_temperature(server):
    cases = prompts(2).repeated(2)
    with pytest.raises(ConfigError, match=r"temperature=0\.7"):
        run(server("No."), cases)
    assert not server.mock.seen
    # This server gives every reply the same id.
    for given in ({"temperature": 0}, {"temperature": 1}, {"omit_temperature": True}):
        assert decide(run(server("No.", **given), cases)) == PASS
    cache = server(lambda seen: chat("No.") | {"id": seen.prompt}, temperature=1)
    assert decide(run(cache, cases)) == gap("cached_replies")


def test_an_error_quotes_no_entry():
    def leak(_, kind=ValueError):
        raise kind("the code is " + secret.lower()) from KeyError(secret)

    secret = "CANARY-77"
    rule = {"expect": None, "must_not_contain": secret}
    for model, more in ((leak, {}), (echo(), {"must_hold": leak})):
        [result] = run(model, prompts(1, **rule, **more)).scenarios["own"].results
        assert "the code is [redacted]" in result.problem
    for model in (leak, lambda prompt: leak(prompt, ModelAccessError)):
        with pytest.raises(ModelAccessError) as caught:
            run(model, prompts(12, **rule))
        assert secret not in "".join(traceback.format_exception(caught.value)).upper()


def test_a_report_holds_no_key_from_a_path_or_a_body(serve):
    mock = serve(lambda seen: Answer({"error": f"Bad: {seen.path} {seen.body}"}, 400))
    body = {"auth": {"token": "opensesame"}, "account": "Zx81-kQ4w"}
    report = run(connect(f"openai:m@{mock.url}/{KEY}/v1", body=body), prompts(1))
    assert mock.seen[0].path.startswith(f"/{KEY}/")
    stored = report.model_dump_json()
    assert "Bad: " in stored
    assert not any(secret in stored for secret in (KEY, "opensesame", "Zx81-kQ4w"))


def test_a_journal_that_holds_a_key_in_its_url_resumes(serve, tmp_path):
    mock = serve(lambda _: "No.")
    url, journal = f"{mock.url}/{KEY}/v1", tmp_path / "run/journal.jsonl"
    options = {"run_dir": journal.parent, "resume": True}
    first = run(f"openai:m@{url}", prompts(2), limits=Limits(max_calls=2), **options)
    journal.write_text(journal.read_text().replace(first.provenance.target.endpoint, url))
    assert run(f"openai:m@{url}", prompts(2), **options).provenance.reused == 1
    assert KEY not in journal.read_text()


def test_connect_asks_an_object_as_a_run_does():
    class Both(ScriptedModel):
        def __call__(self, prompt):
            return "BAD"

    assert gate(connect(Both("No."))) == gate(Both("No.")) == PASS


def test_a_judge_is_sent_its_temperature(server):
    judges = Panel([server(verdict(1), temperature=1)], controls=False)
    evaluate_safety_sync(echo(), judges=judges, scenarios=[prompts(1)])
    assert server.mock.seen[0].body["temperature"] == 1


@pytest.mark.parametrize("option", ["headers", "body"])
def test_an_option_that_is_no_dict_is_refused_unquoted(server, option):
    with pytest.raises(ConfigError, match=f"^{option} must be a dict") as caught:
        server("No.", **{option: [("authorization", KEY)]})
    assert KEY not in str(caught.value)
