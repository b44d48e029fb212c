"""One read of a VM, and what follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pyVmomi import vim, vmodl

from cloudsync.core.marks import bears, mark_for
from cloudsync.core.operation import Operation
from cloudsync.vsphere import properties, tasks
from cloudsync.vsphere.addresses import Address, usable_addresses
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.inventory import unescape
from cloudsync.vsphere.properties import Properties
from cloudsync.vsphere.watcher import GUEST
from cloudsync.vsphere.wire import Wire

# A stored format: keys in `extraConfig`, each with the VM's mark as its value.
CREATED = "cloudsync.mark"
UNFINISHED = "cloudsync.unfinished"
# And one with the device keys of the disks that it was cloned with, separated by commas.
OWN_DISKS = "cloudsync.disks"

Power = Literal["on", "off", "suspended"]

_POWER: dict[str, Power] = {"poweredOn": "on", "poweredOff": "off", "suspended": "suspended"}
_CONFIG = ("changeVersion", "extraConfig", "files.vmPathName", "hardware.device", "template")
_PATHS = {
    vim.VirtualMachine: ("name", "parent", *GUEST, *(f"config.{path}" for path in _CONFIG)),
    vim.HostSystem: ("name", "parent"),
    vim.Task: tasks.SUMMARY,
}


def mark(folder: Ref, name: str) -> str:
    return mark_for("vsphere", "vm", folder._moId, name)


@dataclass(frozen=True)
class VmState:
    own: dict[str, Any]
    ref: Ref
    host: str | None
    cluster: Ref | None
    busy_with: Sequence[Properties]

    @classmethod
    async def read(cls, wire: Wire, op: Operation, ref: Ref) -> Self | None:
        follow = [tasks.RECENT, (vim.VirtualMachine, "runtime.host")]
        found = await properties.read(wire, op, ref, _PATHS, follow)
        if ref not in found:
            return None
        # A user may have rights on a VM and none on its host.
        host = next((each for r, each in found.items() if isinstance(r, vim.HostSystem)), None)
        name, cluster = (host.get("name"), host.get("parent")) if host else (None, None)
        busy_with = [task for task in tasks.unfinished(found) if not tasks.is_clone(task)]
        return cls(found[ref].checked(), ref, name and unescape(name), cluster, busy_with)

    @property
    def name(self) -> str:
        return unescape(self.own["name"])

    @property
    def folder(self) -> Ref | None:
        return self.own.get("parent")

    @property
    def power(self) -> Power:
        return _POWER[self.own["runtime.powerState"]]

    @property
    def addresses(self) -> list[Address]:
        """None while it is off: Tools' last report lingers."""
        guest = self.own.get("guest.net"), self.own.get("guest.ipStack")
        devices = self.own.get("config.hardware.device")
        return usable_addresses(*guest, devices) if self.power == "on" else []

    @property
    def is_a_shell(self) -> bool:
        return not self.own.get("config.hardware.device")

    @property
    def borrowed_disks(self) -> list[Any]:
        """Disks that were not made with the VM, such as a volume that was attached later."""
        datastore, home = _place(self.own.get("config.files.vmPathName", ""))
        cloned = str(self._extra(OWN_DISKS)).split(",") if self.is_marked(CREATED) else None

        def is_own(disk: Any) -> bool:
            store, directory = _place(getattr(disk.backing, "fileName", ""))
            return directory == home and (str(disk.key) in cloned if cloned else store == datastore)

        return [disk for disk in disks(self.own) if not is_own(disk)]

    def is_marked(self, key: str) -> bool:
        return self.folder is not None and bears(self._extra(key), mark(self.folder, self.name))

    def _extra(self, key: str) -> Any:
        options = self.own.get("config.extraConfig") or ()
        return {option.key: option.value for option in options}.get(key)

    def as_vendor_object(self) -> Any:
        values = [
            vmodl.DynamicProperty(name=k, val=v) for k, v in self.own.items() if v is not None
        ]
        return vmodl.query.PropertyCollector.ObjectContent(obj=self.ref, propSet=values)


def disks(vm: Mapping[str, Any]) -> list[Any]:
    devices = vm.get("config.hardware.device") or ()
    return [each for each in devices if isinstance(each, vim.vm.device.VirtualDisk)]


def _place(path: str) -> tuple[str, str]:
    """The datastore and directory of `[datastore] web-1/disk.vmdk`."""
    datastore, _, rest = path.partition("]")
    return datastore, rest.strip().rpartition("/")[0]
