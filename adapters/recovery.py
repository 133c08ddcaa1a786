"""Reads a refusal for what to leave out of the request, so that the next one is accepted."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agentloop.adapters.quirks import Target
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json

_PRIVATE_DATA = (
    r"encrypted.content|bound to a different conversation|signature|Items are not persisted"
    r"|thinking\W+ blocks?|without its required|Item with id .* not found|reasoning_content"
    r"|server_tool_use|Expected an ID that begins|messages.*\breasoning\b.*unsupported"
    r"|No tool output found|container.{0,80}(expired|not found)|\bannotations\b"
)
_UNSUPPORTED = (
    r"unsupported|(not|n't) (be )?(support|permit|allow|enabled|available)|unknown|unrecogni[sz]ed"
    r"|unexpected|extra_forbidden|deprecated|invalid schema|no longer|unavailable"
)
_GRAMMAR_LIMIT = r"Schemas? (contains? too many|is too complex)|grammar is too large|\bregex"
_ROLE_ORDER = r"alternat(e|ing)|Unexpected role|consecutive .*messages"
_CALL_ID = r"tool_calls\W+\d+\W+id\b|call.id\b|tool_use\W+id\b"
_ONLY_STRINGS = r"\bstr(ing)?\b"
"""A cache mark turns a message's text into a list of blocks, which some gateways do not take."""
_BREAKPOINT = r"prompt_cache_breakpoint|\binstructions\b|\bdeveloper\b|(input|messages)\W+0\b"
"""A breakpoint turns the instructions into a first message, which may be what is named."""
_BLANK = r"missing|required|null|none|empty|blank|string|at least|length"
_OPTIONAL = (
    "tool_choice.disable_parallel_tool_use",
    "parallel_tool_calls",
    "stream_options",
    "temperature",
    "stop_sequences",
    "stop",
    "response_format",
    "text.format",
    "output_config.format",
    "output_config.effort",
    "output_config",
    "reasoning_effort",
    "reasoning",
    "thinking",
    "store",
)


def refuses_private_data(said: str) -> bool:
    """Whether the provider cannot use reasoning or blocks that were sent back to it."""
    return bool(re.search(_PRIVATE_DATA, said, re.I))


def without_refused(target: Target, fields: Json, said: str) -> Iterator[tuple[Target, str]]:
    """Each way that this refusal may show the target to be, with the name of what it refused."""
    yield from _without_field(target, fields, said)
    quirks, changes = target.quirks, {}
    if re.search(_ROLE_ORDER, said, re.I):
        changes["the order of the roles"] = replace(
            quirks, alternates=True, any_order=False, user_after_tool=False
        )
    if re.search(_CALL_ID, said, re.I):
        changes["its own call ids"] = replace(quirks, own_call_id="")
    if re.search(r"\bcontent\b", said, re.I) and re.search(_BLANK, said, re.I):
        others = quirks.blank_content[1:] or quirks.blank_content
        changes["the blank content beside calls"] = replace(quirks, blank_content=others)
    if quirks.openai_cache == "breakpoint" and re.search(
        f"{_BREAKPOINT}|{_ONLY_STRINGS}", said, re.I
    ):
        changes["the cache breakpoint"] = replace(quirks, openai_cache="prefix")
    if quirks.caching and target.wire == "openai-chat" and re.search(_ONLY_STRINGS, said, re.I):
        changes["the cache marks"] = replace(quirks, caching=False)
    for what, changed in changes.items():
        yield replace(target, quirks=changed), what


def _without_field(target: Target, fields: Json, said: str) -> Iterator[tuple[Target, str]]:
    if re.search(_GRAMMAR_LIMIT, said):  # Anthropic does not say which schema, or name a field
        said += " strict format response_format"
    elif not re.search(_UNSUPPORTED + "|too (many|complex)", said, re.I):
        return

    def names(word: str) -> bool:
        return bool(re.search(rf"(?<![\w-]){word}(?![\w-])", said))

    quirks = target.quirks
    other = "max_tokens" if "completion" in quirks.max_tokens_field else "max_completion_tokens"
    # A server that only refused the number may ignore the newer field, which would lift the limit.
    renamed = target.wire == "openai-chat" and (other == "max_tokens" or names(other))
    lessons: tuple[tuple[str, bool, str, Any], ...] = (
        ("Function tools with reasoning_effort", True, "chat_tools_while_reasoning", False),
        (quirks.max_tokens_field, renamed, "max_tokens_field", other),
        ("tool_choice", not names("disable_parallel_tool_use"), "forcing", False),
        ("cache_control", True, "cache_field", False),
        ("cache_control", True, "caching", False),
        ("prompt_cache_key", True, "cache_key", False),
        ("strict", True, "strict", False),
    )
    for word, applies, quirk, value in lessons:
        if applies and names(word) and getattr(quirks, quirk) != value:
            yield replace(target, quirks=replace(quirks, **{quirk: value})), word
    for path in _OPTIONAL:
        value = fields
        for step in path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        # A gateway passes `stop` on under the name that its provider has for it.
        if value is not None and names("stop(_sequences)?" if step == "stop" else step):
            yield replace(target, refused=target.refused | {(path, dumps(value))}), path
