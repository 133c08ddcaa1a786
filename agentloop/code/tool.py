"""Makes the `run_code` tool, and tells the model what a script did."""

import itertools
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Unpack

from agentloop.code.calls import Host, Limits, ScriptCalls
from agentloop.code.signatures import MODULES, declarations, functions_of
from agentloop.core.answers import writes_made
from agentloop.data.errors import ConfigError, require
from agentloop.data.messages import Outcome, Text, ToolResult
from agentloop.models.protocol import filled
from agentloop.tools.context import Context
from agentloop.tools.definition import Options, Tool, ToolLike, Toolset, by_name, gather_tools

if TYPE_CHECKING:
    from agentloop.code.sandbox import Script

_Build = Callable[[tuple[Tool, ...]], Tool]

_MAX_CALLS = 1000
_ERROR_SIZE = 4000
_GAP = "[...]"
_NO_OUTPUT = "The script printed nothing, and its last line has no value."

GUIDE = f"""\
Run a Python script that calls the functions below. You get back only what it prints and the value \
of its last expression, so filter and count in the script. No variable outlives the script.
- Await each call. Top-level await works, and asyncio.gather(*calls) runs calls side by side.
- A call that fails raises ToolError. gather has no return_exceptions: catch inside an async def.
- Results are plain dicts, lists and strings: write order["id"], not order.id.
- It is a subset of Python, with no yield, files or network. You may import {MODULES}.
- The clock is in UTC and stands still. A script may make {{calls}} calls."""


def code_tool(
    tools: Iterable[ToolLike],
    *,
    max_seconds: float = 10.0,
    max_memory: int = 256 * 2**20,
    max_calls: int = _MAX_CALLS,
    **options: Unpack[Options],
) -> Tool | Toolset:
    """One tool, `run_code(code)`, whose script calls `tools` as async functions.

    Args:
        tools: Functions, `@tool` functions, sub-agents and toolsets. With a toolset among them,
            the result is a toolset too.
        max_seconds: Of a script's own computing. Waiting for calls does not count.
        max_memory: Bytes that a script may hold.
        max_calls: Calls that a script may make.
        options: As for `tool`, but for `pool`. A `description` goes before the standard one.
    """
    require("pydantic_monty", "pydantic-monty")
    items = gather_tools([tools])
    if not items or min(max_seconds, max_memory, max_calls) <= 0:
        raise ConfigError("code_tool needs at least one tool, and limits above 0.")
    build = partial(_build, Limits(max_seconds, max_memory, max_calls), options)
    plain = [item for item in items if isinstance(item, Tool)]
    if len(plain) == len(items):
        return build(plain)
    # Runs with the same tools share one `run_code`, and so its signatures and its search index.
    return _CodeToolset(items, lru_cache(maxsize=1)(build))


@dataclass(frozen=True, slots=True)
class _CodeToolset:
    """`run_code` over tools that are not known until their toolsets are open."""

    items: Sequence[Tool | Toolset]
    build: _Build

    @asynccontextmanager
    async def open_tools(self) -> AsyncIterator[Sequence[Tool]]:
        async with AsyncExitStack() as stack:
            groups = [
                [item]
                if isinstance(item, Tool)
                else await stack.enter_async_context(item.open_tools())
                for item in self.items
            ]
            yield _LiveCodeTool(groups, self.build)


class _LiveCodeTool(Sequence[Tool]):
    """Holds `run_code` alone, which is made again whenever its toolsets' tools have changed."""

    def __init__(self, groups: list[Sequence[Tool]], build: _Build) -> None:
        self._groups, self._build = groups, build
        self._tools: tuple[Tool, ...] | None = None

    @property
    def instructions(self) -> str:
        return "\n\n".join(filter(None, (getattr(g, "instructions", "") for g in self._groups)))

    def keep_open(self, pause: ExitStack) -> None:
        for group in self._groups:
            if hasattr(group, "keep_open"):
                group.keep_open(pause)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Tool]:
        yield self[0]  # the inherited one would compare the lists again to find the end

    def __getitem__(self, index: Any) -> Any:
        if (tools := tuple(itertools.chain(*self._groups))) != self._tools:
            self._tool, self._tools = self._build(tools), tools
        return [self._tool][index]


