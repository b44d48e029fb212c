"""What users write and get for a virtual machine."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from cloudsync.azure.resources.group import GroupedSpec, LocatedResult
from cloudsync.azure.resources.interface import InterfaceReference
from cloudsync.azure.resources.spec import Zone, distinct_ids
from cloudsync.azure.resources.vm_details import Power
from cloudsync.azure.resources.vm_disks import DataDisk
from cloudsync.azure.resources.vm_guest import CloudInit, Image, PublicKey, encoded
from cloudsync.azure.session import AzureSession
from cloudsync.core.fields import AnyCase, Children, Count, Name, Secret, Values, distinct
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options

if TYPE_CHECKING:
    from cloudsync.azure.resources.vm import Machine


class VirtualMachineResult(LocatedResult):
    """Its NICs and disks are ARM ids."""

    size: str | None
    zone: str | None
    os: Literal["linux", "windows"] | None
    power: Power | None
    """`None` while it changes, and for a VM that never came up."""
    provisioning_state: str
    """Such as `"Succeeded"`, `"Updating"` or `"Failed"`."""
    nics: tuple[str, ...]
    os_disk: str | None
    data_disks: dict[int, str | None]
    """By LUN."""
    address: str | None
    """The primary private address."""
    public_address: str | None
    addresses: tuple[str, ...]
    """The private ones, and then the public ones."""


class VirtualMachine(GroupedSpec):
    """A Linux or Windows VM. It needs `image`, `size`, `nics`, and `ssh_keys` or `password`."""

    _kind = "virtual machine"
    _type = "Microsoft.Compute/virtualMachines"
    _result = VirtualMachineResult

    image: Image | None = None
    """Create-only. `"Canonical:ubuntu-24_04-lts:server:latest"`, or an image's id."""
    size: Name | None = None
    """Such as `"Standard_D2s_v5"`. A new one restarts a running VM."""
    zone: Zone | None = None
    """Immutable."""
    nics: Annotated[Values[InterfaceReference], Field(min_length=1), distinct_ids] | None = None
    """Immutable. The first is the primary one."""
    username: Name | None = None
    """Create-only, like the next four. `"azureuser"` by default."""
    password: Secret | None = None
    ssh_keys: Values[PublicKey] | None = None
    cloud_init: CloudInit | None = None
    hostname: Name | None = None
    """The VM's name by default. Windows takes up to 15 characters."""
    os_disk_gb: Annotated[Count, Field(le=4095)] | None = None
    """The image's size by default. It can only grow, for which the VM is deallocated."""
    os_disk_sku: Name | None = None
    """Immutable. `"StandardSSD_LRS"` by default."""
    data_disks: Annotated[Children[DataDisk], distinct(lambda disk: disk.lun)] | None = None
    """Matched by LUN. `Exactly` detaches the others, and deletes none."""
    power: AnyCase[Power] | None = None
    """A new VM is on by default. One that is deallocated also counts as off."""

    def _secrets(self) -> list[str]:
        return super()._secrets() + ([encoded(str(self.cloud_init))] if self.cloud_init else [])

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "Machine":
        from cloudsync.azure.resources.vm import Machine

        return Machine(self, session, op, options)
