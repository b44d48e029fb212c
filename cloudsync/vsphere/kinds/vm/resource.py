"""A VM on the write path: how it is read, created, awaited, removed, started and stopped."""

import copy
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cloudsync.adapter.engine import (
    Admission,
    Judge,
    Operation,
    Options,
    Step,
    refused,
)
from cloudsync.adapter.errors import (
    InvalidSpec,
    NotFound,
    OperationFailed,
    in_use,
    not_ours,
    would_lose_data,
)
from cloudsync.adapter.specs import Change
from cloudsync.vsphere.kinds.entity import EntitySpec
from cloudsync.vsphere.kinds.vm.clone import Cloning
from cloudsync.vsphere.kinds.vm.deploying import Deploying
from cloudsync.vsphere.kinds.vm.entries import VmEntries
from cloudsync.vsphere.kinds.vm.guest import Guest
from cloudsync.vsphere.kinds.vm.handle import Shutdown, cannot_start
from cloudsync.vsphere.kinds.vm.importing import Importing
from cloudsync.vsphere.kinds.vm.legacy import Legacy
from cloudsync.vsphere.kinds.vm.making import Maker
from cloudsync.vsphere.kinds.vm.policies import given_in
from cloudsync.vsphere.kinds.vm.replacement import VmReplacer
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult
from cloudsync.vsphere.kinds.vm.scratch import FromScratch
from cloudsync.vsphere.kinds.vm.state import BRIEF, DEVICES, RESTARTING, RESTARTING_FOR, VmState
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import obstacles
from cloudsync.vsphere.wire.codec import Ref

_MAKERS: dict[str, type[Maker]] = {
    "template": Cloning,
    "ovf": Importing,
    "library_item": Deploying,
    "guest_id": FromScratch,
}
_ORIGINS = "template=, ovf=, library_item= or, for an empty VM, guest_id="
_UNFINISHED = Change("replacement", "unfinished", "finished")


