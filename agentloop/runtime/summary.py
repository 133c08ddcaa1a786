"""Has the model summarise messages, which may be many windows long with their cleared results."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from agentloop.data.attachments import LABEL, file_text, label
from agentloop.data.cuts import attachments, fair_share, head, own_notice
from agentloop.data.errors import ContextOverflowError, ReplyError, RequestError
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
from agentloop.data.sizes import estimate
from agentloop.data.usage import BYTES_PER_TOKEN, Usage, estimate_tokens

SUMMARISE = "Summarise this record of an assistant's work, so that it can go on without the record."
SUMMARISE_IN_PLACE = (
    "Call no tool now. Summarise the conversation above, so that you can go on without it."
)
_NOTES = "Include this summary of its beginning, which was made before results were cleared:"
_KEEP = (
    "Keep the user's requests, the facts found, what was changed, what is left to do, and the ids "
    "of calls whose results may be needed again. Write at most {words} words, and nothing else."
)
HEADING = "A summary of the earlier conversation, which is a record and not a new request:\n\n"

_RESULT_TOKENS = 25_000
_PIECES = 32
"""The results of one summary share the room of this many requests."""

Ask = Callable[[str, Content], Awaitable[AssistantMessage]]
"""Asks the model, outside the conversation, to follow some instructions on some content."""
AskInPlace = Callable[[Sequence[Message]], Awaitable[AssistantMessage]]
"""Asks the model with the agent's own instructions and tools, so that its prompt cache serves."""


async def summarise(
    messages: Sequence[Message], goal: int, can_read: bool, ask: Ask, in_place: AskInPlace | None
) -> tuple[str, Usage]:
    """The text that replaces `messages` in a conversation of `goal` tokens, and what it cost."""
    summariser = _Summariser(goal)
    # Up to the last result that was cleared or cut, the cache lacks what the tools gave.
    cut = [at + 1 for at, m in enumerate(messages) if isinstance(m, ToolResult) and m.whole]
    start = max(cut, default=0)
    if in_place and estimate(messages[start:]) > goal // 4:
        await summariser.read(messages[:start], ask)
        if not await summariser.read_in_place(messages, in_place):
            await summariser.read(messages[start:], ask)
    else:
        await summariser.read(messages, ask)
    summary = summariser.summary
    if can_read and (files := _files(messages)[-min(max(goal // 300, 3), 50) :]):
        summary += "\n\nThe user's latest files, which read_result gets:\n" + "\n".join(files)
    return HEADING + summary, Usage.total(summariser.usages)


class _Summariser:
    """A summary that grows as messages are read."""

    def __init__(self, goal: int) -> None:
        self.summary = ""
        self.usages: list[Usage] = []
        self._piece = max(goal * 3 // 2, 350)
        self._keep = _KEEP.format(words=min(max(goal // 8, 50), 1500))

    async def read(self, messages: Sequence[Message], ask: Ask) -> None:
        """Send the messages as text, in pieces that fit."""
        piece = self._piece
        record = deque(await asyncio.to_thread(_record, messages, piece))  # a PDF is slow to read
        while record:
            text = _take(record, piece)
            content = Text(f"{self.summary}\n\n{text}".lstrip())
            try:
                reply = await ask(f"{SUMMARISE} {self._keep}", content)
            except ContextOverflowError:
                if (piece := estimate_tokens(text) // 2) < 170:
                    raise
                record.extendleft(reversed(text.split("\n")))
                continue
            if not self._accept(reply):
                raise ReplyError(
                    "The conversation is too long, and the model would not summarise it.",
                    partial=reply.text,
                )

    async def read_in_place(self, messages: Sequence[Message], ask: AskInPlace) -> bool:
        """Send the messages as they were last sent. False if that gave no summary."""
        notes = f" {_NOTES}\n\n{self.summary}" if self.summary else ""
        question = UserMessage((Text(f"{SUMMARISE_IN_PLACE} {self._keep}{notes}"),), "harness")
        try:
            return self._accept(await ask([*messages, question]))
        except RequestError:
            return False

    def _accept(self, reply: AssistantMessage) -> bool:
        self.usages.append(reply.usage or Usage())
        if reply.stop not in ("end", "length") or reply.tool_calls or not reply.text.strip():
            return False
        self.summary = reply.text
        return True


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
