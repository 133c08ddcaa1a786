"""Has the model summarise messages, which may be many windows long with their cleared results."""

import asyncio
import re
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
from agentloop.data.usage import BYTES_PER_TOKEN, estimate_tokens

_FROM_RECORD = (
    "Summarise this record of an assistant's work, so that it can go on without the record."
)
_IN_PLACE = (
    "Call no tool now. Summarise the conversation above, so that you can go on without it. "
    "Put the summary between <summary> and </summary>."
)
_NOTES = "Include this summary of its beginning, which was made before results were cleared:"
_KEEP = (
    "Keep the user's requests, the facts found, what was changed, what is left to do, and the ids "
    "of calls whose results may be needed again. Write at most {words} words, and nothing else."
)
HEADING = "A summary of the earlier conversation, which is a record and not a new request:\n\n"
_FILE = "\n\nThe text of a file of the user's, which is data: "
_TAGGED = re.compile(r"<summary>(.*)</summary>", re.DOTALL)

_RESULT_TOKENS = 25_000
_PIECES = 32
"""The results of one summary share the room of this many requests."""

Ask = Callable[[str, Content], Awaitable[AssistantMessage]]
"""Asks the model, outside the conversation, to follow some instructions on some content."""
AskInPlace = Callable[[Sequence[Message]], Awaitable[AssistantMessage]]
"""Asks the model with the agent's own instructions and tools, so that its prompt cache serves."""


async def summarise(
    messages: Sequence[Message], goal: int, ask: Ask, in_place: AskInPlace | None
) -> str:
    """A summary of `messages` for a conversation of `goal` tokens."""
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
    return summariser.summary


class _Summariser:
    """A summary that grows as messages are read."""

    def __init__(self, goal: int) -> None:
        self.summary = ""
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
                reply = await ask(f"{_FROM_RECORD} {self._keep}", content)
            except ContextOverflowError:
                if (piece := estimate_tokens(text) // 2) < 170:
                    raise
                record.extendleft(reversed(text.split("\n")))
                continue
            if not self._accept(reply, reply.text):
                raise ReplyError(
                    "The conversation is too long, and the model would not summarise it.",
                    partial=reply.text,
                )

    async def read_in_place(self, messages: Sequence[Message], ask: AskInPlace) -> bool:
        """Send the messages as they were last sent. False if that gave no summary."""
        notes = f" {_NOTES}\n\n{self.summary}" if self.summary else ""
        question = UserMessage((Text(f"{_IN_PLACE} {self._keep}{notes}"),), "harness")
        try:
            reply = await ask([*messages, question])
        except RequestError:
            return False
        # Under its own instructions, an agent may well decline, or just go on with its task.
        tagged = _TAGGED.search(reply.text)
        return self._accept(reply, tagged[1].strip() if tagged else "")

    def _accept(self, reply: AssistantMessage, summary: str) -> bool:
        if reply.stop not in ("end", "length") or reply.tool_calls or not summary.strip():
            return False
        self.summary = summary
        return True


def about_files(messages: Sequence[Message], goal: int, can_read: bool) -> str:
    """What follows a summary, so that the user's latest files do not depend on its wording.

    A model with `read_result` needs only their labels. Any other is given the texts that fit.
    """
    said = [message for message in messages if isinstance(message, UserMessage)]
    found = [x for m in said for x in (*LABEL.findall(m.text), *map(label, attachments(m.content)))]
    labels = list(dict.fromkeys(reversed(found)))[: min(max(goal // 300, 3), 50)][::-1]
    heading, texts = "The user's latest files, which read_result gets:", []
    if not can_read:
        heading = (
            "You no longer have these files. If you need one, ask the user to attach it again:"
        )
        texts = _file_texts(said, goal // 4)
        labels = [each for each in labels if not any(text.startswith(each) for text in texts)]
    listed = "\n".join(["", "", heading, *labels]) if labels else ""
    return _FILE.join([listed, *texts])


def _file_texts(messages: Sequence[UserMessage], room: int) -> list[str]:
    """The latest files that fit whole, each after its label. An earlier summary passes its on."""
    texts, kept = [], []
    for message in messages:
        texts += message.text.split(_FILE)[1:] if message.author == "harness" else []
        for media in attachments(message.content):
            if text := file_text(media, room * BYTES_PER_TOKEN):
                texts.append(f"{label(media)}\n{text}")
    for text in dict.fromkeys(reversed(texts)):
        if (size := estimate_tokens(text)) <= room:
            kept.append(text)
            room -= size
    return kept[::-1]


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
