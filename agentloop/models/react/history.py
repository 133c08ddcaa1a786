"""Writes a neutral history as ReAct text, each message once."""

from dataclasses import replace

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
from agentloop.models.protocol import Request, ToolSpec
from agentloop.models.react.parser import THINKING, THOUGHT
from agentloop.models.react.prompt import READ_RESULT, Format, fill, is_read_result
from agentloop.models.text.calls import Tools
from agentloop.models.text.history import count_read, rewrite, write_results

_WIRE = "react:"


def wrap_origin(origin: Origin | None) -> Origin:
    """A ReAct reply's origin. No adapter takes it for its own, so none is sent its reasoning."""
    return replace(origin, wire=_WIRE + origin.wire) if origin else Origin(_WIRE)


class Transcript:
    """One run's prompt and history, as the inner model sees them."""

    def __init__(self, form: Format) -> None:
        self.thinks_in_text = self.has_replied = False
        self.form = form
        self._read: tuple[Message, ...] = ()
        self._read_result: ToolSpec | None = None
        self._shown: tuple[object, ...] = ()
        self._guidance = ""
        self._restart()

    def _restart(self) -> None:
        self._written: list[Message] = []
        self._demand = ""
        self._step = 0  # for prompts that number their labels
        self._introduced = False

    def guidance(self, request: Request) -> str:
        """The filled-in prompt, which is written again only if what it shows has changed."""
        typed = request.output_schema is not None
        shown = (request.guidance, request.tools, request.parallel_tool_calls, typed)
        if shown != self._shown:
            self._shown, self._guidance = shown, fill(self.form, request)
        return self._guidance

    def update(self, request: Request) -> list[Message]:
        """The messages to send. A tool choice joins the last, so the system prompt never varies."""
        if not (old := count_read(self._read, request.messages)):
            self._restart()
        added, demand = request.messages[old:], self.form.demand(request)
        self._read_result = next(filter(is_read_result, reversed(request.tools)), None)
        added = [self._with_introduction(m) if isinstance(m, UserMessage) else m for m in added]
        tools = Tools.of(request)
        new = rewrite(added, lambda reply: self._reply(reply, tools), self._observations)
        last = new[-1] if new else None
        if demand and isinstance(last, UserMessage) and last.author in ("user", "harness"):
            new[-1] = replace(last, content=(*last.content, Text(f"\n\n{demand}")))
        elif demand and (new or demand != self._demand):
            new.append(UserMessage((Text(demand),), "harness"))
        self._read, self._demand = tuple(request.messages), demand
        self._written += new
        return self._written.copy()

    def _introduction(self, notice: str) -> str:
        """The description of `read_result`, for the first notice that names it."""
        if self._introduced or not self._read_result or READ_RESULT not in notice:
            return ""
        self._introduced = True
        return self.form.describe(self._read_result)

    def _with_introduction(self, message: UserMessage) -> UserMessage:
        if reader := self._introduction(message.text):
            return replace(message, content=(*message.content, Text(f"\n\n{reader}")))
        return message

    def _reply(self, message: AssistantMessage, tools: Tools) -> AssistantMessage:
        """A provider's own reasoning is left out: it is tied to the text that this replaces."""
        ours = message.origin is not None and message.origin.wire.startswith(_WIRE)
        acts, form, step = bool(message.tool_calls), self.form, self._step + 1
        self._step = step if acts else self._step if message.stop == "malformed" else 0
        self.has_replied |= ours
        self.thinks_in_text |= any(part.private == THINKING for part in message.content)
        lines: list[str] = []
        for part in message.content:
            if isinstance(part, ToolCall):
                lines.append(form.call(part, tools, step))
            elif isinstance(part, Text):
                if part.commentary and ours:
                    lines = [part.text]  # a reply that could not be used, as it was written
                elif part.text.strip() and (acts or part.commentary):
                    lines.append(form.label("thought", step) + part.text)
            elif part.private == THOUGHT and isinstance(part, Reasoning):
                lines.append(form.label("thought", step) + part.text)
        answer = "".join(
            p.text for p in message.content if isinstance(p, Text) and not p.commentary
        )
        if answer and not acts:
            lines.append(form.answer(answer, step))
        media = [part for part in message.content if isinstance(part, Media)]
        return AssistantMessage((*media, Text("\n".join(lines))) if lines else tuple(media))

    def _observations(self, results: list[ToolResult]) -> tuple[Content, ...]:
        form = self.form
        reader = self._introduction("".join(result.notice for result in results))
        ending = f"{reader}\n\n{form.say('next')}".strip()
        label = form.label("observation", self._step)
        return write_results(results, (label, ""), form.words.anywhere, ending)
