"""What `run`, `chat` and `resume` share: their options, a session to drive, and its report."""

import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click
from rich.console import Console

from agentloop.agent import Agent, ResumeOptions
from agentloop.cli.approvals import print_pending
from agentloop.cli.exits import Exit, report
from agentloop.cli.limits import Limits, as_flags, raised, with_limits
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
_EMPTY: Json = dict.fromkeys(["agent", "limit", "output", "usage", "error", "resume"])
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
    options: ResumeOptions
    flags: list[str]
    """The options that another command needs to go on in the same way."""
    console: Console
    as_json: bool
    temporal: str | None
    named: bool
    """The user chose the session's name."""
    scratch: bool
    """No session or store was asked for, so it reaches the disk only if it has to be resumed."""
    limits: Limits

    @classmethod
    def open(
        cls,
        target: str,
        session: str | None,
        model: str | None,
        mode: Literal["native", "react"] | None,
        deps: str | None,
        store: str | None,
        as_json: bool,
        temporal: str | None = None,
        limits: Limits | None = None,
    ) -> "Conversation":
        if temporal and (mode or deps or store or limits):
            raise click.UsageError(
                "With --temporal, the worker sets the mode, deps, store and limits."
            )
        agent = with_limits(load_agent(target), limits := limits or {})
        options = ResumeOptions(model=model)
        if deps:
            options["deps"] = load_deps(deps)
        configure_tracing()  # after the import, which may install the application's own provider
        given = {"--model": model, "--mode": mode, "--deps": deps, "--temporal": temporal}
        flags = [word for name, value in given.items() if value for word in (name, value)]
        scratch = False
        if not temporal:
            chosen = given_store(store, agent)
            flags += store_flags(store, chosen)
            if chosen is None:
                scratch = session is None
                chosen = MemoryStore() if scratch else default_store()
            agent = replace(agent, mode=mode or agent.mode, store=chosen)
        named = session is not None
        if session is None:
            session = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        console = console_on(sys.stderr)
        return cls(
            agent,
            target,
            session,
            options,
            flags,
            console,
            as_json,
            temporal,
            named,
            scratch,
            limits,
        )

    def pending(self) -> list[PendingCall]:
        """The calls that the stored session waits on. Those on Temporal are not known here."""
        store = None if self.temporal else self.agent.spec.store
        log = Log() if store is None else run_blocking(open_log(store, self.session))
        if waiting := pending_calls(log):  # before a decision is asked for in vain
            require_deps(log, self.options.get("deps"))
        return waiting

    def take(self, step: str | Decisions, terminal: "Terminal | None" = None) -> Result[Any]:
        """Send a prompt or decisions, and show the run until it answers or pauses."""

        def begin(agent: Any) -> Any:
            if isinstance(step, str):
                more = {"keep_open": self.named} if self.temporal else {}
                return agent.stream(step, session=self.session, **self.options, **more)
            return agent.resume_stream(self.session, step, **self.options)

        @asynccontextmanager
        async def on_temporal(address: str) -> AsyncIterator[Stream[Any]]:
            from agentloop.cli.temporal import remote

            async with begin(await remote(self.agent, self.target, address)) as stream:
                yield stream

        address = self.temporal
        with output_diverted():
            return watch(
                self.console,
                lambda: on_temporal(address) if address else begin(self.agent),
                terminal,
            )

    def carry_out(self, step: str | Decisions) -> None:
        """Take the one step of `run` or `resume`, and report how it ended."""
        try:
            result = self.take(step)
        except (Exception, KeyboardInterrupt) as error:
            resumable = not isinstance(error, ConfigError | PauseError | StoreError)
            higher = raised(self.agent, error)
            resumable &= not (higher and self.temporal)  # where the limits are the worker's
            command = self.resume_command([], higher) if resumable and self._keep() else None
            self.emit_stop(error, command)
            if command:
                self.console.print(f"To go on:\n  {command}", style="dim", soft_wrap=True)
            raise
        if result.status == "paused":
            self.pause(result.pending, usage_json(result.usage))
        self.answer(result)
        title = "Tokens" if self.scratch else f"Session {safe_line(self.session)}; tokens"
        self.console.print(f"{title}: {spending(result.usage)}", style="dim", soft_wrap=True)

    def answer(self, result: Result[Any]) -> None:
        output = result.output
        self._emit(**outcome_json(result))
        if not self.as_json:
            is_text = isinstance(output, str)
            click.echo(safe(output) if is_text else safe_json(loads(dumps(output)), indent=2))

    def emit_stop(self, error: BaseException, resume: str | None = None) -> None:
        """The JSON for a run that failed or was interrupted."""
        self._emit(**{**outcome_json(error), "resume": resume})

    def pause(self, pending: list[PendingCall], usage: Json | None = None) -> None:
        """Show the pending calls and the commands that decide them, and exit."""
        kept = self._keep()
        self.pending()
        kinds = {"approve" if call.kind == "approval" else "answer" for call in pending}
        verb = " and ".join(sorted(kinds))
        commands = {
            verb: self.resume_command([word for call in pending for word in _accepting(call)]),
            "deny": self.resume_command([word for call in pending for word in ("--deny", call.id)]),
        }
        why = "Paused for approval" if verb == "approve" else "Paused for an answer"
        self._emit("paused", commands[verb] if kept else None, pending=_calls(pending), usage=usage)
        for call in pending:
            print_pending(self.console, call)
        if kept:
            self.console.print(f"\n{why}.", style="bold yellow")
            for verb, command in commands.items():
                self.console.print(f"To {verb}:\n  {command}", soft_wrap=True)
        else:
            self.console.print(
                f"\n{why}, but the session is only in memory, so it cannot be "
                "resumed. Run it with --store FILE, or with `agentloop chat`."
            )
        raise SystemExit(Exit.PAUSED)

    def _keep(self) -> bool:
        """Store a scratch session. Gives whether another process can go on with the session."""
        if not self.scratch:
            return bool(self.temporal) or not isinstance(self.agent.spec.store, MemoryStore)
        assert self.agent.spec.store is not None
        try:
            if lines := run_blocking(self.agent.spec.store.read(self.session)):
                run_blocking(default_store().write(self.session, 0, lines, durable=True))
        except StoreError as error:
            report(error)
            return False
        return bool(lines)

    def resume_command(self, decisions: list[str], higher: Limits | None = None) -> str:
        limits = as_flags(self.limits | (higher or {}))
        names, options = [self.target, self.session], [*self.flags, *limits, *decisions]
        dashed = any(name.startswith("-") for name in names)
        words = [*options, "--", *names] if dashed else [*names, *options]
        return " ".join(map(shell_word, ["agentloop", "resume", *words]))

    def _emit(self, status: str, resume: str | None = None, **fields: Any) -> None:
        if self.as_json:
            session = None if self.scratch and not resume else self.session
            print_json({"status": status, "session": session, **_EMPTY, "resume": resume, **fields})


