"""Reading tags and categories. Before vCenter 9 the API lists only ids, so a search reads each."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from cloudsync.adapter.engine import Operation, Rounds
from cloudsync.adapter.errors import NotFound, OperationFailed
from cloudsync.adapter.wire import limits
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.rest import Rest
from cloudsync.vsphere.wire.soap import Wire

CATEGORY = "com/vmware/cis/tagging/category"
TAG = "com/vmware/cis/tagging/tag"
ASSOCIATION = "com/vmware/cis/tagging/tag-association"

Record = dict[str, Any]

_LISTS = {
    CATEGORY: ("/api/vcenter/tagging/categories", "category_id"),
    TAG: ("/api/vcenter/tagging/tags", "tag"),
}
"""The path of each kind's whole records, and the field with an item's id (API reference)."""
_LISTS_SINCE = 9
_PAGE = 1000
_AT_ONCE = 8
_REMEMBERED = 14_000  # All the tags and categories that a vCenter supports.


def object_id(ref: Ref) -> dict[str, str]:
    return {"type": ref._wsdlName, "id": ref._moId}


class Tagging:
    """`kind` is `CATEGORY` or `TAG`. A `category` is an id."""

    def __init__(self, wire: Wire, rest: Rest, rounds: Rounds) -> None:
        self._wire = wire
        self._rest = rest
        self._rounds = rounds
        self._last_seen: dict[str, tuple[str | None, str]] = {}
        """The category and name of each id. It only says which to read first."""

    async def get(self, op: Operation, kind: str, id: str) -> Record | None:
        try:
            record: Record = await self._rest.read(op, f"{kind}/id:{id}")
        except NotFound:
            self._last_seen.pop(id, None)
            return None
        return self._remember(record)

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
        return await self._many(op, kind, ids or [])

    async def named(self, op: Operation, name: str, category: str | None = None) -> Record | None:
        """A tag of `category`, or without one a category."""
        kind = TAG if category else CATEGORY
        guesses = [id for id, seen in self._last_seen.items() if seen == (category, name)]
        found = _called(name, await self.each(op, kind, guesses))
        return next(iter(found or _called(name, await self.every(op, kind, category))), None)

    async def tags_called(self, op: Operation, name: str, first: Sequence[str]) -> list[Record]:
        """In any category. If there are any among the ids in `first`, only those.

        Once one is known, a namesake is noticed if it is a new tag, but not if it is a renamed one.
        """
        if found := await self._still_called(op, name, first):
            return found
        ids = await self._rest.read(op, TAG) or []
        new = await self._many(op, TAG, [id for id in ids if id not in self._last_seen])
        just_read = {each["id"] for each in new}
        known = [id for id in ids if id not in just_read]
        if found := await self._still_called(op, name, known):
            return found + _called(name, new)
        return _called(name, new + await self._many(op, TAG, known))

    async def learn(self, op: Operation, tags: Sequence[str]) -> None:
        """Read these and their categories, unless known, so that their names need no search."""
        new = await self._many(op, TAG, [id for id in tags if id not in self._last_seen])
        categories = {each["category_id"] for each in new} - self._last_seen.keys()
        await self._many(op, CATEGORY, sorted(categories))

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

    async def _still_called(self, op: Operation, name: str, ids: Sequence[str]) -> list[Record]:
        guesses = [id for id in ids if (seen := self._last_seen.get(id)) and seen[1] == name]
        return _called(name, await self.each(op, TAG, guesses))

    async def _many(self, op: Operation, kind: str, ids: Sequence[str]) -> list[Record]:
        """What a list in pages lacks is still read by its id, since pages can shift."""
        listed = await self._listed(op, kind) if len(ids) > _AT_ONCE else {}
        others = await self.each(op, kind, [id for id in ids if id not in listed])
        return [self._remember(listed[id]) for id in ids if id in listed] + others

    async def _listed(self, op: Operation, kind: str) -> dict[str, Record]:
        """By id, as far as this vCenter lists more than ids."""
        major = (await self._wire.content(op)).about.apiVersion.partition(".")[0]
        if not major.isdecimal() or int(major) < _LISTS_SINCE:
            return {}
        (path, id_field), records = _LISTS[kind], {}
        query: dict[str, Any] = {"page_size": _PAGE}
        with suppress(OperationFailed, NotFound):  # A proxy need not pass /api.
            for _ in range(limits.PAGES):
                page = await self._rest.read(op, f"{path}?{urlencode(query)}")
                for item in page["items"]:
                    record = records[item[id_field]] = {**item["info"], "id": item[id_field]}
                    if kind == TAG:
                        record["category_id"] = record.pop("category")
                if not (page["items"] and page.get("marker")):
                    break
                query["marker"] = page["marker"]
        return records

    def _remember(self, record: Record) -> Record:
        self._last_seen[record["id"]] = record.get("category_id"), record["name"]
        if len(self._last_seen) > _REMEMBERED:
            del self._last_seen[next(iter(self._last_seen))]
        return record


def _called(name: str, records: Sequence[Record]) -> list[Record]:
    return [each for each in records if each["name"] == name]
