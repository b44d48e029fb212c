"""Reading tags and categories. The API lists only ids, so finding a name means reading each."""

import asyncio
from collections.abc import Sequence
from typing import Any

from cloudsync.adapter.engine import Operation, Rounds
from cloudsync.adapter.errors import NotFound
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.rest import Rest

CATEGORY = "com/vmware/cis/tagging/category"
TAG = "com/vmware/cis/tagging/tag"
ASSOCIATION = "com/vmware/cis/tagging/tag-association"

Record = dict[str, Any]

_AT_ONCE = 8
_REMEMBERED = 14_000  # All the tags and categories that a vCenter supports.


def object_id(ref: Ref) -> dict[str, str]:
    return {"type": ref._wsdlName, "id": ref._moId}


class Tagging:
    """`kind` is `CATEGORY` or `TAG`. A `category` is an id."""

    def __init__(self, rest: Rest, rounds: Rounds) -> None:
        self._rest = rest
        self._rounds = rounds
        self._last_seen: dict[tuple[str | None, str], str] = {}

    async def get(self, op: Operation, kind: str, id: str) -> Record | None:
        try:
            record: Record = await self._rest.read(op, f"{kind}/id:{id}")
        except NotFound:
            return None
        self._last_seen[record.get("category_id"), record["name"]] = id
        if len(self._last_seen) > _REMEMBERED:
            del self._last_seen[next(iter(self._last_seen))]
        return record

    async def each(self, op: Operation, kind: str, ids: Sequence[str]) -> list[Record]:
        records = []
        for start in range(0, len(ids), _AT_ONCE):
            reads = (self.get(op, kind, id) for id in ids[start : start + _AT_ONCE])
            for outcome in await asyncio.gather(*reads, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                records += [outcome] if outcome else []
        return records

    async def every(self, op: Operation, kind: str, category: str | None = None) -> list[Record]:
        if category is None:
            ids = await self._rest.read(op, kind)
        else:
            path = f"{TAG}/id:{category}?~action=list-tags-for-category"
            ids = await self._rest.read(op, path, "POST")
        return await self.each(op, kind, ids or [])

    async def named(self, op: Operation, name: str, category: str | None = None) -> Record | None:
        """A tag of `category`, or without one a category. A remembered id is only a first guess."""
        kind = TAG if category else CATEGORY
        if id := self._last_seen.get((category, name)):
            record = await self.get(op, kind, id)
            if record and record["name"] == name:
                return record
            self._last_seen.pop((category, name), None)
        return next((r for r in await self.every(op, kind, category) if r["name"] == name), None)

    async def bearers(self, op: Operation, tag: str) -> list[str]:
        """The ids of the objects that have a tag."""
        path = f"{ASSOCIATION}/id:{tag}?~action=list-attached-objects"
        return [each["id"] for each in await self._rest.read(op, path, "POST") or ()]

    async def attached(self, op: Operation, ref: Ref) -> list[str]:
        """The ids of an object's tags."""

        async def fetch(shared: Operation, refs: list[Ref]) -> dict[str, list[str]]:
            path = f"{ASSOCIATION}?~action=list-attached-tags-on-objects"
            body = {"object_ids": [object_id(each) for each in refs]}
            rows = await self._rest.send(shared, "POST", path, body, writes=False)
            return {row["object_id"]["id"]: row.get("tag_ids") or [] for row in rows or ()}

        return (await self._rounds.ask(op, "the tags on VMs", ref, fetch)).get(ref._moId, [])
