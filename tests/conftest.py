import gc
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import certifi
import pytest

from agentloop.adapters.providers import PROVIDERS
from agentloop.testing import FakeProvider
from tests.spans import spans  # noqa: F401
from tests.warm.plugin import (  # noqa: F401
    pytest_addoption,
    pytest_configure_node,
    pytest_runtest_protocol,
)

os.environ["LITELLM_OFFLINE_MODE"] = "true"
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

# Hundreds of tests start a Python process. With no cached bytecode, each compiles the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# The SDKs make a million objects that live for ever, which the collector would search many times.
gc.set_threshold(100_000)

MAX_WORKERS = 8


def pytest_xdist_auto_num_workers(config):
    """A worker takes seconds to start, so only a run of the whole suite has any."""
    whole = all(Path(__file__).is_relative_to(Path(each).resolve()) for each in config.args)
    if not whole or any(config.getoption(name, None) for name in ("keyword", "markexpr", "lf")):
        return 0
    return min((os.cpu_count() or 1) + 2, MAX_WORKERS)  # two more, as tests also wait


def pytest_collection_modifyitems(items):
    """The benchmarks' tests mostly wait. At the end of a run they would leave the cores idle."""
    items.sort(key=lambda item: "benchmark" not in item.path.name)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Leave what earlier files loaded out of every later collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def one_certificate(tmp_path_factory):
    """No test uses TLS, but each new HTTP client takes 20 ms to read the system's certificates."""
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----")
    (path := tmp_path_factory.mktemp("tls") / "authority.pem").write_text(first + end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(path))
        yield


@pytest.fixture(autouse=True)
def no_ambient_provider(monkeypatch):
    """Keep the developer's own keys, addresses and collector out of every test."""
    prefixes = [f"{name.upper()}_" for name in (*PROVIDERS, "AWS", "GOOGLE", "CLOUD_ML", "OTEL")]
    for name in list(os.environ):
        if name.startswith(tuple(prefixes)):
            monkeypatch.delenv(name)
    for name in ("AGENTLOOP_MODEL", "AGENTLOOP_MODE", "AGENTLOOP_STORE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture
def serve(monkeypatch):
    """Starts a FakeProvider, and points every SDK at it for the rest of the test."""

    def start(script, **options):
        provider = stack.enter_context(FakeProvider(script, **options))
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        return provider

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def corpus():
    """The folder of recorded provider traffic, which is not part of the repository."""
    if not (folder := os.environ.get("AGENTLOOP_CORPUS")):
        pytest.skip("AGENTLOOP_CORPUS does not name a folder of recorded exchanges")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def program():
    """Finds a server's program on PATH. Without it a test skips, except in CI, where it fails."""

    def find(name):
        give_up = pytest.fail if os.environ.get("AGENTLOOP_REQUIRE_SERVICES") else pytest.skip
        return shutil.which(name) or give_up(f"{name} is not on PATH")

    return find
