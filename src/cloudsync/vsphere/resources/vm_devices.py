"""A VM's disks and NICs: what a spec says of them, and the device changes that follow."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from pyVmomi import vim

from cloudsync.core.errors import CloudsyncError, InvalidSpec, OperationFailed
from cloudsync.core.fields import Count, Flag, Name
from cloudsync.core.merging import unwrap
from cloudsync.core.operation import Operation
from cloudsync.core.results import Change
from cloudsync.core.specs import Part
from cloudsync.core.text import listing
from cloudsync.vsphere.addresses import FIRST_NIC_UNIT, Slot, cards_by_slot
from cloudsync.vsphere.inventory import Near, unescape
from cloudsync.vsphere.resources.port_group import SWITCH, NetworkReference
from cloudsync.vsphere.resources.spec import resolve
from cloudsync.vsphere.resources.vm_result import ADAPTERS, KB_PER_GB, adapter_name, network_name
from cloudsync.vsphere.resources.vm_state import controllers_by_bus, disks_by_target
from cloudsync.vsphere.session import VSphereSession

_Device = vim.vm.device
_Card = _Device.VirtualEthernetCard
_UNITS = {"scsi": 64, "sata": 30, "nvme": 15, "ide": 2}
_NARROW_SCSI_UNITS = 16


def _check_target(target: str) -> str:
    bus, _, unit = target.partition(":")
    if int(unit) >= _UNITS[bus[:-1]] or (bus.startswith("scsi") and unit == "7"):
        raise ValueError(f"{bus} has no unit {unit} for a disk")
    return target


class Disk(Part):
    """A disk, known by where it is attached. It can be added and grown."""

    _known_by = "target"

    target: Annotated[
        Name, Field(pattern=r"^(scsi|sata|nvme|ide)[0-3]:[1-9]?\d$"), AfterValidator(_check_target)
    ]
    """Controller and unit. A template's first disk is usually `"scsi0:0"`."""
    size_gb: Count | None = None
    """In GB of 2³⁰ bytes. Needed to add a disk, and it can only grow."""
    thin: Flag | None = None
    """Create-only. True by default."""
    datastore: Name | None = None
    """Create-only. The VM's own by default."""


class Nic(Part):
    """A network adapter, known by its slot."""

    _known_by = "slot"

    slot: Slot = 0
    """From 0 to 9. The default, 0, is "Network adapter 1" in vCenter."""
    network: NetworkReference | None = None
    """A standard or distributed port group. Needed to add a NIC."""
    adapter: Literal["vmxnet3", "e1000e", "e1000"] | None = None
    """Immutable. `"vmxnet3"` by default for a new NIC."""
    mac: Annotated[Name, Field(pattern=r"^([0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}$")] | None = None
    """vCenter chooses one by default."""


@dataclass
class Edit:
    """One reconfigure of a VM."""

    running: bool
    changes: list[Change] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    devices: list[Any] = field(default_factory=list)
    extra: dict[str, str] = field(default_factory=dict)
    added_disks: list[str] = field(default_factory=list)
    refusal: CloudsyncError | None = None
    """Why it cannot be made, although no change needs a replacement."""
    _keys: "itertools.count[int]" = field(default_factory=lambda: itertools.count(-100, -1))

    def note(self, name: str, before: Any, after: Any, *, while_off: bool = False) -> None:
        needs: Literal["restart"] | None = "restart" if while_off and self.running else None
        self.changes.append(Change(name, before, after, needs=needs))

    def refuse(self, name: str, before: Any, after: Any) -> None:
        self.changes.append(Change(name, before, after, needs="replacement"))

    def device(self, operation: str, device: Any, **more: str) -> None:
        if operation == "add":
            device.key = next(self._keys)
        self.devices.append(_Device.VirtualDeviceSpec(operation=operation, device=device, **more))


