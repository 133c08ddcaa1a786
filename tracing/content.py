"""Messages in the GenAI conventions' JSON form, for users who opt in to content."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Json,
    Media,
    Message,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.models.protocol import Request

# Every call's request repeats the conversation, and a collector refuses a span that is too large.
MAX_CHARACTERS = 16_000
MAX_LIST_CHARACTERS = 64_000

_FINISH_REASONS = {"refusal": "content_filter", "incomplete": "error"}


def finish_reason(reply: AssistantMessage) -> str:
    if reply.stop == "end":
        return "tool_call" if reply.tool_calls else "stop"
    return _FINISH_REASONS.get(reply.stop, reply.stop)


def of_request(request: Request) -> dict[str, str | int]:
    attributes = of_input(request.messages)
    if request.system:
        attributes["gen_ai.system_instructions"] = as_json([_part(Text(request.system))])
    if request.tools:
        tools = [
            {"type": "function", "name": spec.name}
            | {"description": spec.description, "parameters": spec.parameters}
            for spec in request.tools
        ]
        if len(text := as_json(tools)) > MAX_LIST_CHARACTERS:
            text = as_json(_fitting({"type": "function", "name": s.name} for s in request.tools))
        attributes["gen_ai.tool.definitions"] = text
    return attributes


def of_input(messages: Sequence[Message]) -> dict[str, str | int]:
    """The latest messages that fit."""
    kept = _fitting(map(_message, reversed(messages)))
    return {
        "gen_ai.input.messages": as_json(kept[::-1]),
        "agentloop.input.omitted": len(messages) - len(kept),
    }


def _fitting(items: Iterable[Json]) -> list[Json]:
    """The first items that fit in one attribute, and at least one."""
    kept: list[Json] = []
    room = MAX_LIST_CHARACTERS
    for item in items:
        if (room := room - len(as_json(item))) < 0 and kept:
            break
        kept.append(item)
    return kept


def of_reply(reply: AssistantMessage) -> dict[str, str]:
    message = _message(reply) | {"finish_reason": finish_reason(reply)}
    return {"gen_ai.output.messages": as_json([message])}


def of_call(call: ToolCall, result: ToolResult | None) -> dict[str, str]:
    attributes = {"gen_ai.tool.call.result": _clip(result.text)} if result else {}
    with suppress(ValueError):  # a toolbox may be handed arguments that are not JSON
        attributes["gen_ai.tool.call.arguments"] = _clip(call.broken or as_json(call.arguments))
    return attributes


def as_json(value: object) -> str:
    return dumps(value).decode()


def _message(message: Message) -> Json:
    if isinstance(message, ToolResult):
        answer = {"id": message.call_id, "response": _clip(message.text)}
        return {"role": "tool", "parts": [{"type": "tool_call_response", **answer}]}
    is_rule = isinstance(message, UserMessage) and message.author in ("system", "developer")
    role = "system" if is_rule else message.role
    parts = _fitting(map(_part, message.content))
    if omitted := len(message.content) - len(parts):
        parts.append(_part(Text(f"... ({omitted} more parts)")))
    return {"role": role, "parts": parts}


def _part(part: Part) -> Json:
    match part:
        case Text() | Reasoning():
            return {"type": part.type, "content": _clip(part.text)}
        case ToolCall():
            text = part.broken or as_json(part.arguments)
            whole = not part.broken and len(text) <= MAX_CHARACTERS
            arguments = part.arguments if whole else _clip(text)
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": arguments}
        case Media():  # its data is large, and its URL may be signed
            return {"type": "media", "mime_type": part.media_type}
        case Opaque():
            return {"type": "opaque"}


def _clip(text: str) -> str:
    extra = len(text) - MAX_CHARACTERS
    return f"{text[:MAX_CHARACTERS]}... ({extra} more characters)" if extra > 0 else text
