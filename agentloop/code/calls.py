"""Schedules the calls of one script, so that running it again repeats none of them.

A resumed script starts from the top, and its nth call is answered from the log. It makes the same
calls because it sees the same things: results in call order, however they finished, one instant
and one random seed. Should it differ all the same, it is stopped.
"""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime

from agentloop.core.scheduler import Answer, Turn
from agentloop.data.events import ToolStarted
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json, ToolCall, ToolResult
from agentloop.tools.attempts import Paused
from agentloop.tools.definition import Tool
from agentloop.tools.executor import Branch

_FAILURES_SHOWN = 10


class Diverged(Exception):
    """A script that is run again does not make the calls that it made before."""


class Calls:
    """Leaving it waits for the calls that were started, and pauses if one needs a decision."""

    def __init__(self, branch: Branch, tools: Mapping[str, Tool]) -> None:
        self.log = log = branch.child()
        self.divergence = ""
        self._branch, self._tools = branch, tools
        self._executor = branch.executor.within(tools)
        self._turn = Turn(log, self._executor, serial=branch.executor.serial)
        self._turn.release()
        self._made: list[ToolCall] = []
        self._tasks: dict[str, asyncio.Task[Answer]] = {}
        self._to_replay = {id: _text(e.call) for id, e in (log.asked | log.started).items()}

    def __len__(self) -> int:
        return len(self._made)

    @property
    def replaying(self) -> bool:
        """Whether the script has yet to get as far as it got before."""
        return bool(self._to_replay)

    def first_started(self) -> datetime:
        """When the script was first run."""
        outer, call_id = self._branch.log, self._branch.call_id
        starts = (e for e in outer.entries if isinstance(e, ToolStarted) and e.parent == outer.path)
        return datetime.fromtimestamp(next(e.at for e in starts if e.call.id == call_id), UTC)

    def make(self, name: str, arguments: Json) -> str:
        """Take a call, and give its id. It does not run before `start`."""
        call = ToolCall(f"{self._branch.call_id}_{len(self._made) + 1}", name, arguments)
        before = self._to_replay.pop(call.id, None)
        if before is None:
            # New under this id. A write that the log has under a later one has only moved.
            fresh_write = call.id not in self.log.finished and self._writes(name)
            if fresh_write and self._to_replay and _text(call) in self._to_replay.values():
                raise Diverged
        elif before != _text(call):
            raise Diverged
        self._made.append(call)
        return call.id

    async def start(self) -> None:
        """Start the calls made so far. A script that fails before it waits never starts them."""
        for plan in await self._executor.prepare(self._made[len(self._tasks) :]):
            self._tasks[plan.call.id] = self._turn.add(plan)

    async def answer(self, call_id: str) -> ToolResult:
        """The result of a call, which the script is about to be given."""
        result = await asyncio.shield(self._tasks[call_id])
        if result is None:
            raise Paused
        if result.is_error and self._writes(result.name):
            # What the failure skipped must not in turn skip the writes that handle it.
            for other in await self._settled():
                if other and other.outcome == "skipped":
                    self._turn.forget(other.call_id)
        self._turn.forget(call_id)
        return result

    def failed_writes(self) -> str:
        """Names the writes that failed, since a script may swallow an error, or never await it."""
        results = (entry.result for entry in self.log.finished.values())
        lines = [
            f"{result.name}: {result.text[:200]}"
            for result in results
            if result.is_error and self._writes(result.name)
        ]
        heading = f"{len(lines)} of the script's writes did not succeed:"
        return "\n".join([heading, *lines[:_FAILURES_SHOWN]]) if lines else ""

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
            await self._turn.close()
            if not paused:
                self.log.observe()
        return kind is Diverged

    async def _settled(self) -> list[Answer]:
        return [await asyncio.shield(task) for task in self._tasks.values()]

    def _writes(self, name: str) -> bool:
        return name not in self._tools or not self._tools[name].policy.read_only


def _text(call: ToolCall) -> bytes:
    return dumps([call.name, call.arguments])  # as JSON, in which 1 and True differ
