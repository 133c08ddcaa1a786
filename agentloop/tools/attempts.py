"""Runs one call's function under its timeout, with retries, and says how it ended."""

import asyncio
import inspect
import logging
import math
import random
import sys
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from dataclasses import replace
from functools import partial
from typing import Any

from agentloop.core.answers import UNKNOWN, timed_out
from agentloop.core.effects import Asking, Paused
from agentloop.data.errors import HarnessToolError, ToolError
from agentloop.data.events import Question
from agentloop.data.messages import Content, Json, Outcome, Text, ToolCall, ToolResult
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool
from agentloop.tools.failures import is_transient, may_have_landed
from agentloop.tools.iterators import Reader, needs_reading
from agentloop.tools.locks import Claim, holding
from agentloop.tools.offloaded import Offloaded
from agentloop.tools.results import as_result
from agentloop.tools.threads import in_thread, settle

logger = logging.getLogger("agentloop")

RETRY_DELAYS = (0.2, 0.8)
_GRACE_SECONDS = 0.25
_NO_ANSWER = UNKNOWN.format(why="a request that it sent got no answer")


class Attempts:
    """The running of one call. Its claim is held for as long as any of its code runs."""

    def __init__(
        self,
        tool: Tool,
        call: ToolCall,
        context: Context,
        claim: Claim,
        has_lapsed: Callable[[], bool] | None,
    ) -> None:
        self._tool, self._call, self._context, self._claim = tool, call, context, claim
        self._has_lapsed, self._lost_keys = has_lapsed, False
        self.count = 0
        self.raised = ""
        """The type of the exception that ended it."""
        self.question: Question | None = None
        """What it has paused to ask."""
        self._in_thread = self._stopping = self._may_have_landed = self._cut_short = False
        self._has_returned = False
        self._deadline = math.inf
        self._offloaded = None if tool.policy.read_only or tool.policy.nested else Offloaded()
        self._outside = sys.exception()
        self._woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def supervise(self, work: Callable[[], Awaitable[Any]]) -> ToolResult | None:
        """Wait for `work` until the timeout. It has its own task, so it can be left behind."""
        loop, timeout, woken = asyncio.get_running_loop(), self._tool.policy.timeout, self._woken
        self._deadline = time.monotonic() + (timeout or math.inf)
        self._claim.hold()
        worker = loop.create_task(self._work(work))
        worker.add_done_callback(self._ended)
        timer = None if timeout is None else loop.call_later(timeout, settle, woken)
        try:
            await woken
        except asyncio.CancelledError:
            await self._stop(worker)
            if not worker.done() or worker.cancelled() or worker.result() is None:
                raise
        finally:
            if timer:
                timer.cancel()
        if self._lost_keys and worker.cancelled():
            why = "it was stopped, because its hold on what it touches was lost"
            return self._result("unknown", notice=UNKNOWN.format(why=why))
        if worker.done() and not self._cut_short:
            return self._failed(asyncio.CancelledError()) if worker.cancelled() else worker.result()
        self._stopping = True
        if self._tool.policy.nested:
            await self._stop(worker)
        worker.cancel()
        return timed_out(self._call, timeout, self._tool.policy.read_only)

    def _ended(self, worker: asyncio.Task[ToolResult | None]) -> None:
        if self._offloaded:
            result = None if worker.cancelled() or worker.exception() else worker.result()
            in_doubt = self._stopping or result is None or result.outcome == "unknown"
            for job in self._offloaded.close(in_doubt=in_doubt):
                self._claim.hold()
                job.add_done_callback(lambda _: self._claim.release())
        self._claim.release()
        settle(self._woken)

    async def _stop(self, worker: asyncio.Task[ToolResult | None]) -> None:
        """Cancel the work. A thread cannot be, so it gets a moment to finish with its result."""
        self._stopping = True
        threaded = self._in_thread
        if not threaded:
            worker.cancel()
        if self._tool.policy.nested:  # it writes to the log, so it is never left behind
            await asyncio.gather(worker, return_exceptions=True)
            return
        try:
            await asyncio.wait([worker], timeout=_GRACE_SECONDS)
        finally:
            if threaded and worker.cancel():
                await asyncio.wait([worker], timeout=_GRACE_SECONDS)

    async def _work(self, work: Callable[[], Awaitable[Any]]) -> ToolResult | None:
        if not self._tool.policy.nested:
            holding.set(self._claim)
        if self._offloaded:
            self._offloaded.watch()
        try:
            value = await work()
        except Paused as paused:
            self.question = paused.question if isinstance(paused, Asking) else None
            return None
        except (Exception, SystemExit, BaseExceptionGroup) as error:
            if not (self._tool.policy.nested and isinstance(error, HarnessToolError)):
                self.raised = type(error).__name__  # a sub-agent's own run names its error
            return self._failed(error)
        result = self._succeeded(value)
        if self._may_have_landed and not (self._has_returned or self._tool.policy.read_only):
            # Middleware has turned the failure into a value, which does not make it a verdict.
            return replace(result, outcome="unknown", notice=_NO_ANSWER)
        return result

    async def call(self, arguments: Json) -> Any:
        """Call the function, and again after a transient error if that is safe."""
        policy, parameters = self._tool.policy, self._tool.parameters
        repeatable = (policy.read_only or policy.idempotent) and not policy.nested
        delays: tuple[float, ...] = RETRY_DELAYS if repeatable else ()
        if self._may_have_landed and not (policy.read_only or policy.idempotent):
            raise HarnessToolError("It was not run a second time.")  # as middleware has asked
        while True:
            try:
                bound = parameters.bind(arguments)  # anew, since an attempt may have changed them
                if parameters.context_name:
                    bound[parameters.context_name] = self._context
                value = await self._once(bound)
                self._has_returned = True
                return value
            except asyncio.CancelledError:  # perhaps by middleware's own timeout
                self._may_have_landed = True
                raise
            except Exception as error:
                self._note(error)
                if not delays or self._stopping or not is_transient(error):
                    raise
                logger.info("Retrying the tool %s after %s", self._tool.name, type(error).__name__)
            delay, delays = delays[0], delays[1:]
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            if policy.pool:
                await asyncio.sleep(policy.pool.pace())
            if self._loses_keys():
                raise asyncio.CancelledError

    def _loses_keys(self) -> bool:
        """True once, when another process may have taken its keys. It must then be cancelled."""
        if self._stopping or not (self._has_lapsed and self._has_lapsed()):
            return False
        self._stopping = self._lost_keys = True
        return True

    def _note(self, error: BaseException) -> None:
        self._may_have_landed |= may_have_landed(error, self._outside)

    def _is_over(self) -> bool:
        """Asked between the items of an iterator, which may never give the timer a turn."""
        self._cut_short = time.monotonic() > self._deadline
        return self._stopping or self._cut_short

    async def _once(self, arguments: Json) -> Any:
        self.count += 1
        reader = Reader(self._is_over)
        if self._tool.is_async:
            value = self._tool.invoke(arguments)
        else:
            value = await self._on_thread(partial(self._call_and_read, arguments, reader))
        if self._tool.is_async or inspect.isawaitable(value):
            while inspect.isawaitable(value):
                is_coroutine = isinstance(value, types.CoroutineType)
                value = await (self._stoppable(value) if is_coroutine else value)  # type: ignore[arg-type]
            if needs_reading(value):
                value = await self._on_thread(partial(reader.read, value))
        if reader.unread:
            await self._stoppable(reader.finish())
        if isinstance(value, Exception):  # `return ToolError(...)` is no success
            raise value
        return value

    def _call_and_read(self, arguments: Json, reader: Reader) -> Any:
        """Both on one thread, which a database's cursor may insist on."""
        value = self._tool.invoke(arguments)
        return reader.read(value) if needs_reading(value) else value

    async def _on_thread(self, function: Callable[[], Any]) -> Any:
        self._claim.hold()
        self._in_thread = True
        value, error = await in_thread(function, self._claim.release)
        self._in_thread = False
        if error is not None:
            self._note(error)  # raising it again may replace its `__context__`
            raise error
        return value

    @types.coroutine
    def _stoppable(self, work: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Await `work`, but close it if it ignores a second cancel, or it would block the exit."""
        resume: Callable[[Any], Any] = work.send
        value, ignored = None, 0
        while True:
            try:
                waiting = resume(value)
            except StopIteration as stop:
                return stop.value
            if self._stopping and isinstance(value, asyncio.CancelledError):
                ignored += 1
                if ignored > 1 and not self._tool.policy.nested:
                    work.close()
                    raise value
            try:
                resume, value = work.send, (yield waiting)
            except BaseException as error:
                resume, value = work.throw, error
            if not isinstance(value, GeneratorExit) and self._loses_keys():
                resume, value = work.throw, asyncio.CancelledError()

    def _succeeded(self, value: Any) -> ToolResult:
        try:
            return as_result(self._call, value)
        except Exception:
            logger.exception("The tool %s returned something that is not JSON", self._tool.name)
            notice = f"It ran, but its result ({type(value).__name__}) cannot be written as JSON."
            # A write did take effect, and an error would invite the model to repeat it.
            return self._result("error" if self._tool.policy.read_only else "ok", notice=notice)

    def _failed(self, error: BaseException) -> ToolResult:
        self._note(error)
        writes = not self._tool.policy.read_only
        unknown = writes and (
            self._may_have_landed or bool(self._offloaded and self._offloaded.has_jobs())
        )
        if isinstance(error, ToolError):
            ours = isinstance(error, HarnessToolError) or not str(error)
            said = Text(str(error) or "The tool failed.", commentary=ours)
            if unknown:
                return self._result("unknown", said, notice=_NO_ANSWER)
            return self._result("error", said)
        logger.error("The tool %s raised", self._tool.name, exc_info=error)
        why = f"the tool raised {type(error).__name__}"
        if unknown or (writes and self._stopping):
            return self._result("unknown", notice=UNKNOWN.format(why=why))
        return self._result("error", notice=f"Error: {why}.")

    def _result(self, outcome: Outcome, *content: Content, notice: str = "") -> ToolResult:
        return ToolResult(self._call.id, self._call.name, content, outcome, notice)
