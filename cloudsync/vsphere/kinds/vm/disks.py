"""A VM's disks: what a spec says of them, and the device changes that follow."""

import math
from collections.abc import Awaitable, Collection, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, Strict, model_validator
from pyVmomi import vim

from cloudsync.adapter.errors import InvalidSpec, OperationFailed, Reason
from cloudsync.adapter.specs import At, Change, Flag, Name, Needs, Part, Removable
from cloudsync.vsphere.kinds.extra import AS_JSON, TYPE, check_clashes, in_form_of, overlaid
from cloudsync.vsphere.kinds.infrastructure.datastore import DatastoreName
from cloudsync.vsphere.kinds.vm.controllers import Controllers
from cloudsync.vsphere.kinds.vm.device_results import KB_PER_GB, DiskResult
from cloudsync.vsphere.kinds.vm.files import Ownership, file_of, other_users, own_files, place_of
from cloudsync.vsphere.kinds.vm.handle import Devices, Edit
from cloudsync.vsphere.kinds.vm.state import OWN_DISKS, VmState, disks_by_target, system_disk
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.policies import as_profile

_Device = vim.vm.device
_UNITS = {"scsi": 64, "sata": 30, "nvme": 15, "ide": 2}

CREATE_ONLY = ("thin", "datastore")
_IN_EXTRA = in_form_of(
    _Device.VirtualDisk,
    {
        **dict.fromkeys(("key", "controllerKey", "unitNumber"), "its target says which disk it is"),
        **dict.fromkeys(("capacityInKB", "capacityInBytes"), "give size_gb="),
        **dict.fromkeys(("backing.fileName", "backing.datastore"), "give datastore="),
    },
    backing=_Device.VirtualDisk.FlatVer2BackingInfo,
)
_FIXED = ("backing.thinProvisioned", "backing.eagerlyScrub", f"backing.{TYPE}")
_LIVE = ("storageIOAllocation", "shares")


def check_target(target: str) -> str:
    bus, _, unit = target.partition(":")
    if int(unit) >= _UNITS[bus[:-1]] or (bus.startswith("scsi") and unit == "7"):
        raise ValueError(f"{bus} has no unit {unit} for a disk or drive")
    return target


def _plain(size: float) -> float:
    return int(size) if size.is_integer() else size


