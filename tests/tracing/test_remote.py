import asyncio
import contextvars
from contextlib import suppress

import pytest
from opentelemetry.sdk.trace import sampling

from agentloop import Agent, Context, MaxStepsError
from agentloop.core.log import Log
from agentloop.core.loop import Loop
from agentloop.events import RunStarted
from agentloop.runtime.bind import Binder
from agentloop.runtime.inputs import opening
from agentloop.testing import ScriptedModel, call
from agentloop.tracing import remote


def look() -> str:
    return "seen"


async def run_elsewhere(max_steps=5):
    """A run whose calls know their parent only by a traceparent."""
    reserved = remote.reserve(parent := remote.current_span())
    log = Log()
    log.add(RunStarted("run", opening("Go.", None), trace=reserved))

    async def work():
        model = ScriptedModel([[call("look"), call("missing")], "Done."])
        binder = Binder(Agent(model, tools=[look], max_steps=max_steps).spec, Context(None), None)
        binding = await binder.bind(log)
        log.add(binding.configured)

        async def bind(log):
            return trace.step(binding)

        with remote.under(reserved, "clerk", "s1") as trace, suppress(MaxStepsError):
            await Loop(log, bind, binder.limits).run()
        remote.emit_run(log.entries, "clerk", "s1", parent)

    await asyncio.create_task(work(), context=contextvars.Context())
    return log


async def test_the_runs_span_is_emitted_afterwards_with_the_ids_that_its_calls_used(spans):
    with spans.tracer.start_as_current_span("request"):
        log = await run_elsewhere()
    chat, run = spans.named("chat")[0].name, spans.one("invoke_agent")
    steps = [chat, "execute_tool look", "execute_tool missing", "observe", chat]
    assert spans.tree() == [("request", [("invoke_agent clerk", steps)])]
    assert len({span.context.trace_id for span in spans.all}) == 1
    times = [log.entries[0].at, log.entries[-1].at]
    assert [run.start_time / 1e9, run.end_time / 1e9] == pytest.approx(times, rel=0, abs=1e-5)


async def test_a_failure_is_read_from_the_log(spans):
    await run_elsewhere(max_steps=1)
    assert len(spans.tree()) == 1
    assert spans.one("invoke_agent").attributes["error.type"] == "MaxStepsError"


async def test_the_sampling_decision_is_made_once(spans):
    spans.provider.sampler = sampling.ParentBased(sampling.ALWAYS_OFF)
    await run_elsewhere()
    assert spans.all == []


async def test_with_no_provider_there_is_no_traceparent():
    log = await run_elsewhere()
    assert (log.state.start.trace, log.state.status) == ("", "done")


async def test_a_vendors_own_tracer_is_not_altered_and_still_gives_one_tree(spans, monkeypatch):
    class Wrapper:
        __slots__ = ()
        start_span = staticmethod(spans.tracer.start_span)

    monkeypatch.setattr(spans.provider, "get_tracer", lambda name: Wrapper())
    await run_elsewhere()
    [(root, children)] = spans.tree()
    assert root == "invoke_agent" and "execute_tool look" in children
