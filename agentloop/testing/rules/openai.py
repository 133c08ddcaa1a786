"""The rules that Chat Completions and Responses share: names, tools and models' parameters."""

import re

from agentloop.data.messages import Json
from agentloop.testing.rules.refused import need
from agentloop.testing.rules.schemas import check_openai

UNKNOWN = "Unknown parameter: '{}'."
_SAMPLING = {"temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}


def version(model: str) -> tuple[int, int]:
    """A reasoning model's version, with the o series as 5.0. Any other model is (0, 0)."""
    if re.match(r"o\d", model):
        return 5, 0
    found = re.match(r"gpt-([5-9])(?:\.(\d+))?", model)
    return (int(found[1]), int(found[2] or 0)) if found and "-chat" not in model else (0, 0)


def is_reasoning(model: str, effort: str | None) -> bool:
    """Whether the model reasons at this effort."""
    if effort is None:
        return version(model) == (5, 0) or version(model) >= (5, 5)
    return effort != "none" and version(model) >= (5, 0)


def check_sampling(body: Json, effort: str | None) -> None:
    """Check the parameters that depend on whether the model reasons."""
    model = body["model"]
    always_reasons = version(model) >= (6, 2) or model.startswith(("gpt-6-astra", "gpt-6.1-sol"))
    need(
        not (effort == "none" and always_reasons),
        f"Unsupported value: reasoning effort 'none' is not supported with the '{model}' model.",
        code="unsupported_value",
    )
    need(0 <= (body.get("temperature") or 0) <= 2, "Invalid 'temperature': expected 0 to 2.")
    if is_reasoning(model, effort):
        for key, default in {**_SAMPLING, "logprobs": False, "top_logprobs": 0}.items():
            need_supported(body.get(key) in (None, default), key)


def need_supported(condition: object, parameter: str) -> None:
    """Refuse a parameter by name unless the condition holds."""
    message = f"Unsupported parameter: '{parameter}' is not supported with this model."
    need(condition, message, code="unsupported_parameter")


def check_name(name: str, where: str) -> None:
    """Check the name of a function or of an output format."""
    need(
        re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name),
        f"Invalid '{where}': string does not match pattern '^[a-zA-Z0-9_-]{{1,64}}$'.",
        code="invalid_value",
    )


def check_call_id(call_id: str, limit: int, where: str) -> None:
    """Check the length of a call's id."""
    need(call_id, f"Invalid '{where}': empty string.")
    need(
        len(call_id) <= limit,
        f"Invalid '{where}': string too long. Expected a string with maximum length {limit}.",
        code="string_above_max_length",
    )


def check_function(function: Json, where: str) -> None:
    """Check a function's definition."""
    check_name(function["name"], f"{where}.name")
    schema = function.get("parameters") or {}
    check_openai(schema, function.get("strict"), f"function '{function['name']}'")


def check_output(output: Json, where: str) -> None:
    """Check a JSON Schema output format."""
    check_name(output["name"], f"{where}.name")
    if output.get("strict"):
        check_openai(output["schema"], True, f"response_format '{output['name']}'")


def check_choice(choice: str | None, forced: str | None, names: list[str]) -> None:
    """Check a tool choice that is a word, or that forces a function."""
    need(choice in (None, "none", "auto", "required"), f"Invalid 'tool_choice': '{choice}'.")
    need(forced in (None, *names), f"Invalid 'tool_choice': '{forced}' is not found in 'tools'.")
