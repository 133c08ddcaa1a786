"""Reads calls in the formats that open models' chat templates teach them.

The formats differ in their tags and share one shape: tags, then either a JSON object that holds
the name and the arguments, or a name followed by JSON, Python arguments or XML parameters.
"""

import re
from contextlib import suppress
from typing import Any

from agentloop.data.messages import Json, ToolCall
from agentloop.models.text.calls import Malformed, Tools
from agentloop.models.text.literals import read_value, read_value_at

TAGS = (
    "<tool_call>",  # Hermes, Qwen, SmolLM, GLM, Granite 4
    "<function=",  # Qwen's XML, Llama
    "<|python_tag|>",  # Llama
    "<|python_start|>",
    "[TOOL_CALLS]",  # Mistral
    "<|tool_call",  # Granite 3, Kimi
    "<｜tool▁call",  # DeepSeek
    "<｜DSML｜",
    "<|start|>assistant",  # gpt-oss
    "<|channel|>commentary",
    "<|channel|>analysis to=",
    "commentary to=functions.",  # the same, from a server that hides special tokens
    "to=functions.",
)
"""How a block of calls begins, where the server left its tags in."""

_OPENERS = re.compile(
    r"(?:\s|<tool_call>|<\|(?:python_tag|python_start|tool_call|tool_call\w*_(?:begin|start))\|>"
    r"|\[TOOL_CALLS\]|<｜tool▁calls?▁begin｜>|<｜DSML｜\w+_calls>|<\|start\|>assistant"
    r"|(?:<\|channel\|>)?(?:commentary|analysis)(?= to=)|```(?:json)?)*+"
)
_CLOSERS = re.compile(
    r"(?:\s*+(?:</(?:tool_call|function|｜DSML｜\w+)>|(?:```\s*+)?<｜tool▁calls?▁end｜>"
    r"|```\s*+</tool_call>|<\|(?:tool_call\w*_end|python_end|call|eom_id|eot_id|im_end)\|>))*+"
)
_NAME = re.compile(
    r'(?:<function=|<｜DSML｜invoke name="|function<｜tool▁sep｜>|to=)?(?:functions\.)?'
    r'([\w.-]{1,128}+)(?::\d+)?(?:"?>)?'
    r"(?:\s|<｜tool▁sep｜>|<\|(?:tool_call_argument_begin|constrain|message)\|>|<\|channel\|>\w+"
    r"|\[CALL_ID\]\w+|\[ARGS\]|```|json)*+"
)
_PARAMETER = re.compile(
    r"\s*+(?:<parameter=(?P<qwen>[^<>\n]++)>|<arg_key>(?P<glm>[^<>\n]++)</arg_key>\s*+<arg_value>"
    r'|<｜DSML｜parameter name="(?P<deepseek>[^"\n]++)"(?: string="\w+")?>)'
)
_PARAMETER_END = re.compile(
    r"</(?:parameter|arg_value|｜DSML｜parameter)>"
    r"(?=\s*+(?:<parameter=|<arg_key>|</?｜DSML｜|</function>|</tool_call>|\Z))"
)
_END_OF_PARAMETERS = re.compile(r"\s*+</(?:function|tool_call|｜DSML｜invoke)>")
_PYTHON_CALL = re.compile(r"[\[,]\s*+([\w.-]{1,128}+)(?=\()")
_SEPARATOR = re.compile(r"[\s;,]*+")
_SPACE = re.compile(r"\s*+")


def read_calls(text: str, at: int, tools: Tools) -> tuple[list[ToolCall], int]:
    """The calls that stand one after another from `at`, and where they end. Or `Malformed`."""
    calls: list[ToolCall] = []
    while True:
        try:
            found, end = _read_one(text, _skip(_OPENERS, text, at), tools)
        except ValueError as error:
            raise Malformed(
                f"A tool call in your reply cannot be read: {str(error).rstrip('.')}."
            ) from None
        calls += found
        end = _skip(_CLOSERS, text, end)
        at = _skip(_SEPARATOR, text, end)
        name = _NAME.match(text, at)
        named = name and tools.resolve(name[1]) and text.startswith("{", name.end())
        if not (named or text.startswith((*TAGS, "{", "[{"), at)):
            return calls, end


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    return match.end() if (match := pattern.match(text, at)) else at


def _read_one(text: str, at: int, tools: Tools) -> tuple[list[ToolCall], int]:
    if text.startswith("[", at) and _PYTHON_CALL.match(text, at):
        return _read_python(text, at, tools)
    if text.startswith(("{", "["), at):
        value, at = read_value_at(text, at)
        objects = value if isinstance(value, list) and value else [value]
        return [tools.from_object(item) for item in objects], at
    if not (name := _NAME.match(text, at)):
        raise ValueError("it names no tool.")
    if text.startswith("{", name.end()):
        arguments, at = read_value_at(text, name.end())
    else:
        arguments, at = _read_parameters(text, name.end(), name[1], tools)
    return [tools.from_value(name[1], arguments)], at


def _read_python(text: str, at: int, tools: Tools) -> tuple[list[ToolCall], int]:
    """Llama's `[first(a=1), second()]`."""
    calls = []
    while name := _PYTHON_CALL.match(text, at):
        _, end = read_value_at(text, name.end(), call=True)
        calls.append(tools.from_arguments(name[1], text[name.end() + 1 : end - 1].strip()))
        at = _skip(_SPACE, text, end)
    if not text.startswith("]", at):
        raise ValueError("its list is not closed.")
    return calls, at + 1


def _read_parameters(text: str, at: int, name: str, tools: Tools) -> tuple[Json, int]:
    arguments: Json = {}
    while opened := _PARAMETER.match(text, at):
        key = opened[opened.lastgroup or 0].strip()
        closed = _PARAMETER_END.search(text, opened.end())
        value = text[opened.end() : closed.start()] if closed else ""
        if not closed or key in arguments or "<parameter=" in value or "<arg_key>" in value:
            raise ValueError(f"the parameter {key[:128]} must be given once, and be closed.")
        if opened["qwen"]:  # which puts a value on lines of its own
            value = re.sub(r"\A\r?\n|\r?\n\Z", "", value)
        types = tools.types(name, key)
        arguments[key] = value if 'string="true"' in opened[0] else _typed(value, types)
        at = closed.end()
    if not _END_OF_PARAMETERS.match(text, at):
        raise ValueError("its arguments are missing, or it is not closed.")
    return arguments, at


def _typed(value: str, types: set[str]) -> Any:
    """XML has only text, so the schema says whether `10` is a number."""
    if "string" not in types or ("null" in types and value in ("null", "None")):
        with suppress(ValueError):
            return read_value(value)
    return value
