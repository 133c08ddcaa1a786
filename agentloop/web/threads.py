"""Decides what a request may do to its thread, from the stored session alone.

A thread is a session, `web/OWNER/THREAD`. Each edit or regeneration forks it, as `.../2` and so on,
and the last fork is the thread.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import quote

from starlette.exceptions import HTTPException

from agentloop.agent import Agent
from agentloop.core.answers import observe
from agentloop.core.log import Log
from agentloop.data.errors import ConfigError, NoRunError, SessionBusyError
from agentloop.data.events import Received, RunEnded, RunStarted
from agentloop.data.jsontext import loads
from agentloop.data.messages import Json, UserMessage
from agentloop.runtime import detached
from agentloop.runtime.decisions import Answer, Approve, Decision
from agentloop.runtime.run import Run
from agentloop.runtime.sessions import forked
from agentloop.stores.protocol import busy
from agentloop.stores.sessions import StoreJournal, describe, open_log, read_log
from agentloop.tools.definition import Tool
from agentloop.tools.functions import return_hint
from agentloop.tools.search import BUILTINS
from agentloop.web.requests import Caller, ChatRequest, checked_id, front_end_tool
from agentloop.web.view import Call, Turn, View

_BUILT_IN = {"read_result", *BUILTINS}


def own_tools(agent: Agent[Any, Any]) -> dict[str, Tool]:
    """With those of the agents that it hands over to. A toolset's are known only in a run."""
    specs = (*agent.spec.handoffs.values(), agent.spec)
    return {tool.name: tool for spec in specs for tool in spec.tools if isinstance(tool, Tool)}


