"""Snapshots of a VM."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple
from urllib.parse import quote, unquote

from pydantic import Field
from pyVmomi import vim

from cloudsync.adapter.engine import Bound, Lock, Operation, Options, Step
from cloudsync.adapter.errors import NotFound
from cloudsync.adapter.specs import (
    At,
    Change,
    Flag,
    Name,
    NameFilter,
    Page,
    Slot,
    parse_record,
    token_of,
    with_raw,
)
from cloudsync.vsphere.kinds import guests
from cloudsync.vsphere.kinds.base import (
    ID_PATTERN,
    EntityName,
    VSphereResource,
    VSphereResult,
    VSphereSpec,
    XmlText,
    as_read,
    resolve,
)
from cloudsync.vsphere.kinds.inventory.folder import Folder
from cloudsync.vsphere.kinds.vm.files import disks_in_snapshot, require_no_linked_clones
from cloudsync.vsphere.kinds.vm.handle import VmHandle
from cloudsync.vsphere.kinds.vm.snapshot_tree import (
    as_sent,
    description_of,
    every_snapshot,
    find_snapshot,
    name_of,
)
from cloudsync.vsphere.kinds.vm.spec import VM_LAYER, VirtualMachine, VmReference
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref


class SnapshotResult(VSphereResult):
    """Its `id` is the VM's and its own, as in `vm-42/snapshot-7`."""

    vm: str
    """The VM's id."""
    description: str
    """Empty if it has none."""
    taken_at: datetime
    """By vCenter's clock."""
    is_current: bool
    """Whether the VM's present state derives from it."""

    if TYPE_CHECKING:

        def to_spec(self) -> "Snapshot": ...


class _Filters(NameFilter):
    vm: VmReference


class Snapshot(VSphereSpec):
    """A snapshot. `ensure` takes one if the VM has none of this name.

    vCenter allows two snapshots of one name. So if a create's reply is lost and no snapshot shows
    within 15 s, `ensure` raises `OutcomeUnknown` and takes no second one. Deleting a snapshot keeps
    its children. Its name reads the same whether the server escapes it once or twice.
    """

    _noun = "snapshot"
    _result = SnapshotResult
    _identity = ("vm", "name")
    _filters = _Filters
    _parent = "vm"
    _layer = VM_LAYER + 1

    id: Annotated[Name, Field(pattern=f"{ID_PATTERN}/{ID_PATTERN[1:]}$")] | None = None
    """The VM's id and its own, as in `vm-42/snapshot-7`, in place of `vm` and `name`."""
    vm: VmReference | None = None
    """With `name`, its identity."""
    name: EntityName | None = None
    """At most 80 characters. If the VM has several of this name, give `id`."""
    description: Annotated[XmlText | None, At()] = None
    """Free text."""
    memory: Annotated[Flag | None, At(per_call=True)] = None
    """Keep a running VM's memory too, so that it runs on after a revert."""
    quiesce: Annotated[Flag | None, At(per_call=True)] = None
    """Have VMware Tools flush the guest's file systems first."""

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "SnapshotOfVm":
        return SnapshotOfVm(self, session, op, options)

    async def _locate(self, session: VSphereSession, op: Operation) -> Ref | None:
        found = await SnapshotOfVm(self, session, op, Options()).read()
        return found and found.node.snapshot

    @classmethod
    def _result_of(cls, found: "_Found") -> SnapshotResult:
        node = found.node
        result = SnapshotResult(
            id=f"{node.vm._moId}/{node.snapshot._moId}",
            name=name_of(node),
            vm=node.vm._moId,
            description=description_of(node),
            taken_at=node.createTime,
            is_current=node.snapshot == found.info.currentSnapshot,
        )
        return with_raw(result, lambda: node)

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: _Filters, cursor: None
    ) -> Page[SnapshotResult]:
        vm = await resolve(session, op, vim.VirtualMachine, "VM", filters.vm)
        info = (await session.reader.values(op, vm, "snapshot")).get("snapshot")
        results = (cls._result_of(_Found(node, info)) for node in every_snapshot(info))
        return Page([each for each in results if filters.admits(each.name)])


