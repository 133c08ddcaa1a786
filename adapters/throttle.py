"""Holds back all the requests to one account and model while its provider refuses some.

A 429 pauses everyone, and the time between two pauses is a round. A round opens with a burst of as
many requests as the provider admitted before, then sends more, ever faster, until one is refused.
So a round wastes about one request, and nobody has to know what kind of limit the provider keeps.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

from agentloop.data.errors import RateLimitError

_MIN_STEP, _MAX_STEP = 0.02, 0.25
_DOUBLING_SECONDS = 4.0
_MAX_ACCOUNTS = 4_096


def now() -> float:
    return asyncio.get_running_loop().time()


class Throttle:
    """What the runs of a process know of one rate limit. Any thread or event loop may use it."""

    def __init__(self) -> None:
        self.refusal: RateLimitError | None = None
        """The latest 429, for as long as requests are held back."""
        self.round = self.served_round = self.in_flight = 0
        self.refused_at = self.served_at = -1.0
        self._lock = threading.RLock()  # collecting an abandoned run takes it too
        self._queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._waiting = 0
        self._paused = False
        self._pause = self._opens_at = self._next_at = 0.0
        self._step = _MAX_STEP
        """How long it takes to see whether a request is refused."""
        self._sent = self._allowed = 0
        """The requests of this round that were not refused, and how many more may go at once."""
        self._bursts = (0, 0)
        """How many the provider took at once, in the last two rounds in which it took any."""
        self._gap = self._pace = 0.0
        """If bursts are small: the seconds between the requests that follow, at first and now."""
        self._scouting = False
        """A pause may end too early, so one request goes ahead of the burst."""

    def delay(self) -> float:
        """About how long a new request would wait."""
        burst = (self._paused and self._sent) or self._bursts[1]
        each = self._pace or (burst and self._pause / burst)
        return max(self._opens_at - now(), 0) + max(self._waiting - burst, 0) * each

    async def wait(self, check: Callable[[float], None]) -> None:
        """Wait for a turn to send. `check` hears how long the pause lasts, and may raise."""
        with self._lock:
            # Each event loop has its own queue, so that one that has stopped holds up no other.
            queue = self._queues.setdefault(asyncio.get_running_loop(), asyncio.Lock())
            self._waiting += 1
        try:
            async with queue:
                while True:
                    check(self._opens_at - now())
                    if not (seconds := self._take_turn()):
                        return
                    await asyncio.sleep(min(seconds, _MAX_STEP))
        finally:
            with self._lock:
                self._waiting -= 1

    def start(self) -> tuple[int, float]:
        """Count a request that is being sent, and return its round and time."""
        time = now()
        with self._lock:
            if self.refusal is None and time > self._next_at:  # forget all but the latest burst
                self._sent, self._next_at = min(self._sent, self.in_flight), time + 1
            self._sent += 1
            self.in_flight += 1
            return self.round, time

    def end(self, served: bool) -> None:
        with self._lock:
            self.in_flight -= 1
            if served:
                self.served_at, self.served_round = now(), self.round

    def refused(
        self, error: RateLimitError, start: tuple[int, float], seconds: float, least: float
    ) -> None:
        """Pause for `seconds`, or for `least` if that is longer and requests are queueing."""
        (sent_in, sent_at), time = start, now()
        with self._lock:
            self.refusal, self.refused_at = error, time
            self._scouting |= error.retry_after is None
            self._sent = max(self._sent - 1, 0)
            self._step = min(max(1.5 * (time - sent_at), _MIN_STEP), _MAX_STEP)
            self._pause = max(seconds, least) if self._waiting else seconds
            self._opens_at = max(self._opens_at, time + self._pause)
            if sent_in == self.round:  # those that were sent together make one pause
                self.round += 1
                self._paused = True

    def _take_turn(self) -> float:
        """Take a turn, or return the seconds after which to ask again."""
        with self._lock:
            time = now()
            if time < self._opens_at:
                return self._opens_at - time
            if self._paused:
                self._learn()
                self._paused, self._sent, self._allowed, self._next_at = False, 0, 0, time
            elif self._waiting == 1 and time > max(self._next_at, self._opens_at + self._pause):
                # Nobody is queueing, so the provider is keeping up.
                self.refusal, self._bursts, self._gap, self._pace = None, (0, 0), 0, 0
            if self.refusal is None:
                return 0
            if self._allowed <= 0:
                if time < self._next_at:
                    return self._next_at - time
                self._allowed = self._batch()
            self._allowed -= 1
            self._pace = self._gap / (1 + ((time - self._opens_at) / _DOUBLING_SECONDS) ** 3)
            paced = self._gap and self._sent + 1 >= self._bursts[1]
            self._next_at = time + (self._pace if paced else self._step)
            return 0

    def _learn(self) -> None:
        """Take from the round that has ended how to send the next."""
        sent, burst = self._sent, self._bursts[1]
        if not sent:
            self._scouting = True
        elif self._pace > 0.002:
            self._bursts = burst, min(sent, burst)
            self._gap = min((1.3 if sent > burst + 2 else 2) * self._pace, self._pause / burst)
        else:
            self._bursts = burst, sent
            self._gap = self._step if burst and 3 * sent * self._step < self._pause else 0

    def _batch(self) -> int:
        """How many to send before waiting to see whether any is refused."""
        sent, burst = self._sent, self._bursts[1]
        if not sent and self._scouting:
            return 1
        if sent < burst:  # one round's count may be of an allowance that took long to build up
            size = max(min(self._bursts) - sent, min(max(sent, burst // 4) + 1, burst - sent))
            probe = sent + size == burst and not (self._gap or self._scouting)
            return size + probe  # sent with the burst, it finds the limit a step sooner
        return 1 if self._gap else 1 + (sent - burst) // 2


_throttles: dict[Hashable, Throttle] = {}
if hasattr(os, "register_at_fork"):  # a child has none of its parent's requests
    os.register_at_fork(after_in_child=_throttles.clear)


def throttle_of(account: Hashable) -> Throttle:
    """The process's one throttle for an account and model. `None` gets one of its own."""
    if account is None:
        return Throttle()
    if throttle := _throttles.get(account):
        return throttle
    if len(_throttles) >= _MAX_ACCOUNTS:
        for key, other in list(_throttles.items()):
            if not other.in_flight and not other.delay():
                _throttles.pop(key, None)
    return _throttles.setdefault(account, Throttle())
