"""The block of a caller's own `hold`: its timeout, and its interruption when the keys are lost."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cloudsync.foundation.errors import DeadlineExceeded, LockLost
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.progress import Progress
from cloudsync.foundation.text import listing
from cloudsync.locks.holding import Holding
from cloudsync.locks.keys import Lock

if TYPE_CHECKING:
    from cloudsync.locks.registry import LockRegistry

# A shorter timeout still waits this long for a store's answer, or `timeout=0` could never succeed.
_ANSWER_WITHIN = 3.0
_ANSWER_POLL = 0.005


class CallerHold:
    __slots__ = (
        "_cancelling",
        "_holding",
        "_interrupted",
        "_locks",
        "_progress",
        "_registry",
        "_task",
        "_timeout",
    )

    def __init__(self, registry: "LockRegistry", locks: list[Lock], timeout: float | None) -> None:
        self._registry = registry
        self._locks: list[Lock] | None = locks
        self._timeout = timeout
        self._holding: Holding | None = None

    async def __aenter__(self) -> None:
        locks, self._locks = self._locks, None
        if locks is None:
            raise RuntimeError("this hold has been used: call hold() for each block")
        registry = self._registry
        self._task = task = asyncio.current_task()
        self._interrupted = False
        names = listing([lock.label for lock in locks])
        self._progress = progress = Progress(
            f"hold({names}) in task {task.get_name() if task else '?'}"
        )
        self._holding = holding = registry._holding(locks, progress)
        del locks  # A long queue's time goes on collecting garbage, so a waiter keeps few objects.
        registry._callers[progress.id] = progress
        registry._reminders.start()
        try:
            if self._timeout is None:
                if registry._store:
                    holding.check_order_in_store()  # No timeout would end that wait.
                await holding.acquire()
            else:
                await _acquire_within(self._timeout, holding, progress)
        except BaseException:
            self._release(holding)
            raise
        if registry._store:
            self._cancelling = task.cancelling() if task else 0
            holding.when_lost(self._interrupt)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        holding, confirmation = self._holding, None
        assert holding
        try:
            if self._interrupted and self._task:
                # Someone else's cancellation goes first, as with `asyncio.timeout`.
                ours = self._task.uncancel() <= self._cancelling
                if ours and isinstance(error, asyncio.CancelledError):
                    holding.verify()
                elif error and not isinstance(error, LockLost):
                    error.add_note(f"{self._progress.name} lost its locks before this")
            if not error:
                holding.verify()
                confirmation = holding.confirmation()
        finally:
            self._release(holding)
        if confirmation:
            await confirmation

    def blockers(self) -> Iterable[Progress]:
        """For the wait of a call that is entering it."""
        return self._holding.blockers() if self._holding else ()

    def _interrupt(self) -> None:
        # Not at once: the loss may have been noticed by the task itself, which would then
        # leave the block with a cancellation still pending.
        asyncio.get_running_loop().call_soon(self._cancel, self._holding)

    def _cancel(self, holding: Holding | None) -> None:
        if holding is self._holding and self._task and not self._interrupted:
            self._interrupted = self._task.cancel()

    def _release(self, holding: Holding) -> None:
        self._holding = None
        self._registry._callers.pop(self._progress.id, None)  # A forked child has begun afresh.
        holding.release(telling_tasks=True)


async def _acquire_within(seconds: float, holding: Holding, progress: Progress) -> None:
    loop = asyncio.get_running_loop()
    expired: list[DeadlineExceeded] = []
    timer: asyncio.TimerHandle

    def expire() -> None:
        nonlocal timer
        if holding.awaits_answer and loop.time() < progress.started + _ANSWER_WITHIN:
            timer = loop.call_later(_ANSWER_POLL, expire)
        else:
            expired.append(progress.deadline_error(f"timed out after {format_seconds(seconds)}"))
            limit.reschedule(0)

    timer = loop.call_later(seconds, expire)
    try:
        async with asyncio.timeout(None) as limit:
            await holding.acquire()
    except TimeoutError:
        raise expired[0] from None
    finally:
        timer.cancel()
