"""Gives every call an id and exactly one answer, in the harness's words if it got no other."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agentloop.core.log import Log
from agentloop.core.repeats import GOING_ROUND, TOLD_AT, cycle
from agentloop.core.state import CallState, State, from_harness
from agentloop.data.cuts import cut_turn
from agentloop.data.events import AnswerAsked, HandedOff, Observed, ToolFinished
from agentloop.data.history import with_cuts
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Message, Outcome, Text, ToolCall, ToolResult

EDITED = "[The user changed the arguments, and approved this instead:"
UNKNOWN = (
    "Outcome unknown: {why}. It may have taken effect, or may yet. Check before you repeat it."
)


def unique_ids(state: State) -> Callable[[ToolCall], ToolCall]:
    """A function that gives each call of the next reply an id that no other call has."""
    given: set[str] = set()
    numbers = itertools.count(state.forgotten_ids + len(state.call_ids) + 1)

    def name(call: ToolCall) -> ToolCall:
        while not call.id.strip() or call.id in given or call.id in state.call_ids:
            call = replace(call, id=f"call_{next(numbers)}")
        given.add(call.id)
        return call

    return name


def interrupted(known: CallState) -> ToolFinished:
    """The answer for a call that will get no other."""
    call, started = known.call, known.started
    outcome: Outcome = "cancelled"
    if known.decided and known.decided.answer and not known.question:
        return known.decided.answer
    if started and not started.read_only:
        outcome, state = "unknown", "waited for an answer" if known.question else "was running"
        notice = UNKNOWN.format(why=f"the run stopped while this call {state}")
    elif started:
        notice = "Cancelled: the run stopped before this call finished."
    elif not known.is_pending:
        notice = "Not run: the run stopped."
    elif isinstance(known.asked, AnswerAsked) and not known.asked.read_only:
        outcome, notice = "unknown", UNKNOWN.format(why="its result was asked for and has not come")
    elif isinstance(known.asked, AnswerAsked):
        notice = "No result yet: it was asked for, and had not come."
    else:
        notice = "Not run yet: it was waiting for a decision."
    return ToolFinished(ToolResult(call.id, call.name, (), outcome, notice), 1 if started else 0)


def timed_out(call: ToolCall, seconds: float | None, read_only: bool) -> ToolResult:
    """The answer for a call that ran past its timeout. A write may still take effect."""
    why = f"it timed out after {seconds:g} seconds"
    if read_only:
        return ToolResult(call.id, call.name, (), "timeout", f"Error: {why}.")
    return ToolResult(call.id, call.name, (), "unknown", UNKNOWN.format(why=why))


def annotated(finished: ToolFinished, known: CallState, root: State) -> ToolFinished:
    """An answer, with what later steps must know of the call, and of the calls inside it."""
    result, started, inner = finished.result, known.started, known.inner
    changes: dict[str, Any] = {}
    unknown = dict(inner.unknown_writes) if inner else {}
    made = started or (known.asked if isinstance(known.asked, AnswerAsked) else None)
    if made and made.signature and (inner is None or inner.writes):
        # A script may end well though a write inside it did not, and is then no finished write.
        is_whole = not inner or all(w.finished and not w.result.is_error for w in inner.writes)
        changes["signature"] = made.signature if is_whole else "-"
    if made and result.outcome == "unknown":
        unknown[made.signature] = started.idempotency_key if started else ""
        if inner and (writes := writes_made(inner)):
            changes["content"] = (*result.content, Text(writes, commentary=True))
    elif made and result.outcome == "ok" and is_unknown(made.signature, root):
        unknown[made.signature] = None
    if unknown:
        changes["unknown_writes"] = unknown
    if edits := [
        _shown(each, 4000) for each in (known, *(inner.writes if inner else ())) if each.edited_from
    ]:
        changes["notice"] = f"{result.notice} {EDITED} {', '.join(edits)}]".lstrip()
    return replace(finished, result=replace(result, **changes)) if changes else finished


def _shown(known: CallState, limit: int = 200) -> str:
    return f"{known.call.name}({dumps(known.call.arguments).decode()[:limit]})"


def is_unknown(signature: str, root: State) -> bool:
    """Whether an identical write was made, and its outcome is unknown."""
    return bool(signature) and root.unknown_writes.get(signature) is not None


def writes_made(state: State) -> str:
    """Tells the model what the calls inside a failed call have changed, so it repeats none."""
    lines = [
        f"{_shown(each)}: {each.result.outcome if each.finished else 'unknown'}"
        for each in state.writes
    ]
    return "\n".join(["These writes ran, and none was undone:", *lines]) if lines else ""


def observe(log: Log, digest: str = "") -> None:
    """Close the open turn, answering any call that is still open."""
    state = log.state
    for call_id, known in state.calls.items():
        if not known.finished:
            if known.inner:
                observe(log.child(call_id, known.inner.configured.name))
            log.add(annotated(interrupted(known), known, log.root))
    if state.calls and state.status != "new":  # a script has calls, but no conversation
        finished = [known.finished for known in state.calls.values() if known.finished]
        count = cycle([*state.turns, digest])[0] if digest else 1
        notice = GOING_ROUND.format(count=count) if count >= TOLD_AT else ""
        log.add(Observed(cut_turn(finished, state.window), digest, notice, at=log.clock()))
        for entry in finished:
            if entry.result.handoff:
                log.add(HandedOff(entry.result.handoff))


def history(log: Log) -> list[Message]:
    """The conversation as it would be if it stopped now, with every call answered."""
    state = log.state
    finished = [c.finished or annotated(interrupted(c), c, log.root) for c in state.calls.values()]
    results = with_cuts([entry.result for entry in finished], cut_turn(finished, state.window))
    correction = [from_harness(state.problem)] if state.problem else []
    return [*state.messages, *results, *correction, *state.inbox]
