"""What differs between servers and between models, as one table."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True, slots=True)
class Quirks:
    """How to address one model on one server. The defaults are safe for a stranger."""

    provider: str = "openai"
    """Who bills the call, as genai-prices names them."""
    window: int | None = None
    max_tokens: int = 8_192
    """The limit on a reply, on the wire that demands one."""
    max_tokens_field: str = "max_tokens"

    call_id: str = r"[a-zA-Z0-9_-]{1,40}"
    own_call_id: str = "[!-~]+"
    """Which of the ids that the server gave out go back as they are, whatever `call_id` says."""
    tool_name_length: int = 64
    max_tools: int | None = 128
    any_order: bool = False
    """System messages may stand anywhere, and any role may come first or last."""
    alternates: bool = False
    """No role may come twice in a row, as many chat templates insist."""
    user_after_tool: bool = True
    blank_content: tuple[str | None, ...] = ("", "absent", None)
    """The `content` of a Chat message that has only calls, and what to try if it is refused."""
    result_media: bool = False
    declares_used_tools: bool = False
    """A history with calls is refused unless the request has tools."""
    documents: Literal["file", "document_url"] = "file"

    forcing: bool = True
    strict: bool = True
    output_schema: Literal["always", "without_tools", "never"] = "without_tools"
    """Many servers enforce a schema with a grammar, which leaves no way to write a call."""
    stream_usage: bool = True
    caching: bool = False
    cache_field: bool = False
    """A top-level `cache_control` is taken. Without it, the last block is marked."""
    openai_cache: Literal["", "prefix", "breakpoint"] = ""
    """OpenAI's cache serves any prefix, or from GPT-5.6 only one that ends at a breakpoint."""
    cache_key: bool = False
    """A `prompt_cache_key` is taken."""

    efforts: tuple[str, ...] = EFFORTS
    reasons_by_default: bool = False
    temperature: Literal["always", "unless_reasoning", "never"] = "always"
    chat_tools_while_reasoning: bool = True
    thinking: Literal["adaptive", "budget"] = "budget"
    thinking_off: str = "disabled"
    binds_reasoning: bool = False
    """Reasoning is refused once anything before it has changed."""
    calls_need: Literal["", "reasoning_content", "thought_signature"] = ""
    """A field without which calls are refused, even those of another model."""

    def effort(self, wanted: str | None) -> str | None:
        """The nearest reasoning effort that the model takes."""
        if wanted not in EFFORTS:
            return wanted
        rank = EFFORTS.index(wanted)
        return min(self.efforts, key=lambda e: abs(EFFORTS.index(e) - rank), default=None)


def _row(subject: str, pattern: str, **changes: Any) -> tuple[str, str, dict[str, Any]]:
    return subject, pattern, changes


_NO_TEMPLATE: dict[str, Any] = {"alternates": False, "blank_content": ("absent", None, "")}
"""For the models that only their makers serve."""
_OPENAI = {**_NO_TEMPLATE, "max_tokens_field": "max_completion_tokens", "output_schema": "always"}
_OPENAI["own_call_id"] = ""
_MISTRAL: dict[str, Any] = {"call_id": "[a-zA-Z0-9]{9}", "own_call_id": ""}
_ALWAYS_REASONS = r"gpt-6(-astra|-rosalind|\.1-sol|\.[23])"
_HOSTS = {
    "azure": "resource.openai.azure.com",
    "gemini": "generativelanguage.googleapis.com",
    "mistral": "api.mistral.ai",
    "vertex": "aiplatform.googleapis.com",
}
"""The usual hosts of the named providers whose rows their prefix alone would not match."""

