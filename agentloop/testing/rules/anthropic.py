"""What Anthropic's Messages API refuses in a request's tools and parameters."""

import re

from agentloop.data.messages import Json
from agentloop.testing.received import blocks
from agentloop.testing.rules import schemas
from agentloop.testing.rules.anthropic_messages import EXTRA, check_messages
from agentloop.testing.rules.claude import Limits
from agentloop.testing.rules.refused import forbid, need

_NO_SAMPLING_SINCE = "2026-10-21"
_FOREIGN = (
    *("input", "instructions", "max_completion_tokens", "max_output_tokens", "n", "stop", "store"),
    *("parallel_tool_calls", "response_format", "reasoning", "reasoning_effort", "stream_options"),
)


def check(body: Json, version: str | None) -> None:
    """Raise `Refused` at the first rule that the request breaks."""
    refuses = Limits(body["model"])
    check_messages(body, refuses)
    _tools(body.get("tools") or [], refuses)
    _tool_choice(body, refuses)
    _parameters(body, refuses, version or _NO_SAMPLING_SINCE)
    _thinking(body, refuses)
    _cache(body)


def _tools(tools: list[Json], refuses: Limits) -> None:
    strict = []
    for index, tool in enumerate(tools):
        need(tool.get("type") != "function", f"tools.{index}: Input tag 'function' is not valid")
        if tool.get("type") not in (None, "custom"):
            continue
        where = f"tools.{index}.custom"
        need(
            re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]),
            f"{where}.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'",
        )
        schemas.check_anthropic(tool["input_schema"], f"{where}.input_schema")
        if tool.get("strict"):
            schemas.check_anthropic_strict(tool["input_schema"], where)
            strict.append(tool["input_schema"])
    names = [tool["name"] for tool in tools if "name" in tool]
    need(len(set(names)) == len(names), "tools: Tool names must be unique.")
    need(
        not tools or not all(tool.get("defer_loading") for tool in tools),
        "At least one tool must have defer_loading=false.",
    )
    most = 20 if refuses.many_strict_tools else 256
    need(len(strict) <= most, f"Too many strict tools ({len(strict)}). The maximum is {most}.")
    if refuses.many_strict_tools:
        optional, unions = schemas.optional_and_union_counts(strict)
        need(optional <= 24, f"Schemas contain too many optional parameters ({optional} > 24).")
        need(unions <= 16, f"Schemas contain too many parameters with union types ({unions} > 16).")


def _tool_choice(body: Json, refuses: Limits) -> None:
    if (choice := body.get("tool_choice")) is None:
        return
    need(isinstance(choice, dict), "tool_choice: Input should be a valid dictionary")
    kind = choice["type"]
    need(kind in ("auto", "any", "tool", "none"), f"tool_choice: Input tag '{kind}' is not valid")
    if kind == "none":
        forbid(choice, ["disable_parallel_tool_use"], "tool_choice.none." + EXTRA)
    if kind not in ("any", "tool"):
        return
    need(body.get("tools"), f"tool_choice.{kind} may only be specified while providing tools")
    need(
        not refuses.forcing,
        'tool_choice: type "tool" and "any" are not supported for this model.',
    )
    need(
        (body.get("thinking") or {}).get("type") != "enabled",
        "Thinking may not be enabled when tool_choice forces tool use.",
    )
    if kind == "tool":
        names = [tool.get("name") for tool in body["tools"]]
        need(choice["name"] in names, f"Tool '{choice['name']}' not found in provided tools")


def _parameters(body: Json, refuses: Limits, version: str) -> None:
    need("max_tokens" in body, "max_tokens: Field required")
    need(body["max_tokens"] >= 0, "max_tokens: must not be negative")
    forbid(body, _FOREIGN, EXTRA)
    sampling = ("temperature", "top_p", "top_k")
    if version >= _NO_SAMPLING_SINCE:
        forbid(body, sampling, EXTRA)
    if refuses.sampling:
        forbid(body, sampling, "`{}` is deprecated for this model.")
    need(
        not (refuses.temperature_with_top_p and "temperature" in body and "top_p" in body),
        "`temperature` and `top_p` cannot both be specified for this model.",
    )
    if output := (body.get("output_config") or {}).get("format"):
        schemas.check_anthropic_strict(output["schema"], "output_config.format.schema")


def _thinking(body: Json, refuses: Limits) -> None:
    thinking = body.get("thinking") or {}
    kind = thinking.get("type")
    need(
        not {"enabled": refuses.budget, "disabled": refuses.disabled_thinking}.get(kind or ""),
        f'"thinking.type.{kind}" is not supported for this model. Use "thinking.type.adaptive" '
        'and "output_config.effort" to control thinking behavior.',
    )
    if kind == "enabled":
        budget = thinking["budget_tokens"]
        need(budget >= 1024, "thinking.enabled.budget_tokens: Input should be at least 1024")
        need(budget < body["max_tokens"], "`max_tokens` must be greater than `budget_tokens`.")
    if kind != "adaptive":
        forbid(thinking, ["block_binding"], f"thinking.{kind}." + EXTRA)


def _cache(body: Json) -> None:
    tools = body.get("tools") or []
    content = [block for message in body["messages"] for block in blocks(message["content"])]
    results = [block for block in content if block["type"] == "tool_result"]
    inner = [part for block in results for part in blocks(block.get("content"))]
    places = [body, *tools, *blocks(body.get("system")), *content, *inner]
    marked = [place for place in places if place.get("cache_control")]
    need(
        len(marked) <= 4,
        f"A maximum of 4 blocks with cache_control may be provided. Found {len(marked)}.",
    )
    for place in marked:
        need(not place.get("defer_loading"), "A deferred tool cannot have cache_control set.")
        need(
            place.get("type") not in ("thinking", "redacted_thinking"),
            "thinking.cache_control: Extra inputs are not permitted",
        )
