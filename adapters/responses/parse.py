"""Reads Responses requests back into neutral messages."""

from itertools import groupby
from typing import Any

from agentloop.adapters import functions
from agentloop.adapters.media import from_file, from_url, wire_only
from agentloop.adapters.responses.read import ResponsesReader
from agentloop.data.errors import FormatError
from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Json,
    Message,
    Origin,
    Text,
    ToolResult,
    UserMessage,
)
from agentloop.models.protocol import Request, Settings

_WIRE = "openai"


def history(items: Any) -> list[Message]:
    if isinstance(items, str):
        return [UserMessage((Text(items),))]
    parsed: list[Message] = []
    for from_model, run in groupby(items, _is_output):
        if from_model:
            reader = ResponsesReader()
            reader.body({"output": list(run), "status": "completed"})
            parsed.append(AssistantMessage(reader.finish().content, origin=Origin(_WIRE)))
        else:
            parsed += [_input(item) for item in run]
    return parsed


def _is_output(item: Json) -> bool:
    kind = item.get("type") or "message"
    if kind != "message":
        return bool(kind != "function_call_output")
    if item["role"] not in ("assistant", "user", "system", "developer") or item.get("tool_calls"):
        raise FormatError(f'These are not {_WIRE!r} (Responses) items. Try the wire "openai-chat".')
    return bool(item["role"] == "assistant")


def _input(item: Json) -> Message:
    if item.get("type") == "function_call_output":
        return ToolResult(item["call_id"], "", _content(item["output"]))
    return UserMessage(_content(item["content"]), item["role"])


def _content(content: Any) -> tuple[Content, ...]:
    return (Text(content),) if isinstance(content, str) else tuple(map(_part, content))


def _part(block: Json) -> Content:
    kind = block["type"]
    if kind in ("input_text", "output_text", "text"):
        return Text(block["text"])
    if kind == "input_image" and block.get("image_url"):
        return from_url(block["image_url"], "image/*", detail=block.get("detail"))
    if kind == "input_file" and (source := block.get("file_data") or block.get("file_url")):
        return from_file(source, block.get("filename"))
    return wire_only(block, _WIRE)


def request(body: Json) -> Request:
    tools, choice = functions.read_tools(body)
    return Request(
        history(body["input"]),
        body.get("instructions") or "",
        tools,
        Settings(
            max_tokens=body.get("max_output_tokens"),
            temperature=body.get("temperature"),
            reasoning=(body.get("reasoning") or {}).get("effort"),
            tool_choice=choice,
        ),
        body.get("parallel_tool_calls") is not False,
        functions.read_answer_format((body.get("text") or {}).get("format")),
    )
