"""One attempt on behalf of everyone who needs its result at the same moment."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from cloudsync.engine.operation import Operation
from cloudsync.foundation.progress import next_id
from cloudsync.foundation.tasks import Tasks
from cloudsync.http.failures import Failure

T = TypeVar("T")


class SharedAttempts:
    """Fifty callers cause one login, and a wrong password is tried once, not fifty times.

    Only the attempt is shared. Each caller handles its failure under its own deadline, and one
    that is cancelled does not take the attempt with it.
    """

    def __init__(self, tasks: Tasks, new_operation: Callable[[str], Operation]) -> None:
        self._tasks = tasks
        self._new_operation = new_operation
        self._under_way: dict[str, asyncio.Task[Any]] = {}
        self._refused: tuple[int, Failure] | None = None

    async def join(
        self,
        op: Operation,
        what: str,
        attempt: Callable[[Operation], Awaitable[T]],
        *,
        fresh: bool = False,
    ) -> T:
        """`what` both describes the attempt and tells it from others.

        A `fresh` attempt begins after this call does, so it sees all that was written before.
        """
        if fresh and (stale := self._under_way.get(what)):
            with op.waiting("reply", what):
                await asyncio.wait([stale])
        if self._refused and op.id < self._refused[0]:
            raise self._refused[1]  # It was queued meanwhile. More tries could lock the account.
        task: asyncio.Task[T] | None = self._under_way.get(what)
        if task is None or task.done():
            task = self._tasks.start(self._run(what, attempt), name=f"cloudsync: {what}")
            task.add_done_callback(lambda done: self._forget(what, done))
            self._under_way[what] = task
        with op.waiting("reply", what):
            await asyncio.wait([task])
        return task.result()

    async def _run(self, what: str, attempt: Callable[[Operation], Awaitable[T]]) -> T:
        try:
            result = await attempt(self._new_operation(what))
        except Failure as failure:
            if failure.is_bad_login:
                self._refused = next_id(), failure
            raise
        self._refused = None
        return result

    def _forget(self, what: str, task: asyncio.Task[Any]) -> None:
        if self._under_way.get(what) is task:
            del self._under_way[what]
        if not task.cancelled():
            task.exception()  # Everyone may have left, and then nobody needs to hear of it.
