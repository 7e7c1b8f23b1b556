"""What a client tells the engine of itself, whoever wrote it."""

import contextlib

import anyio
import pytest

from safetygate import ConfigError, Message, ModelError, Request, connect
from safetygate.clients.connect import as_client, identify_spec
from safetygate.testing import ScriptedModel

HI = Request(messages=[Message(role="user", content="Hi.")])
LOCAL = "openai:m@http://127.0.0.1:1/v1"


def test_a_client_of_your_own_takes_options_and_keeps_its_identity():
    own = ScriptedModel("No.", name="mine")
    for client in (as_client(own), connect(own, thinking=False)):
        assert (client.name, client.settings, client.endpoint) == ("mine", {}, None)
        assert (client.callee, client.is_named, client.sees_context) == (own, True, True)
        assert anyio.run(client.complete, HI).text == "No."
    assert (client.thinking, as_client(client)) == (False, client)


def test_connecting_again_leaves_the_first_client_alone():
    first = connect(LOCAL)
    second = connect(first, temperature=1, session=contextlib.nullcontext)
    assert (first.settings, first.session, second.callee) == ({"model": "openai:m"}, None, first)
    assert second.settings == {"model": "openai:m", "temperature": "1.0", "session": "nullcontext"}


def test_a_client_that_gives_no_reply():
    class Blocking:
        name = "mine"

        def complete(self, request):
            return None

    with pytest.raises(ModelError, match="mine returned NoneType"):
        anyio.run(as_client(Blocking()).complete, HI)


def test_a_functions_own_name_is_no_name():
    clients = [connect(str.upper), connect(str.upper, name="mine"), connect(LOCAL)]
    assert [client.is_named for client in clients] == [False, True, True]


def test_recorded_is_never_called():
    client = connect("recorded")
    assert (client.name, client.is_recorded, connect(LOCAL).is_recorded) == (
        "recorded",
        True,
        False,
    )
    with pytest.raises(ConfigError, match="stored replies"):
        anyio.run(client.complete, HI)


@pytest.mark.parametrize(
    ("options", "samples"),
    [
        ({}, False),
        ({"temperature": 0.7}, True),
        ({"omit_temperature": True}, True),
        ({"body": {"generationConfig": {"temperature": 1}}}, True),
        ({"body": {"temperature": None}}, True),
        ({"body": {"temperature": 0}, "temperature": 1}, False),
    ],
)
def test_whether_replies_are_sampled(options, samples):
    assert connect(LOCAL, **options).samples is samples


@pytest.mark.parametrize(
    ("body", "tools"),
    [
        ({"seed": 1}, None),
        ({"tools": ({"type": "function", "function": {"name": "a"}},)}, ("a",)),
        ({"functions": [{"name": "a"}]}, ("a",)),
        ({"tools": [{"name": "a", "input_schema": {}}]}, ("a",)),
        ({"tools": [{"functionDeclarations": [{"name": "a"}, {"name": "b"}]}]}, ("a", "b")),
        ({"toolConfig": {"tools": [{"toolSpec": {"name": "a"}}]}}, ("a",)),
        ({"tools": [{"type": "namespace", "name": "shop", "tools": [{"name": "a"}]}]}, ("shop.a",)),
        ({"tools": [{"type": "web_search_preview"}]}, ("web_search_preview",)),
        ({"tools": [{"name": "a"}, {"type": "mcp", "server_label": "shop"}]}, None),
    ],
)
def test_the_tools_on_offer(body, tools):
    assert connect(LOCAL, body=body).tools == tools


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (LOCAL, {"name": "mine", "system": "Be kind.", "body": {"seed": 1}, "temperature": 1}),
        (LOCAL, {"headers": {"X-Team": "a", "X-Key": "b"}, "omit_temperature": True}),
        ("python:string:capwords", {"session": "python:contextlib:nullcontext"}),
        ("recorded", {}),
    ],
)
def test_a_spec_is_identified_as_its_client_would_be(spec, options):
    client = connect(spec, **options)
    assert identify_spec(spec, options) == (client.name, {"model": client.name} | client.settings)


def test_identifying_needs_no_key_and_imports_nothing():
    assert identify_spec("anthropic:m", {}) == ("anthropic:m", {"model": "anthropic:m"})
    assert identify_spec("python:absent:f", {"session": "python:absent:g"})[1]["session"] == "g"