# Later rows win. Through LiteLLM, the host is LiteLLM's name for the provider.
_TABLE = (
    _row("wire", "^openai-chat$", call_id=r"[!-~]{1,40}"),
    _row("wire", "^(openai-chat|litellm)$", alternates=True),
    _row("wire", "^openai$", call_id=r"[!-~]{1,64}", any_order=True, result_media=True),
    _row(
        "wire",
        "^anthropic$",
        provider="anthropic",
        call_id=r"[a-zA-Z0-9_-]{1,64}",
        tool_name_length=128,
        max_tools=None,
        result_media=True,
        declares_used_tools=True,
        caching=True,
        cache_field=True,
        binds_reasoning=True,
    ),
    # OpenAI's models
    _row("model", r"(^|/)(gpt-\d|o\d)", openai_cache="prefix", **_OPENAI),
    _row("wire:model", r"^openai(-chat)?:(.*/)?gpt-(5\.[6-9]|[6-9])", openai_cache="breakpoint"),
    _row("model", r"(^|/)gpt-[34]", efforts=()),
    _row("model", r"(^|/)gpt-4(o|-turbo)", window=128_000),
    _row("model", r"(^|/)gpt-4\.1", window=1_047_576),
    _row("model", r"(^|/)(gpt-[5-9]|o\d)", temperature="unless_reasoning"),
    _row("model", r"(^|/)o\d", window=200_000, reasons_by_default=True, efforts=EFFORTS[2:5]),
    _row("model", r"(^|/)gpt-5", window=272_000),
    _row("model", r"(^|/)gpt-5($|-)", reasons_by_default=True, efforts=EFFORTS[1:5]),
    _row("model", r"(^|/)gpt-(5\.[1-9]|6)", efforts=("none", *EFFORTS[2:6])),
    _row("model", r"(^|/)gpt-(5\.[4-6](?!-(mini|nano|cyber))|6)", window=922_000),
    _row("model", r"(^|/)gpt-5.*-chat", window=128_000),
    _row("model", r"(^|/)gpt-(5\.[56]|6)", reasons_by_default=True),
    _row("model", r"^gpt-(5\.[4-6]|6)", chat_tools_while_reasoning=False),
    _row("model", r"(^|/)gpt-5\.1(?!-codex-max)", efforts=("none", *EFFORTS[2:5])),
    _row("model", r"(^|/)gpt-5-pro", efforts=("high",)),
    _row("model", r"(^|/)gpt-5\.\d-pro", reasons_by_default=True, efforts=EFFORTS[3:6]),
    _row("model", f"(^|/){_ALWAYS_REASONS}", efforts=EFFORTS[2:6]),
    _row("wire:model", "^openai:(.*/)?gpt-6", efforts=("none", *EFFORTS[2:])),
    _row("wire:model", f"^openai:(.*/)?{_ALWAYS_REASONS}", efforts=EFFORTS[2:]),
    # Anthropic's models
    _row(
        "model",
        "claude",
        window=200_000,
        max_tokens=32_000,
        output_schema="always",
        efforts=("none", *EFFORTS[2:]),
        thinking="adaptive",
        declares_used_tools=True,
        caching=True,
        binds_reasoning=True,
        own_call_id="",
        **_NO_TEMPLATE,
    ),
    _row("model", r"claude-(3|4|[a-z]+-4($|[-.@]([015]|2025)))", thinking="budget"),
    _row("model", "claude-3", max_tokens=4_096, output_schema="never"),
    _row("model", r"claude-([a-z]+-(4[-.][6-9]|5)|mythos)", window=1_000_000),
    _row("model", r"claude-[a-z]+-4[-.]6", efforts=("none", "low", "medium", "high", "max")),
    _row("model", r"claude-((opus|sonnet)-5[-.][56]|(fable|mythos)-5[-.][12]\b)", forcing=False),
    _row("model", r"claude-(fable|mythos|opus-5[-.][5-9]|sonnet-5[-.][6-9])", efforts=EFFORTS[2:]),
    _row("model", r"claude-([a-z]+-(4[-.][7-9]|[5-9])|mythos)", temperature="never"),
    _row("model", r"claude-sonnet-5[-.]5", thinking_off="between_tools"),
    # Other models
    _row("model", "gemini-[2-9]", window=1_000_000, efforts=EFFORTS[1:5], **_NO_TEMPLATE),
    _row("model", r"gemini-2\.0", efforts=()),
    _row("model", r"gemini-2\.5-flash", efforts=EFFORTS[:5]),
    _row("model", r"gemini-(3(\.\d)?-pro|3\.[7-9]|[4-9])", efforts=EFFORTS[2:5]),
    _row("model", "gemini-4-(hydrogen|helium|neon)", efforts=EFFORTS[2:6]),
    _row("model", "(mi[sx]|codes|devs|magis|minis|pix)tral", user_after_tool=False, **_MISTRAL),
    # Servers
    _row("host", r"(^|\.)api\.openai\.com$", any_order=True, cache_key=True, **_OPENAI),
    _row("host", r"\.azure\.com$|^azure$", provider="azure"),
    _row("host", r"\.openai\.azure\.com$", any_order=True, cache_key=True, **_OPENAI),
    _row("host", r"^anthropic$", provider="anthropic"),
    _row("host", r"^bedrock", provider="aws", declares_used_tools=True, cache_field=False),
    _row("host", r"\.googleapis\.com$|^gemini$|^vertex_ai$", provider="google", cache_field=False),
    _row("host", r"^generativelanguage\.googleapis\.com$", calls_need="thought_signature"),
    _row("host", r"\bgroq\b", provider="groq"),
    _row("host", r"\bcerebras\b", provider="cerebras"),
    _row("host", r"\bopenrouter\b", provider="openrouter"),
    _row("host", r"\btogether", provider="together"),
    _row("host", r"\bfireworks", provider="fireworks"),
    _row("host", r"\bmoonshot\b", provider="moonshotai", blank_content=("absent", None, "")),
    _row("host", r"^api\.x\.ai$|^xai$", provider="x-ai"),
    _row("host", r"^api\.z\.ai$|^zai$", provider="zai"),
    _row("host", r"\bmistral\b", provider="mistral", **_MISTRAL),
    _row("host", r"^api\.mistral\.ai$", stream_usage=False, documents="document_url"),
    _row(
        "host",
        r"\bdeepseek\b",
        provider="deepseek",
        window=128_000,
        output_schema="never",
        calls_need="reasoning_content",
    ),
    _row("model", "deepseek-(v[4-9]|flash|pro)", window=1_000_000),
    _row("host", r"^ollama|:11434$", strict=False),
    _row("wire", "^litellm$", max_tokens_field="max_tokens", blank_content=("absent", "")),
    # LiteLLM reports a refused id as an overflow, so only Kimi's form is risked.
    _row("wire", "^litellm$", own_call_id=r"functions\..+:\d+"),
)


@dataclass(frozen=True, slots=True)
class Target:
    """The model that a request is written for."""

    wire: str
    model: str
    endpoint: str
    quirks: Quirks
    prefix: str
    """The part of the model's name before the colon, which picks its raw settings."""
    refused: frozenset[tuple[str, bytes]] = frozenset()
    """Optional fields, each with the JSON value at which the server refused it."""
    exact: bool = False
    """What cannot be expressed is an error, where a run would tell the model and go on."""


@lru_cache(maxsize=1024)
def target_for(wire: str, model: str, endpoint: str, prefix: str = "") -> Target:
    """Look a model up in the table. A named provider's `prefix` stands for its host."""
    prefix = "" if prefix == wire else prefix
    host = _HOSTS.get(prefix, prefix) or endpoint
    subjects = {"wire": wire, "model": model.lower(), "host": host}
    subjects["wire:model"] = f"{wire}:{model.lower()}"
    found: dict[str, Any] = {"provider": host} if prefix or wire == "litellm" else {}
    for subject, pattern, changes in _TABLE:
        if re.search(pattern, subjects[subject]):
            found.update(changes)
    return Target(wire, model, endpoint, Quirks(**found), prefix or wire)
