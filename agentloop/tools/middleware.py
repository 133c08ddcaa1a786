"""The two extension points: around a model call, and around a tool call."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from agentloop.data.messages import AssistantMessage, ToolCall
from agentloop.models.protocol import Request
from agentloop.tools.context import Context

In = TypeVar("In")
Out = TypeVar("Out")
Around = Callable[[Context, In, Callable[[In], Awaitable[Out]]], Awaitable[Out]]


@dataclass(frozen=True, slots=True)
class Middleware:
    """Wraps model calls, tool calls or both. The first in an agent's list is the outermost."""

    model: Around[Request, AssistantMessage] | None = None
    tool: Around[ToolCall, Any] | None = None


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
    for layer in reversed(layers):
        inner = functools.partial(_through, layer, context, inner)
    return inner


def _through(
    layer: Around[In, Out], context: Context, inner: Callable[[In], Awaitable[Out]], value: In
) -> Awaitable[Out]:
    return layer(context, value, inner)
