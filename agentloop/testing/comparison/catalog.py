"""Finds today's tool for a recorded call, and tells whether two calls are the same."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from agentloop.core.effects import Plan
from agentloop.data.errors import ConfigError
from agentloop.data.messages import Json, ToolCall
from agentloop.runtime.bind import opened_on
from agentloop.runtime.spec import Spec, sub_agent
from agentloop.testing.comparison.recording import AgentId, Recording
from agentloop.testing.sessions.executor import is_decorated
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, Toolset
from agentloop.tools.executor import LocalExecutor

Toolsets = dict[int, Sequence[Tool]]
"""The tools of each toolset, by its `id`."""


@dataclass(frozen=True, slots=True)
class ValidatedCall:
    """A call as today's tool reads it."""

    plan: Plan
    owner: AgentId | None
    """The first agent that has its tool. Other agents may have other tools of this name."""
    written: str
    """The arguments as the model wrote them."""
    validated: Json | None
    sub_agent: str
    """The tool of the sub-agent that made the call, if one did."""

    def same_as(self, other: "ValidatedCall") -> bool:
        """Validated arguments may hold a fresh id, so the arguments as written count too."""
        return (self.plan.call.name, self.owner) == (other.plan.call.name, other.owner) and (
            self.written == other.written
            or (self.validated is not None and self.validated == other.validated)
        )


