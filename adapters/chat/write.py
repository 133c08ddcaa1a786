"""Writes Chat Completions requests."""

from agentloop.adapters import functions
from agentloop.adapters.caching import marked, with_breakpoint
from agentloop.adapters.history import Prepared, is_system
from agentloop.adapters.media import as_url, blocks, is_image, text_or_blocks
from agentloop.adapters.quirks import Target
from agentloop.adapters.wire import Options, present
from agentloop.data.attachments import PDF
from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Json,
    Media,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
)
from agentloop.models.protocol import ToolSpec

_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def messages(prepared: Prepared, target: Target) -> list[Json]:
    if isinstance(prepared, list):
        return [
            {"role": "tool", "tool_call_id": r.call_id, "content": _content(r.content, target)}
            for _, r in prepared
        ]
    if isinstance(prepared, AssistantMessage):
        return [_assistant(prepared, target)]
    content = _content(prepared.content, target)
    role = prepared.author if is_system(prepared) and isinstance(content, str) else "user"
    return [{"role": role, "content": content}]


def _content(parts: tuple[Content, ...], target: Target) -> str | list[Json]:
    return text_or_blocks(blocks(parts, target, "text", lambda media: _media(media, target)))


def _media(media: Media, target: Target) -> Json | None:
    if is_image(media):
        image = present(url=as_url(media), detail=(media.private or {}).get("detail"))
        return {"type": "image_url", "image_url": image}
    if media.media_type == PDF and target.quirks.documents == "document_url":
        return {"type": "document_url", "document_url": as_url(media)}
    if media.media_type == PDF and media.data:
        file = {"filename": media.name or "document.pdf", "file_data": as_url(media)}
        return {"type": "file", "file": file}
    if media.media_type in _AUDIO and media.data:
        audio = {"data": media.data, "format": _AUDIO[media.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    return None


def _assistant(reply: AssistantMessage, target: Target) -> Json:
    message: Json = {"role": "assistant"}
    calls = [_call(call) for call in reply.tool_calls]
    if (text := reply.text) or not calls:
        message["content"] = text
    elif (blank := target.quirks.blank_content[0]) != "absent":
        message["content"] = blank
    for part in reply.content:
        if isinstance(part, Reasoning) and part.private:
            # It goes back in the field that it came in.
            message.update(part.private.get("fields", ()))
            if name := part.private.get("text_field"):
                message[name] = part.text
        elif isinstance(part, Opaque):
            message.update(part.private)
        elif isinstance(part, Text) and part.private and "annotations" in part.private:
            message["annotations"] = part.private["annotations"]
    if calls:
        message["tool_calls"] = calls
        if target.quirks.calls_need == "reasoning_content":
            message.setdefault("reasoning_content", "")
        elif target.quirks.calls_need == "thought_signature":
            calls[0].setdefault("extra_content", _UNSIGNED)
    return message


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
    return {**(call.private or {}), "id": call.id, "type": "function", "function": function}


def tools(specs: list[ToolSpec], target: Target) -> list[Json]:
    return [{"type": "function", "function": functions.function(spec, target)} for spec in specs]


def fields(options: Options, target: Target) -> Json:
    settings, quirks = options.request.settings, target.quirks
    effort = quirks.effort(settings.reasoning)
    if options.has_tools and not quirks.chat_tools_while_reasoning and "none" in quirks.efforts:
        effort = "none"
    choice: str | Json | None = options.choice
    if choice not in functions.MODES:
        choice = {"type": "function", "function": {"name": choice}}
    answer = functions.answer_format(options, target)
    is_marked = options.caching and options.system.strip()  # a blank block is refused
    system = marked(options.system) if is_marked else options.system
    if options.breakpoint:
        system = with_breakpoint("text", options.system)
    return present(
        model=target.model,
        stream=settings.stream,
        stream_options={"include_usage": True} if settings.stream and quirks.stream_usage else None,
        messages=[{"role": "system", "content": system}] if options.system else None,
        temperature=functions.temperature(options, target, effort),
        reasoning_effort=effort,
        stop=list(settings.stop) or None,
        tool_choice=choice,
        parallel_tool_calls=functions.parallel_switch(options),
        response_format=answer and {"type": "json_schema", "json_schema": answer},
        prompt_cache_key=options.cache_key,
        **{quirks.max_tokens_field: settings.max_tokens},
    )
