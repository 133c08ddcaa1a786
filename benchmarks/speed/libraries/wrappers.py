"""Puts a library's runs under a tracer or a cassette."""

import os

from benchmarks.speed.libraries import new_file


def traced(run, job):
    """Spans go to the SDK's tracer and are kept in memory, so no export is timed."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)

    async def checked(prompt):
        spans.clear()
        answer = await run(prompt)
        if len(spans.get_finished_spans()) <= job.steps + job.turns * job.calls:
            raise ValueError("the run, a step or a call has no span")
        return answer

    return checked


def replayed(run, job, cassette):
    """The warm-up records. Each later run opens the file and replays it, as a test would."""
    path = new_file("cassette.yaml")

    async def replay(_):
        with cassette(path, record=not os.path.exists(path)):
            return await run(job.prompt)

    return replay
