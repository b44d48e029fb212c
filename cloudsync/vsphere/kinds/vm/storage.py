"""Which datastore a new VM goes on, and which host if DRS chooses none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.errors import InvalidSpec, OperationFailed, Reason
from cloudsync.adapter.specs import unwrap
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.vm.disks import in_kb
from cloudsync.vsphere.kinds.vm.handle import VmHandle
from cloudsync.vsphere.kinds.vm.placement import Placement
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.names import escape, unescape
from cloudsync.vsphere.wire.policies import as_profile
from cloudsync.vsphere.wire.properties import plain_shape

_Device, _Pod = vim.vm.device, vim.storageDrs.PodSelectionSpec
_HOST = plain_shape(
    vim.HostSystem, ("runtime.connectionState", "runtime.inMaintenanceMode", "datastore", "vm")
)
_ROOM = plain_shape(vim.Datastore, ("name", "summary.accessible", "summary.freeSpace"))


@dataclass
class Storage:
    vm: VmHandle
    placement: Placement

    async def profile(self) -> list[Any] | None:
        policy = await self.policy()
        return as_profile(policy) if policy else None

    async def policy(self) -> str | None:
        name = self.vm.spec.storage_policy
        return (
            await self.vm.session.policies.find(self.vm.op, name) if isinstance(name, str) else None
        )

    async def location(
        self, *, source: Ref | None = None, usual: Ref | None = None, packaged_gb: float = 0
    ) -> dict[str, Any]:
        """Its pool, host and datastore. A clone may leave out the `usual` one, its source's."""
        location = await self._with_datastore(source, usual, packaged_gb)
        if not (source or location["host"]) and (await self.placement.editor.read()).lacks_drs:
            location["host"] = await self._host_with(location["datastore"])
        return location

    async def _host_with(self, datastore: Ref) -> Ref:
        """Only a clone can do without one where there is no DRS (the API reference)."""
        cluster = await self.placement.editor.read()
        hosts = [
            each
            for each in await self.vm.session.reader.each(self.vm.op, _HOST, cluster.hosts)
            if each.get("runtime.connectionState") == "connected"
            if not each.get("runtime.inMaintenanceMode") and datastore in each.get("datastore", ())
        ]
        if not hosts:
            raise InvalidSpec(
                f"no host of cluster {cluster.name} that is in service has its datastore"
            )
        return min(hosts, key=lambda each: len(each.get("vm", ()))).ref

    async def _with_datastore(
        self, source: Ref | None, usual: Ref | None, packaged_gb: float
    ) -> dict[str, Any]:
        spec, location = self.vm.spec, await self.placement.location()
        named, policy, pod = location.pop("datastore", None), await self.policy(), await self._pod()
        if pod and not spec.datastore:
            named = None  # It is only its zone's default.
        if not (pod or policy) and (named or source):
            return location | {"datastore": named}
        values = self.vm.session.reader.values
        holder = pod or location["host"] or self.placement.editor.ref
        path = "childEntity" if pod else "datastore"
        choices = list((await values(self.vm.op, holder, path)).get(path) or ())
        if pod and named and named not in choices:
            raise InvalidSpec(f"its datastore is not in datastore cluster {spec.datastore_cluster}")
        choices = [named] if named else choices
        if policy and not (
            choices := await self.vm.session.policies.suited(self.vm.op, policy, choices)
        ):
            raise InvalidSpec(
                f"no datastore that it may use suits its policy {spec.storage_policy}"
            )
        if pod and not named:
            named = await self._recommended(pod, choices, location, source, packaged_gb)
        return location | {"datastore": named or await self._best(choices, usual, bool(policy))}

    async def _pod(self) -> Ref | None:
        find, name = self.vm.session.inventory.find, self.vm.spec.datastore_cluster
        what = vim.StoragePod, "datastore cluster", name, self.placement.near
        return await find(self.vm.op, *what) if name else None

    async def _best(self, choices: Sequence[Ref], usual: Ref | None, are_alike: bool) -> Ref:
        if usual in choices:
            return usual
        found = await self.vm.session.reader.each(self.vm.op, _ROOM, choices)
        found = [each for each in found if each.get("summary.accessible") is not False]
        if not found or (len(found) > 1 and not are_alike):
            names = listing(sorted(unescape(each["name"]) for each in found)) or "none"
            raise InvalidSpec(f"creating it needs datastore=. Those that it could use are {names}")
        return max(found, key=lambda each: each.get("summary.freeSpace", 0)).ref

    async def _recommended(
        self,
        pod: Ref,
        choices: Sequence[Ref],
        location: Any,
        source: Ref | None,
        packaged_gb: float,
    ) -> Ref:
        """As Cluster API does, we take Storage DRS's advice and create the VM ourselves."""
        session, op, name = self.vm.session, self.vm.op, escape(str(self.vm.spec.name))
        config = _Pod.VmPodConfig(storagePod=pod)
        asked = vim.storageDrs.StoragePlacementSpec(
            podSelectionSpec=_Pod(storagePod=pod, initialVmConfig=[config]), folder=self.vm.parent
        )
        if source:
            place = vim.vm.RelocateSpec(**location)
            asked.type, asked.vm, asked.cloneName = "clone", source, name
            asked.cloneSpec = vim.vm.CloneSpec(location=place, powerOn=False, template=False)
        else:
            disks: Any = unwrap(self.vm.spec.disks or ())[0]
            size = packaged_gb + sum(each.size_gb or 0 for each in disks if not each.datastore)
            asked.type, asked.resourcePool, asked.host = (
                "create",
                location["pool"],
                location["host"],
            )
            asked.configSpec = _with_one_disk(name, max(1, size))
            disk = asked.configSpec.deviceChange[1].device
            config.disk = [_Pod.DiskLocator(diskId=disk.key, diskBackingInfo=disk.backing)]
        manager = (await session.wire.content(op)).storageResourceManager
        advice = await session.wire.read(op, "RecommendDatastores", manager, storageSpec=asked)
        # One with prerequisites needs other VMs moved first.
        ready = (each for each in advice.recommendations if not each.prerequisite)
        for recommendation in sorted(ready, key=lambda each: -each.rating):
            for action in recommendation.action:
                if getattr(action, "destination", None) in choices:
                    return action.destination
        faults = [f for vm in getattr(advice.drsFault, "faultsByVm", ()) for f in vm.fault if f]
        why = "".join(f": {fault.msg}" for fault in faults[:1])
        message = f"Storage DRS finds no datastore for it in {self.vm.spec.datastore_cluster}{why}"
        raise OperationFailed(message, reason=Reason.NO_ROOM)


def _with_one_disk(name: str, size_gb: float) -> Any:
    """A VM that takes as much room."""
    controller = _Device.ParaVirtualSCSIController(key=-1, sharedBus="noSharing")
    backing = _Device.VirtualDisk.FlatVer2BackingInfo(diskMode="persistent", thinProvisioned=True)
    disk = _Device.VirtualDisk(
        key=-2, controllerKey=-1, unitNumber=0, capacityInKB=in_kb(size_gb), backing=backing
    )
    changes = [
        _Device.VirtualDeviceSpec(operation="add", device=controller),
        _Device.VirtualDeviceSpec(operation="add", fileOperation="create", device=disk),
    ]
    return vim.vm.ConfigSpec(name=name, files=vim.vm.FileInfo(vmPathName=""), deviceChange=changes)
