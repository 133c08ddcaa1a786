"""One run in this process: opens its log, binds its agent, and drives the loop."""

import asyncio
import os
import threading
import time
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from agentloop.core.answers import history
from agentloop.core.effects import Step
from agentloop.core.log import Inbox, Listener, Log
from agentloop.core.loop import Loop
from agentloop.data.errors import AgentError, NoRunError, RunCancelledError, SessionBusyError
from agentloop.data.events import Received
from agentloop.data.messages import Message, UserMessage
from agentloop.data.usage import Usage
from agentloop.runtime.bind import Binder, Binding, opened_on
from agentloop.runtime.collector import count_runs
from agentloop.runtime.decisions import Decisions, checked
from agentloop.runtime.inputs import (
    admit,
    begin,
    check_name,
    is_at_rest,
    require_agent,
    require_deps,
    require_prompt,
    started,
)
from agentloop.runtime.live import Live
from agentloop.runtime.pause import Pause
from agentloop.runtime.planner import answer_text
from agentloop.runtime.result import Result
from agentloop.runtime.spec import ModelLike, Spec
from agentloop.stores.protocol import busy
from agentloop.stores.sessions import StoreJournal, describe, open_log, save_snapshot
from agentloop.tools.context import Context, Inherited
from agentloop.tracing.hook import Trace, trace_run

_CLEANUP_SECONDS = 5.0
_SENDER_SECONDS = 2.0
_starting = threading.Lock()  # a pause that is kept in memory is consumed by one thread only


