"""A VM's entries: the keys, devices, tags and memberships that a stack can declare and drop."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.errors import InvalidSpec, NotFound, OperationFailed
from cloudsync.adapter.specs import REMOVE, Entry, Holdings, declared_keys, parse_record, unwrap
from cloudsync.vsphere.kinds.base import resolve
from cloudsync.vsphere.kinds.cluster.config import ClusterEditor
from cloudsync.vsphere.kinds.cluster.groups import group_name
from cloudsync.vsphere.kinds.cluster.module import modules_in
from cloudsync.vsphere.kinds.vm import custom_attributes, policies, vapp
from cloudsync.vsphere.kinds.vm.addresses import VIRTUAL_SLOTS, cards_by_slot
from cloudsync.vsphere.kinds.vm.device_results import network_name
from cloudsync.vsphere.kinds.vm.files import Ownership
from cloudsync.vsphere.kinds.vm.recording import VmRecorder
from cloudsync.vsphere.kinds.vm.state import (
    BRIEF,
    DEVICES,
    OWN_NICS,
    VAPP,
    VmState,
    by_target,
    controllers_by_bus,
)
from cloudsync.vsphere.wire.codec import Ref


class VmEntries(VmRecorder):
    _pool: Ref | None = None

    async def holdings(self, state: VmState | None) -> Holdings | None:
        if self.shape is BRIEF:
            return None
        self._settle_near(state.parent or state.own.get("runtime.host") if state else self.parent)
        try:
            declared = await self._declared(state)
        except (NotFound, InvalidSpec):  # The plan says what is wrong.
            return None
        if state is None:
            return Holdings(declared)
        held, is_ours = _in_its_config(state), self.bears_our_mark(state)
        record = parse_record(state.notes.record) if is_ours else None
        known = {each.token for each in (*declared, *held)}
        # The others take requests, and matter only if the record may name one.
        if record is None or record.entries is None or record.entries - known:
            held += await self._memberships(state)
        if record and record.entries and (unknown := record.entries - known):
            held += await self._held_elsewhere(state, unknown)
        notable = _added_nics(state) if is_ours or self.spec.nics is not None else {}
        return Holdings(declared, held, notable)

    async def _declared(self, vm: VmState | None) -> list[Entry]:
        spec, nics = self.spec, self._hardware.nics
        devices = vm.own.get(DEVICES) if vm else ()
        if not vm and spec.template and any(nic.slot is None for nic in nics.wanted):
            devices = await self._first_devices()
        slots = await nics.by_slot(cards_by_slot(devices), vm.networks if vm else {})
        drives = self._hardware.cdroms.by_target(devices or (), self._hardware.disk_targets)
        if not vm:  # Which the others are shows once it is there. A wrong guess would be removed.
            slots = {at: nic for at, nic in slots.items() if spec.template or nic.slot is not None}
            drives = {target: drive for target, drive in drives.items() if drive.target}
        controllers: Any = unwrap(spec.scsi_controllers or ())[0]
        if spec.pool and not self._pool:
            pool = vim.ResourcePool, "resource pool", spec.pool, self._near
            self._pool = await resolve(self.session, self.op, *pool)
        group = spec.vm_group or (spec.failure_domain and spec.failure_domain.vm_group)
        module = getattr(spec.cluster_module, "id", spec.cluster_module)
        return [
            *_entries("extra_config", map(str.lower, declared_keys(spec.extra_config))),
            *_entries("disks", self._hardware.disk_targets),
            *_entries("nics", slots),
            *_entries("cdroms", drives),
            *_entries("scsi_controllers", (each.bus for each in controllers)),
            *_entries(vapp.FIELD, declared_keys(spec.vapp_properties)),
            *_entries(custom_attributes.FIELD, declared_keys(spec.custom_attributes)),
            *(policies.entry(at) for at, it in policies.given_in(spec).items() if it is not REMOVE),
            *_entries("pool", [self._pool._moId] if self._pool else ()),
            *_entries("tags", await self._tags.resolve(vm and vm.ref)),
            *_entries("vm_group", filter(None, [group_name(group)])),
            *_entries("cluster_module", [module] if isinstance(module, str) else ()),
        ]

    @abstractmethod
    async def _first_devices(self) -> Sequence[Any]:
        """Those that a new VM would start with."""

    async def _held_elsewhere(self, vm: VmState, tokens: Collection[str]) -> list[Entry]:
        """Those of the record's entries that are policies or custom attributes."""
        places = [at for at in ("", *vm.disks) if policies.entry(at).token in tokens]
        names = await custom_attributes.read(self.session, self.op, vm.own)
        return [
            *(policies.entry(at) for at, id in (await self._policies_of(vm, places)).items() if id),
            *_entries(custom_attributes.FIELD, names),
        ]

    async def _memberships(self, vm: VmState) -> list[Entry]:
        session, op, held = self.session, self.op, list[Entry]()
        if (await session.wire.content(op)).about.apiType == "HostAgent":
            return held
        # A role need not allow any of this, and then the stack cannot have declared it.
        with suppress(OperationFailed, NotFound):
            held += _entries("tags", await session.tagging.attached(op, vm.ref))
        if isinstance(vm.cluster, vim.ClusterComputeResource):
            with suppress(OperationFailed, NotFound):
                cluster = await ClusterEditor(session, op, vm.cluster).read()
                held += _entries("vm_group", cluster.groups_of(vm.ref))
            with suppress(OperationFailed, NotFound):
                modules = await modules_in(session, op, vm.cluster)
                held += _entries(
                    "cluster_module", (m.id for m in modules if vm.ref._moId in m.members)
                )
        return held


def _in_its_config(vm: VmState) -> list[Entry]:
    """A spec only sizes a disk that came with the template, which stays when that is left out."""
    ownership, pool = Ownership(vm), vm.own.get("resourcePool")
    keys = (key.lower() for key in vm.extra if not key.startswith("cloudsync."))
    added = (at for at, disk in vm.disks.items() if not ownership.is_from_template(at, disk))
    buses = controllers_by_bus(devices := vm.own.get(DEVICES))
    slots = (slot for slot in cards_by_slot(devices) if slot in VIRTUAL_SLOTS)
    return [
        *_entries("extra_config", keys),
        *_entries("disks", added),
        *_entries("nics", slots),
        *_entries("cdroms", by_target(devices, vim.vm.device.VirtualCdrom)),
        *_entries("scsi_controllers", (bus[-1] for bus in buses if bus.startswith("scsi"))),
        *_entries(vapp.FIELD, vapp.keys_set_in(vm.own.get(VAPP))),
        *_entries("pool", [pool._moId] if pool else ()),
    ]


def _added_nics(vm: VmState) -> dict[Entry, str]:
    cloned = str(vm.extra.get(OWN_NICS, 0)).split(",")
    return {
        Entry("nics", str(slot)): f"NIC {slot} on {network_name(card, vm.networks)}"
        for slot, card in cards_by_slot(vm.own.get(DEVICES)).items()
        if str(slot) not in cloned
    }


def _entries(field: str, keys: Iterable[object]) -> list[Entry]:
    return [Entry(field, str(key)) for key in keys]
