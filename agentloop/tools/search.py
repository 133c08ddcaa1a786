"""Tool search: keeps most definitions out of requests, and lets the model find and call them.

The loop, middleware and replay go on seeing all of an agent's tools. A request is narrowed just
before it is sent, and each call of the reply is marked with what it stands for.
"""

import asyncio
import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from agentloop.data.errors import ConfigError, ToolError
from agentloop.data.history import SEARCH_TOOLS
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json, Routing, Text, ToolCall, ToolResult
from agentloop.models.protocol import Request, ToolSpec
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool
from agentloop.tools.middleware import Around, chain

Rank = Callable[[str, Sequence[ToolSpec]], Iterable[str] | Awaitable[Iterable[str]]]
"""From a query and the tools' definitions, the names of the best matches, in order."""

CALL_TOOL = "call_tool"
BUILTINS = (SEARCH_TOOLS, CALL_TOOL)
AUTO_TOKENS = 20_000
LOWEST_LIMIT = 128
"""No known provider takes fewer tools in a request."""
RESULTS = 5

# These are in every request, so a change to them misses users' caches once.
_SEARCH = (
    "You have many more tools than are listed. Search them by keywords before you conclude that "
    "you cannot do something. This gives five definitions, the best first. Search once for each "
    "thing that you need, and if nothing fits, try other words."
)
_CALL = f"Call a tool that {SEARCH_TOOLS} has given you, with arguments that fit its parameters."
# Without this, a small model takes the search for the call, and invents its result.
_NOT_RUN = (
    "[These are only definitions, and hold no answer. If one fits, reply with a call: "
    'call_tool with {"name": NAME, "arguments": {...}}.]'
)
_MORE_FUNCTIONS = f"# There are more functions. Find each with {SEARCH_TOOLS} before you call it."


def are_too_many(tools: Sequence[Tool], limit: int | None) -> bool:
    """Whether "auto" searches. `read_result` takes one of the places that `limit` allows."""
    return len(tools) >= (limit or float("inf")) or sum([t.tokens for t in tools]) > AUTO_TOKENS


def sparing_search(middleware: Sequence[Around[ToolCall, Any]]) -> list[Around[ToolCall, Any]]:
    """Tool middleware that passes over a search, whose result says what has been found."""

    async def around(ctx: Context, call: ToolCall, proceed: Any) -> Any:
        return await chain(() if call.name == SEARCH_TOOLS else middleware, ctx, proceed)(call)

    return [around] if middleware else []


