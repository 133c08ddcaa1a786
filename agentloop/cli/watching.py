"""Shows a run as it happens.

A reply that is still being written, and the calls that are running, stay in a part of the screen
that is redrawn. So text that a retry makes void is erased, and never reaches a file or a pipe.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.text import Text

from agentloop.cli.approvals import REPEAT
from agentloop.cli.screen import call_line, mark, one_line
from agentloop.cli.text import safe, safe_json
from agentloop.data import events
from agentloop.data.errors import NoRunError
from agentloop.data.events import Event
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Message, ToolResult
from agentloop.runtime.result import Result
from agentloop.runtime.stream import Stream
from agentloop.timeline.rows import readable
from agentloop.timeline.words import duration
from agentloop.tools.threads import run_blocking

if TYPE_CHECKING:
    from agentloop.cli.keyboard import Terminal

_RUNNING_SHOWN = 8
_THOUGHT_CHARACTERS = 600
_QUIET_STOP_SECONDS = 0.5

Start = Callable[[], AbstractAsyncContextManager[Stream[Any]]]


class Abandoned(KeyboardInterrupt):
    """The user would not wait for a run to stop. It may still hold its event loop and session."""


def watch(console: Console, start: Start, terminal: "Terminal | None" = None) -> Result[Any]:
    """Run to an answer or a pause, showing all but the answer itself. Ctrl-C cancels the run.

    With a `terminal`, what the user types meanwhile is sent to the run.
    """
    view, entered = _View(console), Future[Stream[Any]]()

    async def follow() -> Result[Any]:
        async with start() as stream:
            entered.set_result(stream)
            async for event in stream:
                view.take(event)
        return stream.result

    def send(text: str) -> None:
        try:
            entered.result(timeout=1).send(text)
        except TimeoutError:
            raise NoRunError("The run did not start.") from None

    def wait_for_end(ended: threading.Event) -> None:
        """This can take long: nothing stops an async tool that blocks its event loop."""
        with suppress(KeyboardInterrupt):  # two quick presses mean no more than one
            if ended.wait(_QUIET_STOP_SECONDS):
                return
        try:
            view.say((), "Stopping. Press Ctrl-C again to leave without waiting.", "yellow")
            while not ended.wait(0.1):  # Ctrl-C at the prompt is delivered only between waits
                pass
        except KeyboardInterrupt:
            raise Abandoned from None

    live = Live(
        console=console,
        get_renderable=view.now,
        transient=True,
        auto_refresh=console.is_interactive,
        refresh_per_second=8,
    )
    try:
        with terminal.steering(send, view.now) if terminal else live:
            return run_blocking(follow(), wait_for_end)
    except KeyboardInterrupt:
        view.interrupted(entered.result().messages if entered.done() else [])
        raise


class _View:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._drafts: dict[tuple[str, ...], str] = {}
        """The reply that each agent is writing, by the calls that it is inside."""
        self._thoughts: dict[tuple[str, ...], str] = {}
        self._running: dict[tuple[str, ...], tuple[events.ToolStarted, float]] = {}
        self._progress: dict[tuple[str, ...], str] = {}
        self._answer, self._last_event_at = "", time.monotonic()
        self._spinner = Spinner("line" if console.options.ascii_only else "dots", style="yellow")

    def take(self, event: Event) -> None:
        self._last_event_at = time.monotonic()
        match event:
            case events.TextDelta():
                self._drafts[event.parent] = self._drafts.get(event.parent, "") + event.text
            case events.ReasoningDelta():
                self._thoughts[event.parent] = self._thoughts.get(event.parent, "") + event.text
            case events.Retrying():
                self._thoughts.pop(event.parent, None)
                draft = self._drafts.pop(event.parent, "")
                void = ", so the partial reply is void" if draft else ""
                when = f" in {duration(event.delay)}" if event.delay else ""
                self._note(event, f"{event.reason}{void}. Asking {event.model} again{when}.")
            case events.Replied(message=reply):
                self._drafts.pop(event.parent, None)
                self._thoughts.pop(event.parent, None)
                if thought := " ".join(p.text for p in reply.content if p.type == "reasoning"):
                    said = f"{_by(event)}Thought: {one_line(thought, _THOUGHT_CHARACTERS)}"
                    self.say(event.parent, said, "dim italic")
                if reply.stop == "end" and not (reply.tool_calls or event.parent):
                    self._answer = reply.text
                elif reply.stop in ("end", "pause") and reply.text:
                    self.say(event.parent, _by(event) + reply.text)
            case events.Received():
                self.say((), f"> {event.message.text}", "bold")
            case events.Delivered():  # an answer that is no longer the last one
                self.say((), self._answer)
                self._answer = ""
            case events.HandedOff():
                self._note(event, f"Handed over to {event.to}.")
            case events.LimitReached():
                self._note(event, f"The run has reached its {event.limit}, and must answer now.")
            case events.AnswerAsked():
                self._line(event, "pending", Text(f"{one_line(event.call.name)} needs an answer"))
            case events.ToolProgress(value=str(output)):
                lines = Text(safe(output.rstrip("\n")), "dim")
                self._console.print(Padding.indent(lines, 4 * len(event.parent) + 4))
            case events.ToolProgress():
                with suppress(ValueError):  # it has no JSON form
                    self._progress[*event.parent, event.call_id] = dumps(event.value).decode()
            case events.Compacted() if event.left_out and not (event.cuts or event.summary):
                self._note(event, "An attachment was left out: the provider could not take it.")
            case events.Compacted() if event.shortens:
                self._note(event, "The conversation was compacted to fit the model's window.")
            case events.ApprovalAsked():
                self._line(event, "pending", Text(f"{one_line(event.call.name)} needs approval"))
                if event.repeat:
                    self._note(event, REPEAT)
            case events.RunEnded() if event.parent:
                self._drafts.pop(event.parent, None)
                self._thoughts.pop(event.parent, None)
            case events.ToolStarted():
                self._running[*event.parent, event.call.id] = event, time.monotonic()
                if not self._console.is_interactive:
                    self._line(event, "unfinished", call_line(event.call))
            case events.ToolFinished():
                self._finished(event)

    def interrupted(self, messages: Sequence[Message]) -> None:
        """Show what was being written, and name the writes that may or may not have been made."""
        self.say((), self._drafts.get((), ""), "dim")
        outcomes = {m.call_id: m.outcome for m in messages if isinstance(m, ToolResult)}
        for path, (event, _) in self._running.items():
            if not event.read_only and outcomes.get(path[0], "unknown") == "unknown":
                said = Text.assemble(call_line(event.call), (" has an unknown outcome.", "red"))
                self._line(event, "unknown", said, whole=True)

    def say(self, parent: tuple[str, ...], text: str, style: str = "") -> None:
        if text.strip():
            said = Text(safe(text.strip()), "dim" if parent else style)
            self._console.print(Padding.indent(said, 4 * len(parent)))

    def now(self) -> RenderableType:
        """What is under way. It is called on the thread that redraws, so it reads copies."""
        console, lines = self._console, []
        room = max(console.height - _RUNNING_SHOWN - 3, 1)
        for drafts, style in ((self._thoughts, "dim italic"), (self._drafts, "")):
            for parent, draft in drafts.copy().items():
                text = Text(safe(draft[-room * console.width :]), "dim" if parent else style)
                lines += list(text.wrap(console, console.width))
        lines = lines[-room:]
        running, frame = list(self._running.copy().values()), self._spinner.render(time.monotonic())
        assert isinstance(frame, Text)
        for event, since in running[:_RUNNING_SHOWN]:
            progress = one_line(self._progress.get((*event.parent, event.call.id), ""), 80)
            took = (f" {duration(time.monotonic() - since)} {progress}".rstrip(), "dim")
            lines.append(_fitted(event, frame, call_line(event.call), took))
        if len(running) > _RUNNING_SHOWN:
            lines.append(Text(f"  and {len(running) - _RUNNING_SHOWN} more", "dim"))
        waited = (f" {duration(time.monotonic() - self._last_event_at)}", "dim")
        return Group(*lines) if lines else Text.assemble("  ", frame, waited)

    def _finished(self, event: events.ToolFinished) -> None:
        result = event.result
        started, _ = self._running.pop((*event.parent, result.call_id), (None, 0))
        line = Text.assemble((one_line(result.name), "bold"))
        if started:
            line.append(f" {duration(event.at - started.at)}")
            if self._console.is_interactive:  # where the line of its start has been erased
                line.append(f" {one_line(safe_json(started.call.arguments), 100)}", "cyan")
        if result.is_error:
            line.append(f" {result.outcome}:", "red")
        line.append(f" {one_line(readable(result.parts))}", "dim")
        self._line(event, result.outcome, line, whole=result.is_error)

    def _note(self, event: Event, text: str) -> None:
        self.say(event.parent, one_line(_by(event) + text), "yellow")

    def _line(self, event: Event, outcome: str, text: Text, *, whole: bool = False) -> None:
        console = self._console
        line = _fitted(event, mark(console, outcome), text)
        if not whole:
            plain = console.options.ascii_only
            line.truncate(console.width, overflow="crop" if plain else "ellipsis")
        console.print(line, soft_wrap=True)


def _by(event: Event) -> str:
    return f"{event.agent}: " if event.agent else ""


def _fitted(event: Event, symbol: Text, *parts: Text | tuple[str, str]) -> Text:
    indent, by = "  " + "    " * len(event.parent), one_line(event.agent)
    return Text.assemble(indent, symbol, (f" {by}: " if by else " ", "dim"), *parts, no_wrap=True)
