"""A VM's disk files: which of them are its own, and which other VMs use them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyVmomi import vim

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import OperationFailed, in_use
from cloudsync.adapter.specs import token_of
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.vm.state import (
    ADDED_DISKS,
    CREATED,
    DEVICES,
    DISK_UUIDS,
    IMPORTING,
    OWN_DISKS,
    VMX,
    VmState,
    disks_by_target,
    system_disk,
)
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.names import unescape
from cloudsync.vsphere.wire.properties import Found, Properties, Query, Shape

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
        self._has_notes = vm.is_marked(CREATED) and not vm.is_marked(IMPORTING)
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
        if (is_noted := _identity(disk) in self.uuids.values()) or target in self.uuids:
            return is_noted
        vm, file = self._vm, file_of(disk.backing)
        place, home = place_of(file), self.home
        cloned = str(vm.extra.get(OWN_DISKS)).split(",") if self._has_notes else None
        if target not in self._added and str(disk.key) not in (cloned or ()):
            return cloned is None and place == home
        elsewhere = place.datastore != home.datastore
        return place.directory == home.directory or (elsewhere and self._is_named_for_it(file))

    def is_from_template(self, target: str, disk: Any) -> bool:
        if self._has_notes:
            return str(disk.key) in str(self._vm.extra.get(OWN_DISKS)).split(",")
        return target == system_disk(self._vm.disks)

    def first_notes(self) -> dict[str, str]:
        """For a VM that is about to get its first mark: the same disks stay its own."""
        own = {at: disk for at, disk in self._vm.disks.items() if self.is_own(at, disk)}
        added = [at for at, disk in own.items() if not self.is_from_template(at, disk)]
        keys = (str(disk.key) for at, disk in own.items() if at not in added)
        return {OWN_DISKS: ",".join(keys), ADDED_DISKS: ",".join(added)}

    def taking_over(self, disks: Mapping[str, Any]) -> dict[str, str]:
        """The change to `extraConfig` after which these disks of another VM are its own."""
        added = ",".join(filter(None, [self._vm.extra.get(ADDED_DISKS), *disks]))
        uuids = self.uuids | {target: _identity(disk) for target, disk in disks.items()}
        return {ADDED_DISKS: added, **self.noting(uuids)}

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
        """As in recordings of vCenter: `name_1` after a clash, and a UUID as a vSAN directory."""
        first_name = self._vm.own.get(VMX, "").rpartition("/")[2].removesuffix(".vmx")
        name = rf"({re.escape(first_name)}|{re.escape(self._vm.name)})(_\d+)?"
        return bool(re.search(rf"\] ({name}|{_UUID})/{name}(-\d{{6}})?\.vmdk$", file))


def own_files(disk: Any) -> list[Any]:
    """Its backings, without those of the VM that it is a linked clone of."""
    place = place_of(file_of(disk.backing))
    return [backing for backing in chain(disk) if place_of(file_of(backing)) == place]


def is_linked(disk: Any) -> bool:
    return len(own_files(disk)) < len(list(chain(disk)))


def _identity(disk: Any) -> str:
    """Where the server gives no UUID, as vcsim does not, its file stands for it."""
    return getattr(disk.backing, "uuid", None) or token_of(file_of(own_files(disk)[-1]))


_Users = dict[str, dict[str, str]]
"""For each file, the VMs' labels by their ids."""


async def other_users(
    session: VSphereSession,
    op: Operation,
    vm: Ref,
    backings: Sequence[Any],
    leaving: Collection[object] = (),
) -> dict[str, list[str]]:
    """For each of these files of `vm` that others use in any way, who they are.

    vCenter keeps no list, so the VMs of their datastores are searched, once for concurrent calls.
    """
    return await _search(session, op, _ANY_USE, {vm._moId, *leaving}, backings)


async def require_no_linked_clones(
    session: VSphereSession,
    op: Operation,
    vm: Ref,
    backings: Sequence[Any],
    leaving: Collection[object] = (),
) -> None:
    """This reads every VM's devices, since only those are sure to show a disk's parents."""
    if users := await _search(session, op, _AS_PARENT, {vm._moId, *leaving}, backings):
        clones = dict.fromkeys(label for labels in users.values() for label in labels)
        raise in_use(
            OperationFailed(f"its disks are used by {listing(clones)}. Delete linked clones first")
        )


async def disks_in_snapshot(
    session: VSphereSession, op: Operation, snapshot: Ref
) -> dict[str, Any]:
    return disks_by_target((await session.reader.values(op, snapshot, DEVICES)).get(DEVICES))


async def _search(
    session: VSphereSession,
    op: Operation,
    shape: Shape[_Users],
    but: Collection[object],
    backings: Sequence[Any],
) -> dict[str, list[str]]:
    found = {}
    datastores = dict.fromkeys(getattr(each, "datastore", None) for each in backings)
    for datastore in filter(None, datastores):
        users = await session.reader.get(op, shape, datastore) or {}
        for file in map(file_of, backings):
            if others := [label for id, label in users.get(file, {}).items() if id not in but]:
                found[file] = others
    return found


def _shape(path: str, files_in: Callable[[Any], Iterable[str]]) -> Shape[_Users]:
    def build(datastore: Properties, found: Found) -> _Users:
        users: _Users = defaultdict(dict)
        for id, vm in found.items():
            for file in files_in(vm.get(path) or ()):
                users[file][id] = f"VM {unescape(vm.get('name', ''))} ({id})"
        return users

    wanted = {vim.Datastore: ["name"], vim.VirtualMachine: ["name", path]}
    return Shape(f"{path} of a datastore's VMs", Query(wanted, [(vim.Datastore, "vm")]), build)


def _all_files(layout: Sequence[Any]) -> Iterable[str]:
    return (file for disk in layout for file in disk.diskFile)


def _parents(devices: Sequence[Any]) -> Iterable[str]:
    disks = disks_by_target(devices).values()
    return (file_of(parent) for disk in disks for parent in list(chain(disk))[1:])


_ANY_USE, _AS_PARENT = _shape(LAYOUT, _all_files), _shape(DEVICES, _parents)
