"""What OpenAI's two wires share: function definitions, answer schemas and sampling rules."""

from typing import Any

from agentloop.adapters.quirks import Target
from agentloop.adapters.schemas import object_schema, strict_schema, with_items
from agentloop.adapters.wire import Options, present
from agentloop.data.errors import FormatError
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json
from agentloop.models.protocol import ToolSpec

MODES = (None, "auto", "none", "required")


def function(spec: ToolSpec, target: Target) -> Json:
    """A tool's definition, which is strict only if it asked to be and its schema allows."""
    schema = object_schema(spec.parameters)
    strict = strict_schema(schema, openai=True) if spec.strict and target.quirks.strict else None
    return present(
        name=spec.name,
        description=spec.description or None,
        parameters=strict or with_items(schema),
        strict=True if strict else None,
    )


def answer_format(options: Options, target: Target) -> Json | None:
    schema = options.output_schema
    if not schema:
        return None
    strict = target.quirks.strict and strict_schema(schema, openai=True, fill=not target.exact)
    if not strict and schema.get("type") != "object":
        return None
    return {"name": "answer", "schema": strict or with_items(schema), "strict": bool(strict)}


def temperature(options: Options, target: Target, effort: str | None) -> float | None:
    quirks = target.quirks
    reasons = effort != "none" if effort else quirks.reasons_by_default
    if quirks.temperature == "never" or (reasons and quirks.temperature == "unless_reasoning"):
        return None
    return options.request.settings.temperature


def parallel_switch(options: Options) -> bool | None:
    return False if options.has_tools and not options.request.parallel_tool_calls else None


def arguments_text(arguments: Any) -> str:
    """Arguments as JSON text, though some servers send the object itself."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return dumps(arguments).decode()


def reasoning_text(block: Json) -> str:
    """The text of a block of reasoning, in any of the forms that servers and frameworks give it."""
    names = ("thinking", "reasoning", "text", "summary")
    text = next(filter(None, map(block.get, names)), "")
    return text if isinstance(text, str) else "".join([piece.get("text") or "" for piece in text])


def read_tools(body: Json) -> tuple[tuple[ToolSpec, ...], str | None]:
    """A request's tools and its tool choice."""
    specs = []
    for tool in body.get("tools") or body.get("functions") or ():
        if (kind := tool.get("type", "function")) != "function":
            raise FormatError(f"The {kind!r} tool belongs to its provider. Remove it first.")
        tool = tool.get("function", tool)
        description, schema = tool.get("description") or "", tool.get("parameters") or {}
        specs.append(ToolSpec(tool["name"], description, schema, bool(tool.get("strict"))))
    choice = body.get("tool_choice") or body.get("function_call")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        names = [tool.get("function", tool)["name"] for tool in allowed["tools"]]
        return tuple(spec for spec in specs if spec.name in names), allowed["mode"]
    if isinstance(choice, dict):
        choice = choice.get("function", choice)["name"]
    return tuple(specs), "required" if choice == "any" else choice


def read_answer_format(answer: Json | None) -> Json | None:
    """The schema that a request asks its answer to fit. Any object will do in JSON mode."""
    if not answer or answer["type"] == "text":
        return None
    return answer.get("json_schema", answer).get("schema") or {"type": "object"}