class Search:
    """The search over one list of tools. All the runs of an agent share it, and its index."""

    def __init__(self, tools: list[Tool], rank: Rank | None) -> None:
        from agentloop.tools.ranking import Index  # regex is slow to import

        if taken := {tool.name for tool in tools} & set(BUILTINS):
            raise ConfigError(
                f"Tool search needs the name {min(taken)}. Rename that tool, give its MCP server "
                "a prefix, or pass tool_search=False."
            )
        self.tools, self._rank = tools, rank
        self._scripts: dict[str, tuple[str, str]] = {}
        """By name, the part of a script's description that is left out, and what replaces it."""
        self._entries: dict[str, list[tuple[Tool, Tool | None]]] = {}
        """By name, each tool that can be found, with the script that it is a function of."""
        self._unlisted: dict[str, ToolSpec] = {}
        for tool in tools:
            if inner := tool.policy.inner:
                self._add_script(tool, inner.values())
            elif tool.policy.searchable and not tool.policy.handoff:
                self._entries.setdefault(tool.name, []).append((tool, None))
                self._unlisted[tool.name] = tool.spec
        self._specs = tuple(entries[0][0].spec for entries in self._entries.values())
        self._index = Index(self._specs)
        self._conditional = {
            name
            for name, entries in self._entries.items()
            if any(each and each.policy.enabled for entry in entries for each in entry)
        }
        self.description = self.described(())
        fixed: Json = {"read_only": True, "parallel_safe": True, "builtin": True}
        self._builtins = (
            Tool(self._search, name=SEARCH_TOOLS, description=self.description, **fixed),
            Tool(_no_such_tool, name=CALL_TOOL, description=_CALL, builtin=True),
        )

    def _add_script(self, script: Tool, functions: Collection[Tool]) -> None:
        kept = []
        for each in functions:
            if each.policy.searchable:
                self._entries.setdefault(each.name, []).append((each, script))
            else:
                kept.append(each.name)
        if len(kept) < len(functions):
            own = vars(script.unwrapped().function)
            brief = f"{own['declare'](kept)}\n\n{_MORE_FUNCTIONS}".lstrip()
            self._scripts[script.name] = own["stubs"], brief

    def described(self, hidden: Collection[str]) -> str:
        """The description of `search_tools`, with no word of a tool that may be secret."""
        names = [
            name
            for name, entries in self._entries.items()
            if name not in self._conditional
            and any((script or tool).name not in hidden for tool, script in entries)
        ]
        return _description(tuple(names))

    def listed(self, request: Request) -> list[ToolSpec]:
        """The tools that are sent outright. It is worked out once for all of a run's steps."""
        choice = request.settings.tool_choice
        listed: list[ToolSpec]
        tools, chosen, listed = request.memo.get(self, (None, None, []))
        if tools is not request.tools or chosen != choice or not isinstance(tools, tuple):
            # A forced tool is sent, and so is an edited one, of which a search has the original.
            listed = [
                spec
                for spec in request.tools
                if ((own := self._unlisted.get(spec.name)) is not spec and own != spec)
                or spec.name == choice
            ]
            request.memo[self] = request.tools, choice, listed
        return listed

    def hidden(self, request: Request) -> set[str]:
        """The tools whose own definitions are not in this request, and so may not be found."""
        kept = [s.name for s in request.tools if s == self._unlisted.get(s.name, s)]
        return {*self._unlisted, *self._scripts}.difference(kept)

    def builtins(self, description: str) -> tuple[Tool, Tool]:
        """Its two tools. A run keeps its first `description`, though its tools may change."""
        search = copy.copy(self._builtins[0])
        search.spec = replace(search.spec, description=description)
        return search, self._builtins[1]

    def narrowed(self, request: Request, builtins: Iterable[ToolSpec]) -> Request:
        """The request as it is sent."""
        listed = [
            replace(spec, description=spec.description.replace(*self._scripts[spec.name]))
            if spec.name in self._scripts
            else spec
            for spec in self.listed(request)
        ]
        return replace(request, tools=(*listed, *builtins))

    def direct(self, call: ToolCall) -> ToolCall:
        """The call as a model that was sent all the tools would have written it."""
        return replace(self.routed(call, (), ()).target, private=call.private, routing=None)

    def routed(self, call: ToolCall, found: Collection[str], hidden: Iterable[str]) -> ToolCall:
        """The call as written, marked with what it stands for and what it may reach."""
        written, routing = call.arguments, Routing()
        name = call.name
        if name == CALL_TOOL and written.keys() <= {"name", "arguments"}:
            if not isinstance(written.get("name"), str) or written["name"] == CALL_TOOL:
                return call
            name, routing = written["name"], Routing(indirect=True)
        if name == SEARCH_TOOLS:
            routing = replace(routing, hidden=tuple(hidden))
        elif name in self._scripts:
            script = next(tool for tool in self.tools if tool.name == name)
            inner = (script.policy.inner or {}).items()
            allowed = tuple(n for n, tool in inner if n in found or not tool.policy.searchable)
            routing = replace(routing, functions=allowed)
        return replace(call, routing=None if routing == Routing() else routing)

    async def _search(self, ctx: Context, query: str) -> ToolResult:
        hidden = set(ctx.hidden_tools)

        async def available(name: str) -> list[tuple[Tool, Tool | None]]:
            return [
                (tool, script)
                for tool, script in self._entries.get(name, ())
                if (script or tool).name not in hidden
                and await tool.is_enabled(ctx)
                and (script is None or await script.is_enabled(ctx))
            ]

        to_check = self._entries if hidden else self._conditional
        without = {name for name in to_check if not await available(name)}
        names = await self._best(query, without)
        found = [_definition(*entry) for name in names for entry in await available(name)]
        notice = "" if found else "[No tool matches. Try other words.]"
        if any("parameters" in definition for definition in found):
            notice = _NOT_RUN
        return ToolResult("", "", (Text(dumps(found).decode()),), notice=notice, is_json=True)

    async def _best(self, query: str, without: Collection[str]) -> list[str]:
        if self._rank is None:
            return await asyncio.to_thread(self._index.best, query, RESULTS, without)
        specs = tuple(s for s in self._specs if s.name not in without) if without else self._specs
        ranked = await asyncio.to_thread(self._rank, query, specs) if specs else ()
        ranked = await ranked if inspect.isawaitable(ranked) else ranked
        if isinstance(ranked, str | set | frozenset | dict):
            raise ConfigError(f"tool_search must return names in order, not {ranked!r:.100}.")
        names = list(ranked)
        if wrong := [n for n in names if not (isinstance(n, str) and n in self._entries)]:
            raise ConfigError(f"tool_search must return tools' names, not {wrong[0]!r:.100}.")
        return [name for name in dict.fromkeys(names) if name not in without][:RESULTS]


@functools.lru_cache(maxsize=32)
def _description(names: tuple[str, ...]) -> str:
    from agentloop.tools.ranking import subjects

    about = ", ".join(subjects(names))
    return f"{_SEARCH} They have to do with: {about}." if about else _SEARCH


def _definition(tool: Tool, script: Tool | None) -> Json:
    if script:
        declare = vars(script.unwrapped().function)["declare"]
        return {"name": tool.name, "only_in": script.name, "python": declare([tool.name])}
    spec = tool.spec
    return {"name": spec.name, "description": spec.description, "parameters": spec.parameters}


async def _no_such_tool(name: str, arguments: Json) -> None:
    """A call that names another tool is that tool's, and never comes here."""
    raise ToolError(f"Give the name of a tool that {SEARCH_TOOLS} found.")
