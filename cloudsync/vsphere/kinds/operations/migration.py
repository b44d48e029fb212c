"""Moving one VM to another host, datastore, pool or folder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Lock, LookAgain, Operation, Options, Step, write_path
from cloudsync.adapter.errors import (
    AlreadyExists,
    InvalidSpec,
    NotFound,
    OperationFailed,
    Reason,
    in_use,
)
from cloudsync.adapter.specs import Change, Flag, Part
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.base import resolve
from cloudsync.vsphere.kinds.infrastructure.datastore import DatastoreName
from cloudsync.vsphere.kinds.infrastructure.host import HostName
from cloudsync.vsphere.kinds.inventory.folder import FolderReference
from cloudsync.vsphere.kinds.inventory.resource_pool import PoolReference
from cloudsync.vsphere.kinds.operations.choosing import Chooser
from cloudsync.vsphere.kinds.operations.site import RESIDENT, Resident, Site
from cloudsync.vsphere.kinds.vm.files import Ownership, file_of, other_users, own_files
from cloudsync.vsphere.kinds.vm.handle import VmHandle
from cloudsync.vsphere.kinds.vm.recording import marking
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult
from cloudsync.vsphere.kinds.vm.spec import VirtualMachine
from cloudsync.vsphere.kinds.vm.state import INSTANCE, VmState
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import obstacles, tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import Near
from cloudsync.vsphere.wire.moves import Cost, cost_of
from cloudsync.vsphere.wire.names import unescape

_TYPES = {
    "host": vim.HostSystem,
    "datastore": vim.Datastore,
    "pool": vim.ResourcePool,
    "folder": vim.Folder,
}


class Destination(Part):
    host: HostName | None = None
    datastore: DatastoreName | None = None
    pool: PoolReference | None = None
    folder: FolderReference | None = None
    break_preferences: Flag = False


class Migration(VmHandle):
    """`leaving` is for an evacuation: the host that the VM must leave, by whoever's doing."""

    def __init__(
        self,
        spec: VirtualMachine,
        session: VSphereSession,
        op: Operation,
        to: Destination,
        leaving: Ref | None = None,
    ) -> None:
        super().__init__(spec, session, op, Options())
        self._to = to
        self._leaving = leaving
        self._goal: dict[str, Ref] = {}
        self._paid: Cost = Cost()
        self._has_arrived = False
        """Whether it was found in the folder that it is to go to, as after an earlier call."""

    async def run(self) -> VirtualMachineResult:
        try:
            run = await write_path.converge(self.session, self.op, self)
        finally:
            self._pay_back()
        only = self.spec.address_filter or self.session.settings.address_filter
        result = self.spec._result_of(run.state, only)
        return result.model_copy(update={"changes": run.writes.changes})

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        if (vm := await self.read()) is None and self._to.folder and self.spec.name:
            self.spec, self.parent = self.spec.model_copy(update={"folder": self._to.folder}), None
            vm, self._has_arrived = await self.read(), True
        if vm is None:
            raise NotFound("it does not exist")
        await self._resolve(vm)
        locks, lock_on = list(await super().locks(deleting=False)), self.session.lock_on
        if folder := self._goal.get("folder"):
            locks.append(
                await lock_on(self.op, f"{folder._moId}/{vm.name.lower()}", f"VM {vm.name}")
            )
        for holder in filter(None, [folder, self._goal.get("pool")]):
            locks.append(await self.contents_lock(holder, exclusive=False))
        if "host" in self._goal:
            # Or two VMs that must stay apart could each find the same host free of the other.
            resident = await self._resident(vm)
            for tie in (await self._site(await self._cluster(vm), resident)).separations(resident):
                locks.append(await lock_on(self.op, f"{tie.key}#moves", f"moves in {tie.label}"))
        if self.spec.name:  # It may be replaced before the locks are ours.
            self.ref = None
        return locks

    async def plan(self, state: VmState | None) -> list[Step]:
        if state is None:
            raise NotFound("it does not exist")
        if self._leaving and state.own.get("runtime.host") != self._leaving:
            return []
        steps = [*await self._relocation(state), *await self._folder_steps(state)]
        if steps and self._has_arrived:  # The folder comes last, so this is only a namesake.
            raise NotFound("it does not exist")
        if steps and (error := obstacles.obstacle(state.own)):
            raise error
        return steps

    async def _resolve(self, vm: VmState) -> None:
        near = Near(vm.parent or vm.own["runtime.host"])
        for what, type in _TYPES.items():
            if (wanted := getattr(self._to, what)) is not None:
                if what != "pool":
                    await self.session.wire.require_vcenter(self.op, f"a move to another {what}")
                self._goal[what] = await resolve(self.session, self.op, type, what, wanted, near)
        if vm.is_template and (what := min(self._goal.keys() & {"pool", "datastore"}, default="")):
            raise InvalidSpec(f"it is a template, so a move to a {what} needs is_template=False")

    async def _relocation(self, vm: VmState) -> list[Step]:
        source, pool = vm.own["runtime.host"], self._goal.get("pool")
        here, host = await self._cluster(vm), self._goal.get("host")
        there = await self._cluster_of_goal() or here
        disks = await self._disks_that_stay(vm)
        if disks is None and there == here and host in (None, source):
            if pool in (None, vm.own.get("resourcePool")):
                return []
            changes = _pool_change(vm, pool)
            return [self.step("move it", "MoveIntoResourcePool", pool, changes, list=[vm.ref])]

        resident = needy = await self._resident(vm)
        spec, changes = vim.vm.RelocateSpec(), []
        if disks is not None:
            spec.datastore = store = self._goal["datastore"]
            spec.disk = [
                vim.vm.RelocateSpec.DiskLocator(diskId=disk.key, datastore=disk.backing.datastore)
                for disk in disks
            ]
            stores = {store._moId: await self._name(store)}
            changes.append(
                Change("datastore", Ownership(vm).home.datastore[1:], stores[store._moId])
            )
            kept = (each.datastore._moId for each in spec.disk)
            stores |= {id: resident.datastores.get(id, id) for id in kept}
            needy = replace(resident, datastores=stores)
        if there != here:
            await self._require_no_rules(here, resident)
        site = await self._site(there, resident)
        spec.host = await self._checked_host(
            site, needy, host or (source if there == here else None)
        )
        if spec.host != source:
            changes.insert(0, Change("host", vm.host, site.hosts[spec.host._moId].name))
        if not vm.is_template:
            spec.pool = pool or (site.cluster.pool if there != here else None)
            changes += _pool_change(vm, spec.pool)
        hosts, stores = {source._moId, spec.host._moId}, {**resident.datastores, **needy.datastores}
        cost = cost_of(hosts, stores, with_disks=disks is not None)
        step = self.step("migrate", "RelocateVM_Task", vm.ref, changes, spec=spec)
        return [replace(step, send=partial(self._send_in_turn, step, cost))]

    async def _checked_host(self, site: Site, vm: Resident, wanted: Ref | None) -> Ref:
        chooser = Chooser(site, self._to.break_preferences)
        if wanted is None:
            return vim.HostSystem(chooser.choose([vm])[vm.id])
        if wanted._moId not in site.hosts:
            raise NotFound(f"host {wanted._moId} has left its cluster")
        if wanted._moId == vm.host:  # Only its disks move, which no rule is about.
            chooser = Chooser(site.without_rules(), break_preferences=True)
        chooser.check(vm, site.hosts[wanted._moId])
        return wanted

    async def _send_in_turn(self, step: Step, cost: Cost) -> None:
        if cost != self._paid:
            self._pay_back()
            has_waited = await self.session.moves.acquire(self.op, cost)
            self._paid = cost
            if has_waited:
                raise LookAgain
        await step.send()

    def _pay_back(self) -> None:
        paid, self._paid = self._paid, Cost()
        self.session.moves.release(paid)

    async def _disks_that_stay(self, vm: VmState) -> list[Any] | None:
        """`None` if no file is to move. A borrowed disk would pass for its own in its new home."""
        if not (store := self._goal.get("datastore")):
            return None
        if (await self._resident(vm)).datastores.keys() == {store._moId}:
            return None
        ownership = Ownership(vm)
        own = [
            disk
            for target, disk in vm.disks.items()
            if ownership.is_own(target, disk)
            or (ownership._is_named_for_it(file_of(disk.backing)) and not disk.vDiskId)
        ]
        moving = [disk for disk in own if disk.backing.datastore != store]
        if not moving and unescape(ownership.home.datastore[1:]) == await self._name(store):
            return None
        files = [backing for disk in moving for backing in own_files(disk)]
        if users := await other_users(self.session, self.op, vm.ref, files):
            labels = listing(dict.fromkeys(each for labels in users.values() for each in labels))
            raise in_use(OperationFailed(f"its disks are used by {labels}, which would lose them"))
        others = (disk for disk in vm.disks.values() if disk not in own)
        return [disk for disk in others if getattr(disk.backing, "datastore", None)]

    async def _require_no_rules(self, cluster: Ref, vm: Resident) -> None:
        site = await self._site(cluster, vm)
        rules = [(f"rule {rule.name}", rule.mandatory) for rule in site.zone_rules(vm)]
        rules += [(tie.label, tie.is_mandatory) for tie in site.ties]
        if binding := [name for name, must in rules if must or not self._to.break_preferences]:
            raise OperationFailed(
                f"in another cluster it would be free of {listing(binding)}. Take it out first",
                reason=Reason.IMPOSSIBLE,
            )

    async def _folder_steps(self, vm: VmState) -> list[Step]:
        if (folder := self._goal.get("folder")) in (None, vm.parent):
            return []
        if other := await self.session.inventory.child(self.op, folder, vm.name):
            raise AlreadyExists(f"{other._wsdlName} {other._moId} has its name in that folder")
        changes = [Change("folder", getattr(vm.parent, "_moId", None), self._goal["folder"]._moId)]
        steps = [self.step("move it", "MoveIntoFolder_Task", folder, changes, list=[vm.ref])]
        # The first release's mark holds only in the folder that it was made for.
        is_tied = vm.notes.owner and not (vm.extra.get(INSTANCE) or vm.is_template)
        if is_tied and (extra := marking(vm, str(vm.notes.owner))):
            steps.insert(0, self.reconfigure(vm, "renew its mark", extra))
        return steps

    async def _site(self, cluster: Ref, vm: Resident) -> Site:
        """Once none of those that it must stay apart from is on its way somewhere."""
        leaving = self._leaving and self._leaving._moId
        while True:
            site = await Site.read(self.session, self.op, cluster, [vm], leaving)
            others = {id for tie in site.separations(vm) for id in tie.members} - {vm.id}
            busy = (t for id in others & site.peers.keys() for t in site.peers[id].busy_with)
            if not (task := next(filter(tasks.chooses_host, busy), None)):
                return site
            about = task.get("info.descriptionId")
            await tasks.wait_out(self.session.watcher, self.op, task.ref, about)

    async def _cluster_of_goal(self) -> Ref | None:
        clusters = [
            (await self.session.reader.values(self.op, ref, path))[path]
            for what, path in (("host", "parent"), ("pool", "owner"))
            if (ref := self._goal.get(what))
        ]
        if len(set(clusters)) > 1:
            raise InvalidSpec("host= and pool= are in different clusters")
        return next(iter(clusters), None)

    async def _cluster(self, vm: VmState) -> Ref:
        host = vm.own["runtime.host"]
        return vm.cluster or (await self.session.reader.values(self.op, host, "parent"))["parent"]

    async def _resident(self, vm: VmState) -> Resident:
        return await self.session.reader.require(self.op, RESIDENT, vm.ref)

    async def _name(self, ref: Ref) -> str:
        return unescape((await self.session.reader.values(self.op, ref, "name"))["name"])


def _pool_change(vm: VmState, pool: Ref | None) -> list[Change]:
    old = getattr(vm.own.get("resourcePool"), "_moId", None)
    return [] if pool is None or pool._moId == old else [Change("pool", old, pool._moId)]
