"""Watching objects. A round is one request for each kind, or a few for a large fleet of VMs."""

import asyncio
import heapq
from collections.abc import Awaitable

from cloudsync.adapter.engine import Admission, Judge, Operation, Poller, Session, WaitKind, now
from cloudsync.adapter.errors import NotFound
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import READ_LAG, VM, ObjectType
from cloudsync.opennebula.wire.protocol import Wire
from cloudsync.opennebula.wire.reading import SHORT_PAGE, VmReads
from cloudsync.opennebula.wire.states import Phase, signs, status, summary

_READ_WHOLE = 50
"""How many VMs a round reads whole without a sign that they have changed."""
_PAUSE_WHILE_QUEUED = 3
"""Each wave of new VMs would otherwise bring back the quick polls of work that has just begun."""
_UNSEEN = "not visible"


class _Watch:
    """One waiter's interest in an object. Its documents stay packed while it waits."""

    __slots__ = ("_judge", "id", "kind", "latest", "read_at", "states_only")

    def __init__(
        self, kind: ObjectType, seen: Document, judge: Judge[Document | None], states_only: bool
    ) -> None:
        self.kind = kind
        self.id = seen.id
        self.states_only = states_only
        self.latest = seen
        """What to judge for as long as the short form shows no change."""
        self.read_at = now()
        self._judge = judge
        if kind is VM:
            signs(seen)
            seen.pack()

    def judge(self, seen: Document | None) -> str | None:
        unfinished = self._judge(seen)
        if unfinished is not None and seen and self.kind is VM:
            seen.pack()
        return unfinished


class Watcher:
    def __init__(self, session: Session, wire: Wire, vms: VmReads, admission: Admission) -> None:
        self._admission = admission
        self._wire = wire
        self._vms = vms
        self._poller = Poller(session, self._fetch, lane=_lane)
        self._steady = Poller(session, self._fetch, lane=_lane, steady=True)

    def until(
        self,
        op: Operation,
        kind: ObjectType,
        seen: Document,
        judge: Judge[Document | None],
        *,
        what: str,
        wait: WaitKind = "working",
        last_seen: str | None = None,
        states_only: bool = False,
        steady: bool = False,
    ) -> Awaitable[Document | None]:
        """The judge sees `None` for an object that is deleted, or that a follower lacks as yet.

        With `states_only`, it may get the short form of a busy VM. `steady` waits have slow rounds
        of their own, so that a thousand of them add nothing to the quick ones of work under way.
        """
        last_seen = last_seen or summary(seen)
        watch = _Watch(kind, seen, judge, states_only)
        poller = self._steady if steady else self._poller
        return poller.until(op, watch, watch.judge, what=what, kind=wait, last_seen=last_seen)

    def until_idle(
        self, op: Operation, kind: ObjectType, seen: Document, *, wait: WaitKind = "working"
    ) -> Awaitable[Document | None]:
        what = f"{kind.label} {seen.id} to settle"
        return self.until(op, kind, seen, _if_busy, what=what, wait=wait, states_only=True)

    async def _fetch(self, op: Operation, watches: list[_Watch]) -> dict[_Watch, Document | None]:
        kind, ids = watches[0].kind, {watch.id for watch in watches}
        if kind is VM and self._admission.has_queue:
            await asyncio.sleep(_PAUSE_WHILE_QUEUED)
        if kind is not VM:
            found = await self._wire.members(op, kind, ids)
        elif len(ids) > _READ_WHOLE:
            return await self._fetch_fleet(op, watches)
        else:
            found = await self._vms.some(op, ids, whole=True)
        return {watch: found.get(watch.id) for watch in watches}

    async def _fetch_fleet(
        self, op: Operation, watches: list[_Watch]
    ) -> dict[_Watch, Document | None]:
        """The short form costs a quarter, but lacks the context, attributes and much else.

        So read it for all, and then the whole of those that it shows to have changed. Where
        a judge may look at the rest, those that were read longest ago are read whole too.
        """
        states: dict[_Watch, Document | None] = dict.fromkeys(watches)
        changed, unchanged = [], []
        for start in range(0, len(watches), SHORT_PAGE):
            page = watches[start : start + SHORT_PAGE]
            short = await self._vms.some(op, {watch.id for watch in page}, whole=False)
            for watch in page:
                if (vm := short.get(watch.id)) is None:
                    continue
                if signs(vm) == signs(watch.latest):
                    states[watch] = watch.latest
                    unchanged += [] if watch.states_only else [watch]
                elif watch.states_only and status(vm).phase is Phase.BUSY:
                    states[watch] = watch.latest = vm
                else:
                    changed.append(watch)
        due = changed + heapq.nsmallest(_READ_WHOLE, unchanged, key=lambda watch: watch.read_at)
        whole = await self._vms.some(op, {watch.id for watch in due}, whole=True)
        for watch in due:
            vm = states[watch] = whole.get(watch.id)
            if vm:
                watch.latest, watch.read_at = vm, now()
        return states


def _lane(watch: _Watch) -> str:
    return f"{watch.kind.label}s"


def _if_busy(seen: Document | None) -> str | None:
    return summary(seen) if seen and status(seen).phase is Phase.BUSY else None


class Patience:
    """For a waiter that puts up with some states only for a while."""

    __slots__ = ("_since", "_state")

    def __init__(self) -> None:
        self._state, self._since = "", 0.0

    def seconds_in(self, state: str) -> float:
        """To be asked at every look."""
        if state != self._state:
            self._state, self._since = state, now()
        return now() - self._since

    def while_unseen(self, what: str) -> str:
        """A follower may lack it as yet, but not for long."""
        if self.seconds_in(_UNSEEN) >= READ_LAG:
            raise NotFound(f"{what} no longer exists, or this user can no longer see it")
        return _UNSEEN
