"""Writes a neutral history as ReAct text, each message once."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Media,
    Message,
    Origin,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.models.react.labels import labelled_lines
from agentloop.models.react.parser import THOUGHT
from agentloop.models.react.prompt import NEXT

_WIRE = "react:"
_LABEL_LIKE = re.compile(r"(?:thought|action|input|observation|answer)[ *_\d]{0,8}[:：]", re.I)


def wrap_origin(origin: Origin | None) -> Origin:
    """A ReAct reply's origin. No adapter takes it for its own, so none is sent its reasoning."""
    return replace(origin, wire=_WIRE + origin.wire) if origin else Origin(_WIRE)


class Transcript:
    """One run's history as the inner model sees it. It only grows while the history does."""

    def __init__(self) -> None:
        self.quotable: set[str] = set()
        """The lines of tool results that would pass for the format if the model quoted them."""
        self._source: list[Message] = []
        self._written: list[Message] = []
        self._demand = ""

    def update(self, messages: Sequence[Message], demand: str) -> list[Message]:
        """The messages to send. `demand` joins the last, since the system prompt must not vary."""
        source = list(messages)
        if source[: len(self._source)] != self._source:
            self._source, self._written, self._demand = [], [], ""
        added = source[len(self._source) :]
        self.quotable.update(*(labelled_lines(m.text) for m in added if isinstance(m, ToolResult)))
        new = _write(added)
        last = new[-1] if new else None
        if demand and isinstance(last, UserMessage) and last.author in ("user", "harness"):
            new[-1] = replace(last, content=(*last.content, Text(f"\n\n{demand}")))
        elif demand and (new or demand != self._demand):
            new.append(UserMessage((Text(demand),), "harness"))
        self._source, self._demand = source, demand
        self._written += new
        return self._written.copy()


def _write(messages: list[Message]) -> list[Message]:
    written: list[Message] = []
    for _, run in groupby(messages, type):
        group = list(run)
        if results := [message for message in group if isinstance(message, ToolResult)]:
            # One message for them all: many chat templates insist that the roles alternate.
            written.append(UserMessage(_observations(results)))
        else:
            written += [_reply(m) if isinstance(m, AssistantMessage) else m for m in group]
    return written


def _reply(message: AssistantMessage) -> AssistantMessage:
    """A provider's own reasoning is left out: it is tied to the text that this replaces."""
    ours = message.origin is not None and message.origin.wire.startswith(_WIRE)
    acts = bool(message.tool_calls)
    lines: list[str] = []
    for part in message.content:
        if isinstance(part, ToolCall):
            arguments = part.broken or json.dumps(part.arguments, ensure_ascii=False)
            lines.append(f"Action: {part.name}\nAction Input: {arguments}")
        elif isinstance(part, Text):
            if part.commentary and ours:
                lines = [part.text]  # a reply that could not be used, as it was written
            elif part.text.strip() and (acts or part.commentary):
                lines.append(f"Thought: {part.text}")
        elif part.private == THOUGHT and isinstance(part, Reasoning):
            lines.append(f"Thought: {part.text}")
    answer = "".join(p.text for p in message.content if isinstance(p, Text) and not p.commentary)
    if answer and not acts:
        lines.append(f"Final Answer: {answer}")
    media = [part for part in message.content if isinstance(part, Media)]
    return AssistantMessage((*media, Text("\n".join(lines))) if lines else tuple(media))


def _observations(results: list[ToolResult]) -> tuple[Content, ...]:
    content: list[Content] = []
    lines: list[str] = []
    for number, result in enumerate(results, 1):
        which = f"[{number}. {result.name}] " if len(results) > 1 else ""
        lines.append(f"Observation: {which}{'Error: ' * result.is_error}{_as_data(result.text)}")
        if media := [part for part in result.parts if isinstance(part, Media)]:
            content += [Text("\n".join(lines)), *media]
            lines = []
    return (*content, Text("\n".join([*lines, "", NEXT])))


def _as_data(text: str) -> str:
    """Text that could pass for the format goes unchanged into a fence that it cannot close."""
    if not _LABEL_LIKE.search(text):
        return text
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"\n{fence}\n{text}\n{fence}"