class Disk(Part):
    """A disk, known by where it is attached. It can be added, grown and discarded.

    A missing SCSI, SATA or NVMe controller is added. SCSI units above 15 need a paravirtual
    controller. A nonpersistent disk loses its writes at power-off, so to power its VM off, `ensure`
    needs `allow_data_loss=True`.
    """

    _known_by = "target"

    target: Annotated[
        Name, Field(pattern=r"^(scsi|sata|nvme|ide)[0-3]:[1-9]?\d$"), AfterValidator(check_target)
    ]
    """Controller and unit. A template's first disk is usually `"scsi0:0"`."""
    size_gb: Annotated[float, Strict(), Field(gt=0, lt=2**30), AfterValidator(_plain)] | None = None
    """In GB of 2³⁰ bytes, rounded up to a whole MB. Needed to add a disk, and it can only grow."""
    thin: Annotated[Flag | None, At(create_only=True)] = None
    """True by default, and for a template's disk as that is."""
    datastore: Annotated[DatastoreName | None, At(create_only=True)] = None
    """The VM's own by default."""
    storage_policy: Removable[Name] | None = None
    """A policy's name or id. The VM's by default. `REMOVE` is the datastore's default."""
    extra: Annotated[Mapping[str, object], _IN_EXTRA, AS_JSON] | None = None
    """The rest of a `VirtualDisk`, such as `{"storageIOAllocation": {"limit": 500}}`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_clashes(self, {"thin": "backing.thinProvisioned"})
        if self.thin and _is_zeroed(self):
            raise ValueError("a disk that is zeroed at once is not thin")
        return self

    @model_validator(mode="before")
    @classmethod
    def _from_result(cls, value: Any) -> Any:
        is_result = isinstance(value, DiskResult)
        return {"target": value.target, "size_gb": value.size_gb} if is_result else value


class Disks(Devices[Disk]):
    async def plan(
        self,
        edit: Edit,
        devices: Sequence[Any],
        controllers: Controllers,
        *,
        linked: bool | None = None,
        policy: object = None,
    ) -> None:
        """`linked` is for a VM yet to be made, whose disks will not be its source's."""
        if not (self.wanted or self.exactly):
            return
        disks = disks_by_target(devices)
        system = system_disk(disks)
        for wanted in self.wanted:
            if (disk := disks.pop(wanted.target, None)) is None:
                with edit.unless_missing():
                    await self._add(edit, wanted, controllers, wanted.storage_policy or policy)
                continue
            if wanted.size_gb and in_kb(wanted.size_gb) != in_kb(size_of(disk)):
                chained = getattr(disk.backing, "parent", None)
                if linked is not None:
                    chained = linked and disk.key > 0  # The others are a predecessor's.
                self._resize(edit, wanted.target, disk, wanted.size_gb, chained=bool(chained))
            for change in edit.overlay(f"disks.{wanted.target}.extra", disk, wanted.extra, _LIVE):
                if change.field.endswith(_FIXED):
                    edit.refuse(change.field, change.before, change.after)
        for target, disk in disks.items() if self.exactly and linked is not None else ():
            if target == system:
                edit.refuse(f"disks.{target}", size_of(disk), None)
            edit.device("remove", disk)

    async def plan_removals(
        self, edit: Edit, vm: VmState, dropped: Collection[str], *, is_new: bool
    ) -> None:
        """Until a new VM has run, its copies of its template's disks hold nothing of its own."""
        wanted, ownership = {each.target for each in self.wanted}, Ownership(vm)
        cloned = {disk.key for at, disk in vm.disks.items() if ownership.is_from_template(at, disk)}
        staying = set(cloned)
        for target, disk in vm.disks.items():
            if target in wanted or not (self.exactly or target in dropped):
                continue
            name = f"disks.{target}"
            if disk.key == min(cloned, default=None):  # Its system disk.
                edit.refuse(name, size_of(disk), None)
                continue
            needs: Needs | None = None if is_new and disk.key in cloned else "data loss"
            edit.changes.append(Change(name, size_of(disk), None, needs=needs))
            staying.discard(disk.key)
            if target.startswith("ide"):
                edit.note(f"{name}.attached", True, False, while_off=True)
            if len(files := own_files(disk)) > 1:
                edit.refusal = OperationFailed(
                    f"disk {target} stays while the VM has snapshots", reason=Reason.IMPOSSIBLE
                )
            is_own = ownership.is_own(target, disk)
            if is_own and not await other_users(self.session, self.op, vm.ref, files):
                edit.device("remove", disk, fileOperation="destroy")
            else:
                edit.device("remove", disk)
        if staying != cloned:  # The next disk at such a target gets the same key.
            edit.extra[OWN_DISKS] = ",".join(map(str, sorted(staying)))

    async def has(self, field: str, wanted: Disk, disk: Any) -> bool:
        """Whether a disk is as `thin`, or on the `datastore`, that the spec says."""
        if field == "thin":
            return wanted.thin in (None, getattr(disk.backing, "thinProvisioned", wanted.thin))
        if wanted.datastore in (None, place_of(file_of(disk.backing)).datastore[1:]):
            return True
        return bool(await self.datastore_of(wanted) == getattr(disk.backing, "datastore", None))

    async def could_become(self, wanted: Disk, disk: Any) -> bool:
        shrinks = wanted.size_gb and in_kb(wanted.size_gb) < in_kb(size_of(disk))
        return not shrinks and all([await self.has(field, wanted, disk) for field in CREATE_ONLY])

    async def locators(self, devices: Sequence[Any], home: Ref | None) -> list[Any]:
        """For a clone, what the spec says of its template's disks. `home` is its datastore."""
        disks, found = disks_by_target(devices), []
        for wanted in self.wanted:
            if not (disk := disks.get(wanted.target)):
                continue
            is_as_thin = await self.has("thin", wanted, disk)
            if wanted.datastore or not is_as_thin:
                store = await self.datastore_of(wanted) if wanted.datastore else home
                locator = vim.vm.RelocateSpec.DiskLocator(
                    diskId=disk.key, datastore=store or disk.backing.datastore
                )
                locator.diskBackingInfo = None if is_as_thin else _new_backing(wanted)
                found.append(locator)
        return found

    def datastore_of(self, wanted: Disk) -> Awaitable[Ref]:
        find = self.session.inventory.find
        return find(self.op, vim.Datastore, "datastore", wanted.datastore, self.near)

    def _resize(self, edit: Edit, target: str, disk: Any, size: float, *, chained: bool) -> None:
        name = f"disks.{target}.size_gb"
        if size < size_of(disk):
            edit.refuse(name, size_of(disk), size)
            return
        edit.note(name, size_of(disk), size, while_off=target.startswith("ide"))
        if chained:
            edit.refusal = cannot_grow(target, size_of(disk))
        grown = edit.changing(disk)
        grown.capacityInKB, grown.capacityInBytes = in_kb(size), in_kb(size) * 1024

    async def _add(
        self, edit: Edit, wanted: Disk, controllers: Controllers, policy: object
    ) -> None:
        bus, _, unit = wanted.target.partition(":")
        if wanted.size_gb is None:
            raise InvalidSpec(f"there is no disk {wanted.target}, and adding it needs size_gb=")
        controller = controllers.key_for(wanted.target)
        backing = _new_backing(wanted)
        if wanted.datastore:
            backing.datastore = await self.datastore_of(wanted)
            store = await self.session.reader.values(self.op, backing.datastore, "name")
            backing.fileName = f"[{store['name']}]"
        disk = _Device.VirtualDisk(
            controllerKey=controller,
            unitNumber=int(unit),
            capacityInKB=in_kb(wanted.size_gb),
            capacityInBytes=in_kb(wanted.size_gb) * 1024,
            backing=backing,
        )
        find = self.session.policies.find
        profile = as_profile(await find(self.op, policy)) if isinstance(policy, str) else []
        disk = overlaid(disk, wanted.extra or {})
        edit.device("add", disk, fileOperation="create", profile=profile)
        edit.added_disks.append(wanted.target)
        edit.note(f"disks.{wanted.target}", None, wanted.size_gb, while_off=bus.startswith("ide"))


