"""What a VM and a template both describe."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, Field, Strict, model_validator

from cloudsync.adapter.specs import (
    REMOVE,
    At,
    Children,
    Count,
    Entries,
    Exactly,
    Removable,
    as_it_is,
    distinct,
    to_mask,
    unwrap,
)
from cloudsync.adapter.wire import MASK
from cloudsync.opennebula.kinds.compute.devices import Disk, GivenDisk, GivenNic, Nic
from cloudsync.opennebula.kinds.compute.vm_group import VmGroupReference
from cloudsync.opennebula.kinds.extra import Setting, entries_in, is_section
from cloudsync.opennebula.kinds.fields import (
    ANY_HOST,
    Key,
    ListedName,
    Stored,
    count_in,
    keys,
    number_in,
)
from cloudsync.opennebula.kinds.spec import LockableSpec, OwnedResult
from cloudsync.opennebula.wire.context import ContextValue, Wanted, check, encode, like
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.templates import Template

# What `updateconf` takes in these sections (VirtualMachineTemplate.cc). It ignores any other key.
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


def _check_console(graphics: Any) -> Any:
    for key in ("PASSWD", "LISTEN"):
        if unwrap(graphics)[0].get(key) == "":
            raise ValueError(f"{key} is empty, which sets no limit. If that is meant, give REMOVE")
    return graphics


_MAY_HOLD_SECRETS = "PASSWD", "KERNEL_CMD", "COMMAND"
_KEYS = {"OS": (*OS_KEYS, *FIXED_KEYS["OS"]), "GRAPHICS": (*GRAPHICS_KEYS, *FIXED_KEYS["GRAPHICS"])}
_CHECKS = {"CONTEXT": check, "OS": as_it_is, "GRAPHICS": _check_console}
_Share = Annotated[float, Strict(), Field(ge=0.01, allow_inf_nan=False)]
Context = Annotated[Entries[ContextValue], keys(ignored=["DISK_ID"]), AfterValidator(check)]
_Os = Annotated[Entries[Setting], keys(allowed=_KEYS["OS"])]
_Graphics = Annotated[
    Entries[Setting], keys(allowed=_KEYS["GRAPHICS"]), AfterValidator(_check_console)
]
_Disks = Annotated[Children[GivenDisk], distinct(lambda disk: disk.target)]
_Nics = Annotated[Children[GivenNic], distinct(lambda nic: nic.address)]
_CPU = Key("TEMPLATE/CPU", read=number_in, compare=lambda share: round(share, 2))
_REQUIREMENTS = Key("SCHED_REQUIREMENTS", shorthand=True)


def size_at(key: str, *, immutable: bool = False) -> Key:
    return Key(f"TEMPLATE/{key}", read=count_in, immutable=immutable)


class MachineResult(OwnedResult):
    max_vcpu: int | None = None
    """How far it can grow while it runs."""
    max_memory_mb: int | None = None
    """How far it can grow while it runs."""
    os: Mapping[str, str] = Field(default_factory=dict, repr=False)
    """The keys that a spec can set."""
    graphics: Mapping[str, str] = Field(default_factory=dict, repr=False)
    """The keys that a spec can set, apart from those about its password."""
    requirements: str | None = Field(default=None, repr=False)
    """Which hosts the scheduler may choose."""
    vm_group: int | str | None = None
    """Its VM group's id, or its name if that is all that a template has."""
    role: str | None = None
    """Its role in that group."""
    withheld: tuple[str, ...] = Field(default=(), repr=False)
    """The keys that `os` and `graphics` leave out, such as `"graphics.PASSWD"`."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        values = super()._for_spec(values)
        for section, _, key in (each.partition(".") for each in self.withheld):
            if key != "PASSWD":
                values[section] = {**values[section], key: MASK}
        is_random = self.graphics.get("RANDOM_PASSWD", "").upper() == "YES"
        if "graphics.PASSWD" in self.withheld and not is_random:
            values["graphics"] = MASK  # The rest alone would make a console that is open to all.
        return values


class Machine(LockableSpec):
    _structured = ("CONTEXT", "OS", "GRAPHICS", "DISK", "NIC", "NIC_ALIAS", "VMGROUP")
    _open_sections = ("CONTEXT", "OS", "GRAPHICS")

    cpu: Annotated[_Share | None, _CPU] = None
    """Its share of the host's CPUs. A new one's is `vcpu` by default. A running VM is resized live,
    or with `allow_restart=True` while off if that fails.
    """
    vcpu: Annotated[Count | None, size_at("VCPU")] = None
    """How many CPUs the guest sees. One by default. Past `max_vcpu`, a running VM needs a
    restart.
    """
    memory_mb: Annotated[Count | None, size_at("MEMORY")] = None
    """Its memory in MiB. Past `max_memory_mb`, a running VM needs a restart. On KVM, so does any
    growth without `max_memory_mb`.
    """
    max_vcpu: Annotated[Count | None, size_at("VCPU_MAX")] = None
    """How far a VM can grow while it runs."""
    max_memory_mb: Annotated[Count | None, size_at("MEMORY_MAX")] = None
    """How far a VM can grow while it runs."""
    context: Annotated[Context | None, At()] = None
    """What the guest is told, such as `SSH_PUBLIC_KEY`. Keys merge; text is literal unless it is an
    `Expand`. To give a context to a VM that was made without one needs a replacement.
    """
    os: Annotated[_Os | None, At()] = None
    """Such as `{"arch": "x86_64", "boot": "disk0"}`. A change applies from the next boot. On a VM,
    `firmware_secure`, `hvm`, `kernel_ds` and `initrd_ds` are immutable.
    """
    graphics: Annotated[_Graphics | None, At()] = None
    """Such as `{"type": "vnc", "listen": "0.0.0.0"}`. A change applies from the next boot. On a VM,
    `port` and `random_passwd` are immutable. oned takes the port back on an undeploy. `REMOVE`
    lifts a `passwd` or `listen`, and an empty one is refused.
    """
    requirements: Annotated[Removable[Annotated[Stored, ANY_HOST]] | None, _REQUIREMENTS] = None
    """Which hosts the scheduler may choose, such as `'CLUSTER_ID="100"'`. Any, with `REMOVE`."""
    disks: Annotated[_Disks | None, At()] = None
    """Each is a `Disk` or an image's reference. Those that are missing are attached. `Exactly`
    detaches the rest, which on a VM can need `allow_data_loss=True`. Another image for a VM's first
    disk needs a replacement.
    """
    nics: Annotated[_Nics | None, At()] = None
    """Each is a `Nic` or a network's reference. Those that are missing are attached."""
    vm_group: Annotated[Removable[VmGroupReference] | None, At()] = None
    """The VM group to be in, which needs `role`."""
    role: Annotated[ListedName | None, At()] = None
    """Its role in `vm_group`."""

    @model_validator(mode="after")
    def _check_machine(self) -> Self:
        if (self.vm_group is None or self.vm_group is REMOVE) != (self.role is None):
            raise ValueError("vm_group= and role= go together")
        for field in ("vcpu", "memory_mb"):
            if (getattr(self, field) or 0) > (getattr(self, f"max_{field}") or math.inf):
                raise ValueError(f"{field} is more than max_{field}")
        for name in entries_in(self.extra).keys() & self._open_sections:
            if not is_section(more := entries_in(self.extra)[name]):
                raise ValueError(f"extra: give {name} as a mapping")
            if both := entries_in(more).keys() & entries_in(getattr(self, name.lower())).keys():
                raise ValueError(f"{min(both)} is in both {name.lower()} and extra")
            _CHECKS[name](more)
        return self

    def _section(self, name: str) -> Wanted:
        """Its `context`, `os` or `graphics`, with the keys that `extra` adds."""
        own: Wanted = getattr(self, name.lower())
        if (more := entries_in(self.extra).get(name)) is None:
            return own
        exactly = isinstance(own, Exactly) or isinstance(more, Exactly)
        return like({**entries_in(own), **entries_in(_CHECKS[name](more))}, exactly)

    @property
    def _disks(self) -> tuple[Sequence[Disk], bool]:
        """And whether they are to be the only ones."""
        return cast("tuple[Sequence[Disk], bool]", unwrap(self.disks or ()))

    @property
    def _nics(self) -> tuple[Sequence[Nic], bool]:
        return cast("tuple[Sequence[Nic], bool]", unwrap(self.nics or ()))

    def _encoded_secrets(self) -> Iterable[str]:
        return to_mask(encode(self._section("CONTEXT")))

    @classmethod
    def _extra_in(cls, state: Document) -> Template:
        extra = super()._extra_in(state)
        for name, known in _KEYS.items():
            section = state.vector(f"TEMPLATE/{name}")
            if others := {key: v for key, v in section.items() if v and key not in known}:
                extra[name] = [others]
        return extra

    @classmethod
    def _details(cls, state: Document) -> dict[str, Any]:
        sections = {
            name.lower(): {
                key: value
                for key, value in state.vector(f"TEMPLATE/{name}").items()
                if value and key in known and key not in _MAY_HOLD_SECRETS
            }
            for name, known in _KEYS.items()
        }
        member = state.vector("TEMPLATE/VMGROUP")
        id = count_in(member.get("VMGROUP_ID", ""))
        group = member.get("VMGROUP_NAME") if id is None else id
        withheld = [
            f"{name.lower()}.{key}"
            for name in _KEYS
            for key in _MAY_HOLD_SECRETS
            if state.text(f"TEMPLATE/{name}/{key}")
        ]
        return {**sections, "vm_group": group, "role": member.get("ROLE"), "withheld": withheld}
