"""Gives every call an id and exactly one answer, in the harness's words if it got no other."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from agentloop.core.log import Log
from agentloop.core.state import CallState, State, from_harness
from agentloop.data.cuts import cut_turn
from agentloop.data.events import Observed, ToolFinished
from agentloop.data.history import with_cuts
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Message, Text, ToolCall, ToolResult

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


def interrupted(known: CallState, root: State) -> ToolFinished:
    """The answer for a call that will get no other."""
    call, started = known.call, known.started
    if known.decided and known.decided.answer:
        return known.decided.answer
    if started and not started.read_only:
        notice = UNKNOWN.format(why="the run stopped while this call was running")
        result = annotated(ToolResult(call.id, call.name, (), "unknown", notice), known, root)
    else:
        notice = "Cancelled: the run stopped before this call finished."
        if not started:
            notice = f"Not run: {'it was not approved' if known.is_pending else 'the run stopped'}."
        result = ToolResult(call.id, call.name, (), "cancelled", notice)
    return ToolFinished(result, attempts=1 if started else 0)


def annotated(result: ToolResult, known: CallState, root: State) -> ToolResult:
    """A result, with the writes that it leaves unknown or settles, its inner calls' too."""
    started, inner = known.started, known.inner
    unknown = dict(inner.unknown_writes) if inner else {}
    if started and result.outcome == "unknown":
        unknown[started.signature] = started.idempotency_key
        if inner and (made := writes_made(inner)):
            result = replace(result, content=(*result.content, Text(made, commentary=True)))
    elif started and result.outcome == "ok" and is_unknown(started.signature, root):
        unknown[started.signature] = None
    return replace(result, unknown_writes=unknown) if unknown else result


def is_unknown(signature: str, root: State) -> bool:
    """Whether an identical write was made, and its outcome is unknown."""
    return bool(signature) and root.unknown_writes.get(signature) is not None


def writes_made(state: State) -> str:
    """Tells the model what the calls inside a failed call have changed, so it repeats none."""
    lines = [
        f"{each.call.name}({dumps(each.call.arguments).decode()[:200]}): "
        + (each.result.outcome if each.finished else "unknown")
        for each in state.writes
    ]
    return "\n".join(["These writes ran, and none was undone:", *lines]) if lines else ""


def observe(log: Log) -> None:
    """Close the open turn, answering any call that is still open."""
    state = log.state
    for call_id, known in state.calls.items():
        if not known.finished:
            if known.inner:
                observe(log.child(call_id, known.inner.configured.name))
            log.add(interrupted(known, log.root))
    if state.calls and state.status != "new":  # a script has calls, but no conversation
        finished = [known.finished for known in state.calls.values() if known.finished]
        log.add(Observed(cut_turn(finished, state.window)))


def history(log: Log) -> list[Message]:
    """The conversation as it would be if it stopped now, with every call answered."""
    state = log.state
    finished = [known.finished or interrupted(known, log.root) for known in state.calls.values()]
    results = with_cuts([entry.result for entry in finished], cut_turn(finished, state.window))
    correction = [from_harness(state.problem)] if state.problem else []
    return [*state.messages, *results, *correction, *state.inbox]
