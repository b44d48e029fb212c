"""Making a VM as a clone of a template or another VM."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pyVmomi import vim

from cloudsync.adapter.engine import LookAgain, Step
from cloudsync.adapter.errors import Failure, InvalidSpec, NotFound, Verdict
from cloudsync.adapter.specs import Change, unwrap
from cloudsync.vsphere.kinds.base import resolve
from cloudsync.vsphere.kinds.vm import state as vm_state
from cloudsync.vsphere.kinds.vm.disks import cannot_grow, in_kb, size_of
from cloudsync.vsphere.kinds.vm.handle import Edit, config_spec
from cloudsync.vsphere.kinds.vm.hardware import asks_for_hardware
from cloudsync.vsphere.kinds.vm.legacy import Legacy
from cloudsync.vsphere.kinds.vm.making import Config, Maker, creating, what_it_came_with
from cloudsync.vsphere.kinds.vm.snapshot_tree import find_snapshot
from cloudsync.vsphere.kinds.vm.state import BRIEF, DEVICES, PENDING_CUSTOMIZATION, VAPP
from cloudsync.vsphere.kinds.vm.storage import Storage
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.clones import Order
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.encoding import render, unchecked
from cloudsync.vsphere.wire.names import escape
from cloudsync.vsphere.wire.properties import Properties, Query, Shape

if TYPE_CHECKING:
    from cloudsync.vsphere.kinds.vm.spec import VirtualMachine

_LINKED = "createNewChildDiskBacking"
_CONFIG = (
    *(DEVICES, PENDING_CUSTOMIZATION, "config.extraConfig"),
    *(VAPP, vm_state.AUTO_CORES, vm_state.VERSION),
)


class _Origin(NamedTuple):
    vm: Properties
    snapshot: Ref | None
    in_progress: Sequence[Properties]


@cache
def _as_a_source(config: tuple[str, ...]) -> Shape[tuple[Properties, Sequence[Properties]]]:
    paths = "snapshot", "runtime.host", "datastore", "recentTask", *config
    query = Query({vim.VirtualMachine: paths, vim.Task: tasks.SUMMARY}, [tasks.RECENT])
    return Shape("a VM to clone", query, lambda own, found: (own, tasks.unfinished(own, found)))


class Cloning(Maker):
    _origin: _Origin | None = None
    """Only from `original` to `step`: thousands of calls can be waiting for a clone."""
    _may_be_running = True

    async def template(self) -> Ref:
        return await self.vm._source()

    def notes(self, source: Ref) -> dict[str, str]:
        template = self.spec.template
        named = template if isinstance(template, str | None) else template.name
        return {vm_state.TEMPLATE: named or source._moId}

    async def original(self) -> Config:
        op, reader, paths = self.op, self.session.reader, (*_CONFIG, *self.spec._setting_paths())
        try:
            source = await self.template()
            if source == self.vm.ref:
                raise InvalidSpec("it is its own template")
            vm, in_progress = await reader.require(op, _as_a_source(paths), source)
        except NotFound:
            await self._foresee_linked_disks()
            raise
        snapshot = _snapshot(self.spec, vm.get("snapshot"))
        self._origin = _Origin(vm, snapshot, in_progress)
        return await reader.values(op, snapshot, *paths) if snapshot else vm

    async def step(
        self, original: Config, edit: Edit, legacy: Legacy | None, changes: Sequence[Change]
    ) -> Step:
        assert self._origin
        (current, snapshot, in_progress), self._origin = self._origin, None
        spec, source, devices = self.spec, current.ref, original.get(DEVICES) or ()
        storage = Storage(self.vm, await self.placement())
        usual = next(iter(current.get("datastore") or ()), None)
        location = await storage.location(source=source, usual=usual)
        location["profile"] = await storage.profile()
        if disks := await self.vm._hardware.disks.locators(devices, location.get("datastore")):
            if spec.linked_clone and any(each.diskBackingInfo for each in disks):
                raise InvalidSpec("a linked clone's disks are as thin as its template's")
            for each in disks if spec.linked_clone else ():
                each.diskMoveType = _LINKED
            location["disk"] = disks
        if spec.linked_clone:
            location["diskMoveType"] = _LINKED
        linked_to = f"/{snapshot._moId}" if snapshot and spec.linked_clone else ""
        notes = self.notes(source) | {vm_state.SOURCE: f"{source._moId}{linked_to}"}
        extra, fields = await self.first_config(original, edit, legacy, notes)
        # Devices are changed afterwards: in a clone's spec that is deprecated.
        clone = unchecked(
            vim.vm.CloneSpec,
            location=unchecked(vim.vm.RelocateSpec, **location),
            config=config_spec(extra | what_it_came_with(devices), **fields),
            snapshot=snapshot,
            powerOn=False,
            template=False,
        )
        version = (await self.session.wire.logged_in(self.op)).codec.version
        xml, name = render("spec", clone, vim.vm.CloneSpec, version), escape(str(spec.name))
        host, datastore = current.get("runtime.host"), location.get("datastore") or usual
        order = Order(source, self.vm.parent, name, xml, host, datastore)
        send = partial(self._clone, order, in_progress, read_whole=bool(legacy))
        return creating("clone", send, changes)

    async def wait_for_late_create(self) -> bool:
        with suppress(NotFound, InvalidSpec):  # No clone can be made from such a template.
            await self.session.clones.wait_for_unexplained(self.op, await self.template())
        return True  # One may also have ended since we looked.

    async def _clone(
        self, order: Order, in_progress: Sequence[Properties], *, read_whole: bool
    ) -> None:
        clones = self.session.clones
        if self._may_be_running:
            self._may_be_running = False
            if await clones.wait_among(self.op, in_progress):
                raise LookAgain
        try:
            self.vm.ref = await clones.run(self.op, order)
        except Failure as failure:
            self._may_be_running = failure.verdict is Verdict.UNKNOWN
            raise
        if not (read_whole or asks_for_hardware(self.spec) or self.spec.power == "off"):
            self.vm.shape = BRIEF

    async def _foresee_linked_disks(self) -> None:
        """Its template is yet to be made, so a stack's plan would else miss what cannot work."""
        sizes, template = _sizes_in(self.spec) if self.spec.linked_clone else {}, self.spec.template
        theirs: dict[str, float] = {}
        while sizes and hasattr(template, "disks"):
            theirs = _sizes_in(template) | theirs
            template = getattr(template, "template", None)
        if sizes and template:
            with suppress(NotFound):
                find = partial(resolve, self.session, self.op, vim.VirtualMachine, "template")
                own = await self.session.reader.values(self.op, await find(template), DEVICES)
                disks = vm_state.disks_by_target(own.get(DEVICES))
                theirs = {target: size_of(disk) for target, disk in disks.items()} | theirs
        for target in sizes.keys() & theirs.keys():
            if in_kb(sizes[target]) != in_kb(theirs[target]):
                raise InvalidSpec(cannot_grow(target, theirs[target]).message)


def _sizes_in(spec: Any) -> dict[str, float]:
    return {disk.target: disk.size_gb for disk in unwrap(spec.disks or ())[0] if disk.size_gb}


def _snapshot(spec: "VirtualMachine", snapshots: Any) -> Ref | None:
    if name := spec.template_snapshot:
        if (found := find_snapshot(snapshots, name=name)) is None:
            raise InvalidSpec(f"its template has no snapshot {name!r}")
        return found.snapshot
    if not spec.linked_clone:
        return None
    if not (snapshots and snapshots.currentSnapshot):
        raise InvalidSpec("a linked clone needs a snapshot of its template, and that has none")
    return snapshots.currentSnapshot
