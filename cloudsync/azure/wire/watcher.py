"""Reading and watching many resources in few requests: one list serves a whole collection."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from yarl import URL

from cloudsync.adapter.engine import Judge, Operation, Poller, Session, WaitKind
from cloudsync.adapter.errors import OperationFailed
from cloudsync.azure.ids import ArmId
from cloudsync.azure.wire.documents import Body, is_busy, is_running, provisioning_state
from cloudsync.azure.wire.protocol import Wire

WORTH_A_LIST = 8


Found = Body | OperationFailed | None
"""The resource, the refusal to show it, or `None` if it is absent."""


class Watcher:
    def __init__(self, session: Session, wire: Wire) -> None:
        self._wire = wire
        self._resources = Poller(session, self._fetch_resources, lane=collection_of)
        self._operations = Poller(session, self._fetch_operation, lane=lambda url: url.path.lower())

    async def until(
        self,
        op: Operation,
        id: ArmId,
        judge: Judge[Body | None],
        *,
        what: str,
        kind: WaitKind = "working",
        last_seen: str | None = None,
    ) -> Body | None:
        """The resource once it satisfies `judge`, perhaps as a list shows it."""

        def judge_found(found: Found) -> str | None:
            if isinstance(found, Exception):
                raise found
            return judge(found)

        found = await self._resources.until(
            op, id, judge_found, what=what, kind=kind, last_seen=last_seen
        )
        assert not isinstance(found, Exception)
        return found

    async def until_idle(
        self, op: Operation, id: ArmId, *, seen: Body | None = None, kind: WaitKind = "blocked"
    ) -> Body | None:
        """The resource once nothing is in progress on it, or `None` once it is gone."""
        return await self.until(
            op, id, _progress, what=id.label, kind=kind, last_seen=_progress(seen)
        )

    async def until_ended(self, op: Operation, link: str) -> None:
        """Wait for somebody else's operation, however it ends."""

        def judge(body: Body | None) -> str | None:
            status = str(body.get("status", "Succeeded")) if body else "Succeeded"
            return status if is_running(status) else None

        url = self._wire.follow(link)
        await self._operations.until(op, url, judge, what=f"operation {url.name}", kind="blocked")

    async def _fetch_resources(self, op: Operation, ids: list[ArmId]) -> dict[ArmId, Found]:
        found = await read_many(self._wire, op, ids)
        return {id: found[id.key] for id in ids}

    async def _fetch_operation(self, op: Operation, urls: list[URL]) -> dict[URL, Body | None]:
        """The URLs of one lane are spellings of one operation."""
        return dict.fromkeys(urls, await self._wire.read(op, urls[0]))


def collection_of(id: ArmId) -> str:
    return f"{id.collection.lower()} ({id.api_version})"


def _progress(body: Body | None) -> str | None:
    return provisioning_state(body) if body and is_busy(body) else None


async def read_many(wire: Wire, op: Operation, ids: Iterable[ArmId]) -> dict[str, Found]:
    """Each of them, by key. A list can show less of a resource than a GET: never write it back."""
    collections: dict[str, dict[str, ArmId]] = defaultdict(dict)
    for id in ids:
        collections[id.collection.lower()][id.key] = id
    found: dict[str, Found] = {}
    for wanted in collections.values():
        if len(wanted) >= WORTH_A_LIST:
            any_one = next(iter(wanted.values()))
            with suppress(OperationFailed):  # We may have the right to read, and not to list.
                url = wire.url_at(any_one.collection, any_one.api_version)
                found |= {each["id"].lower(): each async for each in wire.pages(op, url)}
        # Lists lag, so only a resource's own URL can say that it is absent.
        for key, id in wanted.items():
            if key not in found:
                found[key] = await _read(wire, op, id)
    return found


async def _read(wire: Wire, op: Operation, id: ArmId) -> Found:
    try:
        return await wire.read(op, wire.url_of(id))
    except OperationFailed as refusal:
        return refusal
