"""A VM as callers see it."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict
from pyVmomi import vim

from cloudsync.adapter.specs import with_raw
from cloudsync.vsphere.kinds.base import VSphereResult
from cloudsync.vsphere.kinds.vm.addresses import AddressFilter, cards_by_slot
from cloudsync.vsphere.kinds.vm.state import DEVICES, Power, VmState, disks_by_target
from cloudsync.vsphere.wire.inventory import unescape

KB_PER_GB = 2**20
ADAPTERS = {
    "vmxnet3": vim.vm.device.VirtualVmxnet3,
    "e1000e": vim.vm.device.VirtualE1000e,
    "e1000": vim.vm.device.VirtualE1000,
}


class DiskResult(BaseModel):
    """One of a VM's disks."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    target: str
    """Controller and unit, such as `scsi0:1`."""
    size_gb: float
    """Its capacity, in GB of 2³⁰ bytes."""
    file: str | None
    """Such as `[datastore] web/web.vmdk`."""


class NicResult(BaseModel):
    """One of a VM's network adapters."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    slot: int
    """0 is "Network adapter 1" in vCenter."""
    network: str | None
    """Its port group's name."""
    mac: str | None
    """Its MAC address."""
    adapter: str
    """Its model, such as `vmxnet3`."""


class VirtualMachineResult(VSphereResult):
    """Its `id` is the managed object's, such as `vm-42`. Its `raw` is an `ObjectContent`."""

    power: Power
    """`"on"`, `"off"` or `"suspended"`."""
    host: str | None
    """Its host's name. `None` if the login may not read the host."""
    address: str | None
    """The first of `addresses`."""
    addresses: tuple[str, ...]
    """The guest's usable addresses: routable ones first, and IPv4 before IPv6."""
    folder: str | None
    """The folder's id."""
    pool: str | None
    """The resource pool's id."""
    is_template: bool
    """Whether it is a template."""
    cpus: int | None
    """Virtual CPUs. `None` while vCenter cannot read the VM's configuration."""
    memory_mb: int | None
    """In MB. `None` while vCenter cannot read the VM's configuration."""
    annotation: str
    """Its notes."""
    disks: tuple[DiskResult, ...]
    """All its disks."""
    nics: tuple[NicResult, ...]
    """Its network adapters, by slot."""
    cluster: str | None = None
    """Its cluster's id. `None` if it has none, or if the login may not read its host."""
    cores_per_socket: int | None = None
    """`None` while vCenter cannot read the VM's configuration."""
    cpu_hot_add: bool | None = None
    """Whether CPUs can be added while it runs."""
    memory_hot_add: bool | None = None
    """Whether memory can be added while it runs."""


def describe(state: VmState, only: AddressFilter | None, **settings: Any) -> VirtualMachineResult:
    own, devices = state.own, state.own.get(DEVICES)
    addresses = tuple(address.text for address in state.addresses(only))
    cluster: Any = state.cluster if isinstance(state.cluster, vim.ClusterComputeResource) else None
    return with_raw(
        VirtualMachineResult(
            id=state.ref._moId,
            name=state.name,
            power=state.power,
            host=state.host,
            address=next(iter(addresses), None),
            addresses=addresses,
            folder=state.parent and state.parent._moId,
            pool=getattr(own.get("resourcePool"), "_moId", None),
            is_template=state.is_template,
            cluster=cluster and cluster._moId,
            disks=tuple(
                DiskResult(
                    target=target,
                    size_gb=disk.capacityInKB / KB_PER_GB,
                    file=getattr(disk.backing, "fileName", None),
                )
                for target, disk in disks_by_target(devices).items()
            ),
            nics=tuple(
                NicResult(
                    slot=slot,
                    network=network_name(card, state.networks),
                    mac=card.macAddress,
                    adapter=adapter_name(card),
                )
                for slot, card in cards_by_slot(devices).items()
            ),
            **settings,
        ),
        state.raw_builder(),
    )


def network_name(card: Any, names: Mapping[str, str]) -> str | None:
    if port := getattr(card.backing, "port", None):
        return names.get(port.portgroupKey, port.portgroupKey)
    stored = getattr(card.backing, "deviceName", None)
    return unescape(stored) if stored else None


def adapter_name(card: Any) -> str:
    return str(card._wsdlName).removeprefix("Virtual").lower()
