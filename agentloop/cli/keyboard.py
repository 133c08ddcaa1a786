"""Reads what the user types, at a prompt and while the agent works."""

import _thread
import asyncio
import io
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.console import Console, RenderableType

from agentloop.cli.text import safe
from agentloop.data.errors import NoRunError

PROMPT = "> "
_PASTE_GAP_SECONDS = 0.02


class Keyboard:
    """Lines from standard input, as they come. The prompts stay out of a redirected output."""

    can_suggest = False

    def __init__(self, console: Console) -> None:
        self.console = console
        self.unsent: list[str] = []
        """Messages that came just after their run had stopped."""
        self.draft = ""
        """What was being typed when it stopped."""

    def message(self) -> str:
        """The user's next prompt, or `EOFError`."""
        self.console.print()
        return self.reply(PROMPT)

    def reply(self, question: str, suggestion: str = "") -> str:
        """The answer to a question, or `EOFError`. What was typed before it is no answer."""
        if sys.platform != "win32" and sys.stdin.isatty() and question != PROMPT:
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        return _unless_exit(self._read(question, suggestion))

    def _read(self, question: str, suggestion: str) -> str:
        self.console.print(question, end="" if sys.stdin.isatty() else "\n")
        return input()


class Terminal(Keyboard):
    """With line editing and history, and a prompt that stays open while the agent works."""

    can_suggest = True

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        keys = KeyBindings()
        keys.add("enter")(_enter)
        if isinstance(output := create_output(sys.stderr), Vt100_Output):
            output.enable_cpr = False  # a terminal's report of its cursor would pass for typing
        self._chat = PromptSession[str](key_bindings=keys, output=output)
        self._questions = PromptSession[str](key_bindings=keys, output=output)

    def message(self) -> str:
        self.console.print()
        if self.unsent:
            self.console.print(PROMPT + safe(self.unsent[0]))
            return _unless_exit(self.unsent.pop(0))
        draft, self.draft = self.draft, ""
        self._chat.app.erase_when_done = False
        return _unless_exit(self._chat.prompt(PROMPT, default=draft, refresh_interval=0))

    def _read(self, question: str, suggestion: str) -> str:
        clear_typeahead(self._chat.input)
        return self._questions.prompt(question, default=suggestion)

    @contextmanager
    def steering(
        self, send: Callable[[str], None], status: Callable[[], RenderableType]
    ) -> Iterator[None]:
        """Send each line that is typed. Above the prompt is `status`, and above that all output.

        It has a thread of its own, so that Ctrl-C works even if a tool blocks the run's.
        """
        loop, file, renderer = asyncio.new_event_loop(), self.console.file, self._chat.app.renderer

        def print_above(text: str) -> None:
            renderer.erase()
            print(text, end="", file=file, flush=True)
            self._chat.app.invalidate()

        task = loop.create_task(self._steer(send, status))
        thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([task]),))
        lines: Any = _Lines(lambda text: loop.call_soon_threadsafe(print_above, text), sys.stderr)
        self.console.file = lines
        thread.start()
        try:
            with redirect_stdout(lines), redirect_stderr(lines):
                yield
        finally:
            self.console.file = file
            lines.close()
            loop.call_soon_threadsafe(task.cancel)
            thread.join()
            loop.close()

    async def _steer(
        self, send: Callable[[str], None], status: Callable[[], RenderableType]
    ) -> None:
        def prompt() -> ANSI:
            with self.console.capture() as captured:
                self.console.print(status())
            return ANSI(captured.get() + PROMPT)

        self._chat.app.erase_when_done = True
        while True:
            draft, self.draft = self.draft, ""
            try:
                text = await self._chat.prompt_async(
                    prompt, default=draft, refresh_interval=1 / 8, handle_sigint=False
                )
                if text.strip() == "/exit":
                    self.unsent.append("/exit")
                elif text.strip():
                    send(text.strip())
            except NoRunError:
                self.unsent.append(text.strip())
            except KeyboardInterrupt:
                _thread.interrupt_main()
            except EOFError:
                pass
            except asyncio.CancelledError:
                self.draft = self._chat.default_buffer.text
                raise


def _unless_exit(line: str) -> str:
    if line.strip() == "/exit":
        raise EOFError
    return line.strip()


def _enter(event: KeyPressEvent) -> None:
    """Where a terminal does not mark a paste, its lines still come faster than anyone types."""
    if event.key_processor.input_queue or (
        sys.platform != "win32" and select.select([sys.stdin], [], [], _PASTE_GAP_SECONDS)[0]
    ):
        event.current_buffer.newline(copy_margin=False)
    else:
        event.current_buffer.validate_and_handle()


class _Lines(io.TextIOBase):
    """Passes whole lines on, since the prompt is redrawn after each."""

    encoding = "utf-8"

    def __init__(self, take: Callable[[str], object], file: TextIO) -> None:
        self._take, self._file, self._rest = take, file, ""
        self.buffer, self.fileno = file.buffer, file.fileno  # type: ignore[method-assign]

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        whole, newline, self._rest = (self._rest + text).rpartition("\n")
        if newline:
            try:
                self._take(whole + newline)
            except RuntimeError:  # from a tool or a log handler that outlived its run
                self._file.write(whole + newline)
        return len(text)

    def close(self) -> None:
        if self._rest:
            self.write("\n")
        self._file.flush()
