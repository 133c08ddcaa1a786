"""What a run calls to be traced. Until a provider is installed, it does nothing."""

import sys
from typing import Any

from agentloop.core.effects import Executor, Job, Step
from agentloop.core.log import Log
from agentloop.data.events import ToolFinished
from agentloop.runtime.bind import Binding


class Trace:
    """A context manager for a run, which wraps its planner and executor. This one does not."""

    def __enter__(self) -> "Trace":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pass

    def begin(self, log: Log, session: str | None) -> str:
        """The entries from here on are this run's. Gives the value for `RunStarted.trace`."""
        return ""

    def step(self, binding: Binding) -> Step:
        return binding

    def executor(self, executor: Executor) -> Executor:
        return executor

    def refused(self, job: Job, answer: ToolFinished) -> None:
        """A call whose start is in the log was not run after all."""


UNTRACED = Trace()


def trace_run(agent: str | None, session: str | None = None) -> Trace:
    """The trace of an agent's run that starts now, or with no `agent`, of a toolbox's."""
    if not any(installed()):
        return UNTRACED
    from agentloop.tracing.runs import RunTrace
    from agentloop.tracing.telemetry import Telemetry

    return RunTrace(Telemetry.of(agent, session))


def installed() -> tuple[Any, Any]:
    """The application's tracer provider and meter provider, with `None` for one that it lacks."""
    return (
        _provider("opentelemetry.trace", "get_tracer_provider"),
        _provider("opentelemetry.metrics", "get_meter_provider"),
    )


def _provider(api: str, getter: str) -> Any:
    # Nobody can have installed a provider without importing its API.
    get = getattr(sys.modules.get(api), getter, None)
    provider = get and get()
    # The API's own classes are the placeholders that record nothing.
    return None if type(provider).__module__.startswith(api) else provider
