"""Reads from a reply's usage object what was used, and on what terms it is billed."""

from typing import Any

from agentloop.data.messages import Json
from agentloop.data.usage import Usage

_CONVERSATION_PASSES = ("message", "fallback_message")


def count(counts: Any, *path: str) -> int:
    """A count from a usage object, or 0 where there is none."""
    for name in path:
        counts = counts.get(name) if isinstance(counts, dict) else None
    return int(counts) if isinstance(counts, int | float) and 0 < counts < 1e12 else 0


def _label(value: Any) -> str:
    return value if isinstance(value, str) and value.isascii() else ""


def openai_usage(counts: Json, reads: str, writes: str, tier: Any, server_tools: bool) -> Usage:
    """Usage from counts whose names begin with `reads` and `writes`.

    `server_tools` is whether the reply shows that the provider ran tools of its own.
    """
    if counts.get("iterations"):  # Claude's, passed on by a gateway
        return anthropic_usage(counts, server_tools)
    taken, details = count(counts, f"{reads}_tokens"), counts.get(f"{reads}_tokens_details")
    written = count(counts, f"{writes}_tokens")
    # Gemini counts reasoning in the total alone.
    unlisted = max(count(counts, "total_tokens") - taken - written, 0) if taken else 0
    served = counts.get("server_tool_use") or counts.get("server_tool_use_details")
    searches = count(served, "web_search_requests") or count(details, "web_search_requests")
    return Usage(
        taken,
        written + unlisted,
        count(details, "cached_tokens") or count(counts, "prompt_cache_hit_tokens"),
        count(details, "cache_write_tokens") or count(counts, "cache_creation_input_tokens"),
        count(counts, f"{writes}_tokens_details", "reasoning_tokens") or unlisted,
        cache_write_1h_tokens=count(
            details, "cache_creation_token_details", "ephemeral_1h_input_tokens"
        ),
        web_searches=searches,
        service_tier=_label(tier or counts.get("service_tier")),
        speed=_label(counts.get("speed")),
        summed=server_tools or bool(searches),
    )


def anthropic_usage(counts: Json, server_tools: bool) -> Usage:
    """Usage with a call for each of Claude's passes, the last over the conversation at the end."""
    searches = count(counts, "server_tool_use", "web_search_requests")
    # The totals leave out the passes of a compaction or an advisor, which are billed too.
    passes = sorted(
        counts.get("iterations") or [counts], key=lambda p: p.get("type") in _CONVERSATION_PASSES
    )
    if passes[-1] is counts:
        fetches = count(counts, "server_tool_use", "web_fetch_requests")
        summed = bool(server_tools or searches or fetches)
    else:
        summed = passes[-1].get("type") not in _CONVERSATION_PASSES
    thought = count(counts, "output_tokens_details", "thinking_tokens")
    last = _pass(
        passes.pop(), counts, reasoning_tokens=thought, web_searches=searches, summed=summed
    )
    return Usage.total([*(_pass(each, counts) for each in passes), last]) if passes else last


def _pass(counts: Json, totals: Json, **more: Any) -> Usage:
    read = count(counts, "cache_read_input_tokens")
    written = count(counts, "cache_creation_input_tokens")
    return Usage(
        count(counts, "input_tokens") + read + written,
        count(counts, "output_tokens"),
        read,
        written,
        model=_label(counts.get("model")),
        cache_write_1h_tokens=count(counts, "cache_creation", "ephemeral_1h_input_tokens"),
        service_tier=_label(totals.get("service_tier")),
        speed=_label(totals.get("speed")),
        **more,
    )
