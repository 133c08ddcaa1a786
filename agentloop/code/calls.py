"""Schedules the calls of one script, so that running it again repeats none of them.

A resumed script starts from the top, and its nth call is answered from the log. It makes the same
calls because it sees the same things: results in call order, however they finished, one instant
and one random seed. Should it differ all the same, it is stopped.
"""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from agentloop.core.answers import observe
from agentloop.core.effects import Paused, Scope
from agentloop.core.scheduler import Scheduled, Turn
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json, ToolCall, ToolResult

_FAILURES_SHOWN = 10


class Limits(NamedTuple):
    seconds: float
    memory: int
    calls: int


class Diverged(Exception):
    """A script that is run again does not make the calls that it made before."""


class Host(Protocol):
    """What a running script asks of the outside. `ScriptCalls` explains each method."""

    first_started: datetime

    def __len__(self) -> int: ...

    def make(self, name: str, arguments: Json) -> str: ...

    async def start(self) -> None: ...

    async def answer(self, call_id: str) -> ToolResult: ...

    async def sleep(self, seconds: float) -> None: ...


class ScriptCalls:
    """Leaving it waits for the calls that were started, and pauses if one needs a decision."""

    def __init__(self, scope: Scope, call_id: str, reads: Collection[str]) -> None:
        outer = scope.log
        self.log = outer.child(call_id)
        self.first_started = datetime.fromtimestamp(scope.started_at, UTC)
        self.divergence = ""
        self._call_id, self._reads = call_id, reads
        self._turn = Turn(self.log, scope.executor.inside(outer.state.calls[call_id].call))
        self._made: list[ToolCall] = []
        self._scheduled: dict[str, Scheduled] = {}
        self._to_replay = {
            call_id: _text(known.edited_from or known.call)
            for call_id, known in self.log.state.calls.items()
            if known.asked or known.started
        }

    def __len__(self) -> int:
        return len(self._made)

    async def sleep(self, seconds: float) -> None:
        """Wait, unless the script has yet to get as far as it got before."""
        if not self._to_replay:
            await asyncio.sleep(seconds)

    def make(self, name: str, arguments: Json) -> str:
        """Take a call, and give its id. It does not run before `start`."""
        call = ToolCall(f"{self._call_id}_{len(self._made) + 1}", name, arguments)
        before = self._to_replay.pop(call.id, None)
        if before is None:
            # New under this id. A write that the log has under a later one has only moved.
            fresh_write = call.id not in self.log.state.calls and self._writes(name)
            if fresh_write and self._to_replay and _text(call) in self._to_replay.values():
                raise Diverged
        elif before != _text(call):
            raise Diverged
        self._made.append(call)
        return call.id

    async def start(self) -> None:
        """Start the calls made so far. A script that fails before it waits never starts them."""
        for each in await self._turn.start(self._made[len(self._scheduled) :]):
            self._scheduled[each.plan.call.id] = each

    async def answer(self, call_id: str) -> ToolResult:
        """The result of a call, which the script is about to be given."""
        await asyncio.shield(self._scheduled[call_id].task)
        if (result := self._scheduled[call_id].result) is None:
            raise Paused
        if result.is_error and self._writes(result.name):
            # What the failure skipped must not in turn skip the writes that handle it.
            for other in await self._settled():
                if other and other.outcome == "skipped":
                    self._turn.forget(other.call_id)
        self._turn.forget(call_id)
        return result

    def notice(self, *, with_failures: bool) -> str:
        """For the model: the failed writes that a script may hide, and the other calls' notices."""
        failed, notices = [], []
        for known in (each for each in self.log.state.calls.values() if each.finished):
            result, is_write = known.result, self._writes(known.call.name)
            if result.is_error:
                failed += [f"{result.name}: {result.text[:200]}"] if is_write else []
            elif result.notice and not (is_write and known.edited_from):  # the loop names edits
                notices.append(f"{result.name}: {result.notice}")
        heading = f"{len(failed)} of the script's writes did not succeed:"
        failures = [heading, *failed[:_FAILURES_SHOWN]] if failed and with_failures else []
        return "\n".join([*failures, *dict.fromkeys(notices)])

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        paused = False
        try:
            if kind in (None, Paused, Diverged):
                waiting = None in await self._settled()
                if kind is Diverged or (kind is None and self._to_replay):
                    self.divergence = (
                        "The script was stopped: when it was resumed, it did not make the calls "
                        "that it had made before. Write a new script for what is left to do."
                    )
                elif paused := waiting:
                    raise Paused
        finally:
            await self._turn.__aexit__(kind)
            if not paused:
                observe(self.log)
        return kind is Diverged

    async def _settled(self) -> list[ToolResult | None]:
        for each in self._scheduled.values():
            await asyncio.shield(each.task)
        return [each.result for each in self._scheduled.values()]

    def _writes(self, name: str) -> bool:
        return name not in self._reads


def _text(call: ToolCall) -> bytes:
    return dumps([call.name, call.arguments])  # as JSON, in which 1 and True differ
