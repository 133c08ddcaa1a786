"""Runs a script on a worker as far as the log can answer it, and notes what it asks for."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from agentloop.code.tool import RunCode, output_of
from agentloop.core.effects import Paused
from agentloop.core.state import CallState
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json, ToolCall, ToolResult
from agentloop.temporal.protocol import ScriptAction, ScriptProgress


@dataclass(slots=True)
class _Recorder:
    """A `Host` that carries nothing out. The workflow does, in the same order."""

    script: CallState
    first_started: datetime
    actions: list[ScriptAction] = field(default_factory=list)
    _made: int = 0
    _started: int = 0

    def __len__(self) -> int:
        return self._made

    def make(self, name: str, arguments: Json) -> str:
        self._made += 1
        call = ToolCall(f"{self.script.call.id}_{self._made}", name, arguments)
        self.actions.append(ScriptAction("make", call))
        return call.id

    async def start(self) -> None:
        if self._started < self._made:
            self._started = self._made
            self.actions.append(ScriptAction("start"))

    async def answer(self, call_id: str) -> ToolResult:
        self.actions.append(ScriptAction("answer", call_id=call_id))
        known = self.script.inner.calls.get(call_id) if self.script.inner else None
        if not (known and known.finished):
            raise Paused
        return known.result

    async def sleep(self, seconds: float) -> None:
        if seconds:
            self.actions.append(ScriptAction("sleep", seconds=seconds))


async def advance(
    function: RunCode, code: str, known: CallState, done: int, seen: str
) -> ScriptProgress:
    """The script's actions after the first `done`, which must still have the digest `seen`."""
    assert known.started is not None
    host, output = _Recorder(known, datetime.fromtimestamp(known.first_started_at, UTC)), None
    script = function.script(host)
    with suppress(Paused):
        await script.run(code, seed=known.started.idempotency_key)
        output = output_of(script)
    diverged = bool(done) and _digest(host.actions[:done]) != seen
    return ScriptProgress(host.actions[done:], _digest(host.actions), output, diverged)


def _digest(actions: list[ScriptAction]) -> str:
    return hashlib.sha256(dumps(actions)).hexdigest()[:32]
