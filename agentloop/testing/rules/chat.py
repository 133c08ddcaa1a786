"""What OpenAI's Chat Completions refuses."""

import re

from agentloop.data.messages import Json
from agentloop.testing.received import blocks
from agentloop.testing.rules import openai
from agentloop.testing.rules.refused import forbid, need

_PARTS = {
    "system": {"text"},
    "developer": {"text"},
    "user": {"text", "image_url", "input_audio", "file"},
    "assistant": {"text", "refusal"},
    "tool": {"text"},
    "function": {"text"},
}
_FOREIGN = ("system", "input", "instructions", "max_output_tokens", "stop_sequences")


def check(body: Json) -> None:
    """Raise `Refused` at the first rule that the request breaks."""
    need(body["messages"], "Invalid 'messages': empty array.")
    for index, message in enumerate(body["messages"]):
        _message(message, f"messages[{index}]", bool(re.match(r"(gpt-|o)\d", body["model"])))
    _pairing(body["messages"])
    _tools(body)
    _parameters(body)


def _message(message: Json, where: str, from_openai: bool) -> None:
    role, calls = message["role"], message.get("tool_calls")
    need(role in _PARTS, f"Invalid value for '{where}.role': '{role}'.")
    need(calls != [], f"Invalid '{where}.tool_calls': empty array.")
    need(message.get("content") != [], f"Invalid '{where}.content': empty array.")
    speaks = calls or any(message.get(key) for key in ("function_call", "refusal", "audio"))
    need(
        message.get("content") is not None or (role == "assistant" and speaks),
        f"Invalid value for '{where}.content': expected a string, got null.",
    )
    forbid(message, ["is_error"], f"Unknown parameter: '{where}.{{}}'.")
    for part in blocks(message.get("content")):
        kind = part["type"]
        need(kind in _PARTS[role], f"Invalid '{where}': a {role} message cannot hold '{kind}'.")
        need(kind in part, f"Missing required parameter: '{where}.content.{kind}'.")
    for index, call in enumerate(calls or []):
        at = f"{where}.tool_calls[{index}]"
        if from_openai or not re.fullmatch(r"functions\..+:\d+", call["id"]):  # as Kimi's are
            openai.check_call_id(call["id"], 40, f"{at}.id")
        if call["type"] == "function":
            openai.check_name(call["function"]["name"], f"{at}.function.name")
            need(
                isinstance(call["function"]["arguments"], str),
                f"Invalid type for '{at}.function.arguments': expected a string.",
            )


def _pairing(messages: list[Json]) -> None:
    waiting: list[str] = []
    for index, message in enumerate([*messages, {"role": "end"}]):
        if message["role"] == "tool":
            need(
                message["tool_call_id"] in waiting,
                f"Invalid parameter 'messages[{index}]': messages with role 'tool' must be a "
                "response to a preceeding message with 'tool_calls'.",
            )
            waiting.remove(message["tool_call_id"])
            continue
        need(
            not waiting,
            "An assistant message with 'tool_calls' must be followed by tool messages responding "
            f"to each 'tool_call_id'. These did not have response messages: {', '.join(waiting)}",
        )
        waiting = [call["id"] for call in message.get("tool_calls") or []]
        need(len(set(waiting)) == len(waiting), f"Duplicate tool call id in 'messages[{index}]'.")


def _tools(body: Json) -> None:
    tools, choice = body.get("tools"), body.get("tool_choice")
    need(tools != [], "Invalid 'tools': empty array.")
    need(len(tools or []) <= 128, "Invalid 'tools': array too long. The maximum length is 128.")
    names = []
    for index, tool in enumerate(tools or []):
        need(tool["type"] in ("function", "custom"), f"Invalid value for 'tools[{index}].type'.")
        if tool["type"] == "function":
            openai.check_function(tool["function"], f"tools[{index}].function")
            names.append(tool["function"]["name"])
    for key in ("tool_choice", "parallel_tool_calls"):
        need(tools or body.get(key) is None, f"'{key}' is only allowed when 'tools' are specified.")
    if not isinstance(choice, dict):
        openai.check_choice(choice, None, names)
    elif choice["type"] == "function":
        openai.check_choice(None, choice["function"]["name"], names)
    else:
        need(choice["type"] in ("allowed_tools", "custom"), "Invalid value for 'tool_choice.type'.")


def _parameters(body: Json) -> None:
    model, effort = body["model"], body.get("reasoning_effort")
    version = openai.version(model)
    forbid(body, _FOREIGN, openai.UNKNOWN)
    need(
        not (body.get("tools") and version >= (5, 4) and openai.is_reasoning(model, effort)),
        f"Function tools with reasoning_effort are not supported for {model} in "
        "/v1/chat/completions. Please use /v1/responses instead.",
    )
    need(
        version < (5, 0) or body.get("max_tokens") is None,
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead.",
        code="unsupported_parameter",
    )
    if version >= (5, 6):
        for key in ("n", "stop"):
            openai.need_supported(body.get(key) is None, key)
        need(effort != "max", "Unsupported value: 'reasoning_effort' does not support 'max'.")
    need(
        body.get("stream") or body.get("stream_options") is None,
        "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
    )
    openai.check_sampling(body, effort)
    if (body.get("response_format") or {}).get("type") == "json_schema":
        openai.check_output(body["response_format"]["json_schema"], "response_format.json_schema")
