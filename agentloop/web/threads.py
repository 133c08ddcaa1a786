"""Reads, runs, follows and forks one chat.

A thread is a session, `web/OWNER/THREAD`. Each edit or regeneration forks it, as `.../2` and so on,
and the last fork is the thread.
"""

import time
from collections.abc import AsyncGenerator, Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import quote

from starlette.exceptions import HTTPException

from agentloop.agent import Agent
from agentloop.data.errors import ConfigError, SessionBusyError, StoreError
from agentloop.data.events import Event, Forked, RunEnded, begins_run
from agentloop.data.messages import Json, UserMessage
from agentloop.runtime import detached
from agentloop.runtime.decisions import Decision
from agentloop.runtime.run import Run
from agentloop.runtime.sessions import close_run
from agentloop.runtime.spec import Spec
from agentloop.runtime.tail import Tail
from agentloop.stores.protocol import Store, busy, status_after
from agentloop.stores.sessions import describe, open_log, read_entries
from agentloop.tools.definition import Tool
from agentloop.tools.search import BUILTINS
from agentloop.web.requests import Caller, checked_id, front_end_tool
from agentloop.web.view import Call, Turn, View

_BUILT_IN = {"read_result", *BUILTINS}
_RECENT_ENTRIES = 32


def own_tools(agent: Agent[Any, Any]) -> dict[str, Tool]:
    """With those of the agents that it hands over to. A toolset's are known only in a run."""
    specs = (*agent.spec.handoffs.values(), agent.spec)
    return {tool.name: tool for spec in specs for tool in spec.tools if isinstance(tool, Tool)}