class Disks:
    def __init__(
        self, session: VSphereSession, op: Operation, wanted: Any, near: Near | None
    ) -> None:
        self._session = session
        self._near = near
        self._op = op
        self._wanted: Sequence[Disk]
        self._wanted, self._exactly = unwrap(() if wanted is None else wanted)

    async def plan(self, edit: Edit, devices: Sequence[Any], *, linked: bool | None = None) -> None:
        """`linked` is for a clone yet to be made, whose disks will not be its source's."""
        if not (self._wanted or self._exactly):
            return
        disks, controllers = disks_by_target(devices), controllers_by_bus(devices)
        for wanted in self._wanted:
            if (disk := disks.pop(wanted.target, None)) is None:
                await self._add(edit, wanted, controllers)
            elif wanted.size_gb and wanted.size_gb * KB_PER_GB != disk.capacityInKB:
                chained = getattr(disk.backing, "parent", None) if linked is None else linked
                self._resize(edit, wanted.target, disk, wanted.size_gb, chained=bool(chained))
        for target, disk in disks.items() if self._exactly else ():
            edit.refuse(f"disks.{target}", _size(disk), None)

    def _resize(self, edit: Edit, target: str, disk: Any, size: int, *, chained: bool) -> None:
        name = f"disks.{target}.size_gb"
        if size < _size(disk):
            edit.refuse(name, _size(disk), size)
            return
        edit.note(name, _size(disk), size, while_off=target.startswith("ide"))
        if chained:
            edit.refusal = OperationFailed(
                f"disk {target} cannot grow on a linked clone, or while the VM has snapshots"
            )
        grown = copy.copy(disk)
        grown.capacityInKB, grown.capacityInBytes = size * KB_PER_GB, size * KB_PER_GB * 1024
        edit.device("edit", grown)

    async def _add(self, edit: Edit, wanted: Disk, controllers: dict[str, Any]) -> None:
        bus, _, unit = wanted.target.partition(":")
        if wanted.size_gb is None:
            raise InvalidSpec(f"there is no disk {wanted.target}, and adding it needs size_gb=")
        if bus not in controllers:
            if not bus.startswith("scsi"):
                raise InvalidSpec(f"there is no controller {bus}, only {listing(controllers)}")
            # The guest is sure to have a driver for the kind that it boots from.
            first = controllers.get("scsi0")
            kind = type(first) if first else _Device.ParaVirtualSCSIController
            controllers[bus] = kind(busNumber=int(bus[-1]), sharedBus="noSharing")
            edit.device("add", controllers[bus])
        narrow = not isinstance(controllers[bus], _Device.ParaVirtualSCSIController)
        if bus.startswith("scsi") and narrow and int(unit) >= _NARROW_SCSI_UNITS:
            raise InvalidSpec(f"{bus} has no unit {unit}: only paravirtual SCSI goes beyond 15")
        backing = _Device.VirtualDisk.FlatVer2BackingInfo(
            fileName="", diskMode="persistent", thinProvisioned=wanted.thin is not False
        )
        if wanted.datastore:
            find = self._session.inventory.find
            backing.datastore = await find(
                self._op, vim.Datastore, "datastore", wanted.datastore, self._near
            )
            store = await self._session.reader.values(self._op, backing.datastore, "name")
            backing.fileName = f"[{store['name']}]"
        disk = _Device.VirtualDisk(
            controllerKey=controllers[bus].key,
            unitNumber=int(unit),
            capacityInKB=wanted.size_gb * KB_PER_GB,
            capacityInBytes=wanted.size_gb * KB_PER_GB * 1024,
            backing=backing,
        )
        edit.device("add", disk, fileOperation="create")
        edit.added_disks.append(wanted.target)
        edit.note(f"disks.{wanted.target}", None, wanted.size_gb, while_off=bus.startswith("ide"))


