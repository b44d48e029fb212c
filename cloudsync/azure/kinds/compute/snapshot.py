"""Snapshots of managed disks."""

from typing import TYPE_CHECKING, Annotated, Any

from cloudsync.adapter.specs import Flag, Name, folded
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.compute.disk import (
    DISK_SIZE,
    SNAPSHOT_TYPE,
    DiskReference,
    ManagedDisk,
    Source,
)
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.properties import Property
from cloudsync.azure.kinds.resource import ArmResource, binding
from cloudsync.azure.wire.documents import Body


class SnapshotResult(LocatedResult):
    """A snapshot of a managed disk."""

    disk: str | None
    """The ARM id of the disk that it was taken of, which may be gone. `None` for another source."""
    incremental: bool
    """Whether it holds only what has changed since the disk's last snapshot."""
    sku: str | None
    """Such as `"Standard_LRS"`."""
    size_gb: Annotated[int | None, Property(DISK_SIZE)]
    """The disk's size in GiB."""
    taken_at: Annotated[str | None, Property("properties.timeCreated")]
    """In ISO 8601."""

    if TYPE_CHECKING:

        def to_spec(self) -> "Snapshot": ...


class _Snapshot(ArmResource[Any, SnapshotResult]):
    def holds_data(self, state: Body) -> bool:
        return True


class Snapshot(GroupedSpec):
    """A copy of a disk as it was when this was created. It is taken once, and outlives the disk.

    To prune or replace one needs `allow_data_loss=True`. `delete` and `destroy` do not ask.
    """

    _noun = "snapshot"
    _type = SNAPSHOT_TYPE
    _result = SnapshotResult
    _api_version = "2025-01-02"
    _model = "Snapshot"
    _patches = ("tags",)
    _bind = binding(SnapshotResult, _Snapshot)

    disk: Annotated[DiskReference | None, Source(of=ManagedDisk._type, required=True)] = None
    """A managed disk in its region, such as a VM's `os_disk`."""
    incremental: Annotated[
        Flag | None, Property("properties.incremental", immutable=True, default=True)
    ] = None
    """Whether it holds only what has changed, which costs less. On by default."""
    sku: Annotated[Name | None, Property("sku.name", immutable=True, compare=folded)] = None
    """For one that is not incremental. Azure's default is `"Standard_LRS"`."""

    def _uses(self) -> list[ArmId]:
        """It does not hold on to its disk, whose replacement must not take it along."""
        return [id for id in super()._uses() if not id.is_a(ManagedDisk._type)]

    def _mentions(self) -> list[ArmId]:
        return super()._uses()
