"""Judges an attempt against its recorded run."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from agentloop.data.errors import ConfigError, OutputError
from agentloop.data.jsontext import dumps
from agentloop.data.usage import Usage
from agentloop.runtime.planner import answer_text
from agentloop.testing.comparison.catalog import comparable
from agentloop.testing.comparison.meter import OutOfBudget
from agentloop.testing.comparison.report import Case, Line, Trajectory, Verdict
from agentloop.testing.comparison.run import Attempt, output_of

Check = Callable[[Any, Any], bool | Awaitable[bool]]
"""Takes the recorded answer and today's, and says whether today's is as good."""


async def judge(attempt: Attempt, session: str, number: int, check: Check | None) -> Case:
    run, ledger, state, error = attempt.recorded, attempt.ledger, attempt.log.state, attempt.error
    answer = answer_text(state.answer) if state.answer and not error else None
    recorded = ledger.close(is_whole=not (error or attempt.lacks))
    reasons, lines, changed = ledger.reasons, ledger.lines, ""
    if answer is not None and run.answer is not None:
        try:
            changed = await _changed_answer(attempt, run.answer, answer, check)
        except Exception as raised:
            error = raised
    reasons += [changed] if changed else []
    verdict: Verdict = "different" if reasons else "unknown" if attempt.lacks else "same"
    reasons += [attempt.lacks] if attempt.lacks else []
    for side, text in ((recorded, run.answer), (lines, answer)):
        side += [] if text is None else [Line("answer", _cut(text, 2000), "", bool(changed))]
    if error:
        verdict = "failed"
        reasons.insert(0, described(error))
        lines.append(Line("error", reasons[0], differs=True))
    elif verdict != "same" and run.answer is None:
        reasons.append("The recorded run ended with no answer.")
    if verdict == "same":
        recorded, lines = [], []
    writes = sorted([each.ran.written for each in ledger.made] + [e.written for e in ledger.extra])
    typed = attempt.binding.planner.parsed if attempt.binding and changed else []
    behaviour = dumps([writes, ledger.reasons[:1], repr(typed)]) if verdict != "same" else b""
    return Case(
        session,
        run.number,
        verdict,
        tuple(reasons),
        _cut(run.opening[-1].text, 500),
        number,
        Trajectory(
            tuple(recorded), run.answer is not None, run.steps, run.seconds, _sum(run.usages)
        ),
        Trajectory(
            tuple(lines),
            answer is not None,
            attempt.steps,
            attempt.meter.seconds,
            _sum(state.usages),
        ),
        hashlib.sha256(behaviour).hexdigest()[:16],
        isinstance(error, OutOfBudget),
        len(ledger.made) + len(ledger.missing()),
    )


async def _changed_answer(attempt: Attempt, recorded: str, text: str, check: Check | None) -> str:
    assert attempt.binding
    then, now = recorded, output_of(attempt.binding, attempt.log)
    if output := attempt.binding.spec.output:
        try:
            then = output.parse_stored(recorded)
        except OutputError:
            return "The recorded answer does not fit today's output type."
        if recorded != text and comparable(then) != comparable(now):
            return "The typed answer differs."
    verdict = check(then, now) if check else True
    verdict = await verdict if inspect.isawaitable(verdict) else verdict
    if not isinstance(verdict, bool):
        raise ConfigError(f"check must return True or False, not a {type(verdict).__name__}.")
    return "" if verdict else "The check refused the answer."


def described(error: Exception) -> str:
    return _cut(f"{type(error).__name__}: {error}", 1000)


def _sum(usages: list[Usage]) -> Usage:
    return Usage.total(usages) if usages else Usage(price=0.0)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."
