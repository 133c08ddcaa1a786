"""One run in this process: opens its log, puts its parts together, and drives the loop."""

import os
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from agentloop.core.log import Log
from agentloop.core.loop import Loop
from agentloop.data.errors import AgentError, ConfigError
from agentloop.data.events import Event, RunStarted
from agentloop.data.messages import Json, Message
from agentloop.models.protocol import Request, filled
from agentloop.runtime import config as setup
from agentloop.runtime.inputs import Decisions, admit, begin, is_at_rest, require_deps
from agentloop.runtime.planner import LocalPlanner, answer_text
from agentloop.runtime.result import Result
from agentloop.stores.sessions import Journal, read_log
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool
from agentloop.tools.locks import Pool
from agentloop.tracing.hook import UNTRACED, Trace, trace_run

_starting = threading.Lock()  # a pause that is kept in memory is consumed by one thread only


@dataclass(slots=True)
class Run:
    """A run about to start with the `opening` messages, or to be resumed if there are none."""

    config: setup.Config[Any]
    opening: tuple[Message, ...] = ()
    decisions: Decisions | None = None
    session: str | None = None
    model: setup.ModelLike | None = None
    deps: Any = None
    log: Log = field(default_factory=Log)
    position: tuple[str, int] | None = None
    """Where the paused result that is being resumed left the log."""
    outer_slots: tuple[Pool, ...] = ()
    _begun: bool = False
    _trace: Trace = UNTRACED

    def history(self) -> list[Message]:
        return self.log.history() + ([] if self._begun else list(self.opening))

    async def execute(self, listener: Callable[[Event], None] | None = None) -> Result[Any]:
        try:
            with trace_run(self.config.name) as self._trace:
                async with AsyncExitStack() as stack:
                    return await self._execute(stack, listener)
        except AgentError as error:
            error.messages, error.session = self.history(), self.session
            raise

    async def _execute(
        self, stack: AsyncExitStack, listener: Callable[[Event], None] | None
    ) -> Result[Any]:
        config = self.config
        if not self.log.outer:  # a sub-agent's entries are stored with its parent's
            await self._open_session(stack)
        log = self.log
        self._check()
        if not self.opening:
            if is_at_rest(log, self.decisions):
                return self._result(None)
            require_deps(log, self.deps)

        model = setup.resolve_model(config, self.model)
        context = Context(self.deps, self.session)
        executor = await setup.build_executor(config, context, stack, model, self.outer_slots)
        instructions = log.start.instructions
        if self.opening or not callable(config.instructions):
            instructions = await setup.resolve_instructions(config, context)
        planner = setup.build_planner(config, model, instructions, executor)

        self._begin(planner, listener)
        seams = self._trace.planner(planner), self._trace.executor(executor)
        await Loop(log, *seams, config.max_steps, config._budget, executor.serial).run()
        return self._result(planner)

    async def _open_session(self, stack: AsyncExitStack) -> None:
        store = self.config._store
        if self.session is None:
            if store is None or not self.opening:
                return
            self.session = os.urandom(8).hex()
        if store is None:
            raise ConfigError('A session needs a store: Agent(store="sessions.db").')
        if not (isinstance(self.session, str) and self.session and self.session.isprintable()):
            raise ConfigError(f"A session's name must be printable text, not {self.session!r}.")
        await stack.enter_async_context(store.lock(self.session))
        self.log = await read_log(store, self.session)
        self.log.journal = Journal(store, self.session, self.log.entries)

    def _check(self) -> None:
        admit(self.log, self.session, self.opening, self.decisions, self.position)

    def _begin(self, planner: LocalPlanner, listener: Callable[[Event], None] | None) -> None:
        log = self.log
        described = describe(self.config, planner.template) if log.journal else None
        with _starting:
            self._check()
            if not log.outer:
                log.listener = listener
            traceparent = self._trace.begin(log, self.session)
            entry = RunStarted(
                os.urandom(16).hex() if self.opening else log.start.run_id,
                self.opening,
                resumed=not self.opening,
                model=planner.model.name,
                instructions=planner.template.instructions,
                setup=None if described == log.setup else described,
                window=planner.model.window,
                trace=traceparent,
                has_deps=self.deps is not None,
            )
            begin(log, entry, self.decisions)
        self._begun = True

    def _result(self, planner: LocalPlanner | None) -> Result[Any]:
        output: Any = None
        if planner and planner.parsed:
            output = planner.parsed[0]
        elif self.log.answer:
            output = answer_text(self.log.answer)
            if self.config._output:
                output = self.config._output.parse_stored(output)
        return Result.of(self.log, output, self.session)


def describe(config: setup.Config[Any], request: Request) -> Json:
    """A run's `setup`: its tools and settings, and the names of the tools that toolsets gave."""
    described = {"tools": {}, **request.users_part()}
    plain = {item.name for item in config._tools if isinstance(item, Tool)}
    described |= filled(from_toolsets=sorted(described["tools"].keys() - plain))
    stored: Json = to_jsonable_python(described)
    return stored