@dataclass(frozen=True, slots=True)
class ScriptOutput:
    """What a script gave, as text."""

    value: str = ""
    error: str = ""
    printed: str = ""
    ours: tuple[str, ...] = ()
    """agentloop's own words that these may quote. Replay does not compare them."""


@dataclass(eq=False)
class RunCode:
    """The function of the tool."""

    script: Callable[[Host], "Script"]
    reads: frozenset[str]

    async def __call__(self, ctx: Context, code: str) -> ToolResult:
        assert ctx.scope is not None
        calls = ScriptCalls(ctx.scope, ctx.call_id, self.reads)
        script = self.script(calls)
        async with calls:
            await script.run(code, seed=ctx.idempotency_key)
        return script_result(output_of(script), calls)


def output_of(script: "Script") -> ScriptOutput:
    return ScriptOutput(script.value, script.error, script.printed, tuple(script.ours))


def _build(limits: Limits, options: Options, tools: Sequence[Tool]) -> Tool:
    from agentloop.code.sandbox import Script  # which needs Monty

    named = by_name(tools)
    functions = functions_of(named.values())
    stubs, dicts = declarations(functions)

    reads = frozenset(name for name, tool in named.items() if tool.policy.read_only)
    run_code = RunCode(lambda host: Script(functions, dicts, host, limits), reads)
    own = options.get("description")
    description = "\n\n".join(filter(None, (own, GUIDE.format(calls=limits.calls), stubs)))
    declared = filled(
        kind="code",
        description=own,
        max_calls=None if limits.calls == _MAX_CALLS else limits.calls,
        functions={each.tool.name: each.users_part() for each in functions.values()},
    )
    defaults = {"name": "run_code", "read_only": len(reads) == len(named), "timeout": None}
    given = {**defaults, **options, "description": description}
    aliases = {each.tool.name: alias for alias, each in functions.items()}
    vars(run_code).update(  # for tool search, which shows a function only once it is found
        stubs=stubs,
        declare=lambda names: declarations({aliases[n]: functions[aliases[n]] for n in names})[0],
    )
    return Tool(run_code, **given, nested=True, inner=named, declared=declared)


def script_result(script: ScriptOutput, calls: ScriptCalls) -> ToolResult:
    error, printed = calls.divergence or script.error, script.printed.rstrip()
    writes = writes_made(calls.log.state) if error else ""
    # The error is kept short, so that the writes are in the part that the model is shown.
    sections = [("", _shortened(error)), (writes, "")] if error else []
    sections += [("Value:" if printed else "", script.value)] if script.value and not error else []
    sections += [("Printed:", printed)] if printed else []
    parts: list[Text] = []
    for label, text in sections or [(_NO_OUTPUT, "")]:
        if label:
            parts.append(Text(f"\n{label}" if parts else label, commentary=True))
        parts += _marked(text, {*script.ours, calls.divergence, _GAP})
    outcome: Outcome = "error" if error else "ok"
    return ToolResult("", "", tuple(parts), outcome, calls.notice(with_failures=not error))


def _marked(text: str, ours: Collection[str]) -> Iterator[Text]:
    """The text in runs of lines. Those that quote agentloop's own words are commentary."""
    quoted = {line for words in ours for line in words.split("\n") if line and line in text}
    lines = text.split("\n") if text else ()
    for is_ours, run in itertools.groupby(lines, lambda line: any(q in line for q in quoted)):
        yield Text("\n".join(run), commentary=is_ours)


def _shortened(error: str) -> str:
    half = _ERROR_SIZE // 2
    return error if len(error) <= _ERROR_SIZE else f"{error[:half]}\n{_GAP}\n{error[-half:]}"
