"""Data disks on their way from a VM to its replacement.

Each says in a tag where it belongs, since after a crash nothing else would. From before the first
of those tags until after the last has gone, the old VM and then the new one have the tag `KEEPING`.
"""

from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple, Self

from cloudsync.adapter.engine import LATE_LANDING, Operation, Options, Step
from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.specs import bears_exactly, folded, token_of
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.compute import vm_disks
from cloudsync.azure.kinds.compute.disk import Disk, ManagedDisk
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.tags import KEEPING, KEPT_FOR, OWN_DISKS, mark_of, put_tag, tag_on
from cloudsync.azure.session import REPLICATION_LAG, AzureSession
from cloudsync.azure.wire.documents import Body, dig
from cloudsync.azure.wire.writing import Writer

_VM_TYPE = "Microsoft.Compute/virtualMachines"


class Berth(NamedTuple):
    """Where a disk goes back to. With a token of the disk's id in front, a stored format."""

    vm: str
    lun: str
    caching: str
    fate: str
    """`Delete` or `Detach` for a disk that the VM made, and empty for one that it was given."""
    mark: str

    @classmethod
    def of(cls, disk: Body) -> Self | None:
        """A copy of a disk, with its tags, has none."""
        token, *parts = (tag_on(disk, KEPT_FOR) or "").split(";")
        is_valid = token == token_of(folded(disk["id"])) and len(parts) == len(cls._fields)
        return cls(*parts) if is_valid and parts[1].isdecimal() else None

    def text_for(self, disk: ArmId) -> str:
        return ";".join([token_of(disk.key), *self])

    def vm_beside(self, disk: ArmId) -> ArmId:
        return disk.resource_group.child(_VM_TYPE, self.vm)


class Keeper:
    def __init__(self, session: AzureSession, op: Operation, vm: ArmId, mark: str) -> None:
        self._session = session
        self._op = op
        self._vm = vm
        self._mark = mark

    async def find(self, *, surely: bool = False) -> list[tuple[Berth, Body]]:
        """A role that cannot list disks cannot have begun a replacement, which asks `surely`."""
        lists, disks = self._session.disk_lists, []
        try:
            disks = await lists.tagged(self._op, self._vm.resource_group, KEPT_FOR)
        except OperationFailed as error:
            if surely or error.status != 403:
                raise
        found = ((Berth.of(disk), disk) for disk in disks)
        return [(at, disk) for at, disk in found if at and folded(at.vm) == folded(self._vm.name)]

    async def next_note(self, vm: Body, luns: Collection[int]) -> Step | None:
        """The next write that is needed for just the disks at these LUNs to say where they go."""
        wanted = {}
        for lun, slot in vm_disks.data_disks(vm).items():
            if lun in luns:
                fate = "Delete" if vm_disks.goes_with(vm, slot) else "Detach"
                fate = "" if vm_disks.was_given(vm, slot) else fate
                caching = slot.get("caching") or "None"
                berth = Berth(self._vm.name.lower(), str(lun), caching, fate, self._mark)
                wanted[ArmId.parse(slot["managedDisk"]["id"]).key] = berth
        for berth, disk in await self.find(surely=True):
            if folded(disk["id"]) not in wanted:
                return self.release(disk)
            if wanted[folded(disk["id"])] == berth:
                del wanted[folded(disk["id"])]
        for key, berth in wanted.items():
            id = ArmId.parse(key)
            if id.resource_group.key == self._vm.resource_group.key:
                return self._tagging(f"keep {id.label}", id, berth.text_for(id))
        return None

    def release(self, disk: Body) -> Step:
        id = ArmId.parse(disk["id"])
        return self._tagging(f"release {id.label}", id, None)

    async def next_leftover(self, *, of_stack: bool) -> Step | None:
        """No VM is to follow, so the disks go or stay as they would have with the old one."""
        for berth, disk in await self.find():
            if of_stack and not bears_exactly(berth.mark, self._mark):
                continue
            if berth.fate != "Delete" or disk.get("managedBy"):
                return self.release(disk)
            id = ArmId.parse(disk["id"])
            send = partial(Writer(self._session, self._op, id).delete, disk)
            return Step(f"delete {id.label}", send, shows_within=REPLICATION_LAG)
        return None

    def _tagging(self, name: str, disk: ArmId, text: str | None) -> Step:
        async def send() -> None:
            wire = self._session.wire
            current = await wire.read(self._op, wire.url_of(disk)) or {}
            await Writer(self._session, self._op, disk).retag(current, {KEPT_FOR: text})

        return Step(name, send, shows_within=REPLICATION_LAG, look_for=LATE_LANDING)


def reattach(draft: Draft, kept: Collection[tuple[Berth, Body]]) -> None:
    """In a new VM, each takes the place of the blank disk that its spec would make."""
    slots, own = vm_disks.data_disks(draft.body), []
    given = {folded(dig(slot, "managedDisk.id")) for slot in slots.values()}
    for berth, disk in kept:
        asked = slots.get(lun := int(berth.lun), {})
        if disk.get("managedBy") or folded(disk["id"]) in given or dig(asked, "managedDisk.id"):
            continue
        slots[lun] = {
            "lun": lun,
            "createOption": "Attach",
            "caching": asked.get("caching") or berth.caching,
            "deleteOption": berth.fate or "Detach",
            "managedDisk": {"id": disk["id"]},
        }
        own += [slots[lun]] if berth.fate else []
        vm_disks.allow_sku(draft, dig(disk, "sku.name"))
    if kept:
        draft.put(vm_disks.DATA_DISKS, list(slots.values()))
        put_tag(draft.body, OWN_DISKS, vm_disks.tokens_of(own) or None)
        put_tag(draft.body, KEEPING, vm_disks.NO_DISKS)


class KeptDisk(ManagedDisk):
    """How a stack finds such a disk, if its VM is gone and has left the code too."""

    vm: str | None = None

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> Any:
        return _Kept(self, session, op, options)


class _Kept(Disk):
    def bears_our_mark(self, state: Body) -> bool:
        return is_kept_by(self.options.stack, state)


def is_kept_by(stack: str | None, disk: Body) -> bool:
    """Whether it was to go with a VM of that stack."""
    if not ((berth := Berth.of(disk)) and berth.fate == "Delete"):
        return False
    return bears_exactly(berth.mark, mark_of(berth.vm_beside(ArmId.parse(disk["id"])), stack))
