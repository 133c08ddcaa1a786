"""Applies the log's edits to a list of messages: cuts, summaries and attachments left out."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from agentloop.data.cuts import apply_cut
from agentloop.data.events import Compacted, Cut, LeftOut
from agentloop.data.jsontext import loads
from agentloop.data.messages import Message, Text, ToolResult, UserMessage, text_of

SEARCH_TOOLS = "search_tools"


def every_message(messages: Iterable[Message]) -> Iterator[Message]:
    """The messages, with those that a summary replaced put back before it."""
    for message in messages:
        if isinstance(message, UserMessage):
            yield from message.replaces
        yield message


def compacted(messages: Sequence[Message], entry: Compacted) -> list[Message]:
    """The messages after a compaction. System prompts and the latest question stay as written."""
    messages = _without(messages, entry.left_out)
    head, tail = messages[: entry.replaced], with_cuts(messages[entry.replaced :], entry.cuts)
    if not head:
        return tail
    said = [message for message in messages if isinstance(message, UserMessage)]
    rules = [message for message in said if message.author in ("system", "developer")]
    question = [message for message in said if message.author == "user"][-1:]
    kept = {id(message) for message in rules + question} & set(map(id, head))
    replaced = every_message(message for message in head if id(message) not in kept)
    flat = [replace(m, replaces=()) if isinstance(m, UserMessage) else m for m in replaced]
    summary = UserMessage((Text(entry.summary),), "harness", tuple(flat))
    before, after = ([m for m in group if id(m) in kept] for group in (rules, question))
    return [*before, summary, *after, *tail]


def _without(messages: Sequence[Message], left_out: Sequence[LeftOut]) -> list[Message]:
    """The messages with text in place of some attachments, which they keep without sending."""
    edited = list(messages)
    for each in left_out:
        old = edited[each.message]
        assert isinstance(old, UserMessage | ToolResult)
        stand_in = Text(each.text, commentary=isinstance(old, ToolResult))
        content = (*old.content[: each.part], stand_in, *old.content[each.part + 1 :])
        if isinstance(old, ToolResult):
            edited[each.message] = replace(old, content=content, whole=old.whole or old.content)
        else:
            holder = UserMessage((old.content[each.part],), "harness")
            edited[each.message] = replace(old, content=content, replaces=(*old.replaces, holder))
    return edited


def with_cuts(messages: Sequence[Message], cuts: Sequence[Cut]) -> list[Message]:
    by_id = {cut.call_id: cut for cut in cuts}
    return [
        apply_cut(message, by_id[message.call_id])
        if isinstance(message, ToolResult) and message.call_id in by_id
        else message
        for message in messages
    ]


def last_handoff(messages: Iterable[Message]) -> str:
    """The name of the agent that a conversation was last handed to, if it ever was."""
    names = [m.handoff for m in every_message(messages) if isinstance(m, ToolResult) and m.handoff]
    return names[-1] if names else ""


def last_write(messages: Sequence[Message], before: str) -> str:
    """The signature of the latest write since the user spoke, if that write succeeded.

    `before` is the same for the conversation that these messages follow.
    """
    for message in reversed(messages):
        if isinstance(message, ToolResult) and message.signature:
            return "" if message.is_error else message.signature
        if isinstance(message, UserMessage) and message.author == "user":
            return ""
    return before


def found_tools(messages: Iterable[Message]) -> dict[str, ToolResult]:
    """The names that a conversation's searches have given, each with the latest result to do so."""
    return {
        name: m
        for m in every_message(messages)
        if isinstance(m, ToolResult) and m.name == SEARCH_TOOLS and not m.is_error
        for name in _names_in(text_of(m.whole or m.content))
    }


@functools.lru_cache(maxsize=256)
def _names_in(text: str) -> tuple[str, ...]:
    """Read from the text, which is all that a history keeps in a provider's format."""
    try:
        definitions = text.partition("\n")[0]  # a notice may follow
        return tuple(str(each["name"]) for each in loads(definitions))
    except (ValueError, TypeError, KeyError):
        return ()
