"""The two extension points: around a model call, and around a tool call."""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, TypeVar

from agentloop.data.errors import ConfigError
from agentloop.data.messages import AssistantMessage, ToolCall, ToolResult
from agentloop.models.protocol import Request
from agentloop.tools.context import Context, signature_of

In = TypeVar("In")
Out = TypeVar("Out")
Around = Callable[[Context, In, Callable[[In], Awaitable[Out]]], Awaitable[Out]]


@dataclass(frozen=True, slots=True)
class Middleware:
    """Wraps model calls, tool calls or both. The first in an agent's list is the outermost."""

    model: Around[Request, AssistantMessage] | None = None
    tool: Around[ToolCall, Any] | None = None

    def __get__(self, instance: object, owner: type | None = None) -> "Middleware":
        """Bind middleware that was declared on a method."""
        return Middleware(_bound(self.model, instance), _bound(self.tool, instance))


def _bound(function: Any, instance: object) -> Any:
    is_method = function and next(iter(signature_of(function).parameters), "") == "self"
    return MethodType(function, instance) if is_method and instance is not None else function


def model_middleware(function: Around[Request, AssistantMessage]) -> Middleware:
    """Make middleware of `async def function(ctx, request, proceed)`.

    It returns a reply, usually from `await proceed(request)`. What it raises ends the run.
    """
    return Middleware(model=function)


def tool_middleware(function: Around[ToolCall, Any]) -> Middleware:
    """Make middleware of `async def function(ctx, call, proceed)`.

    It stands in for the tool: it returns a value, usually from `await proceed(call)`, or raises
    `ToolError`. It runs after approval and within the tool's timeout.
    """
    return Middleware(tool=function)


def chain(
    layers: Sequence[Around[In, Out]], context: Context, inner: Callable[[In], Awaitable[Out]]
) -> Callable[[In], Awaitable[Out]]:
    """`inner`, wrapped in the layers. The first is the outermost."""
    for layer in reversed(layers):
        inner = functools.partial(_through, layer, context, inner)
    return inner


class _Proceed(functools.partial[Coroutine[Any, Any, Any]]):
    """Keeps the coroutines that it makes. As a partial, it is an async function to `inspect`."""

    made: tuple[Coroutine[Any, Any, Any], ...] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        self.made += (super().__call__(*args, *kwargs.values()),)
        return self.made[-1]


async def _through(
    layer: Around[In, Out], context: Context, inner: Callable[[In], Awaitable[Out]], value: In
) -> Any:
    """Run one layer. A forgotten `await` or `return` in it must not pass for the tool's result."""
    last: Out | None = None

    async def step(value: In) -> Out:
        nonlocal last
        return (last := await inner(value))

    proceed = _Proceed(step)
    result: Any = layer(context, value, proceed)
    while inspect.isawaitable(result):
        result = await result
    name = getattr(layer, "__name__", type(layer).__name__)
    forgotten = [c for c in proceed.made if inspect.getcoroutinestate(c) == inspect.CORO_CREATED]
    for each in forgotten:
        each.close()
    if forgotten or (result is value and not proceed.made):
        raise ConfigError(f"The middleware {name} must `return await proceed(...)`.")
    if result is None and last is not None and isinstance(value, ToolCall):
        logging.getLogger("agentloop").error("The middleware %s returned nothing.", name)
        outcome = last.outcome if isinstance(last, ToolResult) else "ok"
        return ToolResult("", "", (), outcome, "It ran, but middleware dropped its result.")
    return result
