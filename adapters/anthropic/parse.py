"""Reads Anthropic Messages requests back into neutral messages."""

from itertools import groupby
from typing import Any

from agentloop.adapters.anthropic.read import MessagesReader
from agentloop.adapters.media import wire_only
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
    text_of,
)
from agentloop.models.protocol import Request, Settings, ToolSpec

_WIRE = "anthropic"


def history(messages: Any) -> list[Message]:
    parsed: list[Message] = []
    for message in messages:
        role, content = message["role"], message.get("content")
        if role not in ("user", "assistant", "system") or message.get("tool_calls"):
            raise FormatError(f'These are not {_WIRE!r} messages. Try the wire "openai-chat".')
        if role == "assistant":
            reader = MessagesReader()
            reader.body({"content": content})
            parsed.append(AssistantMessage(reader.finish().content, origin=Origin(_WIRE)))
            continue
        for results, run in groupby(_blocks(content), lambda b: b["type"] == "tool_result"):
            blocks = list(run)
            parsed += map(_result, blocks) if results else [UserMessage(_content(blocks), role)]
    return parsed


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _result(block: Json) -> ToolResult:
    content = _content(block.get("content"))
    return ToolResult(block["tool_use_id"], "", content, "error" if block.get("is_error") else "ok")


def _content(content: Any) -> tuple[Content, ...]:
    return tuple(map(_part, _blocks(content)))


def _part(block: Json) -> Content:
    kind, title = block["type"], block.get("title")
    if kind == "text":
        return Text(block["text"])
    if kind in ("image", "document"):
        source = block["source"]
        if source["type"] == "base64":
            return Media(source["media_type"], source["data"], name=title)
        if source["type"] == "url":
            return Media("image/*" if kind == "image" else PDF, url=source["url"], name=title)
        if source["type"] == "text":
            return Media.from_bytes(Text(source["data"]).text.encode(), "text/plain", title)
    return wire_only({key: value for key, value in block.items() if key != "cache_control"}, _WIRE)


def _tool(tool: Json) -> ToolSpec:
    if (kind := tool.get("type") or "custom") != "custom":
        raise FormatError(f"The {kind!r} tool belongs to its provider. Remove it first.")
    description = tool.get("description") or ""
    return ToolSpec(tool["name"], description, tool["input_schema"], bool(tool.get("strict")))


def request(body: Json) -> Request:
    choice, output = body.get("tool_choice") or {}, body.get("output_config") or {}
    mode = choice.get("name") or choice.get("type")
    return Request(
        history(body["messages"]),
        text_of(_content(body.get("system")), "\n\n"),
        tuple(map(_tool, body.get("tools") or ())),
        Settings(
            max_tokens=body.get("max_tokens"),
            temperature=body.get("temperature"),
            reasoning=output.get("effort"),
            tool_choice="required" if choice.get("type") == "any" else mode,
            stop=tuple(body.get("stop_sequences") or ()),
        ),
        not choice.get("disable_parallel_tool_use"),
        (output.get("format") or {}).get("schema"),
    )
