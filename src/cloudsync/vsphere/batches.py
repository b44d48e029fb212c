"""One request for all the calls that ask the same question about different objects."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cloudsync.core.errors import OperationFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.progress import now
from cloudsync.core.retry import retrying
from cloudsync.core.session import Session

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
V = TypeVar("V")

Fetch = Callable[[Operation, list[K]], Awaitable[V]]

_MOST = 100
_LONGEST_PAUSE = 0.1


@dataclass(eq=False)
class _Batch:
    fetch: Fetch[Any, Any]
    keys: dict[Any, None] = field(default_factory=dict)
    done: asyncio.Event = field(default_factory=asyncio.Event)
    callers: int = 0
    answer: Any = None
    error: Exception | None = None


class Batches:
    """Each question has one request under way, and whoever asks meanwhile is in the next.

    So an answer is never older than the asking, and shows all that the caller wrote before.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._queues: dict[str, deque[_Batch]] = {}

    async def ask(self, op: Operation, what: str, key: K, fetch: Fetch[K, V]) -> V:
        """What `fetch` returns for some keys that include `key`. `what` names the question."""
        return await retrying(op, lambda: self._attempt(op, what, key, fetch))

    async def _attempt(self, op: Operation, what: str, key: K, fetch: Fetch[K, V]) -> V:
        if (queue := self._queues.get(what)) is None:
            queue = self._queues[what] = deque()
            self._session.tasks.start(self._serve(what), name=f"cloudsync: {what}")
        if not queue or len(queue[-1].keys) >= _MOST:
            queue.append(_Batch(fetch))
        batch = queue[-1]
        batch.keys[key] = None
        batch.callers += 1
        with op.waiting("reply", what):
            await batch.done.wait()
        if batch.error is None:
            answer: V = batch.answer
            return answer
        if len(batch.keys) > 1 and _may_concern_one(batch.error):
            return await fetch(op, [key])
        raise batch.error

    async def _serve(self, what: str) -> None:
        op, queue = self._session.new_operation(what), self._queues[what]
        try:
            while queue:
                batch, began = queue.popleft(), now()
                try:
                    batch.answer = await batch.fetch(op, list(batch.keys))
                except Exception as error:
                    batch.error = error
                batch.done.set()
                if len(queue) < 2:  # Otherwise a full one is waiting.
                    await gather_more(batch.callers, since=began)
        finally:
            del self._queues[what]


async def gather_more(served: int, *, since: float) -> None:
    """After a request that served several, let the next one fill up. A lone caller never waits."""
    if served > 1:
        await asyncio.sleep(min(_LONGEST_PAUSE, 4 * (now() - since)))


async def map_gently(function: Callable[[T], V], items: Iterable[T]) -> list[V]:
    """For long work on the application's event loop: let its other tasks run now and then."""
    results = []
    for item in items:
        results.append(function(item))
        if len(results) % 25 == 0:
            await asyncio.sleep(0)
    return results


def _may_concern_one(error: Exception) -> bool:
    """A refusal for want of rights on one object must not fail those who asked about others."""
    fatal = isinstance(error, Failure) and error.verdict is Verdict.FATAL
    return fatal and isinstance(getattr(error, "error", None), OperationFailed)
