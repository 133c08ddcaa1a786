"""A model that moves along a list when a provider is down, busy or out of credit."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentloop.data.errors import QuotaError, RateLimitError, UnavailableError
from agentloop.data.events import Retrying
from agentloop.data.messages import AssistantMessage
from agentloop.data.usage import Usage
from agentloop.models import interception
from agentloop.models.protocol import Emit, Emitted, Model, Request, billing_of, max_tools_of

logger = logging.getLogger("agentloop")

REST_SECONDS = 60.0
LONG_REST_SECONDS = 600.0
LONG_WAIT_SECONDS = 5.0
_OUTAGES = (UnavailableError, RateLimitError, QuotaError)

Resting = dict[tuple[int, str], float]
"""Until when each model, by its place and name, is tried only as a last resort."""


class _LongWait(RateLimitError):
    """Stops a model that is about to wait long, while another has not been asked."""


@dataclass(frozen=True, slots=True)
class Fallback:
    """Asks the first of `models` that works. Only a request is repeated, never a tool."""

    models: Sequence[Model]
    resting: Resting = field(default_factory=dict)

    @property
    def name(self) -> str:
        return ",".join(model.name for model in self.models)

    @property
    def window(self) -> int | None:
        return min((model.window for model in self.models if model.window), default=None)

    @property
    def max_tools(self) -> int | None:
        return min(filter(None, map(max_tools_of, self.models)), default=None)

    @property
    def billing(self) -> Usage | None:
        known = [billing for model in self.models if (billing := billing_of(model))]
        return Usage.total(known) if known else None

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        # Which model rests depends on the clock and on earlier tests, so in a cassette none does.
        resting = {} if interception.current() else self.resting
        now = time.monotonic()
        queue = [((place, model.name), model) for place, model in enumerate(self.models)]
        queue.sort(key=lambda item: resting.get(item[0], 0) > now)
        untried = len(queue)

        def unless_long_wait(event: Emitted) -> None:
            if isinstance(event, Retrying) and event.delay > LONG_WAIT_SECONDS:
                raise _LongWait(event.reason, retry_after=event.delay)
            emit(event)

        while True:
            key, model = queue.pop(0)
            untried -= 1
            try:
                reply = await model.respond(request, unless_long_wait if untried > 0 else emit)
            except _OUTAGES as error:
                rest = LONG_REST_SECONDS if isinstance(error, QuotaError) else REST_SECONDS
                reason = type(error).__name__
                if isinstance(error, _LongWait):
                    rest, reason = 0, str(error)
                    queue.append((key, model))  # it is still worth the wait, if the others fail
                rest = min(max(rest, error.retry_after or 0), LONG_REST_SECONDS)
                resting[key] = time.monotonic() + rest
                if not queue:
                    raise
                following = queue[0][1].name
                logger.warning("Falling back from %s to %s: %s", model.name, following, reason)
                emit(Retrying(reason, following))
            else:
                resting.pop(key, None)
                return reply
