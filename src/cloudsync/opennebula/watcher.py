"""Watching objects, with one request a round for all awaited objects of a kind."""

from cloudsync.core.explanation import WaitKind
from cloudsync.core.operation import Operation
from cloudsync.core.session import Session
from cloudsync.core.watching import Judge, Poller
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import VISIBLE, VM, Kind
from cloudsync.opennebula.states import Phase, describe, status
from cloudsync.opennebula.wire import Wire

_Key = tuple[Kind, int]


class Watcher:
    def __init__(self, session: Session, wire: Wire) -> None:
        self._wire = wire
        self._poller = Poller(session, self._fetch, lane=lambda key: f"{key[0].label}s")

    async def until(
        self,
        op: Operation,
        kind: Kind,
        seen: Document,
        judge: Judge[Document | None],
        *,
        goal: str,
        wait: WaitKind = "working",
    ) -> Document | None:
        """The judge sees `None` for an object that is deleted, or that a follower lacks as yet."""
        what = f"{kind.label} {seen.id} {goal}"
        key = kind, seen.id
        return await self._poller.until(
            op, key, judge, what=what, kind=wait, last_seen=describe(seen)
        )

    async def until_idle(
        self, op: Operation, kind: Kind, seen: Document, *, wait: WaitKind = "working"
    ) -> Document | None:
        def judge(document: Document | None) -> str | None:
            return describe(document) if document and status(document).phase is Phase.BUSY else None

        return await self.until(op, kind, seen, judge, goal="to settle", wait=wait)

    async def _fetch(self, op: Operation, keys: list[_Key]) -> dict[_Key, Document | None]:
        kind, ids = keys[0][0], [id for _, id in keys]
        if kind is VM:
            pool = await self._wire.read(op, "one.vmpool.infoset", ",".join(map(str, ids)), True)
        else:
            pool = await self._wire.read(op, *kind.listing(VISIBLE, min(ids), max(ids)))
        found = {member.id: member for member in pool.all("*[ID]")} if pool else {}
        return {key: found.get(key[1]) for key in keys}
