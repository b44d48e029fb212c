"""Making an empty VM, whose guest is installed from a CD-ROM or the network."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Step
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import Change
from cloudsync.vsphere.kinds.vm.handle import Edit, config_spec
from cloudsync.vsphere.kinds.vm.legacy import Legacy
from cloudsync.vsphere.kinds.vm.making import Config, Maker, creating
from cloudsync.vsphere.kinds.vm.origins import Origin
from cloudsync.vsphere.kinds.vm.state import DEVICES, ORIGIN, OWN_NICS
from cloudsync.vsphere.kinds.vm.storage import Storage
from cloudsync.vsphere.wire.names import escape

_DEFAULTS = {"numCPUs": 1, "memoryMB": 1024}


class FromScratch(Maker):
    source = "empty VM"

    async def original(self) -> Config:
        """Every VM gets two IDE controllers unasked (govmomi's capture of an ESXi)."""
        for field in ("linked_clone", "template_snapshot", "customization"):
            if getattr(self.spec, field):
                raise InvalidSpec(
                    f"it does not exist, and with {field}= creating it needs template="
                )
        ide = [vim.vm.device.VirtualIDEController(key=200 + bus, busNumber=bus) for bus in (0, 1)]
        sizes = {"config.hardware.numCPU": 1, "config.hardware.memoryMB": 1024}
        return {DEVICES: ide, **sizes}

    async def step(
        self, original: Config, edit: Edit, legacy: Legacy | None, changes: Sequence[Change]
    ) -> Step:
        spec, storage = self.spec, Storage(self.vm, await self.placement())
        location = await storage.location()
        store = await self.session.reader.values(self.op, location.pop("datastore"), "name")
        notes = {ORIGIN: str(Origin("guest_id"))}
        extra, fields = await self.first_config(original, edit, legacy, notes)
        slots = ",".join(map(str, edit.nic_slots)) or "none"
        config = config_spec(
            {key: value for key, value in extra.items() if value} | {OWN_NICS: slots},
            name=escape(str(spec.name)),
            files=vim.vm.FileInfo(vmPathName=f"[{store['name']}]"),
            version=spec.hardware_version and f"vmx-{spec.hardware_version:02}",
            vmProfile=await storage.profile(),
            **_DEFAULTS | fields,
        )
        return creating("create", partial(self._create, {"config": config, **location}), changes)

    async def wait_for_late_create(self) -> bool:
        await self.session.clones.wait_for_unexplained(self.op, self.vm.parent)
        return True

    async def _create(self, arguments: dict[str, Any]) -> None:
        """A second request, after a lost one, fails on the name, and the next read finds the VM."""
        invoke = self.session.invoke
        self.vm.ref = await invoke(self.op, "create", "CreateVM_Task", self.vm.parent, arguments)
