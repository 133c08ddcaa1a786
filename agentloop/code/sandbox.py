"""Steps a script through a Monty worker process, and answers what it asks of the outside."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic_monty as monty

from agentloop.code.calls import Calls
from agentloop.code.signatures import Function
from agentloop.code.values import as_data, given
from agentloop.jsontext import dumps

MAX_PRINTED = 1_000_000
MAX_SLEEP_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Limits:
    seconds: float
    memory: int
    calls: int


class _Stopped(Exception):
    """The script is over a limit. It cannot catch this."""


class Script:
    """One running of a script. Afterwards it has a `value` or an `error`, both as text."""

    def __init__(self, functions: Mapping[str, Function], calls: Calls, limits: Limits) -> None:
        self._functions, self._calls, self._limits = functions, calls, limits
        self.value = self.error = self.printed = ""
        self._futures: dict[int, str | None] = {}  # a call's id, or `None` for a sleep
        self._slept, self._sent = 0.0, 0

    async def run(self, code: str, seed: str) -> None:
        try:
            value = as_data(await self._run(code, seed))
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            self.error = error.display().replace("<python-input-0>", "script")
        except monty.MontyError:
            self.error = "The sandbox was stopped: the script took too much time or memory."
        except _Stopped as error:
            self.error = f"The script was stopped: {error}."
        except ValueError as error:
            self.error = f"The script ran to its end, but its value cannot be returned: {error}."
        else:
            if value is not None:
                self.value = value if value and isinstance(value, str) else dumps(value).decode()

    async def _run(self, code: str, seed: str) -> Any:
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
                    "datetime": self._calls.first_started(),
                    "random_start": {"seed": seed},
                    "sleep": "call_host",
                },
            ) as session,
        ):
            step = await session.feed_start(
                code,
                inputs={"ToolError": RuntimeError},  # Monty has no exception classes but its own
                external_lookup={name: _stand_in(name) for name in self._functions},
                print_callback=self._print,
            )
            while not isinstance(step, monty.MontyComplete):
                step = await self._advance(step)
            await self._calls.start()
            return step.output

    async def _advance(
        self,
        step: monty.AsyncFunctionSnapshot
        | monty.AsyncFutureSnapshot
        | monty.AsyncNameLookupSnapshot,
    ) -> monty.AsyncSnapshot:
        if isinstance(step, monty.AsyncNameLookupSnapshot):
            return await step.resume_auto()
        if isinstance(step, monty.AsyncFutureSnapshot):
            await self._calls.start()
            oldest = min(step.pending_call_ids)
            return await step.resume({oldest: await self._result(self._futures[oldest])})
        name = step.function_name
        if not step.is_os_function:
            return await step.resume(self._call(step))
        if name not in ("time.sleep", "asyncio.sleep"):
            return await step.resume_not_handled()
        await self._sleep(step.args[0])
        self._futures[step.call_id] = None
        return await step.resume(
            {"return_value": None} if name == "time.sleep" else {"future": ...}
        )

    def _call(self, step: monty.AsyncFunctionSnapshot) -> monty.ExternalResult:
        name = step.function_name
        if name not in self._functions:
            return {"exc_type": "NameError", "message": f"name {name!r} is not defined"}
        if len(self._calls) >= self._limits.calls:
            raise _Stopped(f"it made more than {self._limits.calls} calls")
        function = self._functions[name]
        try:
            arguments = as_data(function.bind(step.args, step.kwargs))
        except ValueError as error:
            return {"exc_type": "TypeError", "message": f"{name}(): {error}"}
        self._sent += len(dumps(arguments))  # the log keeps them, outside the sandbox's memory
        if self._sent > self._limits.memory:
            raise _Stopped("its calls' arguments take too much memory")
        self._futures[step.call_id] = self._calls.make(function.tool.name, arguments)
        return {"future": ...}

    async def _result(self, call_id: str | None) -> monty.ExternalSettledResult:
        if call_id is None:
            return {"return_value": None}
        result = await self._calls.answer(call_id)
        if result.is_error:
            return {"exc_type": "RuntimeError", "message": f"{result.name}: {result.text}"}
        return {"return_value": given(result)}

    async def _sleep(self, seconds: float) -> None:
        """The whole script sleeps, because timers that race would decide its order of calls."""
        self._slept += seconds
        if not self._slept <= MAX_SLEEP_SECONDS:
            raise _Stopped(f"it would sleep for more than {MAX_SLEEP_SECONDS:g} seconds in all")
        await self._calls.start()
        if not self._calls.replaying:
            await asyncio.sleep(seconds)

    def _print(self, stream: str, text: str) -> None:
        if (room := MAX_PRINTED - len(self.printed)) >= 0:
            self.printed += text if len(text) <= room else f"{text[:room]}\n[The rest is dropped.]"


def _stand_in(name: str) -> Callable[[], None]:
    """What a script holds when it uses a function as a value. Its calls arrive by this name."""

    def function() -> None: ...

    function.__name__ = name
    return function
