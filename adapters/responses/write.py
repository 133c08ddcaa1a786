"""Writes Responses requests, which carry their whole history and store nothing."""

from agentloop.adapters import functions
from agentloop.adapters.caching import with_breakpoint
from agentloop.adapters.history import Prepared, is_system
from agentloop.adapters.media import as_url, blocks, is_image, text_or_blocks
from agentloop.adapters.quirks import Target
from agentloop.adapters.responses.read import TOOL_ARGUMENTS
from agentloop.adapters.wire import Options, present
from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Json,
    Media,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from agentloop.models.protocol import ToolSpec

_FILES = ("application/pdf", "application/msword", "application/vnd.", "application/rtf", "text/")
_LEAST_MAX_TOKENS = 16


def messages(prepared: Prepared, target: Target) -> list[Json]:
    if isinstance(prepared, list):
        return [_result(call, result, target) for call, result in prepared]
    if isinstance(prepared, AssistantMessage):
        return _assistant(prepared)
    role = prepared.author if is_system(prepared) else "user"
    return [{"role": role, "content": _content(prepared.content, target)}]


def _result(call: ToolCall, result: ToolResult, target: Target) -> Json:
    kind = (call.private or {}).get("type", "function_call")
    item = {"type": f"{kind}_output", "call_id": result.call_id}
    if kind == "apply_patch_call":
        return {
            **item,
            "output": result.text,
            "status": "failed" if result.is_error else "completed",
        }
    return {**item, "output": _content(result.content, target)}


def _content(parts: tuple[Content, ...], target: Target) -> str | list[Json]:
    return text_or_blocks(blocks(parts, target, "input_text", _media))


def _media(media: Media) -> Json | None:
    if is_image(media):
        detail = (media.private or {}).get("detail", "auto")
        return {"type": "input_image", "image_url": as_url(media), "detail": detail}
    if not media.media_type.startswith(_FILES):
        return None
    if not media.data:
        return {"type": "input_file", "file_url": media.url}
    name = media.name or "document.pdf"
    return {"type": "input_file", "filename": name, "file_data": as_url(media)}


def _assistant(reply: AssistantMessage) -> list[Json]:
    # An item's id ties it to the reasoning before it: they are sent together or not at all.
    reasoned = any(isinstance(part, Reasoning) for part in reply.content)
    items = []
    for part in reply.content:
        item = dict(part.private or ())
        if isinstance(part, Text | ToolCall) and not reasoned:
            item.pop("id", None)
        if isinstance(part, ToolCall) and (only := TOOL_ARGUMENTS.get(item.get("type", ""))):
            item.update({"call_id": part.id, only: part.arguments.get(only)})
            item.update({"name": part.name} if only == "input" else {"status": "completed"})
        elif isinstance(part, ToolCall):
            arguments = dumps(part.arguments).decode()
            item.update(type="function_call", call_id=part.id, name=part.name, arguments=arguments)
        elif isinstance(part, Text):
            notes = item.pop("annotations", [])
            item.update(type="message", role="assistant", content=part.text)
            if "id" in item:
                text = {"type": "output_text", "text": part.text, "annotations": notes}
                item.update(content=[text], status="completed")
            if part.commentary:
                item["phase"] = "commentary"
        items.append(item)
    return items


def tools(specs: list[ToolSpec], target: Target) -> list[Json]:
    # Left unsaid, strict is attempted, and the model invents values for optional arguments.
    return [{"type": "function", "strict": False, **functions.function(s, target)} for s in specs]


def fields(options: Options, target: Target) -> Json:
    settings = options.request.settings
    effort = target.quirks.effort(settings.reasoning)
    choice: str | Json | None = options.choice
    if choice not in functions.MODES:
        choice = {"type": "function", "name": choice}
    answer = functions.answer_format(options, target)
    system: Json = {"instructions": options.system or None}
    if options.breakpoint:  # which `instructions` cannot carry
        content = with_breakpoint("input_text", options.system)
        system = {"input": [{"role": "developer", "content": content}]}
    return present(
        model=target.model,
        stream=settings.stream,
        store=False,
        **system,
        prompt_cache_key=options.cache_key,
        max_output_tokens=settings.max_tokens and max(settings.max_tokens, _LEAST_MAX_TOKENS),
        temperature=functions.temperature(options, target, effort),
        reasoning=effort and {"effort": effort},
        tool_choice=choice,
        parallel_tool_calls=functions.parallel_switch(options),
        text=answer and {"format": {"type": "json_schema", **answer}},
    )
