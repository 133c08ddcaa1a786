"""Asks a model in native mode, and recovers the calls and thinking that its server left as text."""

import re
from dataclasses import dataclass, replace
from typing import Any

from agentloop.data.events import Retrying, TextDelta
from agentloop.data.jsontext import dumps
from agentloop.data.messages import AssistantMessage, Citation, Part, Reasoning, Text, ToolCall
from agentloop.models.protocol import Emit, Emitted, Model, Request
from agentloop.models.text import is_open, is_vendors_own
from agentloop.models.text.calls import Malformed, Tools
from agentloop.models.text.finding import LOOKAHEAD, Found, begins_call, find_calls
from agentloop.models.text.history import as_text_origin, parses_calls, with_calls_as_text
from agentloop.models.text.thinking import Splitter

_OWN_SERVERS = ("api.openai.com", "api.anthropic.com")
_BRACKET = re.compile(r"[<\[{]")
_CALL_SHAPED_SCHEMA = re.compile(rb'"(?:arguments|args|parameters|tool_calls?)":\{')
_calls_as_text: set[tuple[str, str]] = set()
"""The models, by name and address, whose latest calls in this process came as text.

It is used for a history with no such record: another model's, or one saved in a wire format.
"""
_ADVICE = (
    "Nothing was run. To use a tool, reply with only the call: "
    '<tool_call>{"name": ..., "arguments": {...}}</tool_call>. '
    "To show a call to the user, write a sentence and then put the call in a code block."
)


@dataclass(frozen=True, slots=True)
class TextReader:
    """A `Model` that repairs another's replies, and sends its past calls in a form that it sees."""

    model: Model

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        parses, sent = parses_calls(request.messages, self.name), request
        server = self.name, getattr(self.model, "address", "")
        if parses is False or (parses is None and server in _calls_as_text):
            sent = replace(request, messages=with_calls_as_text(request), original=request)
        stream = _CallFilter(emit, Tools.of(request))
        splitter = Splitter(stream.receive, request.messages)
        reply = await self.model.respond(sent, splitter.receive)
        thinking, text = "", reply.text
        if not _is_parsed(reply, self.name):
            (thinking, text), native = splitter.split(text), reply.tool_calls
            reply = _repaired(reply, thinking.strip(), text, request)
            if native:
                _calls_as_text.discard(server)
            elif reply.tool_calls and not parses:
                _calls_as_text.update([server] if server[1] else [])
                reply = replace(reply, origin=as_text_origin(reply.origin, self.name))
        if reply.stop != "malformed":
            splitter.finish(thinking, text)
            stream.finish(reply.text)
        return reply


def _is_parsed(reply: AssistantMessage, name: str) -> bool:
    """Whether the reply shows that it needs no reading, which a deployment's name may hide."""
    origin, usage = reply.origin, reply.usage
    if origin and (origin.endpoint in _OWN_SERVERS or origin.wire.startswith("react:")):
        return True
    return bool(usage and is_vendors_own(usage.model) and not is_open(name))


def _repaired(
    reply: AssistantMessage, thinking: str, text: str, request: Request
) -> AssistantMessage:
    """The reply with its thinking, its text and the calls in that text as parts of their own."""
    calls, stop, problem = reply.tool_calls, reply.stop, reply.problem
    try:
        if text and stop == "end" and (found := _find(text, request)):
            known = [(call.name, call.arguments) for call in calls]
            calls += [call for call in found.calls if (call.name, call.arguments) not in known]
            text, problem = found.lead, ""
    except Malformed as error:
        calls, stop, problem = [], "malformed", f"{error} {_ADVICE}"
    if text == reply.text and stop == reply.stop:
        return reply
    parts: list[Part] = [part for part in reply.content if not isinstance(part, Text | ToolCall)]
    parts += [Reasoning(thinking)] if thinking else []
    parts += [Text(text, stop == "malformed", citations=_cited(reply, text))] if text else []
    return replace(reply, content=(*parts, *calls), stop=stop, problem=problem)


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


def _find(text: str, request: Request) -> Found | None:
    schema = request.output_schema
    is_json = schema and text.lstrip().startswith(("{", "[{", "[\n", "```"))
    if is_json and _CALL_SHAPED_SCHEMA.search(dumps(schema)):
        return None  # the typed answer itself has the shape of a call
    if (found := find_calls(text, request)) and request.settings.tool_choice == "none":
        raise Malformed("You may use no tool now, so give your answer.")
    return found


class _CallFilter:
    """Passes one reply on as it is written, up to the first text that may be a call."""

    def __init__(self, emit: Emit, tools: Tools) -> None:
        self._emit, self._tools = emit, tools
        self._sent, self._held, self._stopped = 0, "", False

    def receive(self, event: Emitted) -> None:
        if isinstance(event, TextDelta):
            text = event.text
            if self._stopped:
                return
            needs_check = "<" in text or "[" in text or "{" in text or self._held or not self._sent
            if needs_check and self._tools.may_be_called:
                text = self._held + text
                safe = self._before_calls(text)
                text, self._held = text[:safe], text[safe:]
                if not text:
                    return
                event = TextDelta(text)
            self._sent += len(text)
        elif isinstance(event, Retrying):
            self._sent, self._held, self._stopped = 0, "", False
        self._emit(event)

    def finish(self, text: str) -> None:
        """Pass on what was held back, and has turned out to be text."""
        if rest := text[self._sent :]:
            self._emit(TextDelta(rest))

    def _before_calls(self, text: str) -> int:
        """How much of the text is certain to be no call."""
        first = -1 if self._sent else len(text) - len(text.lstrip())
        for at in [first] * (first >= 0) + [match.start() for match in _BRACKET.finditer(text)]:
            begins = begins_call(text[at : at + LOOKAHEAD], self._tools, first=at == first)
            if begins is not False:
                self._stopped = begins or len(text) - at >= LOOKAHEAD or first > LOOKAHEAD
                return 0 if at == first else at
        return len(text)
