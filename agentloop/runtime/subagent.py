"""Makes a tool of an agent. Its run is logged, budgeted and paused as part of its caller's."""

from dataclasses import dataclass, replace
from typing import Any

from agentloop.core.answers import writes_made
from agentloop.core.effects import Paused
from agentloop.core.state import State
from agentloop.data.errors import HarnessToolError
from agentloop.data.messages import Text, ToolCall, ToolResult
from agentloop.models.protocol import filled
from agentloop.runtime.inputs import opening
from agentloop.runtime.result import Result
from agentloop.runtime.run import Run
from agentloop.runtime.spec import Spec
from agentloop.tools.attempts import logger
from agentloop.tools.context import Context
from agentloop.tools.definition import Options, Tool
from agentloop.tools.results import as_result


@dataclass(eq=False)
class SubAgent:
    """The function of an agent's tool."""

    agent: Spec

    async def __call__(self, ctx: Context, prompt: str) -> Any:
        """Hand a task to another agent, and get its answer.

        Args:
            prompt: The whole task. That agent sees nothing else of this conversation.
        """
        spec = self.agent
        assert ctx.scope is not None
        log = ctx.scope.log.child(ctx.call_id, spec.name)
        if not prompt.strip():
            raise HarnessToolError(EMPTY_PROMPT.text)
        messages = () if log.state.messages else opening(prompt, None)
        run = Run(spec, messages, None, ctx.session, None, ctx.deps, log, None, ctx.inherited)
        try:
            result = await run.carry_out()
        except Exception as error:
            logger.exception("The sub-agent %s failed", spec.name)
            # Raised, as any tool's failure is, so that middleware cannot take it for an answer.
            raise HarnessToolError(stopped(spec.name, error, log.state).text) from None
        if result.status == "paused":
            raise Paused
        return answer_of(spec.name, result)


def answer_of(name: str, result: Result[Any]) -> Any:
    """What the caller of a sub-agent that is done gets."""
    if result.limit:
        notice = f"[{name} reached its limit, so this answer may be incomplete.]"
        return replace(as_result(ToolCall("", ""), result.output), notice=notice)
    return result.output


def stopped(name: str, error: Exception, state: State) -> ToolResult:
    """What the caller of a sub-agent that has raised gets."""
    said = f"The agent {name} stopped with {type(error).__name__}. {writes_made(state)}"
    return _failure(said.rstrip())


def _failure(why: str) -> ToolResult:
    return ToolResult("", "", (Text(why, commentary=True),), "error")


EMPTY_PROMPT = _failure("The prompt is empty.")


def agent_tool(spec: Spec, options: Options) -> Tool:
    read_only = all(
        isinstance(item, Tool) and item.policy.read_only and not item.policy.handoff
        for item in spec.tools
    )
    defaults = {"name": spec.name, "read_only": read_only, "timeout": None}
    declared = filled(kind="agent", description=options.get("description"))
    return Tool(SubAgent(spec), **{**defaults, **options}, nested=True, declared=declared)
