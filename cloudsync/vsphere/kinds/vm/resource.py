"""A VM on the write path: how it is read, created, awaited, removed, started and stopped."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import LATE_LANDING, Judge, LookAgain, Operation, Options, Step
from cloudsync.adapter.errors import (
    Failure,
    InvalidSpec,
    NotFound,
    OperationFailed,
    Verdict,
    not_ours,
)
from cloudsync.adapter.specs import Change
from cloudsync.vsphere.kinds.base import resolve
from cloudsync.vsphere.kinds.entity import EntityResource, EntitySpec
from cloudsync.vsphere.kinds.vm.clone import order_clone
from cloudsync.vsphere.kinds.vm.guest import Guest
from cloudsync.vsphere.kinds.vm.handle import Shutdown, cannot_start
from cloudsync.vsphere.kinds.vm.hardware import asks_for_hardware
from cloudsync.vsphere.kinds.vm.plan import VmPlanner
from cloudsync.vsphere.kinds.vm.removal import VmRemover
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult
from cloudsync.vsphere.kinds.vm.state import BRIEF, CREATED, VmState, was_created_by
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.clones import Order
from cloudsync.vsphere.wire.codec import Ref


class Vm(VmPlanner, VmRemover, EntityResource[VmState, VirtualMachineResult]):
    """A VM's spec, bound to one call."""

    _clone_may_be_running = True

    @property
    def _guest(self) -> Guest:
        return Guest(self)

    async def read(self) -> VmState | None:
        untouched, self._untouched = self._untouched, None
        return untouched or await super().read()

    async def settled(self, state: VmState) -> VmState | None:
        found: VmState | None = state
        # vCenter can list a VM that is still being cloned, as yet with no configuration.
        if self.shape is not BRIEF and state.lacks_devices and await self.wait_for_late_create():
            self.ref = None
            found = await self.read()
        return found and await super().settled(found)

    async def plan_update(self, state: VmState) -> list[Step]:
        self._check_ours(state)
        return await self._steps(state)

    async def plan_create(self, changes: Sequence[Change]) -> list[Step]:
        await self._find_parent(required=True)
        source = await self._source()
        placement = await self._place(new=True, current=None)
        if self.spec.tags is not None:
            await self._tags.resolve()
        send = partial(self._clone, await order_clone(self, source, placement))
        waits: dict[str, Any] = {"shows_within": 30, "look_for": LATE_LANDING, "attempts": 1}
        return [Step("clone", send, changes, creates=True, covers_rest=True, **waits)]

    async def next_removal(self, state: VmState) -> Step:
        self._check_ours(state)
        meant = self.spec.is_template and state.is_marked(CREATED)
        meant = meant or (self.options.stack is not None and self.bears_our_mark(state))
        if state.is_template and not (self.options.adopt or meant):
            raise OperationFailed(f"{state.name} is a template. Pass adopt=True to delete it")
        if self.spec.name and not (state.is_marked(CREATED) or self.options.adopt):
            raise not_ours(f"VM {state.ref._moId}")
        return await self._next_removal(state)

    async def wait_for_late_create(self) -> bool:
        if self.spec.template is None or self.parent is None:
            return False
        with suppress(NotFound, InvalidSpec):  # No clone can be made from such a template.
            await self.session.clones.wait_for_unexplained(self.op, await self._source())
        return True  # One may also have ended since we looked.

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

    def bears_our_mark(self, state: VmState) -> bool:
        return was_created_by(state.own, state.ref, self.options.stack)

    def incarnation(self, state: VmState) -> object:
        return state.ref._moId

    def result(self, state: VmState) -> VirtualMachineResult:
        return self.spec._result_of(state, self._guest.filter)

    def _check_ours(self, state: VmState) -> None:
        names_a_source = self.spec.name and self.spec.template
        if names_a_source and not (state.is_marked(CREATED) or self.options.adopt):
            raise not_ours(f"VM {state.ref._moId}")

    def name_to_create(self) -> str:
        name = super().name_to_create()
        if self.spec.template is None:
            raise InvalidSpec(
                "it does not exist, and creating it needs template=. If it is in another folder, "
                "even a subfolder, give folder="
            )
        if self.spec.power == "suspended":
            raise InvalidSpec("it does not exist, and a VM cannot be created suspended")
        return name

    async def _clone(self, order: Order) -> None:
        clones = self.session.clones
        if self._clone_may_be_running:
            self._clone_may_be_running = False
            if await clones.wait_for_unexplained(self.op, order.source):
                raise LookAgain
        try:
            self.ref = await clones.run(self.op, order)
        except Failure as failure:
            self._clone_may_be_running = failure.verdict is Verdict.UNKNOWN
            raise
        if not (asks_for_hardware(self.spec) or self.spec.power == "off"):
            self.shape = BRIEF

    async def _source(self) -> Ref:
        self._settle_near(self.parent)
        template = self.spec.template
        find = partial(resolve, self.session, self.op, vim.VirtualMachine, "template", template)
        if self._near:
            with suppress(NotFound):  # Only a template may be in another datacenter.
                return await find(self._near)
        return await find()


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
        return steps
