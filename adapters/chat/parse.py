"""Reads Chat Completions requests back into neutral messages."""

from typing import Any

from agentloop.adapters import functions
from agentloop.adapters.chat.read import REASONING_BLOCKS, ChatReader
from agentloop.adapters.media import from_file, from_url, wire_only
from agentloop.data.attachments import PDF
from agentloop.data.errors import FormatError
from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Json,
    Media,
    Message,
    Origin,
    Text,
    ToolResult,
    UserMessage,
)
from agentloop.models.protocol import Request, Settings

_WIRE = "openai-chat"


def history(messages: Any) -> list[Message]:
    parsed: list[Message] = []
    for message in messages:
        role, content = message["role"], message.get("content")
        if role == "assistant":
            parsed.append(_assistant(message))
        elif role in ("tool", "function"):
            call_id = message["tool_call_id"] if role == "tool" else ""
            parsed.append(ToolResult(call_id, message.get("name") or "", _content(content)))
        elif role in ("user", "system", "developer"):
            parsed.append(UserMessage(_content(content), role))
        else:
            raise FormatError(f"{role!r} is not a role of the {_WIRE} wire. Check the wire's name.")
    return parsed


def _assistant(message: Json) -> AssistantMessage:
    content = message.get("content")
    calls = message.get("tool_calls") or ()
    ids = {call.get("id") for call in calls} - {None}
    # Frameworks that keep a provider's blocks have each call twice: as a block, and as a call.
    blocks = content if isinstance(content, list) else ()
    kinds = [b["type"] for b in blocks if ids.isdisjoint((b.get("id"), b.get("call_id")))]
    kinds += [call.get("type") or "function" for call in calls]
    if foreign := set(kinds) - {"text", "output_text", "refusal", "function", *REASONING_BLOCKS}:
        raise FormatError(f"An assistant's {min(foreign)!r} cannot be read from the {_WIRE} wire.")
    reader = ChatReader()
    reader.body(message)
    refusal = (Text(message["refusal"]),) if message.get("refusal") else ()
    return AssistantMessage(reader.finish().content + refusal, origin=Origin(_WIRE))


def _content(content: Any) -> tuple[Content, ...]:
    if isinstance(content, str):
        return (Text(content),)
    return tuple(_part(block) for block in content or ())


def _part(block: Json) -> Content:
    kind = block["type"]
    if kind == "text":
        return Text(block["text"])
    if kind == "image_url":
        image = block[kind] if isinstance(block[kind], dict) else {"url": block[kind]}
        return from_url(image["url"], "image/*", detail=image.get("detail"))
    if kind == "document_url":
        return from_url(block[kind], PDF)
    if kind == "file" and block[kind].get("file_data"):
        return from_file(block[kind]["file_data"], block[kind].get("filename"))
    if kind == "input_audio":
        return Media(f"audio/{block[kind]['format']}", block[kind]["data"])
    return wire_only(block, _WIRE)


def request(body: Json) -> Request:
    tools, choice = functions.read_tools(body)
    stop = body.get("stop") or ()
    return Request(
        history(body["messages"]),
        tools=tools,
        settings=Settings(
            max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
            temperature=body.get("temperature"),
            reasoning=body.get("reasoning_effort"),
            tool_choice=choice,
            stop=(stop,) if isinstance(stop, str) else tuple(stop),
        ),
        parallel_tool_calls=body.get("parallel_tool_calls") is not False,
        output_schema=functions.read_answer_format(body.get("response_format")),
    )
