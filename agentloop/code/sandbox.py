"""Steps a script through a Monty worker process, and answers what it asks of the outside."""

import atexit
import re
import time
from bisect import bisect_left
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import pydantic_monty as monty

from agentloop.code.calls import Host, Limits
from agentloop.code.prelude import CALL, FORGOT, LEFT_OVER, REPLACED, prelude
from agentloop.code.signatures import Function
from agentloop.code.source import cleaned, forgotten_await, instrumented, parse, without_checks
from agentloop.code.values import as_data, check_objects, our_words, script_value
from agentloop.data.jsontext import dumps

MAX_PRINTED = 1_000_000
MAX_SLEEP_SECONDS = 60.0
_DROPPED = "[The rest is dropped.]"
_UNFINISHED = (
    "it ended before one of its async functions had. Await each call and task, and catch errors "
    "inside the functions that you gather"
)

# Monty hands over a call that was not awaited as this text, and nothing else marks it.
_UNAWAITED = re.compile(
    r"<coroutine (external_future\(\d+\)|object \w+)>|<gather\(\d+\)>|<Task \w+ name='[^']*'>"
)
_PRELUDE_FRAME = re.compile(r'  File "<python-input-0>".*\n(    .*\n)*')


@cache
def _wait_at_exit() -> None:
    """Let Monty's thread hand over its last answer. In mid-shutdown, that aborts the process."""
    atexit.register(time.sleep, 0.1)


class _Stopped(Exception):
    """The script is over a limit, or has forgotten an `await`. It cannot catch this."""


