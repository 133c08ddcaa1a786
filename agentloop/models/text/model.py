"""Asks a model in native mode, and recovers the calls and thinking that its server left as text."""

import re
from dataclasses import dataclass, replace

from agentloop.data.events import ReasoningDelta, Retrying, TextDelta
from agentloop.data.jsontext import dumps
from agentloop.data.messages import AssistantMessage, Citation, Part, Reasoning, Text, ToolCall
from agentloop.models.protocol import Emit, Emitted, Model, Request
from agentloop.models.text import is_open, is_vendors_own
from agentloop.models.text.calls import Malformed, Tools
from agentloop.models.text.finding import LOOKAHEAD, Found, Results, begins_call, find_calls
from agentloop.models.text.history import as_text_origin, parses_calls, with_calls_as_text
from agentloop.models.text.thinking import Splitter, split_thinking

_OWN_SERVERS = ("api.openai.com", "api.anthropic.com")
_BRACKET = re.compile(r"[<\[{]")
_CALL_SHAPED_SCHEMA = re.compile(rb'"(?:arguments|args|parameters|tool_calls?)":\{')
_left_calls: set[tuple[str, str]] = set()
"""The models, by name and address, whose latest calls in this process came as text.

It speaks for a history that cannot: one from another model, or one that was saved in a wire format.
"""
_ADVICE = (
    "Nothing was run. To use a tool, reply with only the call: "
    '<tool_call>{"name": ..., "arguments": {...}}</tool_call>. '
    "To show a call to the user, write a sentence and then put the call in a code block."
)


@dataclass(frozen=True, slots=True)
class TextReader:
    """A `Model` that mends another's replies, and sends its past calls in a form that it sees."""

    model: Model

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def window(self) -> int | None:
        return self.model.window

    def __getattr__(self, name: str) -> object:
        return getattr(self.model, name)

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        parses, sent = parses_calls(request.messages, self.name), request
        server = self.name, getattr(self.model, "address", "")
        if parses is False or (parses is None and server in _left_calls):
            sent = replace(request, messages=with_calls_as_text(request.messages), original=request)
        tools = Tools.of(request)
        stream = _Stream(emit, tools)
        reply = await self.model.respond(sent, stream.receive)
        thinking = ""
        if not _is_parsed(reply, self.name):
            native = reply.tool_calls
            thinking, reply = _mended(reply, request, tools)
            if native:
                _left_calls.discard(server)
            elif reply.tool_calls and not parses:
                _left_calls.update([server] if server[1] else [])
                reply = replace(reply, origin=as_text_origin(reply.origin, self.name))
        stream.finish(thinking, reply, self.name)
        return reply


def _is_parsed(reply: AssistantMessage, name: str) -> bool:
    """Whether the reply shows what the model's name did not, as behind a deployment's name."""
    origin, usage = reply.origin, reply.usage
    if origin and (origin.endpoint in _OWN_SERVERS or origin.wire.startswith("react:")):
        return True
    return bool(usage and is_vendors_own(usage.model) and not is_open(name))


def _mended(
    reply: AssistantMessage, request: Request, tools: Tools
) -> tuple[str, AssistantMessage]:
    """The thinking in a reply's text, and the reply with each thing in a part of its own."""
    if not (written := reply.text):
        return "", reply
    thinking, text = split_thinking(written, request.messages)
    calls, stop, problem = reply.tool_calls, reply.stop, reply.problem
    try:
        if stop == "end" and tools.schemas and (found := _find(text, request, tools)):
            known = [(call.name, call.arguments) for call in calls]
            calls += [call for call in found.calls if (call.name, call.arguments) not in known]
            text, problem = found.lead, ""
    except Malformed as error:
        calls, stop, problem = [], "malformed", f"{error} {_ADVICE}"
    if text == written and stop == reply.stop:
        return "", reply
    parts: list[Part] = [part for part in reply.content if not isinstance(part, Text | ToolCall)]
    parts += [Reasoning(thinking.strip())] if thinking.strip() else []
    parts += [Text(text, stop == "malformed", citations=_cited(reply, text))] if text else []
    return thinking, replace(reply, content=(*parts, *calls), stop=stop, problem=problem)


def _cited(reply: AssistantMessage, text: str) -> tuple[Citation, ...]:
    """The reply's citations, with their places counted in `text`, which is cut from its own."""
    cited: list[Citation] = []
    shift = -max(reply.text.rfind(text), 0)
    for part in reply.content:
        if isinstance(part, Text):
            for each in part.citations:
                start, end = (n and max(n + shift, 0) for n in (each.start, each.end))
                cited.append(replace(each, start=start, end=end))
            shift += len(part.text)
    return tuple(cited)


def _find(text: str, request: Request, tools: Tools) -> Found | None:
    schema = request.output_schema
    is_json = schema and text.lstrip().startswith(("{", "[{", "[\n", "```"))
    if is_json and _CALL_SHAPED_SCHEMA.search(dumps(schema)):
        return None  # the typed answer itself has the shape of a call
    found = find_calls(text, tools, Results(request.messages))
    if found and request.settings.tool_choice == "none":
        raise Malformed("You may use no tool now, so give your answer.")
    return found


class _Stream:
    """Passes one reply on as it is written, up to the first text that may be a call."""

    def __init__(self, emit: Emit, tools: Tools) -> None:
        self._emit, self._tools = emit, tools
        self._restart()

    def _restart(self) -> None:
        self._splitter = Splitter(self._think, self._say)
        self._thought: list[str] = []
        self._said: list[str] = []
        self._held = ""
        self._stopped = False

    def receive(self, event: Emitted) -> None:
        if isinstance(event, TextDelta):
            flowing = self._said and self._splitter.plain and not (self._held or self._stopped)
            if not flowing or _BRACKET.search(event.text):
                self._splitter.feed(event.text)
                return
            self._said.append(event.text)
        elif isinstance(event, Retrying):
            self._restart()
        self._emit(event)

    def finish(self, thinking: str, reply: AssistantMessage, model: str) -> None:
        """Pass on the rest of the reply, or all of it again if what was passed on was wrong."""
        if reply.stop == "malformed":
            return
        text, thought, said = reply.text, "".join(self._thought), "".join(self._said)
        thinking = thinking.lstrip()
        if not (text.startswith(said) and thinking.startswith(thought)):
            self._emit(Retrying("revised", model))
            thought = said = ""
        if rest := thinking[len(thought) :].rstrip():
            self._emit(ReasoningDelta(rest))
        if rest := text[len(said) :]:
            self._emit(TextDelta(rest))

    def _think(self, text: str) -> None:
        if text := text if self._thought else text.lstrip():
            self._thought.append(text)
            self._emit(ReasoningDelta(text))

    def _say(self, text: str) -> None:
        if self._stopped:
            return
        if self._tools.schemas and (self._held or not self._said or _BRACKET.search(text)):
            text = self._held + text
            safe = self._before_calls(text)
            text, self._held = text[:safe], text[safe:]
        if text:
            self._said.append(text)
            self._emit(TextDelta(text))

    def _before_calls(self, text: str) -> int:
        """How much of the text is certain to be no call."""
        first = -1 if self._said else len(text) - len(text.lstrip())
        for at in [first] * (first >= 0) + [match.start() for match in _BRACKET.finditer(text)]:
            begins = begins_call(text[at : at + LOOKAHEAD], self._tools, first=at == first)
            if begins is not False:
                self._stopped = begins or len(text) - at >= LOOKAHEAD or first > LOOKAHEAD
                return 0 if at == first else at
        return len(text)
