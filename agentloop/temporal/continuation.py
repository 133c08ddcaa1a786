"""What a session takes along when it continues as new, and how the rest is reached."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace

from temporalio.service import RPCError, RPCStatusCode

from agentloop.core.log import Log
from agentloop.data.errors import StoreError, ToolError
from agentloop.data.events import Entry, Snapshot
from agentloop.data.history import every_message
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Message, Text, ToolResult, UserMessage
from agentloop.temporal.transfer import Mirror

# A new run goes to a new workflow once this one has grown by any of these. A replay must
# decide the same, so a change needs `workflow.patched`.
AFTER_BYTES, AFTER_EVENTS, AFTER_UPDATES = 8_000_000, 10_000, 200
UNSHOWN_BYTES = 1_000_000
"""How much is taken along of what was cut from results, the latest first."""
_LEFT_BEHIND = Text("\n[The rest is in an earlier history of this session.]", commentary=True)

MirrorOf = Callable[[str, str], Mirror]
"""Gives the mirror of a workflow id and a run id."""


def carried(log: Log) -> Snapshot:
    """The log's snapshot, without the large results that would fill each new history again."""
    snapshot, room, messages = log.state.snapshot(log.position), UNSHOWN_BYTES, []
    for message in reversed(snapshot.messages):
        if isinstance(message, ToolResult) and (message.whole or message.structured):
            if (size := len(dumps([message.whole, message.structured]))) <= room:
                room -= size
            else:
                whole = message.whole and (*message.content, _LEFT_BEHIND)
                is_json = message.is_json and not whole
                message = replace(message, whole=whole, structured=None, is_json=is_json)
        messages.append(message)
    return replace(snapshot, messages=tuple(reversed(messages)))


async def previous(mirror: Mirror, mirror_of: MirrorOf) -> Mirror:
    """The log of the workflow that this one continues."""
    assert mirror.origin.previous is not None
    earlier = mirror_of(*mirror.origin.previous)
    try:
        await earlier.catch_up(position=mirror.log.first)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        raise StoreError(
            "That part of the session is older than Temporal's retention period, and is gone."
        ) from None
    return earlier


@dataclass(frozen=True, slots=True)
class EarlierHistories:
    """A `Journal` in which `read_result` finds what was not taken along."""

    mirror: Mirror
    mirror_of: MirrorOf

    def log(self) -> Log:
        log, state = Log(journal=self), self.mirror.log.state
        log.state.window, log.state.messages = state.window, _complete(state.messages)
        return log

    async def save(self, entries: Sequence[Entry]) -> None:
        """The workflow keeps them."""

    async def older(self, mention: str) -> AsyncIterator[Message]:
        mirror = self.mirror
        while mirror.origin.previous:
            try:
                mirror = await previous(mirror, self.mirror_of)
            except StoreError as error:
                raise ToolError(str(error)) from None
            for message in reversed(_complete(mirror.log.state.messages)):
                yield message


def _complete(messages: Sequence[Message]) -> list[Message]:
    """Those that were taken along whole, with any that a summary replaced."""
    return [
        replace(message, replaces=()) if isinstance(message, UserMessage) else message
        for message in every_message(messages)
        if _LEFT_BEHIND not in (getattr(message, "whole", None) or ())
    ]
