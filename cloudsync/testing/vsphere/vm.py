"""The API's methods on a virtual machine. Faults are the reference's."""

from functools import partial
from typing import Any
from urllib.parse import unquote

from pyVmomi import vim, vmodl

from cloudsync.testing.vsphere import customization, relocation, vm_config
from cloudsync.testing.vsphere.inventory import Entity, Folder, stored_name
from cloudsync.testing.vsphere.machine import Machine
from cloudsync.testing.vsphere.objects import (
    concurrent_access,
    invalid_argument,
    now,
    replace,
    soap,
)
from cloudsync.testing.vsphere.pools import Pool, VmHolder
from cloudsync.testing.vsphere.snapshots import Snapshot
from cloudsync.testing.vsphere.tasks import Work


class VirtualMachine(Machine):
    @soap("CloneVM_Task", writes=True)
    def clone(self, folder_ref: Any, sent_name: str, spec: Any) -> Any:
        folder = self.world.get(folder_ref, Folder)
        location = spec.location
        host = location.host and self.world.get(location.host, VmHolder)
        pool = self.world.get(location.pool, Pool) if location.pool else self._pool
        datastore = location.datastore and self.world.get(location.datastore, Entity).ref
        origin = self.world.get(spec.snapshot, Snapshot) if spec.snapshot else self
        linked = location.diskMoveType == "createNewChildDiskBacking"

        def work() -> Work:
            name = stored_name(sent_name)
            if vim.VirtualMachine not in folder["childType"]:
                raise invalid_argument("folder")
            if self["config"].template and not spec.template and location.pool is None:
                raise invalid_argument("spec.location.pool")
            if linked and not spec.snapshot:
                raise invalid_argument("spec.snapshot")
            folder.require_unused(name)
            inherited = vm_config.with_identity(
                self.world,
                origin["config"],
                name,
                template=spec.template,
                datastore=datastore,
                linked=linked,
                locators=location.disk,
            )
            changes = spec.config or vim.vm.ConfigSpec()
            changes = replace(changes, deviceChange=[*changes.deviceChange, *location.deviceChange])
            config = vm_config.reconfigured(self.world, inherited, changes)
            yield
            # A guess: a running clone does not reserve its name, so the slower of two fails here.
            self.world.get(folder_ref, Folder).require_unused(name)
            is_reused = changes.instanceUuid and config.instanceUuid in self.world.instance_uuids
            others = self.world.all(VirtualMachine) if is_reused else ()
            if any(vm["config"].instanceUuid == config.instanceUuid for vm in others):
                config = replace(config, instanceUuid=inherited.instanceUuid)
            home = host or self.world.random.choice(
                [each for each in (pool or self.host).cluster.hosts if each.is_open]
            )
            clone = VirtualMachine(folder, config, home, self._guests, pool)
            clone.note_policies(replace(changes, vmProfile=location.profile), inherited)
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
            self._require_power("poweredOff", "suspended", requested="poweredOn")
            placement = self.place(host)
            try:
                yield
                while self["runtime"].question:  # It blocks the VM until it is answered.
                    yield
            except GeneratorExit:  # the task failed
                self._cluster.placed.pop(self.id, None)
                raise
            self.start(*placement)

        return self.task_manager.submit(self, "PowerOnVM_Task", work())

    @soap("RelocateVM_Task", writes=True)
    def relocate(self, spec: Any, priority: str | None = None) -> Any:
        work = relocation.relocating(self, spec)
        return self.task_manager.submit(self, "RelocateVM_Task", work, source_host=self.host)

    @soap("PowerOffVM_Task", writes=True)
    def power_off(self) -> Any:
        def work() -> Work:
            self._require_power("poweredOn", "suspended", requested="poweredOff")
            yield
            self._stop(self._boot)

        return self.task_manager.submit(self, "PowerOffVM_Task", work())

    @soap("SuspendVM_Task", writes=True)
    def suspend(self) -> Any:
        def work() -> Work:
            self._require_power("poweredOn", requested="suspended")
            yield
            self._stop(self._boot, "suspended")

        return self.task_manager.submit(self, "SuspendVM_Task", work())

    @soap("AnswerVM", writes=True)
    def answer(self, id: str, choice: str) -> None:
        question = self["runtime"].question
        if not question or question.id != id:
            raise invalid_argument("questionId")
        if choice not in (each.key for each in question.choice.choiceInfo):
            raise invalid_argument("answerChoice")
        self.patch("runtime", question=None)

    @soap("ShutdownGuest", writes=True)
    def shut_down(self) -> None:
        self.require_idle()
        self._require_power("poweredOn", requested="poweredOff")
        if self["guest"].guestState != "running":
            raise vim.fault.ToolsUnavailable(msg="VMware Tools is not running in this VM.")
        if (seconds := self._guests.script(unquote(self["name"])).shutdown_after) is not None:
            self.world.after_scaled(seconds, partial(self._stop, self._boot))

    @soap("ReconfigVM_Task", writes=True)
    def reconfigure(self, spec: Any) -> Any:
        def work() -> Work:
            self._refuse_if_template()
            if spec.changeVersion not in (None, self["config"].changeVersion):
                raise concurrent_access()
            config = vm_config.reconfigured(self.world, self["config"], spec)
            if self._boot:
                vm_config.require_hot_pluggable(self["config"], config)
            yield
            self.rename(spec.name or self["name"])
            self._follow_with_files(config, spec.deviceChange)
            before = self["config"]
            self.world.instance_uuids.add(config.instanceUuid)
            self.assign("config", replace(config, name=self["name"], modified=now()))
            self.note_policies(spec, before)

        return self.task_manager.submit(self, "ReconfigVM_Task", work())

    @soap("UpgradeVM_Task", writes=True)
    def upgrade(self, version: str | None) -> Any:
        def work() -> Work:
            self._refuse_if_template()
            self._require_power("poweredOff", requested="poweredOff")
            if (wanted := version or "vmx-21") > "vmx-21":
                raise vmodl.fault.NotSupported(msg="The host does not support this version.")
            if wanted <= self["config"].version:
                raise vim.fault.AlreadyUpgraded(msg="Its hardware is up to date already.")
            yield
            self._configure(version=wanted)

        return self.task_manager.submit(self, "UpgradeVM_Task", work())

    @soap("CustomizeVM_Task", writes=True)
    def customize(self, spec: Any) -> Any:
        def work() -> Work:
            self._refuse_if_template()
            self._require_power("poweredOff", requested="poweredOff")
            customization.check(spec, self["config"], vm_config.nics(self["config"]))
            yield
            self._identity = spec
            self._configure(tools=vim.vm.ToolsConfigInfo(pendingCustomization="imcf-package"))

        return self.task_manager.submit(self, "CustomizeVM_Task", work())

    @soap("CreateSnapshot_Task", writes=True)
    def take_snapshot(self, name: str, description: str | None, memory: bool, quiesce: bool) -> Any:
        def work() -> Work:
            self._refuse_if_template()
            stored = stored_name(name)
            yield
            snapshot = Snapshot(self, stored, description or "", memory)
            self._write_to_deltas()
            return snapshot.ref

        return self.task_manager.submit(self, "CreateSnapshot_Task", work())

    @soap("MarkAsTemplate", writes=True)
    def mark_as_template(self) -> None:
        self.require_idle()
        self._refuse_if_template()
        self._require_power("poweredOff", requested="poweredOff")
        self._configure(template=True)
        self.move_to(None)

    @soap("MarkAsVirtualMachine", writes=True)
    def mark_as_vm(self, pool: Any, host: Any) -> None:
        if not self["config"].template:
            raise vmodl.fault.NotSupported(msg="It is not a template.")
        self._cluster.require_host(host)
        self.move_to(self.world.get(pool, Pool))
        self._configure(template=False)
