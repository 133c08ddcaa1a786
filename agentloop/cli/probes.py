"""Small tasks that show whether a real model can do what the loop needs."""

import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Literal

from agentloop.agent import Agent
from agentloop.data import errors
from agentloop.data.events import Replied, Retrying, TextDelta, ToolFinished
from agentloop.data.messages import AssistantMessage, Message, Reasoning
from agentloop.data.usage import Usage
from agentloop.models.protocol import Model, Settings
from agentloop.models.text.history import parses_calls
from agentloop.tools.definition import tool

Mode = Literal["native", "react"]
Verdict = tuple[Literal["passed", "failed", "unknown", "n/a"], str]
Order = Literal["A17", "B52"]

QUESTION = "What are the receipt number and the parcel number of order A17?"
INSTRUCTIONS = "Use the tools, several at once where you can. Then answer in one sentence."
_RECEIPTS, _PARCELS = {"A17": 481, "B52": 726}, {"A17": 935, "B52": 158}
_NOT_THE_MODEL = (
    errors.AuthError,
    errors.QuotaError,
    errors.RateLimitError,
    errors.UnavailableError,
)


@tool(read_only=True)
def get_receipt(order: Order) -> int:
    """Get an order's receipt number."""
    return _RECEIPTS[order]


@tool(read_only=True)
def get_parcel(order: Order) -> int:
    """Get an order's parcel number."""
    return _PARCELS[order]


@dataclass
class Numbers:
    receipt: int
    parcel: int


@dataclass
class Trial:
    """What was seen of one run."""

    replies: list[AssistantMessage] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    """The last reply's text, as it was streamed."""
    messages: list[Message] = field(default_factory=list)
    output: Any = None
    error: errors.AgentError | None = None

    @property
    def most_calls(self) -> int:
        return max((len(reply.tool_calls) for reply in self.replies), default=0)

    def verdict(self, passed: bool, detail: str = "") -> Verdict:
        if passed:
            return "passed", detail
        if isinstance(self.error, errors.MaxStepsError):
            return "failed", f"No answer after {len(self.replies)} replies."
        if self.error:
            is_outage = isinstance(self.error, _NOT_THE_MODEL)
            return "unknown" if is_outage else "failed", str(self.error)
        return "failed", f"It answered: {self.output}"

    def says(self, *numbers: int) -> Verdict:
        return self.verdict(all(str(number) in str(self.output) for number in numbers))


