"""The loop: plan, act, observe, until the model answers or a call needs a decision."""

import asyncio
import contextlib
from dataclasses import dataclass, replace

from agentloop.core.compaction import is_nearly_full
from agentloop.core.effects import Executor, Plan, Planner
from agentloop.core.log import Log
from agentloop.core.scheduler import Turn
from agentloop.data import errors
from agentloop.data.events import Corrected, Replied, RunEnded
from agentloop.data.messages import AssistantMessage, ToolCall, with_calls
from agentloop.data.usage import Budget, Usage
from agentloop.models.protocol import MAX_CALLS_PER_TURN

MAX_CORRECTIONS = 3


@dataclass(frozen=True, slots=True)
class Loop:
    """Takes a log on from wherever it stands. It uses no clock, thread or randomness itself."""

    log: Log
    planner: Planner
    executor: Executor
    max_steps: int
    budget: Budget | None = None
    serial: bool = False

    async def run(self) -> None:
        """However this ends, every call has been answered or is waiting for a decision."""
        log = self.log
        log.budget = self.budget
        try:
            await self._until_deadline()
        except BaseException as error:
            log.observe()
            failed = isinstance(error, Exception)
            log.add(RunEnded("failed", type(error).__name__) if failed else RunEnded("cancelled"))
            with contextlib.suppress(errors.StoreError):  # the first error is the one to tell
                await log.save()
            raise
        log.add(RunEnded("done" if log.answer else "paused"))
        await log.save()

    async def _until_deadline(self) -> None:
        seconds = self.budget.seconds if self.budget else None
        if seconds is None:
            return await self._steps()
        try:
            async with asyncio.timeout(seconds - self.log.seconds) as deadline:
                return await self._steps()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise errors.BudgetError(f"The run has spent its {seconds:g} seconds.") from None

    async def _steps(self) -> None:
        log = self.log
        await log.save()
        while log.answer is None:
            turns = [Turn(log, self.executor, serial=self.serial)]
            try:
                if not log.calls:
                    await self._plan(turns)  # plan
                if log.calls and not await turns[-1].finish(log.calls):  # act
                    return
            except GeneratorExit:  # an abandoned coroutine may not await
                turns.clear()
                raise
            finally:
                for turn in turns:
                    await turn.close()
            log.observe()  # observe

    async def _plan(self, turns: list[Turn]) -> None:
        """Log the model's next reply. Reads that it starts early go into the last of `turns`."""
        log = self.log
        self._check_limits()
        if log.problem:
            log.add(Corrected(log.problem))
        await log.save()
        announced: list[ToolCall] = []

        def early(plan: Plan | None) -> None:
            if plan:
                announced.append(plan.call)
                turns[-1].add(plan)
            elif announced:
                announced.clear()
                turns[-1].cancel()
                turns.append(Turn(log, self.executor, serial=self.serial))

        if is_nearly_full(log):
            await self._compact(None)
        while True:
            started = log.clock()
            try:
                reply = _with_unique_ids(await self.planner.ask(log, early), log)
                break
            except errors.ContextOverflowError as error:
                early(None)
                if not await self._compact(error.limit):
                    raise errors.ContextOverflowError(
                        "The conversation is too large for the model, and cannot be made shorter. "
                        f"Shorten the prompt, its attachments, instructions or tools. ({error})",
                        status=error.status,
                        limit=error.limit,
                    ) from error
        log.add(Replied(reply, started))
        if log.calls[: len(announced)] != announced:
            early(None)
        _check_reply(reply)
        require_price(log, log.usages[-1])
        await log.save()

    async def _compact(self, overflowed: errors.Overflow | None) -> bool:
        if entry := await self.planner.compact(self.log, overflowed):
            self.log.add(entry)
            await self.log.save()
        return entry is not None

    def _check_limits(self) -> None:
        log = self.log
        if log.problem and log.corrections >= MAX_CORRECTIONS:
            raise errors.OutputError(
                f"The model's reply was still unusable after {MAX_CORRECTIONS} corrections. "
                f"The last was: {log.problem}",
                partial=log.messages[-1].text,
            )
        if log.steps >= self.max_steps:
            raise errors.MaxStepsError(
                f"The model had no answer after {log.steps} steps. If this error's messages "
                "show progress, raise max_steps or go on with them as the history. If they show "
                "the same calls again and again, change the tools or the instructions."
            )
        for scope in log.lineage():
            if budget := scope.budget:
                spent = Usage.total(scope.usages)
                if scope.usages:
                    require_price(scope, spent)
                if budget.tokens is not None and spent.total_tokens >= budget.tokens:
                    raise errors.BudgetError(f"The run has spent its {budget.tokens} tokens.")
                if budget.dollars is not None and (spent.cost or 0) >= budget.dollars:
                    raise errors.BudgetError(f"The run has spent its ${budget.dollars:g}.")


def _with_unique_ids(reply: AssistantMessage, log: Log) -> AssistantMessage:
    if len(reply.tool_calls) > MAX_CALLS_PER_TURN:
        problem = f"it holds more than {MAX_CALLS_PER_TURN} calls"
        return replace(reply, content=(), stop="incomplete", problem=problem)
    return with_calls(reply, log.namer())


def _check_reply(reply: AssistantMessage) -> None:
    if reply.stop not in ("refusal", "length", "incomplete"):
        return
    why = f" ({reply.problem})" if reply.problem else ""
    wrote = f" It wrote: {reply.text[-2000:]!r}" if reply.text else ""
    if reply.stop == "refusal":
        raise errors.RefusalError(f"The model refused to answer{why}.{wrote}", partial=reply.text)
    advice = " Raise max_tokens in the settings." if reply.stop == "length" else ""
    message = f"The model's reply was cut off{why}.{advice}{wrote}"
    raise errors.TruncatedError(message, partial=reply.text)


def require_price(log: Log, usage: Usage) -> None:
    """A budget in dollars cannot be kept on a model with no price."""
    if any(scope.budget and scope.budget.dollars is not None for scope in log.lineage()):
        for call in usage.calls or (usage,):
            if call.cost is None:
                raise errors.ConfigError(
                    f"The model {call.model or 'in use'} has no known price, so a budget in "
                    "dollars cannot be kept. Give the budget in tokens."
                )
