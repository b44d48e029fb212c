"""One read of a VM, and what follows from it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any, Literal, Self

from pyVmomi import vim

from cloudsync.adapter.specs import bears, mark_for
from cloudsync.vsphere.kinds import marks
from cloudsync.vsphere.kinds.entity import Entity
from cloudsync.vsphere.kinds.vm.addresses import Address, AddressFilter, usable_addresses
from cloudsync.vsphere.kinds.vm.origins import Origin
from cloudsync.vsphere.wire import obstacles, tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.names import unescape
from cloudsync.vsphere.wire.properties import (
    Found,
    Properties,
    Query,
    Shape,
    as_object_content,
    unpack,
)
from cloudsync.vsphere.wire.watcher import GUEST, SIGNS_OF_CHANGE

# A stored format: keys in `extraConfig`, each with the VM's mark as its value.
CREATED = "cloudsync.mark"
UNFINISHED = "cloudsync.unfinished"
CUSTOMIZING = "cloudsync.customizing"
RESTARTING = "cloudsync.restarting"
# Beside that, what `restarted_for` gives. A replacement's restart has none.
RESTARTING_FOR = "cloudsync.restarting_for"
# And two lists with commas: the device keys of the disks that it was cloned with, and the targets
# of those that cloudsync has added.
OWN_DISKS = "cloudsync.disks"
ADDED_DISKS = "cloudsync.added_disks"
# A third: the mark, and then `target=uuid` for each disk that was added outside the VM's home.
DISK_UUIDS = "cloudsync.disk_uuids"
# The mark, a comma, and the template as the spec named it. vCenter keeps no trace of it.
TEMPLATE = "cloudsync.template"
# Likewise: the id of that template, and for a linked clone a slash and that of its snapshot.
SOURCE = "cloudsync.source"
# The record.
RECORD = "cloudsync.record"
# On a VM that keeps its disks for its successor, the targets of those that may be discarded.
RETIRED = "cloudsync.retired"
# On that successor, the retired VM's id.
REPLACES = "cloudsync.replaces"
# Its instance UUID. That stays through a rename, and a clone gets another.
INSTANCE = "cloudsync.instance"
# The slots of the NICs that it was made with, unless that is just 0.
OWN_NICS = "cloudsync.nics"
# The mark, a comma, and an `Origin`.
ORIGIN = "cloudsync.origin"
# The mark, until the disks of its OVF are known to be whole.
IMPORTING = "cloudsync.importing"

WITH_MARK = (
    *(UNFINISHED, CUSTOMIZING, RESTARTING, DISK_UUIDS, TEMPLATE, SOURCE, RECORD, REPLACES),
    *(ORIGIN, IMPORTING),
)

Power = Literal["on", "off", "suspended"]

DEVICES = "config.hardware.device"
INSTANCE_UUID = "config.instanceUuid"
UPTIME = "summary.quickStats.uptimeSeconds"
VMX = "config.files.vmPathName"
PENDING_CUSTOMIZATION = "config.tools.pendingCustomization"
AUTO_CORES = "config.hardware.autoCoresPerSocket"
HOT_MEMORY_LIMIT = "config.hotPlugMemoryLimit"
HOT_MEMORY_STEP = "config.hotPlugMemoryIncrementSize"
VERSION = "config.version"
FIRMWARE = "config.firmware"
SECURE_BOOT = "config.bootOptions.efiSecureBootEnabled"
VAPP = "config.vAppConfig"

_POWER: dict[str, Power] = {"poweredOn": "on", "poweredOff": "off", "suspended": "suspended"}
_BUSES = {
    vim.vm.device.VirtualSCSIController: "scsi",
    vim.vm.device.VirtualSATAController: "sata",
    vim.vm.device.VirtualNVMEController: "nvme",
    vim.vm.device.VirtualIDEController: "ide",
}


@lru_cache(maxsize=256)
def mark(folder: str, name: str, stack: str | None = None) -> str:
    return mark_for("vsphere", "vm", folder, name, stack=stack)


class Notes:
    """What cloudsync has written on a VM. Someone's clone has copies of it, which do not count."""

    def __init__(self, own: Mapping[str, Any], ref: Ref) -> None:
        self.extra = extra_config(own)
        self.place = mark((own.get("parent") or ref)._moId, unescape(own["name"]))
        """The mark, without a stack, for where it is now."""
        created, uuid = self.extra.get(CREATED), own.get(INSTANCE_UUID)
        is_the_same_vm = created and uuid and self.extra.get(INSTANCE) == uuid
        self.mark = marks.place_in(str(created)) if is_the_same_vm else self.place
        """What the keys in its `extraConfig` start with."""
        self.stamp = marks.stamp_in_attributes(own, ref._moId, self.place)
        """A template cannot be reconfigured. Once it has this, that counts in place of the keys."""
        self.owner = (
            self.stamp.mark if self.stamp else created if bears(created, self.mark) else None
        )
        """Its whole mark."""

    def get(self, key: str) -> str | None:
        """What follows the mark in a key's value."""
        mark, _, rest = str(self.extra.get(key)).partition(",")
        return rest if bears(mark, self.mark) else None

    @property
    def record(self) -> str | None:
        return self.stamp.record if self.stamp else self.get(RECORD)

    @property
    def origin(self) -> Origin:
        return Origin(*(self.get(ORIGIN) or "").split(",", 2))

    @property
    def home(self) -> str:
        """The `place` in which it was marked."""
        return marks.place_in(self.owner or self.place)

    @property
    def is_retired(self) -> bool:
        return self.get(RETIRED) is not None

    @property
    def has_strayed(self) -> bool:
        return self.home != self.place and not self.is_retired


