"""Keeping a lost or forgotten clone from being made twice.

A running clone cannot be found by name, and its task does not say what it will be called. So any
clone of the same source, by the same user, that this client cannot account for may be the one
that we want: from a reply that was lost, or from a run that crashed.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from pyVmomi import vim

from cloudsync.adapter.engine import Admission, Operation
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.encoding import Rendered
from cloudsync.vsphere.wire.properties import Properties, Reader
from cloudsync.vsphere.wire.soap import Wire
from cloudsync.vsphere.wire.watcher import Watcher

_REMEMBERED = 100
_MOST_PLANNED = 500
"""Of one template, into one folder. With a plan and locks, a call takes twice the memory."""
_WAVE = 4
"""The rest are planned just before their turn. Larger bursts set off the garbage collector."""


class CloneLimits(NamedTuple):
    per_host: int
    per_datastore: int | None


@dataclass(frozen=True, slots=True)
class Order:
    """One clone request, and the source's host and the target datastore that it burdens."""

    source: Ref
    folder: Ref
    name: str
    """As vCenter stores it."""
    spec: str = field(repr=False)
    """As XML: thousands of orders can be queued, and the garbage collector passes over text."""
    host: Ref | None
    datastore: Ref | None


class _Limit:
    """So many clones at once for each host, or for each datastore, in order of arrival."""

    def __init__(self, what: str, limit: int | None) -> None:
        self._what = f"one of the {limit} places for clones {what}"
        self._free = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(limit or 0))
        self._applies = limit is not None

    async def acquire(self, op: Operation, where: Ref | None) -> None:
        if where is not None and self._applies:
            free = self._free[where._moId]
            with op.waiting("blocked" if free.locked() else "reply", f"{self._what} {where._moId}"):
                await free.acquire()

    def release(self, where: Ref | None) -> None:
        if where is not None and self._applies:
            self._free[where._moId].release()


def _new_admission(places: int) -> Admission:
    return Admission(
        "earlier clones of the same template",
        f"this client was asked for over {_MOST_PLANNED:,} at once",
        most=max(_MOST_PLANNED, 2 * places),
        next_wave_at=2 * places,
        wave=_WAVE,
    )


class Clones:
    """All of one client's clones."""

    def __init__(self, wire: Wire, reader: Reader, watcher: Watcher, limits: CloneLimits) -> None:
        self._wire = wire
        self._reader = reader
        self._watcher = watcher
        self._hosts = _Limit("from host", limits.per_host)
        self._datastores = _Limit("to datastore", limits.per_datastore)
        self._per_host = limits.per_host
        self._admissions = WeakValueDictionary[str, Admission]()
        """Each is kept alive by the calls that have come to it."""
        self._unanswered: set[asyncio.Future[str | None]] = set()
        self._ours: set[str] = set()
        self._ended: deque[str] = deque(maxlen=_REMEMBERED)
        """Ours too, and a read that is shared by many may still show them as running."""

    def admission(self, template: object, folder: object) -> Admission:
        """The folder counts, since its datacenter decides which template a bare name stands for."""
        key = repr((template, folder))
        if (admission := self._admissions.get(key)) is None:
            admission = self._admissions[key] = _new_admission(self._per_host)
        return admission

    async def run(self, op: Operation, order: Order) -> Ref | None:
        """Wait for a place, send the request, and follow its task to the new VM."""
        await self._hosts.acquire(op, order.host)
        try:
            await self._datastores.acquire(op, order.datastore)
            try:
                return await self._clone(op, order)
            finally:
                self._datastores.release(order.datastore)
        finally:
            self._hosts.release(order.host)

    async def wait_for_unexplained(self, op: Operation, source: Ref) -> bool:
        """Whether there were any. Those that start later cannot be the one that we look for.

        The task manager, as `source`, stands for every source.
        """
        shape = (
            tasks.IN_PROGRESS if isinstance(source, vim.ManagedEntity) else tasks.ALL_IN_PROGRESS
        )
        return await self.wait_among(op, await self._reader.require(op, shape, source))

    async def wait_among(self, op: Operation, in_progress: Sequence[Properties]) -> bool:
        """The same, for a caller that has just read the source's tasks."""
        user = (await self._wire.logged_in(op)).user.lower()
        suspects = [
            task.ref
            for task in in_progress
            if task.ref._moId not in self._ours
            and task.ref._moId not in self._ended
            and tasks.makes_a_vm(task)
            and getattr(task.get("info.reason"), "userName", user).lower() == user
        ]
        if suspects and self._unanswered:
            with op.waiting("reply", "the replies to this client's other clone requests"):
                answers, _ = await asyncio.wait(self._unanswered)
            explained = {answer.result() for answer in answers}
            suspects = [each for each in suspects if each._moId not in explained]
        clones = {task.ref._moId for task in in_progress if tasks.is_clone(task)}
        for suspect in suspects:
            what = "clone" if suspect._moId in clones else "create"
            await tasks.wait_out(self._watcher, op, suspect, f"a {what} that may be this VM")
        return bool(suspects)

    async def _clone(self, op: Operation, order: Order) -> Ref | None:
        arguments = {"folder": order.folder, "name": order.name, "spec": Rendered(order.spec)}
        answer: asyncio.Future[str | None] = asyncio.Future()
        self._unanswered.add(answer)
        task = None
        try:
            task = await self._wire.send(op, "CloneVM_Task", order.source, arguments, writes=True)
        finally:
            self._unanswered.remove(answer)
            answer.set_result(task and task._moId)
        self._ours.add(task._moId)
        try:
            vm = await tasks.finish(self._watcher, op, task, "clone")
        finally:
            self._ours.discard(task._moId)
        self._ended.append(task._moId)
        return vm