@dataclass(slots=True)
class Thread:
    """One caller's thread. Its view has the latest runs, and the earlier ones only when needed."""

    agent: Agent[Any, Any]
    front_end_tools: Collection[str]
    streams: Callable[[str], bool]
    """Whether the agent of this name has its replies shown while they are written."""
    caller: Caller
    id: str
    forks: int = 0
    status: str = "new"
    """Of its session, when the request came."""
    view: View = field(init=False)
    answered: set[str] = field(default_factory=set)
    """The calls whose results this request brought."""

    @property
    def session(self) -> str:
        return self._name(self.forks)

    @property
    def store(self) -> Store:
        return self.agent.spec.require_store()

    async def find(self) -> int:
        """Find the last fork, and give its length."""
        while True:
            names = [self._name(self.forks + more) for more in range(self.forks + 2)]
            found = {info.name: info for info in await describe(self.store, names)}
            if not found:
                return 0
            self.forks += max(map(names.index, found))
            if names[-1] not in found:
                self.status = found[self.session].status
                return found[self.session].length

    async def read(self) -> Self:
        length, count = await self.find(), _RECENT_ENTRIES
        while True:
            first, count = max(length - count, 0), count * 8
            entries = await read_entries(self.store, self.session, first, length) if length else []
            start = next((i for i, entry in enumerate(entries) if begins_run(entry)), len(entries))
            self.view = View(entries[start:], self.agent.name, first + start, self.streams)
            if self.view.turns or not first:
                return self

    async def read_earlier(self) -> None:
        if self.view.first:
            entries = await read_entries(self.store, self.session, 0, self.view.first)
            earlier = View(entries, self.agent.name, 0, self.streams)
            self.view.turns[:0], self.view.first = earlier.all_turns, 0

    async def follow(self, seconds: float) -> AsyncGenerator[Event | None]:
        """The rest of the latest run, with `None` before each wait of at most `seconds`.

        If the run's worker has died, or dies, this one takes the run over.
        """
        is_ours = False
        while True:
            async with Tail(self.store, self.session) as tail:
                tail.position = self.view.length
                tail.wake_every(seconds)
                while (event := await tail.next_ready()) or not tail.is_over:
                    yield event
                    if event is None:
                        await tail.wait()
                    elif tail.ends_run(event):
                        await tail.until_free()
                        return
            if self.view.ended:
                return
            if tail.live or is_ours:  # resuming it again could go on for ever
                raise StoreError(f"The end of the run of {self.session!r} could not be stored.")
            is_ours = await self.resume({}, self.view.length)

    def may_answer(self, call: Call) -> bool:
        return call.is_front_end or call.name in self.front_end_tools or self.caller.can_approve

    def _name(self, forks: int) -> str:
        parts = self.caller.owner, checked_id(self.id)
        owner, thread = (quote(part, safe="@", errors="surrogatepass") for part in parts)
        return f"web/{owner}/{thread}" + (f"/{forks + 1}" if forks else "")

    def has(self, id: str) -> bool:
        return any(turn.id == id for turn in self.view.all_turns)

    async def read_on(self, until: str = "") -> None:
        """Bring the view up to date, or only up to the message with this id."""
        for entry in await read_entries(self.store, self.session, self.view.length, None):
            if not self.has(until):
                self.view.take(entry)

    async def redo(self, turn: Turn, message: UserMessage) -> bool:
        """Fork the session before a turn, and run it again. Gives whether any of it is kept.

        The same message keeps its steps up to its last write, so that no write is made twice.
        """
        self._spec_with(_tools(message))  # refuse it while nothing has changed
        store, name = self.store, self._name(self.forks + 1)
        await self.agent.cancel(self.session)
        async with store.lock(self.session), store.lock(name):
            if await describe(store, [name]):
                raise busy(name)
            await self.read_on()
            if not self.view.ended or self.view.pending:  # or staff could still approve its calls
                close_run(log := await open_log(store, self.session))
                await log.save()
                await self.read_on()
            is_same = (turn.id, turn.message.content) == (message_id(message), message.content)
            kept = turn.last_write if is_same else None
            later = self.view.all_turns[self.view.all_turns.index(turn) + bool(kept) :]
            dropped = {each.position for each in later}  # some may have come in mid-run
            lines = (await store.read(self.session))[: kept.end if kept else turn.delivered_at]
            lines = [line for position, line in enumerate(lines) if position not in dropped]
            if not kept:
                if status_after(lines) == "running":
                    lines.append(RunEnded("cancelled", at=time.time()).to_json())
                lines.append(Forked(self.session, turn.history, at=time.time()).to_json())
            await store.write(name, 0, lines, False)
        await self.read()
        await (self.resume({}, self.view.length) if kept else self.start(message))
        return bool(kept)

    async def start(self, message: UserMessage) -> None:
        spec, deps = self._spec_with(_tools(message)), self.caller.deps
        run = Run(spec, (message,), session=self.session, deps=deps, length=self.view.length)
        try:
            await detached.start(run)
        except ConfigError as error:
            if _tools(message) and str(error).startswith("Two tools are named"):  # a toolset's
                raise _name_taken() from None
            raise
        await self.read_on(until=message_id(message))

    async def resume(self, decisions: dict[str, Decision], length: int | None = None) -> bool:
        """Gives whether it did. With a `length`, it does only if the session still has that."""
        spec, deps = self._spec_with(self.view.tools), self.caller.deps
        try:
            await detached.start(Run(spec, (), decisions, self.session, deps=deps, length=length))
        except SessionBusyError:
            if decisions:  # with none, it is enough that the run is going on
                raise
            return False
        return True

    def _spec_with(self, definitions: list[Json]) -> Spec:
        """The agent, with the front end's tools."""
        names, spec = {each["name"] for each in definitions}, self.agent.spec
        if not names:
            return spec
        if len(names) < len(definitions) or names & {*own_tools(self.agent), *_BUILT_IN}:
            raise _name_taken()
        tools = (*spec.tools, *map(front_end_tool, definitions))
        return replace(self.agent, tools=tools, store=spec.store).spec


def message_id(message: UserMessage) -> Any:
    return (message.metadata or {})["id"]


def _tools(message: UserMessage) -> Any:
    return (message.metadata or {})["tools"]


def _name_taken() -> HTTPException:
    return HTTPException(400, "A front-end tool has the name of another tool. Rename it.")
