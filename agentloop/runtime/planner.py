"""Asks the model from this process, through the agent's middleware."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from agentloop.core.answers import unique_ids
from agentloop.core.effects import Early
from agentloop.core.log import Log
from agentloop.core.state import State
from agentloop.data.errors import ConfigError, Overflow
from agentloop.data.events import Compacted, CutShort, Replied, Retrying, TextDelta
from agentloop.data.history import found_tools
from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Message,
    Text,
    ToolCall,
    UserMessage,
    with_calls,
)
from agentloop.data.usage import Usage
from agentloop.models import interception
from agentloop.models.protocol import Emit, Emitted, Model, Request, ToolSpec, require_answer
from agentloop.models.text import reading_text
from agentloop.runtime.announcer import Announcer
from agentloop.runtime.compaction import compact
from agentloop.tools.definition import Tool
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.middleware import Around, chain
from agentloop.tools.search import BUILTINS, Search

if TYPE_CHECKING:
    from agentloop.runtime.output import Output


def answer_text(reply: AssistantMessage) -> str:
    """A reply's text without its commentary, unless that is all there is."""
    parts = [p.text for p in reply.content if isinstance(p, Text) and not p.commentary]
    return "".join(parts) if parts else reply.text


@dataclass(slots=True)
class _EarlyStarter:
    """Gives the scheduler each call as soon as the model has written it."""

    state: State
    executor: LocalExecutor
    offered: tuple[str, ...] | None
    search: Search | None
    found: Collection[str]
    early: Early
    _with_id: Callable[[ToolCall], ToolCall] | None = None

    def take(self, item: Emitted) -> None:
        if isinstance(item, ToolCall):
            call = self.search.routed(item, self.found, ()) if self.search else item
            self._with_id = self._with_id or unique_ids(self.state)
            self.early(self.executor.plan(self._with_id(call), self.offered))
        elif isinstance(item, Retrying):
            self._with_id = None
            self.early(None)


def _tell(announcer: Announcer | None, starter: _EarlyStarter | None, item: Emitted) -> None:
    if announcer:
        announcer.take(item)
    if starter:
        starter.take(item)


