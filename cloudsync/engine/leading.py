"""The leader's part in a batch: see `batching.py`."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from cloudsync.engine.batching import Seat
from cloudsync.engine.plan import LookAgain, Step
from cloudsync.foundation.errors import CloudsyncError, LockLost
from cloudsync.foundation.progress import now
from cloudsync.locks.holding import verify_locks
from cloudsync.locks.keys import Lock
from cloudsync.locks.registry import new_holding


class Leader:
    """Lives for as long as its seat holds the parent's lock."""

    def __init__(self, seat: Seat, stack: ExitStack) -> None:
        self._seat = seat
        self._stack = stack
        self._held = set(seat.locks)
        self._parent: Any = None
        self.riders: list[Seat] = []
        self.departed: list[Seat] = []
        """The riders, once the write that carries them has been sent."""

    async def look(self) -> bool:
        """Read the parent for everyone, serve those who are done, and board the others.

        False if there is nobody to read it for, or it cannot be read.
        """
        seat, self.riders, self._parent = self._seat, [], None
        # Whoever sits down during the read has perhaps just seen something newer.
        if not (companions := seat.companions()):
            return False
        read_at = now()
        self._parent = await seat.member.read_parent()
        if self._parent is None:
            for each in (seat, *companions):
                each.go_alone()
            return False
        for rider in companions:
            await self._board(rider, read_at)
        seat.run.state = seat.member.within(self._parent)
        return True

    @property
    def has_new_company(self) -> bool:
        """Whether others sat down while it read only for itself."""
        return self._parent is None and bool(self._seat.companions())

    async def send(self, step: Step) -> None:
        """Send the leader's step, and with it those of all who boarded."""
        seat, self.departed = self._seat, []
        if not self.riders:
            await step.send()
            return
        members = [each.member for each in (seat, *self.riders)]
        await seat.member.send_together(self._parent, members)

    def failed(self, error: CloudsyncError) -> None:
        """After a shared write has failed for good: narrow down whose fault that is."""
        if not self.single_out(error):
            seats, halves = [self._seat, *self.riders], (object(), object())
            for position, seat in enumerate(seats):
                seat.cohort = halves[2 * position >= len(seats)]

    def single_out(self, error: CloudsyncError) -> bool:
        """Send those whom the error points to on alone. False if it points to nobody."""
        suspects = [seat for seat in (self._seat, *self.riders) if seat.member.to_blame(error)]
        for seat in suspects:
            seat.go_alone()
        return bool(suspects)

    async def _board(self, rider: Seat, read_at: float) -> None:
        run = rider.run
        if rider not in rider.queue:
            return
        state = rider.member.within(self._parent)
        try:
            rider.step = await run.choose(run, state)
        except Exception:
            rider.go_alone()  # It will meet its error itself, in its own task.
            return
        if rider.step is None:
            run.state = state
            rider.serve()
        elif run.may_send(rider.step, read_at) and await self._also_hold(rider.locks):
            self.riders.append(rider)

    async def _also_hold(self, locks: Sequence[Lock]) -> bool:
        """Take what a rider's write needs, if it is free. Not waiting, this cannot deadlock."""
        if more := [lock for lock in locks if lock not in self._held]:
            run = self._seat.run
            holding = new_holding(run.session.runtime.locks, more, run.op, in_order=False)
            self._stack.callback(holding.release)
            if not await holding.try_acquire():
                return False
            self._held.update(more)
        return True

    def depart(self) -> None:
        """The riders pass the point of no return together with the leader."""
        for rider in self.riders:
            if rider not in rider.queue or rider.run.op.caller_left:
                rider.go_alone()
                raise LookAgain
            try:
                rider.context.run(verify_locks)
            except LockLost:
                rider.go_alone()
                raise LookAgain from None
        for rider in self.riders:
            assert rider.step
            rider.run.op.joined_batch(rider.step)
        self.departed = self.riders
