"""Letting only so many calls go on at once. The others wait with no lock, and come in waves."""

import asyncio
import contextvars
from collections import OrderedDict

from cloudsync.engine.operation import Operation
from cloudsync.foundation.progress import TIMER_SLACK, now

# With no place given back for this long, those inside are stuck, and must not keep others out.
_STALLED_AFTER = 120


class Admission:
    """A call holds its place until it leaves, or ends.

    The first `most` enter at once. Later ones come a `wave` at a time, so that they can share their
    next reads, when only `next_wave_at` are left inside.
    """

    def __init__(self, what: str, why: str, *, most: int, next_wave_at: int, wave: int) -> None:
        self._what, self._why = what, why
        self._most, self._next_wave_at, self._wave = most, next_wave_at, wave
        self._inside: set[Operation] = set()
        self._queue: OrderedDict[Operation, asyncio.Future[None]] = OrderedDict()
        self._stalled_at = 0.0
        self._stall: asyncio.TimerHandle | None = None
        self._no_context = contextvars.Context()  # A copy would keep the call's holds alive.

    @property
    def has_queue(self) -> bool:
        return bool(self._queue)

    def try_enter(self, op: Operation) -> bool:
        if op not in self._inside and not self._queue and len(self._inside) < self._most:
            self._inside.add(op)
            self._leave_with_task(op)
        return op in self._inside

    async def enter(self, op: Operation) -> None:
        if self.try_enter(op):
            return
        admitted: asyncio.Future[None] = asyncio.Future()
        self._queue[op] = admitted
        if self._stall is None:
            self._stalled_at = now() + _STALLED_AFTER
            self._watch_for_stall()
        try:
            with op.waiting("blocked", self._what, last_seen=self._why):
                await admitted
        finally:
            self._leave_with_task(op)
            self._queue.pop(op, None)
            if self._stall and not self._queue:
                self._stall.cancel()
                self._stall = None

    def leave(self, op: Operation) -> None:
        if op in self._inside:
            self._inside.remove(op)
            if len(self._inside) <= self._next_wave_at:
                self._admit()
            self._stalled_at = now() + _STALLED_AFTER

    def _leave_with_task(self, op: Operation) -> None:
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: self.leave(op), context=self._no_context)

    def _admit(self) -> None:
        while self._queue and len(self._inside) < self._next_wave_at + self._wave:
            op, admitted = self._queue.popitem(last=False)
            if not admitted.done():
                self._inside.add(op)
                admitted.set_result(None)

    def _watch_for_stall(self) -> None:
        """One timer for all, since cancelled ones would pile up in the loop."""
        self._stall = None
        if self._queue and now() >= self._stalled_at - TIMER_SLACK:
            self._inside.clear()
            self._admit()
            self._stalled_at = now() + _STALLED_AFTER
        if self._queue:
            self._stall = asyncio.get_running_loop().call_at(
                self._stalled_at, self._watch_for_stall, context=self._no_context
            )
