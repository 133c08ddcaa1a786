"""Makes the tool with which one agent passes the conversation to another."""

import re
from dataclasses import dataclass
from typing import Unpack

from agentloop.data.errors import ConfigError
from agentloop.data.messages import Text, ToolResult
from agentloop.models.protocol import filled
from agentloop.runtime.spec import UNNAMED, Spec
from agentloop.tools.definition import Options, Tool


@dataclass(eq=False)
class HandOff:
    """The function of that tool. The scheduler notes its success, and the next step is rebound."""

    name: str
    agent: Spec | None

    async def __call__(self) -> ToolResult:
        said = f"Handed over. You are now {self.name}, and you go on with this conversation."
        return ToolResult("", "", (Text(said, commentary=True),))


def handoff(name: str, /, **options: Unpack[Options]) -> Tool:
    """`as_handoff` for an agent that does not exist yet, such as the one to hand back to.

    `name` is that of the agent that is run, or of any that it can hand over to.
    """
    return handoff_tool(name, None, options)


def handoff_tool(name: str, agent: Spec | None, options: Options) -> Tool:
    if not isinstance(name, str) or name in ("", UNNAMED):
        raise ConfigError('A hand-off finds its agent by name. Give it one: Agent(name="...").')
    if refused := options.keys() & {"read_only", "parallel_safe", "resource_key", "external"}:
        raise ConfigError(f"A hand-off always runs alone, and takes no {min(refused)}.")
    own = options.get("description")
    given = {
        "name": "transfer_to_" + re.sub(r"[^\w-]+", "_", name),
        **options,
        "description": f"Hand the conversation over to {name}. {own or ''}".rstrip(),
    }
    declared = filled(kind="handoff", to=name, description=own)
    fixed = {"read_only": True, "parallel_safe": False, "handoff": name, "declared": declared}
    return Tool(HandOff(name, agent), **given, **fixed)
