"""Finds today's tool for a recorded call, and tells whether two calls are the same."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentloop.core.effects import Plan
from agentloop.data.errors import ConfigError
from agentloop.data.messages import Json, ToolCall
from agentloop.runtime.spec import Spec, sub_agent
from agentloop.testing.comparison.recording import Recording
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, Toolset
from agentloop.tools.executor import LocalExecutor


@dataclass(frozen=True, slots=True)
class Checked:
    """A call as today's tool reads it."""

    plan: Plan
    owner: str
    """Its agent, if agents have different tools of this name."""
    written: str
    validated: Json | None

    def same_as(self, other: "Checked") -> bool:
        """Validated arguments may hold a fresh id, so the arguments as written count too."""
        mine, theirs = self.plan, other.plan
        return (mine.call.name, self.owner) == (theirs.call.name, other.owner) and (
            self.written == other.written
            or (self.validated is not None and self.validated == other.validated)
            or (bool(mine.signature) and mine.signature == theirs.signature)
        )


@dataclass(slots=True)
class Catalog:
    """Every agent and tool that an agent can reach."""

    context: Context
    agents: list[Spec] = field(default_factory=list)
    tools: dict[str, dict[str, Tool]] = field(default_factory=dict)
    """By name, and then by agent."""
    undeclared: set[str] = field(default_factory=set)
    """The tools of closed toolsets of which the recording does not say whether they write."""

    def add_agent(self, spec: Spec) -> None:
        if spec not in self.agents:
            if any(map(_has_hosted_server, spec.settings.extra.values())):
                raise ConfigError(
                    f"The settings of {spec.name} have the provider call an MCP server itself, so "
                    "its writes could not be held back. Compare the agent without that setting."
                )
            self.agents.append(spec)
            self.add_tools(spec.name, [item for item in spec.tools if isinstance(item, Tool)])
            for other in spec.handoffs.values():
                self.add_agent(other)

    def add_tools(self, agent: str, tools: Iterable[Tool]) -> None:
        for tool in tools:
            self.tools.setdefault(tool.name, {})[agent] = tool
            self.add_tools(agent, (tool.policy.inner or {}).values())
            if spec := sub_agent(tool):
                self.add_agent(spec)

    def find(self, agent: str, name: str) -> Tool | None:
        tools = self.tools.get(name, {})
        return tools.get(agent) or next(iter(tools.values()), None)

    def check(self, agent: str, call: ToolCall, was_read_only: bool = False) -> Checked:
        written = call.broken or json.dumps(call.arguments, sort_keys=True, default=repr)
        if not (tool := self.find(agent, call.name)):
            return Checked(Plan(call, was_read_only), "", written, None)
        plan, validated = LocalExecutor({tool.name: tool}, self.context, ()).plan(call), None
        if not plan.problem:
            validated = tool.stated_defaults | tool.parameters.bind(call.arguments)
        tools = self.tools[call.name].items()
        owner = next(name for name, each in tools if each.function == tool.function)
        return Checked(plan, owner, written, validated)

    def stand_ins(self, recording: Recording) -> dict[int, Sequence[Tool]]:
        """For each toolset, by its `id`, tools with the recorded definitions and no function."""
        kinds = {call.proposed.name: call.read_only for call in recording.calls}
        found: dict[int, Sequence[Tool]] = {}
        for spec in self.agents:
            toolsets = [item for item in spec.tools if isinstance(item, Toolset)]
            if toolsets and recording.is_history:
                raise ConfigError(
                    "A history does not say what tools a toolset had. Start the toolsets with "
                    "live=True or --live, or give the agent plain tools."
                )
            if toolsets:
                own = {item.name for item in spec.tools if isinstance(item, Tool)}
                given = recording.toolsets.get(spec.name, {}).items()
                tools = [self._stand_in(n, each, kinds) for n, each in given if n not in own]
                found |= {id(each): tools if each is toolsets[0] else () for each in toolsets}
                self.add_tools(spec.name, tools)
        return found

    def _stand_in(self, name: str, definition: Json, kinds: dict[str, bool]) -> Tool:
        if definition.get("kind") == "code":
            from agentloop.code import code_tool

            inner = [self._stand_in(n, each, kinds) for n, each in definition["functions"].items()]
            script = code_tool(inner, name=name, description=definition.get("description", ""))
            assert isinstance(script, Tool)
            return script
        if name not in kinds:
            self.undeclared.add(name)
        if "kind" in definition:
            raise ConfigError(f"The agent behind {name} is in a toolset. Use live=True or --live.")
        given = {**definition, "name": name}
        return Tool.from_schema(given, _never_called, read_only=kinds.get(name, False))


def _has_hosted_server(fields: Json) -> bool:
    tools = fields.get("tools") or ()
    return bool(fields.get("mcp_servers")) or any(each.get("type") == "mcp" for each in tools)


def _never_called(**arguments: Any) -> Any:
    raise ConfigError("This tool belongs to a toolset that was not started.")
