"""The built-in tool with which a model reads what was cut from its context."""

import asyncio
import functools
import re
from collections.abc import Iterable
from dataclasses import replace

from agentloop.core.log import Log
from agentloop.data import attachments as files
from agentloop.data.cuts import NOTICE_TOKENS, attachments, head, turn_cap, with_text_files
from agentloop.data.errors import ToolError
from agentloop.data.history import every_message
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Media, Message, Text, ToolResult, UserMessage
from agentloop.data.usage import BYTES_PER_TOKEN, estimate_tokens
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool

PAGE_TOKENS = 8_000
_MATCHES = 20

# Every request pays for these, so they are brief: the notice of a cut says what to pass. A change
# to them misses users' caches once, and Claude's earlier reasoning is then no longer sent.
_DESCRIPTION = "Read or search a tool result that was truncated or cleared."
_PARAMETERS = {
    "type": "object",
    "properties": {
        "call_id": {"type": "string"},
        "offset": {"type": "integer"},
        "search": {"type": "string"},
        "attachment": {"type": "integer"},
    },
    "required": ["call_id"],
}


async def _read_result(
    ctx: Context, call_id: str, offset: int = 0, search: str = "", attachment: int | None = None
) -> ToolResult:
    assert ctx.scope is not None
    log = ctx.scope.log
    wanted, _, page = call_id.partition("#page=")
    found = find(every_message(log.state.messages), wanted) or await _find_stored(log, wanted)
    if found is None:
        raise ToolError(f"This conversation has no result with the call_id {call_id[:100]!r}.")
    room = max(turn_cap(log.state.window) - NOTICE_TOKENS, NOTICE_TOKENS)
    # A model that fills in every argument writes 0 for no attachment.
    return await asyncio.to_thread(read, found, offset, search, attachment or None, room, page)


async def _find_stored(log: Log, wanted: str) -> ToolResult | Media | None:
    """Look among the messages that a session's snapshot leaves out."""
    if log.journal and not log.path:
        mention = "media" if wanted.startswith(files.ID_PREFIX) else wanted
        async for message in log.journal.older(dumps(mention).decode()):
            if found := find([message], wanted):
                return found
    return None


def find(messages: Iterable[Message], wanted: str) -> ToolResult | Media | None:
    """The latest result with this call id, or attachment with this id or name."""
    for message in reversed(list(messages)):
        if isinstance(message, ToolResult):
            if message.call_id == wanted:
                return message
            parts = message.whole or message.content
        else:
            parts = message.content if isinstance(message, UserMessage) else ()
        for media in attachments(parts):
            if media.name == wanted or (
                wanted.startswith(files.ID_PREFIX) and files.attachment_id(media) == wanted
            ):
                return media
    return None


def read(
    found: ToolResult | Media,
    offset: int,
    search: str,
    attachment: int | None,
    room: int,
    page: str = "",
) -> ToolResult:
    """Part of a result or a file, the places where `search` occurs in it, or an attachment."""
    whole = (found,) if isinstance(found, Media) else found.whole or found.content
    media, tokens = attachments(whole), min(room, PAGE_TOKENS)
    if attachment is None and not page and isinstance(found, ToolResult):
        # Documents come last, so that the offset in the notice of a cut holds here.
        documents = [_document(each) for each in media if files.page_count(each)]
        text = "\n".join(filter(None, [with_text_files(whole), *documents]))
        result = _part(text, offset, search, tokens)
        more = f"[It has {len(media)} attachments. Get one with attachment=1, and so on.]"
        return ToolResult("", "", result.content, notice=result.notice + (more if media else ""))
    number = 1 if attachment is None else attachment
    if not 1 <= number <= len(media):
        raise ToolError(f"That result has {len(media)} attachments, numbered from 1.")
    file = media[number - 1]
    pages, size = files.page_count(file), files.media_tokens(file)
    if page:
        if not (page.isdecimal() and 1 <= int(page[:9]) <= pages):
            raise ToolError(f"That file has {pages} pages, numbered from 1.")
        file = files.pdf_page(file, int(page))
    elif files.is_text(file):
        return _part(files.file_text(file), offset, search, tokens)
    elif pages and (offset or search or size > tokens):
        return _part(_document(file), offset, search, tokens)
    elif size > room:
        raise ToolError(f"{files.label(file)} is too large to show, and has no text to read.")
    return ToolResult("", "", (file,))


def _document(pdf: Media) -> str:
    advice = f'To see page 1 itself, use call_id="{files.attachment_id(pdf)}#page=1".'
    return f"Text of {files.label(pdf)}. {advice}\n{files.file_text(pdf)}"


def _part(text: str, offset: int, search: str, tokens: int) -> ToolResult:
    if not 0 <= offset <= len(text):
        raise ToolError(f"The offset must be from 0 to {len(text)}.")
    if search:
        page, end = _search(text, search, offset, tokens)
        notice = "" if page else "[No match for that exact text.]"
    else:
        page = head(text[offset : offset + tokens * BYTES_PER_TOKEN + 1], tokens)
        end = offset + len(page)
        notice = f"[Characters {offset} to {end} of {len(text)}.]"
    if end < len(text):
        notice += f"[There is more. Go on with offset={end}.]"
    return ToolResult("", "", (Text(page),) if page else (), notice=notice)


def _search(text: str, search: str, offset: int, tokens: int) -> tuple[str, int]:
    """Excerpts around the matches, and where to go on from."""
    pattern = re.compile(re.escape(search), re.IGNORECASE)
    excerpts: list[str] = []
    while match := pattern.search(text, offset):
        start = max(match.start() - 100, 0)
        excerpt = f"offset {start}: {text[start : match.end() + 200]}"
        tokens -= estimate_tokens(excerpt)
        if excerpts and (tokens < 0 or len(excerpts) == _MATCHES):
            return "\n\n".join(excerpts), match.start()
        excerpts.append(excerpt)
        offset = match.end() + 100
    return "\n\n".join(excerpts), len(text)


@functools.cache
def read_result_tool() -> Tool:
    """The built-in tool of every agent that has tools."""
    tool = Tool(
        _read_result,
        name="read_result",
        description=_DESCRIPTION,
        read_only=True,
        parallel_safe=True,
        max_result_tokens=None,  # it keeps within the turn's cap by itself
        builtin=True,
    )
    tool.spec = replace(tool.spec, parameters=_PARAMETERS)
    return tool
