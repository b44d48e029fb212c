"""Snapshots of a whole VM, and of one of its disks."""

from cloudsync.testing.opennebula.documents import Document
from cloudsync.testing.opennebula.errors import Code, Refusal
from cloudsync.testing.opennebula.session import Session
from cloudsync.testing.opennebula.template import Template, Vector, number
from cloudsync.testing.opennebula.vm import State as S
from cloudsync.testing.opennebula.vm import Vm
from cloudsync.testing.opennebula.vm_hotplug import find_disk
from cloudsync.testing.opennebula.vm_lifecycle import hotplug, step_for

_SYSTEM = {S.RUNNING: S.HOTPLUG_SNAPSHOT}
_DISK_CREATE = {S.RUNNING: S.DISK_SNAPSHOT, S.POWEROFF: S.DISK_SNAPSHOT_POWEROFF}
_DISK_REVERT = {S.POWEROFF: S.DISK_SNAPSHOT_REVERT_POWEROFF}
_DISK_DELETE = {S.RUNNING: S.DISK_SNAPSHOT_DELETE, S.POWEROFF: S.DISK_SNAPSHOT_DELETE_POWEROFF}


def create(session: Session, vm_id: int, name: str) -> int:
    vm = session.get(Vm, vm_id)
    step = step_for(vm, _SYSTEM, "create a new snapshot for")
    taken = [int(snapshot["SNAPSHOT_ID"]) for snapshot in vm.template.vectors("SNAPSHOT")]
    snapshot_id = max(taken, default=-1) + 1
    if not Template.of(NAME=name).storable:
        return snapshot_id  # Seen on oned: the call succeeds, and nothing is stored.
    snapshot = {
        "HYPERVISOR_ID": "",
        "NAME": name or f"snapshot-{snapshot_id}",
        "SNAPSHOT_ID": str(snapshot_id),
        "SYSTEM_DISK_SIZE": str(vm.memory),
        "TIME": str(session.drivers.now()),
    }
    vm.template.add("SNAPSHOT", snapshot)
    _work_on(session, vm, step, snapshot, "CREATE")
    return snapshot_id


def change(action: str, session: Session, vm_id: int, snapshot_id: int) -> int:
    """REVERT to a snapshot, or DELETE it."""
    vm, attempt = session.get(Vm, vm_id), f"{action.lower()} snapshot {snapshot_id} for"
    step = step_for(vm, _SYSTEM, attempt)
    if (snapshot := vm.template.find("SNAPSHOT", snapshot_id)) is None:
        raise Refusal(f"Could not {attempt} VM {vm_id}, it does not exist.", Code.ACTION)
    _work_on(session, vm, step, snapshot, action)
    return vm_id


def _work_on(session: Session, vm: Vm, step: S, snapshot: Vector, action: str) -> None:
    def finish(worked: bool) -> None:
        del snapshot["ACTION"], snapshot["ACTIVE"]
        snapshot["HYPERVISOR_ID"] = f"snap-{snapshot['SNAPSHOT_ID']}"
        if action == ("DELETE" if worked else "CREATE"):
            vm.template.discard("SNAPSHOT", snapshot)

    snapshot |= {"ACTION": action, "ACTIVE": "YES"}
    hotplug(session, vm, step, "snapshot", finish)


def create_for_disk(session: Session, vm_id: int, disk_id: int, name: str) -> int:
    vm = session.get(Vm, vm_id)
    disk = find_disk(vm, disk_id)
    if "IMAGE_ID" not in disk:
        raise Refusal(f"Cannot make snapshots on disks of type: {disk['TYPE']}", Code.ACTION)
    step = step_for(vm, _DISK_CREATE, "create a new disk snapshot for")
    tree = vm.disk_snapshots.setdefault(
        disk_id,
        {"ALLOW_ORPHANS": "NO", "CURRENT_BASE": -1, "DISK_ID": disk_id}
        | {"NEXT_SNAPSHOT": 0, "SNAPSHOT": []},
    )
    snapshot_id: int = tree["NEXT_SNAPSHOT"]
    parent = next((one["ID"] for one in tree["SNAPSHOT"] if "ACTIVE" in one), -1)
    snapshot = {"DATE": session.drivers.now(), "ID": snapshot_id, "NAME": name, "PARENT": parent}
    snapshot["SIZE"] = int(number(disk["SIZE"]))
    tree["NEXT_SNAPSHOT"] += 1
    tree["SNAPSHOT"].append(snapshot)
    _add_up(disk, tree)
    _work_on_disk(session, vm, step, disk, snapshot, "CREATE")
    return snapshot_id


def change_for_disk(
    action: str, session: Session, vm_id: int, disk_id: int, snapshot_id: int
) -> int:
    """REVERT to a disk's snapshot, or DELETE it."""
    vm = session.get(Vm, vm_id)
    disk = find_disk(vm, disk_id)
    if action == "REVERT":
        step = step_for(vm, _DISK_REVERT, "revert to disk snapshot for")
    else:
        step = step_for(vm, _DISK_DELETE, "delete disk snapshot from")
    for snapshot in vm.disk_snapshots.get(disk_id, {}).get("SNAPSHOT", ()):
        if snapshot["ID"] == snapshot_id:
            _work_on_disk(session, vm, step, disk, snapshot, action)
            return vm_id
    raise Refusal("Snapshot does not exist", Code.ACTION)


def _work_on_disk(
    session: Session, vm: Vm, step: S, disk: Vector, snapshot: Document, action: str
) -> None:
    tree = vm.disk_snapshots[int(disk["DISK_ID"])]

    def finish(worked: bool) -> None:
        del disk["DISK_SNAPSHOT_ACTIVE"], disk["DISK_SNAPSHOT_ID"]
        if action == ("DELETE" if worked else "CREATE"):
            tree["SNAPSHOT"].remove(snapshot)
            _add_up(disk, tree)
        elif worked:
            for one in tree["SNAPSHOT"]:
                one.pop("ACTIVE", None)
            snapshot["ACTIVE"] = "YES"

    disk |= {"DISK_SNAPSHOT_ACTIVE": "YES", "DISK_SNAPSHOT_ID": str(snapshot["ID"])}
    hotplug(session, vm, step, "snapshot", finish)


def _add_up(disk: Vector, tree: Document) -> None:
    disk["DISK_SNAPSHOT_TOTAL_SIZE"] = str(sum(one["SIZE"] for one in tree["SNAPSHOT"]))
