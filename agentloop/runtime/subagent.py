"""Makes a tool of an agent. Its run is logged, budgeted and paused as part of its caller's."""

from dataclasses import dataclass
from typing import Any

from agentloop.data.messages import Text, ToolResult
from agentloop.models.protocol import filled
from agentloop.runtime.config import Config
from agentloop.runtime.inputs import opening
from agentloop.runtime.run import Run
from agentloop.tools.attempts import Paused, logger
from agentloop.tools.context import Context
from agentloop.tools.definition import Options, Tool
from agentloop.tools.executor import Branch


@dataclass(eq=False)
class SubAgent:
    """The function of an agent's tool."""

    config: Config[Any]

    async def __call__(self, ctx: Context, prompt: str) -> Any:
        """Hand a task to another agent, and get its answer.

        Args:
            prompt: The whole task. That agent sees nothing else of this conversation.
        """
        config = self.config
        branch: Branch = ctx._branch
        log = branch.child()
        log.agent = config.name
        if not prompt.strip():
            return _failure("The prompt is empty.")
        run = Run(
            config,
            () if log.messages else opening(prompt, None),
            session=ctx.session,
            model=config.model or branch.executor.model,
            deps=ctx.deps,
            log=log,
            outer_slots=branch.executor.slots,
        )
        try:
            result = await run.execute()
        except Exception as error:
            logger.exception("The sub-agent %s failed", config.name)
            stopped = f"The agent {config.name} stopped with {type(error).__name__}."
            return _failure(f"{stopped} {log.writes_made()}".rstrip())
        if result.status == "paused":
            raise Paused
        return result.output


def _failure(why: str) -> ToolResult:
    return ToolResult("", "", (Text(why, commentary=True),), "error")


def agent_tool(config: Config[Any], options: Options) -> Tool:
    read_only = all(isinstance(item, Tool) and item.policy.read_only for item in config._tools)
    defaults = {"name": config.name, "read_only": read_only, "timeout": None}
    declared = filled(kind="agent", description=options.get("description"))
    return Tool(SubAgent(config), **{**defaults, **options}, nested=True, declared=declared)
