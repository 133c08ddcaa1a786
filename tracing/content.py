"""Messages in the GenAI conventions' JSON form, for users who opt in to content."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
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
from agentloop.models.protocol import Request, ToolSpec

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
        attributes["gen_ai.system_instructions"] = _array([_part(Text(request.system))])
    if request.tools:
        tools = _fitting(_tool(spec, whole=True) for spec in request.tools)
        if len(tools) < len(request.tools) or len(tools[0]) > MAX_LIST_CHARACTERS:
            tools = _fitting(_tool(spec, whole=False) for spec in request.tools)
        attributes["gen_ai.tool.definitions"] = _array(tools)
    return attributes


def of_input(messages: Sequence[Message]) -> dict[str, str | int]:
    """The latest messages that fit."""
    kept = _fitting(map(_message, reversed(messages)))
    return {
        "gen_ai.input.messages": _array(reversed(kept)),
        "agentloop.input.omitted": len(messages) - len(kept),
    }


def of_reply(reply: AssistantMessage) -> dict[str, str]:
    message = _message(reply, f',"finish_reason":"{finish_reason(reply)}"')
    return {"gen_ai.output.messages": _array([message])}


def of_call(call: ToolCall, result: ToolResult | None) -> dict[str, str]:
    attributes = {"gen_ai.tool.call.result": _clip(result.text)} if result else {}
    with suppress(ValueError):  # a toolbox may be handed arguments that are not JSON
        attributes["gen_ai.tool.call.arguments"] = _clip(call.broken or _json(call.arguments))
    return attributes


def _fitting(items: Iterable[str]) -> list[str]:
    """The first items that fit in one attribute, and at least one."""
    kept: list[str] = []
    room = MAX_LIST_CHARACTERS
    for item in items:
        if (room := room - len(item) - 1) < 0 and kept:
            break
        kept.append(item)
    return kept


def _json(value: object) -> str:
    return dumps(value).decode()


def _array(items: Iterable[str]) -> str:
    """Each item is JSON already, since it had to be measured."""
    return f"[{','.join(items)}]"


def _tool(spec: ToolSpec, *, whole: bool) -> str:
    details = {"description": spec.description, "parameters": spec.parameters} if whole else {}
    return _json({"type": "function", "name": spec.name, **details})


def _message(message: Message, more_fields: str = "") -> str:
    if isinstance(message, ToolResult):
        answer = {"id": message.call_id, "response": _clip(message.text)}
        return _json({"role": "tool", "parts": [{"type": "tool_call_response", **answer}]})
    is_rule = isinstance(message, UserMessage) and message.author in ("system", "developer")
    role = "system" if is_rule else message.role
    parts = _fitting(map(_part, message.content))
    if omitted := len(message.content) - len(parts):
        parts.append(_part(Text(f"... ({omitted} more parts)")))
    return f'{{"role":"{role}","parts":{_array(parts)}{more_fields}}}'


def _part(part: Part) -> str:
    match part:
        case Text() | Reasoning():
            return _json({"type": part.type, "content": _clip(part.text)})
        case ToolCall():
            call = {"type": "tool_call", "id": part.id, "name": part.name}
            whole = "" if part.broken else _json({**call, "arguments": part.arguments})
            if 0 < len(whole) <= MAX_CHARACTERS:
                return whole
            return _json({**call, "arguments": _clip(part.broken or _json(part.arguments))})
        case Media():  # its data is large, and its URL may be signed
            return _json({"type": "media", "mime_type": part.media_type})
        case Opaque():
            return '{"type":"opaque"}'


def _clip(text: str) -> str:
    extra = len(text) - MAX_CHARACTERS
    return f"{text[:MAX_CHARACTERS]}... ({extra} more characters)" if extra > 0 else text
