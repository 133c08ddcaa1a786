"""Sends a comparison's requests, under any middleware, within its budget and checkpoint."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from agentloop.core.limits import Limits
from agentloop.core.state import State
from agentloop.data.errors import BudgetError
from agentloop.data.messages import AssistantMessage
from agentloop.data.usage import Usage
from agentloop.models.protocol import Emit, Model, Request, billing_of
from agentloop.models.text import reading_text
from agentloop.testing.comparison.checkpoint import Checkpoint, TimedReply, key_of


class OutOfBudget(BudgetError):
    """The comparison's own budget, not the agent's."""


@dataclass(slots=True)
class SharedBudget:
    """What all the cases have paid so far."""

    limits: Limits
    _total: Usage = field(default_factory=lambda: Usage(price=0.0))
    _largest: Usage | None = None
    _running: int = 0
    _ended: asyncio.Event = field(default_factory=asyncio.Event)

    def require_price(self, model: Model) -> None:
        if self.limits.needs_prices and (billing := billing_of(model)):
            self.limits.require_price(billing)

    async def ask(self, model: Model, request: Request, emit: Emit) -> TimedReply:
        """A request waits while those under way may spend what is left."""
        self.require_price(model)
        while self._running and self.limits.budget and self._may_be_spent():
            self._ended.clear()
            await self._ended.wait()
        if self._is_spent():
            raise OutOfBudget("The comparison's budget is spent.")
        self._running, since = self._running + 1, time.monotonic()
        try:
            reply = await reading_text(model).respond(request, emit)
        finally:
            self._running -= 1
            self._ended.set()
        if self.limits.budget:
            both = Usage.total([self._total, usage := reply.usage or Usage()])
            self._total = Usage(both.input_tokens, both.output_tokens, price=both.cost)
            self._largest = max(self._largest or usage, usage, key=lambda each: each.total_tokens)
        return TimedReply(reply, time.monotonic() - since)

    def _may_be_spent(self) -> bool:
        return self._largest is None or self._is_spent(*[self._largest] * self._running)

    def _is_spent(self, *more: Usage) -> bool:
        return bool(self.limits.spent(State(usages=[self._total, *more])))


@dataclass(slots=True)
class CaseRequests:
    """The requests of one case."""

    budget: SharedBudget
    saved: Checkpoint | None
    case: tuple[str, int, int]
    """The session, and the numbers of the run and the attempt."""
    seconds: float = 0.0
    _unsaved: dict[bytes, TimedReply] = field(default_factory=dict)
    _asked: Counter[bytes] = field(default_factory=Counter)

    async def ask(self, model: Model, request: Request, emit: Emit) -> AssistantMessage:
        if self.saved is None:
            answered = await self.budget.ask(model, request, emit)
        else:
            self._asked[key := key_of(model, request)] += 1
            key = key_of(model, request, self.case, self._asked[key])  # a repeat gets a new reply
            if found := self.saved.get(key):
                answered = found
            else:
                answered = self._unsaved[key] = await self.budget.ask(model, request, emit)
        self.seconds += answered.seconds
        return answered.reply

    def save(self) -> None:
        if self.saved:
            self.saved.put(self._unsaved)


@dataclass(frozen=True, slots=True)
class CaseModel:
    """A `Model` that is asked through `CaseRequests`."""

    model: Model
    requests: CaseRequests
    reads_text = True  # `SharedBudget.ask` has seen to that

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        return await self.requests.ask(self.model, request, emit)
