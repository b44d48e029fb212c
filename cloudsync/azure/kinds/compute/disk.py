"""Managed disks."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Lock,
    LookAgain,
    Operation,
    Options,
    Step,
    refused,
)
from cloudsync.adapter.errors import CloudsyncError, Failure, OperationFailed, Verdict
from cloudsync.adapter.specs import Count, FrozenMapping, Name, Result, Spec, folded, token_of
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.any_id import AS_TEXT, as_id, is_a
from cloudsync.azure.kinds.compute.vm_details import power_of, read_with_power
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.properties import ListOfOne, Property
from cloudsync.azure.kinds.resource import ArmResource, lock_on
from cloudsync.azure.kinds.spec import BY_ID, ById, Zone
from cloudsync.azure.kinds.tags import RESTARTING, mark_on, tag_on
from cloudsync.azure.session import REPLICATION_LAG, AzureSession
from cloudsync.azure.wire.documents import Body, dig
from cloudsync.azure.wire.writing import Writer

DEFAULT_SKU = "StandardSSD_LRS"
DISK_SIZE = "properties.diskSizeGB"
SNAPSHOT_TYPE = "Microsoft.Compute/snapshots"
GENERATED_NAME = re.compile(r"_(osdisk_1|disk[0-9]+)_[0-9a-f]{32}$")
"""In lower case, how the name of a disk ends that a VM made and Azure named."""
ULTRA, PREMIUM_V2 = "ultrassd_lrs", "premiumv2_lrs"


def cannot_convert(old: Any, new: Any) -> bool:
    """From Microsoft's page "Convert the disk type of an Azure managed disk"."""
    return folded(old) in (ULTRA, PREMIUM_V2) or folded(new) == ULTRA


def shrinks(old: Any, new: Any) -> bool:
    return isinstance(new, int | float) and new < (old or 0)


@dataclass(frozen=True, kw_only=True)
class Source(Property):
    """What a disk or a snapshot is a copy of, if that is of one type."""

    of: str
    path: str = "properties.creationData.sourceResourceId"
    immutable: bool = True
    compare: Callable[[Any], Any] = folded

    def read(self, body: Body) -> Any:
        id = ArmId.find(text := dig(body, self.path))
        return text if id and id.is_a(self.of) else None

    def encode(self, draft: Draft, value: Any) -> str:
        return draft.id_of(value)

    def write(self, draft: Draft, value: str) -> None:
        draft.put(self.path, value)
        draft.put("properties.creationData.createOption", "Copy")


_Snapshot = Annotated[Spec | Result | str, as_id(is_a(SNAPSHOT_TYPE, "snapshot")), AS_TEXT]


class ManagedDiskResult(LocatedResult):
    """A managed disk."""

    size_gb: int | None
    """The size in GiB."""
    sku: str | None
    """Such as `"StandardSSD_LRS"`."""
    zone: str | None
    """The availability zone, if it is in one."""
    attached_to: Annotated[str | None, Property("managedBy")]
    """The ARM id of the VM that has it, if any."""
    snapshot: str | None = None
    """The ARM id of the snapshot that it began as, which may be gone."""

    if TYPE_CHECKING:

        def to_spec(self) -> "ManagedDisk": ...


class ManagedDisk(GroupedSpec):
    """A disk that outlives the VMs that have it. Creating one needs `size_gb` or `snapshot`."""

    _noun = "managed disk"
    _type = "Microsoft.Compute/disks"
    _result = ManagedDiskResult
    _short_name = "disk"
    _api_version = "2025-01-02"
    _model = "Disk"
    _created_with = FrozenMapping({"properties.creationData.createOption": "Empty"})
    # Disks have no etag, so only a PATCH spares what someone else has changed since our read.
    _patches = ("tags", "sku.name", DISK_SIZE)

    size_gb: Annotated[Count | None, Property(DISK_SIZE, immutable=shrinks)] = None
    """The size in GiB. It can only grow."""
    sku: Annotated[
        Name | None,
        Property("sku.name", immutable=cannot_convert, compare=folded, default=DEFAULT_SKU),
    ] = None
    """`"StandardSSD_LRS"` by default. For a change its VM is deallocated. That needs
    `allow_restart=True`. It cannot change from Ultra or Premium v2, nor to Ultra.
    """
    zone: Annotated[Zone | None, ListOfOne("zones", immutable=True)] = None
    """An availability zone, such as `1`. It must be its VM's."""
    snapshot: Annotated[_Snapshot | None, Source(of=SNAPSHOT_TYPE)] = None
    """The `Snapshot` that it begins as: its spec, result or ARM id. By default it is empty."""

    def _edit(self, draft: Draft) -> None:
        draft.require(self, size_gb=self.size_gb or self.snapshot or self.extra)
        super()._edit(draft)

    def _uses(self) -> list[ArmId]:
        """It does not hold on to its snapshot, whose replacement must not take it along."""
        return [id for id in super()._uses() if not id.is_a(SNAPSHOT_TYPE)]

    def _mentions(self) -> list[ArmId]:
        return [*self._uses(), *filter(None, [ArmId.find(self.snapshot)])]

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "Disk":
        return Disk(self, session, op, options)


