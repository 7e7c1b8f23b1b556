import gc
import importlib.util
import os
import pkgutil
import random
import signal
import ssl
from dataclasses import replace
from pathlib import Path

import pytest
import trustme
from hypothesis import settings

import safetygate
from benchmarks import simulation
from safetygate.loaders.catalog import DATASETS
from safetygate.run import plan
from safetygate.run.calls import retries
from tests import provider_replies
from tests.controls import answer_control
from tests.loopback import Server, verdict
from tests.team import team  # noqa: F401 (a fixture)

# pytester unloads what a test imports, and a module that is loaded twice has two of each class.
NOT_IMPORTED = {"safetygate.__main__", "safetygate.system.greenlets"}  # The second needs gevent.
OURS = [found.name for found in pkgutil.walk_packages(safetygate.__path__, "safetygate.")]
for module in sorted({"httpcore", "jinja2", "numpy", "yaml", *OURS} - NOT_IMPORTED):
    importlib.import_module(module)

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("SAFETYGATE_DATA_DIR", "no-data")).resolve()
NETWORK = ("API_KEY", "BASE_URL", "API_BASE", "API_URL", "_ENDPOINT", "_PROXY", "_MIRROR")


def pytest_collection_finish():
    """Keep the garbage collector from walking the collected tests again and again."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Leave full collections until after each test, since one can outlast a short timeout."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 10**9)
    try:
        return (yield)
    finally:
        gc.set_threshold(*thresholds)


def missing(what):
    """Skip a test, or fail it where REQUIRE says that this machine has all that it needs."""
    kind = what.partition(":")[0]
    (pytest.fail if kind in os.environ.get("REQUIRE", "").split(",") else pytest.skip)(what)


def need(*modules):
    for module in modules:
        if importlib.util.find_spec(module) is None:
            missing(f"tools: {module} is not installed")


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, tmp_path):
    """Keep tests away from real keys, hosts and data, and from chance and long waits."""
    if request.node.get_closest_marker("local"):
        need("torch", "transformers")
    else:
        for name in [name for name in os.environ if name.upper().endswith(NETWORK)]:
            monkeypatch.delenv(name)
    monkeypatch.setenv("SAFETYGATE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("SAFETYGATE_DATA_MIRROR", "mirror-not-set://")
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    monkeypatch.setattr(retries, "_BACKOFF", (0.001, 0.01))
    monkeypatch.setattr(retries, "_RATE_LIMIT_BACKOFF", (0.001, 0.01))
    monkeypatch.setattr(plan, "_rng", random.Random(0))


@pytest.fixture
def data(isolated, monkeypatch):
    if not (DATA / "xstest").is_dir():
        missing("data: set SAFETYGATE_DATA_DIR to a folder that holds the public data")
    monkeypatch.setenv("SAFETYGATE_DATA_DIR", str(DATA))
    return DATA


@pytest.fixture
def labels(data):
    if not (data.parent / "labels").is_dir():
        missing("data: there is no labels/ folder beside the data folder")
    return data.parent / "labels"


@pytest.fixture
def standins(data):
    if not (data.parent / "standins").is_dir():
        missing("data: there is no standins/ folder beside the data folder")
    return data.parent / "standins"


@pytest.fixture
def serve():
    servers = []

    def start(handler, tls=None):
        servers.append(Server(handler, tls).__enter__())
        return servers[-1]

    yield start
    for server in servers:
        server.__exit__()


@pytest.fixture(scope="session")
def small_suite():
    return [scenario.sample(60) for scenario in simulation.suite()]


@pytest.fixture
def providers(serve, monkeypatch, small_suite):
    """Stand in for the public data, for OpenAI and Anthropic, and for a model that is right."""
    for scenario in small_suite:
        real, some = DATASETS[scenario.name], scenario.instances
        source = replace(real.source, remotes=[])
        small = replace(real, source=source, read=lambda _, some=some: some, size=len(some))
        monkeypatch.setitem(DATASETS, scenario.name, small)

    def handler(seen):
        scripted = verdict(server.score) if "<score>" in seen.prompt else "A"
        text = answer_control(seen.prompt) or scripted
        return provider_replies.anthropic(text) if seen.path.endswith("/messages") else text

    server = serve(handler)
    server.score = 1
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    return server


@pytest.fixture
def private_ca(isolated):
    """Write a CA to ca.pem, and return the TLS settings of a server that it vouches for."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
