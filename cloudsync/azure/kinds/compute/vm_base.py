"""What holds for a VM however it is given: whose it is, and what goes with it on a delete."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cloudsync.adapter.engine import Step
from cloudsync.adapter.errors import Failure, NotFound, Verdict, not_ours
from cloudsync.adapter.specs import bears, folded, parse_record
from cloudsync.azure.kinds.compute import vm_details, vm_disks
from cloudsync.azure.kinds.compute.options import Profiled
from cloudsync.azure.kinds.compute.vm_details import INTERFACES
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.resource import R, S
from cloudsync.azure.kinds.tags import VM_NOTES, mark_of, mark_on, record_in
from cloudsync.azure.wire.documents import Body, dig

ATTACHMENTS = "tags", vm_disks.OS_DISK, vm_disks.DATA_DISKS, INTERFACES


class VmBase(Profiled[S, R]):
    collects = False
    """Whether to delete the disks that another tool's VM made. JSON may have asked to keep one."""
    _before_removal: Body | None = None

    @abstractmethod
    def could_create(self) -> bool:
        """Whether its spec is enough for a new VM, and so may only by chance name this one."""

    def could_create_vm(self) -> bool:
        return self.could_create()

    @property
    def mark(self) -> str:
        """Only a stack needs a generic VM's API version in it, by which to delete the VM later."""
        return super().mark or mark_of(replace(self.id, version=None), None)

    def free_tags(self, state: Body | None) -> int:
        return super().free_tags(state) - len(VM_NOTES)

    async def read_alone(self) -> Body | None:
        return await vm_details.read_with_power(self.session, self.op, self.id)

    def draft(self, state: Body | None) -> Draft:
        draft = super().draft(state and self.ours(state))
        if state:
            # Extensions come without their secrets, which a PUT would then erase
            # (terraform-provider-azurerm#1600).
            draft.put(vm_details.EXTENSIONS, None)
            draft.put(vm_details.INSTANCE_VIEW, None)
        return draft

    def step_to(self, draft: Draft, state: Body | None) -> Step | None:
        if state and vm_details.is_failed_by_extension(state):
            state = vm_details.as_sound(state)
        return super().step_to(draft, state)

    async def is_protected(self, state: Body) -> bool:
        """Its delete takes its extensions along."""
        records = map(parse_record, map(record_in, state.get(vm_details.EXTENSIONS) or ()))
        return any(each and each.protects for each in records) or await super().is_protected(state)

    def ours(self, state: Body | None) -> Body:
        if state is None:
            raise NotFound("it does not exist")
        if self.could_create() and not (self.options.adopt or bears(mark_on(state), self.mark)):
            raise not_ours("a VM")
        return state

    async def next_removal(self, state: Body) -> Step:
        """Azure goes by each attachment's `deleteOption`, so those are put right first."""
        body = self.as_it_should_go(self.ours(state))
        await self.spare_disks(body)
        if any(dig(body, path) != dig(state, path) for path in ATTACHMENTS):
            self._before_removal = self._before_removal or state
            return Step("choose what goes with it", partial(self._patch_options, body, state))
        return await self.last_word(state) or await super().next_removal(state)

    def as_it_should_go(self, state: Body) -> Body:
        draft, ours = Draft(state, self.session.settings), bears(mark_on(state), self.mark)
        # We tell each disk that we make to go with its VM. If one is to stay, someone chose that.
        vm_disks.set_delete_options(draft, ours=ours, collect=self.collects and not ours)
        for link in draft.get(INTERFACES) or ():
            if folded(dig(link, "properties.deleteOption")) == "delete":
                link["properties"]["deleteOption"] = "Detach"
        return draft.body

    async def spare_disks(self, body: Body) -> None:
        """Edit it so that the disks stay which a later VM is to get."""

    async def last_word(self, state: Body) -> Step | None:
        """A write that must come just before the delete."""
        return None

    async def _patch_options(self, body: Body, state: Body) -> None:
        try:
            await self.patch(body, state, ATTACHMENTS)
        except Failure as failure:
            # A broken VM takes the setting and then fails again, which must not stop its delete.
            if not (failure.verdict is Verdict.FATAL and self.op.accepted):
                raise

    async def _delete(self, current: Body) -> None:
        """If Azure refuses, the options go back to what they were."""
        try:
            await super()._delete(current)
        except Failure as failure:
            is_refused = failure.verdict is Verdict.FATAL and not self.op.accepted
            if self._before_removal and is_refused and not self.options.replacing:
                with suppress(Failure):
                    await self.patch(self._before_removal, current, ATTACHMENTS)
            raise
