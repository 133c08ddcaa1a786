"""Each guarantee is tested on every wire, in ReAct mode, on PostgreSQL and on Temporal."""

import json
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from agentloop import Agent
from agentloop.testing import CutStream, FakeProvider, Reply, Stall, StreamError
from agentloop.testing.script import as_reply
from tests.stores.server import postgres  # noqa: F401
from tests.temporal.server import address, new_namespace, served  # noqa: F401


class Runtime:
    """Makes agents whose model plays a script."""

    store = None

    def __init__(self, model, mode, stack, monkeypatch):
        self.model, self.mode = model, mode
        self._stack, self._monkeypatch = stack, monkeypatch

    async def agent(self, script, **options):
        steps = [self._spoken(step) for step in script]
        self.provider = self._stack.enter_context(FakeProvider(steps))
        for name, value in self.provider.env.items():
            self._monkeypatch.setenv(name, value)
        return Agent(self.model, mode=self.mode, **{"store": self.store} | options)

    @property
    def sent(self):
        """The text of the last request."""
        return json.dumps(self.provider.requests[-1].body, ensure_ascii=False)

    def _spoken(self, step):
        if self.mode == "native":
            return step
        if isinstance(step, CutStream | StreamError | Stall):
            return replace(step, after=step.after and self._spoken(step.after))
        if not isinstance(step, Reply | str | list) and not hasattr(step, "arguments"):
            return step
        reply = as_reply(step)
        actions = [f"Action: {each.name}\nAction Input: {each.arguments}\n" for each in reply.calls]
        text = "".join(actions) or f"Final Answer: {reply.text}"
        return replace(reply, text=text, calls=(), hold_after=None)


class OnTemporal(Runtime):
    """Gives a client in place of each agent. Its worker is in this process, as its tools are."""

    def __init__(self, server, *arguments):
        super().__init__(*arguments)
        self._server, self._namespace = server, None

    async def agent(self, script, **options):
        agent = await super().agent(script, **options)
        self._namespace = self._namespace or await new_namespace(self._server)
        return await self._stack.enter_async_context(served(self._server, agent, self._namespace))


RUNTIMES = {
    "responses": ("openai:test", "native"),
    "chat": ("openai-chat:test", "native"),
    "anthropic": ("anthropic:test", "native"),
    "react": ("openai-chat:test", "react"),
    "postgres": ("anthropic:test", "native"),
    "temporal": ("anthropic:test", "native"),
}


@pytest.fixture(params=RUNTIMES)
async def runtime(request, monkeypatch):
    async with AsyncExitStack() as stack:
        arguments = *RUNTIMES[request.param], stack, monkeypatch
        if request.param != "temporal":
            made = Runtime(*arguments)
        elif request.node.get_closest_marker("in_process"):
            pytest.skip("it concerns only runs in the caller's own process")
        else:
            made = OnTemporal(request.getfixturevalue("address"), *arguments)
        if request.param == "postgres":
            made.store = request.getfixturevalue("postgres").new_schema()
        yield made
        assert made.provider.refusals == []