@dataclass(slots=True)
class Run:
    """A run about to start with the `opening` messages, or to be resumed if there are none."""

    spec: Spec
    opening: tuple[Message, ...] = ()
    decisions: Decisions | None = None
    session: str | None = None
    model: ModelLike | None = None
    deps: Any = None
    log: Log = field(default_factory=Log)
    pause: Pause | None = None
    """Where the paused result that is being resumed left the log."""
    inherited: Inherited | None = None
    inbox: Inbox = field(default_factory=Inbox)
    once: bool = False
    """If the session exists, it must be for the same prompt, and is resumed instead."""
    length: int | None = None
    """How many entries its caller saw in the session. If others have come since, it is busy."""
    has_begun: bool = False
    live: Live | None = None
    """What its followers and senders see of it, if it has a session."""
    _loop: asyncio.AbstractEventLoop | None = None

    def history(self) -> list[Message]:
        unlogged = [] if self.has_begun else list(self.opening)
        return [*history(self.log), *unlogged, *self.inbox.messages]

    def send(self, message: UserMessage) -> None:
        """Add a message to the live run, from any thread."""
        if not self.inbox.put(message):
            raise NoRunError(
                "The run has ended, so the message was not sent. Start a new run with it."
            )
        if self._loop:
            with suppress(RuntimeError):  # the run has taken it, and its event loop has closed
                self._loop.call_soon_threadsafe(self._receive)

    def _receive(self, sent: Received | None = None) -> None:
        """Store the message now, as the next step may be far off. That step repeats a failure."""
        self.log.receive()
        ids = (entry.id for entry in self.log.entries if isinstance(entry, Received))
        if sent and not self.inbox.is_closed and sent.id not in ids:
            self.log.add(sent)
        if self.log.journal and self.log.state.status == "running":
            saving = asyncio.ensure_future(self.log.save())
            saving.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def execute(self, listener: Listener | None = None) -> Result[Any]:
        """The run has a task of its own, so that only one cancel reaches it.

        Web frameworks repeat a cancel at every await, which would leave the session open and busy.
        """
        task = asyncio.create_task(self.carry_out(listener))
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            loop = asyncio.get_running_loop()
            is_ending = self.has_begun and self.log.state.status != "running"
            due = loop.time() + (_CLEANUP_SECONDS if is_ending else 0)
            while not task.done():
                if loop.time() >= due:  # again only if the store or a toolset hangs
                    task.cancel()
                    due += _CLEANUP_SECONDS
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task], timeout=max(due - loop.time(), 0))
            if not task.cancelled():
                task.exception()  # the cancel is what the caller is told
            raise
        if task.cancelled() and self.live and self.live.is_cancelled:
            error = RunCancelledError(f"The run of the session {self.session!r} was cancelled.")
            self.explain(error)
            raise error
        return task.result()

    async def carry_out(self, listener: Listener | None = None) -> Result[Any]:
        """`execute`, in the caller's own task."""
        outcome: Result[Any] | Exception | None = None
        count_runs(1)
        try:
            with trace_run(self.spec.name, self.session) as trace:
                async with AsyncExitStack() as stack:
                    if not self.log.path:  # a sub-agent's entries are stored with its caller's
                        await self._open_session(stack)
                    outcome = await self._drive(stack, trace, listener)
                    return outcome
        except Exception as error:
            if isinstance(outcome := error, AgentError):
                self.explain(outcome)
            raise
        finally:
            count_runs(-1)
            if self.live:
                self.live.end(outcome)
            self.inbox.messages = self.inbox.take(close=True)

    def explain(self, error: AgentError) -> None:
        """Put what the run has said and spent on the error that ends it."""
        error.messages, error.session = self.history(), self.session
        if self.has_begun:
            error.usage = Usage.total(self.log.state.usages)

    async def _open_session(self, stack: AsyncExitStack) -> None:
        if self.session is None:
            if self.spec.store is None or not self.opening:
                return
            self.session = os.urandom(8).hex()
        store = self.spec.require_store()
        name, deadline = check_name(self.session), time.monotonic() + _SENDER_SECONDS
        while True:
            try:
                await stack.enter_async_context(store.lock(name))
                break
            except SessionBusyError:  # `send` holds a paused session for a moment
                found = [] if self.opening else await describe(store, [name])
                if [each.status for each in found] != ["paused"] or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.02)
        self.log = await open_log(store, self.session)
        if self.length not in (None, self.log.position):
            raise busy(name)
        if self.once and self.log.position:
            require_prompt(self.log, self.session, self.opening)
            self.opening = ()

    async def _drive(
        self, stack: AsyncExitStack, trace: Trace, listener: Listener | None
    ) -> Result[Any]:
        log = self.log
        self.admit()
        if not self.opening:
            if self.once:
                require_agent(log, self.session, self.spec.name, self.spec.instructions)
            if is_at_rest(log, self.decisions):
                return self.result()
            require_deps(log, self.deps)
        self.spec.check_deps(self.deps)
        context = Context(self.deps, self.session, inherited=self.inherited)
        binder = Binder(self.spec, context, opened_on(stack), self.model)
        binder.resumed, binder.describes = not self.opening, log.journal is not None
        binding = await binder.bind(log, self.opening)
        binding.planner.check()
        decided = await checked(log, self.decisions, binder.executor_at)
        if self.opening:
            await save_snapshot(log)
        with _starting:
            self.admit()
            if self.pause:
                self.pause.consume(stack.enter_context(ExitStack()))
            run_id = os.urandom(16).hex() if self.opening else log.state.start.run_id
            span = trace.begin(log, self.session)
            entry = started(log, run_id, self.opening, binding.configured, span, self.deps)
            if not log.path:
                if isinstance(log.journal, StoreJournal):
                    self.live = self.live or Live()
                    self.live.begin(entry.nonce, log, log.journal, self._receive)
                    listener = listener and self.live.listening(listener)
                log.attach(listener, self.inbox)
                stack.callback(log.attach, None)
                self._loop = asyncio.get_running_loop()
            self.has_begun = True
            begin(log, entry, decided)

        async def bind(log: Log) -> Step:
            nonlocal binding
            binding = await binder.bind(log)
            return trace.step(binding)

        await Loop(log, bind, binder.limits).run()
        result = self.result(binding)
        if result.pause:
            held = result.pause.keep_open(binder.toolsets.values(), binder.kept_inside)
            if self.inherited:
                self.inherited.kept.append(held)
        return result

    def admit(self) -> None:
        position = self.pause.position if self.pause else None
        admit(self.log, self.session, self.opening, self.decisions, position)

    def result(self, binding: Binding | None = None) -> Result[Any]:
        """How the log stands. `binding` has the typed answer, if this run validated one."""
        output: Any = None
        if answer := self.log.state.answer:
            output = answer_text(answer)
            spec = self.spec.handoffs.get(self.log.state.configured.name, self.spec)
            spec = binding.spec if binding else spec
            if binding and binding.planner.parsed:
                output = binding.planner.parsed[0]
            elif spec.output:
                output = spec.output.parse_stored(output)
        return Result.of(self.log, output, self.session, self.spec.name)
