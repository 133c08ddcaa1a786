"""Builds one reply from a stream's events or a whole body. Each wire adds its own grammar."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from agentloop.adapters.citations import read_citations
from agentloop.data.errors import ModelError, UnavailableError
from agentloop.data.events import ArgumentsDelta, ReasoningDelta, Retrying, TextDelta
from agentloop.data.jsontext import mend, mend_all
from agentloop.data.messages import (
    MAX_CALLS_PER_TURN,
    AssistantMessage,
    Json,
    Opaque,
    Part,
    Reasoning,
    Stop,
    Text,
    ToolCall,
)
from agentloop.data.usage import Usage
from agentloop.models.protocol import LOST_CALL, Emitted

END_OF_STREAM: Json = {}
"""Stands, by its identity, for the `[DONE]` that closes a Chat Completions stream."""

MALFORMED = "Your last reply could not be read as valid tool calls, and nothing was run. Try again."
_ESCAPE = re.compile(r"\\.", re.DOTALL)


Kind = Literal["text", "reasoning", "call", "opaque"]


@dataclass(slots=True, eq=False)
class Draft:
    """A part that is still being written."""

    kind: Kind
    pieces: list[str] = field(default_factory=list)
    private: Json = field(default_factory=dict)
    id: str = ""
    name: str = ""
    commentary: bool = False
    cited: list[Any] = field(default_factory=list)
    """A text's citations, in the provider's form."""
    whole: bool = False
    """A call's arguments are complete."""
    parsed: "tuple[tuple[str, str, str], ToolCall] | None" = None
    """The call as it was announced, and what it was made from."""
    told: int = 0
    """How many of a call's pieces have been put in the news."""
    _scanned: int = 0
    _depth: int = 0
    _quoted: int = 0

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def without_repeats(self) -> str:
        """The text, where a piece that repeats all that came before it takes its place."""
        text = ""
        for piece in self.pieces:
            text += piece.removeprefix(text)
        return text

    def closes(self) -> bool:
        """Whether the braces of the JSON so far have balanced. Each piece is scanned once."""
        if not self.pieces[-1].rstrip().endswith("}"):
            return False
        spans = _ESCAPE.sub("", "".join(self.pieces[self._scanned :])).split('"')
        bare = "".join(spans[self._quoted :: 2])
        self._scanned = len(self.pieces)
        self._quoted ^= (len(spans) - 1) & 1
        self._depth += bare.count("{") - bare.count("}")
        return not self._depth and not self._quoted


