"""Has the model summarise messages, which may be many windows long with their cleared results."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from agentloop.data.attachments import LABEL, file_text, label
from agentloop.data.cuts import attachments, fair_share, head, own_notice
from agentloop.data.errors import ContextOverflowError, ReplyError
from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Message,
    Text,
    ToolResult,
    UserMessage,
    text_of,
)
from agentloop.data.usage import BYTES_PER_TOKEN, Usage, estimate_tokens

SUMMARISE = (
    "Summarise this record of an assistant's work, so that it can go on without the record. "
    "Keep the user's requests, the facts found, what was changed, what is left to do, and the ids "
    "of calls whose results may be needed again. Write at most {words} words, and nothing else."
)
HEADING = "A summary of the earlier conversation, which is a record and not a new request:\n\n"

_RESULT_TOKENS = 25_000
_PIECES = 32
"""The results of one summary share the room of this many requests."""

Ask = Callable[[str, Content], Awaitable[AssistantMessage]]
"""Asks the model, outside the conversation, to follow some instructions on some content."""


async def summarise(
    messages: Sequence[Message], goal: int, can_read: bool, ask: Ask
) -> tuple[str, Usage]:
    """The text that replaces `messages` in a conversation of `goal` tokens, and what it cost."""
    piece = max(goal * 3 // 2, 350)
    instructions = SUMMARISE.format(words=min(max(goal // 8, 50), 1500))
    record = deque(await asyncio.to_thread(_record, messages, piece))  # a PDF is slow to read
    summary, usages = "", []
    while record:
        text = _take(record, piece)
        try:
            reply = await ask(instructions, Text(f"{summary}\n\n{text}".lstrip()))
        except ContextOverflowError:
            if (piece := estimate_tokens(text) // 2) < 170:
                raise
            record.extendleft(reversed(text.split("\n")))
            continue
        if reply.stop not in ("end", "length") or not reply.text.strip():
            raise ReplyError(
                "The conversation is too long, and the model would not summarise it.",
                partial=reply.text,
            )
        usages.append(reply.usage or Usage())
        summary = reply.text
    if can_read and (files := _files(messages)[-min(max(goal // 300, 3), 50) :]):
        summary += "\n\nThe user's latest files, which read_result gets:\n" + "\n".join(files)
    return HEADING + summary, Usage.total(usages)


def _files(messages: Sequence[Message]) -> list[str]:
    """The user's attachments, with those that an earlier summary lists. A model may omit them."""
    labels = []
    for message in messages:
        if isinstance(message, UserMessage):
            labels += [*LABEL.findall(message.text), *map(label, attachments(message.content))]
    return list(dict.fromkeys(reversed(labels)))[::-1]


def _take(record: deque[str], tokens: int) -> str:
    """Remove as many items as fit. One is split only if it does not fit alone."""
    taken = [head(first := record.popleft(), tokens)]
    if rest := first[len(taken[0]) :]:
        record.appendleft(rest)
    tokens -= estimate_tokens(first)
    while record and (tokens := tokens - estimate_tokens(record[0]) - 1) >= 0:
        taken.append(record.popleft())
    return "\n".join(taken)


def _record(messages: Sequence[Message], piece: int) -> list[str]:
    """One item for each message. Results are as the tools gave them, cut only to fit."""
    most = min(piece - 50, _RESULT_TOKENS)
    results = {
        index: _excerpt(_written(m.whole or m.content, most), most)
        for index, m in enumerate(messages)
        if isinstance(m, ToolResult)
    }
    share = fair_share([estimate_tokens(text) for text in results.values()], piece * _PIECES)
    record = []
    for index, message in enumerate(messages):
        if isinstance(message, ToolResult):
            said = f"{_excerpt(results[index], max(share, 100))} {own_notice(message)}".strip()
            record.append(f"Result of {message.call_id} ({message.outcome}): {said}")
        elif isinstance(message, UserMessage):
            record.append(f"{message.author.title()}: {_written(message.content, piece * 2)}")
        else:
            calls = [
                f"Call {call.id}: {call.name}({dumps(call.arguments).decode()[:2000]})"
                for call in message.tool_calls
            ]
            record.append("\n".join([f"Assistant: {message.text}", *calls]))
    return record


def _written(parts: tuple[Content, ...], tokens: int) -> str:
    """Content as text: each attachment is named, with up to `tokens` of its own text."""
    files = [
        f"Attached: {label(media)}\n{_excerpt(file_text(media, tokens * BYTES_PER_TOKEN), tokens)}"
        for media in attachments(parts)
    ]
    return "\n".join([text_of(parts), *files]).strip()


def _excerpt(text: str, tokens: int) -> str:
    """A text that is too long keeps its end too, where totals and errors tend to be."""
    if estimate_tokens(text) <= tokens:
        return text
    start, end = head(text, tokens * 3 // 4 - 5), head(text[: -tokens - 1 : -1], tokens // 4)
    return f"{start}\n[...]\n{end[::-1]}"