@dataclass(frozen=True)
class VmState(Entity):
    being_cloned_by: Sequence[Ref]
    host: str | None
    cluster: Ref | None
    networks: Mapping[str, str]
    """The names of its networks, by id."""
    packed: bytes
    was_just_imported: bool
    """Whether vCenter still shows that an import of it succeeded."""
    watched: Mapping[str, Any] | None = None
    """What the watcher has seen since the read. `own` has it too, but `packed` does not."""

    @classmethod
    def build(cls, own: Properties, found: Found) -> Self:
        # A user may have rights on a VM and none on its host.
        host: Mapping[str, Any] = found.get(getattr(own.get("runtime.host"), "_moId", "")) or {}
        networks = (found.get(ref._moId) for ref in own.get("network") or ())
        recent = (found.get(ref._moId) for ref in own.get("recentTask") or ())
        in_progress = tasks.unfinished(own, found)
        return cls(
            own.ref,
            own,
            own.get("parent"),
            [task for task in in_progress if not tasks.is_clone(task)],
            [task.ref for task in in_progress if tasks.is_clone(task)],
            unescape(host["name"]) if "name" in host else None,
            host.get("parent"),
            {each.ref._moId: unescape(each["name"]) for each in networks if each},
            own.packed,
            any(tasks.is_finished_import(task) for task in recent if task),
        )

    @property
    def power(self) -> Power:
        return _POWER[self.own["runtime.powerState"]]

    @property
    def is_template(self) -> bool:
        return bool(self.own.get("config.template"))

    @property
    def lacks_devices(self) -> bool:
        return not self.own.get(DEVICES)

    @cached_property
    def notes(self) -> Notes:
        return Notes(self.own, self.ref)

    @property
    def extra(self) -> dict[str, Any]:
        return self.notes.extra

    @property
    def mark(self) -> str:
        return self.notes.mark

    @property
    def disks(self) -> dict[str, Any]:
        return disks_by_target(self.own.get(DEVICES))

    def is_marked(self, key: str) -> bool:
        return bears(self.extra.get(key), self.mark)

    def addresses(self, only: AddressFilter | None) -> list[Address]:
        """None while it is off or out of touch: Tools' last report lingers."""
        if obstacles.out_of_touch(self.own):
            return []
        guest = self.own.get("guest.net"), self.own.get("guest.ipStack")
        return usable_addresses(*guest, self.own.get(DEVICES), only) if self.power == "on" else []

    def with_guest(self, watched: Properties) -> Self:
        """With what the watcher has seen since."""
        watched.checked()
        guest = {path: watched.get(path) for path in GUEST}
        return replace(self, own={**self.own, **guest}, watched=guest)

    def raw_builder(self) -> Callable[[], Any]:
        """For a result's `raw`, without keeping this state's many objects alive."""
        return partial(_vendor_object, self.packed, self.watched)

    def is_outdated_by(self, watched: Properties) -> bool:
        return any(self.own.get(path) != watched.get(path) for path in SIGNS_OF_CHANGE)


