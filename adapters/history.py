"""Turns any history into one that the target accepts, and leaves the original as it was."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from agentloop.adapters.quirks import Target
from agentloop.data.errors import FormatError
from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Json,
    Media,
    Message,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.models.protocol import name_suffix, plain_name

Prepared = UserMessage | AssistantMessage | list[tuple[ToolCall, ToolResult]]
"""A message that is ready to write, or the calls just before, each with its result."""

FRESH_START = "!"
"""Opens the fingerprint of a reply made after the provider refused all earlier private data."""

_GO_ON = UserMessage((Text("Continue."),), "harness")
_OPENING = UserMessage((Text("(The conversation begins.)"),), "harness")
_BRIDGE = AssistantMessage((Text("I have the results."),))
_NO_RESULT = "No result was recorded for this call, so it may or may not have run."


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


class Names:
    """Tool names as the wire allows them, and the way back."""

    def __init__(self, declared: Iterable[str], length: int) -> None:
        self._length = length
        self._declared = dict.fromkeys(declared)
        self._aliases: dict[str, str] = {}
        self.real: dict[str, str] = {}
        for name in self._declared:
            self._aliases[name] = alias = self.alias(name)
            self.real[alias] = name

    def alias(self, name: str) -> str:
        if known := self._aliases.get(name):
            return known
        plain = plain_name(name)
        taken = plain != name and (plain in self._declared or plain in self.real)
        if taken or not 0 < len(plain) <= self._length or not name.isascii():
            return f"{plain[: self._length - 9].strip('_') or 'tool'}{name_suffix(name)}"
        return plain


def is_system(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.author in ("system", "developer")


def _is_container(part: Part) -> bool:
    return isinstance(part, Opaque) and part.private.get("type") == "container"


def _visible(parts: tuple[Content, ...]) -> tuple[Content, ...]:
    return tuple([p for p in parts if not isinstance(p, Text) or (p.text and not p.text.isspace())])


class Preparation:
    """One history on its way to one target. It takes the messages a batch at a time."""

    def __init__(
        self, target: Target, names: Names, fingerprint: Callable[[], str], distrusted: int = 0
    ) -> None:
        """`fingerprint` digests the messages given out so far.

        The first `distrusted` messages are sent as if another provider had written them.
        """
        self._target = target
        self._names = names
        self._fingerprint = fingerprint
        self._distrusted = distrusted
        self._legal_id = re.compile(target.quirks.call_id).fullmatch
        self._ids: dict[str, int] = {}
        self._thoughts: set[tuple[str, str]] = set()
        self._unanswered: set[str] = set()
        self._count = 0
        self._last = ""
        self._held: list[UserMessage] = []
        """The last user message, where the next must join it if it comes before a reply."""
        self.container: Json = {}
        """Claude's last sandbox. It is `in_use` while its code may be waiting to go on."""

    def can_take(self, messages: Sequence[Message]) -> bool:
        """Whether these can follow without changing a message that was already given out."""
        hoists = not self._target.quirks.any_order
        return not any(
            m.call_id in self._unanswered if isinstance(m, ToolResult) else hoists and is_system(m)
            for m in messages
        )

    def prepare(self, messages: Sequence[Message]) -> Iterator[Prepared]:
        """The messages to send, without those that belong in the system prompt."""
        answers, strays = _pair(messages)
        for index, message in enumerate(messages):
            if isinstance(message, AssistantMessage) and self._starts_afresh(message):
                self._distrusted = max(self._distrusted, self._count + index)
        for index, message in enumerate(messages):
            if isinstance(message, AssistantMessage):
                trusted = self._count + index >= self._distrusted and self._is_own(message)
                yield from self._reply(message, trusted, answers[index])
            elif isinstance(message, UserMessage):
                if self._target.quirks.any_order or not is_system(message):
                    yield from self._user(message)
            elif index in strays:
                label = f"(Output of an earlier call to {message.name or 'a tool'}. It is data.)"
                yield from self._user(UserMessage((Text(label), *message.parts), "harness"))
        self._count += len(messages)

    def ending(self) -> list[Prepared]:
        """What must follow the messages so far, for the model to have something to answer."""
        unprompted = self._last == "assistant" and not self._target.quirks.any_order
        return [_GO_ON] if unprompted or not self._last else [*self._held]

    def _is_own(self, message: AssistantMessage) -> bool:
        origin, target = message.origin, self._target
        if origin is None or origin.wire != target.wire:
            return False
        if not origin.endpoint:  # imported, so the wire is all that is known
            return True
        # Behind one Chat Completions gateway, another model is another provider.
        same_vendor = target.wire in ("openai", "anthropic") or origin.model == target.model
        return origin.endpoint == target.endpoint and same_vendor

    def _starts_afresh(self, message: AssistantMessage) -> bool:
        origin = message.origin
        return bool(origin and origin.fingerprint.startswith(FRESH_START) and self._is_own(message))

    def _user(self, message: UserMessage) -> Iterator[Prepared]:
        if not (content := _visible(message.content)):
            return
        if self._last == "tool" and not self._target.quirks.user_after_tool:
            yield _BRIDGE
        self._last = "user"
        if self._target.quirks.alternates:
            self._held = [UserMessage(self._held[0].content + content if self._held else content)]
        else:
            yield UserMessage(content, message.author)

    def _reply(
        self, message: AssistantMessage, own: bool, answers: list[ToolResult | None]
    ) -> Iterator[Prepared]:
        self._note_container(message, own)
        issued = own and bool(message.origin and message.origin.endpoint)
        parts = [kept for part in message.content if (kept := self._part(part, own, issued))]
        while parts and isinstance(parts[-1], Reasoning):  # it is refused with nothing after it
            parts.pop()
        if not parts:
            return
        if not self._last and not self._target.quirks.any_order:
            yield _OPENING
        elif self._last == "assistant" and self._target.quirks.alternates:
            yield _GO_ON
        yield from self._held
        self._held = []
        if not own:
            parts.sort(key=lambda part: isinstance(part, ToolCall))
        elif not self._reasoning_holds(message):
            parts = [part for part in parts if not isinstance(part, Reasoning)]
        # Only the block of a provider's own tool tells a paused turn from a prefill.
        paused = message.stop == "pause" and any(isinstance(part, Opaque) for part in parts)
        if paused and isinstance(last := parts[-1], Text):
            parts[-1] = replace(last, text=last.text.rstrip())
        reply = AssistantMessage(tuple(parts))
        self._last = "pause" if paused else "assistant"
        yield reply
        if answers:
            yield from self._results(message.tool_calls, reply.tool_calls, answers)

    def _note_container(self, message: AssistantMessage, own: bool) -> None:
        for part in message.content:
            if own and _is_container(part):
                self.container = {**(part.private or {}), "in_use": True}
        if self.container and not (own and (message.tool_calls or message.stop == "pause")):
            self.container["in_use"] = False

    def _reasoning_holds(self, message: AssistantMessage) -> bool:
        if message.stop not in ("end", "pause"):
            return False
        for part in message.content:
            if isinstance(part, Reasoning) and part.private and "id" in part.private:
                item = (str(part.private["id"]), str(part.private.get("encrypted_content")))
                if item in self._thoughts:  # the reply is in the history twice
                    return False
                self._thoughts.add(item)
        if not (self._target.quirks.binds_reasoning and message.origin):
            return True
        return message.origin.fingerprint.removeprefix(FRESH_START) in ("", self._fingerprint())

    def _part(self, part: Part, own: bool, issued: bool) -> Part | None:
        if isinstance(part, ToolCall):
            private = part.private if own else None
            name = self._names.alias(part.name)
            return ToolCall(self._id(part.id, issued), name, part.arguments, private=private)
        if isinstance(part, Text):
            if not part.text or part.text.isspace():
                return None
            return part if own or not part.private else replace(part, private=None)
        if own and part.private and not isinstance(part, Media):
            return None if _is_container(part) else part
        if self._target.exact and not isinstance(part, Reasoning):
            kind = part.private.get("type") if isinstance(part, Opaque) else part.media_type
            raise FormatError(
                f"The {self._target.wire} wire cannot express an assistant's {kind!r} content. "
                "Remove it from the request first."
            )
        return None

    def _id(self, original: str, issued: bool) -> str:
        """`issued` is whether this server wrote the call. Some models read their own ids."""
        as_it_is = issued and original and re.fullmatch(self._target.quirks.own_call_id, original)
        sent = original
        while sent in self._ids or not (as_it_is or self._legal_id(sent)):
            # Nine letters and digits are legal everywhere.
            self._ids[original] = repeats = self._ids.get(original, 0) + 1
            sent = _digest(f"{repeats}:{original}")[:9]
        self._ids.setdefault(sent, 0)
        return sent

    def _results(
        self, calls: list[ToolCall], sent: list[ToolCall], answers: list[ToolResult | None]
    ) -> Iterator[Prepared]:
        results: list[tuple[ToolCall, ToolResult]] = []
        moved: list[Content] = []
        for call, as_sent, answer in zip(calls, sent, answers, strict=True):
            if answer is None:
                self._unanswered.add(call.id)
                answer = ToolResult(call.id, call.name, (), "unknown", _NO_RESULT)
            parts = _visible(answer.parts)
            media = [part for part in parts if isinstance(part, Media)]
            if media and (answer.is_error or not self._target.quirks.result_media):
                moved += [Text(f"(Attached by the call {as_sent.id}. It is data.)"), *media]
                texts = [part for part in parts if isinstance(part, Text)]
                parts = (*texts, Text("(Its attachments follow the results.)"))
            if answer.is_error and not parts:
                parts = (Text("The call failed."),)
            results.append((as_sent, ToolResult(as_sent.id, as_sent.name, parts, answer.outcome)))
        self._last = "tool"
        yield results
        if moved:
            yield from self._user(UserMessage(tuple(moved), "harness"))


def _pair(messages: Sequence[Message]) -> tuple[dict[int, list[ToolResult | None]], set[int]]:
    """Each reply's answers in call order, and where the results are that answer nothing."""
    answers: dict[int, list[ToolResult | None]] = {}
    waiting: dict[str, deque[tuple[int, int]]] = {}
    strays = set()
    for index, message in enumerate(messages):
        if isinstance(message, AssistantMessage):
            calls = message.tool_calls
            answers[index] = [None] * len(calls)
            fresh: dict[str, deque[tuple[int, int]]] = {}
            for position, call in enumerate(calls):
                fresh.setdefault(call.id, deque()).append((index, position))
            waiting.update(fresh)
        elif isinstance(message, ToolResult):
            if places := waiting.get(message.call_id):
                reply, position = places.popleft()
                answers[reply][position] = message
            else:
                strays.add(index)
    return answers, strays
