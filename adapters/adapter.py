"""What every adapter is: a wire format, a transport, and its settings for retries and limits."""

from collections.abc import Hashable
from typing import ClassVar

from agentloop.adapters.exchange import Exchange
from agentloop.adapters.failures import Final, overflow_or
from agentloop.adapters.quirks import Target
from agentloop.adapters.retries import Retries
from agentloop.adapters.transport import Interceptor, Route, Transport
from agentloop.adapters.warming import warmed
from agentloop.adapters.wire import Wire
from agentloop.data.errors import ConfigError, ModelError
from agentloop.data.messages import AssistantMessage
from agentloop.data.usage import Usage
from agentloop.models import interception
from agentloop.models.protocol import Emit, Request
from agentloop.tools.locks import Pool


class Adapter:
    """A `Model` that is a wire format and a transport."""

    wire: ClassVar[Wire]

    def __init__(
        self,
        target: Target,
        transport: Transport,
        *,
        address: str,
        account: Hashable,
        key_advice: str,
        window: int | None,
        retries: int | Retries,
        timeout: float | None,
        pool: Pool | None,
    ) -> None:
        if not target.model.strip():
            raise ConfigError(f'The model has no name. Write it as "{target.prefix}:NAME".')
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigError(f"A model's timeout is a number of seconds above 0, not {timeout!r}.")
        if not isinstance(pool, Pool | None):
            raise ConfigError(f"A model's pool is a Pool, such as Pool(4), not {pool!r}.")
        name = f"{target.prefix}:{target.model}"
        self._retries = retries if isinstance(retries, Retries) else Retries(retries)
        self._route = Route(name, target, transport, address, (account, target.model))
        self._key_advice, self._window = key_advice, window
        self._timeout, self._pool = timeout, pool

    @property
    def name(self) -> str:
        return self._route.name

    @property
    def address(self) -> str:
        """The server's scheme, host and port. Empty if only LiteLLM or a cloud's SDK knows."""
        return self._route.address

    @property
    def window(self) -> int | None:
        return self._window or self._served().quirks.window

    @property
    def max_tools(self) -> int | None:
        return self._served().quirks.max_tools

    @property
    def billing(self) -> Usage:
        """No tokens, but the provider and model whose prices apply."""
        target = self._served()
        return Usage(provider=target.quirks.provider, model=target.model)

    def __repr__(self) -> str:
        target = self._route.target
        named = f", provider={target.prefix!r}" * (target.prefix != target.wire)
        return f"{type(self).__name__}({target.model!r}{named})"

    def _served(self) -> Target:
        interceptor: Interceptor | None = interception.current()
        return interceptor.target(self._route) if interceptor else self._route.target

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        """Return the whole reply, or raise a `ModelError`."""
        interceptor: Interceptor | None = interception.current(request.memo)
        if interceptor is None:
            async with warmed(self._route, request) as route:
                return await self._respond(route, request, emit)
        with interceptor.connect(self._route, request) as route:
            return await self._respond(route, request, emit)

    async def _respond(self, route: Route, request: Request, emit: Emit) -> AssistantMessage:
        exchange = Exchange(
            self.wire, route, request, emit, self._timeout, self._key_advice, self.billing.model
        )
        try:
            return await self._retries.run(
                exchange.ask, exchange.announce, route.account, self._pool, route.instant
            )
        except ModelError as error:
            raised: Exception = overflow_or(error, request, exchange.tokens, self.window)
        except Final as final:
            raised = final.error
        raise raised  # outside the handlers, so that it gets no context
