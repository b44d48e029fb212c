"""Reading VMs by id and by name, at a cost that a whole fleet shares."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from cloudsync.core.operation import Operation
from cloudsync.core.progress import now
from cloudsync.core.retry import retrying
from cloudsync.core.session import Session
from cloudsync.opennebula.documents import Document, id_list
from cloudsync.opennebula.kinds import VM
from cloudsync.opennebula.states import Phase, status
from cloudsync.opennebula.wire import Wire

K = TypeVar("K")
T = TypeVar("T")

PAGE = 200
"""How many whole VMs to ask for at once. Parsing more would hold up the event loop."""
_NAMES_TRUSTED = 30
# A leader that died can hold its last few ids under other names than its successor gave them.
_IDS_BEHIND, _IDS_AHEAD = 100, 1000


class _Rounds(Generic[K, T]):
    """One read at a time, for all who asked since the last one began. So none gets an old one."""

    def __init__(
        self, session: Session, what: str, read: Callable[[Operation, set[K]], Awaitable[T]]
    ) -> None:
        self._session = session
        self._what = what
        self._read = read
        self._turn = asyncio.Lock()
        self._number = 1
        self._asked: set[K] = set()

    async def ask(self, op: Operation, key: K) -> T:
        def join() -> Awaitable[T]:
            self._asked.add(key)
            return self._session.shared.join(op, f"read {self._number} of {self._what}", self._run)

        return await retrying(op, join)

    async def _run(self, shared: Operation) -> T:
        async with self._turn:
            asked, self._asked = self._asked, set()
            self._number += 1
            return await self._read(shared, asked)


class _Names:
    """Which VMs have which name, since oned cannot be asked for a name.

    Ids only count up, so the VMs after the newest that we know are all that can have been made
    since. Only a whole listing shows an old VM that somebody has renamed or handed over.
    And a listing is the follower's own, so to insist is also to ask the leader for the next ids.
    """

    def __init__(self, session: Session, wire: Wire, whose: int) -> None:
        self._wire = wire
        self._whose = whose
        self._ids: dict[str, set[int]] = {}
        self._newest = -1
        self._listed_at = self._insisted_at = -math.inf
        self._rounds = _Rounds(session, f"the VMs' names (filter {whose})", self._refresh)

    async def ids(self, op: Operation, name: str, *, insist: bool) -> list[int]:
        # A second for each hundred VMs keeps many misses from listing a large pool for each.
        trusted = min(len(self._ids) // 100, _NAMES_TRUSTED)
        if not insist or now() - self._insisted_at >= trusted:
            await self._rounds.ask(op, insist)
        return sorted(self._ids.get(name, ()))

    async def _refresh(self, shared: Operation, insisted: set[bool]) -> None:
        began = now()
        whole = True in insisted or began - self._listed_at > _NAMES_TRUSTED
        first = -1 if whole else self._newest + 1
        pool: Document = await self._wire.send(shared, *VM.listing(self._whose, first))
        found = pool.members()
        newest = max(found, default=-1 if whole else self._newest)
        if True in insisted:
            ahead = id_list(range(max(0, newest - _IDS_BEHIND), newest + 1 + _IDS_AHEAD))
            found |= (await self._wire.send(shared, "one.vmpool.infoset", ahead, False)).members()
            self._insisted_at = now()
        if whole:
            self._ids, self._listed_at = {}, began
        self._newest = newest
        for id, vm in found.items():
            if status(vm).phase is not Phase.GONE:
                self._ids.setdefault(vm.name, set()).add(id)


class VmReads:
    def __init__(self, session: Session, wire: Wire) -> None:
        self._session = session
        self._wire = wire
        self._by_id = _Rounds(session, "VMs", self._read_ids)
        self._names: dict[int, _Names] = {}

    async def by_id(self, op: Operation, id: int) -> Document | None:
        found = await self._by_id.ask(op, id)
        # A set leaves out what is forbidden as if it did not exist. Asking for it tells which.
        return found[id] if id in found else await self._wire.read(op, "one.vm.info", id)

    async def ids_named(self, op: Operation, name: str, whose: int, *, insist: bool) -> list[int]:
        """Some may be gone or renamed by now. To `insist` is to look again, harder."""
        if whose not in self._names:
            self._names[whose] = _Names(self._session, self._wire, whose)
        return await self._names[whose].ids(op, name, insist=insist)

    def forget_names(self) -> None:
        self._names.clear()

    async def some(self, op: Operation, ids: Iterable[int], *, whole: bool) -> dict[int, Document]:
        pool = await self._wire.read(op, "one.vmpool.infoset", id_list(ids), whole)
        return pool.members() if pool else {}

    async def _read_ids(self, shared: Operation, asked: set[int]) -> dict[int, Document]:
        """Even one is read as a set, which a follower passes to the leader, so it is not stale."""
        ids = sorted(asked)
        found: dict[int, Document] = {}
        for start in range(0, len(ids), PAGE):
            page = id_list(ids[start : start + PAGE])
            found |= (await self._wire.send(shared, "one.vmpool.infoset", page, True)).members()
        return found
