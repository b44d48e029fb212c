"""Virtual machines.

oned has no idempotency key, allows equal VM names, and may act on a request long after its
connection dropped. So a VM is allocated on hold with our mark, looked for, and only then released.
If a resend or a race made twins, one is kept, and the others are removed without ever booting.
"""

import math
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, Strict

from cloudsync.core.errors import InvalidSpec, OperationFailed
from cloudsync.core.fields import Children, Count, Entries, distinct
from cloudsync.core.marks import bears, mark_for
from cloudsync.core.merging import unwrap
from cloudsync.core.operation import Operation
from cloudsync.core.progress import now
from cloudsync.core.resource import Options, Step, needs_replacement, not_ours
from cloudsync.core.results import Change
from cloudsync.opennebula import templates
from cloudsync.opennebula.context import ContextValue
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import GROUP, VM
from cloudsync.opennebula.resources import vm_settings
from cloudsync.opennebula.resources.resource import READ_LAG, OpenNebulaResource
from cloudsync.opennebula.resources.spec import (
    IdOrName,
    OpenNebulaResult,
    OpenNebulaSpec,
    Stored,
    keys,
    refers_to,
)
from cloudsync.opennebula.resources.vm_devices import Device, Disk, Nic, check_devices
from cloudsync.opennebula.resources.vm_settings import GRAPHICS_KEYS, MARK, OS_KEYS
from cloudsync.opennebula.session import OpenNebulaSession, ambiguous
from cloudsync.opennebula.states import Phase, describe, status

_CAPACITY = {"cpu": "CPU", "vcpu": "VCPU", "memory_mb": "MEMORY"}
_NOT_ATTRIBUTES = (*_CAPACITY.values(), "NAME", "CONTEXT", "OS", "GRAPHICS", "DISK", "NIC", MARK)
_FAILED_STARTS = ("PROLOG_FAILURE", "BOOT_FAILURE")
_ON_HOLD, _SAME_OWNER, _RETRY = True, -1, 2


class VirtualMachineResult(OpenNebulaResult):
    host: str | None
    """Where it runs, or last ran."""
    address: str | None
    """The first NIC's leased address."""
    addresses: tuple[str, ...]


class VirtualMachine(OpenNebulaSpec):
    """A virtual machine. Creating one needs `memory_mb`, and `cpu` or `vcpu`.

    With a spec that could create it, `ensure` returns once a new VM runs. Any other spec never
    starts the VM or waits for it to boot.
    """

    _kind = "VM"
    _result = VirtualMachineResult

    cpu: Annotated[float, Strict(), Field(ge=0.01, allow_inf_nan=False)] | None = None
    """Immutable. Its share of the host's CPUs; `vcpu` by default."""
    vcpu: Count | None = None
    """Immutable."""
    memory_mb: Count | None = None
    """Immutable."""
    group: IdOrName | None = None
    context: Annotated[Entries[ContextValue], keys(reserved=["DISK_ID"])] | None = None
    """`PASSWORD` is written only if it is absent, because oned stores it encrypted."""
    attributes: Annotated[Entries[Stored], keys(reserved=_NOT_ATTRIBUTES)] | None = None
    """The user template."""
    os: Annotated[Entries[Stored], keys(allowed=OS_KEYS)] | None = None
    """Such as `{"arch": "x86_64", "boot": "disk0"}`. A change applies from the next boot."""
    graphics: Annotated[Entries[Stored], keys(allowed=GRAPHICS_KEYS)] | None = None
    """Such as `{"type": "vnc", "listen": "0.0.0.0"}`. A change applies from the next boot."""
    disks: Annotated[Children[Disk], distinct(lambda disk: disk.target)] | None = None
    """Immutable."""
    nics: Children[Nic] | None = None
    """Immutable."""

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Vm":
        return _Vm(self, session, op, options)

    @property
    def _could_create(self) -> bool:
        return self.memory_mb is not None and (self.cpu or self.vcpu) is not None

    def _sections(self) -> dict[str, vm_settings.Wanted]:
        return {"CONTEXT": self.context, "OS": self.os, "GRAPHICS": self.graphics}


