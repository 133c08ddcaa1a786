"""The one layer that tries a model request again."""

import random
from asyncio import sleep
from collections.abc import Awaitable, Callable, Hashable
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from agentloop.adapters.throttle import now, throttle_of
from agentloop.data.errors import ConfigError, ModelError, RateLimitError, UnavailableError
from agentloop.data.messages import AssistantMessage

if TYPE_CHECKING:
    from agentloop.tools.locks import Pool

_TRANSIENT = (UnavailableError, RateLimitError)
_GIVE_UP_FACTOR = 10
"""While others are served, a request gives up after this many times its retries and `max_wait`."""

Attempt = Callable[[], Awaitable[AssistantMessage]]
Announce = Callable[[ModelError, float], None]


@dataclass(frozen=True, slots=True)
class Retries:
    """How a request is tried again after a transient failure.

    Args:
        times: How many more attempts follow the first. Unless it is 0, a 429 uses up none of them
            while the provider is serving other requests.
        first_wait: Seconds before the first of them. Each wait doubles, less some jitter.
        max_wait: The longest wait, whatever the provider asks. With 0, tests never wait.
    """

    times: int = 3
    first_wait: float = 0.5
    max_wait: float = 60.0

    def __post_init__(self) -> None:
        if min(self.times, self.first_wait, self.max_wait) < 0:
            raise ConfigError(f"{self} has a negative value. Use 0 or more.")

    async def run(
        self,
        attempt: Attempt,
        announce: Announce,
        account: Hashable = None,
        pool: "Pool | None" = None,
        instant: bool = False,
    ) -> AssistantMessage:
        """Await `attempt` until it succeeds. `announce` hears of each wait and its cause.

        Requests with the same `account` meet its rate limit together. With none, the waits are
        the same every time, as a recording needs. With `instant`, they are only announced.
        """
        attempts = _Attempts(self, attempt, announce, account, pool, instant)
        try:
            return await attempts.next()  # tenacity is slow to set up, so it waits for a failure
        except _TRANSIENT as error:
            first = error
        return await attempts.retry_after(first)


class _Attempts:
    """One request's attempts. Each failure sets `wait` and `exhausted`."""

    def __init__(
        self,
        retries: Retries,
        attempt: Attempt,
        announce: Announce,
        account: Hashable,
        pool: "Pool | None",
        instant: bool,
    ) -> None:
        self.wait, self.exhausted = 0.0, False
        self._retries, self._attempt, self._announce = retries, attempt, announce
        self._pool, self._throttle = None if instant else pool, throttle_of(account)
        self._shares, self._instant = account is not None, instant
        self._began, self._began_in = now(), self._throttle.round
        self._announced = -1
        self._failures = self._counted = 0

    async def next(self) -> AssistantMessage:
        throttle = self._throttle
        async with self._pool.slot() if self._pool else nullcontext():
            if throttle.refusal and self._shares and self._retries.max_wait:
                await self._queue()
            start, reply = throttle.start(), None
            try:
                try:
                    reply = await self._attempt()
                finally:
                    throttle.end(served=reply is not None)
            except _TRANSIENT as error:
                self._failed(error, start)
                raise
            return reply

    async def retry_after(self, first: ModelError) -> AssistantMessage:
        """Go on from the first failure, until an attempt succeeds or they are exhausted."""
        untold = [first]

        async def again() -> AssistantMessage:
            if untold:
                raise untold.pop()
            return await self.next()

        retrying = AsyncRetrying(
            sleep=(lambda _: sleep(0)) if self._instant else sleep,
            stop=lambda _: self.exhausted,
            wait=lambda _: self.wait,
            retry=retry_if_exception_type(_TRANSIENT),
            before_sleep=lambda state: self._announce(_failure(state), state.upcoming_sleep),
            reraise=True,
        )
        return await retrying(again)

    async def _queue(self) -> None:
        throttle = self._throttle

        def check(delay: float) -> None:
            if refusal := throttle.refusal:
                if self._is_hopeless():
                    self.exhausted = True
                    raise copy(refusal)
                if delay > self._retries.first_wait and self._announced != throttle.round:
                    self._announced = throttle.round
                    self._announce(refusal, delay)

        self._announced = -1
        check(throttle.delay())
        await throttle.wait(check)
        if self._pool and self._pool.per_second:  # its earlier turn may have passed in the queue
            await sleep(self._pool.pace())

    def _failed(self, error: ModelError, start: tuple[int, float]) -> None:
        retries, throttle = self._retries, self._throttle
        self._failures += 1
        excused = False
        if isinstance(error, RateLimitError):
            excused = bool(throttle.in_flight) or throttle.served_at >= self._began
            rounds = self._refused_rounds(start[0])
            # While many wait on one request's luck, it is tried often.
            self.wait = self._wait(error, min(rounds, 3) if excused else rounds)
            least = min(retries.first_wait, retries.max_wait)
            throttle.refused(copy(error), start, self.wait, least)  # a copy has no traceback
        else:
            self.wait = self._wait(error, self._counted)
        self._counted += not excused
        late = now() - self._began >= _GIVE_UP_FACTOR * retries.max_wait or not retries.times
        self.exhausted = (
            self._counted > retries.times
            or (late and self._failures > _GIVE_UP_FACTOR * retries.times)
            or self._is_hopeless()
        )

    def _refused_rounds(self, until: int) -> int:
        """How many rounds have ended since this request began, and since any was served."""
        return max(until - max(self._began_in, self._throttle.served_round), 0)

    def _is_hopeless(self) -> bool:
        """Whether the provider refuses everyone. Others' refusals count as this request's own."""
        retries, throttle = self._retries, self._throttle
        if throttle.in_flight or self._refused_rounds(throttle.round) <= retries.times:
            return False
        # Others may just have spent a minute's allowance, even if the provider names a second.
        named = throttle.refusal.retry_after if throttle.refusal else None
        window = retries.max_wait if named is None else min(60 * named, retries.max_wait)
        return throttle.served_at < max(self._began, throttle.refused_at - window)

    def _wait(self, error: ModelError, earlier: int) -> float:
        retries, jitter = self._retries, random.random() if self._shares else 0
        if error.retry_after is not None:
            return min(error.retry_after * (1 + jitter / 20), retries.max_wait)
        backoff = retries.first_wait * 2.0 ** min(earlier, 30)
        return min(backoff, retries.max_wait) * (1 - jitter / 2)


def _failure(state: RetryCallState) -> ModelError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ModelError)
    return error
