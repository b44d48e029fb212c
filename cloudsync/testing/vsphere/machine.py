"""A virtual machine's state: where it runs, and what its guest reports."""

import asyncio
import itertools
import math
from functools import partial
from types import MappingProxyType
from typing import Any
from urllib.parse import unquote

from pyVmomi import vim, vmodl

from cloudsync.testing.vsphere import customization, disk_files, vm_config
from cloudsync.testing.vsphere.guest import Guests, stopped_guest
from cloudsync.testing.vsphere.inventory import Entity, Folder
from cloudsync.testing.vsphere.objects import (
    now,
)
from cloudsync.testing.vsphere.pools import Pool, VmHolder
from cloudsync.testing.vsphere.records import PowerOn, SimulatedVm
from cloudsync.testing.vsphere.snapshots import Snapshots


def _attaches_a_disk(change: Any) -> bool:
    is_disk = isinstance(change.device, vim.vm.device.VirtualDisk)
    return is_disk and change.operation == "add" and not change.fileOperation


class Machine(Entity):
    def __init__(
        self, folder: Folder, config: Any, host: VmHolder, guests: Guests, pool: Pool | None = None
    ) -> None:
        self.host = host
        self._cluster = host.cluster
        self._guests = guests
        self.snapshots = Snapshots()
        self._pool: Pool | None = None
        self._linked = any(disk.backing.parent for disk in vm_config.disks(config))
        self._deltas = itertools.count(1)
        self._identity: Any = None
        """The last customisation that it was given."""
        self._has_guest = True
        self.policies: dict[int | None, str | None] = {}
        """The ids of its storage policies: by a disk's key, and for its home by `None`."""
        self.uploads: dict[str, str] = {}
        """The SHA-256 of each file that an import sent."""
        self._power_ons: list[PowerOn] = []
        self._boot: PowerOn | None = None
        super().__init__(
            folder,
            vim.VirtualMachine(folder.world.new_id("vm-")),
            config.name,
            config=config,
            guest=stopped_guest(),
            runtime=vim.vm.RuntimeInfo(
                host=host.ref,
                connectionState="connected",
                powerState="poweredOff",
                faultToleranceState="notConfigured",
                recordReplayState="inactive",
            ),
            resourcePool=lambda: self._pool and self._pool.ref,
            datastore=self._datastores,
            layout=self._layout,
            snapshot=self.snapshots.info,
            network=self._networks,
            summary=self._summary,
        )
        for path in (
            config.files.vmPathName,
            *(d.backing.fileName for d in vm_config.disks(config)),
        ):
            disk_files.add(self.world, path)
        self.world.instance_uuids.add(config.instanceUuid)
        host.take(self)
        self.move_to(None if config.template else pool or self._cluster.pool)

    def move_to(self, pool: Pool | None) -> None:
        if self._pool:
            self._pool.release(self)
        self._pool = pool
        if pool:
            pool.take(self)
        self.announce("resourcePool")

    def run_on(self, host: VmHolder) -> None:
        """After a migration. Groups, rules and modules belong to a cluster, and stay behind."""
        self.host.release(self)
        if host.cluster is not self._cluster:
            self._cluster.forget(self)
        self.host, self._cluster = host, host.cluster
        host.take(self)
        if self._boot:
            self._cluster.placed[self.id] = host
        self.patch("runtime", host=host.ref)

    def lose_guest(self) -> None:
        """For an empty VM."""
        self._has_guest = False
        self.patch("guest", toolsVersionStatus2="guestToolsNotInstalled")

    def note_policies(self, spec: Any, before: Any) -> None:
        """Those of a spec that has just been applied to the config `before`."""
        old = {disk.key for disk in vm_config.disks(before)}
        new = iter(disk.key for disk in vm_config.disks(self["config"]) if disk.key not in old)
        given = {None: spec.vmProfile}
        for change in spec.deviceChange:
            if isinstance(change.device, vim.vm.device.VirtualDisk):
                key = next(new, None) if change.operation == "add" else change.device.key
                given |= {key: change.profile} if key else {}
                if change.operation == "remove":
                    self.policies.pop(key, None)
        self.policies |= {key: getattr(it[0], "profileId", None) for key, it in given.items() if it}

    def restore(self, config: Any, *, on: bool) -> None:
        self._stop(self._boot)
        self.assign("config", config)
        self._write_to_deltas()
        if on:
            self.start(*self.place(None))

    def consolidate(self) -> None:
        """After a snapshot has gone."""
        if not (self.snapshots.all or self._linked):
            merged = vm_config.with_backings(self["config"], lambda b: disk_files.chain(b)[-1])
            self._configure(hardware=merged.hardware)
        self.announce("snapshot")

    def _write_to_deltas(self) -> None:
        delta = partial(disk_files.delta, number=next(self._deltas))
        chained = vm_config.with_backings(self["config"], delta)
        self._configure(hardware=chained.hardware)

    def _follow_with_files(self, config: Any, changes: list[Any]) -> None:
        """A disk that is removed with no `fileOperation` stays on its datastore (the reference)."""
        old = {disk.key: disk for disk in vm_config.disks(self["config"])}
        for change in changes:
            if change.fileOperation == "destroy":
                disk_files.delete_disk(self.world, old.pop(change.device.key).backing)
        attached = {c.device.backing.fileName for c in changes if _attaches_a_disk(c)}
        for disk in vm_config.disks(config):
            if disk.key not in old and disk.backing.fileName not in attached:
                disk_files.add(self.world, disk.backing.fileName)

    def _configure(self, **fields: Any) -> None:
        self.patch("config", changeVersion=self.world.new_id(""), **fields)

    def require_destroyable(self) -> None:
        self._require_power("poweredOff", "suspended", requested="poweredOff")

    def remove(self) -> None:
        """Every disk that is attached goes with it (the reference)."""
        disk_files.delete(self.world, self["config"].files.vmPathName)
        for disk in vm_config.disks(self["config"]):
            disk_files.delete_disk(self.world, disk.backing)
        self.host.release(self)
        self.move_to(None)
        for snapshot in self.snapshots.all:
            snapshot.remove()
        super().remove()
        self._cluster.forget(self)

    def place(self, asked: VmHolder | None) -> tuple[VmHolder, PowerOn]:
        host = self._cluster.place(self, asked or (None if self._cluster.has_drs else self.host))
        return host, PowerOn(
            at=asyncio.get_running_loop().time(),
            host=host["name"],
            groups=self._cluster.groups_of(self),
            modules=self._cluster.modules_of(self),
        )

    def start(self, host: VmHolder, boot: PowerOn) -> None:
        self.host.release(self)
        self.host = host
        host.take(self)
        self._boot = boot
        self._power_ons.append(boot)
        self.patch("runtime", powerState="poweredOn", host=host.ref, bootTime=now())
        if not all(card.slotInfo for card in vm_config.nics(self["config"])):
            self.assign("config", vm_config.with_pci_slots(self["config"]))
        self.assign("config", vm_config.with_cables(self["config"], on=True))
        self._has_guest |= self._could_install_a_guest()
        if self["config"].memoryHotAddEnabled:
            self.patch("config", **vm_config.hot_add_limits(self["config"]))
        if self["config"].tools.pendingCustomization:
            self._configure(tools=vim.vm.ToolsConfigInfo())
            self._run_customization(boot)
        elif self._has_guest:
            self._report_as(self._identity, boot)

    def _could_install_a_guest(self) -> bool:
        Iso = vim.vm.device.VirtualCdrom.IsoBackingInfo
        has_iso = any(isinstance(each.backing, Iso) for each in self["config"].hardware.device)
        return has_iso or unquote(self["name"]) in self._guests.scripts

    def _run_customization(self, boot: PowerOn) -> None:
        """The guest first comes up as its template did, and reboots when it is done."""
        script = self._guests.script(unquote(self["name"]))
        error = script.customization_error
        events = self.world.get(vim.event.EventManager("EventManager"), customization.EventManager)
        events.customization_started(self)

        def end() -> None:
            if self._boot is boot:
                status = customization.status("FAILED" if error else "SUCCEEDED", error)
                self.patch("guest", customizationInfo=status)
                events.customization_ended(self, error)
                self._identity = None if error else self._identity
                self._report_as(self._identity, boot)

        self.patch("guest", customizationInfo=customization.status("RUNNING"))
        self._report_as(None, boot, until=script.customization_after)
        self.world.after_scaled(script.customization_after, end)

    def _report_as(self, identity: Any, boot: PowerOn, until: float = math.inf) -> None:
        nics = vm_config.nics(self["config"])
        reports = self._guests.boot(unquote(self["name"]), nics, identity)
        for seconds, fields in reports:
            if seconds < until:
                self.world.after_scaled(seconds, partial(self._report, boot, fields))

    def _report(self, boot: PowerOn, fields: dict[str, Any]) -> None:
        if self._boot is boot:
            family = "windowsGuest" if self["config"].guestId.startswith("win") else "linuxGuest"
            self.patch("guest", guestOperationsReady=True, guestFamily=family, **fields)

    def _stop(self, boot: PowerOn | None, power: str = "poweredOff") -> None:
        if self._boot is boot:
            self._boot = None
            self._cluster.placed.pop(self.id, None)
            self.patch("runtime", powerState=power, bootTime=None)
            self.assign("guest", stopped_guest())
            self.assign("config", vm_config.with_cables(self["config"], on=False))
            if not self._has_guest:
                self.lose_guest()

    def _refuse_if_template(self) -> None:
        if self["config"].template:
            raise vmodl.fault.NotSupported(msg="The operation is not supported on a template.")

    def _require_power(self, *needed: str, requested: str) -> None:
        if (existing := self["runtime"].powerState) not in needed:
            raise vim.fault.InvalidPowerState(
                requestedState=requested,
                existingState=existing,
                msg=f"The operation cannot be performed in the current state ({existing}).",
            )

    def _networks(self) -> list[Any]:
        backings = [nic.backing for nic in vm_config.nics(self["config"])]
        ports = [getattr(each, "port", None) for each in backings]
        found = (
            self.world.objects[port.portgroupKey].ref if port else getattr(each, "network", None)
            for each, port in zip(backings, ports, strict=True)
        )
        return list(filter(None, found))

    def _datastores(self) -> list[Any]:
        stores = (self.world.objects[ref._moId] for ref in self._cluster["datastore"])
        paths = [self["config"].files.vmPathName]
        for disk in vm_config.disks(self["config"]):
            paths += (each.fileName for each in disk_files.chain(disk.backing))
        by_name = {f"[{store['name']}": store.ref for store in stores}
        used = dict.fromkeys(path.partition("]")[0] for path in paths)
        return [by_name[name] for name in used if name in by_name]

    def _layout(self) -> Any:
        """Each disk with its ancestors' files, as vcsim lists them."""
        disks = [
            vim.vm.FileLayout.DiskLayout(
                key=disk.key, diskFile=[each.fileName for each in disk_files.chain(disk.backing)]
            )
            for disk in vm_config.disks(self["config"])
        ]
        return vim.vm.FileLayout(disk=disks)

    def _summary(self) -> Any:
        config, guest = self["config"], self["guest"]
        uptime = int(asyncio.get_running_loop().time() - self._boot.at) if self._boot else 0
        return vim.vm.Summary(
            vm=self.ref,
            runtime=self["runtime"],
            overallStatus="green",
            quickStats=vim.vm.Summary.QuickStats(guestHeartbeatStatus="gray", uptimeSeconds=uptime),
            guest=vim.vm.Summary.GuestSummary(
                ipAddress=guest.ipAddress, toolsRunningStatus=guest.toolsRunningStatus
            ),
            config=vim.vm.Summary.ConfigSummary(
                name=config.name,
                template=config.template,
                vmPathName=config.files.vmPathName,
                numCpu=config.hardware.numCPU,
                memorySizeMB=config.hardware.memoryMB,
                uuid=config.uuid,
                instanceUuid=config.instanceUuid,
                annotation=config.annotation,
            ),
        )

    def record(self) -> SimulatedVm:
        config = self["config"]
        return SimulatedVm(
            name=unquote(self["name"]),
            id=self.id,
            folder=self.path.rpartition("/")[0],
            instance_uuid=config.instanceUuid,
            power="on" if self._boot else "off",
            host=self.host["name"],
            cpus=config.hardware.numCPU,
            memory_mb=config.hardware.memoryMB,
            annotation=config.annotation,
            pool=unquote(self._pool["name"]) if self._pool else None,
            disks=tuple(
                (d.backing.fileName, d.capacityInKB / 2**20) for d in vm_config.disks(config)
            ),
            linked=self._linked,
            networks=tuple(unquote(self.world.objects[n._moId]["name"]) for n in self["network"]),
            snapshots=tuple(unquote(each.name) for each in self.snapshots.all),
            host_name=self["guest"].hostName,
            extra_config=MappingProxyType({each.key: each.value for each in config.extraConfig}),
            addresses=tuple(address for nic in self["guest"].net for address in nic.ipAddress),
            power_ons=tuple(self._power_ons),
        )
