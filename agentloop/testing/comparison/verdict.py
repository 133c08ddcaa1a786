"""Judges an attempt against its recorded run."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from agentloop.data.errors import ConfigError, OutputError
from agentloop.data.events import Replied
from agentloop.data.jsontext import dumps, loads
from agentloop.data.usage import Usage
from agentloop.runtime.planner import answer_text
from agentloop.testing.comparison.attempt import Attempt, output_of
from agentloop.testing.comparison.budget import OutOfBudget
from agentloop.testing.comparison.catalog import normalised
from agentloop.testing.comparison.report import Case, Line, Trajectory, Verdict

Check = Callable[[Any, Any], bool | Awaitable[bool]]
"""Takes the recorded answer and today's, and says whether today's is as good."""


async def judge(attempt: Attempt, check: Check | None) -> Case:
    run, matcher, state, error = attempt.recorded, attempt.matcher, attempt.log.state, attempt.error
    answer = answer_text(state.answer) if state.answer and not error else None
    is_whole = not (error or attempt.gap)
    recorded, lines, reasons = matcher.close(is_whole), matcher.lines, matcher.reasons
    if is_whole and (other_agent := _other_agent(attempt)):
        reasons.append(other_agent)
    changed = ""
    if answer is not None and run.answer is not None:
        try:  # a judge may cost money, and could not make a different case the same
            changed = await _changed_answer(attempt, run.answer, answer, None if reasons else check)
        except Exception as raised:
            error = raised
    reasons += [changed] if changed else []
    gap = attempt.gap if run.steps else "The model never replied in the recorded run."
    verdict: Verdict = "different" if reasons else "unknown" if gap else "same"
    reasons += [gap] if gap else []
    for side, text in ((recorded, run.answer), (lines, answer)):
        side += [] if text is None else [Line("answer", _cut(text, 2000), "", bool(changed))]
    if error:
        verdict = "failed"
        reasons.insert(0, described(error))
        lines.append(Line("error", reasons[0], differs=True))
    elif verdict == "same":
        recorded, lines = [], []
    elif run.answer is None and run.steps:
        reasons.append("The recorded run ended with no answer.")
    session, _, number = attempt.requests.case
    steps = sum(isinstance(entry, Replied) for entry in attempt.log.entries)
    seconds = attempt.requests.seconds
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
        Trajectory(tuple(lines), answer is not None, steps, seconds, _sum(state.usages)),
        "" if verdict == "same" else _behaviour(attempt, bool(changed)),
        isinstance(error, OutOfBudget),
        len(matcher.made) + len(matcher.missing()),
    )


def _behaviour(attempt: Attempt, has_other_answer: bool) -> str:
    matcher = attempt.matcher
    writes = sorted(each.written for each in (*(c.ran for c in matcher.made), *matcher.extra))
    typed = attempt.binding.planner.parsed if attempt.binding and has_other_answer else []
    return hashlib.sha256(dumps([writes, matcher.reasons[:1], repr(typed)])).hexdigest()[:16]


def _other_agent(attempt: Attempt) -> str:
    """A hand-off outlasts its run, as a write does: it decides who answers the next prompt."""
    called = attempt.catalog.agents[0][1].name
    then, now = attempt.recorded.handoff or called, attempt.log.state.handoff or called
    return "" if now == then else f"The conversation is left with {now}, and was left with {then}."


def _as_written(answer: str) -> object:
    """An answer's data before validation, which may add a default such as a fresh id."""
    try:
        return normalised(loads(answer))
    except ValueError:
        return answer


async def _changed_answer(attempt: Attempt, recorded: str, text: str, check: Check | None) -> str:
    assert attempt.binding
    then, now = recorded, output_of(attempt.binding, attempt.log)
    if output := attempt.binding.spec.output:
        try:
            then = output.parse_stored(recorded)
        except OutputError:
            return "The recorded answer does not fit today's output type."
        if _as_written(recorded) != _as_written(text) and normalised(then) != normalised(now):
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