class Check(logging.Handler):
    """The probes of one model. As a handler, it hears what the provider refused on the way."""

    def __init__(self, model: Model, max_tokens: int) -> None:
        super().__init__(logging.WARNING)
        self.mode: Mode | None = None
        """The first mode in which the model drove the loop."""
        self.usages: list[Usage] = []
        self.warnings: list[str] = []
        self._model, self._max_tokens = model, max_tokens

    def emit(self, record: logging.LogRecord) -> None:
        self.warnings.append(record.getMessage())

    async def probes(self) -> AsyncIterator[tuple[str, Verdict]]:
        """Each probe's name and verdict, as it ends."""
        modes: tuple[Mode, ...] = ("native", "react")
        for mode in modes:
            task = await self._run(mode)
            if isinstance(task.error, _NOT_THE_MODEL) and not self.usages:
                raise task.error
            suffix = ", in ReAct" * (mode == "react")
            calls = [call for reply in task.replies for call in reply.tool_calls]
            right = any(
                call.name in ("get_receipt", "get_parcel") and call.arguments == {"order": "A17"}
                for call in calls
            )
            as_text = parses_calls(task.replies, self._model.name) is False
            how = "The server leaves calls in the text, where agentloop reads them." * as_text
            yield f"A call{suffix}", task.verdict(right, how)
            follow_up = task.says(_RECEIPTS["A17"], _PARCELS["A17"])
            yield f"A follow-up{suffix}", follow_up if calls else ("n/a", "It made no call.")
            if right and follow_up[0] == "passed":
                self.mode = mode
                break
        for name, probe in (
            ("Parallel calls", self._parallel_calls),
            ("The parallel switch", self._parallel_switch),
            ("Streaming", self._streaming),
            ("A second prompt", self._second_prompt),
            ("A typed answer", self._typed_answer),
            ("Reasoning sent back", self._reasoning),
            ("A cache hit", self._cache),
        ):
            yield name, await probe(task) if self.mode else ("unknown", "Not tried.")

    async def _parallel_calls(self, task: Trial) -> Verdict:
        if task.most_calls > 1:
            return "passed", ""
        return "failed", "It made one call in each reply, so tasks take more steps."

    async def _parallel_switch(self, task: Trial) -> Verdict:
        trial = await self._run(parallel_tool_calls=False, max_steps=1)
        if trial.most_calls > 1 or self._refused("parallel"):
            fate = "refused" if self._refused("parallel") else "ignored"
            return "failed", f"It is {fate}. agentloop still runs the calls one at a time."
        if trial.most_calls and task.most_calls < 2:
            return "unknown", "It is accepted, but the model makes one call at a time anyway."
        return trial.verdict(trial.most_calls == 1)

    async def _streaming(self, task: Trial) -> Verdict:
        if "".join(task.pieces).strip() != task.replies[-1].text.strip():
            return "failed", "The streamed text is not the answer."
        if len(task.pieces) < 2:
            return "unknown", "The answer came in one piece."
        return "passed", f"{len(task.pieces)} pieces"

    async def _second_prompt(self, task: Trial) -> Verdict:
        trial = await self._run(prompt="And the parcel number of B52?", history=task.messages)
        return trial.says(_PARCELS["B52"])

    async def _typed_answer(self, _: Trial) -> Verdict:
        trial = await self._run(instructions="Use the tools.", output=Numbers)
        return trial.verdict(trial.output == Numbers(_RECEIPTS["A17"], _PARCELS["A17"]))

    async def _reasoning(self, _: Trial) -> Verdict:
        if self.mode == "react":
            return "n/a", "In ReAct mode, past replies go back as text."
        trial = await self._run(reasoning="low", max_steps=2)
        if self._refused("sent back"):
            return "failed", "It is refused, so agentloop asks again without it."
        parts = trial.replies[0].content if trial.replies else ()
        if parts and not any(isinstance(part, Reasoning) and part.private for part in parts):
            return "n/a", "The model gave no reasoning that its provider takes back."
        return trial.verdict(len(trial.replies) > 1)

    async def _cache(self, _: Trial) -> Verdict:
        if not Usage.total(self.usages).cache_read_tokens:
            # Some providers cache no prompt of under 4,096 tokens.
            stock = " ".join(f"Shelf {number} is full." for number in range(1000))
            for _attempt in range(2):
                trial = await self._run(prompt="Say OK.", instructions=stock, max_steps=1)
                if not trial.replies:
                    return "unknown", trial.verdict(False)[1]
        spent = Usage.total(self.usages)
        if spent.cache_read_tokens:
            return "passed", f"{spent.cache_read_tokens:,} tokens"
        if spent.cache_write_tokens:
            return "failed", "The provider wrote to its cache, and read nothing from it."
        return "unknown", "The provider reported no cached tokens. It may have no cache."

    def _refused(self, what: str) -> bool:
        return any(what in warning.partition(" refused ")[2] for warning in self.warnings)

    async def _run(
        self,
        mode: Mode | None = None,
        prompt: str = QUESTION,
        history: list[Message] | None = None,
        reasoning: Literal["low"] | None = None,
        **options: Any,
    ) -> Trial:
        trial = Trial()
        agent: Agent[Any] = Agent(
            self._model,
            tools=[get_receipt, get_parcel],
            mode=mode or self.mode,
            settings=Settings(max_tokens=self._max_tokens, reasoning=reasoning),
            **{"instructions": INSTRUCTIONS, "max_steps": 5, **options},
        )
        try:
            async with agent.stream(prompt, history=history) as events:
                async for event in events:
                    if isinstance(event, TextDelta):
                        trial.pieces.append(event.text)
                    elif isinstance(event, Retrying | ToolFinished):
                        trial.pieces.clear()
                    elif isinstance(event, Replied):
                        trial.replies.append(event.message)
                        self.usages.append(event.message.usage or Usage())
            trial.messages, trial.output = events.result.messages, events.result.output
        except errors.ConfigError:
            raise
        except errors.AgentError as error:
            trial.error = error
        return trial
