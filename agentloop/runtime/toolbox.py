"""The scheduler without a model."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from typing import Any

from agentloop.core.log import Log
from agentloop.core.scheduler import Turn
from agentloop.data.errors import ConfigError
from agentloop.data.events import Replied, RunStarted
from agentloop.data.messages import AssistantMessage, Json, ToolCall, ToolResult
from agentloop.runtime.inputs import verdicts
from agentloop.tools.context import Context
from agentloop.tools.definition import ToolLike, by_name, gather_tools, open_tools
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.locks import Slots
from agentloop.tools.threads import run_blocking
from agentloop.tracing.hook import trace_run

Calls = Iterable[ToolCall | tuple[str, Json]]
Approve = Callable[[ToolCall], bool | str | Awaitable[bool | str]]


class Toolbox:
    """Runs calls with an agent's ordering, timeouts and retries, for fixed chains and own loops.

    It counts as one conversation: it remembers its writes of unknown outcome from run to run.

    Args:
        tools: Functions, `@tool` functions and toolsets.
        max_concurrency: Calls running at once in one `run`.
        approve: Decides each call that needs approval. Without it, they are denied.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike],
        *,
        max_concurrency: int = 32,
        approve: Approve | None = None,
    ) -> None:
        self._tools, self._max_concurrency = gather_tools([tools]), max_concurrency
        self._approve: Approve = approve or (lambda _: "It needs approval, and nobody can give it.")
        self._doubts: dict[str, str | None] = {}

    async def run(self, calls: Calls, *, deps: Any = None) -> list[ToolResult]:
        """One whole result for each `ToolCall` or `(name, arguments)`, in the same order."""
        log = Log()
        log.doubts = self._doubts
        log.add(RunStarted(os.urandom(16).hex()))
        log.add(Replied(AssistantMessage(tuple(map(log.namer(), map(_as_call, calls))))))
        async with AsyncExitStack() as stack:
            trace = stack.enter_context(trace_run(None))
            trace.begin(log, None)
            tools = by_name(await open_tools(self._tools, stack))
            executor = LocalExecutor(tools, Context(deps), (Slots(self._max_concurrency),))
            stack.callback(log.observe)
            while True:
                turn = Turn(log, trace.executor(executor))
                stack.push_async_callback(turn.close)
                if await turn.finish(log.calls):
                    return [log.finished[call.id].result for call in log.calls]
                await self._decide(log)

    def run_sync(self, calls: Calls, *, deps: Any = None) -> list[ToolResult]:
        """`run`, from any thread."""
        return run_blocking(self.run(calls, deps=deps))

    async def _decide(self, log: Log) -> None:
        call_id, (_, call) = next(iter(log.pending().items()))
        decision = self._approve(ToolCall.parse(call_id, call.name, call.arguments))
        if inspect.isawaitable(decision):
            decision = await decision
        for inner, decided in verdicts(log, {call_id: decision}):
            inner.add(decided)


def _as_call(call: ToolCall | tuple[str, Json]) -> ToolCall:
    match call:
        case ToolCall():
            return call
        case (str(name), dict(arguments)):
            return ToolCall("", name, arguments)
    raise ConfigError(
        "A call is a ToolCall or (name, arguments). For a provider's reply, pass "
        "agentloop.adapters.parse_reply(reply, wire).tool_calls."
    )