class Reader(ABC):
    """Reads a reply. `news` collects the deltas and whole calls that have yet to be emitted."""

    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        self.news: list[Emitted] = []
        self.watched = False
        """The news includes calls' arguments as they are written."""
        self.stop: Stop | None = None
        """Set once the provider has said why the reply ended."""
        self.over = False
        """Nothing more is to come."""
        self.problem, self._ended_for_calls = "", False
        self.usage: Usage | None = None
        self.response_id: Any = ""
        self.model: Any = ""
        self._names = names or {}
        self._drafts: list[Draft] = []
        self._calls: list[Draft] = []
        self._announced: list[ToolCall] = []
        self._stalled = False
        self._revised = False
        self._half_pair = ""

    @abstractmethod
    def event(self, event: Json) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def body(self, body: Json) -> None:
        """Take a whole response, or just its message."""

    def keep_container(self, container: Json) -> None:
        """Keep the sandbox of Claude's code execution, which the next request may have to name."""
        kept = {key: str(container[key]) for key in ("id", "expires_at") if container.get(key)}
        self.open("opaque").private = {"type": "container", **kept}

    def open(self, kind: Kind) -> Draft:
        self._drafts.append(draft := Draft(kind))
        if kind == "call":
            self._calls.append(draft)
        if len(self._calls) > MAX_CALLS_PER_TURN or len(self._drafts) > 10 * MAX_CALLS_PER_TURN:
            raise ModelError(
                f"the reply is too large: the limit is {MAX_CALLS_PER_TURN:,} tool calls, and ten "
                "times as many parts. Ask for less at a time."
            )
        return draft

    def write(self, draft: Draft, text: str) -> None:
        """Add to a part."""
        if not text:
            return
        plain = text.isascii()
        draft.pieces.append(text)
        if draft.kind == "text":
            if not plain or self._half_pair:
                text, self._half_pair = self._half_pair + text, ""
                if "\ud800" <= text[-1] <= "\udbff":  # the next chunk has its other half
                    text, self._half_pair = text[:-1], text[-1]
                text = mend(text)
            self.news.append(TextDelta(text))
        elif draft.kind == "reasoning":
            self.news.append(ReasoningDelta(mend(text)))
        elif draft.kind == "call":
            if draft.whole and draft.pieces == ["{}", text] and text.lstrip().startswith("{"):
                del draft.pieces[0]  # some gateways open every call with a placeholder
            if not draft.whole and draft.closes():
                self.complete(draft)
            elif self.watched:
                self._tell_arguments()

    def _tell_arguments(self) -> None:
        """Calls may be written side by side, so each waits for those before it."""
        for draft in self._calls[len(self._announced) : len(self._announced) + 1]:
            if draft.name and (text := "".join(draft.pieces[draft.told :])):
                draft.told, name = len(draft.pieces), self._names.get(draft.name, draft.name)
                self.news.append(ArgumentsDelta(mend(draft.id), mend(name), mend(text)))

    def settle(self, draft: Draft, text: str) -> None:
        """Give a part its final text, of which the stream may have brought all, some or none."""
        written = draft.text
        if mend(written) == mend(text):
            return
        if text.startswith(written):
            self.write(draft, text[len(written) :])
        else:
            draft.pieces[:] = [text]
            self._revised |= draft.kind == "text"

    def complete(self, draft: Draft) -> None:
        """Note that a call's arguments are all there, and announce each call whose turn it is."""
        draft.whole = True
        while not self._stalled and len(self._announced) < len(self._calls):
            if self.watched:
                self._tell_arguments()
            next_up = self._calls[len(self._announced)]
            if not (next_up.whole and next_up.name):
                return
            call = self._call(next_up)
            self._stalled = call.broken is not None  # the reply may turn out to be cut off
            if not self._stalled:
                self._announced.append(call)
                self.news.append(call)

    def end(self, stop: Stop, reason: Any = "") -> None:
        """Record why the reply ended. `reason` is the provider's word for it."""
        self.stop, self._ended_for_calls = stop, reason in ("tool_calls", "tool_use")
        self.problem = {
            "malformed": f"{MALFORMED} ({reason})",
            "length": f"The reply reached its limit of tokens ({reason}).",
            "refusal": f"The provider gave this reason: {reason}",
            "incomplete": f"The reply is not known to be whole: its stop reason is {reason!r}.",
        }.get(stop, "")

    def finish(self) -> AssistantMessage:
        """The whole reply. All of it that the consumer has not been told is put in `news`."""
        if self.stop is None:
            raise UnavailableError("the stream ended before the reply was complete.")
        message = AssistantMessage(self._parts(), self.stop, mend(self.problem), usage=self.usage)
        calls = message.tool_calls
        if self._ended_for_calls and self.stop == "end" and message.text and not calls:
            message = replace(message, problem=LOST_CALL)  # unless it is found in the text
        if self._revised or calls[: len(self._announced)] != self._announced:
            self.news += [Retrying("revised"), TextDelta(message.text)]
            self._announced = []
        elif self._half_pair:
            self.news.append(TextDelta(mend(self._half_pair)))
        if self.stop == "end":
            self.news += calls[len(self._announced) :]
        return message

    def partial(self) -> AssistantMessage:
        """What there is of a reply that was hung up on. Its private data would be refused."""
        parts = [
            replace(part, private=None)
            for part in self._parts()
            if isinstance(part, Text | Reasoning)
        ]
        return AssistantMessage((*parts, *self._announced))

    def _call(self, draft: Draft) -> ToolCall:
        name = self._names.get(draft.name, draft.name)
        source = draft.id, name, draft.text
        if draft.private or not draft.parsed or draft.parsed[0] != source:
            private = mend_all(draft.private) or None
            call = ToolCall.parse(*source, private)
            # Some servers stream all the arguments so far in each chunk. Nested JSON can look
            # the same, so this reading comes second.
            if call.broken is not None:
                again = ToolCall.parse(draft.id, name, draft.without_repeats(), private)
                call = call if again.broken is not None else again
            draft.parsed = source, call
        return draft.parsed[1]

    def _parts(self) -> tuple[Part, ...]:
        parts: list[Part] = []
        for draft in self._drafts:
            private = mend_all(draft.private) or None
            if draft.kind == "call":
                parts.append(self._call(draft))
            elif draft.kind == "text" and draft.pieces:
                cited = read_citations(draft.cited, draft.text) if draft.cited else ()
                parts.append(Text(draft.text, draft.commentary, private, cited))
            elif draft.kind == "reasoning" and (draft.pieces or private):
                parts.append(Reasoning(mend(draft.text), private))
            elif draft.kind == "opaque" and private:
                parts.append(Opaque(private))
        return tuple(parts)