def normalised(value: Any, keeps_nulls: bool = False) -> Any:
    """A validated value in which `True` is not 1, nor one time zone another.

    With `keeps_nulls`, a field that was set to null is not one that was left out: in an update,
    the first clears it.
    """
    if isinstance(value, BaseModel):
        given = value.model_fields_set if keeps_nulls else ()
        value = type(value), {name: v for name, v in value if v is not None or name in given}
    elif is_dataclass(value) and not isinstance(value, type):
        value = type(value), [getattr(value, f.name) for f in fields(value)]
    if isinstance(value, Mapping):
        return {name: normalised(item, keeps_nulls) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [normalised(item, keeps_nulls) for item in value]
    if isinstance(value, datetime):
        return value, value.utcoffset()
    return (bool, value) if isinstance(value, bool) else value


def _without_defaults(tool: Tool, arguments: Json) -> Json:
    """The validated arguments, less those that spell out a default which the schema states."""
    found: Json = normalised(tool.parameters.bind(arguments), keeps_nulls=True)
    for name, schema in tool.spec.parameters.get("properties", {}).items():
        if name in found and isinstance(schema, dict) and "default" in schema:
            given = found[name], normalised(arguments.get(name, found[name]))
            if normalised(schema["default"]) in given:
                del found[name]
    return found


@dataclass(slots=True)
class Catalog:
    """Every agent and tool that an agent can reach."""

    context: Context
    toolsets: Toolsets
    agents: list[tuple[AgentId, Spec]] = field(default_factory=list)
    tools: dict[str, dict[AgentId, Tool]] = field(default_factory=dict)
    """By name, and then by agent."""

    @classmethod
    def of(cls, spec: Spec, context: Context, opened: Toolsets) -> "Catalog":
        catalog = cls(context, dict(opened))
        catalog.add_agent(spec)
        for agent, each in catalog.agents:  # the list grows with the agents that toolsets give
            for item in each.tools:
                catalog.add_tools(agent, opened.get(id(item), ()))
        return catalog

    def add_agent(self, spec: Spec, called_as: str = "") -> None:
        if (agent := (called_as, spec.name), spec) not in self.agents:
            if any(map(_has_hosted_server, spec.settings.extra.values())):
                raise ConfigError(
                    f"The settings of {spec.name} have the provider call an MCP server itself, so "
                    "its writes could not be held back. Compare the agent without that setting."
                )
            self.agents.append((agent, spec))
            self.add_tools(agent, [item for item in spec.tools if isinstance(item, Tool)])
            for other in spec.handoffs.values():
                self.add_agent(other, called_as)

    def add_tools(self, agent: AgentId, tools: Iterable[Tool]) -> None:
        for tool in tools:
            self.tools.setdefault(tool.name, {})[agent] = tool
            self.add_tools(agent, (tool.policy.inner or {}).values())
            if spec := sub_agent(tool):
                self.add_agent(spec, tool.name)

    def find(self, agent: AgentId, name: str) -> Tool | None:
        tools = self.tools.get(name, {})
        return tools.get(agent) or next(iter(tools.values()), None)

    def handoffs(self) -> dict[str, str]:
        """The agent that each hand-off tool leads to."""
        tools = (tool for each in self.tools.values() for tool in each.values())
        return {tool.name: tool.policy.handoff for tool in tools if tool.policy.handoff}

    def validate(
        self, agent: AgentId, call: ToolCall, was_read_only: bool = False
    ) -> ValidatedCall:
        written = call.broken or json.dumps(call.arguments, sort_keys=True, default=repr)
        if not (tool := self.find(agent, call.name)):
            return ValidatedCall(Plan(call, was_read_only), None, written, None, agent[0])
        plan, validated = LocalExecutor({tool.name: tool}, self.context, ()).plan(call), None
        if not plan.problem:
            validated = _without_defaults(tool, call.arguments)
        tools = self.tools[call.name].items()
        owner = next(name for name, each in tools if each.function == tool.function)
        return ValidatedCall(plan, owner, written, validated, agent[0])

    def decorator_call(self, agent: AgentId, name: str) -> ValidatedCall | None:
        """The write that the user's code around a sub-agent or script may make.

        It is matched by name alone, since a prompt or a script is wording.
        """
        tool = self.find(agent, name)
        if not (tool and tool.policy.nested and is_decorated(tool)) or tool.policy.read_only:
            return None
        call = ToolCall("", name, broken="(its decorator)")
        return ValidatedCall(Plan(call, keys=()), None, "", None, agent[0])

    def add_stubs(self, recording: Recording) -> None:
        """Give each toolset tools with the recorded definitions and no function."""
        # A session that 0.1.0 stored says which tools write only for those that it called.
        reads = {call.proposed.name for call in recording.calls if call.read_only}
        called = {call.proposed.name for call in recording.calls}
        writes = recording.toolset_writes or called - reads
        closed: dict[int, _UnopenedToolset] = {}
        for agent, spec in self.agents:
            toolsets = [item for item in spec.tools if isinstance(item, Toolset)]
            if toolsets and recording.is_history:
                raise ConfigError(
                    "A history does not say what tools a toolset had. Start the toolsets with "
                    "live=True or --live, or give the agent plain tools."
                )
            if toolsets:
                own = {item.name for item in spec.tools if isinstance(item, Tool)}
                unnamed = recording.toolsets.get("", {}) if agent == self.agents[0][0] else {}
                given = (unnamed | recording.toolsets.get(spec.name, {})).items()
                toolset = closed.setdefault(id(toolsets[0]), _UnopenedToolset(writes))
                tools = [toolset.stub(name, each) for name, each in given if name not in own]
                self.toolsets |= {id(each): () for each in toolsets} | {id(toolsets[0]): tools}
                self.add_tools(agent, tools)


async def open_toolsets(spec: Spec, stack: AsyncExitStack) -> Toolsets:
    """Once for all the cases. A toolset may give agents that have toolsets of their own."""
    opened: Toolsets = {}
    while closed := [
        item
        for _, each in Catalog.of(spec, Context(None), opened).agents
        for item in each.tools
        if isinstance(item, Toolset) and id(item) not in opened
    ]:
        opened[id(closed[0])] = await opened_on(stack)(closed[0])
    return opened


@dataclass(frozen=True, slots=True, eq=False)
class _UnopenedToolset:
    """A toolset that is not started. Its tools are not those of the same name in another."""

    writes: set[str]

    def stub(self, name: str, definition: Json) -> Tool:
        if definition.get("kind") == "code":
            from agentloop.code import code_tool

            inner = [self.stub(n, each) for n, each in definition["functions"].items()]
            script = code_tool(inner, name=name, description=definition.get("description", ""))
            assert isinstance(script, Tool)
            return script
        if "kind" in definition:
            raise ConfigError(f"The agent behind {name} is in a toolset. Use live=True or --live.")
        given = {**definition, "name": name}
        return Tool.from_schema(given, self.never_called, read_only=name not in self.writes)

    def never_called(self, /, **arguments: Any) -> Any:
        raise ConfigError("This tool belongs to a toolset that was not started.")


def _has_hosted_server(extra: Json) -> bool:
    tools = extra.get("tools") or ()
    return bool(extra.get("mcp_servers")) or any(each.get("type") == "mcp" for each in tools)
