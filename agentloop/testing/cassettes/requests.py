"""What a cassette matches on: the parts of a request that the user controls."""

import dataclasses
import re
from typing import Any

from agentloop.adapters.adapter import Adapter
from agentloop.jsontext import dumps, loads
from agentloop.messages import AssistantMessage, Json, Message, ToolResult
from agentloop.model import Request, Settings
from agentloop.react import ReAct
from agentloop.react.prompt import DEFAULT
from agentloop.testing.differences import OURS, comparable, media_in, users_words

_PRIVATE = re.compile(
    r"(^|[_-])(key|key_id|token|secret|password|authorization|credentials|headers)$"
    r"|^(user|user_id|safety_identifier|organization|project|api_base|base_url)$",
    re.I,
)
_DEFAULTS = Settings()


def describe(adapter: Adapter, request: Request) -> Json:
    """A request as plain data, without agentloop's own wording, call ids or credentials."""
    rewritten = request.original is not None
    while request.original:
        request = request.original
    builtin = {spec.name for spec in request.tools if spec.builtin}
    settings = {
        field.name: value
        for field in dataclasses.fields(Settings)
        if (value := getattr(request.settings, field.name)) != getattr(_DEFAULTS, field.name)
    }
    settings["extra"] = _public(request.settings.extra.get(adapter.wire.name, {}))
    wrappers = [key for key in request.memo if isinstance(key, ReAct) and key.name == adapter.name]
    described = _filled(
        mode="react" if rewritten else "",
        react_prompt="".join(each.prompt for each in wrappers if each.prompt != DEFAULT),
        instructions=request.instructions,
        tools={
            spec.name: _filled(
                description=users_words(spec.description),
                parameters=spec.parameters,
                strict=spec.strict or None,
            )
            for spec in request.tools
            if not spec.builtin
        },
        settings=_filled(**settings),
        parallel_tool_calls=None if request.parallel_tool_calls else False,
        output_schema=request.output_schema,
    )
    described["messages"] = [_message(message, builtin) for message in request.messages]
    plain: Json = loads(dumps(described))
    return plain


def _message(message: Message, builtin: set[str]) -> Json:
    media = media_in(message.content)
    if isinstance(message, AssistantMessage):
        return said(message)
    if isinstance(message, ToolResult):
        ours = message.is_error and message.name in builtin
        outcome = message.outcome if message.is_error else ""
        text = "" if ours else comparable(message)
        return _filled(tool=message.name, outcome=outcome, result=text, media=media)
    text = OURS if message.author == "harness" else message.text
    return {message.author: text, **_filled(media=media)}


def said(reply: AssistantMessage) -> Json:
    """A reply's text and calls."""
    calls = [{call.name: call.broken or call.arguments} for call in reply.tool_calls]
    return {"assistant": reply.text, **_filled(calls=calls, media=media_in(reply.content))}


def _filled(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def _public(extra: Any) -> Any:
    """Raw settings without the fields that name a credential, an account or an address."""
    if isinstance(extra, dict):
        return {key: _public(item) for key, item in extra.items() if not _PRIVATE.search(str(key))}
    return [_public(item) for item in extra] if isinstance(extra, list | tuple) else extra