def outcome_json(outcome: Result[Any] | BaseException) -> Json:
    """The fields of `--json` that say how a run ended."""
    if isinstance(outcome, KeyboardInterrupt):
        return {"status": "cancelled", **_EMPTY}
    if isinstance(outcome, BaseException):
        error = {"type": type(outcome).__name__, "message": str(outcome)}
        return {"status": "failed", **_EMPTY, "error": error}
    fields = {"status": outcome.status, **_EMPTY, "usage": usage_json(outcome.usage)}
    if outcome.status == "paused":
        return fields | {"pending": _calls(outcome.pending)}
    return fields | {"output": outcome.output, "agent": outcome.agent, "limit": outcome.limit}


def _calls(pending: list[PendingCall]) -> list[Json]:
    names = ("id", "name", "arguments", "kind", "repeat")
    return [{name: getattr(call, name) for name in names} for call in pending]


def _accepting(call: PendingCall) -> list[str]:
    return ["--approve", call.id] if call.kind == "approval" else ["--answer", call.id, "VALUE"]


def usage_json(usage: Usage) -> Json:
    counts = ("input", "output", "cache_read", "cache_write", "reasoning")
    names = [*(f"{count}_tokens" for count in counts), "estimated", "cost"]
    return {name: getattr(usage, name) for name in names}