def spelling_of(vm: Any) -> str:
    """For a record: a name, path or id, and then any names from that folder down to the VM."""
    names: list[str] = []
    while isinstance(vm, VirtualMachine | Folder) and not vm.id:
        names.insert(0, str(vm.name))
        vm = getattr(vm, vm._scope[0])
    return "/".join(quote(each, safe="") for each in [getattr(vm, "id", vm) or "", *names])


def vm_spelt(spelling: str) -> VirtualMachine | str:
    start, *names = map(unquote, spelling.split("/"))
    folder: Folder | str | None = start or None
    for name in names[:-1]:
        folder = Folder(parent=folder, name=name)
    return VirtualMachine(folder=folder, name=names[-1]) if names else start


class _Found(NamedTuple):
    node: Any
    info: Any


class SnapshotOfVm(Bound[Snapshot, VSphereSession], VSphereResource[_Found, SnapshotResult]):
    spec: Snapshot
    _vm: VmHandle | None = None
    _writing = False

    async def vm(self) -> VmHandle:
        if self._vm is None:
            if self.spec.id:
                id = self.spec.id.partition("/")[0]
            else:
                find = resolve(self.session, self.op, vim.VirtualMachine, "VM", self.spec.vm)
                id = (await find)._moId
            self._vm = VmHandle(VirtualMachine(id=id), self.session, self.op, Options())
        return self._vm

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        self._writing = True
        try:
            return await (await self.vm()).locks(deleting=deleting)
        except NotFound:
            if deleting:
                return []
            raise

    async def read(self) -> _Found | None:
        try:
            vm = await self.vm()
            # A snapshot shows only when its task ends, so even its absence needs a VM at rest.
            if self._writing and (state := await vm.read()):
                await vm.settled(state)
            own = await self.session.reader.values(self.op, vm.ref, "snapshot")
        except NotFound:
            return None
        id = self.spec.id and self.spec.id.partition("/")[2]
        node = find_snapshot(own.get("snapshot"), name=self.spec.name, id=id)
        return _Found(node, own["snapshot"]) if node else None

    async def plan_create(self, changes: Sequence[Change]) -> list[Step]:
        spec, vm = self.spec, await self.vm()
        arguments = {"memory": bool(spec.memory), "quiesce": bool(spec.quiesce)}
        named = as_sent(str(spec.name), spec.description)
        step = vm.step("create", "CreateSnapshot_Task", vm.ref, changes, **named, **arguments)
        # vCenter allows equal names, so a lost request that landed late would make a twin.
        return [replace(step, repeatable=False, attempts=1)]

    async def plan_update(self, state: _Found) -> list[Step]:
        node, wanted = state.node, self.spec.description
        if wanted is None or as_read(wanted) == as_read(description_of(node)):
            return []
        changes = [Change("description", description_of(node), wanted)]
        text = as_sent(name_of(node), wanted)["description"]
        step = (await self.vm()).step
        return [step("update", "RenameSnapshot", node.snapshot, changes, description=text)]

    async def is_protected(self, state: _Found) -> bool:
        """A stack has read its records by now."""
        if self.options.stack:
            return False
        vm, name = await self.vm(), name_of(state.node)
        owner = await vm.read()
        if (record := owner and parse_record(owner.notes.record)) and record.guests:
            guest = record.guests.get(Slot(guests.place_for(self.spec, ""), token_of(name)))
            if guest:
                return guest.protected
        for within in filter(None, await guests.protecting(self.session, self.op, self.spec, name)):
            with suppress(NotFound):
                named = vm_spelt(within)
                if await resolve(self.session, self.op, vim.VirtualMachine, "VM", named) == vm.ref:
                    return True
        return False

    async def next_removal(self, state: _Found) -> Step:
        snapshot, vm = state.node.snapshot, await self.vm()
        if owner := await vm.read():
            vm.step_aside_for_clones(owner)
        disks = await disks_in_snapshot(self.session, self.op, snapshot)
        files = [disk.backing for disk in disks.values()]
        await require_no_linked_clones(self.session, self.op, vm.ref, files)
        return vm.step("delete", "RemoveSnapshot_Task", snapshot, removeChildren=False)

    async def revert(self, idempotent: bool, state: _Found | None) -> Step:
        if state is None:
            raise NotFound("it does not exist")
        step = (await self.vm()).step("revert", "RevertToSnapshot_Task", state.node.snapshot)
        return replace(step, repeatable=idempotent, look_for=0)
