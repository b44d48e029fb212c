"""Ways to count requests. Times are the simulated cloud's seconds."""

import math
from collections import deque
from typing import Protocol

# Lets a client that waits exactly as long as it was told to find room, despite rounding.
_SLACK = 1e-6


class Meter(Protocol):
    size: int

    def left(self, now: float) -> int:
        """How many requests would pass now. Call it before `take` or `wait`."""

    def take(self, now: float) -> None: ...

    def wait(self, now: float) -> float:
        """The time until a request would pass, when none would now."""


class Bucket:
    """Starts full, and gains `refill` tokens at the end of each `period`."""

    def __init__(self, size: int, refill: int, period: float) -> None:
        self.size = self._tokens = size
        self._refill = refill
        self._period = period
        self._refilled: float | None = None

    def left(self, now: float) -> int:
        if self._refilled is None:
            self._refilled = now
        periods = math.floor((now - self._refilled + _SLACK) / self._period)
        self._refilled += periods * self._period
        self._tokens = min(self.size, self._tokens + periods * self._refill)
        return self._tokens

    def take(self, now: float) -> None:
        self._tokens -= 1

    def wait(self, now: float) -> float:
        assert self._refilled is not None
        return self._refilled + self._period - now - _SLACK


class Window:
    """At most `size` requests in any `period`."""

    def __init__(self, size: int, period: float) -> None:
        self.size = size
        self._period = period
        self._expiries: deque[float] = deque()

    def left(self, now: float) -> int:
        while self._expiries and self._expiries[0] <= now:
            self._expiries.popleft()
        return self.size - len(self._expiries)

    def take(self, now: float) -> None:
        self._expiries.append(now + self._period - _SLACK)

    def wait(self, now: float) -> float:
        return self._expiries[0] - now
