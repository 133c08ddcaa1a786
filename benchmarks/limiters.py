"""The kinds of rate limit that providers keep. Each says how long a request must wait, or None."""

from collections import deque


class Limiter:
    """With `names`, a refusal carries `Retry-After`: that many seconds, or the "exact" wait."""

    def __init__(self, size, period=1.0, names=1):
        self.size, self.period, self.names = size, period, names
        self.admitted = deque()

    def retry_after(self, wait):
        return wait if self.names == "exact" else self.names


class SlidingWindow(Limiter):
    def wait(self, now):
        while self.admitted and self.admitted[0] <= now - self.period:
            self.admitted.popleft()
        if len(self.admitted) >= self.size:
            return self.admitted[0] + self.period - now
        self.admitted.append(now)
        return None

    def least(self, requests):
        """The earliest that the last of so many requests can be admitted."""
        return (requests - 1) // self.size * self.period


class Concurrency(SlidingWindow):
    """So many at once, where a reply takes `period`."""


class FixedWindow(SlidingWindow):
    first = None

    def wait(self, now):
        self.first = now if self.first is None else self.first
        into = (now - self.first) % self.period
        wait = super().wait(round(now - self.first - into, 6))
        return wait and wait - into


class TokenBucket(Limiter):
    """Refills at `size` a period, and holds `burst`."""

    def __init__(self, size, period=1.0, names=1, burst=None):
        super().__init__(size, period, names)
        self.rate, self.burst, self.full_at = size / period, burst or size, 0.0

    def wait(self, now):
        if (wait := self.full_at - now - (self.burst - 1) / self.rate) > 1e-9:
            return wait
        self.full_at = max(self.full_at, now) + 1 / self.rate
        return None

    def least(self, requests):
        return (requests - self.burst) / self.rate