def _new_backing(wanted: Disk) -> Any:
    thin = wanted.thin is not False and not _is_zeroed(wanted)
    return _Device.VirtualDisk.FlatVer2BackingInfo(
        fileName="", diskMode="persistent", thinProvisioned=thin
    )


def _is_zeroed(wanted: Disk) -> bool:
    extra: Any = wanted.extra or {}
    return bool(extra.get("backing", {}).get("eagerlyScrub"))


def cannot_grow(target: str, size_gb: float) -> OperationFailed:
    message = f"disk {target} cannot grow on a linked clone, or while the VM has snapshots"
    return OperationFailed(f"{message}. It has {size_gb:g} GB", reason=Reason.IMPOSSIBLE)


def lost_at_power_off(devices: Sequence[Any] | None) -> list[Change]:
    """A nonpersistent disk keeps its writes through a guest's own reboot, but no longer."""
    return [
        Change(f"disks.{target}", "its nonpersistent writes", None, needs="data loss")
        for target, disk in disks_by_target(devices).items()
        if "nonpersistent" in (getattr(disk.backing, "diskMode", None) or "")
    ]


def size_of(disk: Any) -> float:
    return _plain(disk.capacityInKB / KB_PER_GB)


def in_kb(size_gb: float) -> int:
    return math.ceil(size_gb * 1024) * 1024
