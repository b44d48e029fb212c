"""Private DNS zones."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from cloudsync.adapter.engine import Step
from cloudsync.adapter.errors import Failure, OperationFailed, Verdict
from cloudsync.adapter.specs import FrozenMapping, Holdings, folded
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.generic.entries import entry_of_child
from cloudsync.azure.kinds.group import GroupedFilters, GroupReference
from cloudsync.azure.kinds.listing import Filters
from cloudsync.azure.kinds.protection import Protectors, protects
from cloudsync.azure.kinds.resource import ArmResource, binding
from cloudsync.azure.kinds.spec import BY_ID, AzureResult, AzureSpec, ById
from cloudsync.azure.kinds.tags import TAGS, Tags
from cloudsync.azure.session import REPLICATION_LAG
from cloudsync.azure.wire.documents import Body, dig
from cloudsync.azure.wire.writing import Writer

TYPE, API_VERSION = "Microsoft.Network/privateDnsZones", "2024-06-01"
GLOBAL = FrozenMapping({"location": "global"})
LINKS, RECORDS = "virtualNetworkLinks", "ALL"
_ENDPOINTS = "Microsoft.Network/privateEndpoints"
_CREATOR = re.compile(r"created by private endpoint (\S+)")


def maker_of(record: Body) -> str | None:
    """What keeps a record set up to date, if Azure does."""
    if folded(record.get("id")).endswith("/soa/@"):
        return "its zone"
    if dig(record, "properties.isAutoRegistered"):
        return "a vnet's link"
    return "a private endpoint" if _endpoint_behind(record) else None


def _endpoint_behind(record: Body) -> str:
    """The end of its id, in lower case, if there is one. Azure notes only its name."""
    found = _CREATOR.match(folded(dig(record, "properties.metadata.creator")))
    return f"/{_ENDPOINTS}/{found[1]}".lower() if found else ""


class PrivateDnsZoneResult(AzureResult):
    """A private DNS zone. Its `raw` is ARM's JSON, as a dict."""

    tags: dict[str, str]
    """Its tags, without cloudsync's own mark."""

    if TYPE_CHECKING:

        def to_spec(self) -> "PrivateDnsZone": ...


class _Zone(ArmResource[Any, PrivateDnsZoneResult]):
    """Its links and records are not in its JSON."""

    _inside: list[ArmId] | None = None

    async def contents(self, body: Body) -> Sequence[ArmId]:
        return list(await self._held())

    async def occupants(self, state: Body, gone: Collection[str]) -> dict[str, str]:
        return {
            id.key: id.label
            for id, endpoint in (await self._held()).items()
            if id.key not in gone and not (endpoint and any(g.endswith(endpoint) for g in gone))
        }

    async def is_protected(self, state: Body) -> bool:
        """A cascade would take its links, and records that another stack protects."""
        if await super().is_protected(state):
            return True
        links = await self._listed(LINKS) if self.options.cascade else ()
        if any(protects(id, body) for id, body in links):
            return True
        return self.options.cascade and await Protectors(self.session, self.op).are_elsewhere(
            self.id
        )

    async def holdings(self, state: Body | None) -> Holdings:
        own = await super().holdings(state)
        if not (state and self.options.recalls and self.bears_our_mark(state)):
            return own
        if self._inside is None:
            self._inside = []
            with suppress(OperationFailed):  # A role may cover the zone, and not what is in it.
                self._inside = await self._made_by_people(state)
        labels = {entry: id.label for id in self._inside if (entry := entry_of_child(id))}
        return own._replace(held=[*own.held, *labels], notable={**own.notable, **labels})

    async def next_removal(self, state: Body) -> Step:
        """Azure takes the records along, but refuses while there is a link."""
        for link, body in await self._listed(LINKS) if self.options.cascade else ():
            send = partial(Writer(self.session, self.op, link).delete, body)
            return Step(f"delete {link.label}", send, shows_within=REPLICATION_LAG)
        return await super().next_removal(state)

    async def _delete(self, current: Body) -> None:
        going = self.session.recent.being_deleted(_ENDPOINTS)
        endpoints = set(filter(None, (await self._held()).values())) if going else ()
        for id in (id for id in going if id.key.endswith(tuple(endpoints))):
            self.writer.let_go_first(id)
        try:
            await super()._delete(current)
        except Failure as failure:
            if failure.error.code != "CannotDeleteResource":
                raise
            # ARM counts a deleted link for a while (terraform-provider-azurerm waits for it too).
            raise Failure(Verdict.BUSY, failure.error, patience=5 * REPLICATION_LAG) from None

    async def _held(self) -> dict[ArmId, str]:
        """Each with the private endpoint behind it, if any, whose name would no longer resolve."""
        found = [*await self._listed(LINKS), *await self._listed(RECORDS)]
        return {
            id: _endpoint_behind(b) for id, b in found if _endpoint_behind(b) or not maker_of(b)
        }

    async def _made_by_people(self, state: Body) -> list[ArmId]:
        """The links and records that Azure did not make. Its counts often save a list."""
        has_links = dig(state, "properties.numberOfVirtualNetworkLinks") != 0
        has_records = dig(state, "properties.numberOfRecordSets") != 1
        found = await self._listed(LINKS) if has_links else []
        found += await self._listed(RECORDS) if has_records else []
        return [id for id, body in found if not maker_of(body)]

    async def _listed(self, collection: str) -> list[tuple[ArmId, Body]]:
        wire = self.session.wire
        members = [each async for each in wire.pages(self.op, wire.url_of(self.id, collection))]
        return [(replace(self.id, path=ArmId.parse(each["id"]).path), each) for each in members]


class PrivateDnsZone(AzureSpec):
    """A DNS zone that only linked vnets see. Its `name` is its domain, and it has no region.

    Deleting a zone that has records or links needs `cascade=True`.
    """

    _noun = "private DNS zone"
    _type = TYPE
    _result = PrivateDnsZoneResult
    _api_version = API_VERSION
    _identity = ("group", "name")
    _filters = GroupedFilters
    _marked = True
    _layer = 1
    _made_in_seconds = False
    _created_with = GLOBAL
    _name_pattern = (
        re.compile(r"(?=.{,253}\Z)[\w-]{1,63}(\.[\w-]{1,63}){1,33}", re.ASCII),
        "a domain of 2 to 34 labels with no dot at its end, such as 'corp.internal'",
    )
    _bind = binding(PrivateDnsZoneResult, _Zone)

    group: GroupReference | None = None
    """The resource group: its name, ARM id, spec or result."""
    tags: Annotated[Tags | None, TAGS] = None
    """Merged with those that it has. A value of `REMOVE` deletes one."""


ZoneReference = Annotated[PrivateDnsZone | PrivateDnsZoneResult | ById, BY_ID]


class ZoneFilters(Filters):
    zone: ZoneReference
