"""The `Model` that gives a text-only model tool calls."""

import re
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache

from agentloop.data.errors import ConfigError
from agentloop.data.events import ReasoningDelta, Retrying, TextDelta
from agentloop.data.messages import AssistantMessage, Part, Reasoning, Text, ToolCall
from agentloop.data.usage import Usage
from agentloop.models.protocol import Emit, Emitted, Model, Request, StopReply, billing_of
from agentloop.models.react.history import Transcript, wrap_origin
from agentloop.models.react.labels import ENGLISH, Labels
from agentloop.models.react.parser import THINKING, Parser, Piece
from agentloop.models.react.prompt import DEFAULT, Format, in_labels
from agentloop.models.text import is_vendors_own
from agentloop.models.text.thinking import Splitter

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
        state: tuple[Model, Transcript] | None = request.memo.get(self)
        request.memo[self] = model, transcript = state or (self._resolve(), Transcript(self._form))
        if request.original is not None and not request.tools:
            # Another ReAct, further out, has written the history and will read the reply.
            if self.prompt != DEFAULT:
                request = replace(request, guidance=transcript.guidance(request.original))
            return await model.respond(request, emit)
        rewritten = replace(
            request,
            messages=transcript.update(request),
            tools=(),
            settings=replace(request.settings, tool_choice=None),
            parallel_tool_calls=True,
            output_schema=None,  # a server that enforced it would leave no way to write an action
            guidance=transcript.guidance(request),
            original=request,
        )
        reader = _Reader(request, emit, transcript, model.name)
        splitter = Splitter(reader.receive, request.messages)
        reply = await model.respond(rewritten, splitter.receive)
        thinking, text = splitter.split(reply.text)
        with suppress(StopReply):
            splitter.finish(thinking, text)
        return reader.finish(reply, thinking.strip())

    def _resolve(self) -> Model:
        if not isinstance(self.model, str):
            return self.model
        from agentloop.adapters import model_from_name

        return model_from_name(self.model)


class _Reader:
    """Stands between the inner model and the loop for one reply."""

    def __init__(self, request: Request, emit: Emit, seen: Transcript, model: str) -> None:
        self._request, self._emit, self._form = request, emit, seen.form
        self._parser = Parser(request, self._form)
        self._demand = self._form.demand(request)
        self._choice = request.settings.tool_choice if self._demand else None
        # An observation or an answer may then be part of the thinking, so all must be read.
        self._may_be_thinking = bool(_OPENS_THINKING.search(model)) or seen.thinks_in_text
        self._is_new_model = not (seen.has_replied or is_vendors_own(model))
        self._has_emitted = False

    def receive(self, event: Emitted) -> None:
        if isinstance(event, TextDelta):
            self._pass_on(self._parser.feed(event.text))
            doubtful = self._is_new_model and self._parser.began_with_prose
            if self._parser.done and not (self._may_be_thinking or doubtful):
                raise StopReply
        elif isinstance(event, Retrying):
            self._parser = Parser(self._request, self._form)
            if self._has_emitted or event.reason != "revised":
                self._emit(event)
        elif isinstance(event, ReasoningDelta):
            self._may_be_thinking = self._is_new_model = False  # it comes apart from the text
            self._pass_on([event])

    def finish(self, reply: AssistantMessage, thinking: str) -> AssistantMessage:
        parser, stop, problem = self._parser, reply.stop, reply.problem
        # Where we hung up, the reply was already whole, however the unread rest of it ended.
        if parser.done and stop != "refusal":
            stop, problem = "end", ""
        # Some servers lift <tool_call> text into native calls, even when sent no tools.
        lifted = [] if parser.done else [replace(call, private=None) for call in reply.tool_calls]
        self._pass_on([*parser.close(whole=stop == "end"), *lifted])
        parts: list[Part] = [*parser.parts, *lifted]
        if stop == "end" and (fault := self._fault(parts, bool(lifted))):
            problem = f"{self._form.reworded(fault)} {self._form.say('reminder')}"
            stop = "malformed"
        if stop == "malformed":
            parts = []
        if stop != "end" and not any(isinstance(part, Text) for part in parts) and parser.written:
            parts.append(Text(parser.written, commentary=True))
        own = [part for part in reply.content if not isinstance(part, Text | ToolCall)]
        own += [Reasoning(thinking, THINKING)] if thinking else []
        origin = wrap_origin(reply.origin)
        return AssistantMessage((*own, *parts), stop, problem, origin, reply.usage)

    def _pass_on(self, pieces: list[Piece]) -> None:
        for piece in filter(self._allows, pieces) if self._choice else pieces:
            self._has_emitted = True
            self._emit(piece)

    def _allows(self, piece: Piece | Part) -> bool:
        """Whether the tool choice allows this."""
        if isinstance(piece, ToolCall):
            return self._choice != "none" and self._choice in (None, "required", piece.name)
        return self._choice in (None, "none") or not isinstance(piece, Text | TextDelta)

    def _fault(self, parts: list[Part], lifted: bool) -> str:
        if self._parser.problem and not lifted:
            return self._parser.problem
        judged = [part for part in parts if isinstance(part, ToolCall)] or parts or [Text("")]
        return "" if all(map(self._allows, judged)) else self._demand