def _vendor_object(packed: bytes, watched: Mapping[str, Any] | None) -> Any:
    own = unpack(packed)
    return as_object_content(own.ref, {**own, **(watched or {})})


@cache
def shape(what: str, *paths: str) -> Shape[VmState]:
    own = ("parent", "resourcePool", "config.template", *SIGNS_OF_CHANGE, *paths)
    wanted = {vim.VirtualMachine: own, vim.HostSystem: ("name", "parent")}
    follow = [(vim.VirtualMachine, "runtime.host")]
    if "network" in paths:
        wanted[vim.Network] = ("name",)
        follow.append((vim.VirtualMachine, "network"))
    if "recentTask" in paths:
        wanted[vim.Task] = tasks.SUMMARY
        follow.append(tasks.RECENT)
    for_results = vim.VirtualMachine if DEVICES in paths else ()
    return Shape(what, Query(wanted, follow, pack=for_results), VmState.build)


FOR_RESULTS = (DEVICES, "network", AUTO_CORES, VERSION, *GUEST)
"""Besides the paths of its settings."""
FOR_MARKS = ("config.extraConfig", INSTANCE_UUID, "customValue")
_PROGRESS = ("recentTask", *FOR_MARKS, PENDING_CUSTOMIZATION)
FOR_WRITES = (*_PROGRESS, VMX, UPTIME, HOT_MEMORY_LIMIT, HOT_MEMORY_STEP, VAPP)

BRIEF = shape("the progress of a VM", "runtime.powerState", *_PROGRESS)
"""Between two writes that are not about its hardware, which is most of a full read."""


def extra_config(own: Mapping[str, Any]) -> dict[str, Any]:
    """An empty value is how a key is removed, so it counts as none."""
    options = {option.key: option.value for option in own.get("config.extraConfig") or ()}
    return {key: value for key, value in options.items() if value not in (None, "")}


def controllers_by_bus(devices: Sequence[Any] | None) -> dict[str, Any]:
    """Such as `scsi0`."""
    found = [(bus, device) for device in devices or () if (bus := _bus_of(device.__class__))]
    return {
        f"{bus}{device.busNumber}": device
        for wanted in _BUSES.values()
        for bus, device in found
        if bus == wanted
    }


@cache
def _bus_of(kind: Any) -> str | None:
    """`isinstance` is slow on pyvmomi's classes, which have a metaclass."""
    return next((bus for base, bus in _BUSES.items() if issubclass(kind, base)), None)


def system_disk(disks: Mapping[str, Any]) -> str | None:
    """Its target. vCenter calls it "Hard disk 1", and lists it first."""
    return next(iter(disks), None)


def disks_by_target(devices: Sequence[Any] | None) -> dict[str, Any]:
    return by_target(devices, vim.vm.device.VirtualDisk)


def by_target(devices: Sequence[Any] | None, kind: Any) -> dict[str, Any]:
    """Such as `scsi0:1`."""
    buses = {controller.key: bus for bus, controller in controllers_by_bus(devices).items()}
    return {
        f"{buses.get(device.controllerKey, device.controllerKey)}:{device.unitNumber}": device
        for device in devices or ()
        if isinstance(device, kind)
    }


def tpm_in(devices: Sequence[Any] | None) -> Any:
    return next((d for d in devices or () if isinstance(d, vim.vm.device.VirtualTPM)), None)


def version_of(own: Mapping[str, Any]) -> int | None:
    """An OVF can name several, as in `vmx-10 vmx-11`."""
    return max(map(int, re.findall(r"vmx-(\d{1,3})", own.get(VERSION) or "")), default=None)
