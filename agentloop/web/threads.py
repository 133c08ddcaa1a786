"""Decides what a request may do to its thread, from the stored session alone.

A thread is a session, `web/OWNER/THREAD`. Each edit or regeneration forks it, as `.../2` and so on,
and the last fork is the thread.
"""

import time
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import quote

from starlette.exceptions import HTTPException

from agentloop.agent import Agent
from agentloop.data.errors import ConfigError, NoRunError, SessionBusyError, StoreError
from agentloop.data.events import Event, Forked, RunEnded, begins_run
from agentloop.data.messages import Json, UserMessage
from agentloop.runtime import detached
from agentloop.runtime.decisions import Answer, Approve, Decision
from agentloop.runtime.run import Run
from agentloop.runtime.sessions import close_run
from agentloop.runtime.spec import Spec
from agentloop.runtime.tail import Tail
from agentloop.stores.protocol import Store, busy, status_after
from agentloop.stores.sessions import describe, open_log, read_entries
from agentloop.tools.definition import Tool
from agentloop.tools.search import BUILTINS
from agentloop.web.requests import Caller, ChatRequest, checked_id, front_end_tool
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
    shows_drafts: bool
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
            self.view = View(entries[start:], self.agent.name, first + start, self.shows_drafts)
            if self.view.turns or not first:
                return self

    async def read_earlier(self) -> None:
        if self.view.first:
            entries = await read_entries(self.store, self.session, 0, self.view.first)
            earlier = View(entries, self.agent.name, 0, self.shows_drafts)
            self.view.turns[:0], self.view.first = earlier.all_turns, 0

    async def follow(self) -> AsyncGenerator[Event]:
        """The rest of the latest run. If its worker has died, or dies, this one takes it over."""
        while True:
            async with Tail(self.store, self.session) as tail:
                tail.position = self.view.length
                while event := await tail.next():
                    yield event
                    if tail.ends_run(event):
                        await tail.until_free()
                        return
            if self.view.ended:
                return
            if tail.live:
                raise StoreError(f"The end of the run of {self.session!r} could not be stored.")
            await self._resume({}, self.view.length)

    def may_answer(self, call: Call) -> bool:
        return call.is_front_ends or call.name in self.front_end_tools or self.caller.can_approve

    async def act(self, request: ChatRequest) -> bool:
        """Do what is asked. Gives whether the client may have missed some of what is stored."""
        message = request.message
        if message and not any(map(self._has, (_id(message), *request.earlier_ids[-1:]))):
            await self.read_earlier()
        turns = self.view.all_turns
        if message and (turn := self._turn_to_redo(request, message, turns)):
            return await self._redo(turn, message)
        decisions = self._decisions(request)
        if request.must_decide and not decisions:
            raise HTTPException(409, "No call in this thread is waiting for that decision.")
        if message and not self._has(_id(message)):
            is_up_to_date = not turns or turns[-1].id in request.earlier_ids
            await self._add(message, decisions, is_up_to_date)
            return not is_up_to_date or self.status in ("running", "crashed")
        if not turns:
            raise HTTPException(400, "A new thread needs a user's message at the end.")
        if decisions or self.status == "failed":
            await self._resume(decisions)
        return not decisions

    def _name(self, forks: int) -> str:
        parts = self.caller.owner, checked_id(self.id)
        owner, thread = (quote(part, safe="@", errors="surrogatepass") for part in parts)
        return f"web/{owner}/{thread}" + (f"/{forks + 1}" if forks else "")

    def _has(self, message_id: str) -> bool:
        return any(turn.id == message_id for turn in self.view.all_turns)

    async def _read_on(self, until: str = "") -> None:
        """Bring the view up to date, or only up to the message with this id."""
        for entry in await read_entries(self.store, self.session, self.view.length, None):
            if not self._has(until):
                self.view.take(entry)

    def _turn_to_redo(
        self, request: ChatRequest, message: UserMessage, turns: list[Turn]
    ) -> Turn | None:
        """The turn that an edit or a regeneration replaces, with all after it."""
        places = {turn.id: place for place, turn in enumerate(turns)}
        if (place := places.get(_id(message))) is None:
            # Unless the client says that it goes back, it may be a tab that has missed some turns.
            before = places.get(request.earlier_ids[-1], len(turns)) if request.earlier_ids else -1
            return turns[before + 1] if request.regenerate and turns[before + 1 :] else None
        turn, is_last = turns[place], place == len(turns) - 1
        is_changed = turn.message.content != message.content
        if request.regenerate is False:
            if is_last and not is_changed:
                return None
            if turn.id != request.edited_id:
                raise HTTPException(409, "The thread has moved past that message. Load it again.")
            return turn
        if is_changed:
            return turn
        if request.run_id and (turn.message.metadata or {}).get("run") == request.run_id:
            return None
        if request.regenerate:  # also a chat's "retry", which must not stop a write half way
            is_unfinished = self.status not in ("done", "cancelled")
            return None if is_last and is_unfinished and turn.last_write else turn
        # Only the history says so, and it may just be behind: a write is not forgotten for that.
        has_writes = any(each.last_write for each in turns[place:])
        is_busy = self.status == "running" or self.view.pending
        return None if has_writes or is_busy or request.must_decide else turn

    async def _redo(self, turn: Turn, message: UserMessage) -> bool:
        """Fork the session before a turn, and run it again. Gives whether any of it is kept.

        The same message keeps its steps up to its last write, so that no write is made twice.
        """
        self._equipped(_tools(message))  # refuse it while nothing has changed
        store, name = self.store, self._name(self.forks + 1)
        await self.agent.cancel(self.session)
        async with store.lock(self.session), store.lock(name):
            if await describe(store, [name]):
                raise busy(name)
            await self._read_on()
            if not self.view.ended or self.view.pending:  # or staff could still approve its calls
                close_run(log := await open_log(store, self.session))
                await log.save()
                await self._read_on()
            is_same = (turn.id, turn.message.content) == (_id(message), message.content)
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
        await (self._resume({}, self.view.length) if kept else self._start(message))
        return bool(kept)

    def _decisions(self, request: ChatRequest) -> dict[str, Decision]:
        """Clients send old decisions and results again each time, so only awaited ones count."""
        decisions: dict[str, Decision] = {}
        for call in self.view.pending:
            key = call.approval_id if call.question and call.id not in request.answers else call.id
            if call.state == "external" and key in request.answers:
                if not self.may_answer(call):
                    raise HTTPException(403, "This caller may not answer that call.")
                decisions[call.id] = Answer(request.answers[key])
                self.answered.update(() if call.question else [call.id])
            elif call.state == "external":
                if key in request.abandoned and self.may_answer(call):
                    decisions[call.id] = False
            elif call.approval_id in request.approvals:
                if not self.caller.can_approve:
                    raise HTTPException(403, "This caller may not decide approvals.")
                decisions[call.id] = request.approvals[call.approval_id]
            elif call.approval_id in request.abandoned and self.caller.can_approve:
                decisions[call.id] = False
            elif call.id in request.answers and not request.message:
                raise HTTPException(409, "That call is waiting for an approval, not a result.")
        return decisions

    async def _add(
        self, message: UserMessage, decisions: dict[str, Decision], is_up_to_date: bool
    ) -> None:
        if self.status != "running" and not self.view.pending:
            return await self._start(message)
        if not (is_up_to_date and self.view.turns):
            raise busy(self.session)
        # The user has moved on, so the front end will not answer these.
        left = [c.id for c in self.view.pending if c.state == "external" and self.may_answer(c)]
        decisions = dict.fromkeys(left, False) | decisions
        if any(each is True or isinstance(each, Approve) for each in decisions.values()):
            await self._resume(decisions)  # first, or the message would overtake the approved calls
            decisions = {}
        try:
            await detached.send(self.store, self.session, message, _id(message), self.view.length)
        except NoRunError:
            await self._read_on()
            if self._has(_id(message)):
                raise busy(self.session) from None
            return await self._start(message)
        await self._read_on(until=_id(message))
        return await self._resume(decisions)

    async def _start(self, message: UserMessage) -> None:
        spec, deps = self._equipped(_tools(message)), self.caller.deps
        run = Run(spec, (message,), session=self.session, deps=deps, length=self.view.length)
        try:
            await detached.start(run)
        except ConfigError as error:
            if _tools(message) and str(error).startswith("Two tools are named"):  # a toolset's
                raise _name_taken() from None
            raise
        await self._read_on(until=_id(message))

    async def _resume(self, decisions: dict[str, Decision], length: int | None = None) -> None:
        """With a `length`, only if nothing has been added to the session since it had that."""
        spec, deps = self._equipped(self.view.tools), self.caller.deps
        try:
            await detached.start(Run(spec, (), decisions, self.session, deps=deps, length=length))
        except SessionBusyError:
            if decisions:  # with none, it is enough that the run is going on
                raise

    def _equipped(self, definitions: list[Json]) -> Spec:
        """The agent, with the front end's tools."""
        names, spec = {each["name"] for each in definitions}, self.agent.spec
        if not names:
            return spec
        if len(names) < len(definitions) or names & {*own_tools(self.agent), *_BUILT_IN}:
            raise _name_taken()
        tools = (*spec.tools, *map(front_end_tool, definitions))
        return replace(self.agent, tools=tools, store=spec.store).spec


def _id(message: UserMessage) -> Any:
    return (message.metadata or {})["id"]


def _tools(message: UserMessage) -> Any:
    return (message.metadata or {})["tools"]


def _name_taken() -> HTTPException:
    return HTTPException(400, "A front-end tool has the name of another tool. Rename it.")
