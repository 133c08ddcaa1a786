"""Turns what a server answered, or how it failed to, into a tool result."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import httpx2
from mcp import MCPError, types

from agentloop.core.log import UNKNOWN
from agentloop.data.errors import HarnessToolError, ToolError
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Content, Json, Media, Text, ToolResult
from agentloop.mcp.connection import said
from agentloop.mcp.endpoints import Endpoint, ServerError
from agentloop.tools.definition import Options

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)
# The SDK words these as the server's refusal, but the server took the call.
_TAKEN = ("Unexpected content type", "server answered a request with 202")


def value_schema(tool: types.Tool) -> Json | None:
    """The schema of the value that `result_of` gives."""
    schema = tool.output_schema
    if schema and _is_wrapper(schema):
        return {"$defs": schema.get("$defs"), "anyOf": [schema["properties"]["result"]]}
    return schema


def _is_wrapper(schema: Json | None) -> bool:
    """The SDKs send a string, number or list as `{"result": ...}`."""
    return list((schema or {}).get("properties") or ()) == ["result"]


def result_of(answer: types.CallToolResult, tool: types.Tool, endpoint: Endpoint) -> ToolResult:
    parts = tuple(map(_part, answer.content))
    value = answer.structured_content
    if answer.is_error:
        if value and not parts:
            parts = (Text(dumps(value).decode()),)
        hidden = (Text(endpoint.redact(p.text)) if isinstance(p, Text) else p for p in parts)
        return ToolResult("", "", tuple(hidden), "error", "" if parts else "The tool failed.")
    if value is None:
        return ToolResult("", "", parts)
    if _is_wrapper(tool.output_schema) and isinstance(value, dict):
        value = value.get("result", value)
    data = Text(value if isinstance(value, str) else dumps(value).decode())
    media = [part for part in parts if isinstance(part, Media)]
    result = ToolResult("", "", (data, *media), is_json=not isinstance(value, str))
    if _repeats((part.text for part in parts if isinstance(part, Text)), value):
        return result
    # The model gets the server's words too. A script gets the data alone.
    return replace(result, content=(*parts, data), whole=result.content)


def _repeats(texts: Iterable[str], value: Any) -> bool:
    """Whether the texts only spell out the data, or its items, as they are meant to."""
    whole, place = dumps(value), 0
    for text in texts:
        try:
            found = whole.find(dumps(loads(text)), place)
        except ValueError:
            found = -1
        if (place := found if found >= 0 else whole.find(dumps(text), place)) < 0:
            return False
    return True


def _part(block: types.ContentBlock) -> Content:
    match block:
        case types.TextContent():
            return Text(block.text)
        case types.ImageContent() | types.AudioContent():
            return Media(block.mime_type, block.data)
        case types.EmbeddedResource(resource=types.TextResourceContents() as file):
            return Text(f"{file.uri}:\n{file.text}")
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            kind = blob.mime_type or "application/octet-stream"
            return Media(kind, blob.blob, name=str(blob.uri).rpartition("/")[2])
    return Text(block.model_dump_json(by_alias=True, exclude_none=True))  # a link is not followed


def failure_of(error: Exception, endpoint: Endpoint, options: Options) -> ToolResult:
    """Raises if the call changed nothing or may be retried. Otherwise, its outcome is unknown."""
    server = f"the MCP server {endpoint.name}"
    if isinstance(error, ServerError) or isinstance(error.__cause__, _NEVER_SENT):
        raise HarnessToolError(f"Not run: {server} cannot be reached.", retry=True) from None
    words = endpoint.redact(said(error)) if isinstance(error, MCPError) else type(error).__name__
    if (
        isinstance(error, MCPError)
        and error.code not in _NO_ANSWER
        and not words.startswith(_TAKEN)
    ):
        raise ToolError(words) from None
    why = f"{server} gave no result"
    if options["read_only"]:
        raise HarnessToolError(f"Error: {why}: {words}", retry=True) from None
    if options.get("idempotent"):
        raise ConnectionError(f"{why}: {words}") from None  # retried, and in doubt until it works
    return ToolResult("", "", (Text(words, commentary=True),), "unknown", UNKNOWN.format(why=why))
