"""Asks the model from this process, through the agent's middleware."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from agentloop.core.effects import Early, Plan
from agentloop.core.log import Log
from agentloop.core.loop import require_price
from agentloop.data.errors import ConfigError, Overflow
from agentloop.data.events import Compacted, ReasoningDelta, Retrying, TextDelta
from agentloop.data.messages import AssistantMessage, Content, Text, ToolCall, UserMessage
from agentloop.data.usage import Usage
from agentloop.models.protocol import Emit, Model, Request, billing_of, require_answer
from agentloop.models.text import reading_text
from agentloop.runtime.compaction import compact
from agentloop.tools.context import Context
from agentloop.tools.middleware import Around, chain

if TYPE_CHECKING:
    from agentloop.runtime.output import Output


def answer_text(reply: AssistantMessage) -> str:
    """A reply's text without its commentary, unless that is all there is."""
    parts = [p.text for p in reply.content if isinstance(p, Text) and not p.commentary]
    return "".join(parts) if parts else reply.text


@dataclass(slots=True)
class LocalPlanner:
    """A `Planner` for one run."""

    model: Model
    template: Request
    """Each step's request, but for its messages."""
    context: Context
    plan: Callable[[ToolCall], Plan]
    middleware: Sequence[Around[Request, AssistantMessage]] = ()
    output: "Output | None" = None
    parsed: list[Any] = field(default_factory=list)
    """The typed answer, once there is one, so that validators run only once."""

    async def ask(self, log: Log, early: Early) -> AssistantMessage:
        if not log.steps and (billing := billing_of(self.model)):
            require_price(log, billing)  # before anything is spent
        request = replace(self.template, messages=tuple(log.messages))
        forced = request.settings.tool_choice not in (None, "auto", "none")
        if forced and log.steps > log.corrections:
            # A choice that stayed forced would never let the model answer.
            request = replace(request, settings=replace(request.settings, tool_choice=None))
        name, listened = log.namer(), log.listener is not None

        def emit(item: TextDelta | ReasoningDelta | Retrying | ToolCall) -> None:
            nonlocal name
            if isinstance(item, ToolCall):
                if not self.middleware:  # which could still stop the call
                    early(self.plan(name(item)))
                return
            if isinstance(item, Retrying):
                name = log.namer()
                early(None)
            if listened:
                log.announce(item)

        reply = require_answer(await self._respond(request, emit))
        if self.output and reply.stop == "end" and not reply.tool_calls:
            reply = self._validated(reply, self.output)
        if reply.stop == "malformed":
            emit(Retrying("malformed", self.model.name))
        return reply

    async def _respond(self, request: Request, emit: Emit) -> AssistantMessage:
        model = reading_text(self.model)
        if not self.middleware:
            return await model.respond(request, emit)
        replies: list[AssistantMessage] = []
        asked = False

        async def proceed(request: Request) -> AssistantMessage:
            nonlocal asked
            if asked:
                emit(Retrying("middleware", self.model.name))
            asked = True
            replies.append(await model.respond(request, emit))
            return replies[-1]

        reply = await chain(self.middleware, self.context, proceed)(request)
        if not isinstance(reply, AssistantMessage):
            raise ConfigError("Model middleware must return the reply, an AssistantMessage.")
        if not replies or reply.text != replies[-1].text:
            if asked:
                emit(Retrying("middleware", self.model.name))
            emit(TextDelta(reply.text))
        # All that the model wrote is paid for, whichever reply is kept.
        usages = [each.usage for each in replies if each.usage]
        if usages:
            reply = replace(reply, usage=Usage.total(usages) if usages[1:] else usages[0])
        elif not replies:
            reply = replace(reply, usage=Usage(price=0.0))
        return reply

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
        return await compact(log, overflowed, bool(self.template.tools), self._ask_aside)

    async def _ask_aside(self, instructions: str, content: Content) -> AssistantMessage:
        settings = replace(self.template.settings, tool_choice=None, stop=())
        extra = {
            provider: {k: v for k, v in fields.items() if k not in ("tools", "tool_choice")}
            for provider, fields in settings.extra.items()
        }
        message = UserMessage((content,), "harness")
        request = Request([message], settings=replace(settings, extra=extra), guidance=instructions)
        return await self._respond(request, lambda _: None)
