"""Which other VMs use a VM's disk files. vCenter keeps no list, so a datastore's VMs are searched.

Calls that are made together share one search.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import OperationFailed, in_use
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.vm.files import LAYOUT, chain, file_of
from cloudsync.vsphere.kinds.vm.state import DEVICES, disks_by_target
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import unescape
from cloudsync.vsphere.wire.properties import Found, Properties, Query
from cloudsync.vsphere.wire.reading import Shape

_Users = dict[str, dict[str, str]]
"""For each file, the VMs' labels by their ids."""


async def other_users(
    session: VSphereSession, op: Operation, vm: Ref, backings: Sequence[Any]
) -> dict[str, list[str]]:
    """For each of these files of `vm` that others use in any way, who they are. It costs little."""
    return await _search(session, op, _ANY_USE, vm, backings)


async def require_no_linked_clones(
    session: VSphereSession, op: Operation, vm: Ref, backings: Sequence[Any]
) -> None:
    """This reads every VM's devices, since only those are sure to show a disk's parents."""
    if users := await _search(session, op, _AS_PARENT, vm, backings):
        clones = dict.fromkeys(label for labels in users.values() for label in labels)
        raise in_use(
            OperationFailed(f"its disks are used by {listing(clones)}. Delete linked clones first")
        )


async def disks_in_snapshot(
    session: VSphereSession, op: Operation, snapshot: Ref
) -> dict[str, Any]:
    return disks_by_target((await session.reader.values(op, snapshot, DEVICES)).get(DEVICES))


async def _search(
    session: VSphereSession, op: Operation, shape: Shape[_Users], vm: Ref, backings: Sequence[Any]
) -> dict[str, list[str]]:
    found = {}
    datastores = dict.fromkeys(getattr(each, "datastore", None) for each in backings)
    for datastore in filter(None, datastores):
        users = await session.reader.get(op, shape, datastore) or {}
        for file in map(file_of, backings):
            if others := [label for id, label in users.get(file, {}).items() if id != vm._moId]:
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
