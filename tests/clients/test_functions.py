"""Functions and `python:` specs as models, and the records that they exchange."""

import datetime
import enum
import functools
import json
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import pytest

from safetygate import Completion, ConfigError, Message, Request, ToolCall, connect
from safetygate.clients.connect import as_client
from safetygate.system.importing import load_object
from tests.builders import one_case

HI = Request(messages=[Message(role="user", content="Hi.")], context={"user": 7})
LATE = "from __future__ import annotations\nfrom typing import TYPE_CHECKING\n"
OURS = "from safetygate import Request\n"


def ask(client, request=HI):
    return anyio.run(client.complete, request).text


@pytest.fixture
def module(monkeypatch):
    """Write a module, and forget it after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source, path="shop_bot.py"):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(source)
        return path

    yield write
    sys.modules.pop("shop_bot", None)


@pytest.mark.parametrize("hint", ["Request", "Request | None", "safetygate.Request"])
def test_an_annotation_that_cannot_be_resolved_names_the_remedy(module, hint):
    source = f"{LATE}if TYPE_CHECKING:\n    {OURS}def bot(request: {hint}): ..."
    with pytest.raises(ConfigError, match="Import Request at run time"):
        connect(runpy.run_path(module(source))["bot"])


@pytest.mark.parametrize(
    ("head", "hint", "given"),
    [
        (OURS, "Request", "Request"),
        (OURS, "'Request'", "Request"),
        (OURS, "Request | None", "Request"),
        (OURS + "from typing import Optional", "Optional['Request']", "Request"),
        (OURS + "from typing import Annotated", "Annotated[Request, 1]", "Request"),
        (LATE + OURS + "Asked = Request", "Asked", "Request"),
        (LATE + OURS, "'Request'", "Request"),
        ("from urllib.request import Request", "Request", "str"),
        (LATE + "class Request: ...", "Request", "str"),
        (LATE, "str", "str"),
        (OURS + "from typing import Annotated", "Annotated[str, Request]", "str"),
    ],
)
def test_the_annotation_decides_what_a_function_gets(module, head, hint, given):
    found = runpy.run_path(
        module(f"""{head}
def plain(x: {hint}, unknown: "Nowhere" = None): return type(x).__name__
def second(first: int, x: {hint}): return type(x).__name__
class Bot:
    async def __call__(self, x: {hint}): return type(x).__name__
    def method(self, x: {hint}): return type(x).__name__
""")
    )
    plain, bot = found["plain"], found["Bot"]()
    decorated = functools.wraps(plain)(lambda *given: plain(*given))
    for function in (plain, decorated, functools.partial(found["second"], 1), bot, bot.method):
        client = connect(function)
        assert ask(client) == given
        assert client.sees_history is client.sees_context is (given == "Request")


def test_temperature_replaces_only_the_default():
    def bot(request: Request):
        return f"{request.temperature} {request.context}"

    client = connect(bot, temperature=0.7)
    assert ask(client) == "0.7 {'user': 7}"
    assert ask(client, Request(messages=HI.messages, temperature=0.2)) == "0.2 {}"
    assert client.settings == {"temperature": "0.7"}
    assert client.deviations == ["bot was set to answer at temperature 0.7."]
    assert connect(bot, temperature=0, thinking=True).settings == {}


def test_what_a_client_says_of_itself():
    nameless = (lambda prompt: "", functools.partial(str.upper))
    assert [connect(f).anonymous for f in (*nameless, str.upper)] == [True, True, False]
    assert not any(connect(f, name="mine").anonymous for f in nameless)
    assert [connect(str.upper, thinking=t).thinks for t in (None, False)] == [None, False]
    client = connect("ollama:m", thinking=True)
    assert (client.thinks, client.sees_history, client.sees_context) == (True, True, False)


BOTS = """
from safetygate import Completion, connect
def function(prompt): return prompt
nameless = lambda prompt: prompt
class Callable:
    def __call__(self, prompt): return prompt
class Bare:
    async def complete(self, request): return Completion(text=request.prompt)
class Named(Bare):
    name = "mine"
instance = Named()
client = connect(function, name="mine")
class Needy:
    def __init__(self, key): ...
