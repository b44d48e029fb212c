"""A VM's disk files, and which of them are its own."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from cloudsync.vsphere.kinds.vm.state import (
    ADDED_DISKS,
    CREATED,
    DEVICES,
    DISK_UUIDS,
    OWN_DISKS,
    VMX,
    VmState,
    disks_by_target,
)

LAYOUT = "layout.disk"
"""Only the names of a VM's disk files: a small part of what its devices take to read."""

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class Place(NamedTuple):
    datastore: str
    directory: str


def place_of(path: str) -> Place:
    """From a path such as `[datastore] web-1/disk.vmdk`."""
    datastore, _, rest = path.partition("]")
    return Place(datastore, rest.strip().rpartition("/")[0])


def file_of(backing: Any) -> str:
    return getattr(backing, "fileName", None) or ""


def chain(disk: Any) -> Iterator[Any]:
    """The backing that it writes to, and then those that it reads through to."""
    backing = disk.backing
    while backing is not None:
        yield backing
        backing = getattr(backing, "parent", None)


def clone_depth(vm: Mapping[str, Any]) -> int:
    """0, or for a linked clone 1 more than its source's. `vm` has `LAYOUT`."""
    places = ({place_of(file) for file in disk.diskFile} for disk in vm.get(LAYOUT) or ())
    return max(map(len, places), default=1) - 1


class Ownership:
    """Tells the disks that were made with or for a VM from those that were attached to it."""

    def __init__(self, vm: VmState) -> None:
        self._vm = vm
        self._added = str(vm.extra.get(ADDED_DISKS)).split(",")
        mark, *entries = str(vm.extra.get(DISK_UUIDS)).split(",")
        pairs = (entry.partition("=")[::2] for entry in entries)
        self.uuids: dict[str, str] = dict(pairs) if mark == vm.mark else {}
        """By target, of the disks that cloudsync has added outside the VM's home."""

    @property
    def home(self) -> Place:
        return place_of(self._vm.own.get(VMX, ""))

    def is_own(self, target: str, disk: Any) -> bool:
        # A first-class disk, such as a Kubernetes volume, can be migrated into the VM's home.
        if disk.vDiskId:
            return False
        uuid = getattr(disk.backing, "uuid", None)
        if target in self.uuids or uuid in self.uuids.values():
            return uuid in self.uuids.values()
        vm, file = self._vm, file_of(disk.backing)
        place, home = place_of(file), self.home
        cloned = str(vm.extra.get(OWN_DISKS)).split(",") if vm.is_marked(CREATED) else None
        if target not in self._added and str(disk.key) not in (cloned or ()):
            return cloned is None and place == home
        elsewhere = place.datastore != home.datastore
        return place.directory == home.directory or (elsewhere and self._is_named_for_it(file))

    def uuids_to_note(self, targets: Iterable[str] | None) -> dict[str, str]:
        """Of the disks that have just been added at these targets, or with `None` at any."""
        disks = disks_by_target(self._vm.own.get(DEVICES))
        return {
            target: uuid
            for target in (self._added if targets is None else targets)
            if target in self._added and (disk := disks.get(target))
            if place_of(file_of(disk.backing)) != self.home
            if (uuid := getattr(disk.backing, "uuid", None))
        }

    def noting(self, uuids: Mapping[str, str]) -> dict[str, str]:
        """The change to `extraConfig` after which these are all that is noted."""
        entries = [f"{target}={uuid}" for target, uuid in uuids.items()]
        value = ",".join([self._vm.mark, *entries]) if entries else ""
        return {} if uuids == self.uuids else {DISK_UUIDS: value}

    def _is_named_for_it(self, file: str) -> bool:
        """As vCenter names a VM's disk on another datastore: a directory can be a UUID on vSAN."""
        first_name = self._vm.own.get(VMX, "").rpartition("/")[2].removesuffix(".vmx")
        name = rf"({re.escape(first_name)}|{re.escape(self._vm.name)})(_\d+)?"
        return bool(re.search(rf"\] ({name}|{_UUID})/{name}(-\d{{6}})?\.vmdk$", file))