class Nics:
    def __init__(
        self, session: VSphereSession, op: Operation, wanted: Any, near: Near | None
    ) -> None:
        self._session = session
        self._near = near
        self._op = op
        self._wanted: Sequence[Nic]
        self._wanted, self._exactly = unwrap(() if wanted is None else wanted)
        self._networks: dict[int, tuple[str, Any]] = {}

    def slots_after(self, devices: Sequence[Any]) -> list[int]:
        kept = () if self._exactly else cards_by_slot(devices)
        return sorted({*kept, *(nic.slot for nic in self._wanted)})

    async def plan(self, edit: Edit, devices: Sequence[Any], names: Mapping[str, str]) -> None:
        if not (self._wanted or self._exactly):
            return
        cards = cards_by_slot(devices)
        for wanted in self._wanted:
            if wanted.network and wanted.slot not in self._networks:
                self._networks[wanted.slot] = await self._backing(wanted.network)
            if (card := cards.pop(wanted.slot, None)) is None:
                self._add(edit, wanted, devices)
            else:
                self._change(edit, wanted, card, names)
        for slot, card in cards.items() if self._exactly else ():
            edit.note(f"nics.{slot}", network_name(card, names), None)
            edit.device("remove", card)

    def _add(self, edit: Edit, wanted: Nic, devices: Sequence[Any]) -> None:
        if wanted.network is None:
            raise InvalidSpec(
                f"there is no NIC in slot {wanted.slot}, and adding it needs network="
            )
        name, backing = self._networks[wanted.slot]
        buses = (each.key for each in devices if isinstance(each, _Device.VirtualPCIController))
        card = ADAPTERS[wanted.adapter or "vmxnet3"](
            controllerKey=next(buses, None),
            unitNumber=FIRST_NIC_UNIT + wanted.slot,
            backing=backing,
            addressType="manual" if wanted.mac else "generated",
            macAddress=wanted.mac,
            connectable=_Device.VirtualDevice.ConnectInfo(
                startConnected=True, connected=edit.running, allowGuestControl=True
            ),
        )
        edit.device("add", card)
        edit.note(f"nics.{wanted.slot}", None, name)

    def _change(self, edit: Edit, wanted: Nic, card: Any, names: Mapping[str, str]) -> None:
        nic, changed, known = f"nics.{wanted.slot}", copy.copy(card), len(edit.changes)
        if wanted.adapter not in (None, adapter_name(card)):
            edit.refuse(f"{nic}.adapter", adapter_name(card), wanted.adapter)
        if wanted.network:
            name, backing = self._networks[wanted.slot]
            if _network_key(backing) != _network_key(card.backing):
                changed.backing = backing
                edit.note(f"{nic}.network", network_name(card, names), name)
        if wanted.mac and wanted.mac.lower() != (card.macAddress or "").lower():
            changed.addressType, changed.macAddress = "manual", wanted.mac
            edit.note(f"{nic}.mac", card.macAddress, wanted.mac, while_off=True)
        if len(edit.changes) > known:
            edit.device("edit", changed)

    async def _backing(self, network: object) -> tuple[str, Any]:
        ref = await resolve(self._session, self._op, vim.Network, "network", network, self._near)
        read = self._session.reader.values
        if isinstance(ref, vim.OpaqueNetwork):
            raise InvalidSpec(f"{network} is an opaque NSX network, not a port group")
        if not isinstance(ref, vim.dvs.DistributedVirtualPortgroup):
            stored = (await read(self._op, ref, "name"))["name"]
            return unescape(stored), _Card.NetworkBackingInfo(deviceName=stored, network=ref)
        group = await read(self._op, ref, "name", "key", SWITCH)
        switch = await read(self._op, group[SWITCH], "uuid")
        port = vim.dvs.PortConnection(switchUuid=switch["uuid"], portgroupKey=group["key"])
        return unescape(group["name"]), _Card.DistributedVirtualPortBackingInfo(port=port)


def _network_key(backing: Any) -> tuple[str, str]:
    if port := getattr(backing, "port", None):
        return "distributed", port.portgroupKey
    return "standard", unescape(getattr(backing, "deviceName", None) or "")


def _size(disk: Any) -> float:
    size: float = disk.capacityInKB / KB_PER_GB
    return int(size) if size.is_integer() else size
