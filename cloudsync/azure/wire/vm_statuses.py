"""Watching the power and health of many VMs. Only a whole subscription's list shows those."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from yarl import URL

from cloudsync.adapter.engine import Judge, Operation, Poller, Session, now
from cloudsync.adapter.errors import OperationFailed
from cloudsync.azure.ids import ArmId
from cloudsync.azure.wire.documents import Body
from cloudsync.azure.wire.protocol import Wire
from cloudsync.azure.wire.watcher import WORTH_A_LIST

# These keep it under a tenth of Compute's 300 lists a minute, and of ARM's 1,500 reads.
_SECONDS_FOR_A_PAGE, _SECONDS_FOR_A_READ = 2.1, 0.5


class VmStatuses:
    def __init__(self, session: Session, wire: Wire) -> None:
        self._wire = wire
        self._poller = Poller(session, self._fetch, lane=lambda id: "VMs' statuses", steady=True)
        self._next_round = 0.0

    async def until(
        self, op: Operation, id: ArmId, judge: Judge[Body | None], *, what: str
    ) -> None:
        """The judge may get little but the instance view, and `None` if the VM cannot be read."""
        await self._poller.until(op, id, judge, what=what, last_seen="present")

    async def _fetch(self, op: Operation, ids: list[ArmId]) -> dict[ArmId, Body | None]:
        await asyncio.sleep(max(0, self._next_round - now()))
        self._next_round, found = now(), dict[ArmId, Body | None]()
        listed = dict[str, Body]()
        if len(ids) >= WORTH_A_LIST:
            with suppress(OperationFailed):  # We may have the right to read, and not to list.
                listed = await self._list(op, ids[0])
        for id in ids:
            found[id] = listed.get(id.key)
            if found[id] is None:  # Lists lag, so only its own URL can say that it is absent.
                self._next_round += _SECONDS_FOR_A_READ
                with suppress(OperationFailed):
                    found[id] = await read_with_power(self._wire, op, id)
        return found

    async def _list(self, op: Operation, any_vm: ArmId) -> dict[str, Body]:
        def count_page() -> None:
            self._next_round += _SECONDS_FOR_A_PAGE

        return await list_statuses(self._wire, op, any_vm, count_page)


async def read_with_power(wire: Wire, op: Operation, id: ArmId) -> Body | None:
    return await wire.read(op, wire.url_of(id).update_query({"$expand": "instanceView"}))


async def list_statuses(
    wire: Wire, op: Operation, any_vm: ArmId, on_page: Callable[[], None] | None = None
) -> dict[str, Body]:
    """Those of its subscription, by key."""
    listed = wire.pages(op, statuses_url(wire, any_vm), on_page)
    return {each["id"].lower(): each async for each in listed}


def statuses_url(wire: Wire, any_vm: ArmId) -> URL:
    everywhere = ArmId(any_vm.subscription, "").child(any_vm.type, "*")
    url = wire.url_at(everywhere.collection, everywhere.api_version)
    return url.update_query(statusOnly="true")


def with_view(listed: Body, view: Body) -> Body:
    """A VM from a list, which has only its extensions' ids (Azure/azure-sdk-for-net#13378)."""
    vm = listed | {"properties": listed["properties"] | {"instanceView": view}}
    if extensions := listed.get("resources"):
        vm["resources"] = [{"name": each["id"].rpartition("/")[2]} | each for each in extensions]
    return vm
