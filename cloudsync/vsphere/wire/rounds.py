"""How much is read and decoded at once, which bounds the work of one event loop pass."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeVar

from cloudsync.adapter.engine import WAITERS_PER_TURN, Line, Round, Rounds, Session, now
from cloudsync.adapter.errors import Failure, OperationFailed, Verdict

T = TypeVar("T")
V = TypeVar("V")


OBJECTS_AT_ONCE = 100
"""In one read, or in one set of updates."""
_LONGEST_PAUSE = 0.1
_MOST_YIELDS = 64


class VSphereRounds(Rounds):
    def __init__(self, session: Session) -> None:
        super().__init__(session, limit=OBJECTS_AT_ONCE)

    def _new_line(self, limit: float) -> Line:
        return _GatheringLine(limit)

    def _may_concern_one(self, error: Exception) -> bool:
        """A refusal for want of rights on one object must not fail those who asked for others."""
        fatal = isinstance(error, Failure) and error.verdict is Verdict.FATAL
        return fatal and isinstance(getattr(error, "error", None), OperationFailed)


class _GatheringLine(Line):
    async def before_round(self) -> None:
        """Let calls join for as long as each pass of the event loop brings a whole group more."""
        arrived = 0
        for _ in range(_MOST_YIELDS if self._rounds else 0):
            if len(self._rounds[0].answers) < arrived + WAITERS_PER_TURN:
                return
            arrived = len(self._rounds[0].answers)
            await asyncio.sleep(0)

    async def after_round(self, round: Round, began: float) -> None:
        if len(self._rounds) < 2:  # Otherwise a full one is waiting.
            await gather_more(len(round.answers), since=began)


async def gather_more(served: int, *, since: float) -> None:
    """After a request that served several, let the next one fill up. A lone caller never waits."""
    if served > 1:
        await asyncio.sleep(min(_LONGEST_PAUSE, 4 * (now() - since)))


async def map_gently(function: Callable[[T], V], items: Iterable[T]) -> list[V]:
    """For long work on the application's event loop: let its other tasks run now and then."""
    results = []
    for item in items:
        results.append(function(item))
        if len(results) % WAITERS_PER_TURN == 0:
            await asyncio.sleep(0)
    return results
