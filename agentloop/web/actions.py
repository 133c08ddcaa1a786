"""Decides what a request may do to its thread, from the stored session alone."""

from itertools import takewhile

from starlette.exceptions import HTTPException

from agentloop.data.errors import NoRunError
from agentloop.data.messages import UserMessage
from agentloop.runtime import detached
from agentloop.runtime.decisions import Answer, Approve, Decision
from agentloop.stores.protocol import busy
from agentloop.web.requests import ChatRequest
from agentloop.web.threads import Thread, message_id
from agentloop.web.view import Turn


async def act(thread: Thread, request: ChatRequest) -> bool:
    """Do what is asked. Gives whether the client may have missed some of what is stored."""
    message = request.message
    if message and not any(map(thread.has, (message_id(message), *request.earlier_ids[-1:]))):
        await thread.read_earlier()
    turns = thread.view.all_turns
    if message and (turn := _turn_to_redo(thread, request, message)):
        return await thread.redo(turn, message)
    decisions = _decisions(thread, request)
    if request.must_decide and not decisions:
        raise HTTPException(409, "No call in this thread is waiting for that decision.")
    if message and not thread.has(message_id(message)):
        is_up_to_date = not turns or turns[-1].id in request.earlier_ids
        await _add(thread, message, decisions, is_up_to_date)
        return not is_up_to_date or thread.status in ("running", "crashed")
    if not turns:
        raise HTTPException(400, "A new thread needs a user's message at the end.")
    if decisions or thread.status == "failed":
        await thread.resume(decisions)
    return not decisions


def _turn_to_redo(thread: Thread, request: ChatRequest, message: UserMessage) -> Turn | None:
    """The turn that an edit or a regeneration replaces, with all after it."""
    turns = thread.view.all_turns
    places = {turn.id: place for place, turn in enumerate(turns)}
    if (place := places.get(message_id(message))) is None:
        # Unless the client says that it goes back, it may be a tab that has missed some turns.
        before = places.get(request.earlier_ids[-1], len(turns)) if request.earlier_ids else -1
        return turns[before + 1] if request.regenerate and turns[before + 1 :] else None
    turn, is_last = turns[place], place == len(turns) - 1
    is_changed = turn.message.content != message.content
    if request.regenerate is False:
        if is_last and not is_changed:
            return None
        if turn.id != request.edited_id:
            raise HTTPException(409, "The thread has moved past that message. Load it again.")
        return turn
    if is_changed:
        return turn
    if request.run_id and (turn.message.metadata or {}).get("run") == request.run_id:
        return None
    if request.regenerate:  # also a chat's "retry", which must not stop a write half way
        steering = takewhile(lambda each: each.delivered_at != each.position, turns[place + 1 :])
        if any(each.last_write for each in steering):  # its run would make that write again
            raise HTTPException(409, "That run made a write after a later message. Load it again.")
        is_unfinished = thread.status not in ("done", "cancelled")
        return None if is_last and is_unfinished and turn.last_write else turn
    # A shortened history may only mean that the client is behind, so it never drops a write.
    has_writes = any(each.last_write for each in turns[place:])
    is_busy = thread.status == "running" or thread.view.pending
    return None if has_writes or is_busy or request.must_decide else turn


def _decisions(thread: Thread, request: ChatRequest) -> dict[str, Decision]:
    """Clients send old decisions and results again each time, so only awaited ones count."""
    decisions: dict[str, Decision] = {}
    for call in thread.view.pending:
        key = call.approval_id if call.question and call.id not in request.answers else call.id
        if call.state == "external" and key in request.answers:
            if not thread.may_answer(call):
                raise HTTPException(403, "This caller may not answer that call.")
            decisions[call.id] = Answer(request.answers[key])
            thread.answered.update(() if call.question else [call.id])
        elif call.state == "external":
            if key in request.abandoned and thread.may_answer(call):
                decisions[call.id] = False
        elif call.approval_id in request.approvals:
            if not thread.caller.can_approve:
                raise HTTPException(403, "This caller may not decide approvals.")
            decisions[call.id] = request.approvals[call.approval_id]
        elif call.approval_id in request.abandoned and thread.caller.can_approve:
            decisions[call.id] = False
        elif call.id in request.answers and not request.message:
            raise HTTPException(409, "That call is waiting for an approval, not a result.")
    return decisions


async def _add(
    thread: Thread, message: UserMessage, decisions: dict[str, Decision], is_up_to_date: bool
) -> None:
    """Start a run with a new message, or send it to the one that is live or paused."""
    if thread.status != "running" and not thread.view.pending:
        await thread.start(message)
        return
    if not (is_up_to_date and thread.view.turns):
        raise busy(thread.session)
    # The user has moved on, so the front end will not answer these.
    left = [c.id for c in thread.view.pending if c.state == "external" and thread.may_answer(c)]
    decisions = dict.fromkeys(left, False) | decisions
    if any(each is True or isinstance(each, Approve) for each in decisions.values()):
        await thread.resume(decisions)  # first, or the message would overtake the approved calls
        decisions = {}
    try:
        await detached.send(
            thread.store, thread.session, message, message_id(message), thread.view.length
        )
    except NoRunError:  # the run has ended meanwhile
        await thread.read_on()
        if thread.has(message_id(message)):
            raise busy(thread.session) from None
        await thread.start(message)
    else:
        await thread.read_on(until=message_id(message))
        await thread.resume(decisions)