class Vm(VmReplacer, VmEntries):
    """A VM's spec, bound to one call."""

    _takes_retired = False
    """Whether a delete has found nothing, and now looks for what a replacement has left."""
    _outgoing: Legacy | None = None
    """That of the VM whose replacement is being checked."""

    @property
    def _guest(self) -> Guest:
        return Guest(self)

    @cached_property
    def _maker(self) -> Maker:
        return _MAKERS[self.spec._origin or "template"](self)

    @property
    def _admission(self) -> Admission | None:
        """A stack has planned them all already, and has a `limit` of its own."""
        if self.options.stack or not (template := self.spec.template):
            return None
        return self.session.clones.admission(template, self.spec.folder)

    async def wait_for_turn(self) -> None:
        """Neither a VM that exists nor one whose predecessor has just been stopped is held up."""
        admission = None if self.op.writes.sent or self.spec.id else self._admission
        if admission and not admission.try_enter(self.op):
            if await self.find() is None:
                await admission.enter(self.op)
            self.ref = self.parent = None  # Only what is found under the lock counts.

    async def find(self) -> Ref | None:
        if not await super().find() and self._takes_retired and (old := await self._find_retired()):
            self.ref = old.ref
        return self.ref

    async def read(self) -> VmState | None:
        untouched, self._untouched = self._untouched, None
        state = untouched or await super().read()
        if state and state.notes.is_retired and not (self.spec.id or self._takes_retired):
            self.ref = state = None  # It has given up its name since we found it.
        return state

    async def settled(self, state: VmState) -> VmState | None:
        found: VmState | None = state
        # vCenter can list a VM that is still being cloned, as yet with no configuration.
        if self.shape is not BRIEF and state.lacks_devices and await self._wait_for_clones():
            self.ref = None
            found = await self.read()
        return found and await super().settled(found)

    async def plan_update(self, state: VmState) -> list[Step]:
        if admission := self._admission:
            admission.leave(self.op)
        if error := obstacles.out_of_touch(state.own):  # All else that it shows is then stale.
            return [refused(error, *filter(None, [self.trouble(state)]))]
        self._check_ours(state)
        self._settle_near(state.parent or state.own.get("runtime.host"))  # A vApp is no folder.
        if self.spec._origin and (step := await self._maker.resume(state)):
            return [step]
        if self.spec._origin and (step := await self._succession_step(state)):
            changes = [_UNFINISHED, *step.changes, *await self._changes_to_come(state)]
            return [replace(step, changes=changes, covers_rest=True)]
        moves = await self._moves(state)
        steps = [*moves, *await self._steps(state)]
        if moves:
            self.shape = self.spec._shape()
        return steps

    async def _changes_to_come(self, state: VmState) -> list[Change]:
        """After the old VM's disks have moved. Planning notes what to read next, hence the copy."""
        if self.op.writes.sent:  # The call has said what it changes.
            return []
        later = await copy.copy(self)._steps(state)
        return [replace(change, needs=None) for step in later for change in step.changes]

    async def plan_create(self, changes: Sequence[Change]) -> list[Step]:
        """What a stack may yet make is asked for last, so that its plan shows all other faults."""
        self._settle_near(await self._find_parent(required=False))
        original, legacy = await self._maker.original(), self._outgoing
        if not legacy and (old := await self._find_retired()):
            legacy = await self._legacy(old, original.get(DEVICES) or ())
            changes = [*changes, *legacy.losses]
        edit = await self._maker.rehearse(original, legacy)
        await self._find_parent(required=True)
        if edit.missing:
            raise edit.missing
        if self.spec.tags is not None:
            await self._tags.resolve()
        for policy in given_in(self.spec).values():
            if isinstance(policy, str):
                await self.session.policies.find(self.op, policy)
        if self.spec.custom_attributes:
            await self.session.wire.require_vcenter(self.op, "a custom attribute")
        return [await self._maker.step(original, edit, legacy, changes)]

    async def _first_devices(self) -> Sequence[Any]:
        self._settle_near(self.parent)
        return (await self._maker.original()).get(DEVICES) or ()

    async def _shows(self, field: str, vm: VmState) -> bool:
        if field in ("ovf", "library_item"):
            return await self._maker.is_origin_of(vm)
        return await super()._shows(field, vm)

    async def next_removal(self, state: VmState) -> Step:
        self._check_removable(state)
        if not self.options.replacing:
            step = await self._succession_step(state, inherits=False)
            return step or await self.removal_step(state)
        # One that is itself an unfinished replacement first gets the disks that it is to pass on.
        if step := await self._succession_step(state) or next(iter(await self._moves(state)), None):
            losses = [change for change in step.changes if change.needs == "data loss"]
            if step.refusal or (losses and not self.options.allow_data_loss):
                raise step.refusal or would_lose_data(losses[0])
            return step
        self.step_aside_for_clones(state)
        return await self._retirement_step(await self._what_it_leaves(state))

    async def check_replacement(self, state: VmState) -> Iterable[Step | None]:
        self._check_removable(state)
        if self.spec._origin is None:
            raise InvalidSpec(f"creating it needs {_ORIGINS}")
        self._outgoing = legacy = await self._what_it_leaves(state)
        losses = await self._losses(legacy)
        if old := await self._predecessor(state):
            self._outgoing = earlier = await self._legacy(old, state.own.get(DEVICES) or ())
            earlier.kept |= legacy.kept
            losses += earlier.losses
        steps = await self.plan(None)
        return [*await self._moves(state), replace(steps[0], changes=losses)]

    async def _what_it_leaves(self, state: VmState) -> Legacy:
        return await self._legacy(state, await self._first_devices())

    async def _moves(self, vm: VmState) -> list[Step]:
        return await self.moving_steps(vm) or list(filter(None, [self._settling_step(vm)]))

    async def next_leftover(self) -> Step | None:
        return await self._maker.next_leftover()

    async def wait_for_late_create(self) -> bool:
        self._takes_retired = bool(self.parent) and not (self.ref or self.options.replacing)
        return await self._wait_for_clones() or self._takes_retired

    async def _wait_for_clones(self) -> bool:
        return bool(self.spec._origin and self.parent) and await self._maker.wait_for_late_create()

    def trouble(self, state: VmState) -> Change | None:
        """One that an earlier run left off counts, or a rerun would take down another."""
        is_left_off = state.power == "off" and self._power_wanted(state) == "on"
        if is_left_off and (self._is_finishing(state) or self._is_restarting(state)):
            return obstacles.as_change(state.own) or Change("power", "off", "on")
        return self._guest.trouble(state)

    async def ready(self, state: VmState) -> VmState:
        if self.shape is BRIEF:
            self.shape = self.spec._shape()
            if (whole := await self.read()) is None:
                raise NotFound("it was deleted meanwhile")
            state = whole
        return await self._guest.ready(state)

    def watch(
        self, state: VmState, judge: Judge[VmState | None], *, what: str, last_seen: str | None
    ) -> Awaitable[VmState | None]:
        return self._guest.follow(state, judge, what, last_seen)

    def incarnation(self, state: VmState) -> object:
        return state.ref._moId

    def result(self, state: VmState) -> VirtualMachineResult:
        return self.spec._result_of(state, self._guest.filter)

    def _check_ours(self, state: VmState) -> None:
        if self.could_create_vm() and not (state.notes.owner or self.options.adopt):
            raise not_ours(f"VM {state.ref._moId}")

    def _check_removable(self, state: VmState) -> None:
        notes, options = state.notes, self.options
        self._check_ours(state)
        is_stacks = options.stack is not None and self.bears_our_mark(state)
        meant = is_stacks or (self.spec.is_template and notes.owner)
        if state.is_template and not (options.adopt or meant):
            raise OperationFailed(f"{state.name} is a template. Pass adopt=True to delete it")
        if self.spec.name and not (notes.owner or options.adopt):
            raise not_ours(f"VM {state.ref._moId}")
        if is_stacks and self.spec.id and notes.has_strayed:  # Perhaps in order to keep it.
            cure = "Delete it by its id, or add it to the stack as it is called now"
            raise in_use(OperationFailed(f"someone has renamed or moved it. {cure}"))

    def name_to_create(self) -> str:
        name = super().name_to_create()
        if self.spec._origin is None:
            raise InvalidSpec(
                f"it does not exist, and creating it needs {_ORIGINS}. If it is in another folder, "
                "even a subfolder, give folder="
            )
        if self.spec.power == "suspended":
            raise InvalidSpec("it does not exist, and a VM cannot be created suspended")
        return name


