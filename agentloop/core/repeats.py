"""Notices a stuck model: one that repeats its last write, or goes round a cycle of turns."""

import hashlib
from collections.abc import Container, Sequence
from dataclasses import replace

from agentloop.core.effects import Plan
from agentloop.data.jsontext import dumps
from agentloop.data.messages import ToolResult

TOLD_AT, STOPPED_AT, LONGEST_CYCLE = 3, 5, 4
ALREADY_DONE = (
    "Not run again: this exact call has just succeeded, so it is done. If you do mean it to "
    "happen once more, call it again and it will run."
)
GOING_ROUND = (
    "[You have now made the same calls {count} times, with the same results. Do something "
    "different, or answer with what you have.]"
)


def as_stored(plan: Plan, unknown_writes: Container[str]) -> Plan:
    """A write that format 1 stored as unknown goes on under the signature that it had there."""
    old = plan.format_1_signature
    return replace(plan, signature=old) if old and old in unknown_writes else plan


def digest(turn: Sequence[tuple[Plan, ToolResult]]) -> str:
    """A turn's calls and results. It begins with `w` for a write, `r` for reads, `-` if exempt."""
    counted = [(plan, result) for plan, result in turn if not plan.repeatable]
    writes = any(result.signature if plan.nested else plan.signature for plan, result in counted)
    said = [(p.call.name, p.signature or p.call.arguments, r.outcome, r.content) for p, r in turn]
    kind = "w" if writes else "r" if counted else "-"
    return kind + hashlib.sha256(dumps(said)).hexdigest()[:15]


def cycle(digests: Sequence[str]) -> tuple[int, bool]:
    """How many times in a row the latest turns have come, and whether they hold a write."""
    found = 1, False
    for length in range(1, min(LONGEST_CYCLE, len(digests) // TOLD_AT) + 1):
        last, count = digests[-length:], 1
        while digests[-length * (count + 1) : -length * count] == last:
            count += 1
        if count > 1 and any(each[0] != "-" for each in last):
            found = max(found, (count, any(each[0] == "w" for each in last)))
    return found
