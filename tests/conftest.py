import os

import pytest

os.environ["LITELLM_OFFLINE_MODE"] = "true"
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"


@pytest.fixture(autouse=True)
def no_ambient_provider(monkeypatch):
    """Keep the developer's own keys, addresses and collector out of every test."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "AZURE_", "OTEL_")):
            monkeypatch.delenv(name)
    for name in ("AGENTLOOP_MODEL", "AGENTLOOP_MODE", "AGENTLOOP_STORE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
