"""Replacing a VM so that its data disks always belong to a VM, where any rerun finds them.

The old VM is shut down and *retired*: one write renames it, to a name that follows from its mark.
The new one is cloned and given the disks. Only then is the old one destroyed, and the new one
powered on. A VM with nothing to pass on is simply deleted first.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Options, Step
from cloudsync.adapter.errors import OperationFailed, in_use
from cloudsync.adapter.specs import Change, parse_record
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.vm.boot import KEYS_LOST
from cloudsync.vsphere.kinds.vm.disks import lost_at_power_off
from cloudsync.vsphere.kinds.vm.files import Ownership, is_linked, own_files
from cloudsync.vsphere.kinds.vm.handle import Edit
from cloudsync.vsphere.kinds.vm.legacy import Legacy
from cloudsync.vsphere.kinds.vm.plan import VmPlanner
from cloudsync.vsphere.kinds.vm.recording import marking
from cloudsync.vsphere.kinds.vm.removal import VmRemover
from cloudsync.vsphere.kinds.vm.snapshot_tree import name_of
from cloudsync.vsphere.kinds.vm.state import (
    DEVICES,
    REPLACES,
    RESTARTING,
    RETIRED,
    VmState,
    mark,
    tpm_in,
)
from cloudsync.vsphere.wire import obstacles
from cloudsync.vsphere.wire.names import escape


def retired_name(name: str, home: str) -> str:
    """A stored format."""
    return f"{name[:50]} (retired {home.partition(':')[2][:12]})"


class VmReplacer(VmPlanner, VmRemover):
    _remover: VmRemover | None = None
    """Its predecessor's."""
    _is_alone = False

    async def _legacy(self, old: VmState, devices: Sequence[Any]) -> Legacy:
        return await Legacy.of(old, self._hardware.disks, self.options, devices)

    async def _losses(self, legacy: Legacy) -> list[Change]:
        """Raises if the old VM cannot go."""
        vm, losses = legacy.vm, legacy.losses
        if error := obstacles.obstacle(vm.own):
            raise error
        await self.disks_to_detach(vm)
        if names := listing([name_of(node) for node in await self.snapshots(vm)]):
            if legacy.kept:
                why = f"its data disks cannot leave it while it has the snapshots {names}"
                raise in_use(OperationFailed(f"{why}. Delete those first"))
            losses.append(Change("snapshots", names, None, needs="data loss"))
        if legacy.kept and tpm_in(
            vm.own.get(DEVICES)
        ):  # Its data disks may be encrypted with them.
            losses.append(KEYS_LOST)
        fleeting = lost_at_power_off(vm.own.get(DEVICES)) if vm.power != "off" else ()
        return [*losses, *(c for c in fleeting if c.field.removeprefix("disks.") in legacy.kept)]

    def _must_retire(self, legacy: Legacy) -> bool:
        """Its record, too, may be all that says which groups and rules are the stack's."""
        record = parse_record(legacy.vm.notes.record)
        return bool(legacy.kept or (record and record.guests and not legacy.vm.is_template))

    async def _retirement_step(self, legacy: Legacy) -> Step:
        vm = legacy.vm
        if vm.power == "on" and not vm.is_marked(RESTARTING):
            # If we crash and the edit is then taken back, this has a rerun power it on again.
            return self.reconfigure(vm, "mark it as restarting", {RESTARTING: vm.mark})
        if not self._must_retire(legacy):
            return await self.removal_step(vm)
        if vm.power != "off":
            return self._shutdown.step(vm, [Change("power", vm.power, "off")])
        home = vm.notes.place
        extra = marking(vm, vm.notes.owner or home) | {RETIRED: ",".join([home, *legacy.lost])}
        name = escape(retired_name(vm.name, home))
        edit = Edit(running=False)
        for target, disk in vm.disks.items():
            # These go in any case, and would keep its golden VM from being replaced before it.
            is_doomed = target in legacy.lost or Ownership(vm).is_from_template(target, disk)
            if is_doomed and is_linked(disk) and len(own_files(disk)) == 1:
                edit.device("remove", disk, fileOperation="destroy")
        return self.reconfigure(vm, "retire it", extra, name=name, deviceChange=edit.devices)

    async def _find_retired(self) -> VmState | None:
        """The one that last had the spec's folder and name."""
        if not (self.parent and (name := self.spec.name)):
            return None
        home = mark(self.parent._moId, name)
        ref = await self.session.inventory.child(self.op, self.parent, retired_name(name, home))
        return await self._read_retired(ref._moId, home) if ref else None

    async def _predecessor(self, vm: VmState) -> VmState | None:
        if self._is_alone or not (id := vm.notes.get(REPLACES)):
            return None
        old = await self._read_retired(id, None)
        self._is_alone = old is None
        return old

    async def _read_retired(self, id: str, home: str | None) -> VmState | None:
        if not (self._remover and self._remover.spec.id == id):
            self._remover = VmRemover(self.spec._with_id(id), self.session, self.op, Options())
        old = await self._remover.read()
        old = old and await self._remover.settled(old)
        if old and (error := obstacles.out_of_touch(old.own)):
            raise error
        return old if old and old.notes.is_retired and home in (None, old.mark) else None

    async def _succession_step(self, vm: VmState, *, inherits: bool = True) -> Step | None:
        """The next towards being rid of its predecessor. Its changes are the data that is lost."""
        if not (old := await self._predecessor(vm)):
            return None
        assert self._remover
        if old.power != "off":  # Someone has started it.
            step = self._remover._shutdown.step(old, [])
            return replace(step, name=f"{step.name} its predecessor")
        devices = vm.own.get(DEVICES) or ()
        legacy = await self._legacy(old, devices) if inherits else Legacy.shared(old, devices)
        if legacy.kept:
            own = {at: d for at, d in legacy.kept.items() if Ownership(old).is_own(at, d)}
            extra, edit = Ownership(vm).taking_over(own), legacy.attaching(devices)
            step = self.reconfigure(vm, "attach its data disks", extra, deviceChange=edit.devices)
        elif legacy.passed_on:
            detach = [
                vim.vm.device.VirtualDeviceSpec(operation="remove", device=disk)
                for disk in legacy.passed_on
            ]
            step = self.reconfigure(old, "release its data disks", {}, deviceChange=detach)
        else:
            step = await self._remover.removal_step(old)
            step = replace(step, name=f"{step.name} (its predecessor)")
        return replace(step, changes=legacy.losses)
