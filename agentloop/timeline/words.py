"""Says a timeline's times, waits and costs in a few words."""

import time

from agentloop.data.events import Wait
from agentloop.data.jsontext import dumps
from agentloop.data.usage import Usage
from agentloop.timeline.rows import Row, Timeline

_UNITS = (("days", 86_400), ("h", 3_600), ("min", 60), ("s", 1))
_CAUSES = {
    "call": "{on}",
    "approval": "approval",
    "answer": "its answer",
    "key": "another run's key",
    "pool": "the pool {on}",
    "max_concurrency": "a free slot",
    "unknown_outcome": "a timed-out write",
}


def duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def bounded(text: str, limit: int) -> str:
    """The first `limit` characters, and how many more there are."""
    if len(text) <= limit:
        return text
    return f"{text[:limit]}... ({count(len(text) - limit, 'more character')})"


def spending(usage: Usage) -> str:
    """Tokens, and dollars where the price is known."""
    about = "about " if usage.estimated else ""
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    tokens = f"{about}{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out"
    return tokens if usage.cost is None else f"{tokens}, ${usage.cost:.4f}"


def took(row: Row) -> str:
    """How long a row ran. Nothing, for one that did not."""
    ran = row.kind in ("model", "gap") or row.attempts
    return duration(row.end - row.start) if ran else ""


def note(row: Row) -> str:
    """What a row's bar cannot show: its outcome, why it waited, and what it cost."""
    needs = "needs an answer" if row.external else "needs approval"
    outcome = {"ok": "", "pending": needs, "unknown": "outcome unknown"}
    notes = [
        outcome.get(row.outcome, row.outcome) if row.kind != "message" else "",
        f"edited from {bounded(dumps(row.proposed.arguments).decode(), 300)}"
        if row.proposed
        else "",
        _waited(row.waits),
        count(row.attempts, "attempt") if row.attempts > 1 else "",
        "cut for the model" if row.cut else "",
        spending(row.usage) if row.usage else "",
    ]
    return "; ".join(filter(None, notes))


def origin(timeline: Timeline) -> str:
    """When a session began, and on which models."""
    began = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(timeline.started))
    return ", ".join([began, *timeline.models])


def totals(timeline: Timeline) -> dict[str, str]:
    """The figures of a whole session, by name."""
    usage, kinds = timeline.usage, [row.kind for row in timeline.rows]
    about = "about " if usage.estimated else ""
    return {
        "status": timeline.status,
        "working time": duration(timeline.scale.working),
        "model calls": f"{kinds.count('model'):,}",
        "tool calls": f"{kinds.count('tool'):,}",
        "tokens": f"{about}{usage.input_tokens:,} in, {usage.output_tokens:,} out",
        "cost": "unknown" if usage.cost is None else f"${usage.cost:.4f}",
    }


def _waited(waits: list[Wait]) -> str:
    seconds: dict[str, float] = {}
    for wait in waits:
        cause = _CAUSES[wait.cause].format(on=wait.on).strip()
        seconds[cause] = seconds.get(cause, 0.0) + wait.seconds
    causes = [f"{duration(spent)} for {cause}" for cause, spent in seconds.items()]
    return f"waited {', '.join(causes)}" if causes else ""
