"""Reads replies, histories and requests that were made without agentloop."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agentloop.adapters import anthropic, chat, responses
from agentloop.adapters.body import write_body
from agentloop.adapters.failures import GARBAGE, scrub
from agentloop.adapters.quirks import target_for
from agentloop.adapters.wire import Wire
from agentloop.data.errors import FormatError, ModelError
from agentloop.data.jsontext import dumps, loads, mend
from agentloop.data.messages import AssistantMessage, Json, Media, Message, Origin, ToolResult
from agentloop.models.protocol import Request

_WIRES = {wire.name: wire for wire in (chat.WIRE, responses.WIRE, anthropic.WIRE)}
_JSON_LIST = re.compile(r"\W*?\[\s*\{")
_HELD_BY_PROVIDER = (
    "previous_response_id",
    "conversation",
    "prompt",
    "container",
    "mcp_servers",
    "web_search_options",
    "audio",
)
_SAME_AT_OPENAI = ("top_p", "user", "metadata", "safety_identifier", "parallel_tool_calls")


def parse_reply(reply: Any, wire: str) -> AssistantMessage:
    """Read a whole response, or just its message, given as a dict or as the SDK's object.

    Args:
        reply: Such as a `ChatCompletion`, a `ChatCompletionMessage` or an Anthropic `Message`.
        wire: "openai-chat", "openai" (Responses) or "anthropic".
    """
    reader = _wire(wire).reader()
    with _reading("reply", wire):
        body = _plain(reply)
        if isinstance(body, list):  # a response's `output` or `content`
            body = (
                {"output": body, "status": "completed"} if wire == "openai" else {"content": body}
            )
        if wire != "openai-chat" and (body.get("tool_calls") or body.get("function_call")):
            raise FormatError(
                f'This is not a reply of the {wire} wire. Try the wire "openai-chat".'
            )
        reader.body(body)
        message = reader.finish()
    model = str(reader.model or "")
    provider = target_for(wire, "", "").quirks.provider
    return replace(
        message,
        origin=Origin(wire, model, response_id=str(reader.response_id or "")),
        usage=message.usage and message.usage.billed_as(provider, model),
    )


def parse_history(messages: Any, wire: str) -> list[Message]:
    """Read a request's `messages` (for "openai", its `input`) as a value for `history=`.

    System and developer messages are kept, and reach every provider.
    """
    parse = _wire(wire).parse_history
    with _reading("history", wire):
        if isinstance(items := _plain(messages), dict):
            raise TypeError("expected a list of messages, not one object")
        if isinstance(items, bytes) or (isinstance(items, str) and _JSON_LIST.match(items)):
            raise TypeError("expected a list of messages, not JSON text: use json.loads first")
        parsed = parse(items)
        names: dict[str, str] = {}
        for index, message in enumerate(parsed):
            for media in (part for part in message.content if isinstance(part, Media)):
                values = (media.data, media.url, media.name)
                if (
                    not all(isinstance(v, str | None) for v in values)
                    or not media.media_type.strip()
                ):
                    raise TypeError("an image or document has a field that is not text")
            if isinstance(message, AssistantMessage):
                names.update({call.id: call.name for call in message.tool_calls})
            elif isinstance(message, ToolResult):
                call_id = str(message.call_id)
                name = names.get(call_id, str(message.name))
                parsed[index] = replace(message, call_id=call_id, name=name)
    return parsed


def translate(request_body: Any, source: str, target: str) -> Json:
    """The same request for another wire. Its `model` is carried over, for you to change.

    Reasoning is dropped, and so are settings that the target lacks or that only concern
    transport, storage or caching. Content or a tool that it cannot express raises `FormatError`.
    """
    reading, writing = _wire(source), _wire(target)
    with _reading("request", source):
        body: Json = _plain(request_body)
        if source == target:
            reading.parse_history(body[reading.history_field])
            return body
        for name in _HELD_BY_PROVIDER:
            if body.get(name) is not None:
                raise FormatError(f"The {target} wire cannot express {name!r}. Remove it first.")
        request = reading.parse_request(body)
        out = _write(writing, request, body)
        if request.output_schema and not _enforces_schema(out):
            schema = dumps(request.output_schema).decode()
            asked = f"Answer with only JSON that fits this schema: {schema}"
            out = _write(writing, replace(request, guidance=asked), body)
    if "anthropic" not in (source, target):
        out.update({name: body[name] for name in _SAME_AT_OPENAI if body.get(name) is not None})
        if "tools" not in out:
            out.pop("parallel_tool_calls", None)
    return out


def _write(wire: Wire, request: Request, source: Json) -> Json:
    # The source's model says nothing of the one that will be asked.
    general = target_for(wire.name, "", "" if wire is anthropic.WIRE else "api.openai.com")
    quirks = replace(general.quirks, caching=False, alternates=False, blank_content=("absent",))
    quirks = replace(quirks, output_schema="always", thinking="adaptive")
    if wire is anthropic.WIRE:
        quirks = replace(quirks, efforts=("none", "low", "medium", "high", "xhigh", "max"))
    if request.output_schema == {"type": "object"}:  # JSON mode
        quirks = replace(quirks, output_schema="never")
    target = replace(general, quirks=quirks, exact=True)
    out: Json = loads(write_body(wire, target, request).content)
    for name in ("model", "stream", "stream_options", "store"):
        out.pop(name, None)
    return {**{name: source[name] for name in ("model", "stream") if name in source}, **out}


def _enforces_schema(body: Json) -> bool:
    return "response_format" in body or any(
        "format" in body.get(k, ()) for k in ("text", "output_config")
    )


def _wire(name: str) -> Wire:
    if name not in _WIRES:
        raise FormatError(f"There is no wire {name!r}. Use one of: {', '.join(_WIRES)}.")
    return _WIRES[name]


@contextmanager
def _reading(what: str, wire: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise FormatError(f"This is not a usable {what}: {scrub(str(error))}") from None
    except GARBAGE as error:
        raise FormatError(
            f"This is not a {what} of the {wire} wire ({type(error).__name__}: {error}). "
            "Check the wire's name and the data."
        ) from error


def _plain(value: Any) -> Any:
    """A copy as plain data, with the SDKs' objects unpacked wherever they stand."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, str):
        return mend(value)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [_plain(item) for item in value]
    return value
