"""What `run`, `chat` and `resume` share: their options, a session to drive, and its report."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

import click

from agentloop.agent import ResumeOptions
from agentloop.cli.approvals import print_pending
from agentloop.cli.exits import Exit, report
from agentloop.cli.limits import Limits, raised, with_limits
from agentloop.cli.loading import (
    agent_argument,
    configure_tracing,
    deps_option,
    load_agent,
    load_deps,
)
from agentloop.cli.screen import console_on, output_diverted, print_json
from agentloop.cli.stores import default_store, given_store, store_flags, store_option
from agentloop.cli.text import safe, safe_json, safe_line, shell_word
from agentloop.cli.watching import watch
from agentloop.core.log import Log
from agentloop.data.errors import ConfigError, PauseError, StoreError
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json
from agentloop.data.usage import Usage
from agentloop.runtime.decisions import Decisions
from agentloop.runtime.inputs import require_deps
from agentloop.runtime.result import PendingCall, Result, pending_calls
from agentloop.runtime.stream import Stream
from agentloop.stores import MemoryStore
from agentloop.stores.sessions import open_log
from agentloop.timeline.words import spending
from agentloop.tools.threads import run_blocking

if TYPE_CHECKING:
    from agentloop.cli.keyboard import Terminal

F = TypeVar("F", bound=Callable[..., Any])
_EMPTY: Json = dict.fromkeys(["session", "agent", "limit", "output", "usage", "error", "resume"])
_EMPTY["pending"] = ()


def _session_name(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    if name is not None and not (name and name.isprintable()):
        raise click.BadParameter("it must be printable text.")
    if name and name.lower().endswith(".jsonl"):
        raise click.BadParameter("`show` and `replay` take a name that ends in .jsonl for a file.")
    return name


session_option = click.option(
    "--session", metavar="NAME", callback=_session_name, help="Store it as, or go on with, NAME."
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
    deps_option,
    store_option,
    click.option("--json", "as_json", is_flag=True, help="Print the result as one line of JSON."),
]


def agent_options(command: F) -> F:
    """The arguments of `Conversation`, but for the session and Temporal."""
    for option in reversed(_SHARED):
        command = option(command)
    return command


class Conversation:
    """One agent and one session. Answers go to standard output, and all else to `console`."""

    def __init__(
        self,
        target: str,
        model: str | None,
        mode: Literal["native", "react"] | None,
        deps: str | None,
        store: str | None,
        as_json: bool,
        session: str | None = None,
        temporal: str | None = None,
        limits: Limits | None = None,
    ) -> None:
        if temporal and (mode or deps or store or limits):
            raise click.UsageError(
                "With --temporal, the worker sets the mode, deps, store and limits."
            )
        self._target, self._temporal, self._limits = target, temporal, limits or {}
        self.console, self.as_json = console_on(sys.stderr), as_json
        self.agent = with_limits(load_agent(target), self._limits)
        self.options = ResumeOptions(model=model)
        if deps:
            self.options["deps"] = load_deps(deps)
        configure_tracing()  # after the import, which may install the application's own provider
        self._is_named = session is not None
        new_name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        self.session = new_name if session is None else session
        self._flags = _as_flags({"model": model, "mode": mode, "deps": deps, "temporal": temporal})
        """The options that another command needs to go on in the same way."""
        self.is_unsaved = False
        """No session or store was asked for, so it reaches the disk only to be resumed."""
        if not temporal:
            chosen = given_store(store, self.agent)
            self._flags += store_flags(store, chosen)
            if chosen is None:
                self.is_unsaved = session is None
                chosen = MemoryStore() if self.is_unsaved else default_store()
            self.agent = replace(self.agent, mode=mode or self.agent.mode, store=chosen)

    def pending(self) -> list[PendingCall]:
        """The calls that the stored session waits on. Those on Temporal are not known here."""
        store = None if self._temporal else self.agent.spec.store
        log = Log() if store is None else run_blocking(open_log(store, self.session))
        if waiting := pending_calls(log):  # before a decision is asked for in vain
            require_deps(log, self.options.get("deps"))
        return waiting

    def take(self, step: str | Decisions, terminal: "Terminal | None" = None) -> Result[Any]:
        """Send a prompt or decisions, and show the run until it answers or pauses."""

        @asynccontextmanager
        async def start() -> AsyncIterator[Stream[Any]]:
            agent: Any = self.agent
            if self._temporal:
                from agentloop.cli.temporal import remote

                agent = await remote(agent, self._target, self._temporal)
            if isinstance(step, str):
                more = {"keep_open": self._is_named} if self._temporal else {}
                stream = agent.stream(step, session=self.session, **self.options, **more)
            else:
                stream = agent.resume_stream(self.session, step, **self.options)
            async with stream as entered:
                yield entered

        with output_diverted():
            return watch(self.console, start, terminal)

    def carry_out(self, step: str | Decisions) -> None:
        """Take the one step of `run` or `resume`, and report how it ended."""
        try:
            result = self.take(step)
        except (Exception, KeyboardInterrupt) as error:
            self.offer_resume(error)
            raise
        if result.status == "paused":
            self.pause(result.pending, usage_json(result.usage))
        self.answer(result)
        title = "Tokens" if self.is_unsaved else f"Session {safe_line(self.session)}; tokens"
        self.console.print(f"{title}: {spending(result.usage)}", style="dim", soft_wrap=True)

    def offer_resume(self, error: BaseException) -> None:
        """Report a run that failed or was interrupted, with the command that goes on, if any."""
        resumable = not isinstance(error, ConfigError | PauseError | StoreError)
        higher = raised(self.agent, error)
        resumable &= not (higher and self._temporal)  # where the limits are the worker's
        command = self.resume_command(higher=higher) if resumable and self._keep() else None
        self.emit(outcome_json(error), command)
        if command:
            self.console.print(f"To go on:\n  {command}", style="dim", soft_wrap=True)

    def answer(self, result: Result[Any]) -> None:
        self.emit(outcome_json(result))
        if not self.as_json:
            output = result.output
            is_text = isinstance(output, str)
            click.echo(safe(output) if is_text else safe_json(loads(dumps(output)), indent=2))

    def pause(self, pending: list[PendingCall], usage: Json | None = None) -> NoReturn:
        """Show the pending calls and the commands that decide them, and exit."""
        kept = self._keep()
        self.pending()  # which raises if the printed command would lack --deps
        kinds = {"approve" if call.kind == "approval" else "answer" for call in pending}
        verb = " and ".join(sorted(kinds))
        accept = self.resume_command(word for call in pending for word in _accepting(call))
        deny = self.resume_command(word for call in pending for word in ("--deny", call.id))
        self.emit(_paused_json(pending, usage), accept if kept else None)
        for call in pending:
            print_pending(self.console, call)
        why = "Paused for approval" if verb == "approve" else "Paused for an answer"
        if kept:
            self.console.print(f"\n{why}.", style="bold yellow")
            self.console.print(f"To {verb}:\n  {accept}\nTo deny:\n  {deny}", soft_wrap=True)
        else:
            self.console.print(
                f"\n{why}, but the session is only in memory, so it cannot be "
                "resumed. Run it with --store FILE, or with `agentloop chat`."
            )
        raise SystemExit(Exit.PAUSED)

    def _keep(self) -> bool:
        """Store an unsaved session. Gives whether another process can go on with the session."""
        if not self.is_unsaved:
            return bool(self._temporal) or not isinstance(self.agent.spec.store, MemoryStore)
        try:  # on an event loop of its own, as a tool may still be blocking the run's
            if lines := asyncio.run(self.agent.spec.require_store().read(self.session)):
                asyncio.run(default_store().write(self.session, 0, lines, durable=True))
        except StoreError as error:
            report(error)
            return False
        return bool(lines)

    def resume_command(
        self, decisions: Iterable[str] = (), higher: Limits | None = None, session: str = ""
    ) -> str:
        options = [*self._flags, *_as_flags(self._limits | (higher or {})), *decisions]
        names = [self._target, session or self.session]
        dashed = any(name.startswith("-") for name in names)
        words = [*options, "--", *names] if dashed else [*names, *options]
        return " ".join(map(shell_word, ["agentloop", "resume", *words]))

    def emit(self, outcome: Json, resume: str | None = None) -> None:
        """Print the line of `--json`, if that was asked for."""
        if self.as_json:
            session = None if self.is_unsaved and not resume else self.session
            print_json(outcome | {"session": session, "resume": resume})


def _as_flags(options: Mapping[str, object]) -> list[str]:
    given = {name: value for name, value in options.items() if value is not None}
    return [word for name in given for word in (f"--{name.replace('_', '-')}", str(given[name]))]


def outcome_json(outcome: Result[Any] | BaseException) -> Json:
    """The fields of `--json` that say how a run ended."""
    if isinstance(outcome, KeyboardInterrupt):
        return {"status": "cancelled", **_EMPTY}
    if isinstance(outcome, BaseException):
        error = {"type": type(outcome).__name__, "message": str(outcome)}
        return {"status": "failed", **_EMPTY, "error": error}
    usage = usage_json(outcome.usage)
    if outcome.status == "paused":
        return _paused_json(outcome.pending, usage)
    answer = {"output": outcome.output, "agent": outcome.agent, "limit": outcome.limit}
    return {"status": "done", **_EMPTY, **answer, "usage": usage}


def _paused_json(pending: list[PendingCall], usage: Json | None) -> Json:
    calls = [
        _fields(call, "id", "name", "arguments", "kind", "repeat")
        | {"question": call.question and _fields(call.question, "message", "schema", "url")}
        for call in pending
    ]
    return {"status": "paused", **_EMPTY, "pending": calls, "usage": usage}


def _accepting(call: PendingCall) -> list[str]:
    return ["--approve", call.id] if call.kind == "approval" else ["--answer", call.id, "VALUE"]


def usage_json(usage: Usage) -> Json:
    counts = ("input", "output", "cache_read", "cache_write", "reasoning")
    return _fields(usage, *(f"{count}_tokens" for count in counts), "estimated", "cost")


def _fields(value: object, *names: str) -> Json:
    return {name: getattr(value, name) for name in names}
