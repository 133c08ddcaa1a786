"""What a comparison found."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, get_args

from agentloop.data.usage import Usage

Verdict = Literal["same", "different", "unknown", "failed"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(frozen=True, slots=True)
class Line:
    """One thing that happened in a run. Long texts are cut."""

    kind: Literal["read", "write", "hand-off", "user", "answer", "error"]
    text: str
    result: str = ""
    differs: bool = False


@dataclass(frozen=True, slots=True)
class Trajectory:
    """What one side did in a case."""

    lines: tuple[Line, ...] = ()
    """Kept only if the case is not the same."""
    answered: bool = False
    steps: int = 0
    seconds: float | None = None
    """Spent waiting for the model. A history does not say."""
    usage: Usage = field(default_factory=lambda: Usage(price=0.0))


@dataclass(frozen=True, slots=True)
class Case:
    """One attempt at one recorded run. A session that cannot be read is one case, of run 0."""

    session: str
    run: int
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    prompt: str = ""
    attempt: int = 1
    recorded: Trajectory = field(default_factory=Trajectory)
    now: Trajectory = field(default_factory=Trajectory)
    behaviour: str = field(default="", repr=False)
    """A digest of its writes and typed answer, which is equal for attempts that agree."""
    skipped: bool = False
    """It failed only because the budget was spent, and counts in no share."""
    recorded_writes: int = 0


@dataclass(frozen=True, slots=True)
class Share:
    """How many cases have a verdict, and Wilson's 95% confidence interval for their share."""

    count: int
    share: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Report:
    """One model's cases, in the order of the sessions, their runs and the attempts."""

    model: str
    cases: list[Case] = field(repr=False)

    @property
    def usage(self) -> Usage:
        return Usage.total(case.now.usage for case in self.cases)

    @property
    def recorded_usage(self) -> Usage:
        return Usage.total(case.recorded.usage for case in self.cases if case.attempt == 1)

    @property
    def passed(self) -> bool:
        """Whether no case is different or failed."""
        return all(case.verdict in ("same", "unknown") for case in self.cases)

    @property
    def shares(self) -> dict[Verdict, Share]:
        """Attempts at one run are not independent, so the interval is that for as many runs."""
        cases = [case for case in self.cases if not case.skipped]
        runs = len({(case.session, case.run) for case in cases})
        counts = {verdict: sum(case.verdict == verdict for case in cases) for verdict in VERDICTS}
        return {verdict: _share(count, len(cases), runs) for verdict, count in counts.items()}

    @property
    def agreement(self) -> float | None:
        """With `repeat`, the share of pairs of attempts at a run that did the same."""
        runs: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
        for case in self.cases:
            if case.verdict in ("same", "different"):
                runs[case.session, case.run].append(case.behaviour)
        pairs = sum(len(each) * (len(each) - 1) for each in runs.values())
        agreed = sum(each.count(one) - 1 for each in runs.values() for one in each)
        return agreed / pairs if pairs else None


def _share(count: int, cases: int, runs: int) -> Share:
    if not cases:
        return Share(0, 0.0, 0.0, 1.0)
    share, weight = count / cases, 1.96**2 / runs
    middle = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Share(count, share, max(middle - half, 0.0), min(middle + half, 1.0))
