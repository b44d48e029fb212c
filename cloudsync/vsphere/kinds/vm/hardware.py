"""Comparing a VM's configuration with its spec, to give one reconfigure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pyVmomi import vim

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import Change, merge_entries
from cloudsync.vsphere.kinds.base import as_read, differing
from cloudsync.vsphere.kinds.vm.disks import Disks
from cloudsync.vsphere.kinds.vm.nics import Nics
from cloudsync.vsphere.kinds.vm.state import (
    ADDED_DISKS,
    AUTO_CORES,
    DEVICES,
    HOT_MEMORY_LIMIT,
    HOT_MEMORY_STEP,
    SETTINGS,
    extra_config,
)
from cloudsync.vsphere.kinds.vm_devices import Edit
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.encoding import unchecked
from cloudsync.vsphere.wire.inventory import Near

if TYPE_CHECKING:
    from cloudsync.vsphere.kinds.vm.spec import VirtualMachine

_SPEC_FIELDS = {
    "cpus": "numCPUs",
    "cores_per_socket": "numCoresPerSocket",
    "memory_mb": "memoryMB",
    "cpu_hot_add": "cpuHotAddEnabled",
    "memory_hot_add": "memoryHotAddEnabled",
    "annotation": "annotation",
}
_ASKING = (*SETTINGS, "disks", "nics", "extra_config", "customization")
_HOT_ADD = {"cpus": "cpu_hot_add", "memory_mb": "memory_hot_add"}
_UNSET = {"cpu_hot_add": False, "memory_hot_add": False, "annotation": "", "cores_per_socket": 1}
# What Tools and cloud-init keep under `guestinfo.`.
_GUESTS_OWN = ("vmtools", "vmware", "appinfo", "detailed", "gc", "driver", "toolsinstallerrcode")
_CLOUD_INIT = ("metadata", "userdata", "vendordata")


def asks_for_hardware(spec: "VirtualMachine") -> bool:
    return any(getattr(spec, name) is not None for name in _ASKING)


class Hardware:
    """A spec's settings, devices and extra configuration."""

    def __init__(
        self, session: VSphereSession, op: Operation, spec: "VirtualMachine", near: Near | None
    ) -> None:
        self._spec = spec
        self._disks = Disks(session, op, spec.disks, near)
        self._nics = Nics(session, op, spec.nics, near)

    async def plan(
        self,
        own: Mapping[str, Any],
        networks: Mapping[str, str],
        *,
        running: bool,
        linked: bool | None = None,
    ) -> Edit:
        edit, devices = Edit(running), own.get(DEVICES) or ()
        self._plan_settings(edit, own)
        await self._disks.plan(edit, devices, linked=linked)
        await self._nics.plan(edit, devices, networks)
        if self._spec.extra_config is not None:
            self._plan_extra_config(edit, extra_config(own))
        if edit.added_disks:
            earlier = extra_config(own).get(ADDED_DISKS)
            edit.extra[ADDED_DISKS] = ",".join(filter(None, [earlier, *edit.added_disks]))
        return edit

    def _plan_settings(self, edit: Edit, own: Mapping[str, Any]) -> None:
        current: dict[str, Any] = {
            name: own.get(path) or _UNSET.get(name) for name, path in SETTINGS.items()
        }
        # ESXi then chooses them anew at each power-on. A match is worth no restart or refusal.
        matches = self._spec.cores_per_socket == current["cores_per_socket"]
        if own.get(AUTO_CORES) and not (matches and (edit.running or own.get("config.template"))):
            current["cores_per_socket"] = None
        changes = differing({name: getattr(self._spec, name) for name in SETTINGS}, current)
        for change in changes:
            edit.note(change.field, change.before, change.after, while_off=not _is_hot(change, own))
            edit.fields[_SPEC_FIELDS[change.field]] = change.after
        if edit.fields.keys() & {"numCPUs", "numCoresPerSocket"}:
            cpus = self._spec.cpus or current["cpus"] or 0
            cores = self._spec.cores_per_socket or current["cores_per_socket"] or 1
            if cpus % cores:
                raise InvalidSpec(f"{cpus} cpus do not divide into {cores} cores_per_socket")

    def _plan_extra_config(self, edit: Edit, current: dict[str, Any]) -> None:
        merged, changes = merge_entries(
            "extra_config",
            current,
            self._spec.extra_config,
            fold=str.lower,
            same=_same_value,
            generated=_generated,
        )
        edit.changes += changes
        for change in changes:
            key = change.field.partition(".")[2]
            edit.extra[key] = merged.get(key, "")


def config_spec(extra: Mapping[str, str], **fields: Any) -> Any:
    options = [
        unchecked(vim.option.OptionValue, key=key, value=value) for key, value in extra.items()
    ]
    return unchecked(vim.vm.ConfigSpec, extraConfig=options, **fields)


def _is_hot(change: Change, own: Mapping[str, Any]) -> bool:
    """Whether a running VM can take it."""
    if change.field not in _HOT_ADD:
        return change.field == "annotation"
    growth = change.after - (change.before or 0)
    if growth < 0 or not own.get(SETTINGS[_HOT_ADD[change.field]]):
        return False
    if change.field == "cpus":
        return not growth % (own.get(SETTINGS["cores_per_socket"]) or 1)
    fits = change.after <= (own.get(HOT_MEMORY_LIMIT) or change.after)
    return fits and not growth % (own.get(HOT_MEMORY_STEP) or 1)


def _same_value(key: str, have: Any, want: str) -> bool:
    if want.lower() in ("true", "false"):  # ESXi writes some of these back in capitals.
        return str(have).lower() == want.lower()
    return bool(as_read(str(have)) == as_read(want))


def _generated(key: str) -> bool:
    """ESXi keeps much of a VM's own state here, so `Exactly` prunes only users' `guestinfo`."""
    prefix, topic, *_ = *key.lower().split("."), ""
    return prefix != "guestinfo" or topic in _GUESTS_OWN + _CLOUD_INIT