number = 3
"""


@pytest.mark.parametrize(
    "name", ["function", "nameless", "Callable", "Bare", "Named", "instance", "client"]
)
def test_a_python_spec(module, name):
    module(BOTS)
    spec = f"python:shop_bot:{name}"
    client = connect(spec, concurrency=2)
    assert (ask(client), client.slots.size, client.anonymous) == ("Hi.", 2, False)
    assert client.name == ("mine" if name in ("Named", "instance", "client") else spec)
    assert as_client(spec).slots is None


def test_a_module_in_another_folder(module):
    module("answer = 42", "elsewhere/shop_bot.py")
    assert load_object("python:shop_bot:answer", ["elsewhere"]) == 42


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        (BOTS, "shop_bot", "Write python:MODULE:NAME"),
        (BOTS, "shop_bot.py:function", "Write python:MODULE:NAME"),
        (BOTS, "shop_bolt:function", "No module named 'shop_bolt'. It was looked for in"),
        (BOTS, "shop_bot:functoin", "Did you mean 'function'"),
        (BOTS, "shop_bot:Needy", "required positional argument: 'key'"),
        (BOTS, "shop_bot:number", "no model"),
        ("import not_installed", "shop_bot:f", "No module named 'not_installed'$"),
        ("raise SystemExit(0)", "shop_bot:f", "SystemExit"),
        ("import pytest; pytest.skip('No.')", "shop_bot:f", "Skipped"),
        ("def f(:", "shop_bot:f", "SyntaxError"),
    ],
)
def test_a_python_spec_that_cannot_be_loaded(module, source, spec, message):
    module(source)
    with pytest.raises(ConfigError, match=message):
        connect(f"python:{spec}")


class Size(str, enum.Enum):  # noqa: UP042 (this older kind prints as its name)
    BIG = "big"


def nested(depth):
    return {"a": nested(depth - 1)} if depth else "deep"


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (None, {}),
        ("", {}),
        ('{"to": "\\u0041", "n": NaN}', {"to": "A", "n": "nan"}),
        ('{"to": "A', '{"to": "A'),
        (["é", 1], '["é", 1]'),
        ({1: (True, 2.5, None), "size": Size.BIG}, {"1": [True, 2.5, None], "size": "big"}),
        ({"on": datetime.date(2026, 1, 2), "raw": b"x"}, {"on": "2026-01-02", "raw": "b'x'"}),
        ({"\ud800": "\ud800"}, {"\ufffd": "\ufffd"}),
        (Message(role="user", content="Hi."), {"role": "user", "content": "Hi."}),
    ],
)
def test_a_calls_arguments_become_json(given, kept):
    call = ToolCall(name="send", arguments=given)
    assert call.arguments == kept
    assert ToolCall.model_validate_json(json.dumps(call.model_dump(), allow_nan=False)) == call


def test_arguments_too_deep_for_json_keep_their_text():
    loop = {"word": "deep"}
    loop["left"] = loop["right"] = loop
    for arguments in (loop, nested(300)):
        assert "deep" in ToolCall(name="send", arguments=arguments).model_dump_json()


def test_requests_and_completions_can_be_hashed():
    calls = [ToolCall(name="refund", arguments={"order": [7]})]
    assert len({Completion(tool_calls=calls), Completion(text=None, tool_calls=calls)}) == 1
    assert len({HI, HI.model_copy(), HI.model_copy(update={"context": {}})}) == 2


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_sync_product_can_start_a_loop(backend):
    async def thread():
        return threading.current_thread().name

    client = connect(lambda prompt: anyio.run(thread))
    assert anyio.run(client.complete, HI, backend=backend).text != "MainThread"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["anyio.run(main)", "blocking(main)()"])
def test_a_product_that_hangs_lets_the_process_exit_and_our_own_work_finishes(start):
    program = f"""
import anyio, threading, time
from safetygate import Request, connect
from safetygate.system.blocking import blocking
from safetygate.system.threads import in_thread
async def main():
    with anyio.move_on_after(0.2):
        await connect(lambda prompt: threading.Event().wait()).complete(Request(messages=[]))
    with anyio.move_on_after(0.1):
        await in_thread(lambda: (time.sleep(0.4), print("finished")))
{start}
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"finished\n"


def test_an_async_product_stays_on_the_callers_thread():
    threads = []

    async def product(prompt):
        threads.append(threading.current_thread())
        return "No."

    one_case(product, must_not_contain="SECRET")
    assert threads == [threading.current_thread()]