@dataclass(slots=True)
class Thread:
    """One caller's thread, as it stood when it was read."""

    agent: Agent[Any, Any]
    front_end_tools: Collection[str]
    caller: Caller
    id: str
    forks: int = 0
    status: str = "new"
    length: int = 0
    view: View = field(init=False)
    answered: set[str] = field(default_factory=set)
    """The calls whose results this request brought."""

    @property
    def session(self) -> str:
        return self._name(self.forks)

    async def read(self) -> Self:
        store, self.status = self.agent.spec.require_store(), "new"
        while True:
            names = [self._name(self.forks + more) for more in range(self.forks + 2)]
            found = {info.name: info for info in await describe(store, names)}
            self.forks += max((i for i, name in enumerate(names) if name in found), default=0)
            if names[-1] not in found:
                break
        entries = (await read_log(store, self.session)).entries if found else []
        self.status = found[self.session].status if found else "new"
        self.view, self.length = View(entries, self.agent.name), len(entries)
        return self

    def may_answer(self, call: Call) -> bool:
        return call.is_front_ends or call.name in self.front_end_tools or self.caller.can_approve

    async def act(self, request: ChatRequest) -> bool:
        """Do what is asked. Gives whether the client may have missed some of what is stored."""
        turns, message = self.view.turns + self.view.waiting, request.message
        if message and (turn := self._turn_to_redo(request, message, turns)):
            await self._fork(turn, message)
            await self._start(message)
            return False
        decisions = self._decisions(request)
        if request.must_decide and not decisions:
            raise HTTPException(409, "No call in this thread is waiting for that decision.")
        if message and all(turn.id != _id(message) for turn in turns):
            is_up_to_date = not turns or turns[-1].id in request.earlier_ids
            await self._add(message, decisions, is_up_to_date)
            return not is_up_to_date
        if not turns:
            raise HTTPException(400, "A new thread needs a user's message at the end.")
        if decisions:
            await self.resume(decisions)
        elif self.status in ("failed", "crashed"):
            await self.resume({})
        return not decisions

    async def resume(self, decisions: dict[str, Decision]) -> None:
        with suppress(*(() if decisions else (SessionBusyError,))):  # then it is going on already
            agent = self._equipped(self.view.tools)
            await agent.start_resume(self.session, decisions, deps=self.caller.deps)

    def _name(self, forks: int) -> str:
        parts = self.caller.owner, checked_id(self.id)
        owner, thread = (quote(part, safe="@", errors="surrogatepass") for part in parts)
        return f"web/{owner}/{thread}" + (f"/{forks + 1}" if forks else "")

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
        if turn.message.content != message.content or (
            turn.id == request.edited_id and not is_last
        ):
            return turn
        if request.run_id and (turn.message.metadata or {}).get("run") == request.run_id:
            return None
        has_writes = any(each.has_writes for each in turns[place:])
        if request.regenerate:  # also a chat's "retry", which must not make a write again
            is_retry = is_last and has_writes and self.status in ("running", "failed", "crashed")
            return None if is_retry else turn
        if request.regenerate is False and not is_last:
            raise HTTPException(409, "The thread has gone on since that message. Load it again.")
        if request.regenerate is False or request.must_decide:
            return None
        # Only the history says so, and it may just be behind: a write is not forgotten for that.
        return None if has_writes or self.status == "running" or self.view.pending else turn

    def _decisions(self, request: ChatRequest) -> dict[str, Decision]:
        """Clients send old decisions and results again each time, so only awaited ones count."""
        decisions: dict[str, Decision] = {}
        for call in self.view.pending:
            key = call.approval_id if call.question and call.id not in request.answers else call.id
            if call.state == "external" and key in request.answers:
                if not self.may_answer(call):
                    raise HTTPException(403, "This caller may not answer that call.")
                decisions[call.id] = Answer(self._typed(call, request.answers[key]))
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

    def _typed(self, call: Call, value: Any) -> Any:
        """AG-UI has only text for a result, whatever the tool returns."""
        tool = own_tools(self.agent).get(call.name)
        if isinstance(value, str) and tool and return_hint(tool.function) not in (str, str | None):
            with suppress(ValueError):
                return loads(value)
        return value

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
            await self.resume(decisions)  # first, or the message would overtake the approved calls
            decisions = {}
        store = self.agent.spec.require_store()
        try:
            await detached.send(store, self.session, message, _id(message), self.length)
        except NoRunError:
            await self.read()
            if any(turn.id == _id(message) for turn in self.view.turns):
                raise busy(self.session) from None
            return await self._start(message)
        self.view.take(Received(message))
        return await self.resume(decisions)

    async def _start(self, message: UserMessage) -> None:
        tools = (message.metadata or {})["tools"]
        run = Run(self._equipped(tools).spec, (message,), session=self.session, length=self.length)
        run.deps = self.caller.deps
        try:
            await detached.start(run)
        except ConfigError as error:
            if tools and str(error).startswith("Two tools are named"):  # one of a toolset's
                raise _name_taken() from None
            raise
        self.view.take(RunStarted("", (message,)))

    def _equipped(self, definitions: list[Json]) -> Agent[Any, Any]:
        if not definitions:
            return self.agent
        names, spec = {each["name"] for each in definitions}, self.agent.spec
        if len(names) < len(definitions) or names & {*own_tools(self.agent), *_BUILT_IN}:
            raise _name_taken()
        tools = (*spec.tools, *map(front_end_tool, definitions))
        return replace(self.agent, tools=tools, store=spec.store)

    async def _fork(self, turn: Turn, message: UserMessage) -> None:
        self._equipped((message.metadata or {})["tools"])  # refuse it while nothing has changed
        store, name = self.agent.spec.require_store(), self._name(self.forks + 1)
        await self.agent.cancel(self.session)
        async with store.lock(self.session), store.lock(name):
            if (await open_log(store, name)).position:
                raise busy(name)
            log = await read_log(store, self.session)
            copy = forked(Log(log.entries[: turn.position]), self.session, None)
            if log.state.status in ("paused", "running"):  # or staff could still approve its calls
                observe(log)
                log.add(RunEnded("cancelled"))
                await log.save()
            await StoreJournal(store, name, 0, 0).save(copy.entries)
        self.forks, self.length = self.forks + 1, copy.position
        self.view = View(copy.entries, self.agent.name)


def _id(message: UserMessage) -> Any:
    return (message.metadata or {})["id"]


def _name_taken() -> HTTPException:
    return HTTPException(400, "A front-end tool has the name of another tool. Rename it.")
