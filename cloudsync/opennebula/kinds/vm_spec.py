"""A VM's spec and result."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import AnyCase
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.describing import described, shown
from cloudsync.opennebula.kinds.devices import AttachedDisk, AttachedNic
from cloudsync.opennebula.kinds.machine import Machine, number_in
from cloudsync.opennebula.kinds.pairing import groups_on
from cloudsync.opennebula.kinds.spec import BY_ID_OR_NAME, IdOrName, OwnedResult
from cloudsync.opennebula.kinds.template import TemplateReference
from cloudsync.opennebula.object_types import VM
from cloudsync.opennebula.session import OpenNebulaSession

if TYPE_CHECKING:
    from cloudsync.opennebula.kinds.vm import Vm

Power = Literal["on", "off", "undeployed"]


class VirtualMachineResult(OwnedResult):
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
    """Its NICs, without aliases."""
    context: Mapping[str, str] = Field(repr=False)
    """As it is stored. Values under keys that name a secret are masked."""


class VirtualMachine(Machine):
    """A virtual machine. Creating one needs `template`, or `memory_mb` with `cpu` or `vcpu`.

    With a spec that could create it, `ensure` returns once a new VM runs. Any other spec starts
    the VM, or waits for it to boot, only if it has `power="on"`.
    """

    _noun = "VM"
    _api = VM
    _result = VirtualMachineResult

    template: TemplateReference | None = None
    """Create-only. The other fields merge with what it says."""
    host: IdOrName | None = None
    """Create-only, for administrators. Deploy it there, in place of asking the scheduler."""
    power: AnyCase[Power] | None = None
    """A new VM is started by default. One that is created off stays on hold, on no host."""

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "Vm":
        from cloudsync.opennebula.kinds.vm import Vm

        return Vm(self, session, op, options)

    @property
    def _could_create(self) -> bool:
        return self.template is not None or bool(self.memory_mb and (self.cpu or self.vcpu))

    @classmethod
    def _describe(cls, state: Document) -> VirtualMachineResult:
        nics = state.vectors("TEMPLATE/NIC")
        others = state.vectors("TEMPLATE/NIC_ALIAS") + state.vectors("TEMPLATE/PCI")
        addresses = list(dict.fromkeys(each for nic in nics + others for each in _leased(nic)))
        return described(
            VirtualMachineResult,
            VM,
            state,
            host=state.text("HISTORY_RECORDS/HISTORY[last()]/HOSTNAME") or None,
            address=next(iter(addresses), None),
            addresses=addresses,
            cpu=number_in(state.text("TEMPLATE/CPU")) or 0,
            vcpu=state.number("TEMPLATE/VCPU") or 1,
            memory_mb=state.number("TEMPLATE/MEMORY"),
            disks=[
                AttachedDisk(
                    id=disk.number("DISK_ID"),
                    target=disk.text("TARGET"),
                    image=disk.number("IMAGE_ID") if disk.text("IMAGE_ID") else None,
                    size_mb=int(number_in(disk.text("SIZE")) or 0),
                )
                for disk in state.all("TEMPLATE/DISK")
            ],
            nics=[
                AttachedNic(
                    id=int(nic["NIC_ID"]),
                    network=int(nic["NETWORK_ID"]) if nic.get("NETWORK_ID") else None,
                    mac=nic.get("MAC", ""),
                    address=next(iter(_leased(nic)), None),
                    security_groups=tuple(sorted(groups_on(nic))),
                )
                for nic in nics
            ],
            context=shown(state, "TEMPLATE/CONTEXT"),
        )


def _leased(nic: Mapping[str, str]) -> list[str]:
    return [nic[key] for key in ("IP", "IP6", "IP6_GLOBAL", "IP6_ULA") if nic.get(key)]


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
