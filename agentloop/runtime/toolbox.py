"""The scheduler without a model."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from agentloop.core.answers import observe, unique_ids
from agentloop.core.log import Log
from agentloop.core.scheduler import Turn
from agentloop.data.errors import ConfigError
from agentloop.data.events import Replied, RunStarted
from agentloop.data.messages import AssistantMessage, Json, ToolCall, ToolResult
from agentloop.runtime.bind import executor_inside, opened_on
from agentloop.runtime.decisions import Decision, ExecutorAt, checked
from agentloop.runtime.result import PendingCall, pending_calls
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, ToolLike, by_name, gather_tools, open_tools
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.locks import Slots
from agentloop.tools.threads import run_blocking
from agentloop.tracing.hook import trace_run

Calls = Iterable[ToolCall | tuple[str, Json]]
Decide = Callable[[PendingCall], Decision | Awaitable[Decision]]


class Toolbox:
    """Runs calls with an agent's ordering, timeouts and retries, for fixed chains and own loops.

    It counts as one conversation: it remembers its writes of unknown outcome from run to run.

    Args:
        tools: Functions, `@tool` functions and toolsets.
        max_concurrency: Calls running at once in one `run`.
        approve: Decides or answers each pending call. Without it, they are denied.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike],
        *,
        max_concurrency: int = 32,
        approve: Decide | None = None,
    ) -> None:
        self._tools, self._max_concurrency = gather_tools([tools]), max_concurrency
        if any(isinstance(item, Tool) and item.policy.handoff for item in self._tools):
            raise ConfigError("A Toolbox has no conversation to hand over. Use as_tool instead.")
        self._approve: Decide = approve or _deny
        self._unknown_writes: dict[str, str | None] = {}

    async def run(self, calls: Calls, *, deps: Any = None) -> list[ToolResult]:
        """One whole result for each `ToolCall` or `(name, arguments)`, in the same order."""
        log = Log()
        log.state.unknown_writes = self._unknown_writes
        log.add(RunStarted(os.urandom(16).hex()))
        log.add(Replied(AssistantMessage(tuple(map(unique_ids(log.state), map(_as_call, calls))))))
        async with AsyncExitStack() as stack:
            trace = stack.enter_context(trace_run(None))
            trace.begin(log, None)
            tools = by_name(await open_tools(self._tools, stack))
            slots = (Slots(self._max_concurrency),)
            executor = LocalExecutor(tools, Context(deps), slots, has_steps=False)
            stack.callback(observe, log)
            while True:
                async with Turn(log, trace.executor(executor)) as turn:
                    if await turn.act():
                        return [known.result for known in log.state.calls.values()]
                await self._decide(log, partial(executor_inside, executor, opened_on(stack)))

    def run_sync(self, calls: Calls, *, deps: Any = None) -> list[ToolResult]:
        """`run`, from any thread."""
        return run_blocking(self.run(calls, deps=deps))

    async def _decide(self, log: Log, executor_at: ExecutorAt) -> None:
        call = pending_calls(log)[0]
        decision = self._approve(call)
        if inspect.isawaitable(decision):
            decision = await decision
        log.add(*await checked(log, {call.id: decision}, executor_at))


def _deny(call: PendingCall) -> Decision:
    return call.kind == "approval" and "It needs approval, and nobody can give it."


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
