"""Turns what a server answered, or how it failed to, into a tool result."""

import asyncio
import re
from collections.abc import Callable, Iterator
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from agentloop.core.answers import UNKNOWN
from agentloop.data.errors import HarnessToolError, ToolError
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Content, Json, Media, Text, ToolResult
from agentloop.mcp.connection import auth_failure, describe
from agentloop.mcp.elicitation import RequestLostError
from agentloop.mcp.endpoints import MAX_ERROR, Endpoint, ServerError
from agentloop.mcp.transports import StatusError
from agentloop.tools.definition import Options

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
# Servers use these codes for their own errors too. The SDKs, here or in a proxy, use them with
# these words for a call that was taken and not answered.
_SHARED_CODES = (
    types.CONNECTION_CLOSED,
    types.REQUEST_TIMEOUT,
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
)
_NO_ANSWER = re.compile(
    r"connection (closed|lost)|timed? ?out|SSE stream|Failed to parse (SSE|JSON resp)"
    r"|Unexpected content type|with 202",
    re.IGNORECASE,
)
_RETRIED_STATUSES = (401, 408, 429)
_LONGEST_WAIT = 10.0
_WORD = re.compile(r"\w+")
_LONG_TEXT = 200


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
    """The model gets the content, and a script the structured value."""
    redact = endpoint.redact if answer.is_error else endpoint.credential_filter()
    parts = tuple(
        Text(redact(part.text)) if isinstance(part, Text) else part
        for part in map(_part, answer.content)
    )
    value = answer.structured_content
    if answer.is_error:
        if value and not parts:
            parts = (Text(redact(dumps(value).decode())),)
        return ToolResult("", "", parts, "error", "" if parts else "The tool failed.")
    if value is None:
        return ToolResult("", "", parts)
    if _is_wrapper(tool.output_schema) and isinstance(value, dict):
        value = value.get("result", value)
    value = _map_texts(value, redact)
    data = dumps(value).decode()
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        if isinstance(value, str) and texts in ([], [value]):
            return ToolResult("", "", (Text(value),))
        if not texts or _are_json_of(texts, value):
            return ToolResult("", "", (Text(data),), is_json=True)  # the same, in fewer tokens
    shown = [redact(each) for block in answer.content for each in _leaves(block.model_dump())]
    words = {word for text in shown for word in _WORD.findall(text)}
    if not all(words.issuperset(_WORD.findall(leaf)) for leaf in _leaves(value)):
        # The content is only a summary, as some servers send, so the model needs the data too.
        long = {text for text in shown if len(text) > _LONG_TEXT}
        rest = _map_texts(value, lambda text: "[as above]" if text in long else text)
        parts += (Text(dumps(rest).decode()),)
    return ToolResult("", "", parts, structured=data)


def _are_json_of(texts: list[str], value: Any) -> bool:
    """Whether the texts are the value, or its items, as JSON."""
    try:
        return texts == value or [loads(text) for text in texts] in (value, [value])
    except ValueError:
        return False


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value if isinstance(value, str) else dumps(value).decode()


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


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


async def failure_of(error: Exception, endpoint: Endpoint, options: Options) -> ToolResult:
    """Raises if the call changed nothing or may be retried. Otherwise, its outcome is unknown."""
    server, cause = f"the MCP server {endpoint.name}", error.__cause__
    if isinstance(error, ServerError):
        raise HarnessToolError(f"Not run. {error}", retry=True) from None
    if isinstance(error, ToolError):
        raise error
    if failure := auth_failure(error):
        raise HarnessToolError(f"Not run: for {server}, {failure}.") from None
    if isinstance(error, RequestLostError):
        why = f"{server} had asked a question, and the connection that it asked on has ended"
        if options["read_only"]:
            raise HarnessToolError(f"Error: {why}. Call it again.") from None
        return ToolResult("", "", (), "unknown", UNKNOWN.format(why=why))
    if isinstance(cause, _NEVER_SENT):
        raise HarnessToolError(f"Not run: {server} cannot be reached.", retry=True) from None
    words = endpoint.redact(describe(error))
    if isinstance(cause, StatusError):
        words = words[:MAX_ERROR]
        if cause.status < 500:  # with 5xx, a gateway that gave up may have passed the call on
            retry = cause.status in _RETRIED_STATUSES and cause.retry_after <= _LONGEST_WAIT
            if retry and options["read_only"]:
                await asyncio.sleep(cause.retry_after)
            elif cause.retry_after:
                words += f" (try again in {cause.retry_after:g} seconds)"
            raise HarnessToolError(f"Not run: {server} answered {words}", retry=retry) from None
    elif isinstance(error, MCPError) and not (
        isinstance(error, ConnectionClosedError)
        or (error.code in _SHARED_CODES and _NO_ANSWER.search(words))
    ):
        raise ToolError(words) from None
    why = f"{server} gave no result"
    if options["read_only"]:
        raise HarnessToolError(f"Error: {why}: {words}", retry=True) from None
    if options.get("idempotent"):
        raise ConnectionError(f"{why}: {words}") from None  # retried, and in doubt until it works
    return ToolResult("", "", (Text(words, commentary=True),), "unknown", UNKNOWN.format(why=why))
