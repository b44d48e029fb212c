"""Deleting a VM, with the disks that it made and nothing else."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.adapter.engine import Step
from cloudsync.adapter.errors import Failure, Verdict
from cloudsync.azure.documents import Body, dig
from cloudsync.azure.kinds import vm_disks
from cloudsync.azure.kinds.draft import Draft, folded
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.vm_details import INTERFACES

_ATTACHMENTS = vm_disks.OS_DISK, vm_disks.DATA_DISKS, INTERFACES


class Removal:
    """Azure goes by each attachment's `deleteOption`, so those are put right first."""

    def __init__(self, vm: ArmResource[Any, Any]) -> None:
        self._vm = vm
        self._before: Body | None = None

    def next_step(self, state: Body, delete: Step, *, ours: bool, collect: bool) -> Step:
        draft = Draft(state, self._vm.session.subscription_id)
        vm_disks.settle_fates(draft, ours=ours, collect=collect)
        for link in draft.get(INTERFACES) or ():
            if folded(dig(link, "properties.deleteOption")) == "delete":
                draft.note("nics", "Delete", "Detach")
                link["properties"]["deleteOption"] = "Detach"
        if draft.changes:
            self._before = self._before or state
            return Step("choose what goes with it", partial(self._set_fates, draft, state))
        return replace(delete, send=partial(self._delete_or_undo, delete, state))

    async def _set_fates(self, draft: Draft, state: Body) -> None:
        try:
            await self._vm.patch(draft, state, _ATTACHMENTS)
        except Failure as failure:
            # A broken VM takes the setting and then fails again, which must not stop its delete.
            if not (failure.verdict is Verdict.FATAL and self._vm.op.accepted):
                raise

    async def _delete_or_undo(self, delete: Step, state: Body) -> None:
        try:
            await delete.send()
        except Failure as failure:
            if self._before and failure.verdict is Verdict.FATAL and not self._vm.op.accepted:
                with suppress(Failure):
                    await self._vm.patch(Draft(self._before, ""), state, _ATTACHMENTS)
            raise
