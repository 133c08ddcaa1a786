"""Writes past calls and their results as text, for a server that would drop them."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Media,
    Message,
    Origin,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.models.protocol import Request

_WIRE = "text:"
_TAG = re.compile(r"</?tool_(?:response|call)>")


def as_text_origin(origin: Origin | None, model: str) -> Origin:
    """Marks a reply whose calls the server did not parse. The mark is stored with the history."""
    origin = origin or Origin("")
    name = origin.model if origin.model and model.endswith(origin.model) else model
    return replace(origin, wire=_WIRE + origin.wire, model=name)


def parses_calls(messages: Sequence[Message], model: str) -> bool | None:
    """Whether this model's server parses calls, if the history shows it."""
    for message in reversed(messages):
        if isinstance(message, AssistantMessage) and message.tool_calls:
            origin = message.origin
            if origin is None:
                break
            if origin.model and model.endswith(origin.model) and "react:" not in origin.wire:
                return not origin.wire.startswith(_WIRE)
    return None


def count_read(read: Sequence[Message], messages: Sequence[Message]) -> int:
    """How many of the messages were `read` at an earlier step: none, if history was rewritten."""
    return len(read) if tuple(messages[: len(read)]) == tuple(read) else 0


def rewrite(
    messages: Iterable[Message],
    reply: Callable[[AssistantMessage], AssistantMessage],
    results: Callable[[list[ToolResult]], tuple[Content, ...]],
) -> list[Message]:
    """A history with each reply, and each turn's results, replaced by what the functions give."""
    written: list[Message] = []
    for _, run in groupby(messages, type):
        group = list(run)
        if turn := [message for message in group if isinstance(message, ToolResult)]:
            # One message for them all: many chat templates insist that the roles alternate.
            written.append(UserMessage(results(turn)))
        else:
            written += [reply(m) if isinstance(m, AssistantMessage) else m for m in group]
    return written


def write_results(
    results: list[ToolResult], form: tuple[str, str], markup: re.Pattern[str], ending: str = ""
) -> tuple[Content, ...]:
    """Each result between the two halves of `form`, with its media after it.

    Text that holds `markup` could pass for the format, so it goes into a fence that it cannot
    close.
    """
    content: list[Content] = []
    lines: list[str] = []
    for number, result in enumerate(results, 1):
        which = f"[{number}. {result.name}] " if len(results) > 1 else ""
        text = result.text
        if markup.search(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            text = f"\n{fence}\n{text}\n{fence}"
        lines.append(f"{form[0]}{which}{'Error: ' * result.is_error}{text}{form[1]}")
        if media := [part for part in result.parts if isinstance(part, Media)]:
            content += [Text("\n".join(lines)), *media]
            lines = []
    lines += ["", ending] if ending else []
    return (*content, Text("\n".join(lines))) if lines else tuple(content)


def with_calls_as_text(request: Request) -> list[Message]:
    """A history in Hermes's tags, which most open models know, with only user and model turns.

    What an earlier step wrote stays the same objects, so that no adapter encodes it again.
    """
    read, written = request.memo.get(with_calls_as_text, ((), []))
    old, form = count_read(read, request.messages), ("<tool_response>\n", "\n</tool_response>")
    new = rewrite(request.messages[old:], _reply, lambda turn: write_results(turn, form, _TAG))
    messages = [*written, *new] if old else new
    request.memo[with_calls_as_text] = tuple(request.messages), messages
    return messages


def _reply(message: AssistantMessage) -> AssistantMessage:
    if not message.tool_calls:
        return message
    lines = [message.text.strip(), *map(_call, message.tool_calls)]
    return AssistantMessage((Text("\n".join(filter(None, lines))),))


def _call(call: ToolCall) -> str:
    written = {"name": call.name, "arguments": call.broken or call.arguments}
    return f"<tool_call>\n{json.dumps(written, ensure_ascii=False)}\n</tool_call>"
