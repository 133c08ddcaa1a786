"""Answers a candidate's calls from the recording, and keeps account of its writes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from agentloop.core.scheduler import conflict
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Text, ToolResult
from agentloop.testing.comparison.catalog import Catalog, ValidatedCall
from agentloop.testing.comparison.recording import RecordedCall, Recording
from agentloop.testing.comparison.report import Line
from agentloop.testing.differences import printable
from agentloop.tools.search import BUILTINS

_DONE = ToolResult("", "", (Text("Done."),))
"""What a write is told whose result the recording lacks."""


@dataclass(frozen=True, slots=True, eq=False)
class ExpectedCall:
    """A recorded call, as today's tools read it."""

    position: int
    call: RecordedCall
    proposed: ValidatedCall
    ran: ValidatedCall
    """With the arguments that an approval changed."""

    @property
    def wrote(self) -> bool:
        """A hand-off that still waited counts too, since its effect cannot be compared."""
        waits = bool(self.ran.plan.handoff) and self.call.result is None
        return (waits or not self.ran.plan.read_only) and not self.call.failed


def expected_calls(recording: Recording, catalog: Catalog) -> list[ExpectedCall]:
    """The calls that count. For a sub-agent or a script, those are the ones inside it."""
    found = []
    hidden: set[RecordedCall] = set()  # the user's own tools, and all that is inside them
    for position, call in enumerate(recording.calls):
        tool, name = catalog.find(call.agent, call.proposed.name), call.proposed.name
        if call.outer in hidden or (tool and not tool.policy.nested):
            hidden.add(call)
            counts = call.outer not in hidden
        elif tool:
            counts = recording.is_history or not (call.is_nested or tool.policy.inner)
        else:
            counts = not (call.is_nested or name in ("read_result", *BUILTINS))
        was_entered = call.outer not in hidden and (call.result or call.is_nested)
        if counts:
            proposed = ran = catalog.validate(call.agent, call.proposed, call.read_only)
            if call.decided and call.decided.arguments is not None:
                edited = replace(call.proposed, arguments=call.decided.arguments)
                ran = catalog.validate(call.agent, edited)
            found.append(ExpectedCall(position, call, proposed, ran))
        elif was_entered and (decorator := catalog.decorator_call(call.agent, name)):
            found.append(ExpectedCall(position, call, decorator, decorator))
    return found


