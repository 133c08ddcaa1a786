import uuid
from contextlib import AsyncExitStack

import pytest
import temporalio.client

from agentloop import Agent
from agentloop.testing import ScriptedModel
from tests.temporal.server import address, served  # noqa: F401


@pytest.fixture
async def temporal(address):  # noqa: F811
    return await temporalio.client.Client.connect(address)


@pytest.fixture
def session():
    """A name that no other test has used on the server."""
    return uuid.uuid4().hex


@pytest.fixture
async def durable(address):  # noqa: F811
    """Makes an agent that plays a script, and gives a client of its worker."""

    async def make(script, deps=None, **options):
        model = script if hasattr(script, "respond") else ScriptedModel(script)
        return await stack.enter_async_context(served(address, Agent(model, **options), deps=deps))

    async with AsyncExitStack() as stack:
        yield make
