"""Which calls get the next shared read.

A round's request queues behind the writes that the last one led to. So where rounds are limited,
and the oldest calls go first, a large fleet moves only as fast as oned takes its writes. Few
documents are then alive, and no write waits long after the read behind it.
"""

import asyncio
import bisect
import math
from collections.abc import Container
from typing import Any, NamedTuple
from weakref import WeakSet

from cloudsync.adapter.engine import (
    WAITERS_PER_TURN,
    Line,
    Operation,
    Round,
    Rounds,
    Session,
    next_id,
)

_FOR_THE_NEWEST = 1 / 25
"""A full round also takes this share of its limit from the far end, so that a write which begins
after a fleet need not wait for all of it."""


class OpenNebulaRounds(Rounds):
    _wake_at_once = WAITERS_PER_TURN // 2

    def __init__(self, session: Session) -> None:
        super().__init__(session, limit=math.inf)
        self.readers = WeakSet[Operation]()
        """Calls that will not write. They have a limit of their own, and so pass a fleet."""

    def _new_line(self, limit: float) -> Line:
        return _OldestFirst(limit, self.readers)


class _Asker(NamedTuple):
    """Writers sort by the age of their calls, and readers by arrival."""

    call: int
    arrival: int
    key: Any
    answer: asyncio.Future[Any]


class _OldestFirst(Line):
    def __init__(self, limit: float, readers: Container[Operation]) -> None:
        super().__init__(limit)
        self._readers = readers
        self._queues: tuple[list[_Asker], list[_Asker]] = [], []

    def add(self, op: Operation, key: object, answer: asyncio.Future[Any]) -> None:
        only_reads = op in self._readers
        # A wait can ask for ever, so by age the oldest waits would keep out all the others.
        asker = _Asker(0 if only_reads else op.id, next_id(), key, answer)
        bisect.insort(self._queues[only_reads], asker)

    def take(self) -> Round | None:
        round = Round()
        for queue in self._queues:
            _move(queue, round, self._limit, end=0)
            if queue:
                _move(queue, round, int(self._limit * _FOR_THE_NEWEST), end=-1)
        return round if round.answers else None


def _move(queue: list[_Asker], round: Round, count: float, *, end: int) -> None:
    full = len(round.answers) + count
    while queue and len(round.answers) < full:
        if not (asker := queue.pop(end)).answer.done():
            round.add(asker.key, asker.answer)
