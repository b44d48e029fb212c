"""Walking the pages of one kind of resource, in a parent, a group or the whole subscription."""

from dataclasses import dataclass, replace

from yarl import URL

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import NotFound
from cloudsync.azure.documents import Body
from cloudsync.azure.ids import GROUP_TYPE, ArmId
from cloudsync.azure.session import AzureSession

_ONLY_BY_GROUP = ("virtualnetworkgateways", "localnetworkgateways", "connections")


@dataclass(frozen=True)
class Walk:
    urls: tuple[URL, ...]
    """The pages still to be read, as far as they are known."""
    parent: ArmId | None = None
    """What the caller named, and so must exist."""

    async def step(self, session: AzureSession, op: Operation) -> tuple[list[Body], "Walk | None"]:
        if not self.urls:
            return [], None
        page = await session.wire.read(op, self.urls[0])
        if page is None and self.parent:
            raise NotFound(f"{self.parent.label} does not exist")
        urls = tuple(filter(None, [session.wire.after(page or {}), *self.urls[1:]]))
        return (page or {}).get("value") or [], replace(self, urls=urls) if urls else None


async def begin(
    session: AzureSession, op: Operation, type: str, parent: ArmId | None, version: str | None
) -> Walk:
    wire, subscription = session.wire, ArmId(session.subscription_id, "")
    groups = wire.url_of(subscription, "resourcegroups")

    def members_of(scope: ArmId) -> URL:
        member = scope.child(type, "*")
        return wire.url_at(member.collection, version or member.api_version)

    if type == GROUP_TYPE:
        return Walk((groups,))
    if parent:
        parent = parent.within(session.subscription_id)
        session.check_own(parent.subscription)
        return Walk((members_of(parent),), parent)
    if type.lower().removeprefix("microsoft.network/") not in _ONLY_BY_GROUP:
        return Walk((members_of(subscription),))
    return Walk(tuple([members_of(ArmId.parse(g["id"])) async for g in wire.pages(op, groups)]))
