"""Staying under a server's request limits."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from dataclasses import dataclass

from cloudsync.http.sender import Sender


class Budget(ABC):
    """A request keeps its turn until it is sent, so that delays never build up to a burst.

    Requests queue in order of arrival within their line, and the lines take turns. So a `get`,
    or the poll of a write that was sent, does not wait for all the first reads of a fleet.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._turn = asyncio.Lock()
        self._lines = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._in_line = 0
        self._now = asyncio.get_running_loop().time

    @abstractmethod
    def delay(self) -> float:
        """How long until one more request may be sent."""

    @abstractmethod
    def spend(self) -> None: ...

    async def take_turn(self, op: Sender) -> None:
        """Return with room for one request. Call `end_turn` when it is sent, or given up."""
        self._in_line += 1
        delay = self.delay()
        if self._in_line == 1 and not delay:
            await self._turn.acquire()  # It is free, so there is no wait to declare.
            return
        has_turn = False
        try:
            with op.waiting("throttle" if delay else "reply", f"room under {self.name}"):
                async with self._lines["follow-up" if op.accepted else op.verb]:
                    has_turn = await self._turn.acquire()
                while delay := self.delay():  # noqa: ASYNC110 (a reply may lengthen it)
                    await asyncio.sleep(delay)
        except BaseException:
            self._in_line -= 1
            if has_turn:
                self._turn.release()
            raise

    def end_turn(self) -> None:
        self._in_line -= 1
        self._turn.release()


@dataclass(frozen=True)
class Receipt:
    """A bucket's state when a request was sent, to set the reply's count against."""

    at: float
    spent: int


class Bucket(Budget):
    """`size` requests at once, and `refill` more every `every` seconds."""

    def __init__(self, name: str, size: int, refill: int, every: float = 1) -> None:
        super().__init__(name)
        self._size = size
        self._rate = refill / every
        self._tokens, self._at = float(size), self._now()
        self._spent = 0

    @property
    def idle(self) -> bool:
        return self._balance() >= self._size and not self._in_line

    def delay(self) -> float:
        return _in_ticks((1 - self._balance()) / self._rate)

    def spend(self) -> None:
        self._tokens, self._at = self._balance() - 1, self._now()
        self._spent += 1

    def receipt(self) -> Receipt:
        return Receipt(self._now(), self._spent)

    def correct(self, remaining: int, receipt: Receipt) -> None:
        """Take the server's count if it is lower than ours: others draw on the same bucket.

        A twentieth is left for them. Our balance may go below zero, which is what slows us down.
        """
        since = (self._now() - receipt.at) * self._rate - (self._spent - receipt.spent)
        theirs = remaining + since - self._size // 20
        self._tokens, self._at = min(self._balance(), theirs), self._now()

    def _balance(self) -> float:
        return min(self._size, self._tokens + (self._now() - self._at) * self._rate)


class Window(Budget):
    """At most `limit` requests in any `seconds`, wherever the server's own window begins."""

    # Requests do not all take equally long to arrive.
    _SLACK = 1

    def __init__(self, name: str, limit: int, seconds: float) -> None:
        super().__init__(name)
        self._seconds = seconds + self._SLACK
        self._sent: deque[float] = deque(maxlen=limit)

    def delay(self) -> float:
        if len(self._sent) != self._sent.maxlen:
            return 0
        return _in_ticks(self._sent[0] + self._seconds - self._now())

    def spend(self) -> None:
        self._sent.append(self._now())


def _in_ticks(seconds: float) -> float:
    """Timers fire within a tick of their time, so a smaller remainder would never pass."""
    return max(0.0, round(seconds, 3))
