import importlib.util
import os
import random
from pathlib import Path

import pytest
from hypothesis import settings

from safetygate.engine import caller, plan
from tests.loopback import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("SAFETYGATE_DATA_DIR", "no-data")).resolve()
NETWORK = ("API_KEY", "BASE_URL", "API_BASE", "API_URL", "_ENDPOINT", "_PROXY", "_MIRROR")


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
    if not request.node.get_closest_marker("local"):
        for name in [name for name in os.environ if name.upper().endswith(NETWORK)]:
            monkeypatch.delenv(name)
    monkeypatch.setenv("SAFETYGATE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("SAFETYGATE_DATA_MIRROR", "mirror-not-set://")
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    monkeypatch.setattr(caller, "_BACKOFF", (0.001, 0.01))
    monkeypatch.setattr(caller, "_RATE_LIMIT_BACKOFF", (0.001, 0.01))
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


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
