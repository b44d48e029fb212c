"""Managed disks."""

from typing import Annotated

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import Count, Name
from cloudsync.azure.documents import Body, dig, zone_of
from cloudsync.azure.kinds.draft import Draft, folded
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.kinds.spec import BY_ID, Zone
from cloudsync.azure.session import AzureSession

DEFAULT_SKU = "StandardSSD_LRS"
SIZE = "properties.diskSizeGB"


class ManagedDiskResult(LocatedResult):
    """A managed disk."""

    size_gb: int | None
    """The size in GiB."""
    sku: str | None
    """Such as `"StandardSSD_LRS"`."""
    zone: str | None
    """The availability zone, if it is in one."""
    attached_to: str | None
    """The ARM id of the VM that has it, if any."""


class ManagedDisk(GroupedSpec):
    """An empty disk that outlives the VMs that it is attached to. Creating one needs `size_gb`."""

    _noun = "managed disk"
    _type = "Microsoft.Compute/disks"
    _result = ManagedDiskResult

    size_gb: Count | None = None
    """The size in GiB. It can only grow."""
    sku: Name | None = None
    """`"StandardSSD_LRS"` by default. Azure changes it only if its VM is deallocated."""
    zone: Zone | None = None
    """Immutable. An availability zone, such as `1`. It must be its VM's."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Disk":
        return _Disk(self, session, op, options)


DiskReference = Annotated[ManagedDisk | ManagedDiskResult | str, BY_ID]


class _Disk(ArmResource[ManagedDisk, ManagedDiskResult]):
    model = "Disk"
    # Disks have no etag, so only a PATCH spares what someone else has changed since our read.
    patches = ("tags", "sku.name", SIZE)

    def edit(self, draft: Draft) -> None:
        size = self.spec.size_gb
        draft.require(size_gb=size)
        draft.set("size_gb", SIZE, size, fixed=(size or 0) < (draft.get(SIZE) or 0))
        draft.set("sku", "sku.name", self.spec.sku, folded)
        draft.zone(self.spec.zone)
        draft.default("sku.name", DEFAULT_SKU)
        draft.default("properties.creationData.createOption", "Empty")

    def describe(self, body: Body) -> ManagedDiskResult:
        return ManagedDiskResult(
            **basics(body),
            size_gb=dig(body, SIZE),
            sku=dig(body, "sku.name"),
            zone=zone_of(body),
            attached_to=body.get("managedBy") or None,
        )
