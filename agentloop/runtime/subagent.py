"""Makes a tool of an agent. Its run is logged, budgeted and paused as part of its caller's."""

from dataclasses import dataclass, replace
from typing import Any

from agentloop.core.answers import writes_made
from agentloop.core.effects import Paused
from agentloop.data.messages import Text, ToolCall, ToolResult
from agentloop.models.protocol import filled
from agentloop.runtime.inputs import opening
from agentloop.runtime.run import Run
from agentloop.runtime.spec import Spec
from agentloop.tools.attempts import as_result, logger
from agentloop.tools.context import Context
from agentloop.tools.definition import Options, Tool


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
            return _failure("The prompt is empty.")
        messages = () if log.state.messages else opening(prompt, None)
        run = Run(spec, messages, None, ctx.session, None, ctx.deps, log, None, ctx.inherited)
        try:
            result = await run.carry_out()
        except Exception as error:
            logger.exception("The sub-agent %s failed", spec.name)
            stopped = f"The agent {spec.name} stopped with {type(error).__name__}."
            return _failure(f"{stopped} {writes_made(log.state)}".rstrip())
        if result.status == "paused":
            raise Paused
        if result.limit:
            notice = f"[{spec.name} reached its limit, so this answer may be incomplete.]"
            return replace(as_result(ToolCall("", ""), result.output), notice=notice)
        return result.output


def _failure(why: str) -> ToolResult:
    return ToolResult("", "", (Text(why, commentary=True),), "error")


def agent_tool(spec: Spec, options: Options) -> Tool:
    read_only = all(
        isinstance(item, Tool) and item.policy.read_only and not item.policy.handoff
        for item in spec.tools
    )
    defaults = {"name": spec.name, "read_only": read_only, "timeout": None}
    declared = filled(kind="agent", description=options.get("description"))
    return Tool(SubAgent(spec), **{**defaults, **options}, nested=True, declared=declared)
