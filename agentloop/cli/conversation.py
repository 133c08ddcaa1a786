"""What `run`, `chat` and `resume` share: their options, a session to drive, and its report."""

import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import click
from rich.console import Console

from agentloop.agent import Agent
from agentloop.cli.approvals import print_pending
from agentloop.cli.exits import Exit
from agentloop.cli.loading import agent_argument, configure_tracing, load_agent
from agentloop.cli.screen import console_on, print_json
from agentloop.cli.stores import choose_store, store_arguments, store_option
from agentloop.cli.text import safe, safe_json, safe_line, shell_word
from agentloop.cli.watching import Events, watch
from agentloop.errors import ConfigError, PauseError, StoreError
from agentloop.inputs import Decisions
from agentloop.jsontext import dumps, loads
from agentloop.messages import Json, ToolCall
from agentloop.result import Result
from agentloop.stores import MemoryStore
from agentloop.timeline.words import spending

F = TypeVar("F", bound=Callable[..., Any])

session_option = click.option(
    "--session", metavar="NAME", help="The session to begin or go on with. Default: a new one."
)
temporal_option = click.option(
    "--temporal", metavar="ADDRESS", help="Run on the worker behind this Temporal server."
)
_SHARED = [
    agent_argument,
    click.option("--model", metavar="MODEL", help="In place of the agent's model."),
    click.option(
        "--mode", type=click.Choice(["native", "react"]), help="In place of the agent's mode."
    ),
    store_option,
    click.option("--json", "as_json", is_flag=True, help="Print the result as one line of JSON."),
]


def agent_options(command: F) -> F:
    """The arguments of `Conversation.open`, but for the session and Temporal."""
    for option in reversed(_SHARED):
        command = option(command)
    return command


@dataclass(frozen=True, slots=True)
class Conversation:
    """One agent and one session. Answers go to standard output, and all else to `console`."""

    agent: Agent[Any]
    target: str
    session: str
    model: str | None
    flags: list[str]
    """The options that another command needs to go on in the same way."""
    console: Console
    as_json: bool
    temporal: str | None

    @classmethod
    def open(
        cls,
        target: str,
        session: str | None,
        model: str | None,
        mode: Literal["native", "react"] | None,
        store: str | None,
        as_json: bool,
        temporal: str | None = None,
    ) -> "Conversation":
        if temporal and (mode or store):
            raise click.UsageError("With --temporal, the worker sets the mode and the store.")
        agent = load_agent(target)
        configure_tracing()  # after the import, which may install the application's own provider
        given = {"--model": model, "--mode": mode, "--temporal": temporal}
        flags = [word for name, value in given.items() if value for word in (name, value)]
        if not temporal:
            chosen = choose_store(store, agent)
            agent = replace(agent, mode=mode or agent.mode, store=chosen)
            flags += store_arguments(chosen)
        if session is None:
            session = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        return cls(agent, target, session, model, flags, console_on(sys.stderr), as_json, temporal)

    def say(self, prompt: str) -> Result[Any]:
        return self._drive(
            lambda agent: agent.stream(prompt, session=self.session, model=self.model)
        )

    def resume(self, decisions: Decisions) -> Result[Any]:
        return self._drive(
            lambda agent: agent.resume_stream(self.session, decisions, model=self.model)
        )

    def _drive(self, begin: Callable[[Any], AbstractAsyncContextManager[Events]]) -> Result[Any]:
        @asynccontextmanager
        async def on_temporal(address: str) -> AsyncIterator[Events]:
            from agentloop.cli.temporal import remote

            async with remote(self.agent, address) as agent, begin(agent) as stream:
                yield stream

        address = self.temporal
        try:
            return watch(
                self.console, lambda: on_temporal(address) if address else begin(self.agent)
            )
        except Exception as error:
            self._emit("failed", error={"type": type(error).__name__, "message": str(error)})
            if not isinstance(error, ConfigError | PauseError | StoreError):  # it can be resumed
                self._sign_off()
            raise
        except KeyboardInterrupt:
            self._emit("cancelled")
            self._sign_off()
            raise

    def finish(self, result: Result[Any]) -> None:
        """Report how `run` or `resume` ended."""
        if result.status == "paused":
            self.pause({call.id: call for call in result.pending}, _usage(result))
        self.answer(result)
        self._sign_off(f"; tokens: {spending(result.usage)}")

    def answer(self, result: Result[Any]) -> None:
        output = result.output
        plain = output if isinstance(output, str) else loads(dumps(output))
        self._emit("done", output=plain, usage=_usage(result))
        if not self.as_json:
            click.echo(safe(output) if isinstance(output, str) else safe_json(plain, indent=2))

    def pause(self, pending: dict[str, ToolCall], usage: Json | None = None) -> None:
        """Show the pending calls and the commands that decide them, and exit."""
        calls = [{"id": id, "name": c.name, "arguments": c.arguments} for id, c in pending.items()]
        commands = {verb: self._command(verb, list(pending)) for verb in ("approve", "deny")}
        self._emit("paused", pending=calls, usage=usage, resume=commands["approve"])
        for call_id, call in pending.items():
            print_pending(self.console, call_id, call)
        if not self.temporal and isinstance(self.agent._store, MemoryStore):
            self.console.print(
                "\nPaused for approval, but the agent's store is in memory, so it cannot be "
                "resumed. Run it with --store FILE, or with `agentloop chat`."
            )
        else:
            self.console.print("\nPaused for approval.", style="bold yellow")
            for verb, command in commands.items():
                self.console.print(f"To {verb}:\n  {command}", soft_wrap=True)
        raise SystemExit(Exit.PAUSED)

    def _command(self, verb: str, call_ids: list[str]) -> str:
        names = [self.target, self.session]
        options = [*self.flags, *(word for id in call_ids for word in (f"--{verb}", id))]
        dashed = any(name.startswith("-") for name in names)
        words = [*options, "--", *names] if dashed else [*names, *options]
        return " ".join(map(shell_word, ["agentloop", "resume", *words]))

    def _emit(self, status: str, **fields: Any) -> None:
        if self.as_json:
            empty: Json = {"output": None, "pending": [], "usage": None}
            print_json({"status": status, "session": self.session, **empty, **fields})

    def _sign_off(self, more: str = "") -> None:
        self.console.print(f"Session {safe_line(self.session)}{more}", style="dim", soft_wrap=True)


def _usage(result: Result[Any]) -> Json:
    counts = ("input", "output", "cache_read", "cache_write", "reasoning")
    names = [*(f"{count}_tokens" for count in counts), "estimated", "cost"]
    return {name: getattr(result.usage, name) for name in names}
