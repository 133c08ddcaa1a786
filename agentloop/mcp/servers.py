"""The toolset of one or more MCP servers, and the three ways to make one."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO, Unpack

from agentloop.core.effects import Asking
from agentloop.data.errors import ConfigError, require
from agentloop.data.jsontext import dumps
from agentloop.data.messages import ToolResult
from agentloop.mcp.choice import (
    Choice,
    as_list,
    check_options,
    check_patterns,
    matches,
    options_for,
)
from agentloop.mcp.config import read_config
from agentloop.mcp.endpoints import Endpoint, ServerError, host_of
from agentloop.tools.attempts import logger
from agentloop.tools.context import Context
from agentloop.tools.definition import Options, Tool
from agentloop.tools.threads import run_blocking

if TYPE_CHECKING:
    from httpx2 import Auth
    from mcp import types

    from agentloop.mcp.link import Link, Listing

_MAX_INSTRUCTIONS = 20_000  # characters from one server, which go into every request
_MAX_CALL_IDS = 10_000  # a connection that has lasted so long is taken to be the same one
_RESTARTED = (
    "[This tool's server has been restarted or reconnected since your earlier calls. What it held "
    "in memory, such as an open page, a login or a transaction, may be gone.]"
)
_DOWN = "The MCP server {} is down, so you do not have its tools. If the task needs them, say so."
all_servers: "weakref.WeakSet[Servers]" = weakref.WeakSet()


class _LiveTools(list[Tool]):
    """Changes in place as the servers' tools do. The agent reads it before each step."""

    instructions = ""
    keep_open: Callable[[ExitStack], None]


