"""Resource groups, and the base of everything that lives in one."""

import re
from collections.abc import Sequence
from typing import Annotated

from cloudsync.azure.documents import Body
from cloudsync.azure.ids import GROUP_TYPE, ArmId
from cloudsync.azure.resources.draft import Draft
from cloudsync.azure.resources.resource import ArmResource, basics, lock_on
from cloudsync.azure.resources.spec import AzureResult, AzureSpec
from cloudsync.azure.session import AzureSession
from cloudsync.core.fields import Entries, Name, Text, reference
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options
from cloudsync.locks.keys import Lock, cloud_lock


class LocatedResult(AzureResult):
    location: str
    tags: dict[str, str]


class ResourceGroupResult(LocatedResult):
    """A resource group. Its `raw` is ARM's JSON, as a dict."""


class ResourceGroup(AzureSpec):
    """A resource group. Creating one needs `location`."""

    _kind = "resource group"
    _type = GROUP_TYPE
    _result = ResourceGroupResult
    _name_pattern = (
        re.compile(r"[\w.()-]{0,89}[\w()-]"),
        "up to 90 letters, digits, '_', '.', '-' and parentheses, not ending with '.'",
    )

    location: Name | None = None
    """Immutable."""
    tags: Entries[Text] | None = None

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Group":
        return _Group(self, session, op, options)


GroupReference = Annotated[
    ResourceGroup | ResourceGroupResult | str,
    reference(str, fields=lambda text: {"id" if "/" in text else "name": text}),
]


class GroupedSpec(AzureSpec):
    _identity = ("group", "name")

    group: GroupReference | None = None
    location: Name | None = None
    """Immutable. The group's by default."""
    tags: Entries[Text] | None = None


class _Group(ArmResource[ResourceGroup, ResourceGroupResult]):
    async def locks(self, *, deleting: bool) -> list[Lock]:
        # Contents share the group's key, to keep it from being deleted. A new tag on the group
        # need not wait for them.
        return [
            lock_on(self.id, exclusive=deleting),
            cloud_lock(f"azure:{self.id.key}#settings", f"the settings of {self.id.label}"),
        ]

    def edit(self, draft: Draft) -> None:
        draft.require(location=self.spec.location)
        draft.put("properties", None)

    async def contents(self, body: Body) -> Sequence[str]:
        members = self.session.wire.pages(self.op, self.session.wire.url_of(self.id, "resources"))
        listed = [ArmId.parse(member["id"]) async for member in members]
        recent = [id for id in self.session.just_created_under(self.id) if id.path]
        return list({id.top.key: id.top.label for id in listed + recent}.values())

    def describe(self, body: Body) -> ResourceGroupResult:
        return ResourceGroupResult(**basics(body))