class Disk(ArmResource[ManagedDisk, ManagedDiskResult]):
    _deferred: CloudsyncError | None = None
    """Why a change failed while its VM was deallocated. It is raised once that runs again."""

    async def locks(self, *, deleting: bool) -> list[Lock]:
        locks = await super().locks(deleting=deleting)
        if self.options.allow_restart and (vm := ArmId.find(dig(await self.read(), "managedBy"))):
            locks.append(lock_on(vm, exclusive=True))
        return locks

    async def plan(self, state: Body | None) -> list[Step | None]:
        """Its SKU, and an OS disk's size, change only while its VM is deallocated."""
        draft = self.draft(state)
        cold = ("sku", "size_gb") if dig(state, "properties.osType") else ("sku",)
        stops = [each.field for each in draft.changes if each.field in cold and not each.needs]
        if not (state and (vm := await self._vm_at_stake(state, bool(stops)))):
            return [self.step_to(draft, state)]
        power, ours = power_of(vm), token_of(self.id.key)
        is_noted, finish = tag_on(vm, RESTARTING) == ours, [self._note(vm, None)]
        if self._deferred or not stops:
            start = [] if power == "on" else [self._action(vm, "start")]
            last = refused(self._deferred) if self._deferred else self.step_to(draft, state)
            return [*start, *finish] if is_noted else [last]
        for field in stops if power == "on" else ():
            draft.demand(field, "restart")
        update = self.step_to(draft, state)
        return [
            self._note(vm, ours) if power == "on" and not is_noted else None,
            self._action(vm, "deallocate") if power != "deallocated" else None,
            update and replace(update, send=partial(self._or_start, update)),
        ]

    async def _vm_at_stake(self, state: Body, stops: bool) -> Body | None:
        """Unless a role hides it, or a deallocation would wipe its ephemeral OS disk."""
        is_reserved = folded(dig(state, "properties.diskState")) == "reserved"
        id, vm = ArmId.find(state.get("managedBy")), None
        if id and (stops or is_reserved or self.op.writes.sent):
            with suppress(OperationFailed):
                vm = await read_with_power(self.session, self.op, id)
        return None if dig(vm, "properties.storageProfile.osDisk.diffDiskSettings") else vm

    def _note(self, vm: Body, text: str | None) -> Step:
        send = partial(self._writer_of(vm).retag, vm, {RESTARTING: text})
        return Step("note that its VM runs" if text else "finish its VM's restart", send)

    def _action(self, vm: Body, name: str) -> Step:
        send = partial(self._writer_of(vm).send, "POST", below=name)
        return Step(f"{name} its VM", send, shows_within=REPLICATION_LAG, look_for=LATE_LANDING)

    def _writer_of(self, vm: Body) -> Writer:
        return Writer(self.session, self.op, ArmId.parse(vm["id"]))

    async def _or_start(self, step: Step) -> None:
        try:
            await step.send()
        except Failure as failure:
            if failure.verdict is not Verdict.FATAL:
                raise
            self._deferred = failure.error
            raise LookAgain from None

    def holds_data(self, state: Body) -> bool:
        return True

    def record_on(self, state: Body) -> str | None:
        """One that a VM made has that VM's record, even if the VM had lost its mark by then."""
        is_inherited = GENERATED_NAME.search(self.id.name.lower()) and not mark_on(state)
        return None if is_inherited else super().record_on(state)


DiskReference = Annotated[ManagedDisk | ManagedDiskResult | ById, BY_ID]
