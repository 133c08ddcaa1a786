"""The one layer that tries a model request again."""

import random
from asyncio import sleep
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt

from agentloop.data.errors import ConfigError, ModelError, RateLimitError, UnavailableError
from agentloop.data.messages import AssistantMessage

_TRANSIENT = retry_if_exception_type((UnavailableError, RateLimitError))


@dataclass(frozen=True, slots=True)
class Retries:
    """How a request is tried again after a transient failure.

    Args:
        times: How many more attempts follow the first.
        first_wait: Seconds before the first of them. Each wait doubles, less some jitter.
        max_wait: The longest wait, whatever `Retry-After` asks. With 0, tests never wait.
    """

    times: int = 3
    first_wait: float = 0.5
    max_wait: float = 60.0

    def __post_init__(self) -> None:
        if min(self.times, self.first_wait, self.max_wait) < 0:
            raise ConfigError(f"{self} has a negative value. Use 0 or more.")

    async def run(
        self,
        attempt: Callable[[], Awaitable[AssistantMessage]],
        announce: Callable[[ModelError, float], None],
    ) -> AssistantMessage:
        """Await `attempt` until it succeeds. `announce` hears of each failure and its wait."""
        try:
            return await attempt()  # tenacity is slow to set up, so it waits for a failure
        except (UnavailableError, RateLimitError) as error:
            first = [error]

        async def again() -> AssistantMessage:
            if first:
                raise first.pop()
            return await attempt()

        retrying = AsyncRetrying(
            sleep=sleep,
            stop=stop_after_attempt(self.times + 1),
            wait=self._wait,
            retry=_TRANSIENT,
            before_sleep=lambda state: announce(_failure(state), state.upcoming_sleep),
            reraise=True,
        )
        return await retrying(again)

    def _wait(self, state: RetryCallState) -> float:
        if (asked := _failure(state).retry_after) is not None:
            return min(asked * random.uniform(1, 1.1), self.max_wait)
        backoff = self.first_wait * 2.0 ** min(state.attempt_number - 1, 30)
        return min(backoff, self.max_wait) * random.uniform(0.5, 1)


def _failure(state: RetryCallState) -> ModelError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ModelError)
    return error