@dataclass(frozen=True, kw_only=True)
class Cycle:
    down: bool
    up: bool
    grace: float = 0
    force: bool = True


class PowerChange(Vm):
    """A restart is a shutdown and a power-on, since a reboot leaves nothing to confirm it by."""

    def __init__(
        self, spec: EntitySpec, session: VSphereSession, op: Operation, cycle: Cycle
    ) -> None:
        super().__init__(spec, session, op, Options())
        self._cycle = cycle
        self._going_down = cycle.down
        self._shutdown = Shutdown(self, grace=cycle.grace, force=cycle.force)

    async def plan(self, state: VmState | None) -> list[Step]:
        if state is None:
            raise NotFound("it does not exist")
        self._going_down = self._going_down and state.power != "off"
        down = [Change("power", state.power, "off")]
        steps = [self._shutdown.step(state, down)] if self._going_down else []
        if self._cycle.up and (steps or state.power != "on"):
            refusal = cannot_start(state)
            if state.is_template:
                refusal = OperationFailed("it is a template, which cannot run")
            start = self.power_on(state, [Change("power", "off" if steps else state.power, "on")])
            steps.append(replace(start, refusal=refusal))
        if state.is_marked(RESTARTING):  # Or the next `ensure` would undo this.
            notes = {key: "" for key in (RESTARTING, RESTARTING_FOR) if key in state.extra}
            steps.append(self.reconfigure(state, "mark the restart as finished", notes))
        return steps
