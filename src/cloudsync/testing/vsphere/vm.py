"""A virtual machine: cloning, power and reconfiguration. Faults are the reference's."""

import asyncio
from functools import partial
from types import MappingProxyType
from typing import Any
from urllib.parse import unquote

from pyVmomi import vim, vmodl

from cloudsync.testing.vsphere import vm_config
from cloudsync.testing.vsphere.cluster import VmHolder
from cloudsync.testing.vsphere.guest import Guests, stopped_guest
from cloudsync.testing.vsphere.inventory import Entity, Folder, stored_name
from cloudsync.testing.vsphere.objects import invalid_argument, now, replace, soap
from cloudsync.testing.vsphere.snapshots import PowerOn, SimulatedVm
from cloudsync.testing.vsphere.tasks import Work

_SHUTDOWN_SECONDS = 10


class VirtualMachine(Entity):
    def __init__(self, folder: Folder, config: Any, host: VmHolder, guests: Guests) -> None:
        self.host = host
        self._cluster = host.cluster
        self._guests = guests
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
            resourcePool=None if config.template else self._cluster.pool.ref,
            datastore=self._cluster["datastore"],
            network=self._networks,
            summary=self._summary,
        )
        host.take(self)
        if not config.template:
            self._cluster.pool.take(self)

    @soap("CloneVM_Task", writes=True)
    def clone(self, folder_ref: Any, sent_name: str, spec: Any) -> Any:
        folder = self.world.get(folder_ref, Folder)
        location = spec.location
        host = location.host and self.world.get(location.host, VmHolder)
        for ref in filter(None, (location.pool, location.datastore)):
            self.world.get(ref, Entity)

        def work() -> Work:
            name = stored_name(sent_name)
            if vim.VirtualMachine not in folder["childType"]:
                raise invalid_argument("folder")
            if self["config"].template and not spec.template and location.pool is None:
                raise invalid_argument("spec.location.pool")
            folder.require_unused(name)
            inherited = vm_config.with_identity(
                self.world, self["config"], name, template=spec.template
            )
            changes = spec.config or vim.vm.ConfigSpec()
            changes = replace(changes, deviceChange=[*changes.deviceChange, *location.deviceChange])
            config = vm_config.reconfigured(self.world, inherited, changes)
            yield
            # A guess: a running clone does not reserve its name, so the slower of two fails here.
            self.world.get(folder_ref, Folder).require_unused(name)
            others = self.world.all(VirtualMachine)
            if any(vm["config"].instanceUuid == config.instanceUuid for vm in others):
                config = replace(config, instanceUuid=inherited.instanceUuid)
            home = host or self.world.random.choice(self._cluster.hosts)
            clone = VirtualMachine(folder, config, home, self._guests)
            if spec.powerOn and not spec.template:
                clone.start(*clone.place(host))
            return clone.ref

        return self.task_manager.submit(
            self, "CloneVM_Task", work(), exclusive=False, source_host=self.host
        )

    @soap("PowerOnVM_Task", writes=True)
    def power_on(self, host_ref: Any) -> Any:
        host = host_ref and self.world.get(host_ref, VmHolder)

        def work() -> Work:
            self._refuse_if_template()
            self._require_power("poweredOff", requested="poweredOn")
            placement = self.place(host)
            try:
                yield
            except GeneratorExit:  # the task failed
                self._cluster.placed.pop(self.id, None)
                raise
            self.start(*placement)

        return self.task_manager.submit(self, "PowerOnVM_Task", work())

    @soap("PowerOffVM_Task", writes=True)
    def power_off(self) -> Any:
        def work() -> Work:
            self._require_power("poweredOn", requested="poweredOff")
            yield
            self._stop(self._boot)

        return self.task_manager.submit(self, "PowerOffVM_Task", work())

    @soap("ShutdownGuest", writes=True)
    def shut_down(self) -> None:
        self.require_idle()
        self._require_power("poweredOn", requested="poweredOff")
        if self["guest"].guestState != "running":
            raise vim.fault.ToolsUnavailable(msg="VMware Tools is not running in this VM.")
        self.world.after_scaled(_SHUTDOWN_SECONDS, partial(self._stop, self._boot))

    @soap("ReconfigVM_Task", writes=True)
    def reconfigure(self, spec: Any) -> Any:
        def work() -> Work:
            self._refuse_if_template()
            if spec.changeVersion not in (None, self["config"].changeVersion):
                raise vim.fault.ConcurrentAccess(
                    msg="Cannot complete operation due to concurrent modification."
                )
            config = vm_config.reconfigured(self.world, self["config"], spec)
            if self._boot:
                vm_config.require_hot_pluggable(self["config"], config)
            yield
            self.assign("config", replace(config, modified=now()))

        return self.task_manager.submit(self, "ReconfigVM_Task", work())

    def require_destroyable(self) -> None:
        self._require_power("poweredOff", requested="poweredOff")

    def remove(self) -> None:
        self.host.release(self)
        self._cluster.pool.release(self)
        super().remove()
        self._cluster.forget(self)

    def place(self, asked: VmHolder | None) -> tuple[VmHolder, PowerOn]:
        host = self._cluster.place(self, asked)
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
        reports = self._guests.boot(unquote(self["name"]), vm_config.nics(self["config"]))
        for seconds, fields in reports:
            self.world.after_scaled(seconds, partial(self._report, boot, fields))

    def _report(self, boot: PowerOn, fields: dict[str, Any]) -> None:
        if self._boot is boot:
            self.patch("guest", **fields)

    def _stop(self, boot: PowerOn | None) -> None:
        if self._boot is boot:
            self._boot = None
            self._cluster.placed.pop(self.id, None)
            self.patch("runtime", powerState="poweredOff", bootTime=None)
            self.assign("guest", stopped_guest())

    def _refuse_if_template(self) -> None:
        if self["config"].template:
            raise vmodl.fault.NotSupported(msg="The operation is not supported on a template.")

    def _require_power(self, needed: str, *, requested: str) -> None:
        if (existing := self["runtime"].powerState) != needed:
            raise vim.fault.InvalidPowerState(
                requestedState=requested,
                existingState=existing,
                msg=f"The operation cannot be performed in the current state ({existing}).",
            )

    def _networks(self) -> list[Any]:
        backings = (nic.backing for nic in vm_config.nics(self["config"]))
        return [backing.network for backing in backings if getattr(backing, "network", None)]

    def _summary(self) -> Any:
        config, guest = self["config"], self["guest"]
        return vim.vm.Summary(
            vm=self.ref,
            runtime=self["runtime"],
            overallStatus="green",
            quickStats=vim.vm.Summary.QuickStats(guestHeartbeatStatus="gray"),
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

    def snapshot(self) -> SimulatedVm:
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
            extra_config=MappingProxyType({each.key: each.value for each in config.extraConfig}),
            addresses=tuple(address for nic in self["guest"].net for address in nic.ipAddress),
            power_ons=tuple(self._power_ons),
        )
