"""What a cassette matches on: the parts of a request that the user controls."""

import re
from collections.abc import Mapping
from typing import Any

from agentloop.adapters.transport import Route
from agentloop.data.errors import FormatError
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import AssistantMessage, Json, Message, ToolResult
from agentloop.models.protocol import Request, filled
from agentloop.models.react import ReAct
from agentloop.models.react.prompt import DEFAULT
from agentloop.testing.cassettes.privacy import snake_case
from agentloop.testing.differences import media_in, result_text

_OURS = "(agentloop's own words)"
_PRIVATE = re.compile(
    r"(^|_)(key|key_id|apikey|token|secret|password|authorization|credentials|headers|cookies?"
    r"|url|project)$|^(user|user_id|safety_identifier|organization|api_base)$"
)


def describe(route: Route, request: Request) -> Json:
    """A request as plain data, without agentloop's own wording, call ids or credentials."""
    rewritten = request.original is not None and not request.tools  # as ReAct rewrites it
    while request.original:
        request = request.original
    builtin = {spec.name for spec in request.tools if spec.builtin}
    chosen = request.users_part()
    settings = chosen.get("settings", {}) | filled(
        stream=None if request.settings.stream else False,
        extra=_public(request.settings.extra.get(route.target.prefix, {})),
    )
    wrappers = [key for key in request.memo if isinstance(key, ReAct) and key.name == route.name]
    described = filled(
        mode="react" if rewritten else "",
        react_prompt="".join(each.prompt for each in wrappers if each.prompt != DEFAULT),
        instructions=request.instructions,
        **chosen | {"settings": settings},
    )
    described["messages"] = [_message(message, builtin) for message in request.messages]
    try:
        plain: Json = loads(dumps(described))
    except (ValueError, RecursionError) as error:
        raise FormatError(
            f"The request for {route.name} cannot be written as JSON ({error}). "
            "Check the history, the tools' schemas and settings.extra."
        ) from None
    return plain


def is_summary(described: Json) -> bool:
    """Whether a request holds only agentloop's own words, as the summariser's do."""
    return described.get("messages") == [{"harness": _OURS}]


def _message(message: Message, builtin: set[str]) -> Json:
    media = media_in(message.content)
    if isinstance(message, AssistantMessage):
        return said(message)
    if isinstance(message, ToolResult):
        ours = message.is_error and message.name in builtin
        outcome = message.outcome if message.is_error else ""
        text = "" if ours else result_text(message)
        return filled(tool=message.name, outcome=outcome, result=text, media=media)
    text = _OURS if message.author == "harness" else message.text
    return {message.author: text, **filled(media=media)}


def said(reply: AssistantMessage) -> Json:
    """A reply's text and calls."""
    calls = [{call.name: call.broken or call.arguments} for call in reply.tool_calls]
    return {"assistant": reply.text, **filled(calls=calls, media=media_in(reply.content))}


def _public(extra: Any) -> Any:
    """Raw settings without the fields that name a credential, an account or an address."""
    if isinstance(extra, list | tuple):
        return [_public(item) for item in extra]
    if not isinstance(extra, Mapping):
        return extra
    return {
        key: item if key == "properties" else _public(item)  # a schema may call a field "key"
        for key, item in extra.items()
        if not _PRIVATE.search(snake_case(str(key)))
    }
