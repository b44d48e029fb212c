"""Keeping the scheduler's queue short.

With some hundred VMs pending, oned and the stock scheduler block on each other's pipes until they
are restarted, and nobody's VMs are placed any more (seen on 7.4.0 with 200). So a client releases
its VMs in waves.
"""

import asyncio
from collections import OrderedDict

from cloudsync.adapter.engine import Operation

_MOST_PENDING = 50
_NEXT_WAVE_AT = 10
# With none placed for this long, the rest fit nowhere, and must not keep out others that do.
_STALLED_AFTER = 120


class Admission:
    """A call holds its place until it sees its VM leave PENDING, or ends."""

    def __init__(self) -> None:
        self._pending: set[Operation] = set()
        self._queue: OrderedDict[Operation, asyncio.Future[None]] = OrderedDict()
        self._stall: asyncio.TimerHandle | None = None

    @property
    def has_queue(self) -> bool:
        return bool(self._queue)

    def try_enter(self, op: Operation) -> bool:
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: self.leave(op))
        if not self._queue and len(self._pending) < _MOST_PENDING:
            self._pending.add(op)
        return op in self._pending

    async def enter(self, op: Operation) -> None:
        if self.try_enter(op):
            return
        admitted: asyncio.Future[None] = asyncio.Future()
        self._queue[op] = admitted
        if self._stall is None:
            self._restart_timer()
        try:
            seen = f"this client lets {_MOST_PENDING} VMs be pending at once"
            with op.waiting("blocked", "the scheduler to place earlier VMs", last_seen=seen):
                await admitted
        finally:
            self._queue.pop(op, None)
            if not self._queue:
                self._restart_timer()

    def leave(self, op: Operation) -> None:
        if op in self._pending:
            self._pending.remove(op)
            if len(self._pending) <= _NEXT_WAVE_AT:
                self._admit()
            self._restart_timer()

    def _admit(self) -> None:
        while self._queue and len(self._pending) < _MOST_PENDING:
            op, admitted = self._queue.popitem(last=False)
            if not admitted.done():
                self._pending.add(op)
                admitted.set_result(None)

    def _forget_pending(self) -> None:
        self._pending.clear()
        self._admit()
        self._restart_timer()

    def _restart_timer(self) -> None:
        if self._stall:
            self._stall.cancel()
        loop = asyncio.get_running_loop()
        self._stall = loop.call_later(_STALLED_AFTER, self._forget_pending) if self._queue else None
