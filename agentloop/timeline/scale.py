"""Places times on an axis, on which a pause of days leaves room for a call of milliseconds."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

_ONE_GAP = 0.08
_ALL_GAPS = 0.4
"""The widest that gaps are drawn, as shares of the time that was spent working."""


class Scale:
    """Linear from `start` to `end`, except within the `gaps` that are too long to draw."""

    def __init__(self, start: float, end: float, gaps: Sequence[tuple[float, float]]) -> None:
        self.working = max(end - start - sum(until - since for since, until in gaps), 0.0)
        """Seconds outside the gaps."""
        self._start = start
        self._widest = self.working * min(_ONE_GAP, _ALL_GAPS / max(len(gaps), 1))
        self.folded = [(since, until) for since, until in gaps if until - since > self._widest]
        """The gaps that are not to scale."""
        cuts = (until - since - self._widest for since, until in self.folded)
        self._cut_before = [0.0, *accumulate(cuts)]
        self._length = self._offset(end)

    def place(self, time: float) -> float:
        """Where a time falls, from 0 to 1."""
        return min(max(self._offset(time) / self._length, 0.0), 1.0) if self._length > 0 else 0.0

    def _offset(self, time: float) -> float:
        if not (begun := bisect_left(self.folded, (time,))):
            return time - self._start
        since, until = self.folded[begun - 1]
        cut = (min(time, until) - since) * (1 - self._widest / (until - since))
        return time - self._start - self._cut_before[begun - 1] - cut
