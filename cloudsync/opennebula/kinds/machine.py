"""What a VM and a template both describe."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeAlias, cast

from pydantic import AfterValidator, BeforeValidator, Field, Strict, model_validator

from cloudsync.adapter.specs import (
    REMOVE,
    Change,
    Children,
    Count,
    Entries,
    Removable,
    distinct,
    to_mask,
    unwrap,
)
from cloudsync.opennebula import literals
from cloudsync.opennebula.context import ContextValue
from cloudsync.opennebula.kinds.devices import Disk, GivenDisk, GivenNic, Nic
from cloudsync.opennebula.kinds.spec import ANY_HOST, ListedName, OwnedSpec, Stored, keys
from cloudsync.opennebula.kinds.vm_group import VmGroupReference

CAPACITY = {"cpu": "CPU", "vcpu": "VCPU", "memory_mb": "MEMORY"}
LIMITS = {"max_vcpu": "VCPU_MAX", "max_memory_mb": "MEMORY_MAX"}
# What `updateconf` takes in these sections. It ignores any other key without a word.
OS_KEYS = (
    *("ARCH", "MACHINE", "KERNEL", "INITRD", "BOOTLOADER", "BOOT", "KERNEL_CMD", "ROOT"),
    *("SD_DISK_BUS", "UUID", "FIRMWARE", "FIRMWARE_FORMAT"),
)
GRAPHICS_KEYS = ("TYPE", "LISTEN", "PASSWD", "KEYMAP", "COMMAND")
FIXED_KEYS = {
    "OS": ("FIRMWARE_SECURE", "HVM", "KERNEL_DS", "INITRD_DS"),
    "GRAPHICS": ("PORT", "RANDOM_PASSWD"),
}
"""What only a create and a template take."""


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return "YES" if value else "NO"
    return str(value) if isinstance(value, int) else value


def _check_console(graphics: Any) -> Any:
    for key in ("PASSWD", "LISTEN"):
        if unwrap(graphics)[0].get(key) == "":
            raise ValueError(f"{key} is empty, which sets no limit. If that is meant, give REMOVE")
    return graphics


if TYPE_CHECKING:
    _Setting: TypeAlias = str | int
else:
    _Setting = Annotated[Stored, BeforeValidator(_as_text)]


class Machine(OwnedSpec):
    _structured = (
        *(CAPACITY | LIMITS).values(),
        *("CONTEXT", "OS", "GRAPHICS", "DISK", "NIC", "VMGROUP"),
    )
    _shorthands: ClassVar = {"labels": "LABELS", "requirements": "SCHED_REQUIREMENTS"}

    cpu: Annotated[float, Strict(), Field(ge=0.01, allow_inf_nan=False)] | None = None
    """Its share of the host's CPUs. A new one's is `vcpu` by default."""
    vcpu: Count | None = None
    """How many CPUs the guest sees. One by default."""
    memory_mb: Count | None = None
    """Its memory in MiB."""
    max_vcpu: Count | None = None
    """How far it can grow while it runs. Immutable on a VM."""
    max_memory_mb: Count | None = None
    """How far it can grow while it runs. Immutable on a VM."""
    context: (
        Annotated[Entries[ContextValue], keys(ignored=["DISK_ID"]), AfterValidator(literals.check)]
        | None
    ) = None
    """What the guest is told, such as `SSH_PUBLIC_KEY`. Keys merge; text is literal unless it is
    an `Expand`. A VM that was made without a context cannot be given one.
    """
    os: Annotated[Entries[_Setting], keys(allowed=(*OS_KEYS, *FIXED_KEYS["OS"]))] | None = None
    """Such as `{"arch": "x86_64", "boot": "disk0"}`. A change applies from the next boot. On a VM,
    `firmware_secure`, `hvm`, `kernel_ds` and `initrd_ds` are immutable.
    """
    graphics: (
        Annotated[
            Entries[_Setting],
            keys(allowed=(*GRAPHICS_KEYS, *FIXED_KEYS["GRAPHICS"])),
            AfterValidator(_check_console),
        ]
        | None
    ) = None
    """Such as `{"type": "vnc", "listen": "0.0.0.0"}`. A change applies from the next boot. On a VM,
    `port` and `random_passwd` are immutable.
    """
    requirements: Removable[Annotated[Stored, ANY_HOST]] | None = None
    """Which hosts the scheduler may choose, such as `'CLUSTER_ID="100"'`. Any, with `REMOVE`."""
    disks: Annotated[Children[GivenDisk], distinct(lambda disk: disk.target)] | None = None
    """Each is a `Disk` or an image's reference. Those that are missing are attached."""
    nics: Annotated[Children[GivenNic], distinct(lambda nic: nic.address)] | None = None
    """Each is a `Nic` or a network's reference. Those that are missing are attached."""
    vm_group: Removable[VmGroupReference] | None = None
    """The VM group to be in, which needs `role`. To move a VM, first leave with `REMOVE`."""
    role: ListedName | None = None
    """Its role in `vm_group`."""

    @model_validator(mode="after")
    def _check_machine(self) -> Self:
        if (self.vm_group is None or self.vm_group is REMOVE) != (self.role is None):
            raise ValueError("vm_group= and role= go together")
        for field in ("vcpu", "memory_mb"):
            if (getattr(self, field) or 0) > (getattr(self, f"max_{field}") or math.inf):
                raise ValueError(f"{field} is more than max_{field}")
        return self

    @property
    def _disks(self) -> tuple[Sequence[Disk], bool]:
        """And whether they are to be the only ones."""
        return cast("tuple[Sequence[Disk], bool]", unwrap(self.disks or ()))

    @property
    def _nics(self) -> tuple[Sequence[Nic], bool]:
        return cast("tuple[Sequence[Nic], bool]", unwrap(self.nics or ()))

    def _encoded_secrets(self) -> Iterable[str]:
        return to_mask(literals.encode(self.context))


def number_in(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return int(number) if number.is_integer() else number


def resized(spec: Machine, have: Mapping[str, str], fields: Mapping[str, str]) -> list[Change]:
    stored = {field: number_in(have.get(key, "")) for field, key in fields.items()}
    return [
        Change(field, old, new)
        for field, old in stored.items()
        if (new := getattr(spec, field)) and not math.isclose(old or 0, new, abs_tol=0.005)
    ]
