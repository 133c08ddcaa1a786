"""The loop: plan, act, observe, until the model answers or a call needs a decision."""

import asyncio
import contextlib
from dataclasses import dataclass, replace

from agentloop.core.answers import observe, unique_ids
from agentloop.core.effects import Bind, Planner
from agentloop.core.limits import Limits
from agentloop.core.log import Log
from agentloop.core.scheduler import Turn
from agentloop.data import errors
from agentloop.data.events import Compacted, Configured, Corrected, Delivered, Replied, RunEnded
from agentloop.data.messages import MAX_CALLS_PER_TURN, AssistantMessage, with_calls
from agentloop.data.sizes import is_nearly_full


@dataclass(frozen=True, slots=True)
class Loop:
    """Runs the agent from the log's current state until it answers or pauses.

    It uses no clock, thread or randomness of its own.
    """

    log: Log
    bind: Bind
    limits: Limits

    async def _steps(self) -> None:
        log, state = self.log, self.log.state
        await log.save()
        while state.answer is None or log.has_messages():
            step = await self.bind(log)
            self._configure(step.configured)
            async with Turn(log, step.executor) as turn:
                if not state.calls:  # a resumed run may have a turn open
                    await self._plan(step.planner, turn)  # plan
                messages = len(state.inbox)
                if await turn.act():  # act
                    observe(log, turn.digest())  # observe
                elif len(state.inbox) == messages:  # a new message may make the pause needless
                    return

    async def run(self) -> None:
        """However this ends, every call has been answered or is waiting for a decision."""
        log = self.log
        try:
            seconds = self.limits.budget.seconds if self.limits.budget else None
            await (self._steps() if seconds is None else self._steps_within(seconds))
        except BaseException as error:
            observe(log)
            failed = isinstance(error, Exception)
            ended = RunEnded("failed", type(error).__name__) if failed else RunEnded("cancelled")
            with contextlib.suppress(errors.StoreError):  # the first error is the one to tell
                await self._end(ended)
            raise
        await self._end(RunEnded("done" if log.state.answer else "paused"))

    async def _end(self, ended: RunEnded) -> None:
        self.log.receive(last_time=True)
        self.log.add(ended)
        await self.log.save()

    async def _steps_within(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds - self.log.state.seconds) as deadline:
                return await self._steps()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise errors.BudgetError(f"The run has spent its {seconds:g} seconds.") from None

    def _configure(self, now: Configured) -> None:
        before = self.log.state.configured
        if now == before:
            return
        if now.setup is None or now.setup == before.setup:
            now, before = replace(now, setup=None), replace(before, setup=None)
        if now != before:
            self.log.add(now)

    async def _plan(self, planner: Planner, turn: Turn) -> None:
        """Log the model's next reply. Reads that it proposes may start in `turn` meanwhile."""
        log, state = self.log, self.log.state
        log.receive()
        last_step = self.limits.check(state)
        if state.problem:
            log.add(Corrected(state.problem))
        if state.inbox:
            log.add(Delivered())
        if last_step:
            log.add(last_step)
        await log.save()
        if not state.just_compacted and is_nearly_full(state.messages, state.window):
            await self._compact(planner, None)
        log.add(replied := await self._ask(planner, turn))
        _check_reply(replied.message)
        self.limits.require_price(state.usages[-1])
        await log.save()

    async def _ask(self, planner: Planner, turn: Turn) -> Replied:
        log = self.log
        while True:
            started = log.clock()
            try:
                replied = await planner.ask(log, turn.start_early)
            except errors.ContextOverflowError as error:
                turn.start_early(None)
                if not await self._compact(planner, error.limit):
                    raise errors.ContextOverflowError(
                        "The conversation is too large for the model, and cannot be made shorter. "
                        f"Shorten the prompt, its attachments, instructions or tools. ({error})",
                        status=error.status,
                        limit=error.limit,
                    ) from error
                continue
            reply = replied.message
            if len(reply.tool_calls) > MAX_CALLS_PER_TURN:
                problem = f"it holds more than {MAX_CALLS_PER_TURN} calls"
                reply = replace(reply, content=(), stop="incomplete", problem=problem)
            reply = with_calls(reply, unique_ids(log.state))
            return Replied(reply, started, replied.offered, at=log.clock())

    async def _compact(self, planner: Planner, overflowed: errors.Overflow | None) -> bool:
        try:
            entry = await planner.compact(self.log, overflowed)
        except errors.AgentError as error:
            if error.usage.total_tokens:
                self.log.add(Compacted(usage=error.usage))
            raise
        if entry:
            self.log.add(entry)
            await self.log.save()
        return bool(entry and entry.shortens)


def _check_reply(reply: AssistantMessage) -> None:
    if reply.stop not in ("refusal", "length", "incomplete"):
        return
    why = f" ({reply.problem})" if reply.problem else ""
    wrote = f" It wrote: {reply.text[-2000:]!r}" if reply.text else ""
    if reply.stop == "refusal":
        raise errors.RefusalError(f"The model refused to answer{why}.{wrote}", partial=reply.text)
    message = f"The model's reply is incomplete{why}.{wrote}"
    if reply.stop == "length":
        message = f"The model's reply was cut off{why}. Raise max_tokens in the settings.{wrote}"
    raise errors.TruncatedError(message, partial=reply.text)
