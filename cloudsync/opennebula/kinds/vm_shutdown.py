"""Letting a guest shut down before its VM is deleted, if it writes to a disk that outlives it."""

from dataclasses import replace

from cloudsync.adapter.engine import now
from cloudsync.adapter.errors import OperationFailed
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.vm_base import VmBase
from cloudsync.opennebula.kinds.writes import Write
from cloudsync.opennebula.object_types import VM
from cloudsync.opennebula.states import Phase, progress, status, summary

_GRACE = 300


class Shutdown:
    def __init__(self) -> None:
        self.has_had_its_time = False

    def first_step(self, resource: VmBase, vm: Document) -> Write | None:
        """`None` if the VM may now be terminated without asking."""
        if not any(disk.get("PERSISTENT") == "YES" for disk in vm.vectors("TEMPLATE/DISK")):
            return None
        if status(vm).name == "EPILOG_FAILURE":
            # oned would now drop the host's files, which can be the only ones with the last writes.
            raise OperationFailed(
                f"VM {vm.id} is in state {summary(vm)}, so its persistent disks may not be saved. "
                'recover(vm) tries again, and recover(vm, how="success") gives them up',
                code="EPILOG_FAILURE",
            )
        if self.has_had_its_time or status(vm).name not in ("RUNNING", "UNKNOWN"):
            return None
        write = resource.step("shut down and terminate", "action", "terminate", vm.id)

        async def send() -> None:
            await write.send()
            await _until_it_ends(resource, vm)
            self.has_had_its_time = True

        return replace(write, send=send)


async def _until_it_ends(resource: VmBase, vm: Document) -> None:
    """Or until the driver gives up and the VM runs on, or the guest's time is over."""
    over_at, moved, before = now() + _GRACE, False, progress(vm)

    def judge(seen: Document | None) -> str | None:
        nonlocal moved
        seen = seen or vm
        moved = moved or progress(seen) != before
        if status(seen).name == "SHUTDOWN" or not moved:
            return summary(seen) if now() < over_at else None
        return summary(seen) if status(seen).phase is Phase.BUSY else None

    what = f"the guest of VM {vm.id} to shut down"
    await resource.session.watcher.until(resource.op, VM, vm, judge, what=what, states_only=True)
