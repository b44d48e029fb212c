"""A virtual machine's spec and result."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.errors import (
    InvalidSpec,
)
from cloudsync.adapter.specs import AnyCase, At, Count, Removable, Unsayable
from cloudsync.opennebula.kinds.compute import aliases, vm_extra
from cloudsync.opennebula.kinds.compute.attached import AttachedDisk, AttachedNic
from cloudsync.opennebula.kinds.compute.devices import Disk, Nic, mode_of
from cloudsync.opennebula.kinds.compute.machine import Machine, MachineResult, size_at
from cloudsync.opennebula.kinds.compute.pairing import groups_on
from cloudsync.opennebula.kinds.compute.template import TemplateReference
from cloudsync.opennebula.kinds.compute.vm_group import VmGroupReference
from cloudsync.opennebula.kinds.compute.vm_power import READY, Power, is_ready
from cloudsync.opennebula.kinds.compute.vm_resource import Vm
from cloudsync.opennebula.kinds.fields import (
    BY_ID_OR_NAME,
    ListedName,
    count_in,
    number_in,
)
from cloudsync.opennebula.kinds.infrastructure.host import HostReference
from cloudsync.opennebula.kinds.listing import Filters
from cloudsync.opennebula.kinds.networking.addresses import leased_by
from cloudsync.opennebula.kinds.networking.drivers import groups_in_force
from cloudsync.opennebula.kinds.templated import shown
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire.context import chosen_in
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import HOST, VM
from cloudsync.opennebula.wire.states import LAST_RECORD, host_of, status
from cloudsync.opennebula.wire.templates import Template, Vector

_POWER = {"RUNNING": "on", "POWEROFF": "off", "HOLD": "off", "UNDEPLOYED": "undeployed"}
# Its host may not suit the new role, and it would then be left in neither.
_ONLY_JOINS_OR_LEAVES = At(immutable=lambda old, new: old is not None and new is not None)


class VirtualMachineResult(MachineResult):
    """A VM as it was last seen."""

    host: str | None
    """Where it runs, or last ran."""
    address: str | None
    """The first NIC's leased address."""
    addresses: tuple[str, ...]
    """Each leased address once: the NICs' in order, then aliases' and PCI NICs'."""
    cpu: float
    """Its share of the host's CPUs."""
    vcpu: int
    """How many CPUs the guest sees."""
    memory_mb: int
    """Its memory in MiB."""
    disks: tuple[AttachedDisk, ...]
    """Its disks, without the context's."""
    nics: tuple[AttachedNic, ...]
    """Its NICs, each with its aliases."""
    context: Mapping[str, str] = Field(repr=False)
    """As it is stored. Values under keys that name a secret are masked."""
    power: Power | None = None
    """`None` in a state that no spec asks for, such as `BOOT`. A VM on hold is `"off"`."""
    template: int | None = None
    """The id of the template that it came from, if any. Its `disks` have their images'."""
    ready: bool = False
    """Whether it runs, and its guest has reported through OneGate that it is ready."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        chosen: dict[str, Any] = {
            "os": {**self.os, "UUID": None},
            "graphics": {**self.graphics, "PORT": None},
        }
        if "PCI" in self.extra:
            chosen["extra"] = {**self.extra, "PCI": Unsayable("it has its host's addresses")}
        values = super()._for_spec(values | chosen)
        return values | {
            "attributes": {k: v for k, v in values["attributes"].items() if k != READY},
            "host": None,  # The scheduler chooses it.
            "context": chosen_in(self.context),
            "disks": [each._as_spec() | {"extra": each.extra or None} for each in self.disks],
            "nics": list(map(_as_given, self.nics)),
        }

    if TYPE_CHECKING:

        def to_spec(self) -> "VirtualMachine": ...


class _Filters(Filters):
    host: HostReference | None = None

    async def check(self, session: OpenNebulaSession, op: Operation) -> None:
        # One who may see no host still sees where their VMs are.
        if isinstance(self.host, str) and await session.every(op, HOST):
            await session.find(op, HOST, self.host)

    def keeps(self, member: Document) -> bool:
        if self.host is None:
            return True
        id = host_of(member)
        return id is not None and self.host in (id, member.text(f"{LAST_RECORD}/HOSTNAME"))


class VirtualMachine(Machine):
    """A virtual machine. Creating one needs `template`, or `memory_mb` with `cpu` or `vcpu`.

    With a spec that could create it, `ensure` returns once a new VM runs. Any other spec starts
    the VM, or waits for it to boot, only if it has `power="on"`.

    **Starting.** Without `power`, only a spec that could create the VM releases it or retries a
    failed boot, which it does once. The wait for it to run fails on a failure state, naming any
    image that failed to copy. It also fails after five minutes of `UNKNOWN`, and after one minute
    back on hold or out of your sight.

    **Disks** are matched by target, or else by image. A template's disk with no target has the one
    that oned would give it. From 7.2 that can depend on the zone's default machine type, which no
    call shows. A new VM whose target could mean different disks is therefore refused until `os`
    names the `machine`.

    **NICs** are matched by network, and then by address, model and groups. Where that leaves a
    choice of which to change or remove, the call refuses. An image or network that was renamed
    after it was attached matches under either name.

    **Failures.** An attach, resize or shutdown that the driver undoes raises `OperationFailed`,
    although the VM is `RUNNING` again. A context that the host fails to apply stays in the database
    all the same. If the driver left a message, `ensure` raises, and the next one that has a
    `context` sends it again. If it left none, the API shows no difference from success. The same
    holds for `revert`.

    **Extra.** `CPU_MODEL`, `FEATURES`, `INPUT`, `VIDEO` and `RAW` change from the next boot. What
    only a create takes, such as `TOPOLOGY`, `PCI` or `TPM`, is immutable.

    **Replacement.** Before the delete, cloudsync checks the template, each image's state and users,
    each network's state and leases, the security groups, the VM group, the room on a `host`, and
    your own CPU and memory quota. Persistent images that the spec does not list are first noted in
    a VM that stays on hold, named `cloudsync-v1-…-disks`. The create, in this run or a later one,
    attaches them and removes that VM.

    A new VM for another `owner` cannot have `$USER[...]` in its context, since oned would expand
    that to your own values.
    """

    _noun = "VM"
    _api = VM
    _result = VirtualMachineResult
    _filters = _Filters
    _layer = 4
    _cascades = True
    _filled_in = (READY,)
    _moved = vm_extra.MOVED

    max_vcpu: Annotated[Count | None, size_at("VCPU_MAX", immutable=True)] = None
    """How far it can grow while it runs."""
    max_memory_mb: Annotated[Count | None, size_at("MEMORY_MAX", immutable=True)] = None
    """How far it can grow while it runs."""
    vm_group: Annotated[Removable[VmGroupReference] | None, _ONLY_JOINS_OR_LEAVES] = None
    """The VM group to be in, which needs `role`. To move it, first leave with `REMOVE`."""
    role: Annotated[ListedName | None, _ONLY_JOINS_OR_LEAVES] = None
    """Its role in `vm_group`."""
    template: Annotated[TemplateReference | None, At(create_only=True)] = None
    """What to make it from. The other fields merge with what it says."""
    host: Annotated[HostReference | None, At(per_call=True)] = None
    """For administrators. Deploy it there, in place of asking the scheduler."""
    power: Annotated[AnyCase[Power] | None, At()] = None
    """A new VM is started by default. One that is created off stays on hold, on no host."""
    wait_for: Annotated[AnyCase[Literal["ready"]] | None, At(per_call=True)] = None
    """With `"ready"`, `ensure` returns once the guest of a running VM has reported that it is. Its
    context needs `TOKEN="YES"`, and as a rule `REPORT_READY="YES"`. The guest sets `READY=YES`
    through OneGate. oned never clears that, so cloudsync does before it boots or restarts a VM that
    has `REPORT_READY`.
    """

    @model_validator(mode="after")
    def _check_wait(self) -> Self:
        if self.wait_for and self.power not in (None, "on"):
            raise ValueError("wait_for= is for a VM that runs")
        return self

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> Vm:
        return Vm(self, session, op, options)

    @property
    def _could_create(self) -> bool:
        return self.template is not None or bool(self.memory_mb and (self.cpu or self.vcpu))

    @classmethod
    def _extra_in(cls, state: Document) -> Template:
        return super()._extra_in(state) | vm_extra.moved_in(state)

    @classmethod
    def _details(cls, state: Document) -> dict[str, Any]:
        nics = state.vectors("TEMPLATE/NIC")
        others = state.vectors("TEMPLATE/NIC_ALIAS") + state.vectors("TEMPLATE/PCI")
        addresses = list(dict.fromkeys(each for nic in nics + others for each in leased_by(nic)))
        return super()._details(state) | {
            "host": state.text(f"{LAST_RECORD}/HOSTNAME") or None,
            "address": next(iter(addresses), None),
            "addresses": addresses,
            "cpu": number_in(state.text("TEMPLATE/CPU")) or 0,
            "vcpu": state.number("TEMPLATE/VCPU") or 1,
            "memory_mb": state.number("TEMPLATE/MEMORY"),
            "disks": [
                AttachedDisk(
                    id=disk.number("DISK_ID"),
                    target=disk.text("TARGET"),
                    image=disk.number("IMAGE_ID") if disk.text("IMAGE_ID") else None,
                    size_mb=count_in(disk.text("SIZE")) or 0,
                    image_name=disk.text("IMAGE") or None,
                    persistent=disk.text("PERSISTENT") == "YES",
                    extra=Disk._given_in(disk.vector()),
                )
                for disk in state.all("TEMPLATE/DISK")
            ],
            "nics": [_attached(state, nic) for nic in nics],
            "context": shown(state, "TEMPLATE/CONTEXT"),
            "template": count_in(state.text("TEMPLATE/TEMPLATE_ID")),
            "ready": is_ready(state),
            "power": _POWER.get(status(state).name),
        }


def _as_given(nic: AttachedNic) -> dict[str, Any] | Unsayable:
    if mode_of(dict(nic.extra)):
        return {"model": nic.model, "extra": nic.extra}
    if nic.network is None:
        return Unsayable("it is on no network")
    groups = groups_in_force(nic.security_groups, nic.driver)
    given = [each._as_spec() | {"extra": each.extra or None} for each in (nic, *nic.aliases)]
    return given[0] | {"model": nic.model, "security_groups": groups, "aliases": given[1:] or None}


def _attached(vm: Document, nic: Vector) -> AttachedNic:
    return AttachedNic(
        id=int(nic["NIC_ID"]),
        network=int(nic["NETWORK_ID"]) if nic.get("NETWORK_ID") else None,
        mac=nic.get("MAC", ""),
        address=next(iter(leased_by(nic)), None),
        security_groups=tuple(sorted(groups_on(nic))),
        model=nic.get("MODEL") or None,
        driver=nic.get("VN_MAD") or None,
        network_name=nic.get("NETWORK") or None,
        aliases=tuple(_attached(vm, each) for each in aliases.attached_to(vm, nic)),
        extra=Nic._given_in(nic),
    )


VmReference = Annotated[VirtualMachine | VirtualMachineResult | int | str, BY_ID_OR_NAME]


def identity_of(vm: object, power: Power | None = None) -> VirtualMachine:
    """A spec for the VM that a reference means, which says nothing else but `power`."""
    if isinstance(vm, VirtualMachine) and vm.id is None:
        return VirtualMachine(name=vm.name, owner=vm.owner, power=power)
    if isinstance(vm, VirtualMachine | VirtualMachineResult):
        return VirtualMachine(id=vm.id, power=power)
    if isinstance(vm, str):
        return VirtualMachine(name=vm, power=power)
    if isinstance(vm, int):
        return VirtualMachine(id=vm, power=power)
    raise InvalidSpec(f"expected an OpenNebula VM's spec, result, id or name, got {type(vm)}")
