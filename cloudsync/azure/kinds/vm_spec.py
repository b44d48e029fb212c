"""What users write and get for a virtual machine."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import AnyCase, Children, Count, Name, Secret, Values, distinct
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.interface import InterfaceReference
from cloudsync.azure.kinds.spec import Zone, distinct_ids
from cloudsync.azure.kinds.vm_details import Power
from cloudsync.azure.kinds.vm_disks import DataDisk, by_lun
from cloudsync.azure.kinds.vm_guest import CloudInit, Image, PublicKey, encoded
from cloudsync.azure.session import AzureSession

if TYPE_CHECKING:
    from cloudsync.azure.kinds.vm import Vm

DataDisks = Annotated[Children[DataDisk], BeforeValidator(by_lun), distinct(lambda disk: disk.lun)]


class VirtualMachineResult(LocatedResult):
    """A virtual machine."""

    size: str | None
    """Such as `"Standard_D2s_v5"`."""
    zone: str | None
    """The availability zone, if it is in one."""
    os: Literal["linux", "windows"] | None
    """The system on its OS disk."""
    username: str | None = None
    """The administrator's login. `None` for a VM that was made from an existing disk."""
    hostname: str | None = None
    """The host name that it was created with."""
    power: Power | None
    """`None` while it changes, and for a VM that never came up."""
    provisioning_state: str
    """Such as `"Succeeded"`, `"Updating"` or `"Failed"`."""
    nics: tuple[str, ...]
    """The ARM ids of its NICs, the primary one first."""
    os_disk: str | None
    """The OS disk's ARM id."""
    data_disks: dict[int, str | None]
    """The data disks' ARM ids, by LUN."""
    address: str | None
    """The primary private address."""
    public_address: str | None
    """The first public address, if it has one."""
    addresses: tuple[str, ...]
    """The private ones, and then the public ones, each once."""


class VirtualMachine(GroupedSpec):
    """A Linux or Windows VM. It needs `image`, `size`, `nics`, and `ssh_keys` or `password`."""

    _noun = "virtual machine"
    _type = "Microsoft.Compute/virtualMachines"
    _result = VirtualMachineResult

    image: Image | None = None
    """Create-only. `"Canonical:ubuntu-24_04-lts:server:latest"`, or an image's id."""
    size: Name | None = None
    """Such as `"Standard_D2s_v5"`. A new one restarts a running VM."""
    zone: Zone | None = None
    """Immutable. An availability zone, such as `1`."""
    nics: Annotated[Values[InterfaceReference], Field(min_length=1), distinct_ids] | None = None
    """Immutable. Existing NICs, of which the first is the primary one."""
    username: Name | None = None
    """Create-only. `"azureuser"` by default. Azure refuses such names as `admin` and `root`."""
    password: Secret | None = None
    """Create-only. Windows needs one. Azure wants three of lower, upper, digit and symbol."""
    ssh_keys: Values[PublicKey] | None = None
    """Create-only, for Linux. The text of RSA or Ed25519 `.pub` files."""
    cloud_init: CloudInit | None = None
    """Create-only. Custom data of up to 65,535 bytes, not yet encoded. It is kept secret."""
    hostname: Name | None = None
    """Create-only. By default the VM's name, with `-` for `_`. Windows takes 15 characters."""
    os_disk_gb: Annotated[Count, Field(le=4095)] | None = None
    """In GiB, the image's by default. It can only grow, for which the VM is deallocated."""
    os_disk_sku: Name | None = None
    """Immutable. `"StandardSSD_LRS"` by default."""
    data_disks: DataDisks | None = None
    """Matched by LUN. `Exactly` detaches the others, and deletes none."""
    power: AnyCase[Power] | None = None
    """A new VM is on by default. One that is deallocated also counts as off."""

    def _encoded_secrets(self) -> list[str]:
        return [encoded(str(self.cloud_init))] if self.cloud_init else []

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "Vm":
        from cloudsync.azure.kinds.vm import Vm

        return Vm(self, session, op, options)
