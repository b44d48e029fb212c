"""Watching objects. A round is one request for each kind, or two for a large fleet of VMs."""

import asyncio
from dataclasses import dataclass, field

from cloudsync.core.explanation import WaitKind
from cloudsync.core.operation import Operation
from cloudsync.core.progress import now
from cloudsync.core.session import Session
from cloudsync.core.watching import Judge, Poller
from cloudsync.opennebula.admission import Admission
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import VISIBLE, VM, Kind
from cloudsync.opennebula.states import Phase, describe, progress, status
from cloudsync.opennebula.vm_reads import VmReads
from cloudsync.opennebula.wire import Wire

_READ_WHOLE = 50
"""How many VMs a round reads whole without a sign that they have changed."""
_PAUSE_IN_A_CROWD = 3
"""Each wave of new VMs would otherwise bring back the quick polls of work that has just begun."""


@dataclass(eq=False)
class _Watch:
    kind: Kind
    whole: Document
    """The last whole document."""
    states_only: bool
    read_at: float = field(default_factory=now)

    def __post_init__(self) -> None:
        self.id = self.whole.id
        self.signs = _signs(self.whole) if self.kind is VM else None

    def update(self, whole: Document) -> None:
        self.whole, self.signs, self.read_at = whole, _signs(whole), now()


class Watcher:
    def __init__(self, session: Session, wire: Wire, vms: VmReads, admission: Admission) -> None:
        self._admission = admission
        self._wire = wire
        self._vms = vms
        self._poller = Poller(session, self._fetch, lane=lambda watch: f"{watch.kind.label}s")

    async def until(
        self,
        op: Operation,
        kind: Kind,
        seen: Document,
        judge: Judge[Document | None],
        *,
        what: str,
        wait: WaitKind = "working",
        last_seen: str | None = None,
        states_only: bool = False,
    ) -> Document | None:
        """The judge sees `None` for an object that is deleted, or that a follower lacks as yet.

        With `states_only`, it may get the short form of a busy VM.
        """
        watch = _Watch(kind, seen, states_only)
        return await self._poller.until(
            op, watch, judge, what=what, kind=wait, last_seen=last_seen or describe(seen)
        )

    async def until_idle(
        self, op: Operation, kind: Kind, seen: Document, *, wait: WaitKind = "working"
    ) -> Document | None:
        def judge(document: Document | None) -> str | None:
            return describe(document) if document and status(document).phase is Phase.BUSY else None

        what = f"{kind.label} {seen.id} to settle"
        return await self.until(op, kind, seen, judge, what=what, wait=wait, states_only=True)

    async def _fetch(self, op: Operation, watches: list[_Watch]) -> dict[_Watch, Document | None]:
        kind, ids = watches[0].kind, {watch.id for watch in watches}
        if kind is VM and self._admission.crowded:
            await asyncio.sleep(_PAUSE_IN_A_CROWD)
        if kind is not VM:
            pool = await self._wire.read(op, *kind.listing(VISIBLE, min(ids), max(ids)))
            found = pool.members() if pool else {}
        elif len(ids) > _READ_WHOLE:
            return await self._fetch_fleet(op, watches, ids)
        else:
            found = await self._vms.some(op, ids, whole=True)
        return {watch: found.get(watch.id) for watch in watches}

    async def _fetch_fleet(
        self, op: Operation, watches: list[_Watch], ids: set[int]
    ) -> dict[_Watch, Document | None]:
        """The short form costs a quarter, but lacks the context, attributes and much else.

        So read it for all, and then the whole of those that it shows to have changed. Where
        a judge may look at the rest, the others take turns.
        """
        short = await self._vms.some(op, ids, whole=False)
        states: dict[_Watch, Document | None] = {}
        changed, in_line = [], []
        for watch in watches:
            vm = states[watch] = short.get(watch.id)
            if vm is None:
                continue
            if watch.states_only and status(vm).phase is Phase.BUSY:
                watch.signs = None
            elif _signs(vm) != watch.signs:
                changed.append(watch)
            else:
                states[watch] = watch.whole
                in_line += [] if watch.states_only else [watch]
        due = changed + sorted(in_line, key=lambda watch: watch.read_at)[:_READ_WHOLE]
        whole = await self._vms.some(op, {watch.id for watch in due}, whole=True) if due else {}
        for watch in due:
            states[watch] = whole.get(watch.id)
            if watch.id in whole:
                watch.update(whole[watch.id])
        return states


def _signs(vm: Document) -> object:
    return progress(vm), vm.text("USER_TEMPLATE/SCHED_MESSAGE")
