"""One hold: its keys taken from the table and then from the store, and given back."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from cloudsync.foundation.errors import LockLost, LockOrderError
from cloudsync.foundation.progress import LiveWait, Progress, next_id, now
from cloudsync.locks.keys import Lock, with_former_keys
from cloudsync.locks.store import Lease
from cloudsync.locks.table import Claim, LockTable
from cloudsync.locks.traces import Traces, trace_ids

T = TypeVar("T")

# Tasks inherit their creator's context, so those started inside a hold count as inside it.
_enclosing: ContextVar[tuple["Holding", ...]] = ContextVar("cloudsync_holds", default=())


class _Loss(NamedTuple):
    reason: str
    at: int
    """Calls with a lower id began while the hold lasted."""


class Holding:
    """Call `release` after `acquire`, however that ended.

    One that is not `in_order` may name any keys, but may only `try_acquire` them.
    """

    def __init__(
        self,
        table: LockTable,
        traces: Traces,
        lease: Lease | None,
        locks: Iterable[Lock],
        progress: Progress,
        *,
        in_order: bool = True,
    ) -> None:
        if lease and lease.keeps_former_keys:
            locks = with_former_keys(locks)
        # Sorting puts a key's exclusive form last, so that is the one that stays.
        self._locks = {lock.key: lock for lock in sorted(locks)}
        self._table = table
        self._traces = traces
        self._lease = lease
        # Now, while the lease is about to need the same digests.
        self._trace_ids = trace_ids(self._locks.values()) if lease else ()
        self._progress = progress
        self._process = os.getpid()
        self._held = False
        self._writes_in_flight = 0
        self._loss: _Loss | None = None
        outer: tuple[Claim, ...] = ()
        for each in _around():
            if each._held and each._table is table:
                outer += (each._claim,)
                if in_order:
                    self._check_order(each)
        self._claim: Claim = Claim(progress, outer)
        if outer and outer[-1].owner is not progress:
            outer[-1].owner.inside[self._claim] = progress

    @property
    def awaits_answer(self) -> bool:
        """Whether the store has yet to say if the keys are free, or who has them."""
        return self._lease is not None and self._lease.awaits_answer

    async def acquire(self) -> None:
        self._request(self._locks.values())
        await self._granted()
        if (lease := self._lease) and not lease.take_at_once(self._locks.values()):
            await self._acquire_stored(lease)
            while _why_lost(lease):
                # Nothing was done under the keys that were lost, so nobody need be told.
                lease.keep_only(())
                await self._acquire_stored(lease)
        if obstacle := self._obstacle():
            await self._outwait(*obstacle)
            if obstacle := self._obstacle():  # The first look may have met it as it died.
                await self._outwait(*obstacle)
        self._now_held()

    def _obstacle(self) -> tuple[float, Lock] | None:
        if not self._traces.may_obstruct():
            return None
        return max(self._traces.obstacles(self._locks.values()), default=None)

    async def _outwait(self, until: float, lock: Lock) -> None:
        if self._lease:
            self._lease.announce()
        what = f"a write that the last holder of {lock.label} left in flight"
        with self._progress.waiting("working", what):
            await asyncio.sleep(until - now())

    async def _acquire_stored(self, lease: Lease) -> None:
        while refused := await self._take_stored(lease):
            # Another process is keeping this key for long. Wait with nothing else in hand:
            # our other keys would block bystanders, and could deadlock with nested holds.
            lease.keep_only(())
            self._request([refused])
            await self._granted()
            await lease.take(refused)
            self._request(self._locks.values())
            if not self._claim.granted:
                lease.keep_only(())
                await self._granted()

    async def try_acquire(self) -> bool:
        """Take all the keys if they are free at this moment, and otherwise none."""
        self._request(self._locks.values())
        free = self._claim.granted
        for lock in self._locks.values():
            free = free and (not self._lease or await self._lease.try_take(lock))
        if free := free and not self._obstacle():
            self._now_held()
        else:
            self.release()
        return free

    def _now_held(self) -> None:
        self._held = True
        self._progress.holds[self] = None
        _enclosing.set((*_still_binding(), self))
        if self._lease:
            self._lease.announce()

    def release(self, *, telling_tasks: bool = False) -> None:
        """With `telling_tasks`, a loss still stops the calls of tasks that outlive the hold."""
        if self._process != os.getpid():
            return  # A forked child leaves the block, and the keys stay its parent's.
        if self._held:
            self._held = False
            del self._progress.holds[self]
            # Not `reset`: an exit stack or a fixture may leave in another context.
            _enclosing.set(_still_binding())
            self.when_lost(None)
            if self._writes_in_flight:  # Of a call inside it, whose caller has left.
                self._traces.abandon(trace_ids(self._locks.values()))
            if telling_tasks and self._lease and (reason := _why_lost(self._lease)):
                self._loss = _Loss(reason, next_id())
        if outer := self._claim.outer:
            outer[-1].owner.inside.pop(self._claim, None)
        try:
            if self._lease:
                self._lease.keep_only(())
        finally:
            self._table.release(self._claim)

    def trace(self) -> None:
        """Trace a write under its keys, until `end_trace`."""
        self._traces.add(self._trace_ids)
        self._writes_in_flight += 1

    def end_trace(self, abandoned: bool) -> None:
        self._writes_in_flight -= 1
        if self._process == os.getpid():
            if abandoned:
                self._traces.abandon(trace_ids(self._locks.values()))
            self._traces.remove(self._trace_ids)

    def verify(self) -> None:
        if self._lease and self._process == os.getpid():
            self._lease.verify()

    def confirmation(self) -> Awaitable[None] | None:
        """Beyond `verify`, a store on a server can be asked: await the result, if there is one.

        It raises `LockLost` unless the keys were held until now, even if released meanwhile.
        """
        return self._lease.confirmation() if self._lease and self._process == os.getpid() else None

    def when_lost(self, callback: Callable[[], object] | None) -> None:
        """Have `callback` called as soon as the store knows that the held keys are lost."""
        if self._lease:
            self._lease.on_lost = callback

    def check_order_in_store(self) -> None:
        """Check against enclosing holds of other registries too, if they share our store."""
        for each in _around():
            if (
                each._held
                and each._lease
                and self._lease
                and each._lease.place == self._lease.place
            ):
                self._check_order(each)

    def _check_order(self, outer: "Holding") -> None:
        if not (self._locks and outer._locks):
            return
        if again := sorted(self._locks.keys() & outer._locks.keys()):
            raise LockOrderError(
                f"{self._locks[again[0]].label} is already held by {outer._progress.name}, "
                "around this call, so waiting for it would never end"
            )
        first, last = min(self._locks.values()), max(outer._locks.values())
        if first.key < last.key:
            raise LockOrderError(
                f"cannot take {first.label} inside {outer._progress.name}, which holds "
                f"{last.label}: a nested hold may only take keys that sort later. "
                "Take them all in one hold()"
            )

    def _request(self, locks: Iterable[Lock]) -> None:
        self._table.request(self._claim, [(lock.key, lock.exclusive) for lock in locks])

    async def _granted(self) -> None:
        if not self._claim.granted:
            self._claim.grant = asyncio.get_running_loop().create_future()
            with LiveWait(self._progress, "lock", self, now()):
                await self._claim.grant

    def labels(self) -> Iterable[str]:
        return dict.fromkeys(lock.label for lock in self._locks.values())

    def awaited(self) -> str:
        key, _ = self._claim.parked_at or self._claim.wants[0]
        return f"the lock on {self._locks[key].label}"

    def blockers(self) -> Iterable[Progress]:
        return (other.owner for other in self._table.blockers(self._claim))

    async def _take_stored(self, lease: Lease) -> Lock | None:
        """Take the keys from the store in order. Return the one that outlasts our patience."""
        locks = list(self._locks.values())
        give_up_at = asyncio.get_running_loop().time() + self._claim.patience
        for position, lock in enumerate(locks):
            if await lease.try_take(lock):
                continue
            lease.keep_only([earlier.key for earlier in locks[:position]])
            try:
                async with asyncio.timeout_at(give_up_at if len(locks) > 1 else None):
                    await lease.take(lock)
            except TimeoutError:
                return lock
        return None


class WriteInFlight:
    """The traces of one write, under all the holds around it. See `traces`."""

    __slots__ = ("_traced",)

    def __init__(self) -> None:
        self._traced: dict[Holding, None] = {}

    def trace(self) -> None:
        """Call it before `confirm_locks`, which takes the traces to a store on a server."""
        for holding in _around():
            if holding not in self._traced:
                holding.trace()
                self._traced[holding] = None

    def end(self, *, abandoned: bool = False) -> None:
        while self._traced:
            self._traced.popitem()[0].end_trace(abandoned)


def _around() -> tuple[Holding, ...]:
    """The holds around this task. A forked child inherits the variable, but none of the keys."""
    holdings = _enclosing.get()
    return holdings if holdings and holdings[0]._process == os.getpid() else ()


def _still_binding() -> tuple[Holding, ...]:
    holdings = _around()
    return holdings and tuple([each for each in holdings if each._held or each._loss])


def _why_lost(lease: Lease) -> str | None:
    try:
        lease.verify()
    except LockLost as error:
        return error.message
    return None


async def confirm_locks() -> None:
    """Catch a loss that a server has not reported, which `verify_locks` would miss."""
    for holding in _around():
        if confirmation := holding.confirmation():
            await confirmation


def verify_locks() -> None:
    """Raise `LockLost` unless every hold around the current task still excludes others."""
    holdings = _around()
    for holding in holdings:
        holding.verify()
        # A loss ends the block, but not the calls of tasks that were started in it.
        if (loss := holding._loss) and holdings[-1]._progress.id < loss.at:
            raise LockLost(loss.reason)


def outside_holds(function: Callable[[T], object], argument: T) -> None:
    """Call users' code from within our holds, so that tasks which it starts are not inside them."""
    token = _enclosing.set(())
    try:
        function(argument)
    finally:
        _enclosing.reset(token)