class Servers:
    """A toolset whose servers run while any run uses it. `with` or `async with` holds them open.

    Patterns are as for `fnmatch`, and match a tool's name with its prefix.

    Args:
        include: The tools to use. Left out, all.
        exclude: The tools not to use.
        trust_hints: `True`, or the tools, for which a server's read-only hint is believed.
        options: Patterns, each to options as for `tool`.
        instructions: Whether the servers' own instructions join the agent's. `True` by default.
        connect_timeout: Seconds for a server to start, and to list its tools. 60 by default.
        required: `True`, or the names of the servers, without which a run raises. With `False`,
            it goes on without any that is down. Left out, it goes on unless all of them are.
        elicitation: Whether a server may pause a run with a question. `True` by default.
    """

    def __init__(self, endpoints: Sequence[Endpoint], **choice: Unpack[Choice]) -> None:
        require("mcp", "mcp")
        self._endpoints, self._choice = endpoints, check_options(choice)
        self._lock = threading.Lock()
        self._users = 0
        self._checked: set[int] = set()
        """The servers that have been up for a check of the patterns."""
        self._down: set[int] = set()
        names = [endpoint.name for endpoint in endpoints]
        for pattern in as_list(self._choice.get("required", ())):
            if names and not any(matches(name, pattern) for name in names):
                raise ConfigError(f"{pattern!r} in required is none of: {', '.join(names)}.")
        self._links: list[Link] = []
        self._listings: list[Listing | None] = []
        self._tools = _LiveTools()
        self._tools.keep_open = self._keep_open
        all_servers.add(self)

    def keep_running(self, stack: ExitStack) -> None:
        """Start nothing, but once a run has started the servers, keep them until `stack` ends."""
        with self._lock:
            self._users += 1
        stack.callback(self.__exit__)

    def __repr__(self) -> str:
        return f"Servers({[endpoint.name for endpoint in self._endpoints]})"

    @asynccontextmanager
    async def open_tools(self) -> AsyncIterator[Sequence[Tool]]:
        """The tools and the servers' `instructions`, kept up to date while one run lasts."""
        async with self:
            yield self._tools

    def __enter__(self) -> Self:
        return run_blocking(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        for link in self._release():  # on no event loop, since a tool may be blocking it
            link.join()

    async def __aenter__(self) -> Self:
        from agentloop.mcp.link import Link

        with self._lock:
            # A fork leaves the links' threads behind.
            if not (self._links and all(link.is_alive() for link in self._links)):
                timeout = self._choice.get("connect_timeout", 60.0)
                asks = self._choice.get("elicitation", True)
                self._links = [Link(each, timeout, self._update, asks) for each in self._endpoints]
                self._checked, self._down = set(), set()
            self._users += 1
        tasks = [asyncio.create_task(self._list(index)) for index in range(len(self._links))]
        try:
            errors = [error for error in await asyncio.gather(*tasks) if error]
            if errors and len(errors) == len(tasks) and "required" not in self._choice:
                raise ServerError(" ".join(map(str, errors)))
            for error in errors:
                logger.warning("The run goes on without an MCP server. %s", error)
            self._update()
            return self
        except BaseException:
            for task in tasks:
                task.cancel()
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        for link in self._release():
            await asyncio.to_thread(link.join)

    async def _list(self, index: int) -> ServerError | None:
        """Gives the error of a server that is down, unless it is required."""
        required = matches(self._endpoints[index].name, self._choice.get("required", ()))
        none_is_up = len(self._down) == len(self._links) and "required" not in self._choice
        try:
            await self._links[index].list_tools(needed=required or none_is_up)
        except ServerError as error:
            if required:
                raise
            self._down.add(index)
            return error
        self._down.discard(index)
        return None

    def _release(self) -> "list[Link]":
        """Count one user less. Gives the links that are stopping, if it was the last."""
        with self._lock:
            self._users -= 1
            if self._users:
                return []
            links, self._links = self._links, []
        for link in links:
            link.close()
        return links

    def _keep_open(self, pause: ExitStack) -> None:
        """Keep the servers, and so their state, until a pause is closed or is garbage."""
        with self._lock:
            if not self._links:
                return
            self._users += 1
            # On a link's thread, since garbage may be collected while this one holds the lock.
            dropped = weakref.finalize(pause, self._links[0].call_soon, self._release)
        pause.callback(lambda: dropped.detach() and self._release())

    def _update(self) -> None:
        """Make the tools again, if the servers' listings have changed."""
        with self._lock:
            down = set(self._down)
            listings = [None if n in down else link.listing for n, link in enumerate(self._links)]
            up = {index: listing for index, listing in enumerate(listings) if listing}
            if len(up) + len(down) < len(self._endpoints):
                return
            offered = {
                (index, endpoint.prefix + item.name): item
                for index, endpoint in enumerate(self._endpoints)
                for item in (up[index].tools if index in up else ())
                if item.name not in endpoint.without
                and (endpoint.only is None or item.name in endpoint.only)
            }
            # Only as servers first come up: later, a pattern's tool may rightly have gone.
            if not self._checked or up.keys() - self._checked:
                absent = [self._endpoints[index].prefix for index in down]
                check_patterns(self._choice, [name for _, name in offered], absent)
                self._checked |= up.keys()
            if listings == self._listings:
                return
            tools, notes = [], {n: _DOWN.format(self._endpoints[n].name) for n in sorted(down)}
            for (index, name), item in offered.items():
                hint = bool(item.annotations and item.annotations.read_only_hint)
                options = options_for(self._choice, name, hint)
                if options is not None and (tool := self._tool(index, name, item, options)):
                    tools.append(tool)
                    if self._choice.get("instructions", True) and index not in notes:
                        notes[index] = _instructions(self._endpoints[index], up[index])
            self._listings, self._tools[:] = listings, tools
            self._tools.instructions = "\n\n".join(filter(None, notes.values()))

    def _tool(self, index: int, name: str, item: "types.Tool", options: Options) -> Tool | None:
        from jsonschema import SchemaError

        from agentloop.mcp.results import failure_of, result_of, value_schema

        endpoint = self._endpoints[index]
        if item.execution and item.execution.task_support == "required":
            logger.info("The MCP tool %s is left out: it can only be run as a task.", name)
            return None

        async def call(run_context_: Context, **arguments: Any) -> ToolResult:
            ctx = run_context_  # a server's tool may have a parameter named `ctx`
            if not (links := self._links):
                raise ConfigError(f"The MCP tool {name} was called after its server was closed.")
            try:
                answer = await links[index].call_tool(
                    item.name, arguments, ctx.progress, ctx.answered
                )
            except Exception as error:
                return await failure_of(error, endpoint, options)
            if isinstance(answer, Asking):
                raise answer
            result = result_of(answer, item, endpoint)
            if self._links and _has_restarted(self._links[index], endpoint, ctx):
                data = result.structured or dumps(result.value).decode()  # all that a script gets
                notice = f"{result.notice} {_RESTARTED}".lstrip()
                return replace(result, notice=notice, structured=data)
            return result

        vars(call)["output_schema"] = value_schema(item)  # for code mode's signatures
        definition = {"name": name, "description": item.description or item.title or ""}
        try:
            return Tool(call, item.input_schema, **{**definition, **options})
        except ConfigError as error:
            if not isinstance(error.__context__, SchemaError):
                raise
            # The server's fault, and its other tools still work.
            logger.warning("A tool of the MCP server %s is left out. %s", endpoint.name, error)
            return None


def _has_restarted(link: "Link", endpoint: Endpoint, ctx: Context) -> bool:
    """Whether the conversation has written to a server over an earlier connection."""
    if not (ctx.scope and link.listing):
        return False
    state, names = ctx.scope.log.root, {endpoint.prefix + item.name for item in link.listing.tools}
    if has_room := len(link.call_ids) < _MAX_CALL_IDS:
        link.call_ids.add(ctx.call_id)
    for write in reversed(state.writes):
        if write.finished and write.call.name in names:
            return write.finished.at < link.connected_at
    if not (link.has_state and has_room):
        return False
    # Of earlier runs there are only messages, which have no times.
    results = [m for m in state.messages if m.role == "tool" and m.name in names and not m.is_error]
    has_written = any(result.signature for result in results)
    return has_written and results[-1].call_id not in link.call_ids


def _instructions(endpoint: Endpoint, listing: "Listing") -> str:
    text = endpoint.credential_filter()(listing.instructions)
    if len(text) > _MAX_INSTRUCTIONS:
        text = f"{text[:_MAX_INSTRUCTIONS]}\n[The rest is left out.]"
    named = f", whose tools' names begin with {endpoint.prefix}" if endpoint.prefix else ""
    return text and f"Instructions from the MCP server {listing.name[:100]}{named}:\n{text}"


def stdio(
    command: str | os.PathLike[str],
    *args: str | os.PathLike[str],
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    stderr: TextIO | None = None,
    prefix: str = "",
    **choice: Unpack[Choice],
) -> Servers:
    """A server that is run as a child process, without a shell. `Servers` has the other options.

    Args:
        env: Its variables. Of this process's own, it gets only a few such as `PATH` and `HOME`.
        stderr: An open file for its error output, which is otherwise discarded.
        prefix: Goes before its tools' names, to tell them from others.
    """
    if not all(isinstance(word, str | os.PathLike) for word in (command, *args)):
        raise ConfigError('Give a command word by word, as text: stdio("npx", "-y", "server").')
    words = [os.fspath(word) for word in (command, *args)]
    name = prefix.strip("_") or os.path.basename(words[0].partition(" -")[0]).partition(" ")[0]
    folder = os.fspath(cwd) if cwd else None
    endpoint = Endpoint(name, prefix, words[0], words[1:], dict(env or {}), folder, stderr)
    return Servers([endpoint], **choice)


def http(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    auth: "Auth | None" = None,
    prefix: str = "",
    **choice: Unpack[Choice],
) -> Servers:
    """A server that speaks streamable HTTP, or HTTP+SSE. `Servers` has the other options.

    Args:
        headers: Sent with each request, such as `Authorization`.
        auth: Gets and renews tokens: one of the classes in `mcp.client.oauth`.
        prefix: Goes before its tools' names, to tell them from others.
    """
    name = prefix.strip("_") or host_of(url) or "given"
    endpoint = Endpoint(name, prefix, url=url, headers=dict(headers or {}), auth=auth)
    return Servers([endpoint], **choice)


def from_config(
    path: str | os.PathLike[str],
    *,
    servers: Collection[str] | None = None,
    inputs: Mapping[str, str] | None = None,
    auth: "Mapping[str, Auth] | None" = None,
    stderr: TextIO | None = None,
    **choice: Unpack[Choice],
) -> Servers:
    """The servers in an editor's MCP file, whose tools are named `SERVER__TOOL`.

    Its commands are run, so trust the file as you would a script. `Servers` has the other options.

    Args:
        servers: The entries to use. Left out, all that are not disabled.
        inputs: The values for VS Code's `${input:ID}`.
        auth: Entries' names, each to an `auth` as for `http`.
        stderr: An open file for the servers' error output, which is otherwise discarded.
    """
    names = None if servers is None else as_list(servers)
    endpoints = read_config(Path(path).expanduser(), names, inputs or {})
    auth, known = auth or {}, [endpoint.name for endpoint in endpoints]
    if not isinstance(auth, Mapping) or auth.keys() - known:
        raise ConfigError(f"auth must be a dict whose keys are among: {', '.join(known)}.")
    return Servers([replace(e, stderr=stderr, auth=auth.get(e.name)) for e in endpoints], **choice)
