"""A VM that is given as JSON, with the guards that a `VirtualMachine` has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cloudsync.adapter.engine import Lock, Step
from cloudsync.adapter.errors import not_ours
from cloudsync.adapter.specs import bears
from cloudsync.azure.documents import Body, dig
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds import vm_details, vm_disks
from cloudsync.azure.kinds.draft import Draft, folded
from cloudsync.azure.kinds.generic import Generic
from cloudsync.azure.kinds.generic_guards import demand
from cloudsync.azure.kinds.generic_paths import at, members_at, replaced
from cloudsync.azure.kinds.vm_details import SIZE
from cloudsync.azure.kinds.vm_disks import DATA_DISKS, OS_DISK
from cloudsync.azure.kinds.vm_removal import Removal
from cloudsync.azure.kinds.writing import Writer
from cloudsync.azure.marks import mark_of, mark_on

_IMAGE = "properties.storageProfile.imageReference"
_SOURCES = _IMAGE, f"{OS_DISK}.createOption"
_FIRST_WITH_DELETE_OPTION = "2021-03-01"


class GenericVm(Generic):
    _removal: Removal | None = None

    @property
    def mark(self) -> str:
        """Only a stack needs the API version in it, by which to delete the VM later."""
        return super().mark or mark_of(replace(self.id, version=None), None)

    async def locks(self, *, deleting: bool) -> list[Lock]:
        if deleting:  # An older API version would hide what goes with the VM.
            self.id = replace(self.id, version=None)
            self.writer = Writer(self.session, self.op, self.id)
        return await super().locks(deleting=deleting)

    async def read(self) -> Body | None:
        return await vm_details.read_with_power(self.session, self.op, self.id)

    def draft(self, state: Body | None) -> Draft:
        if state is None:
            return super().draft(state)
        self._check_ours(state)
        draft = super().draft(state)
        if folded(draft.get(SIZE)) != folded(dig(state, SIZE)):
            if vm_details.may_be_running(state):
                demand(draft, SIZE, "restart")
            draft.changes += vm_disks.lost_by(state, "a new size")
        return draft

    def edit(self, draft: Draft) -> None:
        if not draft.creating:
            vm_details.drop_views(draft)
        luns = [at(slot, "lun") for slot in members_at(self._body, DATA_DISKS)]
        if draft.creating or not luns or not all(type(lun) is int for lun in luns):
            super().edit(draft)
        else:  # Azure knows a data disk by its LUN, and names it only once it exists.
            draft.put(DATA_DISKS, _by_lun(draft.get(DATA_DISKS) or ()))
            self.merge(draft, replaced(self._body, DATA_DISKS, _by_lun))
            draft.put(DATA_DISKS, list(draft.get(DATA_DISKS).values()))
        if self.spec.api_version >= _FIRST_WITH_DELETE_OPTION:
            _tie_new_disks_to_it(draft)

    async def contents(self, body: Body) -> Sequence[ArmId]:
        return ()  # Its extensions are a part of it.

    async def next_removal(self, state: Body) -> Step:
        self._check_ours(state)
        self._removal, ours = self._removal or Removal(self), bears(mark_on(state), self.mark)
        # A generic body can ask for a disk to stay, and one that did may not be at hand now.
        delete = await super().next_removal(state)
        return self._removal.next_step(state, delete, ours=ours, collect=False)

    def _check_ours(self, state: Body) -> None:
        could_create = any(at(self._body, path) for path in _SOURCES)
        if could_create and not (self.options.adopt or bears(mark_on(state), self.mark)):
            raise not_ours("a VM")


def _by_lun(slots: Sequence[Any]) -> dict[str, Any]:
    return {str(at(slot, "lun")): slot for slot in slots}


def _tie_new_disks_to_it(draft: Draft) -> None:
    """The disks that a write makes go with the VM, unless the body says otherwise."""
    if draft.get(_IMAGE) and not at(draft.body, OS_DISK):
        draft.put(OS_DISK, {"createOption": "FromImage"})
    for slot in [at(draft.body, OS_DISK), *members_at(draft.body, DATA_DISKS)]:
        exists = at(slot, "managedDisk.id") or at(slot, "vhd")
        if isinstance(slot, dict) and not (exists or at(slot, "deleteOption")):
            slot["deleteOption"] = "Delete"
