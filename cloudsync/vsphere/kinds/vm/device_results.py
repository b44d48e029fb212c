"""A VM's devices as callers see them."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict
from pyVmomi import vim

from cloudsync.vsphere.wire.names import unescape

KB_PER_GB = 2**20
ADAPTERS = {
    "vmxnet3": vim.vm.device.VirtualVmxnet3,
    "e1000e": vim.vm.device.VirtualE1000e,
    "e1000": vim.vm.device.VirtualE1000,
}
SCSI_TYPES = {
    "pvscsi": vim.vm.device.ParaVirtualSCSIController,
    "lsilogic-sas": vim.vm.device.VirtualLsiLogicSASController,
    "lsilogic": vim.vm.device.VirtualLsiLogicController,
    "buslogic": vim.vm.device.VirtualBusLogicController,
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
    thin: bool | None = None
    """Whether it is thin provisioned, if its sort of disk says."""
    storage_policy: str | None = None
    """Its policy's name. Only `list` with `details=True` reads it."""

    @property
    def _datastore(self) -> str | None:
        return self.file[1:].partition("]")[0] if self.file else None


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
    connected: bool | None = None
    """Now and at each power-on. `None` if it runs, and those two differ."""


class CdromResult(BaseModel):
    """One of a VM's CD-ROM drives."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    target: str
    """Controller and unit, such as `ide1:0`."""
    iso: str | None
    """The path of the image in it, if it has one."""
    connected: bool | None
    """Now and at each power-on. `None` if it runs, and those two differ."""


class ScsiControllerResult(BaseModel):
    """One of a VM's SCSI controllers."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    bus: int
    """0 has the disks from `scsi0:0` on."""
    type: str
    """Such as `pvscsi` or `lsilogic-sas`."""
    sharing: str
    """`none`, `virtual` or `physical`."""


def iso_in(drive: Any) -> str | None:
    """Not the one in which vCenter hands a running guest its vApp properties."""
    path: str | None = getattr(drive.backing, "fileName", None)
    return path if path and "/_ovfenv-" not in path else None


def scsi_type(controller: Any) -> str:
    return next((name for name, kind in SCSI_TYPES.items() if type(controller) is kind), "pvscsi")


def sharing(controller: Any) -> str:
    return str(controller.sharedBus or "no").removesuffix("Sharing").replace("no", "none")


def network_name(card: Any, names: Mapping[str, str]) -> str | None:
    if port := getattr(card.backing, "port", None):
        return names.get(port.portgroupKey, port.portgroupKey)
    stored = getattr(card.backing, "deviceName", None)
    return unescape(stored) if stored else None


def adapter_name(card: Any) -> str:
    return str(card._wsdlName).removeprefix("Virtual").lower()
