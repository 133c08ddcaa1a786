"""The `Model` that gives a text-only model tool calls."""

import re
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache, partial

from agentloop.data.errors import ConfigError
from agentloop.data.events import ReasoningDelta, Retrying, TextDelta
from agentloop.data.messages import AssistantMessage, Part, Text, ToolCall
from agentloop.data.usage import Usage
from agentloop.models.protocol import Emit, Emitted, Model, Request, StopReply, billing_of
from agentloop.models.react.history import Transcript, wrap_origin
from agentloop.models.react.labels import ENGLISH, Labels
from agentloop.models.react.parser import Parser, Piece, is_thinking
from agentloop.models.react.prompt import DEFAULT, Format, Guide, in_labels
from agentloop.models.text import is_vendors_own
from agentloop.models.text.calls import Tools
from agentloop.models.text.thinking import split_thinking

_OPENS_THINKING = re.compile(r"\br1\b|qwq|thinking|qwen-?3\.[5-9]", re.I)
"""Models whose chat templates open `<think>`, so that a reply begins inside it."""
_format = lru_cache(maxsize=32)(Format)


class ReAct:
    """Runs a model with `Thought:`, `Action:` and `Observation:` text in place of native tools.

    `Agent(mode="react")` does this for you. Pass `ReAct(model, prompt=...)` as an agent's model
    to use your own prompt, in which `{tools}` stands for the tools' definitions and `{parallel}`
    for a sentence on how many actions a reply may hold. Its labels may be English or Chinese,
    or any others that you give as `labels`.
    """

    reads_text = True

    def __init__(
        self, model: Model | str, *, prompt: str = DEFAULT, labels: Labels = ENGLISH
    ) -> None:
        if not isinstance(prompt, str):
            raise ConfigError(f"ReAct's prompt must be text, not {type(prompt).__name__}.")
        if not isinstance(labels, Labels):
            raise ConfigError(f"ReAct's labels must be a Labels, not {type(labels).__name__}.")
        self.model = model
        self.prompt = in_labels(prompt, asdict(labels)) if prompt == DEFAULT else prompt
        self._form = _format(self.prompt, labels)

    @property
    def name(self) -> str:
        return self.model if isinstance(self.model, str) else self.model.name

    @property
    def window(self) -> int | None:
        return self._resolve().window

    @property
    def billing(self) -> Usage | None:
        return billing_of(self._resolve())

    @property
    def address(self) -> str:
        return getattr(self._resolve(), "address", "")

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        state: tuple[Model, Transcript, Guide] | None = request.memo.get(self)
        if state is None:
            state = request.memo[self] = (
                self._resolve(),
                Transcript(self._form),
                Guide(self._form),
            )
        model, transcript, guide = state
        if request.original is not None and not request.tools:
            # Another ReAct, further out, has written the history and will read the reply.
            if self.prompt != DEFAULT:
                request = replace(request, guidance=guide.write(request.original))
            return await model.respond(request, emit)
        tools = Tools.of(request)
        rewritten = replace(
            request,
            messages=transcript.update(request, tools),
            tools=(),
            settings=replace(request.settings, tool_choice=None),
            parallel_tool_calls=True,
            output_schema=None,  # a server that enforced it would leave no way to write an action
            guidance=guide.write(request),
            original=request,
        )
        reader = _Reader(request, emit, tools, transcript, self._form, model.name)
        return reader.finish(await model.respond(rewritten, reader.receive))

    def _resolve(self) -> Model:
        if not isinstance(self.model, str):
            return self.model
        from agentloop.adapters import model_from_name

        return model_from_name(self.model)


class _Reader:
    """Stands between the inner model and the loop for one reply."""

    def __init__(
        self, request: Request, emit: Emit, tools: Tools, seen: Transcript, form: Format, model: str
    ) -> None:
        self._emit, self._form, self._messages = emit, form, request.messages
        typed = request.output_schema is not None
        self._new_parser = partial(Parser, tools, seen.quotable, seen.results, form, typed=typed)
        self._demand = form.demand(request)
        # An observation or an answer may then be part of the thinking, so all must be read.
        self._may_be_thinking = bool(_OPENS_THINKING.search(model)) or seen.thinks_in_text
        self._unknown = not (seen.has_replied or is_vendors_own(model))
        self._choice = request.settings.tool_choice if self._demand else None
        self._parser = self._new_parser()
        self._stopped = False

    def receive(self, event: Emitted) -> None:
        if isinstance(event, TextDelta):
            self._pass_on(self._parser.feed(event.text))
            doubtful = self._unknown and self._parser.began_with_prose
            if self._parser.done and not (self._may_be_thinking or doubtful):
                raise StopReply
        elif isinstance(event, Retrying):
            self._parser = self._new_parser()
            self._emit(event)
        elif isinstance(event, ReasoningDelta):
            self._may_be_thinking = self._unknown = False  # the server separates it
            self._pass_on([event])

    def finish(self, reply: AssistantMessage) -> AssistantMessage:
        thinking, rest = split_thinking(reply.text, self._messages)
        if (
            thinking
            and not self._stopped
            and not any(map(is_thinking, self._parser.parts))
            and "<think" not in reply.text
        ):
            with suppress(StopReply):
                self.receive(Retrying("revised"))
                self.receive(TextDelta(f"<think>{thinking}</think>{rest}"))
        parser = self._parser
        # Where we hung up, the reply was already whole, however the unread rest of it ended.
        hung_up = parser.done
        stop, problem = reply.stop, reply.problem
        if hung_up and stop != "refusal":
            stop, problem = "end", ""
        # Some servers lift <tool_call> text into native calls, even when sent no tools.
        lifted = [] if hung_up else [replace(call, private=None) for call in reply.tool_calls]
        with suppress(StopReply):
            self._pass_on([*parser.close(whole=stop == "end" and not self._stopped), *lifted])
        parts: list[Part] = [*parser.parts, *lifted]
        if stop == "end" and not self._stopped and (fault := self._fault(parts, bool(lifted))):
            stop, problem = (
                "malformed",
                f"{self._form.reworded(fault)} {self._form.say('reminder')}",
            )
        if stop == "malformed":
            parts = []
        if stop != "end" and not any(isinstance(part, Text) for part in parts) and parser.written:
            parts.append(Text(parser.written, commentary=True))
        own = [part for part in reply.content if not isinstance(part, Text | ToolCall)]
        return AssistantMessage(
            (*own, *parts), stop, problem, wrap_origin(reply.origin), reply.usage
        )

    def _pass_on(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if self._stopped or not self._allows(piece):
                continue
            try:
                self._emit(piece)
            except StopReply:
                self._stopped = True
                raise

    def _allows(self, piece: Piece | Part) -> bool:
        """Whether the tool choice leaves room for this."""
        if isinstance(piece, ToolCall):
            return self._choice != "none" and self._choice in (None, "required", piece.name)
        return self._choice in (None, "none") or not isinstance(piece, Text | TextDelta)

    def _fault(self, parts: list[Part], lifted: bool) -> str:
        if self._parser.problem and not lifted:
            return self._parser.problem
        judged = [part for part in parts if isinstance(part, ToolCall)] or parts or [Text("")]
        return "" if all(map(self._allows, judged)) else self._demand
