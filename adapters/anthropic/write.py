"""Writes Anthropic Messages requests."""

from agentloop.adapters.caching import MARK, marked
from agentloop.adapters.history import Prepared
from agentloop.adapters.media import blocks, is_image
from agentloop.adapters.quirks import Quirks, Target
from agentloop.adapters.schemas import object_schema, strict_schema
from agentloop.adapters.wire import Options, present
from agentloop.data.attachments import PDF
from agentloop.data.messages import AssistantMessage, Json, Media, Part, Text, ToolCall, ToolResult
from agentloop.models.protocol import ToolSpec

_BUDGETS = {"minimal": 1_024, "low": 2_048, "medium": 8_192}
_LARGEST_BUDGET = 16_000
_MAX_STRICT_TOOLS = 20


def messages(prepared: Prepared, target: Target) -> list[Json]:
    if isinstance(prepared, list):
        return [{"role": "user", "content": [_result(result, target) for _, result in prepared]}]
    if isinstance(prepared, AssistantMessage):
        return [{"role": "assistant", "content": [_block(part) for part in prepared.content]}]
    return [{"role": "user", "content": blocks(prepared.content, target, "text", _media)}]


def _block(part: Part) -> Json:
    block = dict(part.private or ())
    if isinstance(part, Text):
        block.update(type="text", text=part.text)
    elif isinstance(part, ToolCall):
        block.update(type="tool_use", id=part.id, name=part.name, input=part.arguments)
    return block


def _result(result: ToolResult, target: Target) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id}
    if content := blocks(result.content, target, "text", _media):
        plain = len(content) == 1 and content[0].get("type") == "text"
        block["content"] = content[0]["text"] if plain else content
    if result.is_error:
        block["is_error"] = True
    return block


def _media(media: Media) -> Json | None:
    source: Json = {"type": "url", "url": media.url}
    if media.data:
        source = {"type": "base64", "media_type": media.media_type, "data": media.data}
    if is_image(media):
        return {"type": "image", "source": source}
    if media.media_type == PDF:
        return present(type="document", source=source, title=media.name or None)
    return None


def tools(specs: list[ToolSpec], target: Target) -> list[Json]:
    written = []
    room = _MAX_STRICT_TOOLS if target.quirks.strict else 0
    for spec in specs:
        schema = object_schema(spec.parameters)
        tool = present(name=spec.name, description=spec.description or None, input_schema=schema)
        if spec.strict and room and (strict := strict_schema(schema, openai=False)):
            tool.update(input_schema=strict, strict=True)
            room -= 1
        written.append(tool)
    if written and target.quirks.caching:
        written[-1]["cache_control"] = MARK
    return written


def fields(options: Options, target: Target) -> Json:
    # This version of the API refuses temperature on every model.
    settings, quirks = options.request.settings, target.quirks
    max_tokens = settings.max_tokens or quirks.max_tokens
    thinking, effort = _thinking(quirks.effort(settings.reasoning), max_tokens, quirks)
    schema = options.output_schema and strict_schema(options.output_schema, openai=False)
    answer = {"type": "json_schema", "schema": schema} if schema else None
    system = options.system if options.system.strip() else None
    return present(
        model=target.model,
        stream=settings.stream,
        max_tokens=max_tokens,
        system=marked(system) if system and options.caching else system,
        thinking=thinking,
        output_config=present(effort=effort, format=answer) or None,
        stop_sequences=[stop for stop in settings.stop if stop.strip()] or None,
        tool_choice=_choice(options, can_force=not (thinking and "budget_tokens" in thinking)),
        cache_control=MARK if options.caches_history and quirks.cache_field else None,
    )


def _thinking(effort: str | None, limit: int, quirks: Quirks) -> tuple[Json | None, str | None]:
    if effort is None:
        return None, None
    if effort == "none":
        return {"type": quirks.thinking_off}, None
    if quirks.thinking == "adaptive":
        return {"type": "adaptive"}, effort
    budget = max(min(_BUDGETS.get(effort, _LARGEST_BUDGET), limit // 2), _BUDGETS["minimal"])
    return ({"type": "enabled", "budget_tokens": budget} if budget < limit else None), None


def _choice(options: Options, can_force: bool) -> Json | None:
    one_at_a_time = options.has_tools and not options.request.parallel_tool_calls
    if options.choice == "none":
        return {"type": "none"}
    if options.choice is None and not one_at_a_time:
        return None
    choice: Json = {"type": "auto"}
    if can_force and options.choice == "required":
        choice = {"type": "any"}
    elif can_force and options.choice not in (None, "auto"):
        choice = {"type": "tool", "name": options.choice}
    return {**choice, "disable_parallel_tool_use": True} if one_at_a_time else choice
