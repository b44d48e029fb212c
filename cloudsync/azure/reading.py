"""Reading many resources in few requests."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import OperationFailed
from cloudsync.azure.documents import Body
from cloudsync.azure.ids import ArmId
from cloudsync.azure.wire import Wire

WORTH_A_LIST = 8

Found = Body | OperationFailed | None
"""The resource, the refusal to show it, or `None` if it is absent."""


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