class _Vm(OpenNebulaResource[VirtualMachine, VirtualMachineResult]):
    kind = VM
    _twin: Document | None = None
    _started = False
    _error_before: str | None = None

    async def choose(self, namesakes: list[Document]) -> Document | None:
        held = sorted(filter(_is_unreleased, namesakes), key=lambda vm: vm.id)
        others = [vm for vm in namesakes if vm not in held]
        if len(others) > 1 or (held and others and not _is_ours(others[0])):
            raise ambiguous(VM, namesakes)
        kept, self._twin, *_ = [*others, *held, None, None]
        # While it is on hold a twin may yet appear, so keep looking by name.
        self.id = kept.id if kept and others and not held else None
        return kept

    async def create(self) -> Step:
        spec = self.spec
        if not spec._could_create:
            raise InvalidSpec(
                "it does not exist, and creating it needs memory_mb=, and cpu= or vcpu="
            )
        if spec.group is not None:
            await self.resolve(GROUP, spec.group)
        capacity = {"cpu": spec.cpu or spec.vcpu, "vcpu": spec.vcpu, "memory_mb": spec.memory_mb}
        changes = [Change(field, None, value) for field, value in capacity.items() if value]
        attributes, more = vm_settings.initial("attributes", spec.attributes)
        attributes |= {_CAPACITY[change.field]: str(change.after) for change in changes}
        owner = await self.session.user_id(self.op)
        attributes |= {"NAME": str(spec.name), MARK: _mark(owner, str(spec.name))}
        template: templates.Template = {key: [value] for key, value in attributes.items()}
        changes += more
        for section, wanted in spec._sections().items():
            vector, more = vm_settings.initial(section.lower(), wanted)
            vm_settings.check_section(section, vector, vector, has_nics=bool(spec.nics))
            template[section] = [vector]
            changes += more
        devices: list[Device] = [*unwrap(spec.disks or ())[0], *unwrap(spec.nics or ())[0]]
        for device in devices:
            source = await self.resolve(device._source[1], device._reference())
            template.setdefault(device._section, []).append(device._vector(source))
        once = {"creates": True, "look_for": 5, "attempts": 1}
        text = templates.write(template)
        return self.step("create on hold", "allocate", text, _ON_HOLD, changes=changes, **once)

    async def update(self, state: Document) -> Step | None:
        """Everything is checked before the first write, so that a bad spec changes nothing."""
        self._check(state)
        steps = [
            self._terminate(self._twin) if self._twin else None,
            await self._change_group(state),
            self._edit(state, "update", vm_settings.edit_attributes(state, self.spec.attributes)),
            self._reconfigure(state),
            self._start(state),
        ]
        return next(filter(None, steps), None)

    async def next_removal(self, state: Document) -> Step:
        self._check_ours(state)
        return self._terminate(self._twin or state)

    async def after(self, verb: str, id: int) -> None:
        # A new VM's work is the scheduler's and the host's, and needs no lock.
        if verb == "updateconf":
            await super().after(verb, id)

    async def ready(self, state: Document) -> Document:
        def judge(vm: Document | None) -> str | None:
            if vm is None:
                return "not visible"
            phase = status(vm).phase
            if phase in (Phase.FAILED, Phase.GONE):
                raise self.failed(vm)
            booting = phase is not Phase.STABLE or _is_unreleased(vm)
            return describe(vm) if booting or status(vm).name == "UNKNOWN" else None

        if not self.spec._could_create or judge(state) is None:
            return state
        return await self.session.watcher.until(self.op, VM, state, judge, goal="to run") or state

    def describe(self, state: Document, /, **basics: Any) -> VirtualMachineResult:
        leased = (
            nic.text(key)
            for nic in state.all("TEMPLATE/NIC")
            for key in ("IP", "IP6", "IP6_GLOBAL", "IP6_ULA")
        )
        addresses = tuple(filter(None, leased))
        return VirtualMachineResult(
            **basics,
            host=state.text("HISTORY_RECORDS/HISTORY[last()]/HOSTNAME") or None,
            address=next(iter(addresses), None),
            addresses=addresses,
        )

    def _check_ours(self, vm: Document) -> None:
        names_a_source = self.spec.name and unwrap(self.spec.disks or ())[0]
        if names_a_source and not (_is_ours(vm) or self.options.adopt):
            raise not_ours(f"VM {vm.id}")

    def _check(self, vm: Document) -> None:
        spec = self.spec
        self._check_ours(vm)
        for field, key in _CAPACITY.items():
            have, want = float(vm.text(f"TEMPLATE/{key}") or 1), getattr(spec, field)
            if want is not None and not math.isclose(have, want, abs_tol=0.005):
                raise needs_replacement(Change(field, have if field == "cpu" else int(have), want))
        check_devices(vm, "disks", Disk, spec.disks)
        check_devices(vm, "nics", Nic, spec.nics)

    async def _change_group(self, vm: Document) -> Step | None:
        if self.spec.group is None or refers_to(self.spec.group, vm.text("GID"), vm.text("GNAME")):
            return None
        group = await self.resolve(GROUP, self.spec.group)
        changes = [Change("group", vm.text("GNAME"), group.name)]
        return self.step("change group", "chown", vm.id, _SAME_OWNER, group.id, changes=changes)

    def _reconfigure(self, vm: Document) -> Step | None:
        # If the host fails to apply a context, the VM is RUNNING again with the new values in the
        # database all the same. A new ERROR is the only sign.
        error = vm.text("USER_TEMPLATE/ERROR")
        if self._error_before is not None and error not in ("", self._error_before):
            raise OperationFailed(
                f"the change is stored, so a rerun will write nothing, "
                f"but the host did not apply it: {error}"
            )
        edit = vm_settings.edit_configuration(vm, self.spec._sections())
        if edit and status(vm).name in ("STOPPED", "SUSPENDED", "UNKNOWN"):
            raise OperationFailed(f"{edit.changes[0].field} cannot change in state {describe(vm)}")
        if edit and status(vm).name == "RUNNING":
            self._error_before = error
        return self._edit(vm, "updateconf", edit)

    def _edit(self, vm: Document, verb: str, edit: vm_settings.Edit | None) -> Step | None:
        if edit is None:
            return None
        return self.step(verb, verb, vm.id, edit.text, edit.mode, changes=edit.changes)

    def _start(self, vm: Document) -> Step | None:
        if not self.spec._could_create:
            return None
        changes = [Change("state", status(vm).name, "RUNNING")]
        if _is_unreleased(vm):
            self._started = True
            return self.step("release from hold", "action", "release", vm.id, changes=changes)
        # Retrying a failed termination or migration would finish that, which nobody asked for.
        if status(vm).name in _FAILED_STARTS and not self._started:
            self._started = True
            return self._awaited(vm, self.step("retry", "recover", vm.id, _RETRY, changes=changes))
        return None

    def _terminate(self, vm: Document) -> Step:
        name = f"remove the held twin {vm.id}" if vm is self._twin else "terminate"
        return self._awaited(vm, self.step(name, "action", "terminate-hard", vm.id))

    def _awaited(self, vm: Document, step: Step) -> Step:
        """oned only queues an action, so the next read can still show the state before it."""

        async def send() -> None:
            await step.send()
            give_up_at, moved = now() + READ_LAG, False

            def judge(seen: Document | None) -> str | None:
                nonlocal moved
                seen = seen or vm
                moved = moved or status(seen) != status(vm)
                if moved and status(seen).phase is Phase.FAILED:
                    raise self.failed(seen)
                queued = not moved and now() < give_up_at
                return describe(seen) if queued or status(seen).phase is Phase.BUSY else None

            await self.session.watcher.until(self.op, VM, vm, judge, goal=f"after '{step.name}'")

        return replace(step, send=send)


def _mark(owner: int, name: str) -> str:
    return mark_for("opennebula", "vm", str(owner), name)


def _is_ours(vm: Document) -> bool:
    return bears(vm.text(f"USER_TEMPLATE/{MARK}"), _mark(vm.number("UID"), vm.name))


def _is_unreleased(vm: Document) -> bool:
    """Whether it is one of ours that is still on hold from its creation."""
    never_placed = not vm.all("HISTORY_RECORDS/HISTORY")
    return status(vm).name == "HOLD" and never_placed and _is_ours(vm)