@dataclass(slots=True)
class CallMatcher:
    """One attempt at one run."""

    calls: list[ExpectedCall]
    """Those of the whole conversation."""
    run: int
    lines: list[Line] = field(default_factory=list)
    made: dict[ExpectedCall, int] = field(default_factory=dict)
    """The run's recorded writes that were made again, in order, each with its line."""
    extra: list[ValidatedCall] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    _used: set[ExpectedCall] = field(default_factory=set)
    _decided: set[ExpectedCall] = field(default_factory=set)

    def read(self, call: ValidatedCall) -> ToolResult | None:
        """The nearest result that no write lies between. Repeated reads get theirs in turn."""
        for each in self._nearest(call):
            if each.call.result and self._is_current(each):
                self._used.add(each)
                return each.call.result
        return None

    def write(self, call: ValidatedCall) -> ToolResult:
        """The result for a write, which is noted and not run."""
        # A denied call that gets here no longer needs approval. An external one is declined here.
        twins = [e for e in self._nearest(call) if call.plan.external or not e.call.is_denied]
        left = [each for each in twins if each.call.run == self.run and each not in self._used]
        failures = [each for each in twins if each.call.failed and self._is_current(each)]
        due = [each for each in left if each.wrote or each in failures]
        if match := next(iter(due or failures), None):
            self._used.add(match)
            if match.wrote:
                self.made[match] = len(self.lines)
            self.note(call, result := match.call.result or _DONE)
            return result
        twin = next((each for each in twins if each.wrote), None)
        self.extra.append(call)
        self.reasons.append(f"{self._novelty(call, twin)}: {shown(call)}")
        self.note(call, result := (twin and twin.call.result) or _DONE, differs=True)
        return result

    def decision(self, call: ValidatedCall) -> RecordedCall | None:
        """The same call of this run, if it waited for a decision. The last one holds for more."""
        asked = [
            each
            for each in self.calls
            if each.call.run == self.run and (each.call.decided or not each.call.result)
            if each.proposed.same_as(call)
        ]
        if not asked:
            return None
        self._decided.add(found := next((a for a in asked if a not in self._decided), asked[-1]))
        return found.call

    def has(self, call: ValidatedCall) -> bool:
        return any(each.call.run == self.run for each in self._nearest(call))

    def note(self, call: ValidatedCall, result: ToolResult | None, differs: bool = False) -> None:
        self.lines.append(_line(call, result, differs))

    def missing(self) -> list[ExpectedCall]:
        return [c for c in self.calls if c.call.run == self.run and c.wrote and c not in self.made]

    def close(self, is_whole: bool) -> list[Line]:
        """Find the writes that are out of order or missing, and give the recorded trajectory."""
        marked = self.missing() if is_whole or self.extra else []
        extra = {each.plan.call.name for each in self.extra}
        for each in marked if is_whole else ():
            if each.ran.plan.call.name in extra:
                self.reasons.append(f"In place of: {shown(each.ran)}")
            else:
                self.reasons.append(f"A write is missing: {shown(each.ran)}")
        for first, second in itertools.combinations(self.made, 2):
            if first.position > second.position and conflict(first.ran.plan, second.ran.plan):
                calls = (shown(each.ran) for each in (first, second))
                self.reasons.append("Writes are in another order: {} before {}".format(*calls))
                self.lines[self.made[first]] = _line(first.ran, first.call.result, True)
                marked.append(second)
                break
        own = (each for each in self.calls if each.call.run == self.run)
        return [_line(each.ran, each.call.result, each in marked) for each in own]

    def _nearest(self, call: ValidatedCall) -> list[ExpectedCall]:
        """The same calls: this run's unused ones, the earlier ones from the last, then the rest."""

        def rank(each: ExpectedCall) -> tuple[int, int]:
            if each.call.run == self.run and each not in self._used:
                return 0, each.position
            return (1, -each.position) if each.call.run <= self.run else (2, each.position)

        return sorted((each for each in self.calls if each.ran.same_as(call)), key=rank)

    def _is_current(self, known: ExpectedCall) -> bool:
        return not any(conflict(known.ran.plan, each.plan) for each in self._between(known))

    def _between(self, known: ExpectedCall) -> Iterator[ValidatedCall]:
        """The writes that had been made either at a recorded call or by now, but not at both."""
        yield from self.extra
        for each in self.calls:
            is_made = each.call.run < self.run or each in self.made
            if each.wrote and is_made != (each.position < known.position):
                yield each.ran

    def _novelty(self, call: ValidatedCall, twin: ExpectedCall | None) -> str:
        if twin is None:
            names = (each.ran.plan.call.name for each in self.missing())
            return f"A write {'has other arguments' if call.plan.call.name in names else 'is new'}"
        if twin.call.run == self.run:
            return "A write is made once more"
        when = "early" if twin.call.run > self.run else "late"
        return f"A write is made {when} (the recording has it in run {twin.call.run})"


def shown(validated: ValidatedCall, width: int = 300) -> str:
    call, inside = validated.plan.call, validated.sub_agent and f"{validated.sub_agent} > "
    return printable(f"{inside}{call.name} {call.broken or dumps(call.arguments).decode()}", width)


def _line(call: ValidatedCall, result: ToolResult | None, differs: bool) -> Line:
    said = printable(result.text, 300) if result else ""
    line = Line("read" if call.plan.read_only else "write", shown(call, 2000), said, differs)
    return replace(line, kind="hand-off") if call.plan.handoff else line