class Script:
    """One run of a script. Afterwards it has a `value` or an `error`, both as text."""

    def __init__(
        self, functions: Mapping[str, Function], dicts: Collection[str], calls: Host, limits: Limits
    ) -> None:
        self._functions, self._dicts, self._calls, self._limits = functions, dicts, calls, limits
        self.value = self.error = self.printed = ""
        self.ours = {_DROPPED}  # see `ScriptOutput`
        self._futures: dict[int, str] = {}  # each call's id
        self._sleep_ends: dict[int, float] = {}  # as values of `_slept`
        self._slept, self._sent, self._printed_a_call = 0.0, 0, False

    async def run(self, code: str, seed: str) -> None:
        code = cleaned(code)
        try:
            nodes = parse(code)
        except SyntaxError as error:
            self._fail(f"Nothing was run. SyntaxError on line {error.lineno or 1}: {error.msg}")
            return
        if line := forgotten_await(nodes, self._functions):
            self._fail(f"Nothing was run: line {line} uses a call without `await`. Add it.")
            return
        code, added = instrumented(code, nodes)
        _wait_at_exit()
        try:
            await self._run(code, seed)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            self.error = _as_written(error.display(), added)
        except monty.MontyError:
            self._fail("The sandbox was stopped: the script took too much time or memory.")
        except _Stopped as error:
            self._fail(f"The script was stopped: {error}.")

    def _fail(self, why: str) -> None:
        self.error = why
        self.ours.add(why)

    async def _run(self, code: str, seed: str) -> None:
        limits = self._limits
        async with (
            monty.AsyncMonty(max_processes=1) as pool,
            pool.checkout(
                limits={
                    "max_feed_duration_secs": limits.seconds,
                    "max_memory": limits.memory,
                    "max_suspensions": 4 * limits.calls + 1000,  # sleeps and look-ups count too
                },
                os_policy={
                    "datetime": self._calls.first_started,
                    "random_start": {"seed": seed},
                    "sleep": "call_host",
                },
            ) as session,
        ):
            await session.feed_run(prelude(self._functions))
            step = await session.feed_start(
                code,
                # Monty has no exception classes but its own, and no TypedDict.
                inputs={"ToolError": RuntimeError} | dict.fromkeys(self._dicts, dict),
                print_callback=self._print,
            )
            while not isinstance(step, monty.MontyComplete):
                step = await self._advance(step)
            unfinished, errors = await session.feed_run(LEFT_OVER)
            if unfinished:
                raise _Stopped(_UNFINISHED)
            for error in errors:  # nothing tells whether the script has seen them
                self._print("stderr", f"A task raised {error}\n")
            self._keep(step.output)
            await self._start()

    def _keep(self, output: Any) -> None:
        try:
            value = as_data(output)
        except ValueError as error:
            self._fail(f"The script ran to its end, but its value cannot be returned: {error}.")
            return
        if value is not None:
            text = value if value and isinstance(value, str) else dumps(value).decode()
            if _UNAWAITED.search(text):
                raise _Stopped("its value holds a call without `await`")
            self.value = text

    async def _start(self) -> None:
        if self._printed_a_call:
            raise _Stopped("it printed a call without `await`")
        await self._calls.start()

    async def _advance(
        self,
        step: monty.AsyncFunctionSnapshot
        | monty.AsyncFutureSnapshot
        | monty.AsyncNameLookupSnapshot,
    ) -> monty.AsyncSnapshot:
        if isinstance(step, monty.AsyncNameLookupSnapshot):
            return await step.resume_auto()
        if isinstance(step, monty.AsyncFutureSnapshot):
            return await step.resume(await self._next(step.pending_call_ids))
        name = step.function_name
        if not step.is_os_function:
            return await step.resume(self._call(step))
        if name == "asyncio.sleep":
            self._sleep_ends[step.call_id] = self._slept + step.args[0]
            return await step.resume({"future": ...})
        if name == "time.sleep":
            await self._sleep_until(self._slept + step.args[0])
            return await step.resume({"return_value": None})
        return await step.resume_not_handled()

    def _call(self, step: monty.AsyncFunctionSnapshot) -> monty.ExternalResult:
        match step.function_name, step.args:
            case called, (str(name), list(args), dict(kwargs), list(objects)) if (
                called == CALL and name in self._functions
            ):
                function = self._functions[name]
            case called, (int(line),) if called == FORGOT:
                raise _Stopped(f"line {line} uses a call without `await`")
            case called, _:
                return {"exc_type": "NameError", "message": f"name {called!r} is not defined"}
        if len(self._calls) >= self._limits.calls:
            raise _Stopped(f"it made more than {self._limits.calls} calls")
        try:
            arguments = as_data(function.bind(args, kwargs))
            sent = dumps(arguments)
            if _UNAWAITED.search(sent.decode()):
                raise _Stopped(f"an argument of {name}() holds a call without `await`")
            check_objects(objects)
        except ValueError as error:
            self.ours.add(problem := f"{name}(): {error}")
            return {"exc_type": "TypeError", "message": problem}
        self._sent += len(sent)  # the log keeps them, outside the sandbox's memory
        if self._sent > self._limits.memory:
            raise _Stopped("its calls' arguments take too much memory")
        self._futures[step.call_id] = self._calls.make(function.tool.name, arguments)
        return {"future": ...}

    async def _next(self, pending: list[int]) -> dict[int, monty.ExternalSettledResult]:
        """The oldest call's result, or else the first sleep's end, so that no race decides."""
        if calls := self._futures.keys() & pending:
            await self._start()
            return {min(calls): await self._result(self._futures[min(calls)])}
        end, first = min((self._sleep_ends[each], each) for each in pending)
        await self._sleep_until(end)
        return {first: {"return_value": None}}

    async def _result(self, call_id: str) -> monty.ExternalSettledResult:
        result = await self._calls.answer(call_id)
        self.ours.update(our_words(result))
        if result.is_error:
            return {"exc_type": "RuntimeError", "message": f"{result.name}: {result.text}"}
        try:
            return {"return_value": script_value(result)}
        except ValueError as error:
            raise _Stopped(f"{result.name} ran, but its result cannot be read: {error}") from None

    async def _sleep_until(self, end: float) -> None:
        if not end <= MAX_SLEEP_SECONDS:
            raise _Stopped(f"it would sleep for more than {MAX_SLEEP_SECONDS:g} seconds in all")
        seconds = max(end - self._slept, 0)
        self._slept += seconds
        await self._start()
        await self._calls.sleep(seconds)

    def _print(self, stream: str, text: str) -> None:
        self._printed_a_call |= bool(_UNAWAITED.search(text))
        if (room := MAX_PRINTED - len(self.printed)) >= 0:
            self.printed += text if len(text) <= room else f"{text[:room]}\n{_DROPPED}"


def _as_written(traceback: str, added: list[int]) -> str:
    """A traceback of the script as the model wrote it, without the prelude and the added lines."""
    for name in REPLACED:
        traceback = traceback.replace(f"asyncio_{name}", f"asyncio.{name}")
    return re.sub(
        r'File "<python-input-1>", line (\d+)',
        lambda found: f'File "script", line {int(found[1]) - bisect_left(added, int(found[1]))}',
        _PRELUDE_FRAME.sub("", without_checks(traceback)),
    )