@dataclass(slots=True)
class LocalPlanner:
    """A `Planner` for one agent."""

    model: Model
    template: Request
    """Each step's request, but for its messages."""
    executor: LocalExecutor
    middleware: Sequence[Around[Request, AssistantMessage]] = ()
    output: "Output | None" = None
    conditional: Sequence[Tool] = ()
    """The tools that are offered only while they are `enabled`."""
    search: Search | None = None
    _search_tools: tuple[ToolSpec, ...] = field(default=(), init=False)
    """As in the first request, so that the cache holds whatever middleware hides later."""
    parsed: list[Any] = field(default_factory=list)
    """The typed answer, once there is one, so that validators run only once."""

    def check(self) -> None:
        """Raise for settings that no request could be made with."""
        choice = self.template.settings.tool_choice
        if choice not in (None, "auto", "none", "required", *self.executor.tools):
            raise ConfigError(
                f'tool_choice {choice!r} is not "auto", "none", "required" or a tool.'
            )

    async def _request(self, state: State, watched: bool) -> Request:
        request = replace(self.template, messages=tuple(state.messages), watched=watched)
        context, choice = self.executor.context, request.settings.tool_choice
        if off := {tool.name for tool in self.conditional if not await tool.is_enabled(context)}:
            tools = tuple([spec for spec in request.tools if spec.name not in off])
            request = replace(request, tools=tools)
        if state.is_last_step and request.tools:
            choice = "none"
        elif choice in off or (choice not in ("auto", "none") and state.steps > state.corrections):
            choice = None  # one that stayed forced would never let the model answer
        if choice == request.settings.tool_choice:
            return request
        return replace(request, settings=replace(request.settings, tool_choice=choice))

    async def ask(self, log: Log, early: Early) -> Replied:
        state = log.state
        request = await self._request(state, log.is_watched)
        search = self.search
        found = found_tools(state.messages).keys() if search else ()
        announcer = Announcer(log, self.model.name, bool(self.output)) if log.is_watched else None
        starter = None  # middleware could still stop a call, so then none starts early
        if not self.middleware:
            offered = self._offered(request, found)
            starter = _EarlyStarter(state, self.executor, offered, search, found, early)
        emit = partial(_tell, announcer, starter)
        try:
            reply, request = await self._respond(request, emit)
        except asyncio.CancelledError:
            if announcer and announcer.text.strip() and not log.path:
                log.add(CutShort(announcer.text))
            raise
        reply = require_answer(reply)
        if self.output and reply.stop == "end" and not reply.tool_calls:
            reply = self._validated(reply, self.output)
        if reply.stop == "malformed":
            emit(Retrying("malformed", self.model.name))
        elif announcer and reply.stop in ("end", "pause"):
            announcer.finish(reply)
        if search:
            hidden = sorted(search.hidden(request)) if self.middleware else []
            reply = with_calls(reply, partial(search.routed, found=found, hidden=hidden))
        return Replied(reply, offered=self._offered(request, found))

    def _offered(self, request: Request, found: Collection[str]) -> tuple[str, ...] | None:
        """The tools that the model may call, or `None` if it may call them all."""
        if request.settings.tool_choice == "none":
            return ()
        if (search := self.search) and request.tools:
            seen = {*found, *(spec.name for spec in search.listed(request))}
            return (*[spec.name for spec in request.tools if spec.name in seen], *BUILTINS)
        if request.tools is self.template.tools:
            return None
        names = tuple([spec.name for spec in request.tools])
        return None if self.executor.tools.keys() <= set(names) else names

    async def _respond(self, request: Request, emit: Emit) -> tuple[AssistantMessage, Request]:
        """The reply, and the request that it answers, which middleware may have changed."""
        model = reading_text(self.model)
        if self.middleware:
            return await self._through_middleware(model, request, emit)
        return await model.respond(self._as_sent(request), emit), request

    async def _through_middleware(
        self, model: Model, request: Request, emit: Emit
    ) -> tuple[AssistantMessage, Request]:
        requests: list[Request] = []
        replies: list[tuple[Request, AssistantMessage]] = []
        written: dict[str, ToolCall] = {}

        def direct(call: ToolCall) -> ToolCall:
            """A guard that knows a tool by its name must not be shown a `call_tool`."""
            return self.search.direct(call) if self.search else call

        def as_written(call: ToolCall) -> ToolCall:
            original = written.get(call.id, call)
            return original if direct(original) == call else call

        async def proceed(request: Request) -> AssistantMessage:
            if requests:
                emit(Retrying("middleware", self.model.name))
            requests.append(request)
            reply = await model.respond(self._as_sent(request), emit)
            written.update((call.id, call) for call in reply.tool_calls)
            replies.append((request, reply := with_calls(reply, direct)))
            return reply

        reply = await chain(self.middleware, self.executor.context, proceed)(request)
        if not isinstance(reply, AssistantMessage):
            raise ConfigError("Model middleware must return the reply, an AssistantMessage.")
        if not replies or reply.text != replies[-1][1].text:
            if requests:
                emit(Retrying("middleware", self.model.name))
            emit(TextDelta(reply.text))
        # All that the model wrote is paid for, whichever reply is kept.
        usages = [each.usage for _, each in replies if each.usage]
        if usages:
            reply = replace(reply, usage=Usage.total(usages) if usages[1:] else usages[0])
        elif not replies:
            reply = replace(reply, usage=Usage(price=0.0))
        for asked, each in replies:
            if each.tool_calls and each.tool_calls == reply.tool_calls:
                return with_calls(reply, as_written), asked
        return with_calls(reply, as_written), requests[-1] if requests else request

    def _as_sent(self, request: Request) -> Request:
        if not (self.search and request.tools):
            return request
        if not self._search_tools:
            finder, caller = (self.executor.tools[name].spec for name in BUILTINS)
            hidden = self.search.hidden(request) if self.middleware else ()
            if hidden and (described := self.search.described(hidden)) != self.search.description:
                finder = replace(finder, description=described)
            self._search_tools = finder, caller
        return self.search.narrowed(request, self._search_tools)

    def _validated(self, reply: AssistantMessage, output: "Output") -> AssistantMessage:
        from agentloop.tools.parameters import Invalid

        try:
            self.parsed[:] = [output.parse(answer_text(reply))]
        except Invalid as error:
            problem = (
                f"That answer is invalid: {error}. Answer again, with JSON that fits the schema."
            )
            return replace(reply, stop="malformed", problem=problem)
        return reply

    async def compact(self, log: Log, overflowed: Overflow | None) -> Compacted | None:
        state = log.state

        async def ask_in_place(messages: Sequence[Message]) -> AssistantMessage:
            # The tools and `tool_choice` stay, since Claude's cache depends on them.
            request = await self._request(state, watched=False)
            request = replace(request, messages=tuple(messages), memo={})
            return (await self._respond(request, lambda _: None))[0]

        in_place = ask_in_place if self._can_summarise_in_place(state) else None
        can_read = bool(self.template.tools)
        return await compact(state, overflowed, can_read, self._ask_aside, in_place)

    def _can_summarise_in_place(self, state: State) -> bool:
        """Whether the conversation is cached, and a step's request leaves the reply free text."""
        settings = self.template.settings
        if self.output or settings.stop or settings.tool_choice not in (None, "auto"):
            return False
        # A provider would run its own tools, and a cassette holds the summariser's plain requests.
        if any("tools" in fields for fields in settings.extra.values()) or interception.current():
            return False
        replies = (m for m in reversed(state.messages) if isinstance(m, AssistantMessage))
        usage = next((reply.usage for reply in replies), None)
        return bool(usage and usage.cache_read_tokens * 2 > usage.input_tokens)

    async def _ask_aside(self, instructions: str, content: Content) -> AssistantMessage:
        settings = replace(self.template.settings, tool_choice=None, stop=())
        extra = {
            provider: {k: v for k, v in fields.items() if k not in ("tools", "tool_choice")}
            for provider, fields in settings.extra.items()
        }
        message = UserMessage((content,), "harness")
        request = Request([message], settings=replace(settings, extra=extra), guidance=instructions)
        reply, _ = await self._respond(request, lambda _: None)
        if reply.stop != "length" or not settings.max_tokens:
            return reply
        # That limit is meant for answers, and a summary that it cuts off loses the conversation.
        unlimited = replace(request, settings=replace(request.settings, max_tokens=None))
        whole, _ = await self._respond(unlimited, lambda _: None)
        return replace(whole, usage=Usage.total([m.usage for m in (reply, whole) if m.usage]))
